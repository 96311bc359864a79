//! The controller's machine: it checks and stores requests, places load balancers on agents, and
//! keeps each host in step with what is stored.

mod acme_progress;
mod announced_copies;
mod applied;
mod bgp;
mod certificates;
mod claims;
mod cloud_ports;
mod combined_observations;
mod command;
mod commits;
mod counter_findings;
mod delivery;
mod evidence;
mod execution;
mod explain;
mod history;
mod inventory;
mod labels;
mod left_out;
mod moves;
mod placing;
mod preview;
mod protocol1_filters;
mod reachability;
mod rebalance;
mod receipts;
mod registry;
mod routing;
mod rules;
mod saving_traffic;
mod security_group_wait;
mod serving;
mod snapshot;
mod spec;
mod stale_copies;
mod start;
mod statistics;
mod status;
mod targets;
#[cfg(test)]
mod tests;
mod topology;
mod transaction;
mod wiring;
mod witnesses;

use std::sync::Arc;
use std::time::Duration;

pub use command::{Action, Command, CommandOutcome, Committed, Need, Provided};
pub use explain::Severity;
use imbl::{OrdMap, OrdSet};
pub use preview::DryRun;
pub(crate) use rules::limits;
pub use rules::{BootstrapSettings, OfferAction, V1Action};
pub use saving_traffic::TrafficPace;
pub use serving::{Serves, Serving, ServingStatus};
pub use snapshot::{Snapshot, Statistics};
pub use start::StartError;
pub use status::{Status, Tracked};

use self::moves::Moves;
use self::registry::AgentSession;
use self::saving_traffic::Unsaved;
use self::transaction::Transaction;
use self::wiring::Rewiring;
use super::machine::Machine;
use super::model::*;
use super::protocol::{Hello, ToAgent, ToController};
use super::scheduler::Strategy;
use super::secrets::Vault;
use super::state::{Change, Records};
use super::time::{Now, Timers, Uptime};

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a change may stay pending before it shows as ERROR.
    pub apply_timeout: Duration,
    /// How long an agent may be silent before it counts as down.
    pub agent_down_after: Duration,
    pub heartbeat: Duration,
    pub strategy: Strategy,
    pub default_limits: Quotas,
    pub vault: Vault,
    /// Networks, ports and identity are an OpenStack cloud's.
    pub in_cloud: bool,
    /// The URL that names the certificate authority.
    pub acme_directory: Option<String>,
    /// The settings name resolvers for members' names, so that the host's own are not asked.
    pub has_dns_servers: bool,
    pub traffic_pace: TrafficPace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(pub u64);

#[derive(Debug)]
pub enum Input {
    Tick,
    Command(RequestId, Command),
    /// With the key that the other end has proved to hold, unless it is in this process.
    Hello(LinkId, Option<PublicKey>, Hello),
    Message(LinkId, ToController),
    Closed(LinkId),
    /// Every change since the previous commit has been stored.
    CommitSucceeded,
    /// None of those changes was stored, and no effect that waited for them was carried out.
    CommitFailed,
}

