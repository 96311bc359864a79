//! What an agent sees of the load balancers that it runs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::*;
use crate::time::Timestamp;

/// What an agent sees of a running load balancer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observation {
    /// It should have a process, and has lost it.
    pub proxy_down: bool,
    /// Since the agent started.
    #[serde(default)]
    pub reloads: u64,
    pub measurement: Measurement,
    #[serde(default, skip_serializing_if = "RecentErrors::is_empty")]
    pub recent_errors: RecentErrors,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recent_traffic: Option<RecentTraffic>,
    /// The members that have been seen without a client since their weight of 0 took effect.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub drained: BTreeSet<MemberId>,
    /// An agent that has just started does not know it yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grown: Option<Grown>,
}

/// What a proxy's load has added to its usual size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grown {
    /// All that it has, if that is more than one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<Threads>,
    /// Its limit, if that has been raised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<Connections>,
}

/// All that the listeners have counted within the [window](ERROR_WINDOW).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecentTraffic {
    /// Shorter than the window, if the traffic began within it.
    pub span: Duration,
    pub listeners: PackedCounters<Listener>,
}

/// How far back [`RecentErrors`] go.
pub const ERROR_WINDOW: Duration = Duration::from_secs(30);

/// All that was counted within the window, for the listeners and members that had an error in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecentErrors {
    pub listeners: BTreeMap<ListenerId, Counters>,
    pub members: BTreeMap<MemberId, Counters>,
}

impl RecentErrors {
    fn is_empty(&self) -> bool {
        self.listeners.is_empty() && self.members.is_empty()
    }
}

/// A limit that keeps haproxy from accepting a listener's next connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReachedLimit {
    /// Its own `connection_limit`.
    Listener(u64),
    /// That of the process, which all listeners share.
    Process(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measurement {
    pub listeners: Gauges<Listener>,
    pub members: Gauges<Member>,
    /// Only members whose check has given an answer.
    pub checks: BTreeMap<MemberId, CheckResult>,
    /// It is the active one of a pair.
    pub holds_vips: bool,
    /// The chain of the host's firewall that drops what its bridges forward.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bridge_filter: Option<String>,
    /// The latest lines of each listener that keeps a log, oldest first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub access_logs: BTreeMap<ListenerId, VecDeque<AccessLine>>,
    /// The listeners whose new connections have to wait.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub full_listeners: BTreeMap<ListenerId, ReachedLimit>,
    /// The mean latency of each member's latest responses, of which haproxy keeps up to 1,024.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub member_milliseconds: BTreeMap<MemberId, u64>,
    /// Lines that did not reach the host's receiver of access logs, since the agent started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost_log_lines: u64,
    /// Only while the proxy has clients. It is for the agent alone.
    #[serde(skip)]
    pub usage: Option<ProxyUsage>,
}

impl Measurement {
    /// Whether it differs in no more than counters, gauges and logs, of which no status is made.
    pub fn has_same_status_as(&self, other: &Self) -> bool {
        let Self {
            checks,
            holds_vips,
            bridge_filter,
            full_listeners,
            listeners: _,
            members: _,
            access_logs: _,
            member_milliseconds: _,
            lost_log_lines: _,
            usage: _,
        } = self;
        (checks, holds_vips, bridge_filter, full_listeners)
            == (&other.checks, &other.holds_vips, &other.bridge_filter, &other.full_listeners)
    }
}

/// What a load balancer's haproxy takes of its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProxyUsage {
    /// The current one, and the time that its threads have run.
    pub process: ProcessKey,
    pub cpu_time: Duration,
    pub has_old_workers: bool,
}

/// One request or, where HTTP is not read, one connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessLine {
    pub at: Timestamp,
    pub client: SocketAddr,
    pub member: Option<MemberId>,
    pub status: Option<u16>,
    pub bytes_out: u64,
    pub milliseconds: u64,
    /// haproxy's two letters for how it ended.
    pub ending: String,
    /// The method and the path. A query may hold secrets, and is left out.
    pub request: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Gauges<R> {
    pub readings: Readings<R>,
    /// Open connections.
    pub active: BTreeMap<Id<R>, u64>,
}

impl<R> Gauges<R> {
    /// Zeros are left out, as most members of a large pool have nothing else.
    pub fn add(&mut self, process: ProcessKey, id: Id<R>, counters: Counters, active: u64) {
        let readings = self.readings.entry(process).or_default();
        if counters != Counters::default() {
            readings.entry(id).or_default().add(counters);
        }
        if active > 0 {
            self.active.entry(id).and_modify(|sum| *sum = sum.saturating_add(active)).or_insert(active);
        }
    }
}

// Derives would demand these traits of `R` too.
impl<R> Eq for Gauges<R> {}

impl<R> PartialEq for Gauges<R> {
    fn eq(&self, other: &Self) -> bool {
        self.readings == other.readings && self.active == other.active
    }
}

impl<R> Default for Gauges<R> {
    fn default() -> Self {
        Self { readings: Readings::new(), active: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CheckResult {
    /// Where the run of checks has left the member, which one check alone need not change.
    pub health: Health,
    /// How the last one went.
    pub words: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Down,
    Up,
}
