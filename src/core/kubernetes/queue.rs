//! The objects that wait for their turn at a server.

use std::collections::BTreeSet;

use super::cluster::Reference;
use crate::time::{Timers, Uptime};

/// An object has one request under way at most, and a server gets this many at once.
const MOST_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Queue {
    waiting: Timers<Reference>,
    busy: BTreeSet<Reference>,
}

impl Queue {
    pub fn add(&mut self, object: Reference, at: Uptime) {
        // It is added again when it finishes.
        if !self.busy.contains(&object) {
            self.waiting.set_at_latest(object, at);
        }
    }

    pub fn deadline(&self) -> Option<Uptime> {
        self.waiting.next().filter(|_| self.busy.len() < MOST_AT_ONCE)
    }

    pub fn pop_due(&mut self, now: Uptime) -> Option<Reference> {
        self.deadline().and_then(|_| self.waiting.pop_due(now))
    }

    pub fn start(&mut self, object: Reference) {
        self.busy.insert(object);
    }

    pub fn finish(&mut self, object: Reference, now: Uptime) {
        self.busy.remove(&object);
        self.add(object, now);
    }
}
