//! Choosing who probes what. Each host has a few witnesses, so the cost grows with hosts and not with their
//! load balancers. Single copies are probed only while their agent is silent.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use super::{Effect, Plugin};
use crate::model::*;
use crate::protocol::*;
use crate::state::Records;

const WITNESSES_OF_EACH: usize = 2;
/// More than one, so that a single broken port does not pass for its whole host.
const PORTS_OF_EACH_HOST: usize = 2;
const GATEWAYS_OF_EACH_NETWORK: usize = 2;
/// These bound a witness's work and its messages. What is beyond them is judged by its host alone.
const MOST_TARGETS: usize = 600;
const MOST_REPLACED: usize = 2_048;
const MOST_LOOKED_THROUGH: usize = 32;

/// The agent that probes for a host, and what it is to do.
struct Witness<'a> {
    agent: &'a Agent,
    is_heard: bool,
    watch: Watch,
}

struct Witnesses<'a>(BTreeMap<&'a HostName, Witness<'a>>);

impl Plugin {
    fn agents_that_can_witness(&self) -> impl Iterator<Item = AgentId> {
        let able =
            self.sessions.iter().filter(|(_, session)| session.protocol >= ProtocolVersion::V2 && session.synced);
        able.map(|(agent, _)| *agent)
    }

    /// Sends each witness its watch, if that has changed.
    pub(super) fn assign_witnesses(&mut self) {
        let records = self.state.records.clone();
        let mut witnesses = self.witnesses(&records);
        let hosts: BTreeMap<&HostName, &AgentProfile> =
            records.all::<Agent>().map(|agent| (&agent.profile.host, &agent.profile)).collect();
        let hosts: Vec<&AgentProfile> = hosts.into_values().collect();
        witnesses.watch_underlay(&hosts);
        if !self.state.settings.in_cloud {
            witnesses.watch_physical_networks(&records, &self.physical_networks, &hosts);
            witnesses.watch_moved_ports(&records);
            for agent in records.all::<Agent>().filter(|agent| self.is_falling_silent(agent.id)) {
                witnesses.watch_copies(&records, agent);
            }
        }
        for Witness { watch, .. } in witnesses.0.values_mut() {
            watch.answered_before = watch.targets.iter().filter(|it| self.must_answer(it)).cloned().collect();
        }
        let mut watches: BTreeMap<AgentId, Watch> =
            witnesses.0.into_values().map(|it| (it.agent.id, it.watch)).collect();
        for agent in self.agents_that_can_witness().collect::<Vec<_>>() {
            let watch = watches.remove(&agent).unwrap_or_default();
            // The first is sent even if empty, as the agent may have one from another controller.
            if self.sessions.get(&agent).is_some_and(|session| session.watch.as_deref() != Some(&watch))
                && let Some(session) = self.sessions.get_mut(&agent)
            {
                session.watch = Some(Arc::new(watch.clone()));
                self.effects.push(Effect::Send(session.link, ToAgent::Watch(watch)));
            }
        }
    }

    /// Whether a target's silence counts although this witness has never heard it.
    fn must_answer(&self, target: &ProbeTarget) -> bool {
        let Some((host, network)) = target.host().zip(target.host_network()) else { return false };
        let mut agents = self.state.records.by_key::<Agent>(Key::Host(host.clone()));
        let is_cut_off = self.state.evidence.hosts.get(host).is_some_and(|it| it.cuts.contains_key(&network));
        let is_in_doubt = match network {
            HostNetwork::Underlay => agents.all(|agent| !self.is_heard(agent.id)),
            // An agent of the first protocol makes no probes that could speak for its host.
            HostNetwork::Physical(_) => is_cut_off || agents.all(|agent| agent.protocol() < ProtocolVersion::V2),
        };
        is_in_doubt && self.moves.ever_answered.contains(&(host.clone(), network))
    }

