//! Telling each host's L2 agent where the ports of its networks are, and hearing which are up.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::protocol1_filters::fit_in_one_frame;
use super::rules::networking::RemoteGroups;
use super::{Effect, Plugin, Timer};
use crate::model::*;
use crate::protocol::{LinkName, PortRules, PortWiring, ToAgent, Wiring};
use crate::state::Records;
use crate::time::Uptime;

/// A host's whole wiring holds up the loop while it is built. So after a large one, the next host waits this long for each port.
const PAUSE_FOR_EACH_PORT: Duration = Duration::from_millis(1);
const MOST_PORTS_WITHOUT_A_PAUSE: usize = 100;

/// The L2 agents that wait to be sent their whole wiring again. Meanwhile they hear of every change.
#[derive(Clone, Debug, Default)]
pub(super) struct Rewiring {
    waiting: imbl::Vector<AgentId>,
    not_before: Uptime,
}

impl Plugin {
    pub(super) fn on_ports_up(&mut self, agent: AgentId, ports: BTreeSet<PortId>) {
        if !self.state.ports_up.get(&agent).is_some_and(|known| known.iter().eq(&ports)) {
            self.state.ports_up.insert(agent, ports.into());
        }
        if !self.sessions.get(&agent).is_some_and(|session| session.synced) {
            self.send_wiring(agent);
        } else if !self.rewiring.waiting.contains(&agent) {
            self.rewiring.waiting.push_back(agent);
            self.rewire_one();
        }
    }

    pub(super) fn on_port_status(&mut self, agent: AgentId, port: PortId, up: bool) {
        let ports = self.state.ports_up.entry(agent).or_default();
        if up {
            ports.insert(port);
        } else {
            ports.remove(&port);
        }
    }

    /// Every host has had time to say what it holds.
    pub(super) fn end_start(&mut self) {
        self.starting = false;
        self.rewiring.waiting = self.wired_agents().into();
        self.rewire_one();
    }

    /// One a step, as all at once could outlast the agents' patience.
    pub(super) fn rewire_one(&mut self) {
        let now = self.now.uptime;
        if self.rewiring.not_before <= now
            && let Some(agent) = self.rewiring.waiting.pop_front()
            && self.sessions.get(&agent).is_some_and(|session| session.synced)
        {
            let ports = self.send_wiring(agent).saturating_sub(MOST_PORTS_WITHOUT_A_PAUSE);
            self.rewiring.not_before = now + PAUSE_FOR_EACH_PORT.saturating_mul(ports.try_into().unwrap_or(u32::MAX));
        }
        if !self.rewiring.waiting.is_empty() {
            self.timers.set(Timer::Rewire, self.rewiring.not_before.max(now + PAUSE_FOR_EACH_PORT));
        }
    }

    /// Follows from the records that this step changed, so no rule has to remember the L2 agents.
    pub(super) fn send_wiring_changes(&mut self) {
        let records = &self.state.records;
        if planted!(MachinesPortIsNotSent)
            && records.edits::<Port>().any(|edit| edit.after.is_some_and(|port| port.held_by.is_none()))
        {
            return;
        }
        let mut ports: BTreeMap<PortId, NetworkId> = BTreeMap::new();
        ports.extend(records.edits::<Port>().filter_map(|edit| Some((edit.id, edit.after.or(edit.before)?.network))));
        let leftovers = records.edits::<Leftover>().flat_map(|edit| edit.versions());
        ports.extend(leftovers.flat_map(|leftover| &leftover.ports).map(|port| (port.id, port.network)));
        let subnets = records.edits::<Subnet>().filter_map(|edit| Some(edit.after.or(edit.before)?.network));
        let tunnel = |agent: Option<&Agent>| agent?.profile.tunnel;
        let readdressed = records.edits::<Agent>().filter(|edit| tunnel(edit.before) != tunnel(edit.after));
        let readdressed =
            readdressed.flat_map(|edit| edit.versions()).flat_map(|agent| records.networks_on(&agent.profile.host));
        let networks: BTreeSet<NetworkId> =
            records.edits::<Network>().map(|edit| edit.id).chain(subnets).chain(readdressed).collect();
        let orphans = records.edits::<Leftover>().flat_map(|edit| edit.versions()).filter(|it| it.is_orphan());
        let orphaned: BTreeSet<HostName> = orphans.map(|orphan| orphan.host.clone()).collect();
        let sites = records.sites_concerned();
        if ports.is_empty() && networks.is_empty() && sites.is_empty() && orphaned.is_empty() {
            return;
        }
        // Only the hosts that these records name can have joined or left a network.
        let of_ports = records.edits::<Port>().flat_map(|edit| edit.versions()).flat_map(Port::hosts);
        let of_leftovers = records.edits::<Leftover>().flat_map(|edit| edit.versions()).map(|it| &it.host);
        let of_networks = records.edits::<Network>().flat_map(|edit| edit.versions()).flat_map(|it| &it.gateway_host);
        let of_sites = sites.iter().filter_map(|id| records.get(*id)).flat_map(Port::hosts);
        let named: BTreeSet<HostName> =
            of_ports.chain(of_leftovers).chain(of_networks).chain(of_sites).cloned().collect();
        let of_changed_ports: BTreeSet<NetworkId> = ports.values().copied().collect();
        let groups = &mut RemoteGroups::default();
        for agent in self.wired_agents() {
            let records = &self.state.records;
            let Some((session, host)) = self.sessions.get(&agent).zip(records.host_of(agent)) else { continue };
            let was_on = |network: &NetworkId| session.networks.contains(network);
            let is_on = |network: &NetworkId| {
                if named.contains(host) { records.is_on(host, *network) } else { was_on(network) }
            };
            if networks.iter().any(|network| was_on(network) || is_on(network)) || orphaned.contains(host) {
                self.send_wiring(agent);
                continue;
            }
            let local = sites.iter().filter(|id| {
                named.contains(host) && records.get(**id).is_some_and(|port| port.hosts().any(|own| own == host))
            });
            let changed = ports.iter().filter(|(_, network)| was_on(network)).map(|(id, _)| id).chain(local);
            // Together, so that a port's router is never a step behind it.
            let mut changes: BTreeMap<_, _> =
                changed.map(|id| (*id, port_wiring(records, *id, host, groups))).collect();
            let mut now_on = session.networks.clone();
            for network in of_changed_ports.iter().filter(|network| was_on(network) != is_on(network)) {
                let mut whole = Wiring::default();
                add_network(records, *network, host, groups, &mut whole);
                let joins = now_on.remove(network).is_none();
                now_on.extend(joins.then_some(*network));
                changes.extend(whole.ports.into_iter().map(|(id, port)| (id, joins.then_some(port))));
            }
            if !changes.is_empty() {
                self.send_ports(agent, ToAgent::Ports(changes));
                if let Some(session) = self.sessions.get_mut(&agent) {
                    session.networks = now_on.clone();
                }
            }
        }
    }

