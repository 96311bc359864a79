//! The controller's loop: step the plugin, commit, and only then let anyone see the result.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use lbaasd_core::lease::{FencingToken, GIVE_WAY_FOR};
use lbaasd_core::machine::Machine;
use lbaasd_core::model::{PublicKey, Rng, Seed};
use lbaasd_core::planted;
use lbaasd_core::plugin::{Effect, Input, LinkId, Plugin, RequestId, Settings, Snapshot};
use lbaasd_core::protocol::{Outcome, ToAgent, ToController};
use lbaasd_core::state::Records;
use lbaasd_core::time::{Backoff, Uptime};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::{Arrival, CommandError, Controller, Lanes, Replier, caching};
use crate::io::clock::Clock;
use crate::io::leadership::Leadership;
use crate::io::link::{ControllerEnd, QUEUE};
use crate::io::meters::Meters;
use crate::io::store::{CommitError, Store};

/// What agents' messages, and then commands, may take of one commit. So neither starves the other, nor the heartbeats.
const BATCH: usize = 256;
const BATCH_TIME: Duration = Duration::from_millis(10);
/// Commands beyond these are turned away, as their clients would give up anyway.
const MOST_WAITING: usize = 1_024;
const LONGEST_WAIT: Duration = Duration::from_secs(5);

impl Controller {
    /// Loads the store and commits a new epoch. Nothing is served until the loop is run.
    pub async fn start<S: Store>(
        mut store: S,
        settings: Settings,
        seed: Seed,
        clock: Clock,
    ) -> anyhow::Result<(Self, ControllerLoop<S>)> {
        let settings = Arc::new(settings);
        let mut rng = Rng::new(seed);
        let plugin = load(&mut store, None, &settings, &mut rng, &clock).await?;
        Ok(Self::assemble(plugin, store, rng, clock, None))
    }

    /// One of several controllers. Its loop loads the store each time that it comes to lead.
    pub fn stand_by<S: Store>(
        store: S,
        settings: Settings,
        seed: Seed,
        clock: Clock,
        leadership: Leadership,
    ) -> (Self, ControllerLoop<S>) {
        let mut rng = Rng::new(seed);
        let unloaded = Plugin::start(Records::default(), Arc::new(settings), rng.seed(), clock.now());
        Self::assemble(unloaded, store, rng, clock, Some(leadership))
    }

    fn assemble<S>(
        plugin: Plugin,
        store: S,
        rng: Rng,
        clock: Clock,
        leadership: Option<Leadership>,
    ) -> (Self, ControllerLoop<S>) {
        let [vital, messages, commands] = [QUEUE, QUEUE, MOST_WAITING].map(mpsc::channel);
        let inbox = Lanes { vital: vital.0, messages: messages.0, commands: commands.0 };
        let arrivals = Lanes { vital: vital.1, messages: messages.1, commands: commands.1 };
        let (publisher, snapshots) = watch::channel(leadership.is_none().then(|| Arc::new(plugin.snapshot().clone())));
        let meters = Meters::default();
        let controller = Self {
            inbox: inbox.clone(),
            snapshots,
            leadership: leadership.clone(),
            opened: Arc::default(),
            is_for_clients: false,
            meters: meters.clone(),
        };
        (
            controller,
            ControllerLoop {
                plugin,
                store,
                rng,
                clock,
                inbox,
                arrivals,
                publisher,
                links: BTreeMap::new(),
                pumps: JoinSet::new(),
                last_id: 0,
                leadership,
                meters,
            },
        )
    }
}

pub struct ControllerLoop<S> {
    plugin: Plugin,
    store: S,
    rng: Rng,
    clock: Clock,
    inbox: Lanes<mpsc::Sender<Arrival>>,
    arrivals: Lanes<mpsc::Receiver<Arrival>>,
    publisher: watch::Sender<Option<Arc<Snapshot>>>,
    links: BTreeMap<LinkId, (mpsc::Sender<ToAgent>, Option<PublicKey>)>,
    pumps: JoinSet<()>,
    last_id: u64,
    leadership: Option<Leadership>,
    meters: Meters,
}

/// The steps that share one commit.
#[derive(Default)]
struct Batch {
    effects: Vec<Effect>,
    repliers: BTreeMap<RequestId, Replier>,
}

