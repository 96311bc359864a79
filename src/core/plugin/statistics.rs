//! Taking in what agents observe.

use std::sync::Arc;
use std::time::Duration;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::{Plugin, Statistics, Timer};
use crate::dataplane::haproxy::merge_access_logs;
use crate::model::*;
use crate::protocol::Observation;

/// Counters are shown only once saved, or a crash could make them fall.
pub const SAVE_TRAFFIC_AFTER: Duration = Duration::from_secs(2);

/// Octavia's five figures and no other, since its tests count them.
impl Serialize for Statistics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Statistics", 5)?;
        fields.serialize_field("bytes_in", &self.counters.bytes_in)?;
        fields.serialize_field("bytes_out", &self.counters.bytes_out)?;
        fields.serialize_field("total_connections", &self.counters.total_connections)?;
        fields.serialize_field("request_errors", &self.counters.request_errors)?;
        fields.serialize_field("active_connections", &self.active_connections)?;
        fields.end()
    }
}

impl Plugin {
    pub(super) fn on_observation(&mut self, agent: AgentId, id: LoadBalancerId, mut observation: Observation) {
        let records = &self.state.records;
        let Some((load_balancer, host)) = records.get(id).zip(records.host_of(agent).cloned()) else { return };
        // A copy that has been moved away is heard until its end, so that statistics carry over.
        let is_leaving = records.find::<Leftover>(Key::pair(agent, id)).is_some_and(|leftover| !leftover.is_orphan());
        if load_balancer.placement_on(agent).is_none() && !is_leaving {
            return;
        }
        let measurement = &observation.measurement;
        self.edit_traffic(id, |traffic| {
            traffic.count(&host, &measurement.listeners.readings, &measurement.members.readings)
        });
        if !is_leaving {
            // The first since this controller started is no news.
            if let Some((_, before)) = self.state.observations.get(&id).and_then(|all| all.get(&agent)).cloned() {
                self.note_health(id, &before, &observation);
                self.keep_access_logs(&before, &mut observation);
            }
            self.state.observations.entry(id).or_default().insert(agent, (self.now.uptime, Arc::new(observation)));
            self.state.combine_observations(id);
        }
    }

    /// An inventory has no lines, and an agent or a haproxy that has restarted has lost some.
    fn keep_access_logs(&self, before: &Observation, after: &mut Observation) {
        for (id, known) in before.measurement.access_logs.iter().filter(|_| !planted!(InventoryWipesTheAccessLog)) {
            if self.state.records.get(*id).is_some_and(|listener| listener.options.access_log) {
                let lines = after.measurement.access_logs.entry(*id).or_default();
                *lines = merge_access_logs(known, std::mem::take(lines));
            }
        }
    }

    /// A host has let go of a load balancer that lives on elsewhere.
    pub(super) fn close_account(&mut self, leftover: &Leftover) {
        let id = leftover.load_balancer;
        if self.state.records.get(id).is_some() {
            self.state.observations.entry(id).or_default().remove(&leftover.agent);
            self.edit_traffic(id, |traffic| traffic.forget(&leftover.host));
            // Nobody will repeat its last readings.
            self.timers.set(Timer::SaveTraffic, self.now.uptime);
        }
    }

    fn edit_traffic(&mut self, id: LoadBalancerId, edit: impl FnOnce(&mut Traffic)) {
        let before = self.unsaved_traffic.get(&id).map(Arc::as_ref).or(self.state.records.get(Traffic::id_for(id)));
        let before = before.cloned().unwrap_or_else(|| Traffic::new(id));
        let mut traffic = before.clone();
        edit(&mut traffic);
        if traffic != before {
            if planted!(ShowUnsavedCounters) && self.state.records.clone().take_changes().is_empty() {
                self.state.records.put(traffic.clone());
                self.state.records.take_changes();
            }
            self.unsaved_traffic.insert(id, Arc::new(traffic));
            self.save_soon();
        }
    }

    pub(super) fn save_soon(&mut self) {
        self.timers.set_at_latest(Timer::SaveTraffic, self.now.uptime + SAVE_TRAFFIC_AFTER);
    }

    pub(super) fn save_traffic(&mut self) {
        for history_entry in std::mem::take(&mut self.unsaved_history) {
            self.state.records.note(history_entry);
        }
        for (_, traffic) in std::mem::take(&mut self.unsaved_traffic) {
            let mut traffic = Arc::unwrap_or_clone(traffic);
            traffic.listeners.sums.retain(|listener, _| self.state.records.get(*listener).is_some());
            traffic.members.sums.retain(|member, _| self.state.records.get(*member).is_some());
            self.state.records.put(traffic);
        }
    }
}
