//! Bringing a standby's [`Cache`] up to date. The server computes the checksums, so only changed records are sent.

use futures::TryStreamExt;
use lbaasd_core::state::{Cache, Checksum, Checksums, Missing, Records};
use tokio_postgres::types::Type;
use tokio_postgres::{Error, Row, RowStream};
use uuid::Uuid;

use super::session::Connection;

/// This is the hash of PostgreSQL's partitioning. It has 64 bits, and is several times quicker than `md5`.
const CHECKSUMS: &str = "SELECT kind, id, hashtextextended(json, $1) FROM lbaasd_records";
const RECORDS: &str = "SELECT json, hashtextextended(json, $1) FROM lbaasd_records WHERE kind = $2 AND id = ANY ($3)";
const IDS_IN_A_STATEMENT: usize = 20_000;

pub struct PostgresCache {
    cache: Cache,
    /// Nobody else knows it, so no tenant can choose two texts with one checksum.
    seed: i64,
    was_filled: bool,
}

impl PostgresCache {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { cache: Cache::default(), seed: getrandom::u64()?.cast_signed(), was_filled: false })
    }

    /// Until then it is quicker to load all the records, which every core takes part in.
    pub fn was_filled(&self) -> bool {
        self.was_filled
    }

    /// Returns how many records it then holds.
    pub async fn update(&mut self, session: &mut Connection) -> anyhow::Result<usize> {
        let missing = self.compare(session).await?;
        self.fetch(session, missing).await?;
        self.was_filled = true;
        Ok(self.cache.count())
    }

    /// Nobody may write meanwhile, since this takes several statements.
    pub async fn into_records(mut self, session: &mut Connection) -> anyhow::Result<Records> {
        self.update(session).await?;
        Ok(self.cache.into_records())
    }

    async fn compare(&mut self, session: &mut Connection) -> anyhow::Result<Missing> {
        let mut stored = Checksums::default();
        let add = |row: Row| {
            let id = Uuid::try_parse(row.try_get(1)?)?;
            Ok(stored.add(row.try_get(0)?, id, Checksum(row.try_get(2)?))?)
        };
        session.stream(CHECKSUMS, &[(&self.seed, Type::INT8)], |rows| take_each(rows, add)).await??;
        Ok(self.cache.compare_with(stored))
    }

    async fn fetch(&mut self, session: &mut Connection, missing: Missing) -> anyhow::Result<()> {
        for (kind, ids) in missing.batches(IDS_IN_A_STATEMENT) {
            let ids = Vec::from_iter(ids.iter().map(Uuid::to_string));
            let add = |row: Row| Ok(self.cache.add(kind, row.try_get(0)?, Checksum(row.try_get(1)?))?);
            let values = [(&self.seed as _, Type::INT8), (&kind.0 as _, Type::TEXT), (&ids as _, Type::TEXT_ARRAY)];
            session.stream(RECORDS, &values, |rows| take_each(rows, add)).await??;
        }
        Ok(())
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
    }
    Ok(Ok(()))
}
