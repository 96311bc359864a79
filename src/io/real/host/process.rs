//! A daemon that is not our child. A pidfd names it, so a reused pid is never signalled.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use futures::FutureExt;
use lbaasd_core::agent::Event;
use lbaasd_core::model::{Id, LoadBalancerId, ProcessKey};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::users::Users;
use crate::io::real::state_dir::found;

pub struct Process {
    pid: i32,
    key: ProcessKey,
    descriptor: AsyncFd<OwnedFd>,
}

impl Process {
    /// The process with this pid, if it lives and was started with this pid file.
    pub fn open(pid: i32, pid_file: &Path) -> io::Result<Option<Self>> {
        let descriptor = match Some(pid)
            .filter(|pid| *pid > 0)
            .and_then(Pid::from_raw)
            .map(|pid| pidfd_open(pid, PidfdFlags::empty()))
        {
            None | Some(Err(Errno::SRCH | Errno::INVAL | Errno::NOENT)) => return Ok(None),
            Some(result) => result?,
        };
        let Some(started) = start_time(pid).filter(|_| pid_file_of(pid).as_deref() == Some(pid_file)) else {
            return Ok(None);
        };
        let key = key_of(pid, started);
        #[expect(unsafe_code, reason = "a pidfd has to be given to epoll by its number")]
        // SAFETY: the `AsyncFd` owns the descriptor, which is never replaced or closed under it.
        let descriptor = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
        Ok(Some(Self { pid, key, descriptor }))
    }

    /// The one that a pid file names. The file's path is on its command line, where it says whose it is.
    pub fn current(pid_file: &Path) -> io::Result<Option<Self>> {
        Ok(pid_in(pid_file)?.map(|pid| Self::open(pid, pid_file)).transpose()?.flatten())
    }

    /// All that were started with a pid file, whatever it says now.
    pub async fn all(pid_file: &Path) -> io::Result<Vec<Self>> {
        let processes = tokio::task::spawn_blocking(pid_files).await??.into_iter().filter(|(_, own)| own == pid_file);
        processes.filter_map(|(pid, _)| Self::open(pid, pid_file).transpose()).collect()
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub fn key(&self) -> ProcessKey {
        self.key
    }

    pub fn is_running(&self) -> bool {
        start_time(self.pid).is_some_and(|started| key_of(self.pid, started) == self.key)
    }

    /// Of all its threads.
    pub fn cpu_time(&self) -> Option<Duration> {
        /// Linux shows programs 100 ticks a second, whatever its own rate.
        const TICK_MILLISECONDS: u64 = 10;
        Some(Duration::from_millis(cpu_ticks(self.pid)?.saturating_mul(TICK_MILLISECONDS)))
    }

    /// Whether it has left the session that started it.
    pub fn is_daemon(&self) -> bool {
        const SESSION: usize = 6;
        stat_field(self.pid, SESSION) == Some(self.pid.unsigned_abs().into())
    }

    pub async fn ended(&self) {
        drop(self.descriptor.readable().await);
    }

    pub fn hang_up(&self) -> io::Result<()> {
        Ok(pidfd_send_signal(self.descriptor.get_ref(), Signal::HUP)?)
    }

    pub async fn kill(&self) -> io::Result<()> {
        match pidfd_send_signal(self.descriptor.get_ref(), Signal::KILL) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => return Err(error.into()),
        }
        self.ended().await;
        Ok(())
    }
}

/// Tells the agent when a load balancer's process ends. One that is no longer watched ends in silence.
pub struct Watch {
    program: &'static str,
    id: LoadBalancerId,
    events: mpsc::Sender<Event>,
    watched: Option<(Arc<Process>, JoinSet<()>)>,
}

impl Watch {
    pub fn new(program: &'static str, id: LoadBalancerId, events: mpsc::Sender<Event>) -> Self {
        Self { program, id, events, watched: None }
    }

    /// Watches the [current](Process::current) process, and returns it. Nearly always that is the one from before,
    /// which need not be opened again.
    pub fn set_to_current(&mut self, pid_file: &Path) -> io::Result<Option<Arc<Process>>> {
        let pid = pid_in(pid_file)?;
        let is_unchanged = self.watched.as_ref().is_some_and(|(process, _)| {
            Some(process.pid) == pid
                && process.ended().now_or_never().is_none()
                // The pidfd tells of an end only at the runtime's next turn.
                && pid_file_of(process.pid).as_deref() == Some(pid_file)
        });
        if !is_unchanged {
            self.set(Process::current(pid_file)?);
        }
        Ok(self.watched.as_ref().map(|(process, _)| process.clone()))
    }

    pub fn set(&mut self, process: Option<Process>) {
        if process.as_ref().map(Process::key) == self.watched.as_ref().map(|(process, _)| process.key()) {
            return;
        }
        self.watched = process.map(Arc::new).map(|process| {
            let watched = process.clone();
            let program = self.program;
            let id = self.id;
            let events = self.events.clone();
            let mut task = JoinSet::new();
            task.spawn(async move {
                process.ended().await;
                tracing::warn!(load_balancer = %id, pid = process.pid(), "{program} has stopped");
                drop(events.send(Event::Stopped(id)).await);
            });
            (watched, task)
        });
    }
}

/// The load balancers that have a process whose pid file is in `folder/ID/`.
pub fn owners_under(folder: &Path) -> io::Result<BTreeSet<LoadBalancerId>> {
    let id = |pid_file: PathBuf| Id::parse(pid_file.strip_prefix(folder).ok()?.parent()?.to_str()?);
    Ok(pid_files()?.into_iter().filter_map(|(_, pid_file)| id(pid_file)).collect())
}

/// Every process that was started as we start haproxy, keepalived or BIRD, with its pid file.
pub fn pid_files() -> io::Result<Vec<(i32, PathBuf)>> {
    let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let alike = pids.filter_map(|pid| Some((pid, pid_file_of(pid)?)));
    // Any user of the host can give a process such arguments.
    Ok(alike.filter(|(pid, _)| user_of(*pid).is_some_and(Users::include)).collect())
}

fn pid_in(pid_file: &Path) -> io::Result<Option<i32>> {
    Ok(found(fs::read_to_string(pid_file))?.and_then(|text| text.trim().parse().ok()))
}

fn user_of(pid: i32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("Uid:"))?.split_whitespace().next()?.parse().ok()
}

fn pid_file_of(pid: i32) -> Option<PathBuf> {
    let command_line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    match command_line.split(|byte| *byte == 0).collect::<Vec<_>>()[..] {
        [_, b"-D" | b"-P", b"-p", pid_file, ..] | [_, b"-P", pid_file, b"-c", ..] => {
            Some(OsStr::from_bytes(pid_file).into())
        }
        _ => None,
    }
}

fn key_of(pid: i32, started: u64) -> ProcessKey {
    ProcessKey(started << 22 | u64::from(pid.unsigned_abs()))
}

/// The processor time that a process has used, in clock ticks.
pub fn cpu_ticks(pid: i32) -> Option<u64> {
    const USER_TIME: usize = 14;
    const SYSTEM_TIME: usize = 15;
    Some(stat_field(pid, USER_TIME)? + stat_field(pid, SYSTEM_TIME)?)
}

/// In clock ticks since boot.
fn start_time(pid: i32) -> Option<u64> {
    const START_TIME: usize = 22;
    stat_field(pid, START_TIME)
}

/// A field after the second, by its number in proc(5). The second is a name, which may hold spaces.
fn stat_field(pid: i32, number: usize) -> Option<u64> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse().ok()
}
