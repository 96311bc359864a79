//! Where other hosts call the controller.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use lbaasd_core::protocol::PART_BYTES;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_rustls::server::TlsStream;

use super::connection_limiter::ConnectionLimiter;
use crate::io::controller::Controller;
use crate::io::http::Peer;
use crate::io::real::keys::read_join_token;
use crate::io::real::link::tls::{self, KeyPair};
use crate::io::remote::Acceptor;

/// What callers that have not yet shown who they are may take of the controller.
const MOST_GREETINGS: usize = 512;
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

pub struct AgentListener {
    reception: Acceptor,
    key: KeyPair,
    join_token_file: PathBuf,
    /// Takes the links on which other controllers pass API requests on.
    api_links: mpsc::Sender<TlsStream<TcpStream>>,
}

impl AgentListener {
    pub fn new(
        controller: Controller,
        secret: &[u8],
        join_token_file: PathBuf,
        api_links: mpsc::Sender<TlsStream<TcpStream>>,
    ) -> anyhow::Result<Self> {
        let key = KeyPair::derive(secret)?;
        read_join_token(&join_token_file)?;
        Ok(Self {
            reception: Acceptor { controller, key: key.public(), part_bytes: PART_BYTES },
            key,
            join_token_file,
            api_links,
        })
    }

    pub async fn accept_hosts(self, listener: TcpListener) -> anyhow::Result<()> {
        let gate = Arc::new(self);
        let limiter = ConnectionLimiter::new(MOST_GREETINGS);
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                // Out of descriptors, most likely.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            // Before TLS, so that a host that calls every controller at once gets an answer only from the leader.
            if gate.reception.controller.snapshot().is_none() {
                continue;
            }
            let Some(slot) = limiter.take(Peer { address: from.ip(), uses_tls: true }.client()) else { continue };
            let gate = gate.clone();
            tokio::spawn(slot.during(async move {
                if let Err(error) =
                    timeout(GREETING_TIMEOUT, gate.admit(stream)).await.unwrap_or_else(|late| Err(late.into()))
                {
                    tracing::warn!("a host at {} was not admitted: {error}", from.ip());
                }
            }));
        }
    }

    async fn admit(&self, stream: TcpStream) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let join_token = read_join_token(&self.join_token_file).ok();
        let (stream, peer) = tls::accept(stream, &self.key, join_token.as_ref()).await?;
        if tls::is_for_api(&stream) {
            anyhow::ensure!(peer == self.reception.key, "only another controller may pass requests on");
            return self.api_links.send(stream).await.context("the API has stopped");
        }
        if let Some(link) = self.reception.admit(stream, &peer, join_token.as_ref()).await? {
            self.reception.controller.accept(link, Some(peer).filter(|peer| *peer != self.reception.key)).await;
        }
        Ok(())
    }
}
