//! What a create with an `Idempotency-Key` has made, so that repeating it makes nothing more.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::*;
use crate::hash::sha256;
use crate::time::Timestamp;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// It follows from the project and the key.
    pub id: Id<Self>,
    pub project: ProjectId,
    pub request: RequestDigest,
    pub made: Uuid,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestDigest(String);

/// A client's key, with the request that it came with.
#[derive(Clone, Debug)]
pub struct IdempotencyKey {
    pub receipt: Id<Receipt>,
    pub request: RequestDigest,
}

impl IdempotencyKey {
    /// `request` is all that tells one request from another.
    pub fn new(project: &ProjectId, key: &Name, request: &str) -> Self {
        let hash = sha256(format!("receipt {project} {key}"));
        let receipt = Id::new(uuid::Builder::from_random_bytes(hash.as_chunks().0[0]).into_uuid());
        Self { receipt, request: RequestDigest(hex::encode(sha256(request))) }
    }
}

impl Record for Receipt {
    const KIND: Kind = Kind("receipt");

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        vec![Key::Project(self.project.clone())]
    }
}
