//! The lease of a disk that several controllers share, and what can come between them and it.

use std::time::Duration;

use lbaasd_core::lease::{FencingToken, Lease, Swap, Swapped};
use lbaasd_core::state::Change;

use super::disk::{Disk, FaultyStore};
use crate::io::sim::situations::{Situation, reach_if};
use crate::io::store::{CommitError, LeaseError, LeaseStore};

/// How long a controller waits for an answer that does not come.
pub const TIMEOUT: Duration = Duration::from_millis(2_500);

#[derive(Default)]
pub struct Sharing {
    lease: Lease,
    /// It refuses every controller at once.
    pub is_down: bool,
    /// How often the records were loaded. That alone, and no fence, says who may commit.
    loads: u64,
    pub had_two_writers: bool,
    /// Sent by controllers that are cut off, to arrive when they no longer are.
    delayed: Vec<Delayed>,
}

/// What a store's commits carry, from its last load.
#[derive(Clone, Copy, Default)]
pub struct Ticket {
    fence: Option<FencingToken>,
    load: u64,
}

pub enum Delayed {
    Commit(Ticket, Vec<Change>),
    Swap(Option<Swap>),
}

impl Sharing {
    /// A disk that is not shared has no holder, and its one controller no fence.
    pub fn admit_load(&mut self, fence: Option<FencingToken>) -> Option<Ticket> {
        (self.lease.fence() == fence).then(|| {
            self.loads += 1;
            Ticket { fence, load: self.loads }
        })
    }

    pub fn admit_commit(&mut self, ticket: Ticket) -> Result<(), CommitError> {
        let is_fenced_off = self.lease.fence() != ticket.fence;
        reach_if(is_fenced_off, Situation::CommitFencedOff);
        if is_fenced_off {
            return Err(CommitError::Deposed);
        }
        self.had_two_writers |= ticket.load != self.loads;
        Ok(())
    }

    pub fn delay(&mut self, sent: Delayed) {
        self.delayed.push(sent);
    }

    /// As a restore leaves it: with no connection from before.
    pub fn forget_delayed(&mut self) {
        self.delayed.clear();
    }

    fn swap(&mut self, swap: Option<Swap>) -> Swapped {
        let Some(Swap { from, to }) = swap.filter(|swap| swap.from == self.lease) else {
            return Swapped { won: false, present: self.lease.clone() };
        };
        reach_if(from.holder.is_some() && to.holder.is_some() && from.holder != to.holder, Situation::LeaseTakenOver);
        reach_if(from.holder == to.holder && from.epoch != to.epoch, Situation::LeaseTakenAgain);
        reach_if(to.holder.is_none(), Situation::LeaseReleased);
        self.lease = to.clone();
        Swapped { won: true, present: to }
    }
}

impl Disk {
    pub fn deliver_delayed(&mut self) {
        for sent in std::mem::take(&mut self.sharing.delayed) {
            match sent {
                Delayed::Commit(ticket, changes) => {
                    self.activity += 1;
                    reach_if(self.commit(ticket, &changes).is_ok(), Situation::CommitLandedLate);
                }
                Delayed::Swap(swap) => drop(self.sharing.swap(swap)),
            }
        }
    }
}

impl LeaseStore for FaultyStore {
    async fn swap(&mut self, swap: Option<Swap>) -> Result<Swapped, LeaseError> {
        let unreachable = |how: &str| Err(LeaseError::Unreachable(format!("simulated {how}")));
        self.process.take_time().await;
        if self.disk.lock().sharing.is_down {
            return unreachable("outage");
        }
        if self.process.is_cut_off() {
            self.disk.lock().sharing.delay(Delayed::Swap(swap));
            tokio::time::sleep(TIMEOUT).await;
            return unreachable("timeout");
        }
        let swapped = self.disk.lock().sharing.swap(swap);
        self.process.take_time().await;
        if self.process.strikes(|rates| rates.commit_unknown) { unreachable("lost answer") } else { Ok(swapped) }
    }
}
