//! What the plugin does when it hears how a commit went.

use std::sync::Arc;
use std::time::Duration;

use super::saving_traffic::SAVE_TRAFFIC_AFTER;
use super::{Effect, Input, Plugin, Timer};
use crate::machine::Machine;
use crate::time::Now;

/// Keeps timers that need the store from spinning while it is down.
const TICK_PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

impl Plugin {
    pub(super) fn on_commit_succeeded(&mut self) -> Vec<Effect> {
        self.remember_as_committed();
        Vec::new()
    }

    /// Returns to the last commit. Agents that were heard since then are cut off, so they call and say it again.
    pub(super) fn on_commit_failed(&mut self, now: Now) -> Vec<Effect> {
        let heard = self.heard_since_commit.clone();
        if let Some(committed) = self.as_last_committed.take()
            && !planted!(KeepStateAfterAFailedCommit)
        {
            *self = Arc::unwrap_or_clone(committed);
        }
        self.postpone_saves(now);
        // The agents' silence is our own doing.
        self.pause_moves();
        self.ticks_from = now.uptime + TICK_PAUSE_AFTER_FAILURE;
        for link in &heard {
            self.handle(now, Input::Closed(*link));
        }
        self.remember_as_committed();
        heard.into_iter().map(Effect::Close).collect()
    }

    fn remember_as_committed(&mut self) {
        self.heard_since_commit.clear();
        // Otherwise each copy would keep the one before it alive.
        self.as_last_committed = None;
        self.as_last_committed = Some(Arc::new(self.clone()));
    }

    /// Keeps routine saves from failing every later step with them.
    fn postpone_saves(&mut self, now: Now) {
        self.timers.cancel(&Timer::SaveHeartbeats);
        for timer in [Timer::SaveTraffic, Timer::Pulse] {
            self.timers.set(timer, now.uptime + SAVE_TRAFFIC_AFTER);
        }
    }
}
