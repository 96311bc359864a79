//! The health checks that haproxy cannot make: pings, any check of a pool on the kernel's path, and a pool's further ones.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Check, MemberId};
use crate::protocol::{CheckResult, Health, ProxySpec};

/// By member, and which of its pool's checks.
#[derive(Debug, Default)]
pub struct Prober(BTreeMap<(MemberId, usize), MemberHealth>);

#[derive(Debug)]
struct MemberHealth {
    /// What was checked. It is unknown for a standing taken over from an earlier agent.
    check: Option<Check>,
    result: CheckResult,
    /// Checks in a row that have said the opposite.
    contrary: u8,
}

impl Prober {
    /// As in haproxy, a member's first check decides alone.
    pub fn record(&mut self, check: &Check, key: (MemberId, usize), result: CheckResult) {
        let standing =
            self.0.entry(key).or_insert_with(|| MemberHealth { check: None, result: result.clone(), contrary: 0 });
        standing.check = Some(check.clone());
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
            self.0.entry((*member, 0)).or_insert(MemberHealth { check: None, result, contrary: 0 });
        }
    }

    pub fn keep_only_members_of(&mut self, spec: &ProxySpec) {
        let checked = spec.pools.values().filter(|pool| !pool.agent_checks().is_empty());
        let checks: BTreeMap<_, _> =
            checked.flat_map(|pool| pool.members.keys().map(|id| (*id, pool.agent_checks()))).collect();
        self.rearrange(|member| checks.get(&member).copied().unwrap_or_default());
    }

    /// A standing follows its check when others come or go, and stays in place when its check is edited.
    fn rearrange<'a>(&mut self, checks_of: impl Fn(MemberId) -> &'a [Check]) {
        for ((member, index), standing) in std::mem::take(&mut self.0) {
            let checks = checks_of(member);
            let is_same = |at: &usize| checks.get(*at).is_some_and(|check| Some(check) == standing.check.as_ref());
            match std::iter::once(index).chain(0..checks.len()).find(is_same) {
                Some(at) => drop(self.0.insert((member, at), standing)),
                None if index < checks.len() => _ = self.0.entry((member, index)).or_insert(standing),
                None => {}
            }
        }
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
    use crate::model::Id;
    use crate::testing::request;

    #[test]
    fn only_an_unbroken_run_of_checks_changes_a_members_health() {
        let check =
            request::<crate::api::NewMonitor>(json!({ "type": "PING", "delay": 1, "timeout": 1, "max_retries": 2 }))
                .check()
                .unwrap();
        let mut prober = Prober::default();
        let step = |result: char| {
            let health = if result == '+' { Health::Up } else { Health::Down };
            prober.record(&check, (Id::new(uuid::Uuid::nil()), 0), CheckResult { health, words: String::new() });
            if prober.down().is_empty() { 'u' } else { 'd' }
        };
        assert_eq!("+--+---+-++".chars().map(step).collect::<String>(), "uuuuuuddddu");
    }

    #[test]
    fn a_failing_check_keeps_its_verdict_when_the_one_before_it_goes() {
        let checks = ["PING", "TCP"].map(|kind| {
            request::<crate::api::NewMonitor>(json!({ "type": kind, "delay": 1, "timeout": 1, "max_retries": 2 }))
                .check()
                .unwrap()
        });
        let member = Id::new(uuid::Uuid::nil());
        let mut prober = Prober::default();
        for (index, health) in [Health::Up, Health::Down].into_iter().enumerate() {
            prober.record(&checks[index], (member, index), CheckResult { health, words: String::new() });
        }
        prober.rearrange(|_| &checks[1..]);
        assert_eq!(prober.down(), [member].into());
        assert!(!prober.knows(member, 1));
    }
}
