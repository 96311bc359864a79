//! The controller's machine: it checks and stores requests, places load balancers on agents, and
//! keeps each host in step with what is stored.

mod command;
mod delivery;
mod inventory;
mod preview;
mod registry;
mod rules;
mod settle;
mod snapshot;
mod spec;
mod status;
#[cfg(test)]
mod tests;
mod wiring;

use std::sync::Arc;
use std::time::Duration;

pub use command::{Action, Command, Done};
use imbl::OrdMap;
pub use rules::{Founding, OfferAction};
pub use snapshot::Snapshot;
pub use status::Tracked;

use self::registry::Session;
use super::machine::Machine;
use super::model::*;
use super::protocol::{Observation, ToAgent, ToController};
use super::secrets::Vault;
use super::state::{Change, Records, Transaction};
use super::time::{Now, Timers, Uptime};

/// Counters are shown only once saved, or a crash could make them fall.
const SAVE_TRAFFIC_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a change may stay pending before it shows as ERROR.
    pub apply_timeout: Duration,
    /// How long an agent may be silent before it counts as down.
    pub agent_down_after: Duration,
    pub default_limits: Limits,
    pub vault: Vault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(pub u64);

#[derive(Debug)]
pub enum Input {
    Tick,
    Command(RequestId, Command),
    Message(LinkId, ToController),
    Closed(LinkId),
}

#[derive(Clone, Debug)]
pub enum Effect {
    Commit(Vec<Change>),
    Reply(RequestId, Result<Done, Refusal>),
    Send(LinkId, ToAgent),
    Close(LinkId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Silence(AgentId),
    Deadline(LoadBalancerId),
    DrainEnds(Id<Drain>),
    SaveTraffic,
    SaveHeartbeats,
}

/// Cloning is cheap, so the loop keeps a copy to return to when a commit fails.
#[derive(Clone, Debug)]
pub struct Plugin {
    state: Snapshot,
    epoch: Epoch,
    chance: Chance,
    now: Now,
    sessions: OrdMap<AgentId, Session>,
    links: OrdMap<LinkId, AgentId>,
    timers: Timers<Timer>,
    unsaved_traffic: OrdMap<LoadBalancerId, Arc<Traffic>>,
    effects: Vec<Effect>,
}

impl Plugin {
    /// A restart is this constructor over the stored records. The first step commits a new epoch.
    pub fn start(records: Records, settings: Arc<Settings>, seed: Seed, now: Now) -> Self {
        let stored_epoch = records.get(Epoch::ID).copied().unwrap_or_default();
        let mut chance = Chance::new(seed);
        let mut plugin = Self {
            state: Snapshot::new(records.clone(), settings),
            epoch: Epoch { number: 0, run: chance.number() },
            chance,
            now,
            sessions: OrdMap::new(),
            links: OrdMap::new(),
            timers: Timers::default(),
            unsaved_traffic: OrdMap::new(),
            effects: Vec::new(),
        };
        plugin.take_epoch_above(stored_epoch);
        // Our own absence says nothing about the agents, so each gets its full time to call.
        for agent in records.all::<Agent>() {
            plugin.mark_alive(agent.id);
        }
        for load_balancer in records.all::<LoadBalancer>().filter(|load_balancer| load_balancer.is_pending()) {
            plugin.pursue(load_balancer.id);
        }
        records.all::<Drain>().for_each(|drain| plugin.await_end_of(drain));
        plugin
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.state
    }

    /// After a failed commit: keeps routine saves from failing every later step with them.
    pub fn postpone_saves(&mut self, now: Now) {
        self.timers.cancel(&Timer::SaveHeartbeats);
        self.timers.set(Timer::SaveTraffic, now.uptime + SAVE_TRAFFIC_AFTER);
    }

    fn take_epoch_above(&mut self, other: Epoch) {
        self.epoch.number = other.number.saturating_add(1);
        self.state.records.put(self.epoch);
    }

