//! Running the host's one BIRD. Like haproxy it is a daemon, and outlives lbaasd.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use lbaasd_core::agent::Event;
use lbaasd_core::dataplane::bird::{self, Announcements};
use lbaasd_core::model::LoadBalancerId;
use lbaasd_core::protocol::{BgpRoutes, BgpSessions, Peerings};
use lbaasd_core::{from_json, to_json};
use rustix::process::{Pid, setpriority_process};
use rustix::thread::CapabilitySet;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::host::namespace::Namespace;
use super::host::privileges::spawn_with_only;
use super::host::process::Process;
use super::host::programs::require;
use super::state_dir::{create_private_dir, found, read_json, write_durably, write_if_changed};

pub const FOLDER: &str = "bird";
const CONFIG_FILE: &str = "bird.conf";
/// What the configuration was rendered from.
const SAVED_FILE: &str = "announcements.json";
const SOCKET: &str = "bird.ctl";
/// Without `CAP_NET_ADMIN` it cannot change the host's routes.
const CAPABILITIES: CapabilitySet =
    CapabilitySet::NET_BIND_SERVICE.union(CapabilitySet::NET_RAW).union(CapabilitySet::DAC_READ_SEARCH);
/// By then the routers have dropped its sessions too.
const LONGEST_REPLY: Duration = Duration::from_secs(9);

pub struct Bird {
    folder: PathBuf,
    pub router_id: Ipv4Addr,
    events: mpsc::Sender<Event>,
    /// Changes gather here while a reconfiguration is under way, and share the next one.
    wanted: Mutex<Announcements>,
    /// What the running BIRD is known to have.
    loaded: tokio::sync::Mutex<Option<Announcements>>,
}

impl Bird {
    pub fn new(folder: PathBuf, router_id: Ipv4Addr, events: mpsc::Sender<Event>) -> Self {
        let wanted = Mutex::new(read_json(&folder.join(SAVED_FILE), from_json).unwrap_or_default());
        Self { folder, router_id, events, wanted, loaded: Default::default() }
    }

    pub fn has_peers(&self) -> bool {
        self.folder.exists()
    }

    /// Those that BIRD announces for a load balancer.
    pub async fn routes_of(&self, id: LoadBalancerId) -> Option<BgpRoutes> {
        if !self.has_peers() {
            return None;
        }
        // A BIRD that does not work must not keep a copy from being mended. Its sessions tell of it.
        drop(self.load().await);
        self.wanted().routes.get(&id).cloned()
    }

    pub async fn announce(&self, id: LoadBalancerId, routes: &BgpRoutes) -> anyhow::Result<()> {
        // First, since a BIRD that starts anew has no routes.
        self.load().await?;
        ensure!(!self.wanted().peerings.is_empty(), "the host has not been told its BGP peers");
        self.wanted().routes.insert(id, routes.clone());
        self.load().await
    }

    pub async fn withdraw(&self, id: LoadBalancerId) -> anyhow::Result<()> {
        self.wanted().routes.remove(&id);
        // A BIRD that cannot be told, as on a full disk, would go on sending clients to a copy that has gone.
        if let Err(error) = self.load().await {
            tracing::warn!("ending BIRD, since it could not withdraw a route: {error:#}");
            self.kill().await?;
        }
        Ok(())
    }

    pub async fn peer(&self, peerings: Option<Peerings>) -> BgpSessions {
        if let Some(peerings) = peerings {
            self.wanted().peerings = peerings;
        }
        let reply = async {
            self.load().await?;
            if self.wanted().peerings.is_empty() { Ok(String::new()) } else { self.ask("show protocols").await }
        };
        match reply.await {
            Ok(reply) => bird::read_sessions(&reply),
            Err(error) => bird::sessions_without_bird(&self.wanted().peerings, &format!("{error:#}")),
        }
    }

    /// Ends BIRD, and so all its sessions, and removes its files.
    pub async fn stop(&self) -> anyhow::Result<()> {
        self.kill().await?;
        Ok(found(fs::remove_dir_all(&self.folder)).map(drop)?)
    }

