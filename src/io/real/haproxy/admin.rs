//! A session on haproxy's runtime API.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::core::agent::Failure;
use crate::core::render::ADMIN_SOCKET;

const PROMPT: &[u8] = b"\n> ";
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_REPLY: usize = 64 << 20;

pub struct Admin(UnixStream);

impl Admin {
    pub async fn connect(folder: &Path) -> anyhow::Result<Self> {
        // A socket's path holds 108 bytes, and the state folder's may be longer.
        let folder = File::open(folder)?;
        let mut admin =
            Self(UnixStream::connect(format!("/proc/self/fd/{}/{ADMIN_SOCKET}", folder.as_raw_fd())).await?);
        admin.ask("prompt").await?;
        Ok(admin)
    }

    pub async fn ask(&mut self, command: &str) -> anyhow::Result<String> {
        let exchange = async {
            self.0.write_all(format!("{command}\n").as_bytes()).await?;
            let mut reply = Vec::with_capacity(4096);
            while !reply.ends_with(PROMPT) {
                ensure!(self.0.read_buf(&mut reply).await? > 0, "haproxy closed its admin socket");
                ensure!(reply.len() < LONGEST_REPLY, "haproxy's reply does not end");
            }
            reply.truncate(reply.len() - PROMPT.len());
            Ok(String::from_utf8_lossy(&reply).into_owned())
        };
        timeout(PATIENCE, exchange).await.map_err(|_| Failure::Unresponsive)?
    }
}
