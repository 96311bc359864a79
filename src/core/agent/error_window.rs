//! What a load balancer's listeners and members have counted lately, so that errors show and then clear.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{Counters, Id, Listener, Member, MemberId, Readings, growth};
use crate::protocol::{ERROR_WINDOW, Measurement, RecentErrors};
use crate::time::Uptime;

/// This many requests or connections in a row without an error show that the trouble is over.
const RECOVERED_AFTER: u64 = 100;

/// It holds nothing while there is no traffic.
#[derive(Debug, Default)]
pub struct ErrorWindow {
    listeners: Samples<Listener>,
    members: Samples<Member>,
}

impl ErrorWindow {
    /// Takes in what was counted between two measurements.
    pub fn record(&mut self, now: Uptime, before: &Measurement, after: &Measurement) {
        self.listeners.record(now, &before.listeners.readings, &after.listeners.readings);
        self.members.record(now, &before.members.readings, &after.members.readings);
    }

    pub fn forget_member(&mut self, member: MemberId) {
        self.members.0.remove(&member);
    }

    /// Drops what has left the window, and sums up the rest.
    pub fn errors(&mut self, now: Uptime) -> RecentErrors {
        RecentErrors { listeners: self.listeners.errors(now), members: self.members.errors(now) }
    }
}

/// What each reading added, oldest first.
#[derive(Debug)]
struct Samples<R>(BTreeMap<Id<R>, VecDeque<(Uptime, Counters)>>);

impl<R> Default for Samples<R> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<R> Samples<R> {
    fn record(&mut self, now: Uptime, before: &Readings<R>, after: &Readings<R>) {
        let mut added: BTreeMap<Id<R>, Counters> = BTreeMap::new();
        for (id, new) in growth(after, Some(before)).filter(|(_, new)| *new != Counters::default()) {
            added.entry(id).or_default().add(new);
        }
        for (id, new) in added {
            let samples = self.0.entry(id).or_default();
            samples.push_back((now, new));
            forget_errors_if_recovered(samples);
        }
    }

    fn errors(&mut self, now: Uptime) -> BTreeMap<Id<R>, Counters> {
        let mut errors = BTreeMap::new();
        self.0.retain(|id, samples| {
            samples.retain(|(at, _)| now.since(*at) < ERROR_WINDOW || planted!(ErrorsNeverClear));
            let counted = sum(samples.iter());
            if counted.outcomes.errors() > 0 && !planted!(ErrorsAreNotReported) {
                errors.insert(*id, counted);
            }
            !samples.is_empty()
        });
        errors
    }
}

fn forget_errors_if_recovered(samples: &mut VecDeque<(Uptime, Counters)>) {
    let Some(last_error) = samples.iter().rposition(|(_, sample)| sample.outcomes.errors() > 0) else { return };
    let since = sum(samples.iter().skip(last_error + 1));
    if since.total_connections.max(since.outcomes.all_responses()) >= RECOVERED_AFTER {
        samples.drain(..=last_error);
    }
}

fn sum<'a>(samples: impl Iterator<Item = &'a (Uptime, Counters)>) -> Counters {
    samples.fold(Counters::default(), |sum, (_, sample)| sum.zip(*sample, u64::saturating_add))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Outcomes, ProcessKey};
    use crate::testing::at;

    /// Each reading is a time, a process, and its counts of 2xx and 5xx. Returns the window's counts after the last.
    fn window_after(readings: &[(u64, u64, u64, u64)]) -> Option<(u64, u64)> {
        let member = Id::new(uuid::Uuid::nil());
        let mut window = ErrorWindow::default();
        let mut before = Measurement::default();
        let mut errors = RecentErrors::default();
        for &(seconds, process, good, bad) in readings {
            let outcomes = Outcomes { responses: [0, good, 0, 0, bad], ..Outcomes::default() };
            let mut after = Measurement::default();
            after.members.add(ProcessKey(process), member, Counters { outcomes, ..Counters::default() }, 0);
            window.record(at(seconds).uptime, &before, &after);
            errors = window.errors(at(seconds).uptime);
            before = after;
        }
        errors.members.get(&member).map(|counted| (counted.outcomes.responses[1], counted.outcomes.server_errors()))
    }

    #[test]
    fn errors_outlast_a_reload_and_leave_with_the_window() {
        assert_eq!(window_after(&[(0, 1, 5, 0)]), None);
        assert_eq!(window_after(&[(0, 1, 5, 0), (3, 1, 6, 2), (6, 2, 1, 1)]), Some((7, 3)));
        assert_eq!(window_after(&[(0, 1, 5, 0), (3, 1, 6, 2), (31, 1, 6, 2)]), Some((1, 2)));
        assert_eq!(window_after(&[(0, 1, 5, 0), (3, 1, 6, 2), (33, 1, 6, 2)]), None);
    }

    #[test]
    fn a_hundred_good_answers_in_a_row_clear_the_errors_for_good() {
        assert_eq!(window_after(&[(0, 1, 0, 900), (3, 1, 99, 900)]), Some((99, 900)));
        assert_eq!(window_after(&[(0, 1, 0, 900), (3, 1, 99, 900), (6, 1, 100, 900)]), None);
        assert_eq!(window_after(&[(0, 1, 0, 900), (3, 1, 100, 900), (6, 1, 100, 901)]), Some((100, 1)));
    }
}
