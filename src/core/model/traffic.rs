//! Counters that never fall, built from readings of processes that come and go.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::json;

use super::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub total_connections: u64,
    pub request_errors: u64,
    /// An agent of the first protocol counts none of these.
    #[serde(default, skip_serializing_if = "Outcomes::is_zero")]
    pub outcomes: Outcomes,
    /// Only a listener that reads HTTP has any.
    #[serde(default, skip_serializing_if = "Latencies::is_empty")]
    pub latencies: Latencies,
}

impl Counters {
    pub fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            bytes_in: combine(self.bytes_in, other.bytes_in),
            bytes_out: combine(self.bytes_out, other.bytes_out),
            total_connections: combine(self.total_connections, other.total_connections),
            request_errors: combine(self.request_errors, other.request_errors),
            outcomes: self.outcomes.zip(other.outcomes, combine),
            latencies: self.latencies.zip(other.latencies, combine),
        }
    }

    pub fn add(&mut self, more: Self) {
        *self = self.zip(more, u64::saturating_add);
    }

    pub(super) fn numbers_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        let Self { bytes_in, bytes_out, total_connections, request_errors, outcomes, latencies } = self;
        let Outcomes { responses, response_errors, connect_failures, retries_exhausted, unreachable, dropped } =
            outcomes;
        let errors = [response_errors, connect_failures, retries_exhausted, unreachable, dropped];
        let usual = [bytes_in, bytes_out, total_connections, request_errors];
        usual.into_iter().chain(responses).chain(errors).chain(latencies.numbers_mut())
    }
}

/// What became of requests and connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcomes {
    /// HTTP responses by class, from 1xx to 5xx. A listener's include those that haproxy made itself.
    pub responses: [u64; 5],
    /// Requests to which a member gave no valid HTTP response in time.
    #[serde(skip_serializing_if = "is_default")]
    pub response_errors: u64,
    /// Attempts to connect to a member that failed, whether or not a retry followed.
    #[serde(skip_serializing_if = "is_default")]
    pub connect_failures: u64,
    /// Those of the attempts that were a client's last.
    #[serde(skip_serializing_if = "is_default")]
    pub retries_exhausted: u64,
    /// ICMP errors which said that a UDP or SCTP member cannot be reached.
    #[serde(skip_serializing_if = "is_default")]
    pub unreachable: u64,
    /// Packets of new flows that a UDP or SCTP listener dropped at its connection limit.
    #[serde(skip_serializing_if = "is_default")]
    pub dropped: u64,
}

impl Outcomes {
    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            responses: std::array::from_fn(|class| combine(self.responses[class], other.responses[class])),
            response_errors: combine(self.response_errors, other.response_errors),
            connect_failures: combine(self.connect_failures, other.connect_failures),
            retries_exhausted: combine(self.retries_exhausted, other.retries_exhausted),
            unreachable: combine(self.unreachable, other.unreachable),
            dropped: combine(self.dropped, other.dropped),
        }
    }

    fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    pub fn responses_by_class(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        ["1xx", "2xx", "3xx", "4xx", "5xx"].into_iter().zip(self.responses)
    }

    pub fn all_responses(&self) -> u64 {
        self.responses.into_iter().fold(0, u64::saturating_add)
    }

    /// Responses that were 5xx.
    pub fn server_errors(&self) -> u64 {
        self.responses[4]
    }

    /// Errors of every kind.
    pub fn errors(&self) -> u64 {
        [self.server_errors(), self.response_errors, self.connect_failures, self.unreachable, self.dropped]
            .into_iter()
            .fold(0, u64::saturating_add)
    }
}

/// How some listeners have fared lately.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub seconds: f64,
    /// Where HTTP is not read, each connection or flow counts as one.
    pub requests_per_second: f64,
    /// The share of HTTP responses that were 5xx.
    pub error_share: Option<f64>,
    pub mean_latency_ms: Option<f64>,
}

impl Rates {
    /// From what each listener has counted within `span`.
    pub fn of(listeners: impl Iterator<Item = Counters>, span: Duration) -> Option<Self> {
        let mut all = Counters::default();
        let mut requests = 0.0;
        for counted in listeners {
            all.add(counted);
            let responses = counted.outcomes.all_responses();
            requests += if responses > 0 { responses } else { counted.total_connections } as f64;
        }
        let responses = all.outcomes.all_responses();
        (all != Counters::default() && !span.is_zero()).then(|| Self {
            seconds: span.as_secs_f64(),
            requests_per_second: requests / span.as_secs_f64(),
            error_share: (responses > 0).then(|| all.outcomes.server_errors() as f64 / responses as f64),
            mean_latency_ms: all.latencies.mean_milliseconds(),
        })
    }
}

impl Schema for Rates {
    fn schema() -> serde_json::Value {
        let [number, or_null] = [json!({ "type": "number" }), json!({ "type": ["number", "null"] })];
        let fields = json!({ "seconds": number, "requests_per_second": number, "error_share": or_null, "mean_latency_ms": or_null });
        json!({ "type": "object", "properties": fields })
    }
}

/// Names one run of one proxy process. Its counters start at zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessKey(pub u64);

/// The counters of each listener or member, in each process that a load balancer has just now.
pub type Readings<R> = BTreeMap<ProcessKey, BTreeMap<Id<R>, Counters>>;

