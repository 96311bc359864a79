//! Folding SQLite's log into the database beside the commits. SQLite itself does it within one, for which a client then
//! waits ten times as long as usual. It still does so if this falls behind.

use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;
use tokio::sync::Mutex;

/// They take about a quarter of the pages at which SQLite steps in.
const AFTER_ROWS: usize = 64;

pub struct Checkpoints {
    connection: Arc<Mutex<Connection>>,
    rows_since_last: usize,
}

impl Checkpoints {
    /// The database must exist. It is not read until the first checkpoint.
    pub fn new(path: &Path) -> rusqlite::Result<Self> {
        Ok(Self { connection: Arc::new(Mutex::new(Connection::open(path)?)), rows_since_last: 0 })
    }

    pub fn after_commit(&mut self, rows: usize) {
        self.rows_since_last += rows;
        if self.rows_since_last >= AFTER_ROWS
            && let Ok(connection) = self.connection.clone().try_lock_owned()
        {
            self.rows_since_last = 0;
            tokio::task::spawn_blocking(move || {
                // The log keeps everything, and a commit would tell of a disk that is full or broken.
                if let Err(error) =
                    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(PASSIVE)")
                {
                    tracing::debug!("could not make a checkpoint: {error}");
                }
            });
        }
    }
}
