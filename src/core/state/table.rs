//! The records of one kind.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use uuid::Uuid;

use super::Stored;
use super::rows::{AnyRecord, Rows};
use crate::model::{Id, Key, Kind, Record};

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
pub struct Table<R> {
    rows: Rows,
    kind: PhantomData<R>,
}

impl<R> Default for Table<R> {
    fn default() -> Self {
        Self { rows: Rows::default(), kind: PhantomData }
    }
}

impl<R: Stored> Table<R> {
    pub(super) fn of(rows: Rows) -> Self {
        Self { rows, kind: PhantomData }
    }

    pub(super) fn get(&self, id: Id<R>) -> Option<&R> {
        self.rows.get(id.uuid()).and_then(downcast)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &R> {
        self.rows.all().filter_map(downcast)
    }

    pub(super) fn by_key(&self, key: Key) -> impl Iterator<Item = &R> {
        self.rows.by_key(&key).filter_map(downcast)
    }

    pub(super) fn by_age(&self, first: Option<Id<R>>, backwards: bool, count: usize) -> Vec<&R> {
        self.rows.by_age(first.map(Id::uuid), backwards, count).into_iter().filter_map(downcast).collect()
    }

    pub(super) fn count(&self, key: &Key) -> usize {
        self.rows.count(key)
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn put(&mut self, record: R) {
        self.rows.set(record.id().uuid(), Some(Arc::new(record)));
    }

    pub(super) fn remove(&mut self, id: Id<R>) {
        self.rows.set(id.uuid(), None);
    }

    pub(super) fn edits(&self) -> impl Iterator<Item = Edit<'_, R>> {
        self.rows.edits().map(|edit| Edit {
            id: Id::new(edit.id),
            before: edit.before.and_then(downcast),
            after: edit.after.and_then(downcast),
        })
    }

    pub(super) fn take_changes(&mut self, changes: &mut Vec<Change>) {
        take_changes(&mut self.rows, R::KIND, changes);
    }
}

fn take_changes(rows: &mut Rows, kind: Kind, changes: &mut Vec<Change>) {
    if rows.has_edits() {
        changes.extend(rows.edits().map(|edit| Change { kind, id: edit.id, json: edit.after.map(AnyRecord::json) }));
        rows.forget_edits();
    }
}

/// Never `None`, since only a table's own kind is put into its rows.
fn downcast<R: Record>(record: &dyn AnyRecord) -> Option<&R> {
    (record as &dyn Any).downcast_ref()
}