    /// Makes BIRD do what is wanted.
    async fn load(&self) -> anyhow::Result<()> {
        let mut loaded = self.loaded.lock().await;
        let is_running = self.is_running();
        let has_peers = !self.wanted().peerings.is_empty();
        if !is_running || !has_peers {
            // The host may have been rebooted, so each copy is looked at before it is announced again.
            for id in std::mem::take(&mut self.wanted().routes).into_keys() {
                drop(self.events.try_send(Event::Stopped(id)));
            }
        }
        if !has_peers {
            *loaded = None;
            return if self.has_peers() { self.stop().await } else { Ok(()) };
        }
        if is_running && loaded.as_ref() == Some(&self.wanted()) {
            return Ok(());
        }
        *loaded = None;
        let wanted = self.wanted().clone();
        create_private_dir(&self.folder)?;
        write_durably(&self.folder.join(SAVED_FILE), &to_json(&wanted))?;
        write_if_changed(&self.folder.join(CONFIG_FILE), bird::render(self.router_id, &wanted)?)?;
        if is_running {
            self.ask("configure").await.map(drop)?
        } else {
            self.start().await?
        }
        *loaded = Some(wanted);
        Ok(())
    }

    async fn start(&self) -> anyhow::Result<()> {
        self.kill().await?;
        let mut command = Command::new(require("bird")?);
        command.arg("-P").arg(self.pid_file()).arg("-c").arg(self.folder.join(CONFIG_FILE)).args(["-s", SOCKET]);
        command.current_dir(&self.folder).env_clear().process_group(0).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let host = Namespace::of(File::open("/proc/thread-self/ns/net")?).context("the host has no namespace")?;
        let output = spawn_with_only(CAPABILITIES, &host, command).await?.wait_with_output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        // It has written its pid file, and started its threads, once it answers.
        self.ask("show status").await?;
        let process = Process::current(&self.pid_file())?.context("it ended at once")?;
        tracing::info!(pid = process.pid(), "started BIRD");
        // A host that is merely short of CPU must not miss its BFD packets. Without root this is refused.
        for thread in fs::read_dir(format!("/proc/{}/task", process.pid()))?.flatten() {
            if let Some(id) = thread.file_name().to_str().and_then(|id| Pid::from_raw(id.parse().ok()?)) {
                _ = setpriority_process(Some(id), -20);
            }
        }
        Ok(())
    }

    /// One that does not answer is killed, so that the next call starts another.
    async fn ask(&self, command: &str) -> anyhow::Result<String> {
        match timeout(LONGEST_REPLY, ask(&self.folder, command)).await {
            Ok(reply) => reply,
            Err(_) => {
                self.kill().await?;
                bail!("it did not answer, and was ended")
            }
        }
    }

    async fn kill(&self) -> anyhow::Result<()> {
        for process in Process::all(&self.pid_file()).await? {
            process.kill().await?;
        }
        Ok(())
    }

    fn is_running(&self) -> bool {
        Process::current(&self.pid_file()).is_ok_and(|process| process.is_some())
    }

    fn wanted(&self) -> MutexGuard<'_, Announcements> {
        self.wanted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pid_file(&self) -> PathBuf {
        self.folder.join("bird.pid")
    }
}

/// The sessions of the BIRD that runs from a state folder, if the host has peers. It changes nothing.
pub async fn sessions_in(state_folder: &Path) -> BgpSessions {
    let folder = state_folder.join(FOLDER);
    let Some(Announcements { peerings, .. }) = read_json(&folder.join(SAVED_FILE), from_json) else {
        return BgpSessions::new();
    };
    match timeout(LONGEST_REPLY, ask(&folder, "show protocols")).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(reply) => bird::read_sessions(&reply),
        Err(error) => bird::sessions_without_bird(&peerings, &format!("{error:#}")),
    }
}

async fn ask(folder: &Path, command: &str) -> anyhow::Result<String> {
    // A socket's path has at most 107 bytes, and a state folder's may have more.
    let folder = File::open(folder)?;
    let mut stream = UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd())).await?;
    stream.write_all(format!("{command}\n").as_bytes()).await?;
    let mut lines = BufReader::new(stream).lines();
    let _greeting = lines.next_line().await?;
    let mut reply = String::new();
    while let Some(line) = lines.next_line().await? {
        if bird::ends_reply(&line) {
            return bird::complaint(&line).map_or(Ok(reply), |complaint| bail!("{complaint}"));
        }
        reply += &(line + "\n");
    }
    bail!("it hung up")
}
