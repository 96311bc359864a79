//! Telling each host its BGP peers, and judging by its sessions whether it can announce a VIP.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::{Effect, Plugin, Snapshot, Timer};
use crate::model::*;
use crate::protocol::{BgpSessions, Peering, Peerings, ToAgent};
use crate::state::Records;

impl Plugin {
    /// Follows from the records that this step changed, so no rule has to remember the hosts.
    pub(super) fn follow_announced_networks(&mut self) {
        let records = &self.state.records;
        let of_networks = records.edits::<Network>().flat_map(|edit| edit.versions()).any(|it| it.bgp.is_some());
        if of_networks || records.has_edits::<Subnet>() && records.find::<Network>(Key::Announced).is_some() {
            for agent in Vec::from_iter(self.sessions.keys().copied()) {
                self.send_peerings(agent);
            }
        }
    }

    /// Only if the host is not known to have them. Most hosts have none, and hear nothing.
    pub(super) fn send_peerings(&mut self, agent: AgentId) {
        let records = &self.state.records;
        let can_announce = |it: &&Agent| it.profile.kind == AgentKind::LoadBalancer && it.profile.has(Capability::Bird);
        let Some((session, known)) = self.sessions.get_mut(&agent).zip(records.get(agent).filter(can_announce)) else {
            return;
        };
        let peerings = records.peerings_of(&known.profile);
        let has_none = || self.state.bgp_sessions.get(&agent).is_none_or(|sessions| sessions.is_empty());
        let is_in_step =
            session.peerings.as_deref().map_or(peerings.is_empty() && has_none(), |sent| *sent == peerings);
        if !is_in_step {
            session.peerings = Some(Arc::new(peerings.clone()));
            self.effects.push(Effect::Send(session.link, ToAgent::Peerings(peerings)));
        }
    }

    pub(super) fn on_bgp_sessions(&mut self, agent: AgentId, sessions: BgpSessions) {
        let Some(host) = self.state.records.host_of(agent) else { return };
        let before = self.state.bgp_sessions.get(&agent);
        for (peer, session) in &sessions {
            // The first report to this controller is no news.
            let was_up = before.and_then(|before| before.get(peer)).map(|it| it.is_established);
            if was_up == Some(!session.is_established) {
                let state = if session.is_established { "up".into() } else { format!("down: {}", session.state) };
                self.effects.push(Effect::Note(format!("the BGP session of {host} with {peer} is {state}")));
                self.moves.reconnected.extend(session.is_established.then(|| (host.clone(), self.now.uptime)));
            }
        }
        self.state.bgp_sessions.insert(agent, Arc::new(sessions));
        self.send_peerings(agent);
        self.timers.set(Timer::Pulse, self.now.uptime);
    }
}

impl Snapshot {
    /// What a host has last said of them. Nothing is known while its agent is silent.
    pub fn bgp_sessions(&self, agent: AgentId) -> Option<&BgpSessions> {
        self.bgp_sessions.get(&agent).filter(|_| self.is_alive(agent)).map(Arc::as_ref)
    }

    /// Why a host could not announce a new copy. It completes "The host ...".
    pub(super) fn why_cannot_announce(&self, load_balancer: &LoadBalancer, agent: &Agent) -> Option<String> {
        let records = &self.records;
        let bgp = records.bgp_for(load_balancer)?;
        let Some(over) = records.network_under(bgp, &agent.profile) else {
            let names = Vec::from_iter(bgp.over.iter().filter_map(|id| Some(records.physical(*id)?.name.to_string())));
            return Some(format!("has no bridge mapping for the physical network {}", names.join(" or ")));
        };
        if let Some((network, cut)) = self.cut_among(&agent.profile.host, || Vec::from_iter(records.get(over))) {
            return Some(cut.words(network));
        }
        let none = BgpSessions::new();
        missing_session(
            load_balancer,
            bgp,
            records.peer_subnets(bgp, over),
            self.bgp_sessions(agent.id).unwrap_or(&none),
        )
    }

