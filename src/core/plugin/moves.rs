//! Clearing hosts that are down or disabled, and the guards that keep a fault of the control plane
//! from being taken for dead hosts.

use std::time::Duration;

use imbl::{OrdMap, OrdSet};

use super::{Effect, Plugin, Timer};
use crate::core::model::*;
use crate::core::time::Uptime;

/// No host is given up for this long after anything that may have kept us from hearing it.
pub const PAUSE: Duration = Duration::from_secs(10);
/// Well over the interval at which heartbeats are saved.
const LONG_GONE: Duration = Duration::from_secs(120);
const MOST_MOVES_EACH_PULSE: usize = 50;

#[derive(Clone, Debug, Default)]
pub(super) struct Moves {
    paused_until: Uptime,
    /// When each agent last spoke, or was last given the benefit of the doubt.
    pub heard: OrdMap<AgentId, Uptime>,
    /// The successor that did not get a load balancer ready in time.
    pub failed: OrdMap<LoadBalancerId, AgentId>,
    /// Those whose host may not fit them, although it is alive and enabled.
    pub to_review: OrdSet<LoadBalancerId>,
}

impl Plugin {
    pub(super) fn pause_moves(&mut self) {
        self.moves.paused_until = self.now.uptime + PAUSE;
    }

    /// The pulse did not come in time, so this process was stopped. Every agent gets its full time to call.
    pub(super) fn on_own_absence(&mut self, absence: Duration) {
        self.effects.push(Effect::Note(format!("the controller stood still for {:.1} s", absence.as_secs_f64())));
        self.state.alive.clone().into_iter().for_each(|agent| self.mark_alive(agent));
        self.pause_moves();
    }

    pub(super) fn on_pulse(&mut self) {
        let interval = (self.state.settings.agent_down_after / 5).min(Duration::from_secs(1));
        self.timers.set(Timer::Pulse, self.now.uptime + interval);
        self.state.stranded.clear();
        self.follow_pairs();
        let records = self.state.records.clone();
        let agents: Vec<&Agent> =
            records.all::<Agent>().filter(|agent| agent.profile.kind == AgentKind::LoadBalancer).collect();
        let mut troubled = agents.clone();
        troubled.retain(|agent| !agent.admin_state_up || !self.state.is_alive(agent.id));
        // An outage is more urgent than a drain.
        troubled.sort_by_key(|agent| self.state.is_alive(agent.id));
        let mut work: Vec<(LoadBalancerId, bool)> = Vec::new();
        for agent in troubled {
            let hosted = records.ids::<LoadBalancer>(Key::Agent(Some(agent.id)));
            let is_down = !self.state.is_alive(agent.id) && !hosted.is_empty();
            if is_down && self.fell_with_most(agent, &agents) {
                // Renewed for as long as this lasts, since hosts do not all return at one moment.
                self.pause_moves();
                for id in hosted.iter().filter(|_| agents.len() > 1) {
                    self.note_stranded(*id, "Most hosts fell silent together, so the fault may be the controller's.");
                }
            }
            work.extend(hosted.into_iter().map(|id| (id, is_down)));
        }
        work.extend(records.ids::<LoadBalancer>(Key::Agent(None)).into_iter().map(|id| (id, true)));
        work.extend(std::mem::take(&mut self.moves.to_review).into_iter().map(|id| (id, false)));
        let (may_evict, mut left) = (self.moves.paused_until <= self.now.uptime, MOST_MOVES_EACH_PULSE);
        for (id, evict) in work {
            if left == 0 {
                self.moves.to_review.insert(id);
            } else if self.rehouse(id, evict && may_evict) {
                left -= 1;
            }
        }
    }

    /// Whether more agents went quiet at about the same time as this one than are still heard.
    fn fell_with_most(&self, agent: &Agent, agents: &[&Agent]) -> bool {
        let down_after = self.state.settings.agent_down_after;
        let heard = |agent: AgentId| self.moves.heard.get(&agent).copied().unwrap_or_default();
        // A start gives every agent the benefit of the doubt, also one that was gone long before.
        let is_long_gone = |other: &Agent| {
            !self.state.heard_at.contains_key(&other.id) && other.heartbeat_at + LONG_GONE < self.state.heard_at(agent)
        };
        let (quiet, speaking): (Vec<Uptime>, Vec<Uptime>) = agents
            .iter()
            .filter(|other| !is_long_gone(other))
            .map(|other| heard(other.id))
            .partition(|at| self.now.uptime.since(*at) > down_after * 3 / 5);
        let together = quiet.iter().filter(|at| at.0.abs_diff(heard(agent.id).0) <= down_after);
        together.count() > speaking.len()
    }

    pub(super) fn note_stranded(&mut self, id: LoadBalancerId, why: &str) {
        self.state.stranded.entry(id).or_insert_with(|| format!("It is not being moved. {why}").into());
    }
}
