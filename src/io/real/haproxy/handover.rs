//! Making sure that only the newest haproxy takes clients. Two that listen on one port each get a share of the
//! connections, also if one of them hangs.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use lbaasd_core::dataplane::haproxy::{has_sticky_sessions, is_awaiting_peers};
use tokio::time::{Instant, sleep, timeout};

use super::admin::Admin;
use crate::io::real::host::process::Process;

/// For how long a replaced process may go on listening.
const STOP_LIMIT: Duration = Duration::from_secs(3);
/// A little more than haproxy waits for its peers.
const PEERS_LIMIT: Duration = Duration::from_secs(11);

/// Kills the processes that an interrupted step left reading their configuration. Each is about to fork, and its child
/// would miss the signal with which the next haproxy replaces it.
pub async fn kill_unfinished_starts(pid_file: &Path) -> io::Result<()> {
    loop {
        let mut starting = Process::all(pid_file).await?;
        starting.retain(|process| process.is_running() && !process.is_daemon());
        if starting.is_empty() {
            return Ok(());
        }
        for process in starting {
            process.kill().await?;
        }
    }
}

/// Waits until a reload would lose none of this process's sticky sessions.
pub async fn await_sessions_ready(current: &mut Admin) -> anyhow::Result<()> {
    let deadline = Instant::now() + PEERS_LIMIT;
    while is_awaiting_peers(&current.ask("show peers").await?)
        && has_sticky_sessions(&current.ask("show table").await?)
        && Instant::now() < deadline
    {
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

/// Until it has seen its signal, an old process can still take a connection with its old rules.
pub async fn await_stopping(old: &mut Admin) {
    for _ in 0..100 {
        match old.ask("show info").await {
            Ok(info) if info.contains("Stopping: 0") => sleep(Duration::from_millis(1)).await,
            _ => return,
        }
    }
}

/// The listening sockets of a network namespace, by inode. They tell whether a process that cannot be asked has stopped.
#[derive(Default)]
pub struct ListeningSockets(BTreeSet<String>);

impl ListeningSockets {
    /// Those in the namespace of this process.
    pub fn beside(pid: i32) -> Self {
        const LISTEN: &str = "0A";
        let inode = |line: String| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, _, _, LISTEN, _, _, _, _, _, inode, ..] => Some(inode.to_owned()),
            _ => None,
        };
        let tables = ["tcp", "tcp6"].iter().filter_map(|table| File::open(format!("/proc/{pid}/net/{table}")).ok());
        // The kernel lists them after the heading, and before all other sockets.
        let inodes = |table| BufReader::new(table).lines().map_while(Result::ok).skip(1).map_while(inode);
        Self(tables.flat_map(inodes).collect())
    }

    /// Whether all of them are closed in time. `pid` is any process in their namespace.
    pub async fn close_in_time(&self, pid: i32) -> bool {
        let closed = async {
            while !self.0.is_empty() && !self.0.is_disjoint(&Self::beside(pid).0) {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(STOP_LIMIT, closed).await.is_ok()
    }
}
