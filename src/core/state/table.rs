//! The records of one kind, with their index and a memory of what changed.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use uuid::Uuid;

use crate::core::model::{Id, Key, Kind, Record};
use crate::core::to_json;

/// One write to the store.
#[derive(Clone, Debug)]
pub struct Change {
    pub kind: Kind,
    pub id: Uuid,
    /// Empty for a deletion.
    pub json: Option<String>,
}

pub struct Edit<'a, R> {
    pub id: Id<R>,
    pub before: Option<&'a R>,
    pub after: Option<&'a R>,
}

impl<'a, R> Edit<'a, R> {
    /// The record as it was and as it is, where it exists.
    pub fn versions(self) -> impl Iterator<Item = &'a R> {
        self.before.into_iter().chain(self.after)
    }
}

#[derive(Clone, Debug)]
pub struct Table<R: Record> {
    rows: OrdMap<Id<R>, Arc<R>>,
    index: OrdSet<(Key, Id<R>)>,
    counts: OrdMap<Key, usize>,
    /// How each changed row stood before its first change.
    changed: OrdMap<Id<R>, Option<Arc<R>>>,
}

impl<R: Record> Default for Table<R> {
    fn default() -> Self {
        Self { rows: OrdMap::new(), index: OrdSet::new(), counts: OrdMap::new(), changed: OrdMap::new() }
    }
}

impl<R: Record> Table<R> {
    pub(super) fn get(&self, id: Id<R>) -> Option<&Arc<R>> {
        self.rows.get(&id)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &R> {
        self.rows.values().map(Arc::as_ref)
    }

    pub(super) fn by_key(&self, key: Key) -> impl Iterator<Item = &R> {
        self.ids(key).filter_map(|id| self.rows.get(&id)).map(Arc::as_ref)
    }

    fn ids(&self, key: Key) -> impl Iterator<Item = Id<R>> {
        self.index.range((key.clone(), Id::new(Uuid::nil()))..=(key, Id::new(Uuid::max()))).map(|(_, id)| *id)
    }

    pub(super) fn count(&self, key: &Key) -> usize {
        if key.is_counted() { self.counts.get(key).copied().unwrap_or_default() } else { self.ids(key.clone()).count() }
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn set(&mut self, id: Id<R>, record: Option<Arc<R>>) {
        let creates = record.is_some();
        let before = self.replace(id, record);
        if !creates && self.changed.get(&id).is_some_and(Option::is_none) {
            // It came and went between two commits.
            self.changed.remove(&id);
        } else if creates || before.is_some() {
            self.changed.entry(id).or_insert(before);
        }
    }

    pub(super) fn load(&mut self, json: &str) -> serde_json::Result<()> {
        let record: R = serde_json::from_str(json)?;
        self.replace(record.id(), Some(Arc::new(record)));
        Ok(())
    }

    pub(super) fn edits(&self) -> impl Iterator<Item = Edit<'_, R>> {
        self.changed.iter().map(|(id, before)| Edit {
            id: *id,
            before: before.as_deref(),
            after: self.rows.get(id).map(Arc::as_ref),
        })
    }

    pub(super) fn take_changes(&mut self, changes: &mut Vec<Change>) {
        if self.changed.is_empty() {
            return;
        }
        changes.extend(self.edits().map(|edit| Change {
            kind: R::KIND,
            id: edit.id.uuid(),
            json: edit.after.map(to_json),
        }));
        self.changed.clear();
    }

    fn replace(&mut self, id: Id<R>, record: Option<Arc<R>>) -> Option<Arc<R>> {
        let new_keys = record.as_deref().map(R::keys).unwrap_or_default();
        let before = match record {
            Some(record) => self.rows.insert(id, record),
            None => self.rows.remove(&id),
        };
        let old_keys = before.as_deref().map(R::keys).unwrap_or_default();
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
