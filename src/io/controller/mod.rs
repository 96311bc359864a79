//! How the APIs and the agents reach a controller, and what they see of it.

mod caching;
mod run;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use lbaasd_core::model::{PublicKey, Refusal};
use lbaasd_core::planted;
use lbaasd_core::plugin::{Command, CommandOutcome, Committed, LinkId, Snapshot};
use lbaasd_core::protocol::ToController;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::leadership::Leadership;
use super::link::ControllerEnd;
use super::meters::Meters;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("The request could not be stored, and changed nothing. Try again.")]
    NotStored,
    #[error("It is not known whether the request was stored. Read the resource before trying again.")]
    Unknown,
    #[error("The service is too busy, and changed nothing. Try again.")]
    Busy,
}

type Replier = oneshot::Sender<Result<CommandOutcome, CommandError>>;

enum Arrival {
    Command(Box<Command>, Replier, Instant),
    Link(ControllerEnd, Option<PublicKey>),
    Message(LinkId, Box<ToController>),
    Closed(LinkId),
}

impl Arrival {
    fn turn_away(self) {
        if let Self::Command(_, replier, _) = self {
            drop(replier.send(Err(CommandError::NotStored)));
        }
    }
}

/// In the order in which they are served.
#[derive(Clone)]
struct Lanes<T> {
    /// What keeps a link alive: its start, and heartbeats.
    vital: T,
    messages: T,
    commands: T,
}

impl Lanes<mpsc::Receiver<Arrival>> {
    async fn next(&mut self) -> Option<Arrival> {
        tokio::select! {
            biased;
            arrival = self.vital.recv() => arrival,
            arrival = self.messages.recv() => arrival,
            arrival = self.commands.recv() => arrival,
        }
    }
}

#[derive(Clone)]
pub struct Controller {
    inbox: Lanes<mpsc::Sender<Arrival>>,
    snapshots: watch::Receiver<Option<Arc<Snapshot>>>,
    /// Only one of several controllers has it.
    leadership: Option<Leadership>,
    /// The epoch of the last term that was opened to clients.
    opened: Arc<AtomicI64>,
    is_for_clients: bool,
    pub meters: Meters,
}

impl Controller {
    /// The state as of the last commit. There is none while the store is being read again, or without the lease.
    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        // While this is borrowed, no later term can begin and vouch for it.
        let snapshot = self.snapshots.borrow();
        let is_open = |it: &Leadership| !self.is_for_clients || self.opened.load(Ordering::SeqCst) == it.epoch();
        let leads = |it: &Leadership| it.time_left().is_some() || planted!(ReadWithoutTheLease);
        snapshot.clone().filter(|_| self.leadership.as_ref().is_none_or(|it| leads(it) && is_open(it)))
    }

    pub fn why_no_snapshot(&self) -> &'static str {
        self.leadership.as_ref().map_or("The store cannot be read just now.", Leadership::why_not_serving)
    }

    pub fn leadership(&self) -> Option<&Leadership> {
        self.leadership.as_ref()
    }

    /// Waits until the store is loaded in a term with a later epoch, and returns that.
    pub async fn term_after(&self, epoch: i64) -> i64 {
        let mut snapshots = self.snapshots.clone();
        loop {
            let present = self.leadership.as_ref().map_or(0, Leadership::epoch);
            if present > epoch && self.snapshot().is_some() {
                return present;
            }
            if snapshots.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// A handle that shows nothing of a term until [`Self::open`].
    pub fn for_clients(&self) -> Self {
        Self { is_for_clients: true, ..self.clone() }
    }

    pub fn open(&self, epoch: i64) {
        self.opened.store(epoch, Ordering::SeqCst);
    }

    /// Returns when there is a new snapshot, or none any more.
    pub async fn changed(&mut self) {
        if self.snapshots.changed().await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn execute(&self, command: Command) -> Result<CommandOutcome, CommandError> {
        let (replier, reply) = oneshot::channel();
        self.inbox
            .commands
            .try_send(Arrival::Command(Box::new(command), replier, Instant::now()))
            .map_err(|_| CommandError::Busy)?;
        reply.await.unwrap_or(Err(CommandError::Unknown))
    }

    /// For [lbaasd's own commands](Command::internal), which are no dry runs and need nothing from outside.
    pub async fn commit(&self, command: Command) -> Result<Committed, CommandError> {
        match self.execute(command).await? {
            CommandOutcome::Committed(committed) => Ok(committed),
            CommandOutcome::Previewed(_) | CommandOutcome::Needs(_) => Err(CommandError::NotStored),
        }
    }

    /// A controller that has stopped drops the link, which its agent sees as any other break.
    /// `key` is what the other end has proved to hold, unless it is in this process.
    pub async fn accept(&self, link: ControllerEnd, key: Option<PublicKey>) {
        drop(self.inbox.vital.send(Arrival::Link(link, key)).await);
    }
}
