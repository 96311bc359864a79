//! From the answers of one target, to what can be said of it.

use crate::protocol::{ProbeTarget, Reach};

/// Unanswered probes in a row after which a host no longer counts as reached.
const DOUBTED_AFTER: u8 = 2;
/// And after which it counts as lost.
pub const LOST_AFTER: u8 = 5;
const LOST_AFTER_AN_OUTAGE: u8 = 20;
const LONG_QUIET_AFTER: u8 = 50;
/// A copy is probed less often.
const COPY_LOST_AFTER: u8 = 3;
/// A port that has just moved announces itself, which can look like a second answer once.
const TWO_HOLDERS_AFTER: u8 = 2;

#[derive(Debug, Default)]
pub struct ProbeHistory {
    /// Without this, its silence may be a firewall's doing.
    pub has_answered: bool,
    /// The last answer, and how many in a row were like it.
    run: Option<(Reach, u8)>,
    has_more_time: bool,
    reach: Option<Reach>,
}

impl ProbeHistory {
    pub fn count(&mut self, target: &ProbeTarget, answer: Option<Reach>) {
        let Some(answer) = answer else {
            self.run = None;
            self.reach = None;
            return;
        };
        let count = match self.run {
            Some((last, count)) if last == answer => count.saturating_add(1),
            _ => 1,
        };
        self.run = Some((answer, count));
        if answer == Reach::Answered {
            self.has_answered = true;
            self.has_more_time = false;
        }
        let lost_after = if self.has_more_time { LOST_AFTER_AN_OUTAGE } else { LOST_AFTER };
        self.reach = match (target, answer) {
            (_, Reach::Answered) => Some(answer),
            (ProbeTarget::Copy { .. }, _) => (count >= COPY_LOST_AFTER).then_some(answer),
            (ProbeTarget::Moved(_), _) => (count >= TWO_HOLDERS_AFTER).then_some(answer),
            _ if count < DOUBTED_AFTER => self.reach,
            _ => (self.has_answered && count >= lost_after).then_some(Reach::Unanswered),
        };
    }

    pub fn reach(&self) -> Option<Reach> {
        self.reach
    }

    /// Starts the count of a target that does not answer again.
    pub fn allow_more_time(&mut self) {
        if self.has_gone_quiet() {
            self.run = Some((Reach::Unanswered, DOUBTED_AFTER));
            self.has_more_time = true;
            self.reach = None;
        }
    }

    /// It used to answer. This holds sooner than it counts as lost.
    pub fn has_gone_quiet(&self) -> bool {
        self.has_answered && self.is_quiet()
    }

    /// It does not answer now, and may never have.
    pub fn is_quiet(&self) -> bool {
        self.unanswered() >= DOUBTED_AFTER
    }

    pub fn is_long_quiet(&self) -> bool {
        self.unanswered() >= LONG_QUIET_AFTER
    }

    fn unanswered(&self) -> u8 {
        match self.run {
            Some((Reach::Unanswered, count)) => count,
            _ => 0,
        }
    }
}
