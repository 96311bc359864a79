//! Running haproxy: one daemon for each load balancer, in a folder of its own. It is nobody's
//! child, so it outlives lbaasd, and a new lbaasd finds it through that folder.

mod admin;
mod files;
mod program;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
pub use program::find_program;
use tokio::sync::mpsc;

use self::admin::Admin;
use self::program::{Launch, Users};
use super::namespace::Namespace;
use super::process::{Process, Watch};
use super::state_dir::{create_private_dir, found, write_if_changed};
use crate::core::agent::{self, Event, Failure};
use crate::core::model::LoadBalancerId;
use crate::core::protocol::{Measurement, Secrets};
use crate::core::render::{self, CONFIG_FILE, HEALTH_FILE, MemberChange, Rendered, Tune};
use crate::core::to_json;

const PID_FILE: &str = "haproxy.pid";
/// The last configuration that haproxy took.
const LOADED_FILE: &str = "loaded.json";
/// Exists while the process, the configuration and the file above may disagree.
const CHANGING_FILE: &str = "changing";
/// Frontends and servers.
const SHOW_STATISTICS: &str = "show stat -1 5 -1";

/// Replaced processes that one load balancer may keep. Past this, the oldest is ended.
const MOST_RETIRED: usize = 16;

/// What all the proxies of a host share.
pub struct Haproxy {
    program: PathBuf,
    folder: PathBuf,
    users: Users,
    events: mpsc::Sender<Event>,
}

impl Haproxy {
    pub fn new(program: PathBuf, folder: PathBuf, events: mpsc::Sender<Event>) -> Self {
        Self { program, folder, users: Users::available(), events }
    }
}

pub struct Proxy {
    host: Arc<Haproxy>,
    folder: PathBuf,
    watch: Watch,
    /// Replaced processes that are finishing their connections. A session that was opened before
    /// the reload is the only way left to read their counters.
    retired: Vec<(Process, Admin)>,
}

impl Proxy {
    pub fn new(host: Arc<Haproxy>, id: LoadBalancerId) -> Self {
        let watch = Watch::new("haproxy", id, host.events.clone());
        Self { folder: host.folder.join(id.to_string()), host, watch, retired: Vec::new() }
    }

    pub fn inspect(&mut self) -> anyhow::Result<agent::Proxy> {
        let current = self.current()?;
        let loaded = found(fs::read(self.folder.join(LOADED_FILE)))?;
        let state = agent::Proxy {
            running: current.is_some(),
            interrupted: self.folder.join(CHANGING_FILE).try_exists()?,
            last_good: loaded.and_then(|json| serde_json::from_slice(&json).ok()),
        };
        self.watch.set(current);
        Ok(state)
    }

    pub async fn run(&mut self, namespace: &Namespace, config: &Rendered, secrets: &Secrets) -> anyhow::Result<()> {
        let (current, interrupted) = (self.current()?, self.folder.join(CHANGING_FILE).try_exists()?);
        // After a crash, of lbaasd or of haproxy, the pid file may not tell of all that runs.
        let replaced = match &current {
            Some(current) if !interrupted => vec![current.pid()],
            _ if !self.folder.try_exists()? => Vec::new(),
            _ => Process::all(&self.pid_file()).await?.iter().map(Process::pid).collect(),
        };
        let (mut old, health) = match self.read_health().await {
            Ok((admin, health)) => (Some(admin), health),
            // Its sockets would go on taking their share of the connections.
            Err(error) if error.is::<Failure>() => return Err(error),
            Err(_) => (None, String::new()),
        };
        let previous_text = found(fs::read_to_string(self.folder.join(CONFIG_FILE)))?;
        self.begin_change()?;
        // Without this file haproxy only starts by trusting its members.
        if write_if_changed(&self.folder.join(HEALTH_FILE), render::carry_health_over(&health, &config.loaded.spec))
            .is_err()
        {
            found(fs::remove_file(self.folder.join(HEALTH_FILE)))?;
        }
        files::write(&self.folder, config, secrets)?;
        write_if_changed(&self.folder.join(CONFIG_FILE), &config.text)?;

        let launch = Launch {
            pid_file: self.pid_file(),
            take_sockets: old.is_some(),
            memory: config.loaded.spec.size.memory,
            replaced,
        };
        if let Err(complaint) = self.host.launch(namespace, &self.folder, launch).await? {
            // haproxy reads all of its configuration before it touches the running process.
            if let Some(text) = previous_text.filter(|_| !interrupted) {
                write_if_changed(&self.folder.join(CONFIG_FILE), &text)?;
                fs::remove_file(self.folder.join(CHANGING_FILE))?;
            }
            return Err(Failure::Rejected(complaint).into());
        }
        let new = self.current()?.context("it stopped as soon as it had started")?;
        self.watch.set(Some(new));
        if let Some(admin) = &mut old {
            await_stopping(admin).await;
        }
        self.retired.extend(current.zip(old));
        if self.retired.len() > MOST_RETIRED {
            self.retired.remove(0).0.kill().await?;
        }
        self.end_change(config)
    }

