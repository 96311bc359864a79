//! Sockets that close in a fixed order when their process crashes.
//!
//! tokio drops a runtime's tasks in an order that depends on ids which all runtimes share, and each
//! close draws a latency from the run's dice. Without this, a seed's outcome would depend on its neighbours.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::TcpStream;

use super::process::Process;
use crate::io::sim::Shared;

/// Those of one run of a process. They close with the last copy of this.
#[derive(Clone)]
pub struct Sockets {
    process: Process,
    abandoned: Shared<BTreeMap<[Option<SocketAddr>; 2], TcpStream>>,
}

impl Sockets {
    pub fn of(process: &Process) -> Self {
        Self { process: process.clone(), abandoned: Shared::default() }
    }

    pub fn track(&self, stream: TcpStream) -> Socket {
        Socket { ends: [stream.local_addr().ok(), stream.peer_addr().ok()], stream: Some(stream), all: self.clone() }
    }
}

pub struct Socket {
    stream: Option<TcpStream>,
    ends: [Option<SocketAddr>; 2],
    all: Sockets,
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.all.process.is_dying() {
            self.all.abandoned.lock().extend(self.stream.take().map(|stream| (self.ends, stream)));
        }
    }
}

impl Socket {
    fn poll<T>(&mut self, poll: impl FnOnce(Pin<&mut TcpStream>) -> Poll<T>) -> Poll<T> {
        self.stream.as_mut().map_or(Poll::Pending, |stream| poll(Pin::new(stream)))
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_read(context, buffer))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll(|stream| stream.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll(|stream| stream.poll_shutdown(context))
    }
}
