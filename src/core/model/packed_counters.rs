//! Counters as a controller keeps them. Most are zero or small, so they take about a fifth of the room.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Counters, Id};

/// A map from listeners or members to their counters, which is built whole. It is stored and sent as a plain map.
/// Its clones share their memory.
pub struct PackedCounters<R> {
    /// In the order of the ids, each with the place in `bytes` where its numbers begin.
    starts: Arc<[(Id<R>, u32)]>,
    /// Every number in LEB128.
    bytes: Arc<[u8]>,
}

impl<R> PackedCounters<R> {
    pub fn get(&self, id: Id<R>) -> Option<Counters> {
        let place = self.starts.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        Some(self.read(self.starts[place].1))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id<R>, Counters)> {
        self.starts.iter().map(|(id, start)| (*id, self.read(*start)))
    }

    pub fn ids(&self) -> impl Iterator<Item = Id<R>> {
        self.starts.iter().map(|(id, _)| *id)
    }

    pub fn unpack(&self) -> BTreeMap<Id<R>, Counters> {
        self.iter().collect()
    }

    fn read(&self, start: u32) -> Counters {
        let mut bytes = &self.bytes[start as usize..];
        let mut counters = Counters::default();
        for number in counters.numbers_mut() {
            *number = leb128::read::unsigned(&mut bytes).unwrap_or_default();
        }
        counters
    }
}

impl<R> From<&BTreeMap<Id<R>, Counters>> for PackedCounters<R> {
    fn from(all: &BTreeMap<Id<R>, Counters>) -> Self {
        let mut starts = Vec::with_capacity(all.len());
        let mut bytes = Vec::new();
        for (id, counters) in all {
            // No message that a link takes has 4 GiB of them.
            starts.push((*id, bytes.len() as u32));
            for number in { *counters }.numbers_mut() {
                // Writing to memory cannot fail.
                _ = leb128::write::unsigned(&mut bytes, *number);
            }
        }
        Self { starts: starts.into(), bytes: bytes.as_slice().into() }
    }
}

impl<R> Serialize for PackedCounters<R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, R> Deserialize<'de> for PackedCounters<R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from(&BTreeMap::deserialize(deserializer)?))
    }
}

// Derives would demand these traits of `R` too.
impl<R> Eq for PackedCounters<R> {}

impl<R> PartialEq for PackedCounters<R> {
    fn eq(&self, other: &Self) -> bool {
        self.starts == other.starts && self.bytes == other.bytes
    }
}

impl<R> Clone for PackedCounters<R> {
    fn clone(&self) -> Self {
        Self { starts: self.starts.clone(), bytes: self.bytes.clone() }
    }
}

impl<R> Default for PackedCounters<R> {
    fn default() -> Self {
        Self::from(&BTreeMap::new())
    }
}

impl<R> fmt::Debug for PackedCounters<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{MemberId, Rng};
    use crate::to_json;

    #[test]
    fn every_number_comes_back_and_the_json_is_that_of_a_plain_map() {
        let mut rng = Rng::new([1; 32]);
        let mut plain: BTreeMap<MemberId, Counters> = (0..64).map(|_| (rng.id(), Counters::default())).collect();
        for (shift, counters) in plain.values_mut().enumerate() {
            counters.numbers_mut().for_each(|number| *number = rng.number() >> shift);
            assert_eq!(counters.numbers_mut().count() * size_of::<u64>(), size_of::<Counters>());
        }
        let packed = PackedCounters::from(&plain);
        assert!(plain.iter().all(|(id, counters)| packed.get(*id) == Some(*counters)));
        assert_eq!((packed.get(rng.id()), to_json(&packed)), (None, to_json(&plain)));
        assert_eq!(serde_json::from_str::<PackedCounters<_>>(&to_json(&plain)).unwrap(), packed);
    }
}
