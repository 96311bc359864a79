//! The observations that wait for the controller's credit. They change no status, so only counters and logs are late.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use crate::model::LoadBalancerId;
use crate::protocol::{Observation, ToController};

#[derive(Debug, Default)]
pub struct WaitingObservations {
    /// A controller that has given none sets no limit.
    credit: Option<u32>,
    waiting: BTreeSet<LoadBalancerId>,
    /// The next comes after this one, so that each has its turn.
    last_sent: Option<LoadBalancerId>,
}

impl WaitingObservations {
    pub fn set_credit(&mut self, credit: u32) {
        self.credit = Some(credit);
    }

    pub fn add(&mut self, id: LoadBalancerId) {
        self.waiting.insert(id);
    }

    pub fn contains(&self, id: LoadBalancerId) -> bool {
        self.waiting.contains(&id)
    }

    /// The message for one that cannot wait for credit. It takes the place of one that was waiting.
    pub fn bypass(&mut self, id: LoadBalancerId, observation: Observation) -> ToController {
        self.waiting.remove(&id);
        ToController::Observed(id, observation)
    }

    /// One that may be sent now.
    pub fn take_next(&mut self) -> Option<LoadBalancerId> {
        if self.credit == Some(0) {
            return None;
        }
        let mut later = self.waiting.range((self.last_sent.map_or(Unbounded, Excluded), Unbounded));
        let id = *later.next().or(self.waiting.first())?;
        self.waiting.remove(&id);
        self.last_sent = Some(id);
        self.credit = self.credit.map(|credit| credit - 1);
        Some(id)
    }
}
