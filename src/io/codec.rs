//! Messages on a byte stream: each is a length, and that much JSON.

use std::io;

use bytes::Bytes;
use futures::{SinkExt, StreamExt, future};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::link::Link;
use crate::core::model::Protocol;
use crate::core::to_json;

/// Before the other side has shown who it is.
const LARGEST_GREETING: usize = 4 << 10;
const LARGEST_FRAME: usize = 64 << 20;

pub trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> ByteStream for S {}

/// A stream that is not yet a link, and takes only small frames.
pub struct Frames<S>(Framed<S, LengthDelimitedCodec>);

impl<S: ByteStream> Frames<S> {
    pub fn new(stream: S) -> Self {
        Self(LengthDelimitedCodec::builder().max_frame_length(LARGEST_GREETING).new_framed(stream))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.send(Bytes::from(to_json(message))).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)??)?)
    }

    pub fn into_link<Out: Serialize + 'static, In: DeserializeOwned>(mut self, protocol: Protocol) -> Link<Out, In> {
        self.0.codec_mut().set_max_frame_length(LARGEST_FRAME);
        let (sink, stream) = self.0.split();
        Link {
            protocol,
            sink: Box::pin(sink.with(|message: Out| future::ok::<_, io::Error>(Bytes::from(to_json(&message))))),
            stream: Box::pin(stream.map(|frame| Ok(serde_json::from_slice(&frame?)?))),
        }
    }
}
