//! The default store: one SQLite table, one row a record.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, bail};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::core::lease::Fence;
use crate::core::state::{Change, Records, Row};
use crate::io::store::{CommitError, RawRow, Store};

/// Raised when an older release would misread the records.
pub const FORMAT_VERSION: u32 = 1;
/// "lbsd"
const APPLICATION_ID: u32 = 0x6c62_7364;

/// Both stores hold the same records, so they share the number.
pub fn check_format(version: u32) -> anyhow::Result<()> {
    if version > FORMAT_VERSION {
        bail!("it has format {version}, and this lbaasd reads up to format {FORMAT_VERSION}: run a newer lbaasd");
    }
    Ok(())
}

/// The SQL itself. It blocks, which suits the simulation; [`SqliteStore`] gives it a thread.
pub struct Database(pub(crate) Connection);

impl Database {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            // SQLite gives its log the mode of the database, so both are the owner's alone.
            super::state_dir::private_file().truncate(false).open(path)?;
            Self::new(Connection::open(path)?)
        };
        open().with_context(|| format!("cannot open the database {}", path.display()))
    }

    pub fn new(connection: Connection) -> anyhow::Result<Self> {
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        let (application, version, schema) =
            (pragma("application_id")?, pragma("user_version")?, pragma("schema_version")?);
        if application != APPLICATION_ID && schema != 0 {
            bail!("it is another program's database");
        }
        check_format(version)?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        if version == 0 {
            connection.execute_batch(&format!(
                "BEGIN;
                 CREATE TABLE records (kind TEXT NOT NULL, id TEXT NOT NULL, json TEXT NOT NULL, PRIMARY KEY (kind, id)) STRICT;
                 PRAGMA application_id = {APPLICATION_ID};
                 PRAGMA user_version = {FORMAT_VERSION};
                 COMMIT;"
            ))?;
        }
        Ok(Self(connection))
    }

    pub fn rows(&self) -> rusqlite::Result<Vec<Row>> {
        let mut select = self.0.prepare_cached("SELECT kind, json FROM records")?;
        select.query_map([], |row| Ok(Row { kind: row.get(0)?, json: row.get(1)? }))?.collect()
    }

    pub fn dump(&self) -> rusqlite::Result<Vec<RawRow>> {
        let mut select = self.0.prepare("SELECT kind, id, json FROM records ORDER BY kind, id")?;
        select.query_map([], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?.collect()
    }

    pub fn fill(&mut self, rows: &[RawRow]) -> rusqlite::Result<()> {
        let transaction = self.0.transaction()?;
        for row in rows {
            transaction.prepare_cached("INSERT INTO records VALUES (?1, ?2, ?3)")?.execute(row.each_ref())?;
        }
        transaction.commit()
    }

    pub fn load(&self) -> anyhow::Result<Records> {
        Ok(Records::load(self.rows()?)?)
    }

    pub fn commit(&mut self, changes: &[Change]) -> Result<(), CommitError> {
        let failed = |error: rusqlite::Error| CommitError::Failed(error.to_string());
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failed)?;
        changes.iter().try_for_each(|change| write(&transaction, change)).map_err(failed)?;
        transaction.commit().map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::DatabaseBusy | ErrorCode::ReadOnly) => failed(error),
            // After a failed sync the commit record may or may not be in the log.
            _ => CommitError::Unknown(error.to_string()),
        })
    }
}

fn write(connection: &Connection, change: &Change) -> rusqlite::Result<()> {
    const PUT: &str = "INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET json = ?3";
    const DELETE: &str = "DELETE FROM records WHERE kind = ?1 AND id = ?2";
    let (kind, id) = (change.kind.0, change.id.to_string());
    match &change.json {
        Some(json) => connection.prepare_cached(PUT)?.execute((kind, id, json))?,
        None => connection.prepare_cached(DELETE)?.execute((kind, id))?,
    };
    Ok(())
}

pub struct SqliteStore(Arc<Mutex<Database>>);

impl SqliteStore {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let database = Database::open(path)?;
        Ok(Self(Arc::new(Mutex::new(database))))
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> T + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        let database = self.0.clone();
        tokio::task::spawn_blocking(move || work(&mut database.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

impl Store for SqliteStore {
    async fn load(&mut self, _: Option<Fence>) -> anyhow::Result<Records> {
        self.spawn(|database| database.load()).await?
    }

    async fn commit(&mut self, changes: Vec<Change>) -> Result<(), CommitError> {
        let result = self.spawn(move |database| database.commit(&changes)).await;
        result.unwrap_or_else(|error| Err(CommitError::Unknown(error.to_string())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opening(sql: &str) -> String {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(sql).unwrap();
        Database::new(connection).err().unwrap().to_string()
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let message = opening(&format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 99"));
        assert!(message.contains("format 99"), "{message}");
    }

    #[test]
    fn another_programs_database_is_refused() {
        assert_eq!(opening("CREATE TABLE notes (text)"), "it is another program's database");
    }
}
