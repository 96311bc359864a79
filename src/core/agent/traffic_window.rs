//! What a load balancer's listeners have carried lately, for rates.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{Counters, ListenerId, growth};
use crate::protocol::{ERROR_WINDOW, Measurement, RecentTraffic};
use crate::time::Uptime;

/// It holds no sample while there is no traffic.
#[derive(Debug, Default)]
pub struct TrafficWindow {
    last_reading: Option<Uptime>,
    /// What each reading added, with the time of the reading before it. The oldest comes first.
    samples: VecDeque<(Uptime, Vec<(ListenerId, Counters)>)>,
}

impl TrafficWindow {
    /// Takes in a reading, and sums the window up. What the first reading shows is of any age, and is left out.
    pub fn record(&mut self, now: Uptime, before: &Measurement, after: &Measurement) -> Option<RecentTraffic> {
        let added = growth(&after.listeners.readings, Some(&before.listeners.readings));
        let added = Vec::from_iter(added.filter(|(_, new)| *new != Counters::default()));
        if let Some(since) = self.last_reading.replace(now).filter(|_| !added.is_empty()) {
            self.samples.push_back((since, added));
        }
        self.samples.retain(|(since, _)| now.since(*since) <= ERROR_WINDOW);
        let span = Some(now.since(self.samples.front()?.0)).filter(|span| !span.is_zero())?;
        let mut listeners: BTreeMap<ListenerId, Counters> = BTreeMap::new();
        for (listener, new) in self.samples.iter().flat_map(|(_, added)| added) {
            listeners.entry(*listener).or_default().add(*new);
        }
        Some(RecentTraffic { span, listeners: (&listeners).into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Id, ProcessKey};
    use crate::testing::at;

    /// Each reading is a time and a count of connections. Returns the window's seconds and count after the last.
    fn window_after(readings: &[(u64, u64)]) -> Option<(u64, u64)> {
        let listener = Id::new(uuid::Uuid::nil());
        let mut window = TrafficWindow::default();
        let mut before = Measurement::default();
        let mut recent = None;
        for &(seconds, total_connections) in readings {
            let mut after = Measurement::default();
            after.listeners.add(ProcessKey(1), listener, Counters { total_connections, ..Counters::default() }, 0);
            recent = window.record(at(seconds).uptime, &before, &after);
            before = after;
        }
        recent.map(|recent| (recent.span.as_secs(), recent.listeners.get(listener).unwrap().total_connections))
    }

    #[test]
    fn a_rate_runs_from_before_the_first_traffic_until_now_and_leaves_with_the_window() {
        assert_eq!(window_after(&[(0, 500)]), None);
        assert_eq!(window_after(&[(0, 500), (3, 500), (6, 530)]), Some((3, 30)));
        assert_eq!(window_after(&[(0, 500), (3, 530), (6, 560), (12, 560)]), Some((12, 60)));
        assert_eq!(window_after(&[(0, 500), (3, 530), (6, 560), (32, 560)]), Some((29, 30)));
        assert_eq!(window_after(&[(0, 500), (3, 530), (31, 530)]), None);
    }
}
