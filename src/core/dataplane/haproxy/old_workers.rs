//! The processes that reloads have replaced, and that are finishing their connections.

use std::collections::VecDeque;

use crate::model::ProcessKey;

/// How many one load balancer may keep. Past this, the oldest is ended.
pub const MOST_OLD_WORKERS: usize = 16;

/// Oldest first. `W` is whatever the driver holds a process by.
pub struct OldWorkers<W> {
    workers: VecDeque<W>,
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

    /// Takes over those that an earlier agent replaced, which are all that are older than `current`.
    pub fn adopt(&mut self, mut found: Vec<(ProcessKey, W)>, current: ProcessKey) {
        found.retain(|(key, _)| *key < current);
        found.sort_by_key(|(key, _)| *key);
        self.workers = found.into_iter().map(|(_, worker)| worker).collect();
        self.is_complete = true;
    }

    /// Returns those that must be killed to make room.
    #[must_use]
    pub fn add(&mut self, replaced: W, is_running: impl Fn(&W) -> bool) -> Vec<W> {
        self.workers.push_back(replaced);
        self.forget_ended(is_running);
        let excess = self.workers.len().saturating_sub(MOST_OLD_WORKERS);
        self.workers.drain(..excess).collect()
    }

    pub fn forget_ended(&mut self, is_running: impl Fn(&W) -> bool) {
        self.workers.retain(is_running);
    }

    pub fn iter(&self) -> impl Iterator<Item = &W> {
        self.workers.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut W> {
        self.workers.iter_mut()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
    fn an_agent_adopts_those_that_are_older_than_the_current_process() {
        let mut old = OldWorkers::default();
        assert!(!old.is_complete());
        old.adopt([3, 1, 4, 2].map(|key| (ProcessKey(key), key)).into(), ProcessKey(3));
        assert!(old.is_complete());
        assert_eq!(Vec::from_iter(old.iter()), [&1, &2]);
    }
}