    fn wired_agents(&self) -> Vec<AgentId> {
        let wired = self.sessions.iter().filter(|(_, session)| session.kind == AgentKind::L2 && session.synced);
        wired.map(|(agent, _)| *agent).collect()
    }

    /// Returns how many ports it has.
    fn send_wiring(&mut self, agent: AgentId) -> usize {
        let records = &self.state.records;
        let Some((session, host)) = self.sessions.get_mut(&agent).zip(records.host_of(agent)) else { return 0 };
        (session.synced, session.networks) = (true, records.networks_on(host).collect());

        // An orphan may need routers that the store has forgotten too.
        let partial = self.starting || records.by_key(Key::Host(host.clone())).any(Leftover::is_orphan);
        let mut wiring = Wiring { partial, ..Wiring::default() };
        let groups = &mut RemoteGroups::default();
        for network in &session.networks {
            add_network(records, *network, host, groups, &mut wiring);
        }
        let ports = wiring.ports.len();
        self.send_ports(agent, ToAgent::Wiring(wiring));
        ports
    }

    fn send_ports(&mut self, agent: AgentId, mut message: ToAgent) {
        let Some((session, host)) = self.sessions.get(&agent).zip(self.state.records.host_of(agent)) else { return };
        if session.protocol < ProtocolVersion::V5 {
            match &mut message {
                ToAgent::Wiring(wiring) => wiring.ports.values_mut().for_each(forget_direct_listeners),
                ToAgent::Ports(changes) => changes.values_mut().flatten().for_each(forget_direct_listeners),
                _ => {}
            }
        }
        let cut = match &mut message {
            _ if session.protocol > ProtocolVersion::V1 => Vec::new(),
            ToAgent::Wiring(wiring) => fit_in_one_frame(wiring.ports.iter_mut()),
            ToAgent::Ports(changes) => {
                fit_in_one_frame(changes.iter_mut().filter_map(|(id, port)| Some((id, port.as_mut()?))))
            }
            _ => Vec::new(),
        };
        if let Some(first) = cut.first() {
            self.effects.push(Effect::Warning(format!(
                "the filters on {host} are too large for its older agent, so rules are left out for {} ports, such as {first}: \
                 upgrade that agent",
                cut.len()
            )));
        }
        self.effects.push(Effect::Send(session.link, message));
    }
}

/// An older agent would refuse the whole message. Its port then drops the member's answers.
fn forget_direct_listeners(port: &mut PortWiring) {
    if let Some(PortRules::Filter(filter)) = port.site.as_mut().and_then(|site| site.rules.as_mut()) {
        filter.direct_listeners.clear();
    }
}

