//! Taking in what agents observe.

use std::sync::Arc;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::{Plugin, Statistics};
use crate::dataplane::haproxy::merge_access_logs;
use crate::model::*;
use crate::protocol::Observation;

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
        let listeners = std::mem::take(&mut observation.measurement.listeners.readings);
        let members = std::mem::take(&mut observation.measurement.members.readings);
        self.edit_traffic(id, |traffic| traffic.count(&host, &listeners, &members));
        if !is_leaving {
            // The first since this controller started is no news.
            if let Some((_, before)) = self.state.observations.get(&(id, agent)).cloned() {
                observation.grown = observation.grown.or(before.grown);
                self.note_health(id, &before, &observation);
                self.keep_access_logs(&before, &mut observation);
            }
            self.state.observations.insert((id, agent), (self.now.uptime, Arc::new(observation)));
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
            self.state.observations.remove(&(id, leftover.agent));
            self.edit_traffic(id, |traffic| traffic.forget(&leftover.host));
            // Nobody will repeat its last readings.
            self.save_traffic_of(id);
        }
    }
}
