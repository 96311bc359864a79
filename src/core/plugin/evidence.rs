//! Weighing what the witnesses say: which hosts run, and which are cut off from which network.
//!
//! One answer proves that a host is connected. Silence proves less, since the witness may be the one that is cut off.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;

use super::registry::AgentSession;
use super::stale_copies::MovedPorts;
use super::{Effect, Plugin, Timer};
use crate::model::*;
use crate::protocol::*;
use crate::state::Records;

/// Lets the changes of one moment share a review.
pub const REVIEW_AFTER: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Evidence {
    pub hosts: BTreeMap<HostName, HostEvidence>,
    /// What became of the probes of copies whose agent is silent.
    pub copies: BTreeMap<Id<Placement>, Reach>,
    /// Hosts that a physical network's gateway no longer answers, and that reach nobody else there. With no other host
    /// to tell, either the host or the gateway may be at fault.
    pub without_gateway: BTreeSet<(HostName, HostNetwork)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostEvidence {
    /// It has answered lately.
    pub runs: bool,
    pub cuts: BTreeMap<HostNetwork, Cut>,
    /// It answers on no network, and its agents are not heard.
    pub is_gone: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cut {
    /// What the host's own agent has found wrong.
    Uplink(String),
    /// Others reach each other on that network, and not this host.
    Unanswered,
    /// Its witnesses reach nobody else either. Only its agents' silence speaks against it.
    Unconfirmed,
}

/// The witnesses' findings, by host and network.
#[derive(Default)]
struct Findings<'a> {
    connected: BTreeSet<(&'a HostName, HostNetwork)>,
    unanswered: BTreeSet<(&'a HostName, HostNetwork)>,
    /// Those of the connected that were probed, and did not only probe.
    answered: BTreeSet<(&'a HostName, HostNetwork)>,
    /// Those of the unanswered whose probe was for a gateway.
    gateway_is_silent: BTreeSet<(&'a HostName, HostNetwork)>,
    uplink_faults: BTreeMap<(&'a HostName, HostNetwork), &'a str>,
    /// Each with the witness and the network of the probe.
    copies: Vec<(Id<Placement>, Reach, (&'a HostName, HostNetwork))>,
    moved: MovedPorts<'a>,
}

impl Plugin {
    pub(super) fn on_testimony(&mut self, agent: AgentId, testimony: Testimony) {
        if let Some(session) = self.sessions.get_mut(&agent) {
            session.testimony = Arc::new(testimony);
            self.review_soon();
        }
    }

    pub(super) fn review_soon(&mut self) {
        self.timers.set_at_latest(Timer::Review, self.now.uptime + REVIEW_AFTER);
    }

    /// Brings the watches and the evidence up to date. Returns whether there may be something new to move.
    pub(super) fn review(&mut self) -> bool {
        self.timers.cancel(&Timer::Review);
        self.assign_witnesses();
        let before = self.state.evidence.clone();
        let sessions = self.sessions.clone();
        let records = self.state.records.clone();
        let findings = self.findings(&sessions, &records);
        self.moves.ever_answered.extend(findings.answered.iter().map(|(host, it)| (HostName::clone(host), it.clone())));
        let mut evidence = Evidence { hosts: self.judge_hosts(&findings), ..Evidence::default() };
        for (host, network) in findings.gateway_is_silent.difference(&findings.connected) {
            evidence.without_gateway.insert((HostName::clone(host), network.clone()));
        }
        for (copy, reach, (witness, network)) in &findings.copies {
            let is_cut_off = evidence.hosts.get(*witness).is_some_and(|host| host.cuts.contains_key(network));
            if *reach == Reach::Answered {
                evidence.copies.insert(*copy, *reach);
            } else if !is_cut_off {
                evidence.copies.entry(*copy).or_insert(*reach);
            }
        }
        self.note_changes(&before, &evidence);
        self.state.evidence = Arc::new(evidence);
        self.find_stale_copies(&findings.moved);
        let troubles = |evidence: &Evidence| {
            let hosts = evidence.hosts.iter().filter(|(_, host)| !host.cuts.is_empty());
            let copies = evidence.copies.iter().filter(|(_, reach)| **reach != Reach::Answered);
            (Vec::from_iter(hosts.map(|(name, host)| (name.clone(), host.clone()))), copies.count())
        };
        troubles(&before) != troubles(&self.state.evidence)
    }

    /// Only what agents that are heard have found, of what they are still asked to watch.
    fn findings<'a>(&self, sessions: &'a OrdMap<AgentId, AgentSession>, records: &'a Records) -> Findings<'a> {
        let mut all = Findings::default();
        for (agent, session) in sessions {
            let Some((watch, witness)) = session.watch.as_ref().zip(records.host_of(*agent)) else { continue };
            for (network, fault) in &session.testimony.uplink_faults {
                all.uplink_faults.insert((witness, network.clone()), fault);
            }
            if !self.is_heard(*agent) {
                continue;
            }
            for target in &watch.targets {
                if let ProbeTarget::Moved(port) = target {
                    all.moved.insert(port, None);
                }
            }
            let answering = session.testimony.findings.iter().filter(|(_, reach)| *reach != Reach::Unanswered);
            let seen_on: BTreeSet<NetworkId> = answering.filter_map(|(it, _)| Some(it.neighbour()?.network)).collect();
            for (target, reach) in session.testimony.findings.iter().filter(|(it, _)| watch.targets.contains(it)) {
                if *reach == Reach::Answered {
                    all.answered.extend(target.host().zip(target.host_network()));
                }
                if let (ProbeTarget::Gateway(gateway), Reach::Unanswered) = (target, reach) {
                    all.gateway_is_silent.insert((witness, gateway.host_network()));
                }
                match (target, target.host_network()) {
                    // The witness's switch port may lack that VLAN.
                    (ProbeTarget::Copy { port, .. }, _)
                        if port.physical.is_some() && !seen_on.contains(&port.network) => {}
                    (ProbeTarget::Copy { id, port, .. }, _) => {
                        all.copies.push((*id, *reach, (witness, port.host_network())))
                    }
                    (ProbeTarget::Moved(port), _) => _ = all.moved.insert(port, Some(*reach)),
                    (_, Some(network)) => {
                        let ends = target.host().into_iter().chain([witness]).map(|host| (host, network.clone()));
                        if *reach == Reach::Answered { all.connected.extend(ends) } else { all.unanswered.extend(ends) }
                    }
                    (_, None) => {}
                }
            }
        }
        all
    }

    fn judge_hosts(&mut self, findings: &Findings) -> BTreeMap<HostName, HostEvidence> {
        let now = self.now.uptime;
        let records = self.state.records.clone();
        let working: BTreeSet<&HostNetwork> = findings.connected.iter().map(|(_, network)| network).collect();
        let answered_copies = findings.copies.iter().filter(|(_, reach, _)| *reach == Reach::Answered);
        let hosts_of_copies = answered_copies.filter_map(|(id, ..)| {
            let load_balancer = records.find::<LoadBalancer>(Key::under(*id))?;
            records.host_of(load_balancer.placements.iter().find(|copy| copy.id == *id)?.agent?)
        });
        let answering: BTreeSet<&HostName> = findings.connected.iter().map(|it| it.0).chain(hosts_of_copies).collect();
        // It counts for a while, so that a witness whose link is made anew leaves no gap.
        let lasts = self.state.settings.agent_down_after;
        self.moves.answered.extend(answering.iter().map(|host| (HostName::clone(host), now)));
        self.moves.answered =
            self.moves.answered.clone().into_iter().filter(|(_, at)| now.since(*at) < lasts).collect();

        // A host that has just lost its power still counts as connected, by what it said last.
        let doubted = findings.unanswered.intersection(&findings.connected).map(|(host, _)| *host);
        for agent in doubted.flat_map(|host| records.by_key::<Agent>(Key::Host(host.clone()))) {
            if let Some(left) = self.longest_pause().checked_sub(self.silence_of(agent.id)) {
                self.timers.set_at_latest(Timer::Review, now + left + REVIEW_AFTER);
            }
        }

        let mut hosts: BTreeMap<HostName, HostEvidence> = BTreeMap::new();
        for host in self.moves.answered.keys() {
            hosts.entry(host.clone()).or_default().runs = true;
        }
        for ((host, network), fault) in &findings.uplink_faults {
            let cuts = &mut hosts.entry(HostName::clone(host)).or_default().cuts;
            cuts.insert(network.clone(), Cut::Uplink((*fault).into()));
        }
        for (host, network) in findings.unanswered.difference(&findings.connected) {
            let silence =
                records.by_key::<Agent>(Key::Host(HostName::clone(host))).map(|it| self.silence_of(it.id)).min();
            let is_confirmed = working.contains(network);
            // The witness may have been cut off from all hosts. Twice the pause lets all of their agents fall silent.
            let patience = self.longest_pause() * if is_confirmed { 1 } else { 2 };
            let time_left = patience.checked_sub(silence.unwrap_or(Duration::MAX));
            if let Some(left) = time_left {
                self.timers.set_at_latest(Timer::Review, now + left + REVIEW_AFTER);
            }
            let cut = match (is_confirmed, time_left) {
                (true, _) => Cut::Unanswered,
                (false, None) => Cut::Unconfirmed,
                (false, Some(_)) => continue,
            };
            let evidence = hosts.entry(HostName::clone(host)).or_default();
            evidence.cuts.entry(network.clone()).or_insert(cut);
            evidence.is_gone |= time_left.is_none() && !answering.contains(host);
            evidence.runs &= !evidence.is_gone;
        }
        hosts
    }

    fn note_changes(&mut self, before: &Evidence, after: &Evidence) {
        let has_cut = |evidence: &Evidence, host: &HostName, network: &HostNetwork| {
            evidence.hosts.get(host).is_some_and(|host| host.cuts.contains_key(network))
        };
        for (host, network, cut) in after.cuts().filter(|(host, network, _)| !has_cut(before, host, network)) {
            self.effects.push(Effect::Note(format!("the host {host} {}", cut.words(network))));
        }
        for (host, network, _) in before.cuts().filter(|(host, network, _)| !has_cut(after, host, network)) {
            self.moves.reconnected.insert(host.clone(), self.now.uptime);
            self.effects.push(Effect::Note(format!("the host {host} no longer counts as cut off from {network}")));
        }
    }
}

impl Evidence {
    fn cuts(&self) -> impl Iterator<Item = (&HostName, &HostNetwork, &Cut)> {
        self.hosts.iter().flat_map(|(name, host)| host.cuts.iter().map(move |(network, cut)| (name, network, cut)))
    }
}

impl Cut {
    /// Completes "The host ...".
    pub fn words(&self, network: &HostNetwork) -> String {
        match self {
            Self::Uplink(fault) => format!("is cut off from {network}: {fault}"),
            Self::Unanswered | Self::Unconfirmed => format!("does not answer on {network}"),
        }
    }
}
