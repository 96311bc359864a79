//! The link between a controller and the agents in its own process.

use std::io;

use futures::{sink, stream};
use lbaasd_core::model::ProtocolVersion;
use tokio::sync::mpsc;

use crate::io::controller::Controller;
use crate::io::link::{AgentEnd, Dialer, Link};

#[derive(Clone)]
pub struct ChannelDialer(pub Controller);

impl Dialer for ChannelDialer {
    async fn dial(&mut self) -> io::Result<AgentEnd> {
        let (to_controller, from_agent) = mpsc::channel(64);
        let (to_agent, from_controller) = mpsc::channel(64);
        self.0.accept(end(to_agent, from_agent), None).await;
        Ok(end(to_controller, from_controller))
    }
}

fn end<Out: Send + 'static, In: Send + 'static>(
    sender: mpsc::Sender<Out>,
    mut receiver: mpsc::Receiver<In>,
) -> Link<Out, In> {
    let send = |sender: mpsc::Sender<Out>, message| async move {
        sender.send(message).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(sender)
    };
    Link {
        protocol: ProtocolVersion::NEWEST,
        sink: Box::pin(sink::unfold(sender, send)),
        stream: Box::pin(stream::poll_fn(move |context| receiver.poll_recv(context).map(|message| message.map(Ok)))),
    }
}
