//! How much of lbaasd's limits a Gateway's routes take. Past one, lbaasd would refuse the whole load balancer, and so stop
//! every other route's changes.

use std::collections::BTreeMap;

use super::backends::Pools;
use crate::kubernetes::conditions::Problem;
use crate::kubernetes::wanted::WantedPolicy;
use crate::model::PortNumber;
use crate::plugin::limits;

/// A Gateway has 64 listeners at most, and each has a policy for what no route takes.
const KEPT_FREE: usize = 64;

#[derive(Clone, Default)]
pub struct Usage {
    policies_by_port: BTreeMap<PortNumber, usize>,
    rules: usize,
    header_edits: usize,
    header_bytes: usize,
    members_by_pool: BTreeMap<String, usize>,
    /// A member counts once for each policy that leads to it.
    servers: usize,
}

impl Usage {
    pub fn add(&mut self, port: PortNumber, policy: &WantedPolicy, pools: &Pools) {
        *self.policies_by_port.entry(port).or_default() += 1;
        self.rules += policy.rules.len();
        for edits in policy.options.request_headers.iter().chain(&policy.options.response_headers) {
            self.header_edits += edits.count();
            self.header_bytes += edits.added_bytes();
        }
        for pool in policy.action.pools().filter_map(|name| pools.by_name.get(name)) {
            self.members_by_pool.insert(pool.name.clone(), pool.members.len());
            self.servers += pool.members.len();
        }
    }

    pub fn check(&self) -> Result<(), Problem> {
        let policies = || self.policies_by_port.values().copied();
        let members = || self.members_by_pool.values().copied();
        let all = [
            (policies().max().unwrap_or_default(), limits::POLICIES_ON_A_LISTENER - KEPT_FREE, "matches on one port"),
            (policies().sum(), limits::POLICIES - KEPT_FREE, "matches"),
            (self.rules, limits::RULES - KEPT_FREE, "comparisons in matches"),
            (self.header_edits, limits::HEADER_EDITS, "changes of headers"),
            (self.header_bytes, limits::HTTP_TEXT_BYTES, "bytes of headers"),
            (self.members_by_pool.len(), limits::POOLS, "backends"),
            (members().max().unwrap_or_default(), limits::MEMBERS_IN_A_POOL, "endpoints in one backend"),
            (members().sum(), limits::MEMBERS, "endpoints"),
            (self.servers, limits::SERVERS, "endpoints, each counted for every match that leads to it"),
        ];
        let Some((_, most, what)) = all.into_iter().find(|(count, most, _)| count > most) else { return Ok(()) };
        let message = format!(
            "The Gateway has room for {most} {what}. A match counts for each hostname, and older routes come first."
        );
        Err(Problem::new("NoResources", message))
    }
}