    pub(super) fn follow_physical_networks(&mut self) {
        for edit in self.state.records.edits::<Network>() {
            match edit.after.is_some_and(|network| network.physical.is_some()) {
                true => self.physical_networks.insert(edit.id),
                false => self.physical_networks.remove(&edit.id),
            };
        }
    }

    /// A host's load-balancer agent is its witness, and else its L2 agent.
    fn witnesses<'a>(&self, records: &'a Records) -> Witnesses<'a> {
        let mut witnesses = BTreeMap::new();
        for agent in self.agents_that_can_witness().filter_map(|agent| records.get(agent)) {
            if agent.profile.kind == AgentKind::LoadBalancer || !witnesses.contains_key(&agent.profile.host) {
                let witness = Witness { agent, is_heard: self.is_heard(agent.id), watch: Watch::default() };
                witnesses.insert(&agent.profile.host, witness);
            }
        }
        Witnesses(witnesses)
    }

    /// Its copies are probed from now on, so that it is known whether they serve by the time that it counts as down.
    fn is_falling_silent(&self, agent: AgentId) -> bool {
        self.silence_of(agent) > self.state.settings.agent_down_after * 2 / 5
    }
}

impl Witnesses<'_> {
    fn watch_underlay(&mut self, hosts: &[&AgentProfile]) {
        for host in hosts {
            let Some(address) = host.address() else { continue };
            let can_ping = |witness: &AgentProfile| {
                witness.address().is_some_and(|own| own != address && own.is_ipv4() == address.is_ipv4())
            };
            let chosen = self.next_after(&host.host, can_ping);
            self.assign(&chosen, &ProbeTarget::Host(host.host.clone(), address));
        }
    }

    fn watch_physical_networks(&mut self, records: &Records, ids: &imbl::OrdSet<NetworkId>, hosts: &[&AgentProfile]) {
        let mut by_name: BTreeMap<&PhysicalName, Vec<(&Network, &Physical)>> = BTreeMap::new();
        for network in ids.iter().filter_map(|id| records.get(*id)) {
            if let Some(physical) = &network.physical {
                by_name.entry(&physical.name).or_default().push((network, physical));
            }
        }
        for (name, networks) in by_name {
            let gateways = networks.iter().flat_map(|(network, _)| records.outside_gateways(network));
            let gateways: Vec<ProbeTarget> =
                gateways.take(GATEWAYS_OF_EACH_NETWORK).map(ProbeTarget::Gateway).collect();
            for host in hosts.iter().filter(|host| host.bridge_mappings.contains_key(name)).map(|host| &host.host) {
                let is_on = |(network, _): &&(&Network, &Physical)| records.is_on(host, network.id);
                let own: Vec<NetworkId> = networks.iter().filter(is_on).map(|(network, _)| network.id).collect();
                let ports = own.iter().flat_map(|network| records.ports_that_answer(*network, host));
                for port in ports.take(PORTS_OF_EACH_HOST) {
                    let chosen = self.next_after(host, |witness| port.physical.iter().all(|it| witness.reaches(it)));
                    self.assign(&chosen, &ProbeTarget::Port(host.clone(), port));
                }
                if let Some(witness) = self.0.get_mut(host) {
                    // One is always named, so that a host with nothing on the network watches its uplink too.
                    let named = own.into_iter().chain(networks.first().map(|(network, _)| network.id));
                    witness.watch.physical.extend(named.map(|network| (network, name.clone())));
                    witness.watch.targets.extend(gateways.iter().cloned());
                }
            }
        }
    }

    /// The host that has taken a copy over tells the old one, for as long as that has not let go.
    fn watch_moved_ports(&mut self, records: &Records) {
        let mut counts: BTreeMap<&HostName, usize> = BTreeMap::new();
        for leftover in records.all::<Leftover>() {
            let successor = records.successor_of(leftover);
            let teller = successor.clone().or_else(|| records.announced_neighbour_of(leftover));
            if let Some((replaced, (host, port))) = leftover.replaced.zip(teller) {
                let count = counts.entry(host).or_default();
                *count += 1;
                if let Some(witness) = self.0.get_mut(host).filter(|_| *count <= MOST_REPLACED) {
                    witness.watch.replaced.entry(port.network).or_default().insert(replaced.copy);
                }
            }
            // On other networks the old copy is fenced, and its answers reach nobody. A copy that a restored backup
            // does not know of was not replaced, but it too can leave a switch pointing at its host.
            if let Some((host, port)) = successor.filter(|(_, port)| port.physical.is_some()) {
                self.assign(std::slice::from_ref(host), &ProbeTarget::Moved(port));
            }
        }
    }

    fn watch_copies(&mut self, records: &Records, agent: &Agent) {
        let host = &agent.profile.host;
        let mut chosen: BTreeMap<NetworkId, Vec<HostName>> = BTreeMap::new();
        for load_balancer in records.by_key::<LoadBalancer>(Key::Agent(Some(agent.id))) {
            let Some(copy) = load_balancer.placements.iter().find(|copy| copy.agent == Some(agent.id)) else {
                continue;
            };
            let Some(port) = records.port_of(load_balancer, copy) else { continue };
            let chosen = chosen.entry(port.network).or_insert_with(|| match &port.physical {
                Some(physical) => self.next_after(host, |witness| witness.reaches(physical)),
                None => self.beside_clients(records, port.network, host),
            });
            let listener = records.syn_probe(load_balancer, copy);
            self.assign(chosen, &ProbeTarget::Copy { id: copy.id, port, listener });
        }
    }

    /// The next hosts by name that fit. One that is not heard just now keeps its task, and another is added.
    fn next_after(&self, host: &HostName, fits: impl Fn(&AgentProfile) -> bool) -> Vec<HostName> {
        let ring = self.0.range::<&HostName, _>(host..).chain(self.0.range::<&HostName, _>(..host));
        let mut chosen = Vec::new();
        let mut heard = 0;
        for (name, witness) in ring.filter(|(name, witness)| **name != host && fits(&witness.agent.profile)) {
            chosen.push(HostName::clone(name));
            heard += usize::from(witness.is_heard);
            if heard == WITNESSES_OF_EACH {
                break;
            }
        }
        chosen
    }

    /// The hosts of a tunnelled network's gateway and machines. Another may have joined the network since the
    /// silent host last heard of it, and would then get no answer.
    fn beside_clients(&self, records: &Records, network: NetworkId, host: &HostName) -> Vec<HostName> {
        let gateway = records.get(network).and_then(|network| network.gateway_host.as_ref());
        let guests = records.by_key::<Port>(Key::Guests(network)).take(MOST_LOOKED_THROUGH).flat_map(|it| &it.host);
        let mut seen = BTreeSet::from([host]);
        let fits = |name: &&'_ HostName| self.0.get(name).is_some_and(|witness| witness.is_heard);
        let others = gateway.into_iter().chain(guests).filter(|name| seen.insert(*name)).filter(fits);
        others.take(WITNESSES_OF_EACH).cloned().collect()
    }

    fn assign(&mut self, hosts: &[HostName], target: &ProbeTarget) {
        for host in hosts {
            if let Some(witness) = self.0.get_mut(host).filter(|it| it.watch.targets.len() < MOST_TARGETS) {
                witness.watch.targets.insert(target.clone());
            }
        }
    }
}

