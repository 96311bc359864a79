//! Letting a new copy of an announced load balancer learn the other copies' stick tables before it gets clients.
//! Both waits are limited, since a copy without those tables is better than none.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;
use lbaasd_core::agent::TIME_TO_CONVERGE;
use lbaasd_core::dataplane::haproxy::{Peer, UNKNOWN_PEER, is_awaiting_peers};
use lbaasd_core::protocol::Siblings;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpSocket;
use tokio::time::{Instant, sleep, timeout};

use super::admin::Admin;
use crate::io::real::host::namespace::Namespace;

/// Less than the time that a task gets.
const SIBLINGS_LIMIT: Duration = Duration::from_secs(8);
/// Enough for a second SYN. A sibling that does not answer that has probably lost its host.
const CONNECT_LIMIT: Duration = Duration::from_millis(1500);
const PAUSE: Duration = Duration::from_millis(50);

/// A sibling accepts this copy once it has reloaded with a configuration that names it.
pub async fn await_siblings(namespace: &Namespace, siblings: &Siblings) -> anyhow::Result<()> {
    let accepted_by = async |other: &IpAddr| {
        while is_unknown_to(namespace, siblings.own, *other).await.unwrap_or(false) {
            sleep(PAUSE).await;
        }
    };
    if timeout(SIBLINGS_LIMIT, join_all(siblings.others.iter().map(accepted_by))).await.is_err() {
        tracing::warn!("the copy at {} starts before all others accept it, and may lack their sessions", siblings.own);
    }
    Ok(())
}

async fn is_unknown_to(namespace: &Namespace, own: IpAddr, other: IpAddr) -> io::Result<bool> {
    let (own, other) = (Peer::sibling(own), Peer::sibling(other));
    let socket = namespace.request(if other.address.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 })?;
    let mut stream = timeout(CONNECT_LIMIT, socket.connect(other.address)).await??;
    stream.write_all(own.hello_to(&other).as_bytes()).await?;
    let mut status = String::new();
    BufReader::new(stream).read_line(&mut status).await?;
    Ok(status.trim_end() == UNKNOWN_PEER)
}

pub async fn await_stick_tables(new: &mut Admin) -> anyhow::Result<()> {
    let deadline = Instant::now() + TIME_TO_CONVERGE;
    while is_awaiting_peers(&new.ask("show peers").await?) && Instant::now() < deadline {
        sleep(PAUSE).await;
    }
    Ok(())
}
