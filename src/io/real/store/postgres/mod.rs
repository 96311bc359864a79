//! The store that several controllers share: one table of records, and the lease that fences it.

mod cache;
mod hosts;
mod lease;
mod loading;
mod session;
mod url;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
pub use lease::PostgresLease;
use tokio_postgres::types::Type;
pub use url::DatabaseUrl;

use self::cache::PostgresCache;
use self::session::{Connection, PostgresError, Server};
use super::sqlite::check_format;
use crate::io::real::keys::derive_secret;
use crate::io::store::{CommitError, RawRow, Store};
use lbaasd_core::lease::FencingToken;
use lbaasd_core::state::{Change, Records};

const COMMIT_LIMIT: Duration = Duration::from_secs(15);
/// For all the records at once.
const BULK_LIMIT: Duration = Duration::from_secs(300);

/// One message, and so one transaction. The lock, whose number is "lbsd", lets first starts take turns.
///
/// The lease's unique columns are its fence. A commit locks only those, so it holds up a takeover and no renewal.
const SCHEMA: &str = "
    SELECT pg_advisory_xact_lock(1818391396);
    CREATE TABLE IF NOT EXISTS lbaasd_records (
        kind text COLLATE \"C\", id text COLLATE \"C\", json text NOT NULL, PRIMARY KEY (kind, id));
    CREATE TABLE IF NOT EXISTS lbaasd_lease (
        one boolean PRIMARY KEY CHECK (one), epoch bigint NOT NULL, beat bigint NOT NULL, holder bigint, address text,
        UNIQUE (epoch, holder));
    CREATE TABLE IF NOT EXISTS lbaasd_store (one boolean PRIMARY KEY CHECK (one), format integer NOT NULL, key text);
    INSERT INTO lbaasd_lease VALUES (true, 0, 0) ON CONFLICT DO NOTHING;
    INSERT INTO lbaasd_store VALUES (true, 1) ON CONFLICT DO NOTHING";

const COMMIT: &str = "
    WITH fence AS (SELECT FROM lbaasd_lease WHERE epoch = $1 AND holder = $2 FOR KEY SHARE),
    changes AS (SELECT * FROM unnest($3, $4, $5) AS change (kind, id, json) WHERE EXISTS (SELECT FROM fence)),
    deleted AS (
        DELETE FROM lbaasd_records AS record USING changes
        WHERE changes.json IS NULL AND (record.kind, record.id) = (changes.kind, changes.id)),
    put AS (
        INSERT INTO lbaasd_records SELECT * FROM changes WHERE json IS NOT NULL
        ON CONFLICT (kind, id) DO UPDATE SET json = excluded.json)
    SELECT FROM fence";

/// What a database knows the controllers' key by. It tells nothing of the key.
#[derive(Clone)]
pub struct KeyPrint {
    print: String,
    file: PathBuf,
}

impl KeyPrint {
    pub fn new(key: &str, file: &Path) -> Self {
        Self { print: derive_secret(key, "lbaasd key fingerprint"), file: file.into() }
    }

    pub fn as_str(&self) -> &str {
        &self.print
    }
}

/// A database. Nothing is connected until it is used, and the first use makes the tables.
#[derive(Clone)]
pub struct Postgres(Server);

impl Postgres {
    pub fn new(url: &DatabaseUrl) -> anyhow::Result<Self> {
        Server::new(url).map(Self)
    }

    pub fn store(&self) -> PostgresStore {
        PostgresStore { session: self.0.session(COMMIT_LIMIT), fence: None, cache: None }
    }

    /// With a key, it refuses a database that is under another.
    pub fn lease(&self, key: Option<KeyPrint>) -> PostgresLease {
        PostgresLease::new(&self.0, key)
    }

    /// Records this fingerprint unless there is one. Returns the one that counts.
    pub async fn settle_key(&self, print: Option<&str>) -> anyhow::Result<Option<String>> {
        let sql = "UPDATE lbaasd_store SET key = coalesce(key, $1) RETURNING key";
        let rows = self.0.session(COMMIT_LIMIT).run(sql, &[(&print, Type::TEXT)]).await?;
        Ok(rows.first().context("the table lbaasd_store is empty")?.try_get(0)?)
    }

    pub async fn dump(&self, fence: FencingToken) -> anyhow::Result<Vec<RawRow>> {
        read(&mut self.session_under(fence).await?).await
    }

    /// For reading all the records, once it is known that the lease is held and that this release can read them.
    async fn session_under(&self, fence: FencingToken) -> anyhow::Result<Connection> {
        let mut session = self.0.session(BULK_LIMIT);
        let sql = "SELECT format FROM lbaasd_store, lbaasd_lease WHERE epoch = $1 AND holder = $2";
        let held = session.run(sql, &[(&fence.epoch, Type::INT8), (&fence.holder, Type::INT8)]).await?;
        check_format(held.first().context("the lease was lost")?.try_get::<_, i32>(0)?.unsigned_abs())?;
        Ok(session)
    }

    /// The records at one moment, whoever holds the lease.
    pub async fn peek(&self) -> anyhow::Result<Vec<RawRow>> {
        let mut session = self.0.session(BULK_LIMIT);
        let store = session.run("SELECT format FROM lbaasd_store", &[]).await?;
        check_format(store.first().context("the table lbaasd_store is empty")?.try_get::<_, i32>(0)?.unsigned_abs())?;
        read(&mut session).await
    }

    /// Puts `new` in the place of `old` in one step, and then records the key that they are under.
    pub async fn replace(
        &self,
        fence: FencingToken,
        old: &[RawRow],
        new: &[RawRow],
        print: &str,
    ) -> anyhow::Result<()> {
        let mut last: BTreeMap<_, _> = old.iter().map(|[kind, id, _]| ((kind.as_str(), id.as_str()), None)).collect();
        last.extend(new.iter().map(|[kind, id, json]| ((kind.as_str(), id.as_str()), Some(json.as_str()))));
        let mut session = self.0.session(BULK_LIMIT);
        write(&mut session, fence, last.into_iter().map(|((kind, id), json)| (kind, id, json)).collect()).await?;
        session.run("UPDATE lbaasd_store SET key = $1", &[(&print, Type::TEXT)]).await?;
        Ok(())
    }

    pub async fn fill(&self, fence: FencingToken, rows: &[RawRow]) -> anyhow::Result<()> {
        let rows = rows.iter().map(|[kind, id, json]| (kind.as_str(), id.as_str(), Some(json.as_str())));
        Ok(write(&mut self.0.session(BULK_LIMIT), fence, rows.collect()).await?)
    }
}

pub struct PostgresStore {
    session: Connection,
    fence: Option<FencingToken>,
    cache: Option<PostgresCache>,
}

impl Store for PostgresStore {
    async fn load(&mut self, fence: Option<FencingToken>) -> anyhow::Result<Records> {
        // The connection of an earlier term may have died without a word.
        let database = Postgres(self.session.server.clone());
        *self = Self { fence, cache: self.cache.take(), ..database.store() };
        let fence = fence.context("a shared store is read only under its lease")?;
        let mut session = database.session_under(fence).await?;
        if let Some(cache) = self.cache.take() {
            let cached = cache.take_records(&mut session).await;
            // Freeing millions of records takes a while.
            tokio::task::spawn_blocking(|| drop(cache));
            match cached {
                Ok(records) => return Ok(records),
                Err(error) => tracing::warn!("reading all the records, as the cache cannot be used: {error:#}"),
            }
        }
        loading::load(&mut session).await
    }

    async fn update_cache(&mut self) -> anyhow::Result<usize> {
        let cache = match &mut self.cache {
            Some(cache) => cache,
            none => none.insert(PostgresCache::new()?),
        };
        cache.update(&mut self.session.server.session(BULK_LIMIT)).await
    }

    async fn commit(&mut self, changes: Vec<Change>) -> Result<(), CommitError> {
        // One statement may touch a row only once.
        let last: BTreeMap<_, _> =
            changes.into_iter().map(|change| ((change.kind.0, change.id.to_string()), change.json)).collect();
        let rows = last.iter().map(|((kind, id), json)| (*kind, id.as_str(), json.as_deref())).collect();
        write(&mut self.session, self.fence.ok_or(CommitError::Deposed)?, rows).await
    }
}

/// One statement, and so one moment.
async fn read(session: &mut Connection) -> anyhow::Result<Vec<RawRow>> {
    let rows = session.run("SELECT kind, id, json FROM lbaasd_records ORDER BY kind, id", &[]).await?;
    rows.iter().map(|row| Ok([row.try_get(0)?, row.try_get(1)?, row.try_get(2)?])).collect()
}

async fn write(
    session: &mut Connection,
    fence: FencingToken,
    rows: Vec<(&str, &str, Option<&str>)>,
) -> Result<(), CommitError> {
    let (kinds, ids, jsons): (Vec<_>, Vec<_>, Vec<_>) = rows.into_iter().collect();
    let number = || Type::INT8;
    let texts = || Type::TEXT_ARRAY;
    let written = session
        .run(
            COMMIT,
            &[
                (&fence.epoch, number()),
                (&fence.holder, number()),
                (&kinds, texts()),
                (&ids, texts()),
                (&jsons, texts()),
            ],
        )
        .await;
    match written {
        Ok(fences) if fences.is_empty() => Err(CommitError::Deposed),
        Ok(_) => Ok(()),
        Err(PostgresError::Rejected(reason) | PostgresError::Failed(reason)) => Err(CommitError::Failed(reason)),
        Err(PostgresError::Unknown(reason)) => Err(CommitError::Unknown(reason)),
    }
}

/// Whether this controller may use the database at all.
fn check_fit(row: &tokio_postgres::Row, key: Option<&KeyPrint>) -> anyhow::Result<()> {
    check_format(row.try_get::<_, i32>("format")?.unsigned_abs())?;
    let encoding: &str = row.try_get("encoding")?;
    ensure!(["UTF8", "SQL_ASCII"].contains(&encoding), "its encoding is {encoding}: create it with UTF8");
    if let (Some(key), Some(recorded)) = (key, row.try_get::<_, Option<&str>>("key")?) {
        ensure!(
            key.print == recorded,
            "{} is not the key that its controllers share: name a copy of theirs with --key-file",
            key.file.display()
        );
    }
    Ok(())
}
