//! Processes that a reload has replaced, and that are finishing their connections.

use std::path::Path;

use super::admin::Admin;
use super::session::SHOW_STATISTICS;
use crate::core::confinement::MOST_RETIRED;
use crate::core::protocol::Measurement;
use crate::core::render::{self, Tune};
use crate::io::real::process::Process;

#[derive(Default)]
pub struct Retired {
    /// Oldest first. A session that was opened before the reload is the only way left to read one's counters.
    processes: Vec<(Process, Option<Admin>)>,
    /// Those that an earlier agent replaced have been looked for.
    pub is_complete: bool,
}

impl Retired {
    pub async fn add(&mut self, replaced: Process, admin: Option<Admin>, pid_file: &Path) -> anyhow::Result<()> {
        if !std::mem::replace(&mut self.is_complete, true) {
            let mut earlier = Process::all(pid_file).await?;
            earlier.retain(|process| process.key() < replaced.key());
            earlier.sort_by_key(Process::key);
            self.processes = earlier.into_iter().map(|process| (process, None)).collect();
        }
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
            render::read_statistics(&csv, process.key(), false, into);
            // The session keeps the process alive, so it ends with the last client.
            *session = (active(into) > before).then_some(admin);
        }
        self.processes.retain(|(process, _)| process.is_running());
    }

    /// These refuse commands that name a server, but not a session.
    pub async fn end_sessions(&mut self, tune: &Tune) {
        for admin in self.processes.iter_mut().flat_map(|(_, admin)| admin) {
            // One may have ended by itself.
            for command in tune.end_each_session(&admin.ask("show sess").await.unwrap_or_default()) {
                drop(admin.ask(&command).await);
            }
        }
    }
}
