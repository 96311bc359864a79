//! Running keepalived for one copy of a pair. Like haproxy it is a daemon, and outlives lbaasd.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use lbaasd_core::agent::{self, Event};
use lbaasd_core::model::LoadBalancerId;
use rustix::thread::CapabilitySet;
use tokio::process::Command;
use tokio::sync::mpsc;

use super::host::namespace::Namespace;
use super::host::privileges::spawn_with_only;
use super::host::process::{Process, Watch};
use super::host::programs::require;
use super::state_dir::{create_private_dir, found, write_if_changed};

const CONFIG_FILE: &str = "keepalived.conf";
/// Exists while keepalived may not have read its configuration.
const RELOADING_FILE: &str = "reloading";
/// It stays root, to move addresses, speak VRRP, run ahead of others and reach its files.
const CAPABILITIES: CapabilitySet = CapabilitySet::NET_ADMIN
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SYS_NICE)
    .union(CapabilitySet::DAC_OVERRIDE);

pub struct Keepalived {
    folder: PathBuf,
    watch: Watch,
}

impl Keepalived {
    pub fn new(folder: PathBuf, id: LoadBalancerId, events: mpsc::Sender<Event>) -> Self {
        Self { folder, watch: Watch::new("keepalived", id, events) }
    }

    pub fn inspect(&mut self) -> anyhow::Result<agent::Keepalived> {
        let current = Process::current(&self.pid_file())?;
        let state = match found(fs::read_to_string(self.folder.join(CONFIG_FILE)))? {
            Some(_) if current.is_some() && self.folder.join(RELOADING_FILE).exists() => {
                agent::Keepalived::Running(String::new())
            }
            Some(text) if current.is_some() => agent::Keepalived::Running(text),
            _ if self.folder.try_exists()? => agent::Keepalived::Stopped,
            _ => agent::Keepalived::Absent,
        };
        self.watch.set(current);
        Ok(state)
    }

    /// None may be running, and the folder must be empty.
    pub async fn start(&mut self, namespace: &Namespace, config: &str) -> anyhow::Result<()> {
        create_private_dir(&self.folder)?;
        write_if_changed(&self.folder.join(CONFIG_FILE), config)?;
        let mut command = Command::new(require("keepalived")?);
        command.args(["-P", "-p"]).arg(self.pid_file());
        command.arg("-r").arg(self.folder.join("vrrp.pid")).arg("-f").arg(self.folder.join(CONFIG_FILE));
        command.env_clear().process_group(0).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let status = spawn_with_only(CAPABILITIES, namespace, command).await?.wait().await?;
        ensure!(status.success(), "it ended with {status}");
        // The daemon writes its pid file after the command has returned.
        loop {
            if let Some(process) = Process::current(&self.pid_file())? {
                self.watch.set(Some(process));
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    pub fn reload(&self, config: &str) -> anyhow::Result<()> {
        let process = Process::current(&self.pid_file())?.context("it is not running")?;
        fs::write(self.folder.join(RELOADING_FILE), "")?;
        write_if_changed(&self.folder.join(CONFIG_FILE), config)?;
        process.hang_up()?;
        Ok(fs::remove_file(self.folder.join(RELOADING_FILE))?)
    }

    /// Asked nicely it would take a second, so its addresses are the caller's to remove.
    pub async fn kill(&mut self) -> anyhow::Result<()> {
        self.watch.set(None);
        // Each is looked for anew, as one of its two processes restarts the other.
        while let Some(process) = Process::all(&self.pid_file()).await?.first() {
            process.kill().await?;
        }
        Ok(())
    }

    pub fn remove_files(&self) -> anyhow::Result<()> {
        Ok(found(fs::remove_dir_all(&self.folder)).map(drop)?)
    }

    pub fn is_in_use(&self) -> bool {
        self.folder.exists()
    }

    fn pid_file(&self) -> PathBuf {
        self.folder.join("keepalived.pid")
    }
}
