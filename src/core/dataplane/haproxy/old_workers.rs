//! The processes that reloads have replaced, and that are finishing their connections.
//!
//! One whose configuration is out of date has an hour for that. One that was replaced only for its size has no deadline,
//! since no client should lose a connection because others came or went.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::ProcessKey;
use crate::time::Uptime;

/// How many one load balancer may keep. Past this, the oldest is ended.
pub const MOST_OLD_WORKERS: usize = 16;
const TIME_TO_FINISH: Duration = Duration::from_secs(3_600);

/// Oldest first, each with its deadline. `W` is whatever the driver holds a process by.
pub struct OldWorkers<W> {
    workers: VecDeque<(W, Option<Uptime>)>,
    is_complete: bool,
}

impl<W> Default for OldWorkers<W> {
    fn default() -> Self {
        Self { workers: VecDeque::new(), is_complete: false }
    }
}

impl<W> OldWorkers<W> {
    /// For a haproxy that has replaced none.
    pub fn none() -> Self {
        Self { is_complete: true, ..Self::default() }
    }

    /// Whether those that an earlier agent replaced have been looked for.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Takes over those that an earlier agent replaced, which are all that are older than `current`. Those from
    /// `up_to_date_from` on differ from it only in their size.
    pub fn adopt(
        &mut self,
        mut found: Vec<(ProcessKey, W)>,
        current: ProcessKey,
        up_to_date_from: ProcessKey,
        now: Uptime,
    ) {
        found.retain(|(key, _)| *key < current);
        found.sort_by_key(|(key, _)| *key);
        let deadline = |key| (key < up_to_date_from).then(|| now + TIME_TO_FINISH);
        self.workers = found.into_iter().map(|(key, worker)| (worker, deadline(key))).collect();
        self.is_complete = true;
    }

    /// Returns those that must be killed to make room.
    #[must_use]
    pub fn add(&mut self, replaced: W, is_running: impl Fn(&W) -> bool) -> Vec<W> {
        self.workers.push_back((replaced, None));
        self.forget_ended(is_running);
        let excess = self.workers.len().saturating_sub(MOST_OLD_WORKERS);
        self.workers.drain(..excess).map(|(worker, _)| worker).collect()
    }

    /// For a reload that has changed more than the size.
    pub fn outdate_all(&mut self, now: Uptime) {
        for (_, deadline) in &mut self.workers {
            deadline.get_or_insert(now + TIME_TO_FINISH);
        }
    }

    /// Those that must be killed.
    pub fn overdue(&self, now: Uptime) -> impl Iterator<Item = &W> {
        self.workers.iter().filter(move |(_, deadline)| deadline.is_some_and(|at| at <= now)).map(|(worker, _)| worker)
    }

    pub fn forget_ended(&mut self, is_running: impl Fn(&W) -> bool) {
        self.workers.retain(|(worker, _)| is_running(worker));
    }

    pub fn iter(&self) -> impl Iterator<Item = &W> {
        self.workers.iter().map(|(worker, _)| worker)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut W> {
        self.workers.iter_mut().map(|(worker, _)| worker)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    fn overdue(old: &OldWorkers<u64>, seconds: u64) -> Vec<u64> {
        old.overdue(at(seconds).uptime).copied().collect()
    }

    #[test]
    fn the_oldest_is_killed_only_when_more_than_sixteen_still_run() {
        let mut old = OldWorkers::none();
        for worker in 1..=16 {
            assert!(old.add(worker, |_| true).is_empty());
        }
        assert!(old.add(17, |worker| *worker != 5).is_empty());
        assert_eq!(old.add(18, |_| true), [1]);
    }

    #[test]
    fn each_has_an_hour_from_the_first_change_after_it_and_a_new_size_is_no_change() {
        let mut old = OldWorkers::none();
        for (worker, changed_at) in [(1, None), (2, Some(10_000)), (3, Some(11_000)), (4, None)] {
            assert!(old.add(worker, |_| true).is_empty());
            changed_at.inspect(|seconds| old.outdate_all(at(*seconds).uptime));
        }
        assert_eq!([13_599, 13_600, 99_999].map(|seconds| overdue(&old, seconds)), [vec![], vec![1, 2], vec![1, 2, 3]]);
    }

    #[test]
    fn an_agent_adopts_those_that_are_older_than_the_current_process() {
        let mut old = OldWorkers::default();
        assert!(!old.is_complete());
        old.adopt([3, 1, 4, 2].map(|key| (ProcessKey(key), key)).into(), ProcessKey(3), ProcessKey(2), at(0).uptime);
        assert!(old.is_complete());
        assert_eq!((Vec::from_iter(old.iter()), overdue(&old, 3_600)), (vec![&1, &2], vec![1]));
    }
}
