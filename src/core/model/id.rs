//! Identifiers, typed by what they identify.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::FromField;

#[derive(Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Id<R> {
    uuid: Uuid,
    #[serde(skip)]
    record: PhantomData<fn() -> R>,
}

impl<R> Id<R> {
    pub const fn new(uuid: Uuid) -> Self {
        Self { uuid, record: PhantomData }
    }

    pub fn parse(text: &str) -> Option<Self> {
        Uuid::try_parse(text).ok().map(Self::new)
    }

    /// The id at the end of a URL such as Barbican's references.
    pub fn at_end_of(url: &str) -> Option<Self> {
        Self::parse(url.trim_end_matches('/').rsplit('/').next()?)
    }

    pub fn uuid(self) -> Uuid {
        self.uuid
    }
}

// Derives would demand these traits of `R` too.
impl<R> Copy for Id<R> {}
impl<R> Eq for Id<R> {}

impl<R> Clone for Id<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> PartialEq for Id<R> {
    fn eq(&self, other: &Self) -> bool {
        self.uuid == other.uuid
    }
}

impl<R> Ord for Id<R> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.uuid.cmp(&other.uuid)
    }
}

impl<R> PartialOrd for Id<R> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<R> Hash for Id<R> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.uuid.hash(hasher);
    }
}

impl<R> fmt::Display for Id<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.uuid, f)
    }
}

impl<R> fmt::Debug for Id<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<R> FromField for Id<R> {
    fn from_field(value: Value) -> Result<Self, String> {
        value.as_str().and_then(Self::parse).ok_or_else(|| "must be a UUID".into())
    }
}

pub type Seed = [u8; 32];

/// The only source of chance in the core: the same seed gives the same ids and addresses.
#[derive(Clone, Debug)]
pub struct Rng(ChaCha8Rng);

impl Rng {
    pub fn new(seed: Seed) -> Self {
        Self(ChaCha8Rng::from_seed(seed))
    }

    pub fn id<R>(&mut self) -> Id<R> {
        Id::new(uuid::Builder::from_random_bytes(self.0.random()).into_uuid())
    }

    pub fn seed(&mut self) -> Seed {
        self.0.random()
    }

    pub fn number(&mut self) -> u64 {
        self.0.random()
    }
}
