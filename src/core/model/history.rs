//! What has happened to a load balancer lately.

use serde::{Deserialize, Serialize};

use super::*;
use crate::time::Timestamp;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub load_balancer: LoadBalancerId,
    pub kind: HistoryKind,
    /// Counts those of its kind.
    pub number: u64,
    pub at: Timestamp,
    /// Of a change: who asked for it.
    pub author: Option<Name>,
    pub generation: Generation,
    pub words: String,
}

choice!(
    /// Each has room of its own, so that a member that flaps cannot push out who changed what.
    HistoryKind { Change = "change", Outcome = "outcome", Health = "health" }
);

impl HistoryEntry {
    pub const KEPT_OF_EACH_KIND: u64 = 32;
}

impl Record for HistoryEntry {
    const KIND: Kind = Kind("happening");

    /// It takes the place of the one that many before it.
    fn id(&self) -> Id<Self> {
        let place = self.kind as u64 * Self::KEPT_OF_EACH_KIND + self.number % Self::KEPT_OF_EACH_KIND;
        Id::new(uuid::Uuid::from_u128(self.load_balancer.uuid().as_u128() ^ u128::from(place)))
    }

    fn keys(&self) -> Vec<Key> {
        vec![Key::under(self.load_balancer)]
    }
}
