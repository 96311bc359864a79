//! Serving the APIs, on threads of their own: no amount of requests then keeps a heartbeat waiting.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::Router;
use axum::http::{Request, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ipnet::IpNet;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::connection_limiter::ConnectionLimiter;
use super::https::Https;
use crate::io::codec::ByteStream;
use crate::io::http::{self, Peer};
use crate::io::real::host::ceilings::MOST_CONNECTIONS;

/// How long requests that are under way get to finish after SIGTERM.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// For a handshake, for a request's head, between requests, and for a client that takes nothing of its reply.
const PATIENCE: Duration = Duration::from_secs(30);
const LARGEST_HEAD: usize = 64 << 10;
/// Connections that are being told that there is no room. Any more are just closed.
const MOST_REFUSALS: usize = 64;
const REFUSAL_TIME: Duration = Duration::from_secs(2);

pub async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|error| anyhow!("cannot listen on {address} ({error}): free it, or choose another with --{flag}"))
}

pub struct Servers {
    runtime: Option<Runtime>,
    /// Each listener and connection has a receiver.
    stop: watch::Sender<()>,
}

impl Servers {
    pub fn start(
        all: impl IntoIterator<Item = (TcpListener, Router)>,
        https: Option<Https>,
        proxies: &[IpNet],
    ) -> anyhow::Result<Self> {
        let mut servers = Self { runtime: None, stop: watch::Sender::new(()) };
        let runtime = servers.runtime.insert(Builder::new_multi_thread().thread_name("api").enable_all().build()?);
        let https = https.map(Arc::new);
        let limiter = ConnectionLimiter::new(MOST_CONNECTIONS);
        for (listener, router) in all {
            let address = listener.local_addr()?;
            if https.is_none() && !address.ip().to_canonical().is_loopback() {
                tracing::warn!(
                    "the API listens on {address} without TLS, so passwords, tokens and keys cross the network in the \
                     clear: set --tls-certificate, unless a proxy in front of it has TLS and this network is trusted"
                );
            }
            let listener = listener.into_std().and_then(|listener| {
                let _within = runtime.enter();
                TcpListener::from_std(listener)
            })?;
            let server =
                Server { router, https: https.clone(), proxies: proxies.into(), stopped: servers.stop.subscribe() };
            runtime.spawn(server.accept(listener, limiter.clone()));
        }
        Ok(servers)
    }

    /// Also serves the links on which other controllers pass requests on.
    pub fn serve_links(&self, mut links: mpsc::Receiver<impl ByteStream>, router: Router) {
        let Some(runtime) = &self.runtime else { return };
        let mut server = Server { router, https: None, proxies: Arc::default(), stopped: self.stop.subscribe() };
        runtime.spawn(async move {
            loop {
                tokio::select! {
                    Some(link) = links.recv() => drop(tokio::spawn(server.clone().speak(link, Peer::default()))),
                    _ = server.stopped.changed() => return,
                }
            }
        });
    }

    pub async fn finish(self) {
        self.stop.send_replace(());
        drop(timeout(SHUTDOWN_GRACE, self.stop.closed()).await);
    }
}

/// A runtime's own drop waits for its threads, which a task must not.
impl Drop for Servers {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[derive(Clone)]
struct Server {
    router: Router,
    https: Option<Arc<Https>>,
    proxies: Arc<[IpNet]>,
    stopped: watch::Receiver<()>,
}

impl Server {
    async fn accept(mut self, listener: TcpListener, limiter: ConnectionLimiter) {
        let refusals = Arc::new(Semaphore::new(MOST_REFUSALS));
        let refuser = Self { router: refusing(), ..self.clone() };
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                _ = self.stopped.changed() => return,
            };
            let Ok((stream, from)) = accepted else {
                // Out of descriptors, most likely.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let peer = Peer { address: from.ip(), uses_tls: self.https.is_some() };
            if let Some(slot) = limiter.take(peer.client()) {
                tokio::spawn(slot.during(self.clone().serve(stream, peer)));
            } else if let Ok(place) = refusals.clone().try_acquire_owned() {
                let refusal = timeout(REFUSAL_TIME, refuser.clone().serve(stream, peer));
                tokio::spawn(async move { drop((refusal.await, place)) });
            }
        }
    }

    async fn serve(self, stream: TcpStream, peer: Peer) {
        drop(stream.set_nodelay(true));
        drop(SockRef::from(&stream).set_tcp_user_timeout(Some(PATIENCE)));
        let Some(https) = &self.https else { return self.speak(stream, peer).await };
        match timeout(PATIENCE, https.accept(stream)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => self.speak(stream, peer).await,
            Err(error) => tracing::debug!("no TLS with {}: {error}", peer.address),
        }
    }

    async fn speak(mut self, stream: impl ByteStream, peer: Peer) {
        let service = TowerToHyperService::new(self.router.map_request(move |mut request: Request<_>| {
            let peer = peer.behind(&self.proxies, request.headers());
            request.extensions_mut().insert(peer);
            request
        }));
        let mut settings = http1::Builder::new();
        settings.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(LARGEST_HEAD);
        let mut connection = std::pin::pin!(settings.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = &mut connection => return,
            _ = self.stopped.changed() => connection.as_mut().graceful_shutdown(),
        }
        drop(connection.await);
    }
}

fn refusing() -> Router {
    Router::new().fallback(async || {
        let message = format!("The API takes at most {MOST_CONNECTIONS} connections. Close some, and try again.");
        ([(header::CONNECTION, "close")], http::unavailable(message))
    })
}
