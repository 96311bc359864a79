//! The controller's loop: step the plugin, commit, and only then let anyone see the result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::clock::Clock;
use super::link::{ControllerEnd, QUEUE};
use super::store::{CommitError, Store};
use crate::core::machine::Machine;
use crate::core::model::{Chance, PublicKey, Refusal, Seed};
use crate::core::plugin::{Command, Done, Effect, Input, LinkId, Plugin, RequestId, Settings, Snapshot};
use crate::core::protocol::{Outcome, ToAgent, ToController};
use crate::core::time::{Backoff, Uptime};

/// Inputs that may share one commit.
const BATCH: usize = 256;
/// Keeps timers that need the store from spinning while it is down.
const TICK_PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("The request could not be stored, and changed nothing. Try again.")]
    NotStored,
    #[error("It is not known whether the request was stored. Read the resource before trying again.")]
    Unknown,
}

type Replier = oneshot::Sender<Result<Done, CommandError>>;

enum Arrival {
    Command(Command, Replier),
    Link(ControllerEnd, Option<PublicKey>),
    Message(LinkId, ToController),
    Closed(LinkId),
}

/// How the API and agents reach a controller.
#[derive(Clone)]
pub struct Controller {
    inbox: mpsc::Sender<Arrival>,
    snapshots: watch::Receiver<Option<Arc<Snapshot>>>,
}

impl Controller {
    /// Loads the store and commits a new epoch. Nothing is served until the loop is run.
    pub async fn start<S: Store>(
        mut store: S,
        settings: Settings,
        seed: Seed,
        clock: Clock,
    ) -> anyhow::Result<(Self, ControllerLoop<S>)> {
        let (settings, mut chance) = (Arc::new(settings), Chance::new(seed));
        let plugin = load(&mut store, &settings, &mut chance, &clock).await?;
        let (inbox, arrivals) = mpsc::channel(QUEUE);
        let (publisher, snapshots) = watch::channel(Some(Arc::new(plugin.snapshot().clone())));
        let controller = Self { inbox: inbox.clone(), snapshots };
        let (links, pumps, last_id, ticks_from) = Default::default();
        Ok((
            controller,
            ControllerLoop {
                plugin,
                store,
                chance,
                clock,
                inbox,
                arrivals,
                publisher,
                links,
                pumps,
                last_id,
                ticks_from,
            },
        ))
    }

    /// The state as of the last commit. There is none while the store is being read again.
    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.snapshots.borrow().clone()
    }

    pub async fn execute(&self, command: Command) -> Result<Done, CommandError> {
        let (replier, reply) = oneshot::channel();
        self.inbox.send(Arrival::Command(command, replier)).await.map_err(|_| CommandError::NotStored)?;
        reply.await.unwrap_or(Err(CommandError::Unknown))
    }

    /// A controller that has stopped drops the link, which its agent sees as any other break.
    /// `key` is what the other end has proved to hold, unless it is in this process.
    pub async fn accept(&self, link: ControllerEnd, key: Option<PublicKey>) {
        drop(self.inbox.send(Arrival::Link(link, key)).await);
    }
}

pub struct ControllerLoop<S> {
    plugin: Plugin,
    store: S,
    chance: Chance,
    clock: Clock,
    inbox: mpsc::Sender<Arrival>,
    arrivals: mpsc::Receiver<Arrival>,
    publisher: watch::Sender<Option<Arc<Snapshot>>>,
    links: BTreeMap<LinkId, (mpsc::Sender<ToAgent>, Option<PublicKey>)>,
    pumps: JoinSet<()>,
    last_id: u64,
    ticks_from: Uptime,
}

/// The steps that share one commit.
#[derive(Default)]
struct Batch {
    effects: Vec<Effect>,
    repliers: BTreeMap<RequestId, Replier>,
    /// Links whose messages would be lost if the batch were undone.
    heard: BTreeSet<LinkId>,
}

impl<S: Store> ControllerLoop<S> {
    /// Returns only when one of its tasks panics.
    pub async fn run(mut self) -> anyhow::Result<()> {
        let mut arrivals = Vec::new();
        loop {
            let tick_at = self.plugin.deadline().map(|deadline| deadline.max(self.ticks_from));
            tokio::select! {
                // Waiting heartbeats go first, or our own delay would pass for an agent's silence.
                biased;
                _ = self.arrivals.recv_many(&mut arrivals, BATCH) => {}
                Some(ended) = self.pumps.join_next() => { ended?; continue }
                () = self.clock.sleep_until(tick_at) => {}
            }
            let (checkpoint, now) = (self.plugin.clone(), self.clock.now());
            let mut batch = Batch::default();
            for arrival in arrivals.drain(..) {
                if let Some(input) = self.admit(arrival, &mut batch) {
                    batch.effects.extend(self.plugin.handle(now, input));
                }
            }
            if tick_at.is_some_and(|at| at <= now.uptime) {
                batch.effects.extend(self.plugin.handle(now, Input::Tick));
            }
            match commit(&mut self.store, &mut batch.effects).await {
                Ok(()) => self.release(batch),
                Err(error) => {
                    tracing::error!("could not commit: {error}");
                    match error {
                        CommitError::Failed(_) => self.undo(batch, checkpoint),
                        CommitError::Unknown(_) => self.reload(batch).await,
                    }
                }
            }
        }
    }