    pub async fn tune(&mut self, config: &Rendered, tunes: &[Tune]) -> anyhow::Result<()> {
        let mut admin = Admin::connect(&self.folder).await?;
        self.begin_change()?;
        for tune in tunes.iter().filter(|tune| tune.change == MemberChange::Remove { end_sessions: true }) {
            for (_, old) in &mut self.retired {
                // An old process may have ended by itself.
                drop(end_sessions(old, tune).await);
            }
        }
        for (command, success) in tunes.iter().flat_map(|tune| &tune.commands) {
            let reply = admin.ask(command).await?;
            ensure!(reply.trim() == *success, "'{command}' answered '{}'", reply.trim());
        }
        write_if_changed(&self.folder.join(CONFIG_FILE), &config.text)?;
        self.end_change(config)
    }

    pub async fn stop(&mut self) -> anyhow::Result<()> {
        self.kill().await?;
        Ok(found(fs::remove_dir_all(&self.folder)).map(drop)?)
    }

    pub fn pid(&self) -> anyhow::Result<i32> {
        Ok(self.current()?.context("haproxy is not running")?.pid())
    }

    pub async fn kill(&mut self) -> anyhow::Result<()> {
        self.watch.set(None);
        self.retired.clear();
        for process in Process::all(&self.pid_file()).await? {
            process.kill().await?;
        }
        Ok(())
    }

    pub async fn measure(&mut self) -> anyhow::Result<Measurement> {
        let mut measurement = Measurement::default();
        let current = match self.current()? {
            Some(process) => Some((process.key(), Admin::connect(&self.folder).await?.ask(SHOW_STATISTICS).await?)),
            None => None,
        };
        for (process, mut admin) in std::mem::take(&mut self.retired) {
            let Ok(csv) = admin.ask(SHOW_STATISTICS).await else { continue };
            let active = |measurement: &Measurement| measurement.listeners.active.values().sum::<u64>();
            let before = active(&measurement);
            render::read_statistics(&csv, process.key(), false, &mut measurement);
            // The session keeps the process alive, so it ends with the last client.
            if active(&measurement) > before {
                self.retired.push((process, admin));
            }
        }
        if let Some((key, csv)) = current {
            render::read_statistics(&csv, key, true, &mut measurement);
        }
        Ok(measurement)
    }

    async fn read_health(&self) -> anyhow::Result<(Admin, String)> {
        let mut admin = Admin::connect(&self.folder).await?;
        let state = admin.ask("show servers state").await?;
        Ok((admin, state))
    }

    fn begin_change(&self) -> anyhow::Result<()> {
        create_private_dir(&self.folder)?;
        write_if_changed(&self.folder.join(CHANGING_FILE), "")
    }

    fn end_change(&self, config: &Rendered) -> anyhow::Result<()> {
        write_if_changed(&self.folder.join(LOADED_FILE), to_json(&config.loaded))?;
        files::remove_unused(&self.folder, config)?;
        Ok(fs::remove_file(self.folder.join(CHANGING_FILE))?)
    }

    fn pid_file(&self) -> PathBuf {
        self.folder.join(PID_FILE)
    }

    fn current(&self) -> std::io::Result<Option<Process>> {
        Process::current(&self.pid_file())
    }
}

/// A process that a reload has replaced refuses commands that name a server, but not a session.
async fn end_sessions(old: &mut Admin, tune: &Tune) -> anyhow::Result<()> {
    for command in tune.end_each_session(&old.ask("show sess").await?) {
        old.ask(&command).await?;
    }
    Ok(())
}

/// Until it has seen its signal, an old process can still take a connection with its old rules.
async fn await_stopping(old: &mut Admin) {
    for _ in 0..100 {
        match old.ask("show info").await {
            Ok(info) if info.contains("Stopping: 0") => tokio::time::sleep(Duration::from_millis(1)).await,
            _ => return,
        }
    }
}
