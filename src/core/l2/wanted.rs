//! The controller's wiring, in terms of this host's links.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Fence, Tunnel};
use crate::core::model::{NetworkId, PortId, Segment};
use crate::core::protocol::{LinkName, PortWiring, Wiring};

#[derive(Debug, Default)]
pub struct Wanted {
    pub wiring: Wiring,
    ports: BTreeMap<LinkName, PortId>,
    /// By the names of their bridges and of their tunnels.
    networks: BTreeMap<LinkName, NetworkId>,
}

impl Wanted {
    pub fn new(wiring: Wiring) -> Self {
        let mut wanted = Self::default();
        wiring.gateways.keys().for_each(|network| wanted.name(*network));
        wiring.ports.iter().for_each(|(id, port)| drop(wanted.set_port(*id, Some(port.clone()))));
        Self { wiring, ..wanted }
    }

    /// Returns the links that this may change.
    pub fn set_port(&mut self, id: PortId, port: Option<PortWiring>) -> Vec<LinkName> {
        let link = LinkName::of_port(id);
        self.ports.remove(&link);
        self.ports.extend(port.as_ref().and_then(|port| port.up).map(|_| (link.clone(), id)));
        let Some(network) = port.as_ref().or(self.wiring.ports.get(&id)).map(|port| port.network) else {
            return Vec::new();
        };
        self.name(network);
        self.wiring.ports.remove(&id);
        self.wiring.ports.extend(port.map(|port| (id, port)));
        vec![LinkName::of_network(network), LinkName::of_tunnel(network), link]
    }

    fn name(&mut self, network: NetworkId) {
        self.networks.extend([LinkName::of_network(network), LinkName::of_tunnel(network)].map(|name| (name, network)));
    }

    pub fn names(&self) -> impl Iterator<Item = LinkName> {
        self.networks.keys().chain(self.ports.keys()).cloned()
    }

    /// Of a link that this host has a say over.
    pub fn port(&self, link: &LinkName) -> Option<(PortId, &PortWiring)> {
        self.ports.get(link).and_then(|id| Some((*id, self.wiring.ports.get(id)?)))
    }

    pub fn gateway(&self, bridge: &LinkName) -> Option<&BTreeSet<IpNet>> {
        self.wiring.gateways.get(self.networks.get(bridge)?)
    }

    /// The ports of the network that a bridge or a tunnel is for.
    pub fn ports_on(&self, link: &LinkName) -> impl Iterator<Item = &PortWiring> + Clone {
        let network = self.networks.get(link).copied();
        self.wiring.ports.values().filter(move |port| Some(port.network) == network)
    }

    /// The tunnel of this name with its bridge, unless nothing of its network is on another host.
    pub fn tunnel(&self, link: &LinkName, local: IpAddr, present: Option<&Tunnel>) -> Option<(LinkName, Tunnel)> {
        let ports = self.ports_on(link);
        let PortWiring { network, mtu, .. } = *ports.clone().next()?;
        let (mut peers, mut entries) = present
            .filter(|_| self.wiring.partial)
            .map(|kept| (kept.peers.clone(), kept.entries.clone()))
            .unwrap_or_default();
        let is_reachable = |end: &IpAddr| end.is_ipv4() == local.is_ipv4() && *end != local;
        for port in ports {
            entries.remove(&port.mac);
            entries.extend(port.at.filter(is_reachable).map(|at| (port.mac, at)));
            // A fenced host that has restarted must hear the answers to its probes.
            peers.extend(port.at.iter().chain(&port.fenced).copied().filter(is_reachable));
        }
        let tunnel = Tunnel { segment: Segment::of(network), local, mtu: u16::from(mtu).into(), peers, entries };
        (!tunnel.peers.is_empty()).then(|| (LinkName::of_network(network), tunnel))
    }

    pub fn fence(&self) -> Fence {
        self.wiring.ports.values().flat_map(|port| port.fenced.iter().map(|end| (*end, port.mac))).collect()
    }
}