    fn admit(&mut self, arrival: Arrival, batch: &mut Batch) -> Option<Input> {
        self.last_id += 1;
        match arrival {
            Arrival::Command(command, replier) => {
                batch.repliers.insert(RequestId(self.last_id), replier);
                Some(Input::Command(RequestId(self.last_id), command))
            }
            Arrival::Link(link, key) => {
                self.open(LinkId(self.last_id), link, key);
                None
            }
            Arrival::Message(link, message) => {
                let (_, key) = self.links.get(&link)?;
                log(&message);
                batch.heard.insert(link);
                Some(match message {
                    ToController::Hello(hello) => Input::Hello(link, key.clone(), hello),
                    message => Input::Message(link, message),
                })
            }
            Arrival::Closed(link) => {
                self.links.remove(&link);
                batch.heard.insert(link);
                Some(Input::Closed(link))
            }
        }
    }

    fn open(&mut self, id: LinkId, link: ControllerEnd, key: Option<PublicKey>) {
        let (sender, outgoing) = mpsc::channel(QUEUE);
        let (inbox, patience) = (self.inbox.clone(), self.plugin.snapshot().settings.agent_down_after);
        self.links.insert(id, (sender, key));
        self.pumps.spawn(async move {
            let reason = link.pump(outgoing, &inbox, |message| Arrival::Message(id, message), patience).await;
            tracing::debug!("link {} ended: {reason}", id.0);
            drop(inbox.send(Arrival::Closed(id)).await);
        });
    }

    /// The snapshot goes out first, so that a client reads its own write.
    fn release(&mut self, mut batch: Batch) {
        self.publisher.send_replace(Some(Arc::new(self.plugin.snapshot().clone())));
        for effect in batch.effects {
            match effect {
                Effect::Reply(request, result) => {
                    if let Some(replier) = batch.repliers.remove(&request) {
                        drop(replier.send(result.map_err(CommandError::Refused)));
                    }
                }
                Effect::Send(link, message) => {
                    // A link never skips a message. If one does not fit, the link ends.
                    if self.links.get(&link).is_some_and(|(sender, _)| sender.try_send(message).is_err()) {
                        self.links.remove(&link);
                    }
                }
                Effect::Close(link) => drop(self.links.remove(&link)),
                Effect::Note(note) => tracing::info!("{note}"),
                Effect::Commit(_) => {}
            }
        }
    }

    /// Returns to the last commit. Agents that were heard since then reconnect and say it again.
    fn undo(&mut self, batch: Batch, checkpoint: Plugin) {
        let now = self.clock.now();
        self.plugin = checkpoint;
        self.plugin.postpone_saves(now);
        self.ticks_from = now.uptime + TICK_PAUSE_AFTER_FAILURE;
        for link in batch.heard {
            self.links.remove(&link);
            self.plugin.handle(now, Input::Closed(link));
        }
        batch.repliers.into_values().for_each(|replier| drop(replier.send(Err(CommandError::NotStored))));
    }

    /// Only the store knows what happened, so start again from it.
    async fn reload(&mut self, batch: Batch) {
        self.publisher.send_replace(None);
        self.links.clear();
        drop(batch);
        let (settings, mut backoff) = (self.plugin.snapshot().settings.clone(), Backoff::default());
        self.plugin = loop {
            match load(&mut self.store, &settings, &mut self.chance, &self.clock).await {
                Ok(plugin) => break plugin,
                Err(error) => tracing::error!("{error:#}"),
            }
            self.turn_away_until(self.clock.now().uptime + backoff.next_pause()).await;
        };
        self.release(Batch::default());
    }

    async fn turn_away_until(&mut self, deadline: Uptime) {
        loop {
            tokio::select! {
                () = self.clock.sleep_until(Some(deadline)) => return,
                Some(arrival) = self.arrivals.recv() => if let Arrival::Command(_, replier) = arrival {
                    drop(replier.send(Err(CommandError::NotStored)));
                },
            }
        }
    }
}

async fn load(
    store: &mut impl Store,
    settings: &Arc<Settings>,
    chance: &mut Chance,
    clock: &Clock,
) -> anyhow::Result<Plugin> {
    let records = store.load().await.context("could not read the store")?;
    let mut plugin = Plugin::start(records, settings.clone(), chance.seed(), clock.now());
    commit(store, &mut plugin.handle(clock.now(), Input::Tick)).await.context("could not write to the store")?;
    Ok(plugin)
}

async fn commit(store: &mut impl Store, effects: &mut [Effect]) -> Result<(), CommitError> {
    let mut changes = Vec::new();
    for effect in effects {
        if let Effect::Commit(more) = effect {
            changes.append(more);
        }
    }
    if changes.is_empty() { Ok(()) } else { store.commit(changes).await }
}

fn log(message: &ToController) {
    match message {
        ToController::Hello(hello) => {
            tracing::debug!(host = %hello.profile.host, kind = %hello.profile.kind, "an agent connected")
        }
        ToController::Report(report) => {
            let (load_balancer, version) = (report.id, report.stamp.version);
            match &report.outcome {
                Outcome::Working => {}
                Outcome::Applied(rejected) => {
                    tracing::info!(%load_balancer, %version, refused_parts = rejected.len(), "applied")
                }
                Outcome::Failed(reason) => tracing::warn!(%load_balancer, %version, "not applied: {reason}"),
                Outcome::Removed => tracing::info!(%load_balancer, "removed"),
            }
        }
        _ => {}
    }
}