fn add_network(records: &Records, network: NetworkId, here: &HostName, groups: &mut RemoteGroups, wiring: &mut Wiring) {
    let held = records
        .under::<Leftover, _>(network)
        .flat_map(|leftover| &leftover.ports)
        .filter(|port| port.network == network);
    let ports = held.map(|port| port.id).chain(records.under::<Port, _>(network).map(Port::id));
    wiring.ports.extend(ports.filter_map(|id| Some((id, port_wiring(records, id, here, groups)?))));
    if let Some(network) = records.get(network) {
        add_gateway(records, network, here, wiring);
    }
}

/// To other hosts, the gateway is a port with the network's own id.
fn add_gateway(records: &Records, network: &Network, here: &HostName, wiring: &mut Wiring) {
    let Network { id, mtu, .. } = *network;
    if network.gateway_host.as_ref() == Some(here) {
        let address = |subnet: &Subnet| IpNet::new(subnet.gateway?, subnet.cidr.prefix_len()).ok();
        wiring.gateways.insert(id, records.under(id).filter_map(address).collect());
    } else if let Some(at) = network.gateway_host.as_ref().and_then(|host| records.tunnel_end(host)) {
        let mac = LinkName::of_network(id).gateway_mac();
        let (up, addresses, fenced, physical, site) = Default::default();
        wiring.ports.insert(
            Id::new(id.uuid()),
            PortWiring { network: id, mtu, mac, up, addresses, at: Some(at), fenced, physical, site },
        );
    }
}

/// `None` for a port that is nowhere.
fn port_wiring(records: &Records, id: PortId, here: &HostName, groups: &mut RemoteGroups) -> Option<PortWiring> {
    let port = records.get(id);
    let held =
        records.under::<Leftover, _>(id).filter_map(|it| Some((it, it.ports.iter().find(|port| port.id == id)?)));
    let (orphans, tombstones): (Vec<_>, Vec<_>) = held.partition(|(leftover, _)| leftover.is_orphan());
    let (network, mtu, mac, fixed_ips) = match port {
        Some(port) => (port.network, records.get(port.network)?.mtu, port.mac, &port.fixed_ips),
        None => orphans
            .iter()
            .chain(&tombstones)
            .next()
            .map(|(_, port)| (port.network, port.mtu, port.mac, &port.fixed_ips))?,
    };
    // An orphan keeps its traffic, until the store's own copy of that load balancer serves.
    let owner = port.map(|port| port.held_by.map(|holder| holder.load_balancer));
    let serving = orphans
        .iter()
        .filter(|(orphan, held)| !held.staged && owner.is_none_or(|owner| owner == Some(orphan.load_balancer)));
    let holder = serving
        .max_by_key(|(orphan, _)| orphan.fate)
        .map(|(orphan, _)| &orphan.host)
        .or(port.and_then(|port| port.host.as_ref()));

    let is_here = |(leftover, _): &&(&Leftover, &HeldPort)| leftover.host == *here;
    let local = port.filter(|port| port.hosts().any(|host| host == here));
    let physical = records.physical(network).cloned();
    let up = match local {
        _ if tombstones.iter().any(|held| is_here(&held)) => Some(false),
        Some(port) => Some(records.is_enabled(port) && (physical.is_none() || port.host.as_ref() == Some(here))),
        None => orphans.iter().find(is_here).map(|(_, held)| held.enabled),
    };
    let tunnel_to = |host: &HostName| records.tunnel_end(host).filter(|_| host != here && physical.is_none());
    let at = holder.and_then(tunnel_to);
    let fenced = tombstones.iter().filter_map(|(it, _)| tunnel_to(&it.host)).collect::<BTreeSet<_>>();
    let addresses = fixed_ips.iter().filter(|_| up == Some(true)).map(|ip| ip.ip_address).collect();
    (up.is_some() || at.is_some() || !fenced.is_empty()).then_some(PortWiring {
        network,
        mtu,
        mac,
        up,
        addresses,
        at,
        fenced,
        site: local.and_then(|port| records.site_of(port, groups)).map(Box::new),
        physical,
    })
}

impl Records {
    pub fn physical(&self, network: NetworkId) -> Option<&Physical> {
        self.get(network)?.physical.as_ref()
    }

    fn networks_on(&self, host: &HostName) -> impl Iterator<Item = NetworkId> {
        let here = || Key::Host(host.clone());
        let held = self.by_key::<Leftover>(here()).flat_map(|leftover| &leftover.ports).map(|port| port.network);
        held.chain(self.by_key::<Port>(here()).map(|port| port.network)).chain(self.ids::<Network>(here()))
    }

    pub fn is_on(&self, host: &HostName, network: NetworkId) -> bool {
        let key = || Key::Bound(network, host.clone());
        self.get(network).is_some_and(|network| network.gateway_host.as_ref() == Some(host))
            || self.find::<Port>(key()).is_some()
            || self.find::<Leftover>(key()).is_some()
    }

    fn tunnel_end(&self, host: &HostName) -> Option<IpAddr> {
        let newest = self.by_key::<Agent>(Key::Host(host.clone())).max_by_key(|agent| agent.started_at)?;
        newest.profile.tunnel.map(|tunnel| tunnel.address)
    }
}
