//! Bringing a standby's [`Cache`] up to date. The server computes the checksums, so only changed records are sent.

use std::sync::Arc;

use anyhow::ensure;
use futures::TryStreamExt;
use lbaasd_core::state::{Cache, Checksum, Checksums, Differences, Records};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio_postgres::types::Type;
use tokio_postgres::{Error, Row, RowStream};
use uuid::Uuid;

use super::session::Connection;

/// This is the hash of PostgreSQL's partitioning. It has 64 bits, and is several times quicker than `md5`.
const CHECKSUMS: &str = "SELECT kind, id, hashtextextended(json, $1) FROM lbaasd_records";
const RECORDS: &str =
    "SELECT id, json, hashtextextended(json, $1) FROM lbaasd_records WHERE kind = $2 AND id = ANY ($3)";
const IDS_IN_A_STATEMENT: usize = 20_000;

pub struct PostgresCache {
    /// Locked, since work on another thread goes on after its caller has been dropped.
    cache: Arc<Mutex<Cache>>,
    /// Nobody else knows it, so no tenant can choose two texts with one checksum.
    seed: i64,
}

impl PostgresCache {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { cache: Arc::default(), seed: getrandom::u64()?.cast_signed() })
    }

    /// Returns how many records it then holds.
    pub async fn update(&self, session: &mut Connection) -> anyhow::Result<usize> {
        let differences = self.compare(session).await?;
        self.apply(session, differences).await
    }

    /// Nobody may write meanwhile, since this takes several statements. It fails if a full load is the better way.
    pub async fn take_records(&self, session: &mut Connection) -> anyhow::Result<Records> {
        let differences = self.compare(session).await?;
        let (stored, missing) = (differences.count_stored(), differences.count_missing());
        ensure!(!differences.are_too_many(), "it differs from the database in too many records");
        // A row whose id was edited by hand may not be found by it.
        ensure!(self.apply(session, differences).await? == stored, "it lacks some records");
        tracing::info!("taking over from the cache, having read {missing} of {stored} records");
        Ok(self.cache.lock().await.records().clone())
    }

    async fn compare(&self, session: &mut Connection) -> anyhow::Result<Differences> {
        let mut stored = Checksums::default();
        let add = |row: Row| {
            let id = Uuid::try_parse(row.try_get(1)?)?;
            Ok(stored.add(row.try_get(0)?, id, Checksum(row.try_get(2)?))?)
        };
        session.stream(CHECKSUMS, &[(&self.seed, Type::INT8)], |rows| take_each(rows, add)).await??;
        self.on_another_thread(|cache| cache.compare_with(stored)).await
    }

    async fn apply(&self, session: &mut Connection, differences: Differences) -> anyhow::Result<usize> {
        let missing = self.on_another_thread(|cache| cache.drop_outdated(differences)).await?;
        let mut cache = self.cache.lock().await;
        for (kind, ids) in missing.batches(IDS_IN_A_STATEMENT) {
            let ids = Vec::from_iter(ids.iter().map(Uuid::to_string));
            let add = |row: Row| {
                let id = Uuid::try_parse(row.try_get(0)?)?;
                Ok(cache.add(kind, id, row.try_get(1)?, Checksum(row.try_get(2)?))?)
            };
            let values = [(&self.seed as _, Type::INT8), (&kind.0 as _, Type::TEXT), (&ids as _, Type::TEXT_ARRAY)];
            session.stream(RECORDS, &values, |rows| take_each(rows, add)).await??;
        }
        Ok(cache.count())
    }

    /// Going through all the records can take seconds, in which the lease must still be renewed.
    async fn on_another_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Cache) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let mut cache = self.cache.clone().lock_owned().await;
        Ok(spawn_blocking(move || work(&mut cache)).await?)
    }
}

/// The outer error is the database's, and the inner one a row's.
async fn take_each(
    rows: RowStream,
    mut take: impl FnMut(Row) -> anyhow::Result<()>,
) -> Result<anyhow::Result<()>, Error> {
    let mut rows = std::pin::pin!(rows);
    while let Some(row) = rows.try_next().await? {
        if let Err(error) = take(row) {
            return Ok(Err(error));
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(Ok(()))
}
