//! One observation for a load balancer whose copies all serve at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Snapshot;
use crate::model::*;
use crate::protocol::{Health, Observation};

impl Snapshot {
    /// For when one of its copies has been observed, or has come or gone.
    pub(super) fn combine_observations(&mut self, id: LoadBalancerId) {
        let Some(load_balancer) = self.records.get(id).filter(|it| it.announced) else { return };
        let of_each = self.observations_of_each(load_balancer).map(|(_, observation)| observation.clone());
        match of_each.reduce(combined) {
            Some(combined) => self.combined_observations.insert(id, Arc::new(combined)),
            None => self.combined_observations.remove(&id),
        };
    }

    /// The hosts on which a member fails its check, if it passes it on others.
    pub(super) fn hosts_that_find_it_down(&self, member: &Member) -> Vec<&HostName> {
        let parent = self.records.get(member.life.load_balancer).filter(|it| it.announced);
        let all = parent.into_iter().filter(|_| self.health(member) == Some(Health::Up));
        let is_down =
            |seen: &Observation| seen.measurement.checks.get(&member.id).is_some_and(|it| it.health == Health::Down);
        let finding = all.flat_map(|parent| self.observations_of_each(parent)).filter(|(_, seen)| is_down(seen));
        finding.filter_map(|(agent, _)| self.records.host_of(agent)).collect()
    }

    fn observations_of_each<'a>(&'a self, it: &'a LoadBalancer) -> impl Iterator<Item = (AgentId, &'a Observation)> {
        let serving =
            it.placements.iter().filter(|copy| self.copy_state(it, copy).serves()).filter_map(|copy| copy.agent);
        serving.filter_map(|agent| Some((agent, &*self.observations.get(&(it.id, agent))?.1)))
    }
}

fn combined(mut all: Observation, other: Observation) -> Observation {
    let Observation { proxy_down, reloads, measurement, recent_errors, recent_traffic, drained, grown: _ } = other;
    all.proxy_down &= proxy_down;
    all.reloads = all.reloads.saturating_add(reloads);
    all.drained.retain(|member| drained.contains(member));
    let add_counters = |own: Counters, other| own.zip(other, u64::saturating_add);
    merge(&mut all.recent_errors.listeners, recent_errors.listeners, add_counters);
    merge(&mut all.recent_errors.members, recent_errors.members, add_counters);
    match (&mut all.recent_traffic, recent_traffic) {
        (Some(own), Some(other)) => {
            own.span = own.span.max(other.span);
            let mut listeners = own.listeners.unpack();
            merge(&mut listeners, other.listeners.unpack(), add_counters);
            own.listeners = (&listeners).into();
        }
        (own, other) => *own = own.take().or(other),
    }
    let own = &mut all.measurement;
    merge(&mut own.listeners.active, measurement.listeners.active, u64::saturating_add);
    merge(&mut own.members.active, measurement.members.active, u64::saturating_add);
    // A member is up while any copy sends clients to it.
    merge(&mut own.checks, measurement.checks, Ord::max);
    merge(&mut own.member_milliseconds, measurement.member_milliseconds, Ord::max);
    merge(&mut own.access_logs, measurement.access_logs, |mut own, other| {
        own.extend(other);
        own.make_contiguous().sort_by_key(|line| line.at);
        own
    });
    own.full_listeners.extend(measurement.full_listeners);
    own.lost_log_lines = own.lost_log_lines.saturating_add(measurement.lost_log_lines);
    all
}

fn merge<K: Ord, V>(own: &mut BTreeMap<K, V>, other: BTreeMap<K, V>, both: impl Fn(V, V) -> V) {
    for (key, value) in other {
        let merged = match own.remove(&key) {
            Some(known) => both(known, value),
            None => value,
        };
        own.insert(key, merged);
    }
}
