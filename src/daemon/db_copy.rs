//! `lbaasd db copy`.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use lbaasd_core::lease::{FencingToken, Lease, RENEW_AFTER, Swap, TAKE_OVER_AFTER};
use lbaasd_core::state::{Records, Row};
use tokio::time::{Instant, sleep};

use super::DATABASE_FILE;
use crate::io::real::keys::{random_holder, read_key};
use crate::io::real::state_dir::StateDir;
use crate::io::real::store::postgres::{DatabaseUrl, KeyPrint, Postgres};
use crate::io::real::store::sqlite::Database;
use crate::io::store::{LeaseStore, RawRow};

pub(super) const HELD: &str = "a running controller holds it: stop every controller first";

/// Copies every record into an empty store. Each end is a URL, a state folder or a SQLite file.
pub async fn copy_store(from: &str, to: &str) -> anyhow::Result<String> {
    let from = StoreLocation::parse(from, "source")?;
    let to = StoreLocation::parse(to, "target")?;
    ensure!(from.name() != to.name(), "the source and the target are the same");
    if let StoreLocation::File(file) = &from {
        ensure!(file.is_file(), "there is no database at {}", file.display());
    }
    let mut source = from.hold().await.with_context(|| format!("cannot copy from {}", from.name()))?;
    let copied = copy(&mut source, &to).await.with_context(|| format!("cannot copy {} to {}", from.name(), to.name()));
    let released = source.release().await;
    let count = copied?;
    released.with_context(|| format!("the copy may lack the latest changes of {}", from.name()))?;
    Ok(format!(
        "Copied {count} records from {} to {}, and read them back equal.\nThe key is not in the database: give every \
         controller the one that the source's had, with --key-file or as 'key' in its state folder.",
        from.name(),
        to.name()
    ))
}

async fn copy(source: &mut LockedStore, to: &StoreLocation) -> anyhow::Result<usize> {
    let rows = source.dump().await?;
    let print = source.key_print().await?;
    ensure!(!rows.is_empty(), "the source is empty");
    check_readable(&rows)?;
    let mut target = to.hold().await?;
    let filled = async {
        ensure!(target.dump().await?.is_empty(), "the target is not empty: name a new one");
        target.fill(&rows, print.as_deref()).await?;
        ensure!(target.dump().await? == rows, "the target reads back differently: do not use it");
        Ok(rows.len())
    };
    let filled = filled.await;
    let released = target.release().await;
    filled.and_then(|count| released.map(|()| count))
}

enum StoreLocation {
    File(PathBuf),
    Url(Box<DatabaseUrl>),
}

impl StoreLocation {
    fn parse(text: &str, role: &str) -> anyhow::Result<Self> {
        // A URL that is slightly wrong must not become a file that is named for its password.
        if text.contains(":/") || text.contains("password=") {
            return text.parse().map(|url| Self::Url(Box::new(url))).map_err(|rule| anyhow!("the {role} {rule}"));
        }
        let path = Path::new(text).canonicalize().or_else(|_| std::path::absolute(text))?;
        let is_folder = path.is_dir() || !path.exists() && path.extension().is_none();
        Ok(Self::File(if is_folder { path.join(DATABASE_FILE) } else { path }))
    }

    fn name(&self) -> String {
        match self {
            Self::File(file) => file.display().to_string(),
            Self::Url(url) => url.to_string(),
        }
    }

    async fn hold(&self) -> anyhow::Result<LockedStore> {
        match self {
            Self::File(file) => {
                let folder = file.parent().filter(|_| file.ends_with(DATABASE_FILE));
                let state = folder.map(|folder| StateDir::try_lock(folder)?.context(HELD)).transpose()?;
                Ok(LockedStore::Sqlite(Database::open(file)?, state))
            }
            Self::Url(url) => {
                let database = Postgres::new(url)?;
                let (fence, lease) = take_lease(&database).await?;
                Ok(LockedStore::Postgres(Box::new(database), fence, lease))
            }
        }
    }
}

/// A store that no controller writes to meanwhile, or not unnoticed.
enum LockedStore {
    Sqlite(Database, Option<StateDir>),
    Postgres(Box<Postgres>, FencingToken, Lease),
}

impl LockedStore {
    async fn dump(&mut self) -> anyhow::Result<Vec<RawRow>> {
        match self {
            Self::Sqlite(database, _) => Ok(database.dump()?),
            Self::Postgres(database, fence, _) => database.dump(*fence).await,
        }
    }

    async fn key_print(&mut self) -> anyhow::Result<Option<String>> {
        match self {
            Self::Sqlite(_, state) => {
                let file = state.as_ref().map(|state| state.join("key")).filter(|file| file.exists());
                file.map(|file| Ok(KeyPrint::new(&read_key(&file)?, &file).as_str().into())).transpose()
            }
            Self::Postgres(database, ..) => database.settle_key(None).await,
        }
    }

    async fn fill(&mut self, rows: &[RawRow], key_print: Option<&str>) -> anyhow::Result<()> {
        match self {
            Self::Sqlite(database, _) => Ok(database.fill(rows)?),
            Self::Postgres(database, fence, _) => {
                database.fill(*fence, rows).await?;
                database.settle_key(key_print).await.map(drop)
            }
        }
    }

    async fn release(self) -> anyhow::Result<()> {
        let Self::Postgres(database, _, from) = self else { return Ok(()) };
        release_lease(&database, from).await
    }
}

pub(super) fn check_readable(rows: &[RawRow]) -> anyhow::Result<Records> {
    Ok(Records::load(rows.iter().map(|[kind, _, json]| Row { kind: kind.clone(), json: json.clone() }))?)
}

/// Waits out the lease of a controller that has died, and refuses that of one that runs.
pub(super) async fn take_lease(database: &Postgres) -> anyhow::Result<(FencingToken, Lease)> {
    let mut lease = database.lease(None);
    let holder = random_holder()?;
    let from = lease.swap(None).await?.present;
    let seen_at = Instant::now();
    while from.holder.is_some() && seen_at.elapsed() < TAKE_OVER_AFTER {
        sleep(RENEW_AFTER).await;
        ensure!(lease.swap(None).await?.present == from, HELD);
    }
    let to = from.taken(holder, None);
    ensure!(lease.swap(Some(Swap { from, to: to.clone() })).await?.won, HELD);
    Ok((FencingToken { epoch: to.epoch, holder }, to))
}

pub(super) async fn release_lease(database: &Postgres, from: Lease) -> anyhow::Result<()> {
    let swapped = database.lease(None).swap(Some(Swap { to: from.released(), from })).await?;
    ensure!(swapped.won, "a controller started on it meanwhile");
    Ok(())
}
