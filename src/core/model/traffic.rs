//! Counters that never fall, built from readings of processes that come and go.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub total_connections: u64,
    pub request_errors: u64,
}

impl Counters {
    pub fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            bytes_in: combine(self.bytes_in, other.bytes_in),
            bytes_out: combine(self.bytes_out, other.bytes_out),
            total_connections: combine(self.total_connections, other.total_connections),
            request_errors: combine(self.request_errors, other.request_errors),
        }
    }

    pub fn add(&mut self, more: Self) {
        *self = self.zip(more, u64::saturating_add);
    }
}

/// Names one run of one proxy process. Its counters start at zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessKey(pub u64);

/// The counters of each listener or member, in each process that a load balancer has just now.
pub type Readings<R> = BTreeMap<ProcessKey, BTreeMap<Id<R>, Counters>>;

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
        self.listeners.counted.remove(host);
        self.members.counted.remove(host);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Tally<R> {
    pub sums: BTreeMap<Id<R>, Counters>,
    /// The readings already counted, so that a repeated one adds nothing.
    counted: BTreeMap<HostName, Readings<R>>,
}

impl<R> PartialEq for Tally<R> {
    fn eq(&self, other: &Self) -> bool {
        self.sums == other.sums && self.counted == other.counted
    }
}

impl<R> Tally<R> {
    fn new() -> Self {
        Self { sums: BTreeMap::new(), counted: BTreeMap::new() }
    }

    /// Returns how much was new.
    fn count(&mut self, host: &HostName, readings: &Readings<R>) -> Counters {
        let mut total = Counters::default();
        for (process, readings) in readings {
            for (id, reading) in readings {
                let counted = self.counted.get(host).and_then(|counted| counted.get(process)?.get(id));
                let growth = reading.zip(counted.copied().unwrap_or_default(), u64::saturating_sub);
                self.sums.entry(*id).or_default().add(growth);
                total.add(growth);
            }
        }
        // An agent that has just started has read nothing yet, although its processes live on.
        if !readings.is_empty() {
            self.counted.insert(host.clone(), readings.clone());
        }
        total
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
