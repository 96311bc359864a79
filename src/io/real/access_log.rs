//! Where a host's access logs go: a file or syslog. One thread writes, so a receiver that is slow delays nothing else.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::{fmt, thread};

use anyhow::Context;

/// For all the load balancers of a host. Any more are lost.
const MOST_WAITING_LINES: usize = 50_000;
/// The facility local0, at the level info.
const SYSLOG_HEADER: &str = "<134>lbaasd-access: ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogTarget {
    File(PathBuf),
    LocalSyslog(PathBuf),
    RemoteSyslog(SocketAddr),
}

impl FromStr for LogTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match text.strip_prefix("syslog:") {
            None if text == "syslog" => Ok(Self::LocalSyslog("/dev/log".into())),
            None if text.starts_with('/') => Ok(Self::File(text.into())),
            Some(path) if path.starts_with('/') => Ok(Self::LocalSyslog(path.into())),
            Some(address) if let Ok(address) = address.parse() => Ok(Self::RemoteSyslog(address)),
            _ => Err("must be a file's full path, syslog, syslog:/PATH/OF/SOCKET or syslog:ADDRESS:PORT".into()),
        }
    }
}

impl fmt::Display for LogTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) | Self::LocalSyslog(path) => path.display().fmt(f),
            Self::RemoteSyslog(address) => address.fmt(f),
        }
    }
}

/// Some lines of one load balancer, with its count of those that were lost.
pub struct Batch {
    pub lines: Vec<String>,
    pub lost: Arc<AtomicU64>,
}

impl Batch {
    fn lose(&self, count: usize) {
        self.lost.fetch_add(count as u64, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub struct LogReceiver {
    queue: mpsc::Sender<Batch>,
    waiting: Arc<AtomicUsize>,
}

impl LogReceiver {
    /// A file's folder must be there. syslog may start later.
    pub fn start(target: LogTarget) -> anyhow::Result<Self> {
        if let LogTarget::File(path) = &target {
            let has_folder = path.parent().is_some_and(|folder| folder.is_dir()) && !path.is_dir();
            anyhow::ensure!(has_folder, "'access_log_to' is {target}, but must be a file in a folder that exists");
        }
        let (queue, batches) = mpsc::channel();
        let waiting = Arc::new(AtomicUsize::new(0));
        let receiver = Self { queue, waiting: waiting.clone() };
        let thread = thread::Builder::new().name("access-log".into());
        thread.spawn(move || write_all(&target, &batches, &waiting)).context("cannot start writing access logs")?;
        Ok(receiver)
    }

    /// It never waits.
    pub fn offer(&self, batch: Batch) {
        let count = batch.lines.len();
        if self.waiting.load(Ordering::Relaxed) + count > MOST_WAITING_LINES {
            batch.lose(count);
        } else if count > 0 {
            self.waiting.fetch_add(count, Ordering::Relaxed);
            drop(self.queue.send(batch));
        }
    }
}

fn write_all(target: &LogTarget, batches: &mpsc::Receiver<Batch>, waiting: &AtomicUsize) {
    let mut is_failing = false;
    for batch in batches {
        let mut unwritten = batch.lines.len();
        let result = write(target, &batch.lines, &mut unwritten);
        batch.lose(unwritten);
        waiting.fetch_sub(batch.lines.len(), Ordering::Relaxed);
        match &result {
            Err(error) if !is_failing => {
                tracing::warn!("access logs are being lost: cannot write to {target}: {error}")
            }
            Ok(()) if is_failing => tracing::info!("access logs reach {target} again"),
            _ => {}
        }
        is_failing = result.is_err();
    }
}

/// The target is opened for each batch, so a file that is rotated or a syslog that restarts needs no signal.
fn write(target: &LogTarget, lines: &[String], unwritten: &mut usize) -> io::Result<()> {
    let mut send_each = |send: &dyn Fn(&[u8]) -> io::Result<usize>| {
        lines.iter().try_for_each(|line| send(format!("{SYSLOG_HEADER}{line}").as_bytes()).map(|_| *unwritten -= 1))
    };
    match target {
        LogTarget::File(path) => {
            let mut file = OpenOptions::new().append(true).create(true).mode(0o640).open(path)?;
            file.write_all((lines.join("\n") + "\n").as_bytes())?;
            *unwritten = 0;
            Ok(())
        }
        LogTarget::LocalSyslog(path) => {
            let socket = UnixDatagram::unbound()?;
            socket.connect(path)?;
            send_each(&|message| socket.send(message))
        }
        LogTarget::RemoteSyslog(address) => {
            let any = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            let socket = UdpSocket::bind(SocketAddr::new(any, 0))?;
            socket.connect(address)?;
            send_each(&|message| socket.send(message))
        }
    }
}
