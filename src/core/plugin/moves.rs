//! Clearing hosts that are down, cut off or disabled, and the guards that keep a fault of the control plane
//! from being taken for dead hosts.

use std::collections::BTreeSet;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};

use super::placing::Attempt;
use super::reachability::CopyState;
use super::{Effect, Plugin, Timer};
use crate::model::*;
use crate::protocol::HostNetwork;
use crate::time::Uptime;

/// No host is given up for its silence alone for this long after anything that may have kept us from hearing it.
pub const PAUSE: Duration = Duration::from_secs(10);
/// After this, and one more pause, hosts that fell silent together are given up after all.
const LONGEST_HOLD: Duration = Duration::from_secs(50);
/// Well over the interval at which heartbeats are saved.
const LONG_GONE: Duration = Duration::from_secs(120);
const MOST_MOVES_EACH_PULSE: usize = 50;
/// In each queue. A search for a host looks at every agent, also when it finds none.
const MOST_FAILURES: usize = 50;

#[derive(Clone, Debug, Default)]
pub(super) struct Moves {
    paused_until: Uptime,
    /// Until then, it takes certain evidence to give a host up.
    held_until: Uptime,
    /// The last time at which no host was heard, so that waiting for one told nothing about the others.
    nobody_heard_at: Uptime,
    /// When each agent last spoke, or was last given the benefit of the doubt. One that was down before this
    /// controller started is missing.
    pub heard: OrdMap<AgentId, Uptime>,
    /// When each host last answered a witness.
    pub answered: OrdMap<HostName, Uptime>,
    /// The networks on which each host has answered a probe, so that no firewall explains its silence there.
    pub ever_answered: OrdSet<(HostName, HostNetwork)>,
    /// When each host was last cut off from a network.
    pub reconnected: OrdMap<HostName, Uptime>,
    /// The agents that did not get a load balancer ready in time, each with when it was last given up.
    pub failed: OrdMap<LoadBalancerId, OrdMap<AgentId, Uptime>>,
    /// When the cloud last failed to wire a load balancer's ports on an agent's host.
    pub not_wired: OrdMap<(LoadBalancerId, AgentId), Uptime>,
    /// Those whose host may not fit them, although it is alive and enabled.
    pub to_review: OrdSet<LoadBalancerId>,
    /// In each queue, the last one for which no host was found. The next search goes on from there.
    last_failed: OrdMap<Queue, LoadBalancerId>,
}

/// Most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Queue {
    Outage,
    Drain,
    Unplaced,
    Review,
}

impl Plugin {
    /// At a start, every agent gets its full time to call, unless it is known to have been down before.
    pub(super) fn await_agents(&mut self) {
        let records = self.state.records.clone();
        let newest = records.all::<Agent>().map(|agent| agent.heartbeat_at).max().unwrap_or_default();
        for agent in records.all::<Agent>().filter(|agent| !agent.down && agent.heartbeat_at + LONG_GONE >= newest) {
            self.mark_alive(agent.id);
        }
        self.moves.nobody_heard_at = self.now.uptime;
        if !planted!(MoveRightAfterAStart) {
            self.pause_moves();
        }
    }

    pub(super) fn pause_moves(&mut self) {
        self.moves.paused_until = self.now.uptime + PAUSE;
    }

    /// The pulse did not come in time, so this process was stopped. Every agent gets its full time to call.
    pub(super) fn on_own_absence(&mut self, absence: Duration) {
        self.effects.push(Effect::Note(format!("the controller stood still for {:.1} s", absence.as_secs_f64())));
        for agent in self.state.alive.clone() {
            self.mark_alive(agent);
        }
        self.pause_moves();
    }

    /// For how long an agent has said nothing.
    pub(super) fn silence_of(&self, agent: AgentId) -> Duration {
        self.moves.heard.get(&agent).map_or(Duration::MAX, |at| self.now.uptime.since(*at))
    }

    /// The longest silence that is not a missed heartbeat.
    pub(super) fn longest_pause(&self) -> Duration {
        self.state.settings.heartbeat * 5 / 4
    }

    /// An agent stops being heard well before it counts as down.
    pub(super) fn is_heard(&self, agent: AgentId) -> bool {
        self.silence_of(agent) <= self.longest_pause()
    }

    /// Whether a copy in this state may be taken from its host, which nobody has asked for.
    pub(super) fn may_give_up(&self, state: &CopyState) -> bool {
        match state {
            CopyState::Unplaced | CopyState::Serving => false,
            CopyState::Unattended => planted!(MoveACopyThatServes),
            CopyState::Unreachable { is_certain, .. } => *is_certain || self.moves.held_until <= self.now.uptime,
            CopyState::Unknown => self.moves.paused_until <= self.now.uptime,
        }
    }

    /// When a switch comes back, the first host to notice must not be given all that the others have.
    pub(super) fn was_just_cut_off(&self, host: &HostName) -> bool {
        self.moves.reconnected.get(host).is_some_and(|at| self.now.uptime.since(*at) < PAUSE)
    }

    pub(super) fn on_review(&mut self) {
        if self.review() {
            self.timers.set(Timer::Pulse, self.now.uptime);
        }
    }

