//! An agent's part as a witness: it probes what the controller names, and says what answers.
//!
//! It counts unanswered probes, and not time. So a witness that is short of CPU is slow, and not wrong.

mod carrier;
mod record;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

pub use self::carrier::{BridgePort, bridge_fault};
use self::record::{LOST_AFTER, ProbeHistory};
use super::model::{Id, NetworkId, Placement, ProtocolVersion};
use super::protocol::*;
use super::time::Uptime;

const ROUND: Duration = Duration::from_millis(200);
/// What need not be known at once is probed in one of this many rounds.
const SLOW: usize = 5;
/// These probes are broadcasts, and a dead host leaves one for each load balancer that it had.
const MOVED_PORTS_EACH_ROUND: usize = 2;
const LAST_PROBES_EACH_ROUND: usize = 20;

#[derive(Debug, Default)]
pub struct Witness {
    /// Nothing is probed until a controller has said what.
    watch: Option<Watch>,
    records: BTreeMap<ProbeTarget, ProbeHistory>,
    /// Each with the rounds for which it has lasted.
    uplink_faults: BTreeMap<HostNetwork, (String, u8)>,
    /// The physical networks on which it has asked, and nothing has answered since. Their cables may be dead.
    quiet_networks: BTreeSet<HostNetwork>,
    /// Moved ports whose old copy has gone. It may have spoken last, so the switches are told once more.
    last_probes: VecDeque<ProbeTarget>,
    /// What the controller has been told since it last sent a watch.
    told: Option<Testimony>,
    has_news: bool,
    rounds: usize,
    /// Empty while a round is under way, or there is nothing to do.
    next_round: Option<Uptime>,
    is_probing: bool,
    /// One more round follows, which stops that. Notices would otherwise pile up until the next.
    was_listening: bool,
}

pub struct RoundNews {
    /// The copies that other hosts say they have taken over.
    pub replaced: BTreeSet<Id<Placement>>,
    pub has_heard_a_quiet_network: bool,
}

impl Witness {
    pub fn on_watch(&mut self, watch: Watch) {
        let dropped = self.records.extract_if(.., |target, _| !watch.targets.contains(target));
        let moved = dropped.map(|(target, _)| target).filter(|it| matches!(it, ProbeTarget::Moved(_)));
        self.last_probes.extend(moved.filter(|_| !planted!(SwitchKeepsTheOldCopy)));
        for target in &watch.targets {
            let record = self.records.entry(target.clone()).or_default();
            record.has_answered |= watch.answered_before.contains(target);
        }
        self.watch = Some(watch);
        self.told = None;
        self.has_news = true;
    }

    /// For a new link. That controller may have a restored store, in which the replaced copies serve again.
    /// Its first watch brings back the notices that still hold.
    pub fn stop_notices(&mut self) {
        if let Some(watch) = &mut self.watch {
            watch.replaced.clear();
        }
    }

    pub fn on_probed(&mut self, now: Uptime, result: RoundResult) -> RoundNews {
        self.is_probing = false;
        self.has_news = true;
        self.next_round = Some(now + ROUND);
        let reached_before = self.reached_networks();
        for (target, answer) in result.answers {
            if let Some(record) = self.records.get_mut(&target) {
                record.count(&target, answer);
            }
        }
        // A network comes back piece by piece. The first to answer must not be taken as proof against the rest.
        let reached = self.reached_networks();
        let back = &reached - &reached_before;
        for (target, record) in &mut self.records {
            if target.host_network().is_some_and(|network| back.contains(&network)) {
                record.allow_more_time();
            }
        }
        let before = std::mem::take(&mut self.uplink_faults);
        for (network, fault) in result.uplink_faults {
            let rounds = before.get(&network).map_or(1, |(_, rounds)| rounds.saturating_add(1));
            self.uplink_faults.insert(network, (fault, rounds));
        }
        let has_heard_a_quiet_network = !self.quiet_networks.is_disjoint(&reached);
        let quiet = self.records.iter().filter(|(_, it)| it.is_quiet()).filter_map(|(it, _)| it.host_network());
        self.quiet_networks.extend(quiet.filter(|network| matches!(network, HostNetwork::Physical(_))));
        self.quiet_networks.retain(|network| !reached.contains(network));
        RoundNews { replaced: result.replaced, has_heard_a_quiet_network }
    }

