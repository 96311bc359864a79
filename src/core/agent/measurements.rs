//! The last measurement of one load balancer, and what the earlier ones add to it: recent errors and recent traffic.

use std::collections::BTreeSet;

use super::error_window::ErrorWindow;
use super::traffic_window::TrafficWindow;
use crate::dataplane::haproxy::trim_access_logs;
use crate::model::{ListenerId, MemberId};
use crate::protocol::{Health, Measurement, Observation, RecentErrors, RecentTraffic, Spec};
use crate::time::Uptime;

#[derive(Debug, Default)]
pub struct Measurements {
    last: Measurement,
    /// What the next one adds to `last` is known to be new. What an adopted proxy has counted is of any age.
    pub has_baseline: bool,
    error_window: ErrorWindow,
    recent_errors: RecentErrors,
    traffic_window: TrafficWindow,
    recent_traffic: Option<RecentTraffic>,
    drained: BTreeSet<MemberId>,
    revision: u64,
    status_revision: u64,
    /// How many in a row were like the one before.
    repeats: u8,
}

impl Measurements {
    pub fn last(&self) -> &Measurement {
        &self.last
    }

    /// Goes up whenever a measurement differs from the last, or changes what is worked out from them.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Goes up when anything changes that a status is made of.
    pub fn status_revision(&self) -> u64 {
        self.status_revision
    }

    pub fn are_steady(&self) -> bool {
        self.repeats >= 2
    }

    pub fn expect_a_change(&mut self) {
        self.repeats = 0;
    }

    /// Whether the next one lacks a process of the last, whose counters would go with it.
    pub fn would_forget_counters(&self, next: &Measurement) -> bool {
        !self.last.listeners.readings.keys().all(|process| next.listeners.readings.contains_key(process))
    }

    /// The parts of an observation that measurements give.
    pub fn observation(&self) -> Observation {
        let mut measurement = self.last.clone();
        trim_access_logs(&mut measurement.access_logs);
        Observation {
            measurement,
            recent_errors: self.recent_errors.clone(),
            recent_traffic: self.recent_traffic.clone(),
            drained: self.drained.clone(),
            ..Observation::default()
        }
    }

    /// `probed_down` has the members that fail the agent's own checks.
    pub fn record(&mut self, now: Uptime, mut measurement: Measurement, probed_down: BTreeSet<MemberId>) {
        // It differs every time.
        measurement.usage = None;
        let recent_traffic = self.traffic_window.record(now, &self.last, &measurement);
        if measurement == self.last {
            self.repeats = self.repeats.saturating_add(1);
        } else {
            if self.has_baseline {
                self.error_window.record(now, &self.last, &measurement);
            }
            self.status_revision += u64::from(!measurement.has_same_status_as(&self.last));
            self.last = measurement;
            self.repeats = 0;
            self.revision += 1;
        }
        self.has_baseline = true;

        // A member that its check has taken out gets no clients, and starts afresh when it comes back.
        let down = self.last.checks.iter().filter(|(_, check)| check.health == Health::Down);
        for member in down.map(|(member, _)| *member).chain(probed_down) {
            self.error_window.forget_member(member);
        }
        let recent_errors = self.error_window.errors(now);
        if (&recent_errors, &recent_traffic) != (&self.recent_errors, &self.recent_traffic) {
            self.status_revision += u64::from(recent_errors != self.recent_errors);
            self.recent_errors = recent_errors;
            self.recent_traffic = recent_traffic;
            self.revision += 1;
        }
    }

    /// Of the members that get no new clients, those that have none now are drained.
    pub fn find_drained(&mut self, mut draining: BTreeSet<MemberId>) {
        draining.retain(|member| !self.last.members.active.contains_key(member));
        self.set_drained(draining);
    }

    /// A member that gets clients again is no longer drained.
    pub fn keep_drained_among(&mut self, draining: &BTreeSet<MemberId>) {
        self.set_drained(&self.drained & draining);
    }

    fn set_drained(&mut self, drained: BTreeSet<MemberId>) {
        if drained != self.drained {
            self.drained = drained;
            self.status_revision += 1;
        }
    }

    /// haproxy or the nftables rules have gone with their last listener. What the other carries is still true.
    pub fn keep_gauges_of(&mut self, spec: Option<&Spec>) {
        let has_listener = |id: &ListenerId| spec.is_some_and(|spec| spec.proxy.listeners.contains_key(id));
        let pools = spec.iter().flat_map(|spec| spec.proxy.pools.values());
        let members: BTreeSet<&MemberId> = pools.flat_map(|pool| pool.members.keys()).collect();
        self.last.listeners.active.retain(|id, _| has_listener(id));
        self.last.full_listeners.retain(|id, _| has_listener(id));
        self.last.members.active.retain(|id, _| members.contains(id));
        self.last.checks.retain(|id, _| members.contains(id));
        self.status_revision += 1;
    }
}
