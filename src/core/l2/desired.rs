//! The controller's wiring, in terms of this host's links.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::Rank;
use crate::dataplane::{Exit, MacFilter, Tunnel};
use crate::model::{NetworkId, PortId, Segment};
use crate::protocol::{LinkName, Owner, PortRules, PortWiring, Site, Wiring};

#[derive(Debug, Default)]
pub struct DesiredState {
    pub wiring: Wiring,
    ports: BTreeMap<LinkName, PortId>,
    /// By the names of their bridges and of their exits.
    networks: BTreeMap<LinkName, NetworkId>,
    /// Those of `ports` that are routers' links.
    routers: BTreeSet<LinkName>,
}

impl DesiredState {
    pub fn new(wiring: Wiring) -> Self {
        let mut wanted = Self::default();
        for network in wiring.gateways.keys() {
            wanted.name(*network);
        }
        for (id, port) in &wiring.ports {
            wanted.index(*id, port);
        }
        Self { wiring, ..wanted }
    }

    /// Returns the links that this may change.
    pub fn set_port(&mut self, id: PortId, port: Option<PortWiring>) -> Vec<LinkName> {
        let link = LinkName::of_port(id);
        self.ports.remove(&link);
        self.routers.remove(&link);
        if let Some(port) = &port {
            self.index(id, port);
        }
        let Some(network) = port.as_ref().or(self.wiring.ports.get(&id)).map(|port| port.network) else {
            return Vec::new();
        };
        self.wiring.ports.remove(&id);
        self.wiring.ports.extend(port.map(|port| (id, port)));
        // A router answers the ports that are on its host.
        let routers = self
            .routers
            .iter()
            .filter(|name| self.port(name).is_some_and(|(_, port)| port.network == network))
            .cloned();
        links_of(network).into_iter().chain(routers).chain([link]).collect()
    }

    fn local_ports(&self, network: NetworkId) -> impl Iterator<Item = (&LinkName, &PortWiring)> {
        self.ports
            .keys()
            .filter_map(move |name| Some((name, self.port(name)?.1)).filter(|(_, port)| port.network == network))
    }

    pub fn is_routers(&self, link: &LinkName) -> bool {
        self.routers.contains(link)
    }

    /// The links that must be in order before this one is touched.
    pub fn prerequisites(&self, rank: Rank, link: &LinkName) -> Vec<(Rank, LinkName)> {
        let Some(network) = self.networks.get(link).copied().or(self.port(link).map(|(_, port)| port.network)) else {
            return Vec::new();
        };
        let mut links: Vec<_> = [Rank::Bridge, Rank::Exit, Rank::Exit].into_iter().zip(links_of(network)).collect();
        links.retain(|(other, _)| *other < rank);
        if rank == Rank::Port {
            links.extend(self.routers_of(network).map(|link| (Rank::Router, link.clone())));
        }
        links
    }

    /// All links of the routers that serve a network. One that only has its gateway there serves other tenants.
    fn routers_of(&self, network: NetworkId) -> impl Iterator<Item = &LinkName> {
        let links = || {
            self.routers.iter().filter_map(|name| {
                let (_, port) = self.port(name)?;
                Some((name, port.network, port.site.as_deref()?))
            })
        };
        let legs = links().filter(|(_, on, site)| *on == network && matches!(site.rules, Some(PortRules::Leg { .. })));
        let routers: BTreeSet<Owner> = legs.map(|(_, _, site)| site.owner).collect();
        links().filter(move |(_, _, site)| routers.contains(&site.owner)).map(|(name, ..)| name)
    }

    /// A port's site, with what only this host can fill in.
    pub fn site(&self, port: &PortWiring, is_wired: bool) -> Option<Box<Site>> {
        let mut site = port.site.clone()?;
        match &mut site.rules {
            Some(PortRules::Leg { answers, .. }) => {
                answers.extend(self.local_ports(port.network).map(|(_, port)| port.mac))
            }
            // They are announced as they are added, which must be heard.
            Some(PortRules::Gateway { floating, .. }) if !is_wired => floating.clear(),
            _ => {}
        }
        Some(site)
    }

    fn index(&mut self, id: PortId, port: &PortWiring) {
        self.name(port.network);
        if port.up.is_some() {
            let is_routers = port.site.as_ref().is_some_and(|site| matches!(site.owner, Owner::Router(_)));
            self.routers.extend(is_routers.then(|| LinkName::of_port(id)));
            self.ports.insert(LinkName::of_port(id), id);
        }
    }

    fn name(&mut self, network: NetworkId) {
        self.networks.extend(links_of(network).map(|name| (name, network)));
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

    /// The ports of the network that a bridge or an exit is for.
    pub fn ports_on(&self, link: &LinkName) -> impl Iterator<Item = &PortWiring> + Clone {
        let network = self.networks.get(link).copied();
        self.wiring.ports.values().filter(move |port| Some(port.network) == network)
    }

    /// The exit of this name with its bridge, unless its network needs none.
    pub fn exit(&self, link: &LinkName, local: Option<IpAddr>, present: Option<&Tunnel>) -> Option<(LinkName, Exit)> {
        let port = self.ports_on(link).next().filter(|port| port.exit() == *link)?;
        let exit =
            port.physical.clone().map(Exit::Physical).or_else(|| self.tunnel(link, local?, present).map(Exit::Tunnel));
        Some((LinkName::of_network(port.network), exit?))
    }

    fn tunnel(&self, link: &LinkName, local: IpAddr, present: Option<&Tunnel>) -> Option<Tunnel> {
        let ports = self.ports_on(link);
        let PortWiring { network, mtu, .. } = *ports.clone().next()?;
        let (mut peers, mut entries) = present
            .filter(|_| self.wiring.partial)
            .map(|kept| (kept.peers.clone(), kept.entries.clone()))
            .unwrap_or_default();
        let is_reachable = |end: &IpAddr| end.is_ipv4() == local.is_ipv4() && *end != local;
        for port in ports {
            entries.remove(&port.mac);
            if !(planted!(FloodAMovingPort) && (port.up.is_some() || !port.fenced.is_empty())) {
                entries.extend(port.at.filter(is_reachable).map(|at| (port.mac, at)));
            }
            // A fenced host that has restarted must hear the answers to its probes.
            peers.extend(port.at.iter().chain(&port.fenced).copied().filter(is_reachable));
        }
        let tunnel = Tunnel { segment: Segment::of(network), local, mtu: u16::from(mtu).into(), peers, entries };
        (!tunnel.peers.is_empty()).then_some(tunnel)
    }

    pub fn fence(&self) -> MacFilter {
        let ports = self.wiring.ports.values().filter(|_| !planted!(StaleHostIsNotFenced));
        ports.flat_map(|port| port.fenced.iter().map(|end| (*end, port.mac))).collect()
    }
}

fn links_of(network: NetworkId) -> [LinkName; 3] {
    [LinkName::of_network, LinkName::of_tunnel, LinkName::of_physical].map(|name| name(network))
}

impl PortWiring {
    pub(super) fn exit(&self) -> LinkName {
        if self.physical.is_some() { LinkName::of_physical(self.network) } else { LinkName::of_tunnel(self.network) }
    }
}
