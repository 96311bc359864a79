//! Carries a link's messages in [frames](lbaasd_core::protocol::into_frames) of bounded size.

use std::future::ready;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::SplitSink;
use futures::{FutureExt, SinkExt, StreamExt, sink};
use lbaasd_core::Json;
use lbaasd_core::model::ProtocolVersion;
use lbaasd_core::protocol::{FrameError, LARGEST_FRAME, PART_BYTES, Reassembly, closing_frame, into_frames};
use tokio::sync::Mutex;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::ByteStream;
use crate::io::link::Link;

/// It reads the same in both directions.
const HEARTBEAT: &[u8] = b"\"heartbeat\"";

/// A link that cannot go on because of a frame ends with [`io::ErrorKind::InvalidData`], on both sides if it can.
pub fn link<Out: Json + 'static, In: 'static>(
    mut framed: Framed<impl ByteStream, LengthDelimitedCodec>,
    protocol: ProtocolVersion,
    part_bytes: Option<usize>,
    read: fn(&[u8]) -> serde_json::Result<In>,
) -> Link<Out, In> {
    framed.codec_mut().set_max_frame_length(LARGEST_FRAME);
    let (frames_out, frames_in) = framed.split();
    let writer = Arc::new(Writer { frames: Mutex::new(frames_out), part_bytes });
    let sink = sink::unfold(writer.clone(), |writer, message: Out| {
        let message = message.to_json().into_bytes();
        async move { writer.send(message).await.map(|()| writer) }
    });
    let mut reassembly = Reassembly::default();
    let mut take = move |frame: &[u8]| match reassembly.add(frame).map_err(invalid)? {
        // Heartbeats wait behind a long message, so each full part counts as one.
        None if frame.len() > PART_BYTES => io::Result::Ok(Some(HEARTBEAT.to_vec())),
        message => Ok(message),
    };
    let messages = frames_in.filter_map(move |frame| ready(frame.and_then(|frame| take(&frame)).transpose()));
    let stream = messages.map(move |message| {
        message.and_then(|message| read(&message).map_err(unreadable)).inspect_err(|error| writer.say_why(error))
    });
    Link { protocol, sink: Box::pin(sink), stream: Box::pin(stream) }
}

struct Writer<S> {
    frames: Mutex<SplitSink<Framed<S, LengthDelimitedCodec>, Bytes>>,
    /// `None` when the other side knows only whole messages.
    part_bytes: Option<usize>,
}

impl<S: ByteStream> Writer<S> {
    async fn send(&self, message: Vec<u8>) -> io::Result<()> {
        let frames = into_frames(message, self.part_bytes).map_err(invalid).inspect_err(|error| self.say_why(error))?;
        for frame in frames {
            self.frames.lock().await.send(frame.into()).await?;
        }
        Ok(())
    }

    /// Only if that takes no waiting, as the link is about to end.
    fn say_why(&self, error: &io::Error) {
        let is_their_reason = matches!(error.get_ref().and_then(|it| it.downcast_ref()), Some(FrameError::Closed(_)));
        if error.kind() == io::ErrorKind::InvalidData
            && !is_their_reason
            && self.part_bytes.is_some()
            && let Ok(mut frames) = self.frames.try_lock()
        {
            _ = frames.send(closing_frame(&error.to_string()).into()).now_or_never();
        }
    }
}

fn invalid(error: FrameError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

fn unreadable(error: serde_json::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a message cannot be read: {error}"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tokio::io::{AsyncWriteExt, DuplexStream, duplex};

    use super::*;
    use lbaasd_core::model::Id;
    use lbaasd_core::protocol::{ToAgent, ToController};

    fn end<Out: Json + 'static, In: Json + 'static>(stream: DuplexStream) -> Link<Out, In> {
        let framed = Framed::new(stream, LengthDelimitedCodec::new());
        link(framed, ProtocolVersion::V2, Some(PART_BYTES), In::from_json)
    }

    #[tokio::test]
    async fn a_message_longer_than_any_frame_arrives_whole_and_its_parts_keep_the_link_alive() {
        let (near, far) = duplex(1 << 20);
        let mut controller = end::<ToAgent, ToController>(near);
        let mut agent = end::<ToController, ToAgent>(far);
        tokio::spawn(async move { controller.sink.send(ToAgent::Refused("a".repeat(LARGEST_FRAME))).await });
        for _ in 0..LARGEST_FRAME / PART_BYTES {
            assert!(matches!(agent.stream.next().await, Some(Ok(ToAgent::Heartbeat))));
        }
        assert!(matches!(agent.stream.next().await, Some(Ok(ToAgent::Refused(text))) if text.len() == LARGEST_FRAME));
    }

    #[tokio::test]
    async fn a_message_whose_link_breaks_half_way_is_not_delivered() {
        let ports: BTreeSet<_> = (0..100).map(|it| Id::new(uuid::Uuid::from_u128(it))).collect();
        let mut frames = into_frames(ToController::PortsUp(ports).to_json().into_bytes(), Some(100)).unwrap();
        frames.pop();
        let (near, far) = duplex(1 << 20);
        let mut agent = Framed::new(far, LengthDelimitedCodec::new());
        for frame in frames {
            agent.send(Bytes::from(frame)).await.unwrap();
        }
        drop(agent);
        assert!(end::<ToAgent, ToController>(near).stream.next().await.is_none());
    }

    #[tokio::test]
    async fn both_sides_learn_why_a_frame_has_ended_their_link() {
        for (bytes, cause) in [(&b"\0\0\0\x01{"[..], "a message cannot be read"), (b"\xff\0\0\0", "too big")] {
            let (near, mut far) = duplex(1 << 20);
            far.write_all(bytes).await.unwrap();
            let here = end::<ToAgent, ToController>(near).stream.next().await.unwrap().unwrap_err();
            let there = end::<ToController, ToAgent>(far).stream.next().await.unwrap().unwrap_err();
            for error in [here, there] {
                assert!(error.kind() == io::ErrorKind::InvalidData && error.to_string().contains(cause), "{error}");
            }
        }
    }
}