    /// Why a copy's routes are known not to reach a router. It completes "Its host ...".
    pub(super) fn why_not_announced(&self, load_balancer: &LoadBalancer, copy: &Placement) -> Option<String> {
        let records = &self.records;
        let bgp = records.bgp_for(load_balancer).filter(|_| !planted!(LostSessionIsIgnored))?;
        let agent = records.get(copy.agent?)?;
        if !agent.profile.has(Capability::Bird) {
            return Some(format!("lacks {}", Capability::Bird));
        }
        let over = records.get(copy.ports.first()?.port)?.network;
        missing_session(load_balancer, bgp, records.peer_subnets(bgp, over), self.bgp_sessions(agent.id)?)
    }

    /// The sessions that a load balancer's hosts should have and lack, each as a sentence.
    pub(super) fn sessions_down(&self, load_balancer: &LoadBalancer) -> Vec<String> {
        let peers = self.records.bgp_for(load_balancer).map(|bgp| &bgp.peers[..]).unwrap_or_default();
        let sentence = |agent: AgentId, peer: &BgpPeer| {
            let session = self.bgp_sessions(agent)?.get(&peer.address).filter(|it| !it.is_established)?;
            let host = self.records.host_of(agent)?;
            Some(format!("The BGP session of {host} with {} is down: {}.", peer.address, session.state))
        };
        load_balancer.agents().flat_map(|agent| peers.iter().filter_map(move |peer| sentence(agent, peer))).collect()
    }
}

/// Each IP version of the VIPs needs one session in its subnet.
fn missing_session(it: &LoadBalancer, bgp: &Bgp, subnets: Vec<&Subnet>, sessions: &BgpSessions) -> Option<String> {
    let is_needed = |subnet: &&Subnet| it.vips.iter().any(|vip| vip.address.is_ipv4() == subnet.cidr.addr().is_ipv4());
    subnets.into_iter().filter(is_needed).find_map(|subnet| {
        let peers = || bgp.peers.iter().map(|peer| peer.address).filter(|address| subnet.holds(*address));
        if peers().any(|peer| sessions.get(&peer).is_some_and(|session| session.is_established)) {
            return None;
        }
        let peer = peers().next()?;
        let state = sessions.get(&peer).map_or("not begun yet", |session| &session.state);
        Some(format!("has no BGP session with {peer} ({state})"))
    })
}

impl Records {
    fn peerings_of(&self, host: &AgentProfile) -> Peerings {
        let mut peerings = Peerings::new();
        for network in self.by_key::<Network>(Key::Announced) {
            let Some(bgp) = &network.bgp else { continue };
            let reached = bgp.over.iter().filter(|id| self.physical(**id).is_some_and(|it| host.reaches(it)));
            for subnet in reached.flat_map(|over| self.peer_subnets(bgp, *over)) {
                for peer in bgp.peers.iter().filter(|peer| subnet.holds(peer.address)) {
                    let new = || Peering {
                        asn: bgp.asn,
                        peer: peer.clone(),
                        segment: subnet.cidr,
                        ranges: Default::default(),
                    };
                    let ranges = self.under::<Subnet, _>(network.id).map(|own| own.cidr);
                    let of_its_family = ranges.filter(|range| range.addr().is_ipv4() == peer.address.is_ipv4());
                    peerings.entry(peer.address).or_insert_with(new).ranges.extend(of_its_family);
                }
            }
        }
        peerings
    }

    /// Each VIP with the copy's own address of its IP version.
    pub fn next_hops(&self, load_balancer: &LoadBalancer, copy: &Placement) -> BTreeMap<IpAddr, IpAddr> {
        let next_hop = |vip: &Vip| Some((vip.address, self.address_beside(copy, vip)?.ip_address));
        load_balancer.vips.iter().filter_map(next_hop).collect()
    }
}
