//! The controller's store: the real SQLite code, in memory, behind a disk that misbehaves.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Context, ensure};
use lbaasd_core::lease::FencingToken;
use lbaasd_core::model::{Drain, LoadBalancer, Record};
use lbaasd_core::state::{Cache, Change, Checksum, Checksums, Records};
use rusqlite::Connection;

use super::lease::{Delayed, Sharing, TIMEOUT, Ticket};
use super::process::Process;
use crate::io::real::store::sqlite::Database;
use crate::io::sim::Shared;
use crate::io::sim::situations::{Situation, reach, reach_if};
use crate::io::store::{CommitError, Store};

pub type Backup = Vec<[String; 3]>;

pub struct Disk {
    pub database: Database,
    /// Goes up with every attempt to write, so that checks know when to look.
    pub activity: u64,
    pub sharing: Sharing,
}

impl Disk {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { database: Database::new(Connection::open_in_memory()?)?, activity: 0, sharing: Sharing::default() })
    }

    pub fn records(&self) -> anyhow::Result<Records> {
        self.database.load()
    }

    fn update(&self, cache: &mut Cache) -> anyhow::Result<()> {
        let checksum = |json: &str| Checksum(BuildHasherDefault::<DefaultHasher>::new().hash_one(json).cast_signed());
        let mut stored = Checksums::default();
        for [kind, id, json] in self.backup()? {
            stored.add(&kind, id.parse()?, checksum(&json))?;
        }
        let mut select = self.database.0.prepare("SELECT json FROM records WHERE kind = ? AND id = ?")?;
        let differences = cache.compare_with(stored);
        for (kind, ids) in cache.drop_outdated(differences).batches(usize::MAX) {
            for id in ids {
                let json: String = select.query_one((kind.0, id.to_string()), |row| row.get(0))?;
                cache.add(kind, *id, &json, checksum(&json))?;
            }
        }
        Ok(())
    }

    pub fn commit(&mut self, ticket: Ticket, changes: &[Change]) -> Result<(), CommitError> {
        self.sharing.admit_commit(ticket)?;
        self.database.commit(changes)
    }

    pub fn backup(&self) -> rusqlite::Result<Backup> {
        let mut select = self.database.0.prepare("SELECT kind, id, json FROM records")?;
        select.query_map([], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?.collect()
    }

    pub fn restore(&mut self, backup: &Backup) -> anyhow::Result<()> {
        self.database = Self::new()?.database;
        self.sharing.forget_delayed();
        Ok(self.database.fill(backup)?)
    }

    /// On a full disk a write succeeds only if it fits in the pages that the database has.
    pub fn set_full(&self, full: bool) -> rusqlite::Result<()> {
        // SQLite raises a limit of one to the present size.
        self.database.0.pragma_update(None, "max_page_count", if full { 1 } else { 1 << 30 })
    }

    pub fn set_read_only(&self, read_only: bool) -> rusqlite::Result<()> {
        self.database.0.pragma_update(None, "query_only", read_only)
    }
}

pub struct FaultyStore {
    pub disk: Shared<Disk>,
    pub process: Process,
    ticket: Ticket,
    cache: Option<Cache>,
}

impl FaultyStore {
    pub fn new(disk: Shared<Disk>, process: Process) -> Self {
        Self { disk, process, ticket: Ticket::default(), cache: None }
    }
}

impl Store for FaultyStore {
    async fn load(&mut self, fence: Option<FencingToken>) -> anyhow::Result<Records> {
        self.process.take_time().await;
        ensure!(!self.process.strikes(|rates| rates.commit_fails), "simulated read error");
        let mut disk = self.disk.lock();
        ensure!(!disk.sharing.is_down && !self.process.is_cut_off(), "simulated outage");
        self.ticket = disk.sharing.admit_load(fence).context("the lease was lost")?;
        let Some(mut cache) = self.cache.take() else { return disk.records() };
        reach(Situation::TookOverFromACache);
        disk.update(&mut cache)?;
        Ok(cache.records().clone())
    }

    async fn update_cache(&mut self) -> anyhow::Result<usize> {
        let disk = self.disk.lock();
        ensure!(!disk.sharing.is_down && !self.process.is_cut_off(), "simulated outage");
        let cache = self.cache.get_or_insert_default();
        disk.update(cache)?;
        Ok(cache.count())
    }

    async fn commit(&mut self, changes: Vec<Change>) -> Result<(), CommitError> {
        let process = &self.process;
        process.take_time().await;
        self.disk.lock().activity += 1;
        if self.disk.lock().sharing.is_down {
            return Err(CommitError::Failed("simulated outage".into()));
        }
        if process.is_cut_off() {
            self.disk.lock().sharing.delay(Delayed::Commit(self.ticket, changes));
            tokio::time::sleep(TIMEOUT).await;
            return Err(CommitError::Unknown("simulated timeout".into()));
        }
        if process.strikes(|rates| rates.commit_fails) {
            reach(Situation::CommitFailed);
            return Err(CommitError::Failed("simulated write error".into()));
        }
        let crashes = process.strikes(|rates| rates.controller_crashes);
        let unknown = process.strikes(|rates| rates.commit_unknown);
        let written = !(crashes || unknown) || process.toss();
        if written {
            let result = self.disk.lock().commit(self.ticket, &changes);
            reach_if(result.as_ref().is_err_and(|error| error.to_string().contains("full")), Situation::DiskFull);
            result?;
            reach_if(
                changes.iter().any(|change| change.kind == Drain::KIND && change.json.is_none()),
                Situation::MemberDrained,
            );
        }
        if crashes {
            let has_news = changes.iter().any(|change| change.kind == LoadBalancer::KIND);
            reach_if(
                has_news,
                if written { Situation::CrashBetweenCommitAndSend } else { Situation::CrashBeforeCommit },
            );
            return process.die().await;
        }
        reach_if(unknown, Situation::CommitOutcomeUnknown);
        if unknown { Err(CommitError::Unknown("simulated failed sync".into())) } else { Ok(()) }
    }
}
