//! A session on haproxy's runtime API.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use lbaasd_core::agent::Failure;
use lbaasd_core::dataplane::haproxy::{ADMIN_SOCKET, HEALTH_RING, tells_of_health};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

const PROMPT: &[u8] = b"\n> ";
/// For how long haproxy may say nothing. A long reply may take longer as a whole.
const PATIENCE: Duration = Duration::from_secs(2);
const CONNECT_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_REPLY: usize = 256 << 20;
const LONGEST_LINE: u64 = 4 << 10;

pub struct Admin(UnixStream);

impl Admin {
    pub async fn connect(folder: &Path) -> anyhow::Result<Self> {
        // A socket's path holds 108 bytes, and the state folder's may be longer.
        let folder = File::open(folder)?;
        let path = format!("/proc/self/fd/{}/{ADMIN_SOCKET}", folder.as_raw_fd());
        let connect = async {
            loop {
                match UnixStream::connect(&path).await {
                    // Its backlog is full, and stays so if haproxy hangs.
                    Err(error) if error.kind() == ErrorKind::WouldBlock => tokio::time::sleep(CONNECT_PAUSE).await,
                    result => return result,
                }
            }
        };
        let mut admin = Self(patiently(connect).await?);
        admin.ask("prompt").await?;
        Ok(admin)
    }

    /// Calls `tell` for the changes of health that haproxy has logged, and for each to come, until it ends.
    pub async fn follow_health(self, tell: impl Fn()) -> anyhow::Result<()> {
        let mut log = BufReader::with_capacity(1024, self.follow(HEALTH_RING, true).await?);
        let mut line = Vec::new();
        while (&mut log).take(LONGEST_LINE).read_until(b'\n', &mut line).await? > 0 {
            if tells_of_health(&String::from_utf8_lossy(&line)) {
                tell();
            }
            line.clear();
        }
        Ok(())
    }

    /// Turns the session into a stream of a ring's lines: those to come, and `from_the_start` also those that it holds.
    pub async fn follow(mut self, ring: &str, from_the_start: bool) -> anyhow::Result<UnixStream> {
        self.ask("set timeout cli 2000000").await?;
        let flags = if from_the_start { "-w" } else { "-w -n" };
        self.0.write_all(format!("show events {ring} {flags}\n").as_bytes()).await?;
        Ok(self.0)
    }

    pub async fn expect(&mut self, command: &str, success: &str) -> anyhow::Result<()> {
        let reply = self.ask(command).await?;
        // Further lines are a payload, which may be a key.
        let shown = command.lines().next().unwrap_or_default();
        let outcome = reply.trim();
        let is_success = if success.is_empty() { outcome.is_empty() } else { outcome.contains(success) };
        ensure!(is_success, "'{shown}' answered '{outcome}'");
        Ok(())
    }

    pub async fn ask(&mut self, command: &str) -> anyhow::Result<String> {
        patiently(self.0.write_all(format!("{command}\n").as_bytes())).await?;
        let mut reply = Vec::with_capacity(4096);
        while !reply.ends_with(PROMPT) {
            ensure!(patiently(self.0.read_buf(&mut reply)).await? > 0, "haproxy closed its admin socket");
            ensure!(reply.len() < LONGEST_REPLY, "haproxy's reply does not end");
        }
        reply.truncate(reply.len() - PROMPT.len());
        Ok(String::from_utf8_lossy(&reply).into_owned())
    }
}

async fn patiently<T>(operation: impl Future<Output = std::io::Result<T>>) -> anyhow::Result<T> {
    Ok(timeout(PATIENCE, operation).await.map_err(|_| Failure::Unresponsive)??)
}
