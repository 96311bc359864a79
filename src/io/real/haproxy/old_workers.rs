//! Finding, reading and ending the processes that reloads have replaced.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use lbaasd_core::dataplane;
use lbaasd_core::dataplane::haproxy::{MemberUpdate, OldWorkers};
use lbaasd_core::model::ProcessKey;
use lbaasd_core::protocol::{Measurement, ProxySpec};
use lbaasd_core::time::Uptime;
use lbaasd_core::{from_json, to_json};
use tokio::sync::OnceCell;

use super::admin::Admin;
use super::full_logs::Followers;
use super::readings::{LatencyTable, Readings};
use crate::io::real::host::process::{Process, pid_files};
use crate::io::real::state_dir::{found, read_json, write_if_changed};

/// Beside the pid file. It exists while the last reload was for the size alone, and names the first process that had
/// today's configuration.
const RESIZED_FILE: &str = "resized.json";

/// The processes that ran when this agent first looked, by their pid file. One look serves all load balancers.
#[derive(Default)]
pub struct Inherited(OnceCell<BTreeMap<PathBuf, Vec<i32>>>);

impl Inherited {
    async fn started_with(&self, pid_file: &Path) -> anyhow::Result<Vec<Process>> {
        let look = async || {
            let mut all: BTreeMap<PathBuf, Vec<i32>> = BTreeMap::new();
            for (pid, pid_file) in tokio::task::spawn_blocking(pid_files).await?? {
                all.entry(pid_file).or_default().push(pid);
            }
            anyhow::Ok(all)
        };
        let mut processes = Vec::new();
        for pid in self.0.get_or_try_init(look).await?.get(pid_file).into_iter().flatten() {
            processes.extend(Process::open(*pid, pid_file)?);
        }
        Ok(processes)
    }
}

struct OldWorker {
    process: Process,
    /// A session that was opened before the reload is the only way left to read its counters.
    admin: Option<Admin>,
    followers: Option<Followers>,
}

impl OldWorker {
    fn is_running(&self) -> bool {
        self.process.is_running()
    }
}

#[derive(Default)]
pub struct RunningOldWorkers(OldWorkers<OldWorker>);

impl RunningOldWorkers {
    pub fn none() -> Self {
        Self(OldWorkers::none())
    }

    pub async fn adopt(
        &mut self,
        inherited: &Inherited,
        current: ProcessKey,
        pid_file: &Path,
        now: Uptime,
    ) -> anyhow::Result<()> {
        if !self.0.is_complete() {
            let found = inherited.started_with(pid_file).await?.into_iter();
            let found = found.map(|process| (process.key(), OldWorker { process, admin: None, followers: None }));
            let up_to_date_from = read_json(&pid_file.with_file_name(RESIZED_FILE), from_json).unwrap_or(current);
            self.0.adopt(found.collect(), current, up_to_date_from, now);
        }
        Ok(())
    }

    pub async fn add(
        &mut self,
        process: Process,
        admin: Option<Admin>,
        followers: Option<Followers>,
    ) -> anyhow::Result<()> {
        for excess in self.0.add(OldWorker { process, admin, followers }, OldWorker::is_running) {
            excess.process.kill().await?;
        }
        Ok(())
    }

    /// Those that a start has replaced after a crash, and that nothing else tells of.
    pub async fn add_unknown(&mut self, replaced: Vec<Process>) -> anyhow::Result<()> {
        for process in replaced {
            if self.0.iter().all(|known| known.process.key() != process.key()) {
                self.add(process, None, None).await?;
            }
        }
        Ok(())
    }

    /// The replaced process gets no deadline, also from an agent that starts later.
    pub fn note_resize(&self, replaced: ProcessKey, pid_file: &Path) -> anyhow::Result<()> {
        let file = pid_file.with_file_name(RESIZED_FILE);
        if file.try_exists()? { Ok(()) } else { write_if_changed(&file, to_json(&replaced)) }
    }

    pub fn start_deadlines(&mut self, pid_file: &Path, now: Uptime) -> anyhow::Result<()> {
        self.0.outdate_all(now);
        Ok(found(fs::remove_file(pid_file.with_file_name(RESIZED_FILE))).map(drop)?)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().next().is_none()
    }

    pub async fn kill_overdue(&self, now: Uptime) -> anyhow::Result<()> {
        for worker in self.0.overdue(now) {
            worker.process.kill().await?;
        }
        Ok(())
    }

    pub async fn measure(&mut self, into: &mut Measurement) {
        let active = |measurement: &Measurement| measurement.listeners.active.values().sum::<u64>();
        for worker in self.0.iter_mut() {
            let Some(mut admin) = worker.admin.take() else {
                // They keep the process alive too, and have had one more reading's time for its last lines.
                worker.followers = None;
                continue;
            };
            let Ok(readings) = Readings::ask(&mut admin, worker.process.key(), &LatencyTable::default()).await else {
                continue;
            };
            let before = active(into);
            readings.add_to(into, false);
            // The session keeps the process alive, so it ends with the last client.
            worker.admin = (active(into) > before).then_some(admin);
        }
        self.0.forget_ended(OldWorker::is_running);
    }

    /// A process without a session cannot be asked, but the kernel still lists its connections.
    pub async fn count_unasked(&self, spec: &ProxySpec, into: &mut Measurement) -> anyhow::Result<()> {
        let Some(worker) = self.0.iter().find(|worker| worker.admin.is_none()) else { return Ok(()) };
        let pid = worker.process.pid();
        // A file is missing when the process has just ended, or the kernel has no IPv6.
        let read = move |name| fs::read_to_string(format!("/proc/{pid}/net/{name}")).unwrap_or_default();
        let listing = tokio::task::spawn_blocking(move || read("tcp") + &read("tcp6")).await?;
        dataplane::haproxy::read_open_sockets(&listing, spec, into);
        Ok(())
    }

    /// These refuse commands that name a server, but not a session.
    pub async fn end_sessions(&mut self, update: &MemberUpdate, pid_file: &Path, now: Uptime) -> anyhow::Result<()> {
        // Its sessions cannot be ended one by one.
        if self.0.iter().any(|worker| worker.admin.is_none()) {
            self.start_deadlines(pid_file, now)?;
        }
        for admin in self.0.iter_mut().flat_map(|worker| &mut worker.admin) {
            // One may have ended by itself.
            for command in update.end_each_session(&admin.ask("show sess").await.unwrap_or_default()) {
                drop(admin.ask(&command).await);
            }
        }
        Ok(())
    }
}
