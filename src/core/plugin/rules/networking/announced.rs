//! Networks whose VIPs are announced by BGP.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::api::Optional;
use crate::model::*;
use crate::plugin::labels::Labelled;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

impl Transaction<'_> {
    pub(super) fn edit_bgp(&mut self, network: &mut Network, field: &Optional<Bgp>) -> Result<(), Refusal> {
        let bgp = field.updated_optional(network.bgp.clone())?;
        if bgp == network.bgp {
            return Ok(());
        }
        self.caller.needs(Access::Administer)?;
        if bgp.is_some() != network.bgp.is_some() && self.records.under::<Port, _>(network.id).next().is_some() {
            return Err(field.invalid("cannot be added or removed while the network has ports"));
        }
        // Which members are on a segment with every copy depends on it.
        if bgp.as_ref().map(|it| &it.over) != network.bgp.as_ref().map(|it| &it.over) {
            self.touch_users_of(network.id);
        }
        network.bgp = bgp;
        Ok(())
    }

    /// Runs at the end of a command, since a change to any network or subnet may break one that is announced.
    pub fn check_announced_networks(&self) -> Result<(), Refusal> {
        let records = &self.records;
        let is_announced = |port: &&Port| records.bgp_of(port.network).is_some();
        let mut ports = records.edits::<Port>().filter_map(|edit| edit.after).filter(is_announced);
        if ports.any(|port| port.host.is_some() || port.service.is_some()) {
            let message = "An announced network has only VIPs: no machine or router can be on it.";
            return Err(Class::Invalid.named("InvalidInput", message));
        }
        if !records.has_edits::<Network>() && !records.has_edits::<Subnet>() {
            return Ok(());
        }
        let mut sessions = BTreeMap::new();
        for network in records.by_key::<Network>(Key::Announced) {
            let Some(bgp) = &network.bgp else { continue };
            let mut peers = bgp.peers.iter();
            let conflict = peers.find(|it| *sessions.entry(it.address).or_insert((bgp.asn, *it)) != (bgp.asn, *it));
            let fault = conflict.map(|peer| {
                format!("must give the peer {} the same settings everywhere, as it has one session", peer.address)
            });
            if let Some(rule) = fault.or_else(|| records.fault_of_bgp(network, bgp)) {
                return Err(Refusal::invalid("bgp", format!("of the {} {rule}", network.label())));
            }
        }
        Ok(())
    }
}

impl Records {
    pub fn bgp_of(&self, network: NetworkId) -> Option<&Bgp> {
        self.get(network)?.bgp.as_ref()
    }

    /// That of the network which has a load balancer's VIPs.
    pub fn bgp_for(&self, load_balancer: &LoadBalancer) -> Option<&Bgp> {
        self.bgp_of(load_balancer.vips.first().filter(|_| load_balancer.announced)?.network)
    }

    /// Those of a network that have a peer. A copy on that network has an address in each.
    pub fn peer_subnets(&self, bgp: &Bgp, over: NetworkId) -> Vec<&Subnet> {
        let has_a_peer = |subnet: &&Subnet| bgp.peers.iter().any(|peer| subnet.holds(peer.address));
        self.under::<Subnet, _>(over).filter(has_a_peer).collect()
    }

    /// The network on which a copy on this host would have its own port.
    pub fn network_under(&self, bgp: &Bgp, host: &AgentProfile) -> Option<NetworkId> {
        bgp.over.iter().copied().find(|id| self.physical(*id).is_some_and(|physical| host.reaches(physical)))
    }

    /// The rule that it breaks.
    fn fault_of_bgp(&self, network: &Network, bgp: &Bgp) -> Option<String> {
        if network.physical.is_some() || network.external || network.gateway_host.is_some() {
            return Some("is not for a network that is physical or external, or has a host as its gateway".into());
        }
        if let Some(id) = bgp.over.iter().find(|id| self.physical(**id).is_none()) {
            let label = self.get(*id).map_or_else(|| format!("network {id}"), Labelled::label);
            return Some(format!("needs the {label} in 'over' to be there, and to be physical"));
        }
        let segments = Vec::from_iter(bgp.over.iter().flat_map(|id| self.peer_subnets(bgp, *id)));
        let count_of = |address: IpAddr| segments.iter().filter(|subnet| subnet.holds(address)).count();
        if let Some(peer) = bgp.peers.iter().find(|peer| count_of(peer.address) != 1) {
            return Some(format!("needs the peer {} to be in exactly one subnet of 'over'", peer.address));
        }
        if let Some(subnet) = segments.iter().find(|subnet| subnet.gateway.is_none()) {
            return Some(format!("needs a gateway in {}, for the answers to clients", subnet.cidr));
        }
        for own in self.under::<Subnet, _>(network.id) {
            let announced = self.ids::<Network>(Key::Announced).into_iter().filter(|id| *id != network.id);
            let mut others = announced.chain(bgp.over.iter().copied()).flat_map(|id| self.under::<Subnet, _>(id));
            if let Some(other) = others.find(|other| overlap(other.cidr, own.cidr)) {
                return Some(format!("cannot announce {}, which overlaps {}", own.cidr, other.cidr));
            }
            let family = Ethertype::of(own.cidr.addr());
            let of_family = |id: &NetworkId| {
                segments.iter().filter(|it| it.network == *id && Ethertype::of(it.cidr.addr()) == family).count()
            };
            if bgp.over.iter().any(|id| of_family(id) != 1) {
                return Some(format!("needs {family} peers for {}, in one subnet of each network of 'over'", own.cidr));
            }
        }
        let holders = self.under::<Port, _>(network.id).filter_map(|port| self.get(port.held_by?.load_balancer));
        let mut in_use = holders.flat_map(|it| it.placements.iter().flat_map(|copy| self.next_hops(it, copy)));
        let (_, stranded) = in_use.find(|(_, next_hop)| count_of(*next_hop) == 0)?;
        Some(format!("needs a peer in the subnet of {stranded}, where a load balancer has a copy"))
    }
}
