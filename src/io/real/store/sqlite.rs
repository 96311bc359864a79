//! The default store: one SQLite table, one row a record.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{anyhow, bail, ensure};
use lbaasd_core::format;
use lbaasd_core::lease::FencingToken;
use lbaasd_core::state::{Change, LoadError, Loader, Records};
use nix::sys::statvfs::statvfs;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::checkpoints::Checkpoints;
use super::wal::damage_in;
use crate::io::real::state_dir::{draft_of, found, private_file, remove_files, sync_parent};
use crate::io::store::{CommitError, RawRow, Store};

/// Raised when an older release would misread the records.
pub const FORMAT_VERSION: u32 = 1;
/// "lbsd"
const APPLICATION_ID: u32 = 0x6c62_7364;
const RESTORE: &str = "put a backup in its place with `lbaasd restore`";
/// Closing would fold the log into the database, and so change one that is being refused.
const KEEP_THE_LOG: DbConfig = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;

/// Both stores hold the same records, so they share the number.
pub fn check_format(version: u32) -> anyhow::Result<()> {
    Ok(format::check_within(version, FORMAT_VERSION)?)
}

/// The SQL itself. It blocks, which suits the simulation; [`SqliteStore`] gives it a thread.
pub struct Database(pub(crate) Connection);

impl Database {
    /// Makes it if there is none. One that is refused is left as it was.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let has_log = check_files(path)?;
            if !path.try_exists()? {
                create(path)?;
            }
            let connection = Connection::open(path)?;
            connection.set_db_config(KEEP_THE_LOG, has_log)?;
            Self::new(connection)
        };
        open().map_err(|error| explain(error, path))
    }

    pub fn new(connection: Connection) -> anyhow::Result<Self> {
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        let application = pragma("application_id")?;
        let version = pragma("user_version")?;
        let schema = pragma("schema_version")?;
        if application != APPLICATION_ID && schema != 0 {
            bail!("it is another program's database");
        }
        check_format(version)?;
        // Reading the records would miss a damaged index, which every later write needs.
        let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", "it is damaged ({}): {RESTORE}", verdict.lines().last().unwrap_or_default());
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
        let mut loader = Loader::default();
        let mut select = self.0.prepare_cached("SELECT kind, json FROM records")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            loader.add(&row.get::<_, String>(0)?, &row.get::<_, String>(1)?)?;
        }
        Ok(loader.finish())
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
    let kind = change.kind.0;
    let id = change.id.to_string();
    match &change.json {
        Some(json) => connection.prepare_cached(PUT)?.execute((kind, id, json))?,
        None => connection.prepare_cached(DELETE)?.execute((kind, id))?,
    };
    Ok(())
}

/// Finds what SQLite would take for an empty or an older database. Returns whether there is a log.
fn check_files(path: &Path) -> anyhow::Result<bool> {
    let [_, log_file, _] = files_of(path);
    let read_log = || found(fs::read(&log_file)).map(Option::unwrap_or_default);
    let log = read_log()?;
    let shown = log_file.file_name().unwrap_or_default().display();
    match found(path.metadata())?.map(|metadata| metadata.len()) {
        Some(0) => bail!("it is damaged (it is empty): {RESTORE}"),
        None if !log.is_empty() => bail!("only its log is there: put it back, or to begin anew delete {shown}"),
        _ => {}
    }
    // A log that a controller is writing may look damaged, but not twice in one place.
    if let Some(offset) = damage_in(&log)
        && damage_in(&read_log()?) == Some(offset)
    {
        bail!("it is damaged (at byte {offset} of its log): {RESTORE}, or delete {shown} and lose the latest changes");
    }
    Ok(!log.is_empty())
}

