//! Following a load balancer's access logs, and passing every line on to the host's receiver.
//!
//! Nothing here makes haproxy wait. If these tasks fall behind, it drops lines and says how many.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lbaasd_core::dataplane::haproxy::{LogFormat, RingLine, access_ring};
use lbaasd_core::model::{ListenerId, ProcessKey};
use lbaasd_core::protocol::Order;
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

use super::admin::Admin;
use crate::io::real::access_log::{Batch, LogReceiver};

/// Lets lines gather, so that a busy listener costs few system calls. The socket and the ring hold them meanwhile.
const PAUSE: Duration = Duration::from_millis(5);
const READ_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct FullLogs {
    receiver: LogReceiver,
    folder: PathBuf,
    format: watch::Sender<Option<Arc<LogFormat>>>,
    lost: Arc<AtomicU64>,
}

/// The tasks that read one process's rings. They end when this is dropped.
pub struct Followers {
    pub process: ProcessKey,
    /// The rings of a process that an earlier agent started hold lines which that one has passed on.
    is_new_process: bool,
    tasks: JoinSet<anyhow::Result<()>>,
    by_listener: BTreeMap<ListenerId, AbortHandle>,
}

impl Followers {
    pub fn new(process: ProcessKey, is_new_process: bool) -> Self {
        Self { process, is_new_process, tasks: JoinSet::new(), by_listener: BTreeMap::new() }
    }
}

impl FullLogs {
    pub fn new(receiver: LogReceiver, folder: &Path) -> Self {
        Self { receiver, folder: folder.into(), format: watch::Sender::default(), lost: Arc::default() }
    }

    /// The last format stays once the logs are turned off, for the lines that an old process still writes.
    pub fn label_as(&self, order: &Order) {
        if let Some(format) = LogFormat::of(order) {
            self.format.send_replace(Some(Arc::new(format)));
        }
    }

    pub fn lost_lines(&self) -> u64 {
        self.lost.load(Ordering::Relaxed)
    }

    /// Starts a task for each listener that has none running. `followers` must be those of the current process.
    pub async fn follow(&self, followers: &mut Followers, listeners: &[ListenerId]) -> anyhow::Result<()> {
        while followers.tasks.try_join_next().is_some() {}
        for &listener in listeners {
            let earlier = followers.by_listener.get(&listener);
            if earlier.is_some_and(|task| !task.is_finished()) {
                continue;
            }
            let from_the_start = followers.is_new_process && earlier.is_none();
            let ring = Admin::connect(&self.folder).await?.follow(&access_ring(listener), from_the_start).await?;
            let task = followers.tasks.spawn(self.clone().pass_on(listener, ring));
            followers.by_listener.insert(listener, task);
        }
        Ok(())
    }

    async fn pass_on(self, listener: ListenerId, mut ring: tokio::net::UnixStream) -> anyhow::Result<()> {
        let mut unread = Vec::with_capacity(READ_BYTES);
        while ring.read_buf(&mut unread).await? > 0 {
            let whole = unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            let lines = self.as_json(listener, &String::from_utf8_lossy(&unread[..whole]));
            self.receiver.offer(Batch { lines, lost: self.lost.clone() });
            unread.drain(..whole);
            if whole < READ_BYTES / 4 {
                tokio::time::sleep(PAUSE).await;
            }
        }
        Ok(())
    }

    fn as_json(&self, listener: ListenerId, text: &str) -> Vec<String> {
        let format = self.format.borrow().clone();
        let mut lines = Vec::new();
        for line in text.lines().filter(|line| !line.is_empty()) {
            match format.as_ref().and_then(|format| format.read(listener, line)) {
                Some(RingLine::Json(json)) => lines.push(json),
                Some(RingLine::Dropped(count)) => _ = self.lost.fetch_add(count, Ordering::Relaxed),
                Some(RingLine::Notice) => {}
                None => _ = self.lost.fetch_add(1, Ordering::Relaxed),
            }
        }
        lines
    }
}
