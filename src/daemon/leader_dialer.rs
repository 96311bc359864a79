//! How the agents inside `lbaasd serve` reach whichever controller leads.

use std::io;

use lbaasd_core::model::HostName;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::io::controller::Controller;
use crate::io::link::{AgentEnd, Dialer};
use crate::io::real::link::channel::ChannelDialer;
use crate::io::real::link::tls::{self, KeyPair};
use crate::io::remote::{ANSWER_LIMIT, Proof, greet};

#[derive(Clone)]
pub struct LeaderDialer {
    pub own: Controller,
    /// The controllers' own, so both ends prove the same one.
    pub key: KeyPair,
    pub host: HostName,
}

impl Dialer for LeaderDialer {
    async fn dial(&mut self) -> io::Result<AgentEnd> {
        let Some(leadership) = self.own.leadership().filter(|_| self.own.snapshot().is_none()) else {
            return ChannelDialer(self.own.clone()).dial().await;
        };
        let address = leadership.leaders_address().map_err(io::Error::other)?;
        let connect = async {
            let stream = TcpStream::connect(&address).await?;
            stream.set_nodelay(true)?;
            tls::connect(stream, &self.key, &Proof::Key(self.key.public())).await
        };
        let stream = timeout(ANSWER_LIMIT, connect).await.unwrap_or_else(|late| Err(late.into()));
        let stream = stream.map_err(|error| io::Error::new(error.kind(), format!("{address}: {error}")))?;
        greet(stream, self.host.clone(), None).await.map(|(link, _)| link)
    }
}