    /// Tells the controller what is new, and starts a round that is due. `listens` is for an agent that has
    /// copies and no controller, and so can only learn from the network that one was replaced.
    pub fn poll<Task>(&mut self, now: Uptime, listens: bool, uplink: &Uplink, effects: &mut Vec<AgentEffect<Task>>) {
        if uplink.protocol() < ProtocolVersion::V2 && self.watch.is_some() {
            self.on_watch(Watch::default());
            self.watch = None;
        }
        if std::mem::take(&mut self.has_news) && self.watch.is_some() {
            let testimony = self.testimony();
            if self.told.as_ref() != Some(&testimony) {
                uplink.send(ToController::Witnessed(testimony.clone()), effects);
                self.told = Some(testimony);
            }
        }
        let has_work = self.watch.as_ref().is_some_and(|watch| *watch != Watch::default());
        if !has_work && !listens && !self.was_listening && self.last_probes.is_empty() && self.uplink_faults.is_empty()
        {
            self.next_round = None;
        } else if !self.is_probing && self.next_round.is_none_or(|at| at <= now) {
            effects.push(AgentEffect::Probe(self.begin_round(listens)));
        }
    }

    pub fn deadline(&self) -> Option<Uptime> {
        self.next_round
    }

    pub fn connectivity(&self, network: NetworkId) -> Connectivity {
        let physical = self.watch.as_ref().and_then(|watch| watch.physical.get(&network));
        let network = physical.cloned().map_or(HostNetwork::Underlay, HostNetwork::Physical);
        if self.uplink_faults.contains_key(&network) {
            return Connectivity::NoCarrier;
        }
        if self.reached_networks().contains(&network) {
            return Connectivity::Connected;
        }
        let on_it = self.records.iter().filter(|(target, _)| target.host_network().as_ref() == Some(&network));
        let gone_quiet: BTreeSet<_> = on_it.filter(|(_, it)| it.has_gone_quiet()).map(|(it, _)| it.host()).collect();
        match gone_quiet.len() {
            0 => Connectivity::Connected,
            1 => Connectivity::Unsure,
            _ => Connectivity::Isolated,
        }
    }

    pub fn is_connected_everywhere(&self) -> bool {
        let reached = self.reached_networks();
        let mut quiet =
            self.records.iter().filter(|(_, it)| it.has_gone_quiet()).filter_map(|(it, _)| it.host_network());
        self.uplink_faults.is_empty() && quiet.all(|network| reached.contains(&network))
    }

    fn reached_networks(&self) -> BTreeSet<HostNetwork> {
        let answering = self.records.iter().filter(|(_, record)| record.reach() == Some(Reach::Answered));
        answering.filter_map(|(target, _)| target.host_network()).collect()
    }

    fn testimony(&self) -> Testimony {
        let findings = self.records.iter().filter_map(|(target, record)| Some((target.clone(), record.reach()?)));
        let lasting = self
            .uplink_faults
            .iter()
            .filter(|(_, (_, rounds))| *rounds >= LOST_AFTER && !planted!(LostCarrierIsNotReported));
        Testimony {
            findings: findings.collect(),
            uplink_faults: lasting.map(|(network, (fault, _))| (network.clone(), fault.clone())).collect(),
        }
    }

    fn begin_round(&mut self, listens: bool) -> Round {
        self.is_probing = true;
        self.was_listening = listens;
        self.next_round = None;
        self.rounds = self.rounds.wrapping_add(1);
        let moved = self.records.keys().filter(|target| matches!(target, ProbeTarget::Moved(_))).count();
        let mut targets = Vec::new();
        for (index, (target, record)) in self.records.iter().enumerate() {
            let every = match target {
                ProbeTarget::Moved(_) => SLOW.max(moved.div_ceil(MOVED_PORTS_EACH_ROUND)),
                ProbeTarget::Copy { .. } => SLOW,
                _ if record.is_long_quiet() => SLOW,
                _ => 1,
            };
            if index % every == self.rounds % every {
                targets.push(target.clone());
            }
        }
        let last = self.last_probes.drain(..self.last_probes.len().min(LAST_PROBES_EACH_ROUND));
        targets.extend(last.filter(|target| !self.records.contains_key(target)));
        let notices = self.watch.as_ref().filter(|_| self.rounds.is_multiple_of(SLOW));
        Round { targets, replaced: notices.map(|watch| watch.replaced.clone()).unwrap_or_default(), listens }
    }
}
