//! `serve`, `agent` and the other commands that run on a host: the real leaves, joined to the loops.

mod agent;
mod agent_listener;
mod api_servers;
mod attach;
pub mod backup;
pub mod client_files;
pub mod config;
mod connection_limiter;
mod db_copy;
mod doctor;
mod host;
mod https;
pub mod join;
mod leader_dialer;
mod leading;
pub mod log;
mod passing_on;
mod purge;
mod serve;
mod settings_check;

pub use agent::agent;
use anyhow::{Context, anyhow};
pub use attach::attach;
pub use db_copy::copy_store;
pub use doctor::doctor;
pub use join::join_command;
pub use purge::purge;
pub use serve::serve;
#[cfg(feature = "sim")]
pub use serve::serve_beside;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;

use self::config::Config;
use crate::io::real::host::namespace::Namespace;
use crate::io::real::state_dir::StateDir;
use lbaasd_core::model::HostName;

const DATABASE_FILE: &str = "lbaasd.db";

pub type Loops = JoinSet<anyhow::Result<()>>;

async fn first_to_end(loops: &mut Loops) -> anyhow::Result<()> {
    loops.join_next().await.context("nothing was started")??
}

pub struct Signals([Signal; 2]);

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// Runs `work` until it fails, or SIGTERM or SIGINT comes.
    pub async fn interrupt(mut self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            ended = work => return ended,
        }
        tracing::info!("stopping; load balancers keep serving");
        Ok(())
    }
}

/// glibc would keep a password hash's 19 MiB for good, once for each thread that has made one.
fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    for setting in [nix::libc::M_MMAP_THRESHOLD, nix::libc::M_TRIM_THRESHOLD] {
        #[expect(unsafe_code, reason = "the C library's setting has no safe wrapper")]
        // SAFETY: it takes two numbers, and holds the allocator's lock.
        unsafe {
            nix::libc::mallopt(setting, 4 << 20)
        };
    }
}

async fn check_privileges() -> anyhow::Result<()> {
    let remedy = "run lbaasd as root, or in a user namespace as scripts/run does";
    Namespace::prepare_host().await.map_err(|error| anyhow!("{error:#}: {remedy}"))
}

fn lock_state_dir(config: &Config) -> anyhow::Result<StateDir> {
    StateDir::lock(config.state_dir.as_ref().context("name the folder for lbaasd's files with --state-dir")?)
}

/// The name is kept, since load balancers are placed by it and a machine's own may change.
fn host_name(config: &Config, state: &StateDir) -> anyhow::Result<HostName> {
    let first = || match &config.host {
        Some(host) => Ok(host.to_string()),
        None => Ok(nix::unistd::gethostname()?
            .to_string_lossy()
            .replace(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c), "-")),
    };
    kept_host_name(config, &state.read_or_create("host", first)?, &state.join("host"))
}

fn kept_host_name(config: &Config, kept: &str, file: &std::path::Path) -> anyhow::Result<HostName> {
    if let Some(host) = config.host.as_ref().filter(|host| host.to_string() != kept) {
        anyhow::bail!(
            "this state folder belongs to the host '{kept}', not '{host}': drop --host, or choose another --state-dir"
        );
    }
    kept.parse().map_err(|rule| anyhow!("the name in {} {rule}: correct it", file.display()))
}
