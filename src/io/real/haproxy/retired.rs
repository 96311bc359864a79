//! Processes that a reload has replaced, and that are finishing their connections.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lbaasd_core::dataplane;
use lbaasd_core::dataplane::haproxy::MemberUpdate;
use lbaasd_core::dataplane::haproxy::confinement::MOST_RETIRED;
use lbaasd_core::model::ProcessKey;
use lbaasd_core::protocol::{Measurement, ProxySpec};
use tokio::sync::OnceCell;

use super::admin::Admin;
use super::session::SHOW_STATISTICS;
use crate::io::real::host::process::{Process, pid_files};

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

#[derive(Default)]
pub struct Retired {
    /// Oldest first. A session that was opened before the reload is the only way left to read one's counters.
    processes: Vec<(Process, Option<Admin>)>,
    /// Those that an earlier agent replaced have been looked for.
    pub is_complete: bool,
}

impl Retired {
    /// Takes over those that an earlier agent replaced, which are all that are older than `current`.
    pub async fn adopt(&mut self, inherited: &Inherited, current: ProcessKey, pid_file: &Path) -> anyhow::Result<()> {
        if !self.is_complete {
            let mut earlier = inherited.started_with(pid_file).await?;
            earlier.retain(|process| process.key() < current);
            earlier.sort_by_key(Process::key);
            self.processes = earlier.into_iter().map(|process| (process, None)).collect();
            self.is_complete = true;
        }
        Ok(())
    }

    pub async fn add(&mut self, replaced: Process, admin: Option<Admin>) -> anyhow::Result<()> {
        self.processes.push((replaced, admin));
        self.processes.retain(|(process, _)| process.is_running());
        while self.processes.len() > MOST_RETIRED {
            self.processes.remove(0).0.kill().await?;
        }
        Ok(())
    }

    pub async fn measure(&mut self, into: &mut Measurement) {
        let active = |measurement: &Measurement| measurement.listeners.active.values().sum::<u64>();
        for (process, session) in &mut self.processes {
            let Some(mut admin) = session.take() else { continue };
            let Ok(csv) = admin.ask(SHOW_STATISTICS).await else { continue };
            let before = active(into);
            dataplane::haproxy::read_statistics(&csv, process.key(), false, into);
            // The session keeps the process alive, so it ends with the last client.
            *session = (active(into) > before).then_some(admin);
        }
        self.processes.retain(|(process, _)| process.is_running());
    }

    /// A process without a session cannot be asked, but the kernel still lists its connections.
    pub async fn count_unasked(&self, spec: &ProxySpec, into: &mut Measurement) -> anyhow::Result<()> {
        let Some((process, _)) = self.processes.iter().find(|(_, session)| session.is_none()) else { return Ok(()) };
        let pid = process.pid();
        // A file is missing when the process has just ended, or the kernel has no IPv6.
        let read = move |name| std::fs::read_to_string(format!("/proc/{pid}/net/{name}")).unwrap_or_default();
        let listing = tokio::task::spawn_blocking(move || read("tcp") + &read("tcp6")).await?;
        dataplane::haproxy::read_open_sockets(&listing, spec, into);
        Ok(())
    }

    /// These refuse commands that name a server, but not a session.
    pub async fn end_sessions(&mut self, update: &MemberUpdate) {
        for admin in self.processes.iter_mut().flat_map(|(_, admin)| admin) {
            // One may have ended by itself.
            for command in update.end_each_session(&admin.ask("show sess").await.unwrap_or_default()) {
                drop(admin.ask(&command).await);
            }
        }
    }
}