impl Records {
    /// The port on which a copy takes its clients, unless the copy is not meant to answer there.
    pub(super) fn port_of(&self, load_balancer: &LoadBalancer, copy: &Placement) -> Option<Neighbour> {
        let port = self.get(copy.ports.first()?.port)?;
        let vip = load_balancer.vips.first()?;
        let is_open = self.is_enabled(port) && self.is_enabled(self.get(vip.port)?);
        let address = self.address_beside(copy, vip)?.ip_address;
        let physical = self.physical(port.network).cloned();
        (is_open && !load_balancer.deleted && copy.applied > Generation::NONE).then_some(Neighbour {
            network: port.network,
            physical,
            address,
            mac: Some(port.mac),
        })
    }

    /// The host and the port of the copy that has taken a leftover's place.
    pub(super) fn successor_of(&self, leftover: &Leftover) -> Option<(&HostName, Neighbour)> {
        let load_balancer = self.get(leftover.load_balancer)?;
        let port = leftover.ports.first()?.id;
        let copy = load_balancer.placements.iter().find(|copy| copy.ports.first().is_some_and(|it| it.port == port))?;
        Some((self.host_of(copy.agent?)?, self.port_of(load_balancer, copy)?))
    }

    /// An announced copy passes its port to no other. So this is any copy that is on the leftover's segment.
    fn announced_neighbour_of(&self, leftover: &Leftover) -> Option<(&HostName, Neighbour)> {
        let load_balancer = self.get(leftover.load_balancer).filter(|it| it.announced)?;
        let network = leftover.ports.first()?.network;
        let neighbour = |copy: &Placement| Some((self.host_of(copy.agent?)?, self.port_of(load_balancer, copy)?));
        load_balancer
            .placements
            .iter()
            .filter(|copy| !copy.lost)
            .filter_map(neighbour)
            .find(|(_, port)| port.network == network)
    }