/// What each listener or member has counted since `earlier`. One that is in several processes comes once for each.
pub fn growth<'a, R>(
    readings: &'a Readings<R>,
    earlier: Option<&'a Readings<R>>,
) -> impl Iterator<Item = (Id<R>, Counters)> {
    readings.iter().flat_map(move |(process, readings)| {
        let earlier = earlier.and_then(|earlier| earlier.get(process));
        readings.iter().map(move |(id, reading)| {
            let before = earlier.and_then(|earlier| earlier.get(id)).copied().unwrap_or_default();
            (*id, reading.zip(before, u64::saturating_sub))
        })
    })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub load_balancer: LoadBalancerId,
    /// Includes what deleted listeners carried.
    pub total: Counters,
    pub listeners: Tally<Listener>,
    pub members: Tally<Member>,
}

impl Traffic {
    pub fn new(load_balancer: LoadBalancerId) -> Self {
        Self { load_balancer, total: Counters::default(), listeners: Tally::new(), members: Tally::new() }
    }

    pub fn id_for(load_balancer: LoadBalancerId) -> Id<Self> {
        Id::new(load_balancer.uuid())
    }

    pub fn count(&mut self, host: &HostName, listeners: &Readings<Listener>, members: &Readings<Member>) {
        self.total.add(self.listeners.count(host, listeners));
        self.members.count(host, members);
    }

    /// Its processes have ended. What they carried stays in the sums.
    pub fn forget(&mut self, host: &HostName) {
        self.listeners.counted.forget(host);
        self.members.counted.forget(host);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Tally<R> {
    pub sums: PackedCounters<R>,
    counted: CountedReadings<R>,
}

impl<R> PartialEq for Tally<R> {
    fn eq(&self, other: &Self) -> bool {
        self.sums == other.sums && self.counted.0 == other.counted.0
    }
}

impl<R> Tally<R> {
    fn new() -> Self {
        Self { sums: PackedCounters::default(), counted: CountedReadings(Vec::new()) }
    }

    /// Drops the sums of listeners or members that have gone.
    pub fn retain(&mut self, exists: impl Fn(Id<R>) -> bool) {
        if !self.sums.ids().all(&exists) {
            self.sums = PackedCounters::from(&self.sums.iter().filter(|(id, _)| exists(*id)).collect());
        }
    }

    /// Returns how much was new.
    fn count(&mut self, host: &HostName, readings: &Readings<R>) -> Counters {
        let mut total = Counters::default();
        // An agent that has just started has read nothing yet, although its processes live on.
        if readings.is_empty() && !planted!(CountAgainAfterAnAgentRestart) {
            return total;
        }
        let mut sums = self.sums.unpack();
        for (id, new) in growth(readings, Some(&self.counted.of(host))) {
            sums.entry(id).or_default().add(new);
            total.add(new);
        }
        self.sums = PackedCounters::from(&sums);
        self.counted.replace(host, readings);
        // Until the first reload or move, the sums are those of the one process. They are then kept once.
        if let Some((.., same)) = self.counted.0.iter().find(|(.., counted)| *counted == self.sums) {
            self.sums = same.clone();
        }
        total
    }
}

/// The readings already counted, so that a repeated one adds nothing. They are stored as a map of hosts' processes.
#[derive(Clone, Debug)]
struct CountedReadings<R>(Vec<(HostName, ProcessKey, PackedCounters<R>)>);

impl<R> CountedReadings<R> {
    fn of(&self, host: &HostName) -> Readings<R> {
        self.0.iter().filter(|(own, ..)| own == host).map(|(_, process, all)| (*process, all.unpack())).collect()
    }

    fn forget(&mut self, host: &HostName) {
        self.0.retain(|(own, ..)| own != host);
    }

    fn replace(&mut self, host: &HostName, readings: &Readings<R>) {
        self.forget(host);
        let place = self.0.partition_point(|(own, ..)| own < host);
        self.0.reserve_exact(readings.len());
        self.0.splice(place..place, readings.iter().map(|(process, all)| (host.clone(), *process, all.into())));
    }
}

impl<R> Serialize for CountedReadings<R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut hosts: BTreeMap<&HostName, BTreeMap<ProcessKey, &PackedCounters<R>>> = BTreeMap::new();
        for (host, process, all) in &self.0 {
            hosts.entry(host).or_default().insert(*process, all);
        }
        hosts.serialize(serializer)
    }
}

impl<'de, R> Deserialize<'de> for CountedReadings<R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut counted = Self(Vec::new());
        for (host, readings) in BTreeMap::<HostName, Readings<R>>::deserialize(deserializer)? {
            counted.replace(&host, &readings);
        }
        Ok(counted)
    }
}

impl Record for Traffic {
    const KIND: Kind = Kind("traffic");

    fn id(&self) -> Id<Self> {
        Self::id_for(self.load_balancer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_reloads_and_restarts_count_each_connection_once() {
        let listener = Id::new(uuid::Uuid::max());
        let mut traffic = Traffic::new(Id::new(uuid::Uuid::nil()));
        let mut read = |processes: &[(u64, u64)]| {
            let reading =
                |total_connections| [(listener, Counters { total_connections, ..Counters::default() })].into();
            traffic.count(
                &"a".parse().unwrap(),
                &processes.iter().map(|(key, count)| (ProcessKey(*key), reading(*count))).collect(),
                &Readings::new(),
            );
            traffic.total.total_connections
        };
        assert_eq!(read(&[(1, 10)]), 10);
        assert_eq!(read(&[(1, 10)]), 10);
        assert_eq!(read(&[(1, 12), (2, 3)]), 15);
        assert_eq!(read(&[]), 15);
        assert_eq!(read(&[(2, 4)]), 16);
        assert_eq!(read(&[(3, 1)]), 17);
    }
}
