//! A haproxy process that is not our child. A pidfd names it, so a reused pid is never signalled.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::core::model::ProcessKey;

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
        let key = ProcessKey(started << 22 | u64::from(pid.unsigned_abs()));
        #[expect(unsafe_code, reason = "a pidfd has to be given to epoll by its number")]
        // SAFETY: the `AsyncFd` owns the descriptor, which is never replaced or closed under it.
        let descriptor = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
        Ok(Some(Self { pid, key, descriptor }))
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub fn key(&self) -> ProcessKey {
        self.key
    }

    pub async fn ended(&self) {
        drop(self.descriptor.readable().await);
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

/// Every process that was started as we start haproxy, with its pid file.
pub fn pid_files() -> io::Result<Vec<(i32, PathBuf)>> {
    let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(pids.filter_map(|pid| Some((pid, pid_file_of(pid)?))).collect())
}

fn pid_file_of(pid: i32) -> Option<PathBuf> {
    let command_line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    match command_line.split(|byte| *byte == 0).collect::<Vec<_>>()[..] {
        [_, b"-D", b"-p", pid_file, ..] => Some(OsStr::from_bytes(pid_file).into()),
        _ => None,
    }
}

/// In clock ticks since boot: the 22nd field, of which the second may hold spaces.
fn start_time(pid: i32) -> Option<u64> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}