impl<S: Store> ControllerLoop<S> {
    /// Returns only when one of its tasks panics.
    pub async fn run(mut self) -> anyhow::Result<()> {
        loop {
            if !self.leads() {
                self.reload(Batch::default()).await;
                continue;
            }
            let tick_at = self.plugin.deadline();
            let first = tokio::select! {
                biased;
                arrival = self.arrivals.next() => arrival,
                Some(ended) = self.pumps.join_next() => { ended?; continue }
                () = lost(&self.leadership) => continue,
                () = self.clock.sleep_until(tick_at) => None,
            };
            let now = self.clock.now();
            let mut batch = Batch::default();
            if let Some(arrival) = first {
                self.step(arrival, &mut batch);
            }
            // Waiting heartbeats go before the tick, or our own delay would pass for an agent's silence.
            self.drain(|lanes| &mut lanes.vital, (QUEUE, Duration::MAX), &mut batch);
            self.drain(|lanes| &mut lanes.messages, (BATCH, BATCH_TIME), &mut batch);
            self.drain(|lanes| &mut lanes.commands, (BATCH, BATCH_TIME), &mut batch);
            if tick_at.is_some_and(|at| at <= now.uptime) {
                batch.effects.extend(self.plugin.handle(self.clock.now(), Input::Tick));
            }
            if planted!(ReplyBeforeCommit) {
                let effects = batch.effects.extract_if(.., |effect| matches!(effect, Effect::Reply(..))).collect();
                self.publish_and_reply(Batch { effects, repliers: std::mem::take(&mut batch.repliers) });
            }
            match self.commit(&mut batch).await {
                Ok(()) => {
                    self.plugin.handle(self.clock.now(), Input::CommitSucceeded);
                    self.publish_and_reply(batch);
                }
                Err(error) => {
                    tracing::error!("could not commit: {error}");
                    match error {
                        CommitError::Deposed => {
                            self.undo(batch);
                            self.reload(Batch::default()).await;
                        }
                        CommitError::Failed(_) => self.undo(batch),
                        CommitError::Unknown(_) if planted!(UnknownCommitTakenForFailed) => self.undo(batch),
                        CommitError::Unknown(_) => self.reload(batch).await,
                    }
                }
            }
            while self.pumps.try_join_next().transpose()?.is_some() {}
            // A batch with nothing to commit has not waited, and the tasks that it woke may be on this thread.
            tokio::task::yield_now().await;
        }
    }

    fn leads(&self) -> bool {
        self.leadership.as_ref().is_none_or(|leadership| leadership.time_left().is_some())
    }

    /// Succeeds only if the lease still holds afterwards, since a batch that writes nothing meets no fence.
    async fn commit(&mut self, batch: &mut Batch) -> Result<(), CommitError> {
        let writes = batch.effects.iter().any(|effect| matches!(effect, Effect::Commit(_)));
        tokio::select! {
            biased;
            result = commit(&mut self.store, &mut batch.effects) => result?,
            () = lost(&self.leadership) => {}
        }
        match (self.leads(), writes) {
            (true, _) => Ok(()),
            (false, true) => Err(CommitError::Unknown("the lease ran out".into())),
            (false, false) => Err(CommitError::Deposed),
        }
    }

    fn drain(
        &mut self,
        lane: fn(&mut Lanes<mpsc::Receiver<Arrival>>) -> &mut mpsc::Receiver<Arrival>,
        (most, time): (usize, Duration),
        batch: &mut Batch,
    ) {
        let started = Instant::now();
        for _ in (0..most).take_while(|_| started.elapsed() < time) {
            let Ok(arrival) = lane(&mut self.arrivals).try_recv() else { return };
            self.step(arrival, batch);
        }
    }

    fn step(&mut self, arrival: Arrival, batch: &mut Batch) {
        if let Some(input) = self.admit(arrival, batch) {
            batch.effects.extend(self.plugin.handle(self.clock.now(), input));
        }
    }

    fn admit(&mut self, arrival: Arrival, batch: &mut Batch) -> Option<Input> {
        self.last_id += 1;
        match arrival {
            Arrival::Command(_, replier, since) if since.elapsed() > LONGEST_WAIT => {
                drop(replier.send(Err(CommandError::Busy)));
                None
            }
            Arrival::Command(command, replier, _) => {
                batch.repliers.insert(RequestId(self.last_id), replier);
                Some(Input::Command(RequestId(self.last_id), *command))
            }
            Arrival::Link(link, key) => {
                self.open(LinkId(self.last_id), link, key);
                None
            }
            Arrival::Message(link, message) => {
                let (_, key) = self.links.get(&link)?;
                log(&message);
                Some(match *message {
                    ToController::Hello(hello) => Input::Hello(link, key.clone(), hello),
                    message => Input::Message(link, message),
                })
            }
            Arrival::Closed(link) => {
                self.links.remove(&link);
                Some(Input::Closed(link))
            }
        }
    }

