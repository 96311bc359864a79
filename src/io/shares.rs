//! A supply of something, of which no one owner can take it all.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinError, spawn_blocking};

#[derive(Clone)]
pub struct Shares<Owner> {
    all: Arc<Semaphore>,
    each: usize,
    /// Only of those who hold some, or wait for it.
    owners: Arc<Mutex<BTreeMap<Owner, Arc<Semaphore>>>>,
}

/// It is given back when dropped.
pub struct Share {
    _permits: [OwnedSemaphorePermit; 2],
}

impl<Owner: Ord + Clone> Shares<Owner> {
    pub fn new(all: usize, each: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(all)), each, owners: Arc::default() }
    }

    pub fn try_take(&self, owner: &Owner, amount: usize) -> Option<Share> {
        let take = |from: Arc<Semaphore>| from.try_acquire_many_owned(amount.try_into().ok()?).ok();
        Some(Share { _permits: [take(self.own(owner))?, take(self.all.clone())?] })
    }

    /// An owner queues for its own share first, so that little of it is ever ahead of another.
    pub async fn take(&self, owner: &Owner, amount: usize) -> Option<Share> {
        let amount = amount.try_into().ok().filter(|_| amount <= self.each)?;
        let own = self.own(owner).acquire_many_owned(amount).await.ok()?;
        Some(Share { _permits: [own, self.all.clone().acquire_many_owned(amount).await.ok()?] })
    }

    fn own(&self, owner: &Owner) -> Arc<Semaphore> {
        let mut owners = self.owners.lock().unwrap_or_else(PoisonError::into_inner);
        if !owners.contains_key(owner) {
            owners.retain(|_, own| Arc::strong_count(own) > 1);
        }
        owners.entry(owner.clone()).or_insert_with(|| Arc::new(Semaphore::new(self.each))).clone()
    }
}

/// Runs `work` on a thread that may block. The turn lasts as long as the work, even if nobody waits for it any more.
pub async fn in_turn<T: Send + 'static>(
    turn: impl Send + 'static,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    spawn_blocking(move || {
        let _turn = turn;
        work()
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_is_held_to_its_share_and_all_to_the_whole() {
        let shares = Shares::new(5, 2);
        let held =
            [('a', 2), ('a', 1), ('b', 2), ('c', 2), ('c', 1)].map(|(owner, amount)| shares.try_take(&owner, amount));
        assert_eq!(held.each_ref().map(Option::is_some), [true, false, true, false, true]);
        drop(held);
        assert!(shares.try_take(&'d', 2).is_some());
        assert_eq!(shares.owners.lock().unwrap().len(), 1);
    }
}
