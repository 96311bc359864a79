//! Messages on a byte stream: each is a length, and that much JSON.

use std::io;

use bytes::Bytes;
use futures::{SinkExt, StreamExt, future};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::LengthDelimitedCodec;

use super::link::Link;
use crate::core::to_json;

const LARGEST_FRAME: usize = 64 << 20;

pub fn framed<Out: Serialize + 'static, In: DeserializeOwned>(
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
) -> Link<Out, In> {
    let (sink, stream) = LengthDelimitedCodec::builder().max_frame_length(LARGEST_FRAME).new_framed(stream).split();
    Link {
        sink: Box::pin(sink.with(|message: Out| future::ok::<_, io::Error>(Bytes::from(to_json(&message))))),
        stream: Box::pin(stream.map(|frame| Ok(serde_json::from_slice(&frame?)?))),
    }
}
