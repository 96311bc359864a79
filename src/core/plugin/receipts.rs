//! Answering a create that is repeated with what the first one made.

use std::time::Duration;

use uuid::Uuid;

use crate::model::*;
use crate::state::Records;
use crate::time::Timestamp;

const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// For each project. One more pushes the oldest out.
const MOST_RECEIPTS: usize = 1_000;

impl Records {
    /// What an earlier request with this key has made.
    pub(super) fn made_with(&self, key: &IdempotencyKey, now: Timestamp) -> Result<Option<Uuid>, Refusal> {
        match self.get(key.receipt).filter(|receipt| now < receipt.created_at + KEPT_FOR) {
            Some(receipt) if receipt.request == key.request => Ok(Some(receipt.made)),
            Some(receipt) => Err(Refusal::KeyReused(receipt.made)),
            None => Ok(None),
        }
    }

    pub(super) fn remove_old_receipts(&mut self, now: Timestamp) {
        let old = self.all::<Receipt>().filter(|receipt| receipt.created_at + KEPT_FOR <= now);
        for id in Vec::from_iter(old.map(|receipt| receipt.id)) {
            self.remove(id);
        }
    }

    pub(super) fn add_receipt(&mut self, key: IdempotencyKey, project: &ProjectId, made: Uuid, now: Timestamp) {
        let earlier = self.by_key::<Receipt>(Key::Project(project.clone()));
        let mut earlier = Vec::from_iter(earlier.map(|receipt| (receipt.created_at, receipt.id)));
        earlier.sort_unstable();
        let excess = (earlier.len() + 1).saturating_sub(MOST_RECEIPTS);
        for (_, id) in earlier.into_iter().take(excess) {
            self.remove(id);
        }
        self.put(Receipt { id: key.receipt, project: project.clone(), request: key.request, made, created_at: now });
    }
}