/// It is whole before it takes its name, so an empty one is always a damaged one.
fn create(path: &Path) -> anyhow::Result<()> {
    let draft = draft_of(path);
    remove_files(&files_of(&draft))?;
    // SQLite gives its log the mode of the database, so both are the owner's alone.
    private_file().open(&draft)?;
    Database::new(Connection::open(&draft)?)?.0.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    fs::rename(&draft, path)?;
    Ok(sync_parent(path)?)
}

/// The database, its log and the log's index.
pub fn files_of(database: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|ending| {
        let mut name = database.as_os_str().to_owned();
        name.push(ending);
        name.into()
    })
}

/// Adds what to do, which SQLite's own words do not say.
fn explain(error: anyhow::Error, path: &Path) -> anyhow::Error {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    let is_full = || path.parent().and_then(|folder| statvfs(folder).ok()).is_some_and(|it| it.blocks_available() == 0);
    let words = match code {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => format!("it is damaged ({error}): {RESTORE}"),
        Some(_) if is_full() => format!("its disk is full ({error}): make room"),
        _ if matches!(error.downcast_ref(), Some(LoadError::Damaged(..))) => format!("{error}: {RESTORE}"),
        _ => format!("{error:#}"),
    };
    anyhow!("cannot open the database {}: {words}", path.display())
}

pub struct SqliteStore {
    database: Arc<Mutex<Database>>,
    path: PathBuf,
    inode: u64,
    checkpoints: Checkpoints,
}

impl SqliteStore {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let database = Arc::new(Mutex::new(Database::open(path)?));
        Ok(Self { database, path: path.into(), inode: path.metadata()?.ino(), checkpoints: Checkpoints::new(path)? })
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> T + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        let database = self.database.clone();
        tokio::task::spawn_blocking(move || work(&mut database.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

impl Store for SqliteStore {
    async fn load(&mut self, _: Option<FencingToken>) -> anyhow::Result<Records> {
        let load = |database: &mut Database| {
            let records = database.load()?;
            database.0.set_db_config(KEEP_THE_LOG, false)?;
            Ok(records)
        };
        self.spawn(load).await?.map_err(|error| explain(error, &self.path))
    }

    async fn commit(&mut self, changes: Vec<Change>) -> Result<(), CommitError> {
        let path = self.path.clone();
        let inode = self.inode;
        let rows = changes.len();
        let commit = move |database: &mut Database| match path.metadata() {
            Ok(present) if present.ino() == inode => database.commit(&changes),
            // SQLite would go on writing to a file that no restart finds.
            _ => Err(CommitError::Failed(format!("{} has been moved or deleted: put it back", path.display()))),
        };
        let result = self.spawn(commit).await;
        result.unwrap_or_else(|error| Err(CommitError::Unknown(error.to_string())))?;
        self.checkpoints.after_commit(rows);
        Ok(())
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
    fn a_log_that_is_torn_or_reused_passes_and_one_with_damage_before_its_last_commit_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let [path, log_file, _] = files_of(&folder.path().join("db"));
        let mut database = Database::open(&path).unwrap();
        let mut commit = |ids: std::ops::Range<u32>| {
            for id in ids {
                database.fill(&[["kind".into(), id.to_string(), "{}".into()]]).unwrap();
            }
            let log = fs::read(&log_file).unwrap();
            database.0.execute_batch("PRAGMA wal_checkpoint(RESTART)").unwrap();
            log
        };
        let log = commit(0..6);
        let reused = commit(6..7);
        assert_eq!((reused.len(), damage_in(&reused)), (log.len(), None));
        let last_commit = log.len() - (log.len() - 32) / 6;
        for at in (0..32).chain((32..log.len()).step_by(1001)) {
            let mut flipped = log.clone();
            flipped[at] ^= 1;
            assert_eq!((damage_in(&flipped).is_some(), damage_in(&log[..at])), (at < last_commit, None), "{at}");
        }
    }

    #[test]
    fn another_programs_database_is_refused() {
        assert_eq!(opening("CREATE TABLE notes (text)"), "it is another program's database");
    }
}
