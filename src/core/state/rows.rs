//! The storage behind a [`Table`](super::Table), with its indexes and a memory of what changed.
//!
//! It does not know its records' type, so that its maps are compiled once, and not for each kind of record.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use imbl::OrdMap;
use uuid::Uuid;

use super::Stored;
use super::index::{Entry, Index};
use crate::hash::fingerprint;
use crate::model::Key;
use crate::time::Timestamp;
use crate::to_json;

/// A record of any kind.
pub trait AnyRecord: Any + Debug + Send + Sync {
    fn index_keys(&self) -> Vec<Key>;
    fn created_at(&self) -> Option<Timestamp>;
    fn json(&self) -> String;
}

impl<R: Stored> AnyRecord for R {
    fn index_keys(&self) -> Vec<Key> {
        self.keys()
    }

    fn created_at(&self) -> Option<Timestamp> {
        Some(self.common_if_owned()?.created_at)
    }

    fn json(&self) -> String {
        to_json(self)
    }
}

pub struct RowEdit<'a> {
    pub id: Uuid,
    pub before: Option<&'a dyn AnyRecord>,
    pub after: Option<&'a dyn AnyRecord>,
}

/// The usual key is a parent's id, which is a number already. Any other key is indexed by its fingerprint. Those have
/// an index of their own, or a request could pass one off as an id.
const BY_PARENT: usize = 0;
const BY_FINGERPRINT: usize = 1;

/// The index that has a key, and the key's number there.
fn place_of(key: &Key) -> (usize, u128) {
    const TOP_BITS: u128 = 0xffff_ffff << 96;
    match key {
        Key::Under(parent) => (BY_PARENT, parent.as_u128()),
        // One parent's entries then lie together, so a command that makes many of them copies little.
        Key::Endpoint(parent, ..) | Key::Number(parent, _) | Key::Pair(parent, _) => {
            (BY_FINGERPRINT, parent.as_u128() & TOP_BITS | fingerprint(key) & !TOP_BITS)
        }
        _ => (BY_FINGERPRINT, fingerprint(key)),
    }
}

fn entry_by_age(id: Uuid, record: &dyn AnyRecord) -> Option<Entry> {
    Some(Entry::new(record.created_at()?.0.abs_diff(i64::MIN).into(), id))
}

#[derive(Clone, Debug, Default)]
pub struct Rows {
    by_id: OrdMap<Uuid, Arc<dyn AnyRecord>>,
    by_key: [Index; 2],
    by_age: Index,
    counts: OrdMap<Key, usize>,
    /// How each changed row stood before its first change.
    changed: OrdMap<Uuid, Option<Arc<dyn AnyRecord>>>,
}

impl Rows {
    pub fn get(&self, id: Uuid) -> Option<&dyn AnyRecord> {
        self.by_id.get(&id).map(Arc::as_ref)
    }

    pub fn all(&self) -> impl Iterator<Item = &dyn AnyRecord> {
        self.by_id.values().map(Arc::as_ref)
    }

