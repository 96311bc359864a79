//! For how long the kernel lets a haproxy run at a time.
//!
//! From Linux 6.12, a thread that wakes takes the core from one with a longer slice. So a quiet load balancer gets a short
//! slice, and waits less for busy neighbours. A busy one would serve fewer requests with it. Neither gets more CPU time.

use std::time::Duration;

use crate::model::ProcessKey;
use crate::time::Uptime;

/// A share of one core.
const BUSY_FROM: f64 = 0.05;
/// CPU time is counted in hundredths of a second, so a shorter span tells too little.
const SHORTEST_SPAN: Duration = Duration::from_secs(1);
const QUIET_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeSlice {
    /// The shortest that the kernel takes.
    Short,
    /// The kernel's own choice.
    Default,
}

/// Chooses the slice of one load balancer's current process.
#[derive(Debug, Default)]
pub struct TimeSlicing {
    given: Option<(ProcessKey, TimeSlice)>,
    last_cpu_time: Option<(Uptime, Duration)>,
    busy_until: Uptime,
}

impl TimeSlicing {
    /// Returns the slice that the process must be given, unless it has that one. `cpu_time` is read only while it has clients.
    pub fn on_reading(&mut self, now: Uptime, process: ProcessKey, cpu_time: Option<Duration>) -> Option<TimeSlice> {
        if self.given.is_some_and(|(earlier, _)| earlier != process) {
            self.last_cpu_time = None;
        }
        if cpu_time.is_some_and(|cpu_time| self.has_been_busy(now, cpu_time)) {
            self.busy_until = now + QUIET_AFTER;
        }
        let is_busy = now < self.busy_until && !planted!(BusyProxyKeepsAShortSlice);
        let slice = if is_busy { TimeSlice::Default } else { TimeSlice::Short };
        (self.given.replace((process, slice)) != Some((process, slice))).then_some(slice)
    }

    fn has_been_busy(&mut self, now: Uptime, cpu_time: Duration) -> bool {
        let (then, earlier) = *self.last_cpu_time.get_or_insert((now, cpu_time));
        if now.since(then) < SHORTEST_SPAN {
            return false;
        }
        self.last_cpu_time = Some((now, cpu_time));
        cpu_time.saturating_sub(earlier).div_duration_f64(now.since(then)) >= BUSY_FROM
    }
}

#[cfg(test)]
mod tests {
    use super::TimeSlice::*;
    use super::*;
    use crate::testing::at;

    /// A reading has the second, the process and its milliseconds of CPU time.
    fn slices<const N: usize>(readings: [(u64, u64, Option<u64>); N]) -> [Option<TimeSlice>; N] {
        let mut slicing = TimeSlicing::default();
        readings.map(|(second, process, used)| {
            slicing.on_reading(at(second).uptime, ProcessKey(process), used.map(Duration::from_millis))
        })
    }

    #[test]
    fn a_proxy_has_the_short_slice_until_it_is_busy_and_from_a_minute_after() {
        let readings =
            [(0, 1, Some(900)), (4, 1, Some(1_090)), (8, 1, None), (12, 1, Some(1_500)), (71, 1, None), (72, 1, None)];
        assert_eq!(slices(readings), [Some(Short), None, None, Some(Default), None, Some(Short)]);
    }

    #[test]
    fn a_new_process_is_given_the_slice_again_and_its_cpu_time_is_its_own() {
        let readings = [(0, 1, Some(0)), (3, 2, Some(900)), (3, 2, Some(910)), (6, 2, Some(2_000)), (7, 3, None)];
        assert_eq!(slices(readings), [Some(Short), Some(Short), None, Some(Default), Some(Default)]);
    }
}
