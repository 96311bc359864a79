//! The health checks that haproxy cannot make: pings, any check of a UDP or SCTP pool, and a pool's further ones.

use std::collections::{BTreeMap, BTreeSet};

use crate::core::model::{Check, MemberId};
use crate::core::protocol::{CheckResult, Health, ProxySpec};

/// By member, and which of its pool's checks.
#[derive(Debug, Default)]
pub struct Prober(BTreeMap<(MemberId, usize), Standing>);

#[derive(Debug)]
struct Standing {
    result: CheckResult,
    /// Checks in a row that have said the opposite.
    contrary: u8,
}

impl Prober {
    /// As in haproxy, a member's first check decides alone.
    pub fn record(&mut self, check: &Check, key: (MemberId, usize), result: CheckResult) {
        let standing = self.0.entry(key).or_insert_with(|| Standing { result: result.clone(), contrary: 0 });
        standing.contrary = if result.health == standing.result.health { 0 } else { standing.contrary + 1 };
        let needed = if result.health == Health::Up { check.max_retries } else { check.max_retries_down };
        if standing.contrary >= needed.into() {
            (standing.result.health, standing.contrary) = (result.health, 0);
        }
        standing.result.words = result.words;
    }

    /// Takes over from an earlier agent, so that a restart revives nobody.
    pub fn assume_down(&mut self, members: &BTreeSet<MemberId>) {
        for member in members {
            let result = CheckResult { health: Health::Down, words: "It was down when the agent started.".into() };
            self.0.entry((*member, 0)).or_insert(Standing { result, contrary: 0 });
        }
    }

    pub fn keep_only_members_of(&mut self, spec: &ProxySpec) {
        self.0.retain(|(member, index), _| {
            spec.pools.values().any(|pool| *index < pool.agent_checks().len() && pool.members.contains_key(member))
        });
    }

    pub fn knows(&self, member: MemberId, index: usize) -> bool {
        self.0.contains_key(&(member, index))
    }

    pub fn down(&self) -> BTreeSet<MemberId> {
        self.results().filter(|(_, result)| result.health == Health::Down).map(|(member, _)| member).collect()
    }

    pub fn results(&self) -> impl Iterator<Item = (MemberId, CheckResult)> {
        self.0.iter().map(|((member, _), standing)| (*member, standing.result.clone()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::core::model::Id;
    use crate::core::testing::fields;

    #[test]
    fn only_an_unbroken_run_of_checks_changes_a_members_health() {
        let check =
            Check::read(&mut fields(json!({ "type": "PING", "delay": 1, "timeout": 1, "max_retries": 2 }))).unwrap();
        let mut prober = Prober::default();
        let step = |result: char| {
            let health = if result == '+' { Health::Up } else { Health::Down };
            prober.record(&check, (Id::new(uuid::Uuid::nil()), 0), CheckResult { health, words: String::new() });
            if prober.down().is_empty() { 'u' } else { 'd' }
        };
        assert_eq!("+--+---+-++".chars().map(step).collect::<String>(), "uuuuuuddddu");
    }
}