    pub(super) fn on_pulse(&mut self) {
        let interval = (self.state.settings.agent_down_after / 5).min(Duration::from_secs(1));
        self.timers.set(Timer::Pulse, self.now.uptime + interval);
        self.review();
        self.follow_pairs();
        let records = self.state.records.clone();
        let agents: Vec<&Agent> =
            records.all::<Agent>().filter(|agent| agent.profile.kind == AgentKind::LoadBalancer).collect();
        let held = self.hold_mass_moves(&agents);

        let is_out = |agent: &Agent| {
            let evidence = self.state.evidence.hosts.get(&agent.profile.host);
            !self.state.is_alive(agent.id)
                || self.state.bgp_sessions(agent.id).is_some_and(|all| all.values().any(|it| !it.is_established))
                || evidence.is_some_and(|host| !host.cuts.is_empty() && !planted!(StayOnACutOffHost))
        };
        let hosted = |wanted: &dyn Fn(&Agent) -> bool| -> Vec<LoadBalancerId> {
            agents.iter().filter(|it| wanted(it)).flat_map(|it| records.ids(Key::Agent(Some(it.id)))).collect()
        };
        let queues = [
            (Queue::Outage, hosted(&is_out)),
            (Queue::Drain, hosted(&|agent| !agent.admin_state_up)),
            (Queue::Unplaced, records.ids(Key::Agent(None))),
            (Queue::Review, std::mem::take(&mut self.moves.to_review).into_iter().collect()),
        ];
        let mut seen = BTreeSet::new();
        let mut moves_left = MOST_MOVES_EACH_PULSE;
        for (queue, mut ids) in queues {
            ids.retain(|id| seen.insert(*id));
            self.work_through(queue, ids, &mut moves_left);
        }
        let over: Vec<LoadBalancerId> = self.state.stranded.keys().filter(|id| !seen.contains(id)).copied().collect();
        for id in over {
            self.state.stranded.remove(&id);
        }
        for id in held {
            self.note_stranded(id, "Most hosts fell silent together, so the fault may be the controller's.");
        }
    }

    /// A host has said what it holds, and may take what waits for one.
    pub(super) fn place_waiting(&mut self) {
        let mut unlimited = usize::MAX;
        self.work_through(Queue::Unplaced, self.state.records.ids(Key::Agent(None)), &mut unlimited);
    }

    /// Takes first those that have not yet failed to find a host, and then the others in turn.
    fn work_through(&mut self, queue: Queue, mut ids: Vec<LoadBalancerId>, moves_left: &mut usize) {
        let last_failed = self.moves.last_failed.get(&queue).copied();
        ids.sort_by_cached_key(|id| (self.state.stranded.contains_key(id), Some(*id) <= last_failed, *id));
        let mut failures = 0;
        for id in ids {
            if *moves_left == 0 || failures == MOST_FAILURES {
                self.moves.to_review.extend((queue == Queue::Review).then_some(id));
                continue;
            }
            self.state.stranded.remove(&id);
            self.follow_serving_copies(id, queue);
            match self.reschedule(id, queue == Queue::Outage && !planted!(DeadHostKeepsItsLoadBalancers)) {
                Attempt::Idle => {}
                Attempt::Stepped => *moves_left -= 1,
                Attempt::Failed => {
                    failures += 1;
                    self.moves.last_failed.insert(queue, id);
                }
            }
        }
    }

    /// Only the copies that serve count in an announced load balancer's health. The review sees the outage end.
    fn follow_serving_copies(&mut self, id: LoadBalancerId, queue: Queue) {
        if self.state.records.get(id).is_some_and(|it| it.announced) {
            self.state.combine_observations(id);
            self.moves.to_review.extend((queue == Queue::Outage).then_some(id));
        }
    }

    /// Holds moves back while most hosts have fallen silent together. Returns the load balancers that wait for that.
    fn hold_mass_moves(&mut self, agents: &[&Agent]) -> Vec<LoadBalancerId> {
        let now = self.now.uptime;
        let quiet_after = self.longest_pause().min(self.state.settings.agent_down_after * 3 / 5);
        let (quiet, heard): (Vec<&Agent>, Vec<&Agent>) =
            agents.iter().partition(|agent| self.silence_of(agent.id) > quiet_after);
        if heard.is_empty() {
            self.moves.nobody_heard_at = now;
        }
        let waited = now.since(self.moves.nobody_heard_at);
        let mut held = Vec::new();
        let records = self.state.records.clone();
        for agent in quiet.iter().filter(|agent| records.count::<LoadBalancer>(&Key::Agent(Some(agent.id))) > 0) {
            let together = quiet.iter().filter(|other| self.fell_together(agent, other)).count();
            if together <= heard.len()
                || planted!(MoveWhenAllFallSilent)
                || self.silence_of(agent.id).min(waited) >= LONGEST_HOLD
            {
                continue;
            }
            // Renewed for as long as this lasts, since hosts do not all return at one moment.
            self.pause_moves();
            self.moves.held_until = now + PAUSE;
            let is_held = |load_balancer: &&LoadBalancer| {
                let state = load_balancer.placement_on(agent.id).map(|copy| self.state.copy_state(load_balancer, copy));
                matches!(state, Some(CopyState::Unknown | CopyState::Unreachable { is_certain: false, .. }))
            };
            let hosted = records.by_key::<LoadBalancer>(Key::Agent(Some(agent.id))).filter(|_| agents.len() > 1);
            held.extend(hosted.filter(is_held).map(LoadBalancer::id));
        }
        held
    }

    fn fell_together(&self, one: &Agent, other: &Agent) -> bool {
        let apart = match (self.moves.heard.get(&one.id), self.moves.heard.get(&other.id)) {
            (Some(one), Some(other)) => one.0.abs_diff(other.0),
            (None, None) => Duration::from_micros(one.heartbeat_at.0.abs_diff(other.heartbeat_at.0)),
            _ => Duration::MAX,
        };
        apart <= self.state.settings.agent_down_after || planted!(LongDeadHostsHoldMovesBack)
    }

    pub(super) fn note_stranded(&mut self, id: LoadBalancerId, why: &str) {
        self.state.stranded.entry(id).or_insert_with(|| format!("It is not being moved. {why}").into());
    }
}
