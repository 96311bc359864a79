//! Making [`Records`] from the rows of a store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::rows::{AnyRecord, Rows, UnsortedRows};
use super::{Records, Stored};
use crate::model::{Kind, ProjectId};

/// A record as the store returns it.
#[derive(Clone, Debug)]
pub struct Row {
    pub kind: String,
    pub json: String,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it holds records of the kind '{0}', which a newer lbaasd wrote")]
    UnknownKind(String),
    #[error("a record of the kind '{0}' is damaged: {1}")]
    Damaged(String, serde_json::Error),
    #[error("the record {0} is stored under the id {1}")]
    UnderAnotherId(Uuid, Uuid),
}

#[derive(Default)]
pub(super) struct Parser {
    /// A project's records share one copy of its id.
    projects: BTreeSet<ProjectId>,
}

pub(super) type Parsed = (Kind, Uuid, Arc<dyn AnyRecord>);

impl Parser {
    pub(super) fn parse_as<R: Stored>(&mut self, json: &str) -> serde_json::Result<Parsed> {
        let mut record: R = serde_json::from_str(json)?;
        record.upgrade();
        if let Some(common) = record.common_mut_if_owned() {
            match self.projects.get(&common.project_id) {
                Some(known) => common.project_id = known.clone(),
                None => _ = self.projects.insert(common.project_id.clone()),
            }
        }
        Ok((R::KIND, record.id().uuid(), Arc::new(record)))
    }
}

/// Takes rows one by one, so that their text is never all in memory. Several can work side by side, and then be joined.
#[derive(Default)]
pub struct Loader {
    tables: BTreeMap<Kind, UnsortedRows>,
    parser: Parser,
}

impl Loader {
    pub fn add(&mut self, kind: &str, json: &str) -> Result<(), LoadError> {
        let (kind, id, record) = self.parser.parse(kind, json)?;
        self.tables.entry(kind).or_default().add(id, record);
        Ok(())
    }

    pub fn append(&mut self, other: Self) {
        for (kind, rows) in other.tables {
            self.tables.entry(kind).or_default().append(rows);
        }
    }

    pub fn finish(self) -> Records {
        self.into_tables().map(UnsortedTable::sort).collect()
    }

    /// For a caller that sorts them side by side, and then collects them into [`Records`].
    pub fn into_tables(self) -> impl Iterator<Item = UnsortedTable> {
        self.tables.into_iter().map(|(kind, rows)| UnsortedTable { kind, rows })
    }
}

pub struct UnsortedTable {
    kind: Kind,
    rows: UnsortedRows,
}

pub struct SortedTable {
    pub(super) kind: Kind,
    pub(super) rows: Rows,
}

impl UnsortedTable {
    pub fn sort(self) -> SortedTable {
        SortedTable { kind: self.kind, rows: self.rows.into_rows() }
    }
}

impl Records {
    pub(super) fn kind_named(name: &str) -> Result<Kind, LoadError> {
        Self::KINDS.iter().copied().find(|kind| kind.0 == name).ok_or_else(|| LoadError::UnknownKind(name.into()))
    }

    pub fn load(rows: impl IntoIterator<Item = Row>) -> Result<Self, LoadError> {
        let mut loader = Loader::default();
        for Row { kind, json } in rows {
            loader.add(&kind, &json)?;
        }
        Ok(loader.finish())
    }
}