    fn on_command(&mut self, command: Command) -> Result<Done, Refusal> {
        let mut transaction = Transaction {
            records: self.state.records.clone(),
            caller: &command.caller,
            now: self.now.wall,
            chance: &mut self.chance,
            settings: &self.state.settings,
            touched: Default::default(),
        };
        let id = command.action.run(&mut transaction)?;
        let Transaction { records, touched, .. } = transaction;
        let mut generations_before = touched.iter().filter_map(|id| Some(self.state.records.get(*id)?.generation));
        if command.if_match.is_some_and(|expected| generations_before.any(|generation| generation != expected)) {
            return Err(Refusal::Stale);
        }
        let (before, touched) = (Box::new(self.state.records.clone()), Vec::from_iter(touched));
        if command.dry_run {
            return Ok(Done { id, snapshot: Box::new(Snapshot { records, ..self.state.clone() }), before, touched });
        }
        self.state.records = records.clone();
        records.edits::<Drain>().filter_map(|edit| edit.after).for_each(|drain| self.await_end_of(drain));
        for tombstone in records.edits::<Leftover>().filter_map(|edit| edit.after) {
            self.enqueue(tombstone.agent, tombstone.load_balancer);
        }
        touched.iter().for_each(|id| self.pursue(*id));
        Ok(Done { id, snapshot: Box::new(self.state.clone()), before, touched })
    }

    fn await_end_of(&mut self, drain: &Drain) {
        let left = self.now.wall.until(drain.ends_at).min(drain.timeout.into());
        self.timers.set(Timer::DrainEnds(drain.id()), self.now.uptime + left);
    }

    fn on_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Silence(agent) => self.on_silence(agent),
            Timer::Deadline(id) => self.on_deadline(id),
            Timer::DrainEnds(id) => drop(self.on_command(Command::internal(Action::EndDrain(id)))),
            Timer::SaveHeartbeats => self.save_heartbeats(),
            Timer::SaveTraffic => self.save_traffic(),
        }
    }

    fn on_observation(&mut self, agent: AgentId, id: LoadBalancerId, observation: Observation) {
        let records = &self.state.records;
        if records.get(id).and_then(|load_balancer| load_balancer.placement_on(agent)).is_none() {
            return;
        }
        let before = self.unsaved_traffic.get(&id).map(Arc::as_ref).or(records.get(Traffic::id_for(id)));
        let before = before.cloned().unwrap_or_else(|| Traffic::new(id));
        let mut traffic = before.clone();
        traffic.count(&observation.measurement.listeners.readings, &observation.measurement.members.readings);
        if traffic != before {
            self.unsaved_traffic.insert(id, Arc::new(traffic));
            self.timers.set_at_latest(Timer::SaveTraffic, self.now.uptime + SAVE_TRAFFIC_AFTER);
        }
        self.state.observations.insert(id, Arc::new(observation));
    }

    fn save_traffic(&mut self) {
        for (_, traffic) in std::mem::take(&mut self.unsaved_traffic) {
            let mut traffic = Arc::unwrap_or_clone(traffic);
            traffic.listeners.sums.retain(|listener, _| self.state.records.get(*listener).is_some());
            traffic.members.sums.retain(|member, _| self.state.records.get(*member).is_some());
            self.state.records.put(traffic);
        }
    }
}

impl Machine for Plugin {
    type Input = Input;
    type Effect = Effect;

    fn handle(&mut self, now: Now, input: Input) -> Vec<Effect> {
        self.now = now;
        match input {
            Input::Command(request, command) => {
                let result = self.on_command(command);
                self.effects.push(Effect::Reply(request, result));
            }
            Input::Message(link, message) => self.on_message(link, message),
            Input::Closed(link) => self.forget_link(link),
            Input::Tick => {
                while let Some(timer) = self.timers.pop_due(now.uptime) {
                    self.on_timer(timer);
                }
            }
        }
        self.send_wiring_changes();
        let changes = self.state.records.take_changes();
        let commit = (!changes.is_empty()).then_some(Effect::Commit(changes));
        commit.into_iter().chain(self.effects.drain(..)).collect()
    }

    fn deadline(&self) -> Option<Uptime> {
        self.timers.next()
    }
}
