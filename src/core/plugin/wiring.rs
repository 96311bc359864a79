//! Telling each host's L2 agent where the ports of its networks are, and hearing which are up.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Effect, Plugin};
use crate::core::model::*;
use crate::core::protocol::{LinkName, PortWiring, ToAgent, Wiring};
use crate::core::state::Records;

impl Plugin {
    pub(super) fn on_ports_up(&mut self, agent: AgentId, ports: BTreeSet<PortId>) {
        self.state.ports_up.insert(agent, ports.into());
        self.send_wiring(agent);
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
        self.wired_agents().into_iter().for_each(|agent| self.send_wiring(agent));
    }

    /// Follows from the records that this step changed, so no rule has to remember the L2 agents.
    pub(super) fn send_wiring_changes(&mut self) {
        let records = &self.state.records;
        let mut ports: BTreeMap<PortId, NetworkId> = BTreeMap::new();
        ports.extend(records.edits::<Port>().filter_map(|edit| Some((edit.id, edit.after.or(edit.before)?.network))));
        let leftovers = records.edits::<Leftover>().flat_map(|edit| edit.versions());
        ports.extend(leftovers.flat_map(|leftover| &leftover.ports).map(|port| (port.id, port.network)));
        let subnets = records.edits::<Subnet>().filter_map(|edit| Some(edit.after.or(edit.before)?.network));
        let networks: BTreeSet<NetworkId> = records.edits::<Network>().map(|edit| edit.id).chain(subnets).collect();
        let tunnel = |agent: Option<&Agent>| agent?.profile.tunnel;
        let tunnel_changed = records.edits::<Agent>().any(|edit| tunnel(edit.before) != tunnel(edit.after));
        let orphans = records.edits::<Leftover>().flat_map(|edit| edit.versions()).filter(|it| it.is_orphan());
        let orphaned: BTreeSet<HostName> = orphans.map(|orphan| orphan.host.clone()).collect();
        let sites = records.sites_concerned();
        if ports.is_empty() && networks.is_empty() && sites.is_empty() && orphaned.is_empty() && !tunnel_changed {
            return;
        }
        for agent in self.wired_agents() {
            let records = &self.state.records;
            let Some((session, host)) = self.sessions.get(&agent).zip(records.host_of(agent)) else { continue };
            let was_on = |network: &NetworkId| session.networks.contains(network);
            let joins_or_leaves =
                ports.values().chain(&networks).any(|network| was_on(network) != records.is_on(host, *network));
            if tunnel_changed || joins_or_leaves || networks.iter().any(was_on) || orphaned.contains(host) {
                self.send_wiring(agent);
                continue;
            }
            let local =
                sites.iter().filter(|id| records.get(**id).is_some_and(|port| port.hosts().any(|own| own == host)));
            let changed: BTreeSet<&PortId> =
                ports.iter().filter(|(_, network)| was_on(network)).map(|(id, _)| id).chain(local).collect();
            // Together, so that a port's router is never a step behind it.
            let changes: BTreeMap<_, _> =
                changed.into_iter().map(|id| (*id, port_wiring(records, *id, host))).collect();
            self.effects.extend((!changes.is_empty()).then_some(Effect::Send(session.link, ToAgent::Ports(changes))));
        }
    }

    fn wired_agents(&self) -> Vec<AgentId> {
        let wired = self.sessions.iter().filter(|(_, session)| session.kind == AgentKind::L2 && session.synced);
        wired.map(|(agent, _)| *agent).collect()
    }

    fn send_wiring(&mut self, agent: AgentId) {
        let records = &self.state.records;
        let Some((session, host)) = self.sessions.get_mut(&agent).zip(records.host_of(agent)) else { return };
        let here = || Key::Host(host.clone());
        let held = records.by_key::<Leftover>(here()).flat_map(|leftover| &leftover.ports).map(|port| port.network);
        let bound = records.by_key::<Port>(here()).map(|port| port.network);
        (session.synced, session.networks) = (true, held.chain(bound).chain(records.ids::<Network>(here())).collect());

        // An orphan may need routers that the store has forgotten too.
        let partial = self.starting || records.by_key(here()).any(Leftover::is_orphan);
        let mut wiring = Wiring { partial, ..Wiring::default() };
        for network in session.networks.iter().copied() {
            let held = records
                .under::<Leftover, _>(network)
                .flat_map(|leftover| &leftover.ports)
                .filter(|port| port.network == network);
            let ports = held.map(|port| port.id).chain(records.under::<Port, _>(network).map(Port::id));
            wiring.ports.extend(ports.filter_map(|id| Some((id, port_wiring(records, id, host)?))));
            records.get(network).into_iter().for_each(|network| add_gateway(records, network, host, &mut wiring));
        }
        self.effects.push(Effect::Send(session.link, ToAgent::Wiring(wiring)));
    }
}

/// To other hosts, the gateway is a port with the network's own id.
fn add_gateway(records: &Records, network: &Network, here: &HostName, wiring: &mut Wiring) {
    let Network { id, mtu, .. } = *network;
    if network.gateway_host.as_ref() == Some(here) {
        let address = |subnet: &Subnet| IpNet::new(subnet.gateway?, subnet.cidr.prefix_len()).ok();
        wiring.gateways.insert(id, records.under(id).filter_map(address).collect());
    } else if let Some(at) = network.gateway_host.as_ref().and_then(|host| records.tunnel_end(host)) {
        let (mac, (up, addresses, fenced, physical, site)) =
            (LinkName::of_network(id).gateway_mac(), Default::default());
        wiring.ports.insert(
            Id::new(id.uuid()),
            PortWiring { network: id, mtu, mac, up, addresses, at: Some(at), fenced, physical, site },
        );
    }
}

/// `None` for a port that is nowhere.
fn port_wiring(records: &Records, id: PortId, here: &HostName) -> Option<PortWiring> {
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
    let (local, physical) =
        (port.filter(|port| port.hosts().any(|host| host == here)), records.physical(network).cloned());
    let up = match local {
        _ if tombstones.iter().any(|held| is_here(&held)) => Some(false),
        Some(port) => Some(records.is_enabled(port) && (physical.is_none() || port.host.as_ref() == Some(here))),
        None => orphans.iter().find(is_here).map(|(_, held)| held.enabled),
    };
    let tunnel_to = |host: &HostName| records.tunnel_end(host).filter(|_| host != here && physical.is_none());
    let (at, fenced) = (
        holder.and_then(tunnel_to),
        tombstones.iter().filter_map(|(it, _)| tunnel_to(&it.host)).collect::<BTreeSet<_>>(),
    );
    let addresses = fixed_ips.iter().filter(|_| up == Some(true)).map(|ip| ip.ip_address).collect();
    (up.is_some() || at.is_some() || !fenced.is_empty()).then_some(PortWiring {
        network,
        mtu,
        mac,
        up,
        addresses,
        at,
        fenced,
        site: local.and_then(|port| records.site_of(port)).map(Box::new),
        physical,
    })
}

impl Records {
    pub fn physical(&self, network: NetworkId) -> Option<&Physical> {
        self.get(network)?.physical.as_ref()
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
