//! Letting a new copy of an announced load balancer learn the other copies' stick tables before it gets clients.
//! Both waits are limited, since a copy without those tables is better than none.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use futures::future::join_all;
use lbaasd_core::agent::TIME_TO_CONVERGE;
use lbaasd_core::dataplane::haproxy::{Peer, UNKNOWN_PEER, is_awaiting_peers};
use lbaasd_core::protocol::Siblings;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpSocket;
use tokio::time::{sleep, timeout};

use super::admin::Admin;
use crate::io::real::host::namespace::Namespace;

/// Less than the time that a task gets.
const SIBLINGS_LIMIT: Duration = Duration::from_secs(8);
/// Enough for a second SYN. A sibling that takes longer has probably lost its host, or hangs.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(50);

/// A sibling accepts this copy once it has reloaded with a configuration that names it.
pub async fn await_siblings(namespace: &Namespace, siblings: &Siblings) {
    let accepted_by = async |other: &IpAddr| {
        while let Ok(Ok(true)) = timeout(ANSWER_LIMIT, is_unknown_to(namespace, siblings.own, *other)).await {
            sleep(PAUSE).await;
        }
    };
    if timeout(SIBLINGS_LIMIT, join_all(siblings.others.iter().map(accepted_by))).await.is_err() {
        tracing::warn!("the copy at {} starts before all others accept it, and may lack their sessions", siblings.own);
    }
}

async fn is_unknown_to(namespace: &Namespace, own: IpAddr, other: IpAddr) -> io::Result<bool> {
    let (own, other) = (Peer::sibling(own), Peer::sibling(other));
    let socket = namespace.request(if other.address.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 })?;
    let mut stream = socket.connect(other.address).await?;
    stream.write_all(own.hello_to(&other).as_bytes()).await?;
    let mut status = String::new();
    BufReader::new(stream).read_line(&mut status).await?;
    Ok(status.trim_end() == UNKNOWN_PEER)
}

/// It takes all its time when no sibling has tables to give, as when all copies are new.
pub async fn await_stick_tables(folder: &Path) {
    let learned = async {
        let mut admin = Admin::connect(folder).await?;
        while is_awaiting_peers(&admin.ask("show peers").await?) {
            sleep(PAUSE).await;
        }
        anyhow::Ok(())
    };
    if let Ok(Err(error)) = timeout(TIME_TO_CONVERGE, learned).await {
        tracing::warn!("cannot tell whether a new copy has the other copies' sessions: {error:#}");
    }
}
