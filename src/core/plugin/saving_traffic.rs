//! Saving counters, at a pace that holds up no client's write.
//!
//! Counters are shown only once saved, or a crash could make them fall. Each commit takes a few load balancers' counters.
//! An agent sends counters only while it has credit, and gets more only while few wait here. So in a large cloud they wait on
//! the hosts, where a newer reading replaces an older one at no cost.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, Vector};

use super::{Effect, Plugin, Timer};
use crate::model::*;
use crate::protocol::ToAgent;

pub const SAVE_TRAFFIC_AFTER: Duration = Duration::from_secs(2);
/// Between two commits of counters, while some are left.
const PAUSE: Duration = Duration::from_millis(16);

/// Each number counts load balancers.
#[derive(Clone, Copy, Debug)]
pub struct TrafficPace {
    pub in_one_commit: usize,
    /// How many an agent may report on before it hears from the controller again.
    pub credit: u32,
    /// No credit is given while this many wait to be saved.
    pub most_unsaved: usize,
}

/// That is 1,000 a second at the most.
impl Default for TrafficPace {
    fn default() -> Self {
        Self { in_one_commit: 16, credit: 32, most_unsaved: 1_024 }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Unsaved {
    pub traffic: OrdMap<LoadBalancerId, Arc<Traffic>>,
    pub history: Vector<HistoryEntry>,
    /// The next commit goes on from here, so that each has its turn.
    last_saved: Option<LoadBalancerId>,
    awaiting_credit: Vector<AgentId>,
}

impl Plugin {
    pub(super) fn edit_traffic(&mut self, id: LoadBalancerId, edit: impl FnOnce(&mut Traffic)) {
        let new = Traffic::new(id);
        let saved = || self.state.records.get(Traffic::id_for(id));
        let before = self.unsaved.traffic.get(&id).map(Arc::as_ref).or_else(saved).unwrap_or(&new);
        let mut traffic = before.clone();
        edit(&mut traffic);
        if traffic != *before {
            if planted!(ShowUnsavedCounters) && self.state.records.clone().take_changes().is_empty() {
                self.state.records.put(traffic.clone());
                self.state.records.take_changes();
            }
            self.unsaved.traffic.insert(id, Arc::new(traffic));
            self.save_soon();
        }
    }

    pub(super) fn save_soon(&mut self) {
        self.timers.set_at_latest(Timer::SaveTraffic, self.now.uptime + SAVE_TRAFFIC_AFTER);
    }

    pub(super) fn save_traffic(&mut self) {
        for history_entry in std::mem::take(&mut self.unsaved.history) {
            self.state.records.note(history_entry);
        }
        for _ in 0..self.state.settings.traffic_pace.in_one_commit {
            let Some(id) = self.unsaved.next_turn() else { break };
            self.save_traffic_of(id);
        }
        self.give_credit();
        if !self.unsaved.traffic.is_empty() {
            self.timers.set(Timer::SaveTraffic, self.now.uptime + PAUSE);
        }
    }

    pub(super) fn save_traffic_of(&mut self, id: LoadBalancerId) {
        let Some(mut traffic) = self.unsaved.traffic.remove(&id).map(Arc::unwrap_or_clone) else { return };
        traffic.listeners.retain(|listener| self.state.records.get(listener).is_some());
        traffic.members.retain(|member| self.state.records.get(member).is_some());
        self.state.records.put(traffic);
    }

    /// An agent is due for more once it has used half, so that it need not stop while there is room here.
    pub(super) fn charge_for_observation(&mut self, agent: AgentId) {
        let Some(session) = self.sessions.get_mut(&agent).filter(|it| it.protocol >= ProtocolVersion::V6) else {
            return;
        };
        session.credit_used = session.credit_used.saturating_add(1);
        if session.credit_used == self.state.settings.traffic_pace.credit.div_ceil(2) {
            self.unsaved.awaiting_credit.push_back(agent);
            self.give_credit();
        }
    }

    fn give_credit(&mut self) {
        let pace = self.state.settings.traffic_pace;
        let mut expected = self.unsaved.traffic.len();
        while expected < pace.most_unsaved
            && let Some(agent) = self.unsaved.awaiting_credit.pop_front()
        {
            // It may have come back as an older release.
            if let Some(session) = self.sessions.get_mut(&agent).filter(|it| it.protocol >= ProtocolVersion::V6)
                && !planted!(CreditIsNeverRenewed)
            {
                session.credit_used = 0;
                self.effects.push(Effect::Send(session.link, ToAgent::Credit(pace.credit)));
                expected += pace.credit as usize;
            }
        }
        if !self.unsaved.awaiting_credit.is_empty() {
            self.timers.set_at_latest(Timer::SaveTraffic, self.now.uptime + PAUSE);
        }
    }
}

impl Unsaved {
    fn next_turn(&mut self) -> Option<LoadBalancerId> {
        let later = self.traffic.range((self.last_saved.map_or(Unbounded, Excluded), Unbounded)).next();
        self.last_saved = later.or_else(|| self.traffic.iter().next()).map(|(id, _)| *id);
        self.last_saved
    }
}