#[derive(Clone, Debug)]
pub enum Effect {
    Commit(Vec<Change>),
    Reply(RequestId, Result<CommandOutcome, Refusal>),
    Send(LinkId, ToAgent),
    Close(LinkId),
    /// Something that an operator will want to find in the log.
    Note(String),
    /// Something that an operator has to mend.
    Warning(String),
    /// A change has turned ACTIVE, this long after it was accepted.
    Applied(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Silence(AgentId),
    Deadline(LoadBalancerId),
    DrainEnds(Id<Drain>),
    Handover(Id<Placement>),
    Doubt(LoadBalancerId),
    Review,
    Pulse,
    StartIsOver,
    Rewire,
    SaveTraffic,
    SaveHeartbeats,
}

/// Cloning is cheap, so it keeps a copy of itself to return to when a commit fails.
#[derive(Clone, Debug)]
pub struct Plugin {
    state: Snapshot,
    epoch: Epoch,
    rng: Rng,
    now: Now,
    sessions: OrdMap<AgentId, AgentSession>,
    links: OrdMap<LinkId, AgentId>,
    timers: Timers<Timer>,
    unsaved: Unsaved,
    /// Since when each load balancer has had a change on its way.
    pending_since: OrdMap<LoadBalancerId, Uptime>,
    /// In a cloud, when it was last asked to wire the ports of a claim, and for which version of that claim.
    wiring_since: OrdMap<LoadBalancerId, (u64, Uptime)>,
    moves: Moves,
    /// Kept apart, since witnesses need them every second and most networks are not.
    physical_networks: OrdSet<NetworkId>,
    /// Agents that were running before may not all have called yet.
    starting: bool,
    rewiring: Rewiring,
    as_last_committed: Option<Arc<Self>>,
    /// Links whose messages would be lost if the next commit failed.
    heard_since_commit: OrdSet<LinkId>,
    /// No timer fires before this.
    ticks_from: Uptime,
    effects: Vec<Effect>,
}

impl Plugin {
    /// A restart is this constructor over the stored records. The first step commits a new epoch.
    pub fn start(records: Records, settings: Arc<Settings>, seed: Seed, now: Now) -> Self {
        let stored_epoch = records.get(Epoch::ID).copied().unwrap_or_default();
        let mut rng = Rng::new(seed);
        let mut plugin = Self {
            state: Snapshot::new(records.clone(), settings),
            epoch: Epoch { number: 0, run: rng.number() },
            rng,
            now,
            sessions: OrdMap::new(),
            links: OrdMap::new(),
            timers: Timers::default(),
            unsaved: Unsaved::default(),
            pending_since: OrdMap::new(),
            wiring_since: OrdMap::new(),
            moves: Moves::default(),
            physical_networks: records.all::<Network>().filter(|it| it.physical.is_some()).map(Network::id).collect(),
            starting: true,
            rewiring: Rewiring::default(),
            as_last_committed: None,
            heard_since_commit: OrdSet::new(),
            ticks_from: Uptime::default(),
            effects: Vec::new(),
        };
        plugin.take_epoch_above(stored_epoch);
        plugin.await_agents();
        plugin.resume_claims();
        plugin.timers.set(Timer::Pulse, now.uptime);
        plugin.timers.set(Timer::StartIsOver, now.uptime + moves::PAUSE);
        for load_balancer in records.all::<LoadBalancer>().filter(|it| it.is_pending() || it.is_moving()) {
            if !planted!(NoDeadlineAfterARestart) {
                plugin.drive_change(load_balancer.id);
            }
        }
        for drain in records.all::<Drain>() {
            plugin.await_end_of(drain);
        }
        plugin
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.state
    }

    fn take_epoch_above(&mut self, other: Epoch) {
        self.epoch.number = other.number.saturating_add(1);
        self.state.records.put(self.epoch);
    }

    /// A change that the plugin makes of its own accord.
    fn change(&mut self, change: impl FnOnce(&mut Transaction)) {
        let ((), records, touched) = self.transact(&Caller::internal(), change);
        self.take_records(records, &touched);
    }

    fn transact<T>(
        &mut self,
        caller: &Caller,
        run: impl FnOnce(&mut Transaction) -> T,
    ) -> (T, Records, Vec<LoadBalancerId>) {
        let mut transaction = Transaction {
            records: self.state.records.clone(),
            caller,
            dialect: Dialect::default(),
            now: self.now.wall,
            rng: &mut self.rng,
            settings: &self.state.settings,
            touched: Default::default(),
            verbatim: false,
            spared: Default::default(),
            supply: None,
            pem_cache: Default::default(),
            tallies: Default::default(),
        };
        (run(&mut transaction), transaction.records, Vec::from_iter(transaction.touched))
    }