    pub fn by_key(&self, key: &Key) -> impl Iterator<Item = &dyn AnyRecord> + use<'_> {
        self.ids(key).filter_map(|id| self.get(id))
    }

    fn ids(&self, key: &Key) -> impl Iterator<Item = Uuid> + use<'_> {
        // An empty table has nothing under any key, so the fingerprint can be skipped.
        let (index, number) = if self.by_id.is_empty() { (BY_PARENT, 0) } else { place_of(key) };
        self.by_key[index].ids_under(number)
    }

    /// Up to `count` records that follow each other in age, from `first` on, or else from the oldest. Oldest first.
    pub fn by_age(&self, first: Option<Uuid>, backwards: bool, count: usize) -> Vec<&dyn AnyRecord> {
        let start = first.and_then(|id| entry_by_age(id, self.get(id)?)).unwrap_or_default();
        let mut entries: Vec<Entry> = match backwards {
            true => self.by_age.descending_from(start).take(count).collect(),
            false => self.by_age.ascending_from(start).take(count).collect(),
        };
        entries.sort_unstable();
        entries.into_iter().filter_map(|entry| self.get(entry.id())).collect()
    }

    pub fn count(&self, key: &Key) -> usize {
        if key.is_counted() { self.counts.get(key).copied().unwrap_or_default() } else { self.ids(key).count() }
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    /// Stores or removes a record, and remembers that as a change.
    pub fn set(&mut self, id: Uuid, record: Option<Arc<dyn AnyRecord>>) {
        let creates = record.is_some();
        let before = self.replace(id, record);
        if !creates && self.changed.get(&id).is_some_and(Option::is_none) {
            // It came and went between two commits.
            self.changed.remove(&id);
        } else if creates || before.is_some() {
            self.changed.entry(id).or_insert(before);
        }
    }

    /// Stores or removes a record, and returns the one before it.
    pub fn replace(&mut self, id: Uuid, record: Option<Arc<dyn AnyRecord>>) -> Option<Arc<dyn AnyRecord>> {
        let before = match record.clone() {
            Some(record) => self.by_id.insert(id, record),
            None => self.by_id.remove(&id),
        };
        self.reindex(id, before.as_deref(), record.as_deref());
        before
    }

    pub fn edits(&self) -> impl Iterator<Item = RowEdit<'_>> {
        self.changed.iter().map(|(&id, before)| RowEdit { id, before: before.as_deref(), after: self.get(id) })
    }

    pub fn has_edits(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn forget_edits(&mut self) {
        self.changed.clear();
    }

    fn reindex(&mut self, id: Uuid, before: Option<&dyn AnyRecord>, after: Option<&dyn AnyRecord>) {
        let [old_keys, new_keys] = [before, after].map(|record| record.map(AnyRecord::index_keys).unwrap_or_default());
        for key in old_keys.iter().filter(|key| !new_keys.contains(key)) {
            let (index, number) = place_of(key);
            if self.by_key[index].remove(Entry::new(number, id)) {
                self.recount(key, -1);
            }
        }
        for key in new_keys.iter().filter(|key| !old_keys.contains(key)) {
            let (index, number) = place_of(key);
            if self.by_key[index].insert(Entry::new(number, id)) {
                self.recount(key, 1);
            }
        }
        let [old_age, new_age] = [before, after].map(|record| entry_by_age(id, record?));
        if let Some(entry) = old_age.filter(|_| old_age != new_age) {
            self.by_age.remove(entry);
        }
        if let Some(entry) = new_age.filter(|_| old_age != new_age) {
            self.by_age.insert(entry);
        }
    }

    fn recount(&mut self, key: &Key, by: isize) {
        if key.is_counted() {
            match self.count(key).saturating_add_signed(by) {
                0 => self.counts.remove(key),
                count => self.counts.insert(key.clone(), count),
            };
        }
    }
}

/// Rows as they come from the store, each id once. Sorting their index entries at the end is much quicker than inserting each.
#[derive(Default)]
pub struct UnsortedRows {
    records: Vec<(Uuid, Arc<dyn AnyRecord>)>,
    by_key: [Vec<Entry>; 2],
    by_age: Vec<Entry>,
    counts: BTreeMap<Key, usize>,
}

impl UnsortedRows {
    pub fn add(&mut self, id: Uuid, record: Arc<dyn AnyRecord>) {
        let mut keys = record.index_keys();
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            let (index, number) = place_of(&key);
            self.by_key[index].push(Entry::new(number, id));
            if key.is_counted() {
                *self.counts.entry(key).or_default() += 1;
            }
        }
        self.by_age.extend(entry_by_age(id, &*record));
        self.records.push((id, record));
    }

    pub fn append(&mut self, other: Self) {
        self.records.extend(other.records);
        for (own, other) in self.by_key.iter_mut().zip(other.by_key) {
            own.extend(other);
        }
        self.by_age.extend(other.by_age);
        for (key, count) in other.counts {
            *self.counts.entry(key).or_default() += count;
        }
    }

    pub fn into_rows(self) -> Rows {
        Rows {
            by_id: self.records.into_iter().collect(),
            by_key: self.by_key.map(Index::of),
            by_age: Index::of(self.by_age),
            counts: self.counts.into_iter().collect(),
            changed: OrdMap::new(),
        }
    }
}
