//! Whether each copy of a load balancer can be reached, and the words for why not.

use std::collections::BTreeSet;

use super::Snapshot;
use super::evidence::Cut;
use crate::model::*;
use crate::protocol::{HostNetwork, Reach};
use crate::state::Records;

const MOST_GUESTS_LOOKED_AT: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CopyState {
    Unplaced,
    Serving,
    /// Its agent is silent, and witnesses reach it or its host.
    Unattended,
    /// Its agent is silent, and no witness can tell.
    Unknown,
    Unreachable {
        /// Completes "Its host ...".
        words: String,
        /// The fault is known to be that host's, and not the witnesses'.
        is_certain: bool,
    },
}

impl CopyState {
    pub fn serves(&self) -> bool {
        matches!(self, Self::Serving | Self::Unattended)
    }
}

impl Snapshot {
    pub fn copy_state(&self, load_balancer: &LoadBalancer, copy: &Placement) -> CopyState {
        let Some(agent) = copy.agent.and_then(|agent| self.records.get(agent)) else { return CopyState::Unplaced };
        let host = &agent.profile.host;
        let probed = self.evidence.copies.get(&copy.id);
        let cut = self.cut_on(host, copy).filter(|_| probed != Some(&Reach::Answered));
        let unreachable = |words: &str| CopyState::Unreachable { words: words.into(), is_certain: false };
        let was_deployed = copy.applied > Generation::NONE && !load_balancer.vips.is_empty();
        match (cut, probed) {
            (Some((network, cut)), _) => {
                let mut words = cut.words(network);
                if let (HostNetwork::Physical(name), Cut::Unanswered) = (network, cut)
                    && let Some(link) = agent.profile.bridge_mappings.get(name)
                {
                    words += &format!(", which it reaches by {link}");
                }
                CopyState::Unreachable { words, is_certain: *cut != Cut::Unconfirmed }
            }
            _ if let Some(words) = self.broken_client_port(load_balancer, copy) => {
                CopyState::Unreachable { words, is_certain: false }
            }
            _ if self.is_alive(agent.id) => match self.why_not_announced(load_balancer, copy) {
                Some(words) => CopyState::Unreachable { words, is_certain: true },
                None => CopyState::Serving,
            },
            (_, Some(Reach::Answered)) => CopyState::Unattended,
            (_, Some(Reach::Refused)) => unreachable("has lost its haproxy, and the agent there is not answering"),
            (_, Some(_)) => unreachable("no longer answers for it, and the agent there is not answering"),
            _ if was_deployed && self.evidence.hosts.get(host).is_some_and(|host| host.runs) => CopyState::Unattended,
            _ => CopyState::Unknown,
        }
    }

    /// What would keep this copy from its clients or its members, if it were on that host.
    fn cut_on(&self, host: &HostName, copy: &Placement) -> Option<(&HostNetwork, &Cut)> {
        self.cut_among(host, || self.records.networks_of(copy).0)
    }

