//! Serving the APIs, on threads of their own: no amount of requests then keeps a heartbeat waiting.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::anyhow;
use axum::Router;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How long requests that are under way get to finish after SIGTERM.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);

pub async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|error| anyhow!("cannot listen on {address} ({error}): free it, or choose another with --{flag}"))
}

pub struct Servers {
    runtime: Option<Runtime>,
    running: JoinSet<std::io::Result<()>>,
    stop: watch::Sender<()>,
}

impl Servers {
    pub fn start(all: impl IntoIterator<Item = (TcpListener, Router)>) -> anyhow::Result<Self> {
        let mut servers = Self { runtime: None, running: JoinSet::new(), stop: watch::Sender::new(()) };
        let runtime = servers.runtime.insert(Builder::new_multi_thread().thread_name("api").enable_all().build()?);
        for (listener, router) in all {
            servers.running.spawn_on(serve(listener.into_std()?, router, servers.stop.subscribe()), runtime.handle());
        }
        Ok(servers)
    }

    pub async fn finish(mut self) {
        self.stop.send_replace(());
        drop(timeout(SHUTDOWN_GRACE, std::mem::take(&mut self.running).join_all()).await);
    }
}

/// A runtime's own drop waits for its threads, which a task must not.
impl Drop for Servers {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn serve(
    listener: std::net::TcpListener,
    router: Router,
    mut stopped: watch::Receiver<()>,
) -> std::io::Result<()> {
    let server = axum::serve(TcpListener::from_std(listener)?.tap_io(|stream| drop(stream.set_nodelay(true))), router);
    server.with_graceful_shutdown(async move { drop(stopped.changed().await) }).await
}
