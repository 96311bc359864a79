//! A sorted set of a table's ids, each under a number. The indexes are a third of a large controller's memory.
//!
//! So entries are kept in arrays with no spare room. A clone shares them all, and a change copies the one that it
//! touches if that is shared.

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
    arrays: OrdMap<Entry, Arc<Vec<Entry>>>,
}

impl Index {
    pub fn of(mut entries: Vec<Entry>) -> Self {
        entries.sort_unstable();
        entries.dedup();
        let arrays = entries.chunks(LONGEST_ARRAY * 3 / 4).map(|array| (array[0], Arc::new(array.to_vec())));
        Self { arrays: arrays.collect() }
    }

    /// Returns whether it was new.
    pub fn insert(&mut self, entry: Entry) -> bool {
        let Some((_, array)) = self.arrays.get_prev_mut(&entry) else {
            // It is below every key, so its array gets the lowest key that there can be.
            self.arrays.insert(Entry::default(), Arc::new(vec![entry]));
            return true;
        };
        let Err(place) = array.binary_search(&entry) else { return false };
        let array = Arc::make_mut(array);
        array.reserve_exact(1);
        array.insert(place, entry);
        if array.len() > LONGEST_ARRAY {
            let upper = array.split_off(array.len() / 2);
            array.shrink_to_fit();
            self.arrays.insert(upper[0], Arc::new(upper));
        }
        true
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, entry: Entry) -> bool {
        let Some((&key, array)) = self.arrays.get_prev_mut(&entry) else { return false };
        let Ok(place) = array.binary_search(&entry) else { return false };
        let array = Arc::make_mut(array);
        array.remove(place);
        array.shrink_to_fit();
        if array.is_empty() {
            self.arrays.remove(&key);
        }
        true
    }

    /// In the order of the ids.
    pub fn ids_under(&self, number: u128) -> impl Iterator<Item = Uuid> {
        self.ascending_from(Entry { number, id: 0 }).take_while(move |entry| entry.number == number).map(Entry::id)
    }

    /// It begins with `start`, if that is in the index.
    pub fn ascending_from(&self, start: Entry) -> impl Iterator<Item = Entry> {
        let array = self.arrays.get_prev(&start).map_or(&[][..], |(_, array)| array);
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