    /// The networks are only asked for if the host has a cut.
    pub(super) fn cut_among<'a>(
        &self,
        host: &HostName,
        networks: impl FnOnce() -> Vec<&'a Network>,
    ) -> Option<(&HostNetwork, &Cut)> {
        let evidence = self.evidence.hosts.get(host).filter(|evidence| !evidence.cuts.is_empty())?;
        let networks = networks().into_iter().filter(|_| !self.settings.in_cloud);
        let needed: BTreeSet<HostNetwork> = networks
            .filter(|network| self.records.must_leave_host(network, host))
            .map(|network| HostNetwork::carrying(network.physical.as_ref()))
            .collect();
        let cuts = evidence.cuts.iter().filter(|(network, _)| evidence.is_gone || needed.contains(network));
        cuts.min_by_key(|(_, cut)| **cut == Cut::Unconfirmed)
    }

    /// Why each of its copies that is placed and does not serve fails to.
    pub(super) fn copy_faults(&self, load_balancer: &LoadBalancer) -> Option<String> {
        self.describe_copies(load_balancer, |state| match state {
            CopyState::Unknown => Some("is not answering.".into()),
            CopyState::Unreachable { words, .. } => Some(format!("{words}.")),
            CopyState::Unplaced | CopyState::Serving | CopyState::Unattended => None,
        })
    }

    /// What is wrong with its hosts, if anything.
    pub(super) fn host_trouble(&self, load_balancer: &LoadBalancer) -> Option<String> {
        const UNATTENDED: &str = "runs, but the agent there is not answering. The copy on it keeps serving, and is not \
            moved. Changes, members' health and statistics wait until that agent is back, or until a failover.";
        let unattended = |state| (state == CopyState::Unattended).then(|| UNATTENDED.into());
        self.copy_faults(load_balancer).or_else(|| self.describe_copies(load_balancer, unattended))
    }

    /// Why it should leave a host that is otherwise well.
    pub(super) fn why_to_leave(&self, load_balancer: &LoadBalancer) -> Option<String> {
        let reason = |copy: &Placement| {
            let agent = self.records.get(copy.agent?)?;
            let words = match self.records.unmapped_network(copy, agent) {
                _ if !agent.admin_state_up => "is disabled".into(),
                Some(physical) => format!("lacks a network that it needs: {}", physical.name),
                None => return None,
            };
            Some(format!("Its host, {}, {words}.", agent.profile.host))
        };
        load_balancer.placements.iter().find_map(reason)
    }

    fn describe_copies(&self, it: &LoadBalancer, words: impl Fn(CopyState) -> Option<String>) -> Option<String> {
        let subject = if it.placements.len() > 1 { "One of its hosts" } else { "Its host" };
        let sentence = |copy: &Placement| {
            let words = words(self.copy_state(it, copy))?;
            Some(format!("{subject}, {}, {words}", self.records.host_of(copy.agent?)?))
        };
        it.placements.iter().filter_map(sentence).reduce(|first, second| format!("{first} {second}"))
    }

    /// Why it does not serve with all the copies that it should have, and no others.
    pub(super) fn missing_copy(&self, load_balancer: &LoadBalancer) -> Option<String> {
        let is_unplaced = load_balancer.placements.iter().any(|placement| placement.agent.is_none());
        let obstacle = self.obstacles.get(&load_balancer.id).map_or("It waits for a host.", |reason| reason);
        let stale =
            || self.stale_copies.get(&load_balancer.id).filter(|it| it.is_known_to_answer()).map(|it| it.reason());
        let placed = load_balancer.placements.iter().filter(|copy| copy.agent.is_some()).count();
        let why_unplaced = || match load_balancer.copies {
            Some(wanted) if placed > 0 => {
                format!("It has {placed} of {} copies, and lacks a host for the next. {obstacle}", u8::from(wanted))
            }
            _ => obstacle.into(),
        };
        self.copy_faults(load_balancer).or_else(|| is_unplaced.then(why_unplaced)).or_else(stale)
    }

    /// It has the VIPs and no haproxy, so the other copy of a pair gets no client either.
    pub(super) fn refuses_clients(&self, copy: &Placement) -> bool {
        self.evidence.copies.get(&copy.id) == Some(&Reach::Refused) && !copy.agent.is_some_and(|it| self.is_alive(it))
    }

    /// Why none of its copies serves.
    pub(super) fn outage(&self, load_balancer: &LoadBalancer) -> Option<String> {
        let mut copies = load_balancer.placements.iter().filter(|copy| copy.retiring != Some(Retiring::Withdrawing));
        let is_refused = load_balancer.placements.iter().any(|copy| self.refuses_clients(copy));
        if is_refused || !copies.any(|copy| self.copy_state(load_balancer, copy).serves()) {
            return self.missing_copy(load_balancer);
        }
        let host = self.records.host_of(self.active_agent(load_balancer)?)?;
        let proxy_down = self.observation(load_balancer).is_some_and(|observation| observation.proxy_down);
        proxy_down.then(|| format!("Its proxy has stopped, and is being restarted on {host}."))
    }
}

impl Records {
    /// Those that a copy's host has to reach, and whether any is routed.
    pub(super) fn networks_of(&self, copy: &Placement) -> (Vec<&Network>, bool) {
        let own = copy.ports.iter().filter_map(|attachment| Some(self.get(attachment.port)?.network));
        self.with_external_networks(own.collect())
    }

    /// These and those that their routers lead to, and whether they have any router.
    pub(super) fn with_external_networks(&self, own: BTreeSet<NetworkId>) -> (Vec<&Network>, bool) {
        let routers: Vec<&Router> = own.iter().flat_map(|network| self.routers_on(*network)).collect();
        let all = own.into_iter().chain(routers.iter().filter_map(|router| router.external_network));
        (all.filter_map(|id| self.get(id)).collect(), !routers.is_empty())
    }

    /// A physical network that a copy needs, and that an agent's host is not on.
    pub(super) fn unmapped_network(&self, copy: &Placement, agent: &Agent) -> Option<&Physical> {
        let mut physical = self.networks_of(copy).0.into_iter().flat_map(|network| &network.physical);
        physical.find(|physical| !agent.profile.reaches(physical))
    }

    /// Whether a copy on this host would have clients or members of this network elsewhere.
    fn must_leave_host(&self, network: &Network, host: &HostName) -> bool {
        let mut guests = self.by_key::<Port>(Key::Guests(network.id)).take(MOST_GUESTS_LOOKED_AT);
        match &network.gateway_host {
            _ if network.physical.is_some() => true,
            Some(gateway) => gateway != host,
            None => guests.any(|guest| guest.host.as_ref() != Some(host)),
        }
    }
}
