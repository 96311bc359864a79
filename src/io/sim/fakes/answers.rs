//! What members answer, and what the fake haproxy counts and logs of that.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use lbaasd_core::model::{Counters, ListenerId, MemberId, ProcessKey};
use lbaasd_core::protocol::{AccessLine, Measurement};
use lbaasd_core::time::Timestamp;

use super::proxies::Process;

#[derive(Default)]
pub struct Answers {
    members: BTreeMap<MemberId, Counters>,
    logs: BTreeMap<ListenerId, VecDeque<AccessLine>>,
    /// The members that have failed a client, since the checks last looked.
    pub failed: BTreeSet<MemberId>,
}

impl Answers {
    pub fn measure(&self, process: ProcessKey, into: &mut Measurement) {
        into.members.readings.insert(process, self.members.clone());
        into.access_logs = self.logs.clone();
    }
}

impl Process {
    /// Gives the request that a listener has just counted to the next of `choices`. One at a `failing` address
    /// answers 503 or, where HTTP is not read, refuses the connection.
    pub fn answer(&mut self, id: ListenerId, choices: &BTreeSet<SocketAddr>, failing: &BTreeSet<IpAddr>) {
        let Some(listener) = self.spec.listeners.get(&id) else { return };
        let own = self.counters.entry(id).or_default();
        let chosen = choices.iter().nth(own.total_connections as usize % choices.len().max(1));
        // A member of another pool may have the same address.
        let is_bypassed =
            listener.policies.iter().any(|policy| policy.conditions.iter().all(|it| it.matches_everything()));
        let mut members = listener
            .default_pool
            .iter()
            .filter(|_| !is_bypassed)
            .filter_map(|id| self.spec.pools.get(id))
            .flat_map(|it| &it.members);
        let member = members.find(|(_, server)| Some(&server.socket()) == chosen).map(|(id, _)| *id);
        let fails = chosen.is_none_or(|socket| failing.contains(&socket.ip()));
        let status = listener.protocol.reads_http().then_some(if fails { 503 } else { 200 });

        let mut counted = Counters::default();
        if let Some(status) = status {
            counted.outcomes.responses[usize::from(status / 100 - 1)] = 1;
        }
        own.add(counted);
        if let Some(member) = member {
            counted.total_connections = 1;
            if fails && status.is_none() {
                counted.outcomes.connect_failures = 1;
                counted.outcomes.retries_exhausted = 1;
            }
            self.answers.members.entry(member).or_default().add(counted);
            self.answers.failed.extend(fails.then_some(member));
        }
        if listener.options.access_log {
            self.answers.logs.entry(id).or_default().push_back(AccessLine {
                at: Timestamp(own.total_connections as i64),
                client: (Ipv4Addr::LOCALHOST, 1).into(),
                member,
                status,
                bytes_out: 0,
                milliseconds: 0,
                ending: "--".into(),
                request: String::new(),
            });
        }
    }
}
