//! The storage behind a [`Table`](super::Table), with its index and a memory of what changed.
//!
//! It does not know its records' type, so that its four maps are compiled once, and not for each kind of record.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use uuid::Uuid;

use crate::model::{Key, Record};
use crate::to_json;

/// A record of any kind.
pub trait AnyRecord: Any + Debug + Send + Sync {
    fn index_keys(&self) -> Vec<Key>;
    fn json(&self) -> String;
}

impl<R: Record> AnyRecord for R {
    fn index_keys(&self) -> Vec<Key> {
        self.keys()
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

#[derive(Clone, Debug, Default)]
pub struct Rows {
    by_id: OrdMap<Uuid, Arc<dyn AnyRecord>>,
    index: OrdSet<(Key, Uuid)>,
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

    pub fn by_key(&self, key: Key) -> impl Iterator<Item = &dyn AnyRecord> {
        self.ids(key).filter_map(|id| self.get(id))
    }

    fn ids(&self, key: Key) -> impl Iterator<Item = Uuid> {
        self.index.range((key.clone(), Uuid::nil())..=(key, Uuid::max())).map(|(_, id)| *id)
    }

    pub fn count(&self, key: &Key) -> usize {
        if key.is_counted() { self.counts.get(key).copied().unwrap_or_default() } else { self.ids(key.clone()).count() }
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

    pub fn edits(&self) -> impl Iterator<Item = RowEdit<'_>> {
        self.changed.iter().map(|(&id, before)| RowEdit { id, before: before.as_deref(), after: self.get(id) })
    }

    pub fn has_edits(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn forget_edits(&mut self) {
        self.changed.clear();
    }

    /// Like [`Self::set`], but nothing is remembered. Returns the earlier record.
    pub fn replace(&mut self, id: Uuid, record: Option<Arc<dyn AnyRecord>>) -> Option<Arc<dyn AnyRecord>> {
        let new_keys = record.as_deref().map(AnyRecord::index_keys).unwrap_or_default();
        let before = match record {
            Some(record) => self.by_id.insert(id, record),
            None => self.by_id.remove(&id),
        };
        let old_keys = before.as_deref().map(AnyRecord::index_keys).unwrap_or_default();
        for key in old_keys.iter().filter(|key| !new_keys.contains(key)) {
            if self.index.remove(&(key.clone(), id)).is_some() {
                self.recount(key, -1);
            }
        }
        for key in new_keys.iter().filter(|key| !old_keys.contains(key)) {
            if self.index.insert((key.clone(), id)).is_none() {
                self.recount(key, 1);
            }
        }
        before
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
