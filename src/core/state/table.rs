//! The records of one kind.

use std::any::Any;
use std::iter;
use std::marker::PhantomData;
use std::sync::Arc;

use uuid::Uuid;

use super::Stored;
use super::rows::{AnyRecord, RowEdit, Rows};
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
    pub(super) rows: Rows,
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
        downcast_each(self.rows.all())
    }

    pub(super) fn by_key(&self, key: Key) -> impl Iterator<Item = &R> {
        downcast_each(self.rows.by_key(&key))
    }

    pub(super) fn by_age(&self, first: Option<Id<R>>, backwards: bool, count: usize) -> Vec<&R> {
        downcast_each(self.rows.by_age(first.map(Id::uuid), backwards, count).into_iter()).collect()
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
        let mut edits = self.rows.edits();
        iter::from_fn(move || {
            let RowEdit { id, before, after } = edits.next()?;
            Some(Edit { id: Id::new(id), before: before.and_then(downcast), after: after.and_then(downcast) })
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

/// It only calls `next`. With `filter_map`, each caller's `find` or `any` would compile the whole walk of the index again.
fn downcast_each<'a, R: Record>(mut records: impl Iterator<Item = &'a dyn AnyRecord>) -> impl Iterator<Item = &'a R> {
    iter::from_fn(move || records.next().and_then(downcast))
}

/// Never `None`, since only a table's own kind is put into its rows.
fn downcast<R: Record>(record: &dyn AnyRecord) -> Option<&R> {
    (record as &dyn Any).downcast_ref()
}