    fn open(&mut self, id: LinkId, link: ControllerEnd, key: Option<PublicKey>) {
        let (sender, outgoing) = mpsc::channel(QUEUE);
        let inbox = self.inbox.clone();
        let patience = self.plugin.snapshot().settings.agent_down_after;
        self.links.insert(id, (sender, key));
        self.pumps.spawn(async move {
            let peer = OnceLock::new();
            let route = |message: ToController| {
                if let ToController::Hello(hello) = &message {
                    peer.get_or_init(|| format!("the {} agent on {}", hello.profile.kind, hello.profile.host));
                }
                let is_vital = matches!(message, ToController::Hello(_) | ToController::Heartbeat);
                (if is_vital { &inbox.vital } else { &inbox.messages }, Arrival::Message(id, Box::new(message)))
            };
            let reason = link.pump(outgoing, route, patience).await;
            let peer = peer.get().map_or("an agent", String::as_str);
            if reason.kind() == std::io::ErrorKind::InvalidData {
                tracing::warn!("lost the link to {peer}: {reason}");
            } else {
                tracing::debug!("link {} to {peer} ended: {reason}", id.0);
            }
            drop(inbox.messages.send(Arrival::Closed(id)).await);
        });
    }

    /// The snapshot goes out first, so that a client reads its own write.
    fn publish_and_reply(&mut self, mut batch: Batch) {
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
                Effect::Warning(warning) => tracing::warn!("{warning}"),
                Effect::Applied(took) => self.meters.time_to_active.observe(took.as_secs_f64()),
                Effect::Commit(_) => {}
            }
        }
    }

    /// Drops the batch's effects, and tells its clients that nothing was stored.
    fn undo(&mut self, batch: Batch) {
        for effect in self.plugin.handle(self.clock.now(), Input::CommitFailed) {
            if let Effect::Close(link) = effect {
                self.links.remove(&link);
            }
        }
        for replier in batch.repliers.into_values() {
            drop(replier.send(Err(CommandError::NotStored)));
        }
    }

    /// Only the store knows what happened, so start again from it.
    async fn reload(&mut self, batch: Batch) {
        self.publisher.send_replace(None);
        self.links.clear();
        drop(batch);
        if let Some(leadership) = self.leadership.clone() {
            return self.await_term(&leadership).await;
        }
        let settings = self.plugin.snapshot().settings.clone();
        let mut backoff = Backoff::default();
        self.plugin = loop {
            match load(&mut self.store, None, &settings, &mut self.rng, &self.clock).await {
                Ok(plugin) => break plugin,
                Err(error) => tracing::error!("{error:#}"),
            }
            self.turn_away_until(self.clock.now().uptime + backoff.next_pause()).await;
        };
        self.publish_and_reply(Batch::default());
    }

    /// The new epoch comes before the load, so that no commit of an earlier one can land after it.
    async fn await_term(&mut self, leadership: &Leadership) {
        let settings = self.plugin.snapshot().settings.clone();
        // A leader's records would otherwise stay in memory beside the cache.
        self.plugin = Plugin::start(Records::default(), settings.clone(), Seed::default(), self.clock.now());
        let Self { store, rng, clock, arrivals, .. } = self;
        let mut pause = Duration::ZERO;
        let lead = async {
            loop {
                let fence = tokio::select! {
                    biased;
                    fence = leadership.next_term(pause) => fence,
                    never = caching::keep_up_to_date(store, clock) => match never {},
                };
                tokio::select! {
                    biased;
                    loaded = load(store, Some(fence), &settings, rng, clock) => match loaded {
                        Ok(plugin) => break plugin,
                        Err(error) => tracing::error!("{error:#}"),
                    },
                    () = leadership.lost() => {}
                }
                // Another controller may fare better.
                pause = GIVE_WAY_FOR;
            }
        };
        let turn_all_away = async {
            while let Some(arrival) = arrivals.next().await {
                arrival.turn_away();
            }
            std::future::pending().await
        };
        self.plugin = tokio::select! {
            biased;
            never = turn_all_away => never,
            plugin = lead => plugin,
        };
        self.publish_and_reply(Batch::default());
    }

    async fn turn_away_until(&mut self, deadline: Uptime) {
        loop {
            tokio::select! {
                () = self.clock.sleep_until(Some(deadline)) => return,
                Some(arrival) = self.arrivals.next() => arrival.turn_away(),
            }
        }
    }
}

/// A controller that has its store to itself never loses it.
async fn lost(leadership: &Option<Leadership>) {
    match leadership {
        Some(leadership) => leadership.lost().await,
        None => std::future::pending().await,
    }
}

async fn load(
    store: &mut impl Store,
    fence: Option<FencingToken>,
    settings: &Arc<Settings>,
    rng: &mut Rng,
    clock: &Clock,
) -> anyhow::Result<Plugin> {
    let records = store.load(fence).await.context("could not read the store")?;
    let mut plugin = Plugin::start(records, settings.clone(), rng.seed(), clock.now());
    commit(store, &mut plugin.handle(clock.now(), Input::Tick)).await.context("could not write to the store")?;
    plugin.handle(clock.now(), Input::CommitSucceeded);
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
            let load_balancer = report.id;
            let version = report.stamp.version;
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