    fn ports_that_answer(&self, network: NetworkId, host: &HostName) -> impl Iterator<Item = Neighbour> {
        let bound = self.by_key::<Port>(Key::Bound(network, host.clone())).take(MOST_LOOKED_THROUGH);
        bound.filter(move |port| port.host.as_ref() == Some(host)).filter_map(move |port| {
            let load_balancer = self.get(port.held_by?.load_balancer)?;
            let copy = load_balancer.placements.iter().find(|copy| copy.ports.iter().any(|it| it.port == port.id))?;
            let own = self.port_of(load_balancer, copy)?;
            // A port towards members answers too, but only once its host has applied it.
            let is_made =
                own.mac == Some(port.mac) || copy.applied == load_balancer.generation && self.is_enabled(port);
            let address = if own.mac == Some(port.mac) { own.address } else { port.fixed_ips.first()?.ip_address };
            is_made.then(|| Neighbour {
                network,
                physical: self.physical(network).cloned(),
                address,
                mac: Some(port.mac),
            })
        })
    }

    /// One that a router of lbaasd has would be answered on the asking host itself.
    fn outside_gateways(&self, network: &Network) -> impl Iterator<Item = Neighbour> {
        let subnets = self.under::<Subnet, _>(network.id).filter(|_| network.gateway_host.is_none());
        subnets.filter_map(|subnet| {
            let address = subnet.gateway?;
            let is_ours = self.find::<Port>(FixedIp { subnet_id: subnet.id, ip_address: address }.key()).is_some();
            (!is_ours).then(|| Neighbour {
                network: network.id,
                physical: network.physical.clone(),
                address,
                mac: None,
            })
        })
    }

    /// For a listener that the copy is known to have open.
    fn syn_probe(&self, load_balancer: &LoadBalancer, copy: &Placement) -> Option<SynProbe> {
        let vip = load_balancer.vips.first().filter(|_| load_balancer.common.admin_state_up)?;
        let is_open = |listener: &&Listener| {
            listener.engine() == Engine::Haproxy
                && listener.common.admin_state_up
                && listener.life.changed <= copy.applied
                && load_balancer.rejection(Part::Listener(listener.id)).is_none()
        };
        let listener = self.alive_under::<Listener, _>(load_balancer.id).take(MOST_LOOKED_THROUGH).find(is_open)?;
        let from = self.get(self.address_beside(copy, vip)?.subnet_id)?.cidr.network();
        (from != vip.address).then_some(SynProbe { to: SocketAddr::new(vip.address, listener.port.into()), from })
    }
}
