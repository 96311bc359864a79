//! Messages on a byte stream: each is a length, and that much JSON.

mod frames;

use std::io;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use lbaasd_core::Json;
use lbaasd_core::model::ProtocolVersion;
use lbaasd_core::protocol::ToAgent;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::link::{AgentEnd, Link};

/// Before the other side has shown who it is.
const LARGEST_GREETING: usize = 4 << 10;

pub trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> ByteStream for S {}

/// A stream that is not yet a link, and takes only small frames.
pub struct Frames<S>(Framed<S, LengthDelimitedCodec>, Option<usize>);

impl<S: ByteStream> Frames<S> {
    pub fn new(stream: S) -> Self {
        Self(LengthDelimitedCodec::builder().max_frame_length(LARGEST_GREETING).new_framed(stream), None)
    }

    /// Its link will send a longer message in parts. With `None`, the other side takes none.
    pub fn in_parts_of(self, part_bytes: Option<usize>) -> Self {
        Self(self.0, part_bytes)
    }

    pub async fn send(&mut self, message: &impl Json) -> io::Result<()> {
        self.0.send(Bytes::from(message.to_json())).await
    }

    pub async fn receive<T: Json>(&mut self) -> io::Result<T> {
        Ok(T::from_json(&self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)??)?)
    }

    pub fn into_link<Out: Json + 'static, In: Json + 'static>(self, protocol: ProtocolVersion) -> Link<Out, In> {
        frames::link(self.0, protocol, self.1, In::from_json)
    }

    /// What the agent does not understand costs it that part, and not the link.
    pub fn into_agent_end(self, protocol: ProtocolVersion) -> AgentEnd {
        frames::link(self.0, protocol, self.1, |frame| {
            let (message, left_out) = ToAgent::read(frame)?;
            if let Some(left_out) = left_out {
                tracing::warn!("this agent does not understand {left_out}; upgrade it");
            }
            Ok(message)
        })
    }
}