    /// Takes a transaction's records for the plugin's own, and sets in motion what they call for.
    fn take_records(&mut self, records: Records, touched: &[LoadBalancerId]) {
        self.state.records = records.clone();
        for drain in records.edits::<Drain>().filter_map(|edit| edit.after) {
            self.await_end_of(drain);
        }
        for edit in records.edits::<Agent>() {
            self.on_agent_edited(edit);
        }
        for tombstone in records.edits::<Leftover>().filter_map(|edit| edit.after) {
            self.enqueue(tombstone.agent, tombstone.load_balancer);
        }
        for id in touched {
            self.drive_change(*id);
        }
    }

    fn await_end_of(&mut self, drain: &Drain) {
        let left = self.now.wall.until(drain.ends_at).min(drain.timeout.into());
        self.timers.set(Timer::DrainEnds(drain.id()), self.now.uptime + left);
    }

    /// Drains are only gathered. Thousands may end at once, and each change looks through those before it.
    fn on_timer(&mut self, timer: Timer, ended: &mut Vec<Id<Drain>>) {
        match timer {
            Timer::Silence(agent) => self.on_silence(agent),
            Timer::Deadline(id) => self.on_deadline(id),
            Timer::DrainEnds(id) => ended.push(id),
            Timer::Handover(id) => self.on_handover_overdue(id),
            Timer::Doubt(id) => self.end_doubt(id),
            Timer::Review => self.on_review(),
            Timer::Pulse => self.on_pulse(),
            Timer::StartIsOver => self.end_start(),
            Timer::Rewire => self.rewire_one(),
            Timer::SaveHeartbeats => {
                self.save_heartbeats();
                // In the same commit, so that this needs none of its own.
                self.state.records.remove_old_receipts(self.now.wall);
            }
            Timer::SaveTraffic => self.save_traffic(),
        }
    }
}

impl Machine for Plugin {
    type Input = Input;
    type Effect = Effect;

    fn handle(&mut self, now: Now, input: Input) -> Vec<Effect> {
        match input {
            Input::CommitSucceeded => return self.on_commit_succeeded(),
            Input::CommitFailed => return self.on_commit_failed(now),
            Input::Hello(link, ..) | Input::Message(link, _) | Input::Closed(link) => {
                self.heard_since_commit.insert(link);
            }
            Input::Tick | Input::Command(..) => {}
        }
        let absence = now.uptime.since(std::mem::replace(&mut self.now, now).uptime);
        if absence > self.state.settings.agent_down_after / 2 {
            self.on_own_absence(absence);
        }
        match input {
            Input::Command(request, command) => {
                let result = self.on_command(command);
                self.effects.push(Effect::Reply(request, result));
            }
            Input::Hello(link, key, hello) => self.on_hello(link, key, hello),
            Input::Message(link, message) => self.on_message(link, message),
            Input::Closed(link) => self.forget_link(link),
            Input::CommitSucceeded | Input::CommitFailed => {}
            Input::Tick => {
                let mut ended = Vec::new();
                while let Some(timer) = self.timers.pop_due(now.uptime) {
                    self.on_timer(timer, &mut ended);
                }
                if !ended.is_empty() {
                    self.change(|transaction| {
                        for id in ended {
                            transaction.end_drain(id);
                        }
                    });
                }
            }
        }
        if self.state.settings.in_cloud {
            self.follow_cloud_changes();
        }
        self.follow_physical_networks();
        self.follow_announced_networks();
        self.follow_routing_changes();
        self.send_wiring_changes();
        let changes = self.state.records.take_changes();
        let commit = (!changes.is_empty()).then_some(Effect::Commit(changes));
        commit.into_iter().chain(self.effects.drain(..)).collect()
    }

    fn deadline(&self) -> Option<Uptime> {
        self.timers.next().map(|deadline| deadline.max(self.ticks_from))
    }
}
