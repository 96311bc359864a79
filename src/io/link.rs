//! A link between the controller and one agent: messages in order, until it breaks.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use futures::{Sink, SinkExt, Stream, StreamExt};
use lbaasd_core::model::ProtocolVersion;
use lbaasd_core::protocol::{ToAgent, ToController};
use tokio::sync::mpsc;
use tokio::time::timeout;

/// Messages that may wait for one link. A peer that falls further behind is cut off, and catches
/// up through the sync that starts its next link.
pub const QUEUE: usize = 4_096;
/// For all the parts of a message. A peer that has gone is noticed sooner, by its silence.
const LONGEST_SEND: Duration = Duration::from_secs(60);

pub struct Link<Out, In> {
    pub protocol: ProtocolVersion,
    pub sink: Pin<Box<dyn Sink<Out, Error = io::Error> + Send>>,
    pub stream: Pin<Box<dyn Stream<Item = io::Result<In>> + Send>>,
}

pub type AgentEnd = Link<ToController, ToAgent>;
pub type ControllerEnd = Link<ToAgent, ToController>;

/// How an agent reaches its controller.
pub trait Dialer: Send + 'static {
    fn dial(&mut self) -> impl Future<Output = io::Result<AgentEnd>> + Send;
}

impl<Out, In> Link<Out, In> {
    /// Moves messages both ways, and returns why it stopped. Both sides send heartbeats, so a link
    /// that is silent for `patience` is dead even if nothing says so.
    pub async fn pump<'a, Event: 'a>(
        self,
        mut outgoing: mpsc::Receiver<Out>,
        route: impl Fn(In) -> (&'a mpsc::Sender<Event>, Event),
        patience: Duration,
    ) -> io::Error {
        let Self { mut sink, mut stream, .. } = self;
        let write = async {
            while let Some(message) = outgoing.recv().await {
                timeout(patience.max(LONGEST_SEND), sink.send(message)).await??;
            }
            Err::<(), _>(io::Error::other("closed on this side"))
        };
        let read = async {
            while let Some(message) = timeout(patience, stream.next()).await? {
                let (incoming, event) = route(message?);
                incoming.send(event).await.map_err(|_| io::Error::other("stopping"))?;
            }
            Ok(())
        };
        let result = tokio::select! {
            result = write => result,
            result = read => result,
        };
        result.err().unwrap_or_else(|| io::Error::other("closed by the other side"))
    }
}
