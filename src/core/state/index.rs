//! A sorted set of a table's ids, each under a number. The indexes are a third of a large controller's memory.
//!
//! So entries are kept in arrays with no spare room. A change copies one array, and a clone shares them all.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use imbl::OrdMap;
use uuid::Uuid;

/// A longer array is split.
const LONGEST_ARRAY: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    number: u128,
    id: u128,
}

impl Entry {
    pub fn new(number: u128, id: Uuid) -> Self {
        Self { number, id: id.as_u128() }
    }

    pub fn id(self) -> Uuid {
        Uuid::from_u128(self.id)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Index {
    /// An array has the entries from its key up to the next array's key.
    arrays: OrdMap<Entry, Arc<[Entry]>>,
}

impl Index {
    pub fn of(mut entries: Vec<Entry>) -> Self {
        entries.sort_unstable();
        entries.dedup();
        let arrays = entries.chunks(LONGEST_ARRAY * 3 / 4).map(|array| (array[0], Arc::<[Entry]>::from(array)));
        Self { arrays: arrays.collect() }
    }

    /// Returns whether it was new.
    pub fn insert(&mut self, entry: Entry) -> bool {
        let (key, array) = self.array_for(entry);
        let Err(place) = array.binary_search(&entry) else { return false };
        let array = [&array[..place], &[entry], &array[place..]].concat();
        if array.len() > LONGEST_ARRAY {
            let (lower, upper) = array.split_at(array.len() / 2);
            self.arrays.insert(key, lower.into());
            self.arrays.insert(upper[0], upper.into());
        } else {
            self.arrays.insert(key, array.into());
        }
        true
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, entry: Entry) -> bool {
        let (key, array) = self.array_for(entry);
        let Ok(place) = array.binary_search(&entry) else { return false };
        match [&array[..place], &array[place + 1..]].concat() {
            rest if rest.is_empty() => self.arrays.remove(&key),
            rest => self.arrays.insert(key, rest.into()),
        };
        true
    }

    /// In the order of the ids.
    pub fn ids_under(&self, number: u128) -> impl Iterator<Item = Uuid> {
        self.ascending_from(Entry { number, id: 0 }).take_while(move |entry| entry.number == number).map(Entry::id)
    }

    /// It begins with `start`, if that is in the index.
    pub fn ascending_from(&self, start: Entry) -> impl Iterator<Item = Entry> {
        let (_, array) = self.array_for(start);
        // Most lookups end within the first array, and never search for the next.
        let later = std::iter::once_with(move || self.arrays.range((Excluded(start), Unbounded))).flatten();
        let rest = &array[array.partition_point(|entry| *entry < start)..];
        rest.iter().chain(later.flat_map(|(_, array)| array.iter())).copied()
    }

    /// It begins with `start`, if that is in the index.
    pub fn descending_from(&self, start: Entry) -> impl Iterator<Item = Entry> {
        let entries = self.arrays.range(..=start).rev().flat_map(|(_, array)| array.iter().rev());
        entries.copied().skip_while(move |entry| *entry > start)
    }

    /// An entry that is below every key gets a new array, under the lowest key that there can be.
    fn array_for(&self, entry: Entry) -> (Entry, &[Entry]) {
        self.arrays.get_prev(&entry).map_or((Entry::default(), &[]), |(key, array)| (*key, array))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::Rng;

    #[test]
    fn it_holds_what_a_plain_set_holds_while_it_grows_and_empties() {
        let mut rng = Rng::new([7; 32]);
        let mut draw = || Entry { number: (rng.number() % 12).into(), id: (rng.number() % 90).into() };
        let mut plain: BTreeSet<Entry> = (0..200).map(|_| draw()).collect();
        let mut index = Index::of(plain.iter().chain(&plain).copied().collect());
        let (earlier, earlier_plain) = (index.clone(), plain.clone());
        for step in 0..12_000 {
            let entry = draw();
            if (2_000..10_000).contains(&step) {
                assert_eq!(index.remove(entry), plain.remove(&entry));
            } else {
                assert_eq!(index.insert(entry), plain.insert(entry));
            }
            assert!(index.ascending_from(entry).take(100).eq(plain.range(entry..).take(100).copied()));
            assert!(index.descending_from(entry).take(100).eq(plain.range(..=entry).rev().take(100).copied()));
        }
        assert!(index.ids_under(3).eq(plain.iter().filter(|it| it.number == 3).map(|it| it.id())));
        assert!(earlier.ascending_from(Entry::default()).eq(earlier_plain));
    }
}
