//! The machine that decides when Neutron is brought into line with which claim: at once with those that are due,
//! and now and then with all.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use crate::machine::Machine;
use crate::model::{Claim, Key, LoadBalancerId, Network, NetworkId};
use crate::state::Records;
use crate::time::{Backoff, Now, Uptime};

const AT_ONCE: usize = 8;
/// For what others have changed in Neutron: a network's MTU or routes, a port's binding or groups.
const AUDIT_EVERY: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CloudTask {
    /// Makes Neutron hold what a load balancer's claim says.
    Align(LoadBalancerId),
    /// Reads a network that is in use anew.
    Refresh(NetworkId),
}

pub enum ReconcilerInput {
    /// The controller's records, or `None` while it does not lead. It is also the tick.
    Records(Option<Box<Records>>),
    Ended {
        task: CloudTask,
        succeeded: bool,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum ReconcilerEffect {
    /// With `is_retry` the last attempt failed, so a call of that may yet take effect.
    Start { task: CloudTask, is_retry: bool },
    /// Another controller may be leading.
    StopAll,
}

pub struct Reconciler {
    now: Uptime,
    running: BTreeSet<CloudTask>,
    failing: BTreeMap<CloudTask, Retry>,
    /// What the present audit has yet to start.
    audit: VecDeque<CloudTask>,
    /// The one that it started last.
    audited: Option<CloudTask>,
    next_audit: Uptime,
}

struct Retry {
    backoff: Backoff,
    at: Uptime,
}

impl Reconciler {
    pub fn start(now: Now) -> Self {
        Self {
            now: now.uptime,
            running: BTreeSet::new(),
            failing: BTreeMap::new(),
            audit: VecDeque::new(),
            audited: None,
            next_audit: now.uptime + AUDIT_EVERY,
        }
    }

    fn on_records(&mut self, records: &Records) -> Vec<ReconcilerEffect> {
        if self.audit.is_empty() && self.next_audit <= self.now {
            self.audit.extend(records.all::<Network>().map(|network| CloudTask::Refresh(network.id)));
            self.audit.extend(records.all::<Claim>().map(|claim| CloudTask::Align(claim.load_balancer)));
            self.next_audit = self.now + AUDIT_EVERY;
        }
        self.failing
            .retain(|task, _| matches!(task, CloudTask::Align(id) if records.get(Claim::id_for(*id)).is_some()));
        let retry_at = |task: &CloudTask| self.failing.get(task).map(|retry| retry.at);
        let due = records.by_key::<Claim>(Key::Due).map(|claim| CloudTask::Align(claim.load_balancer));
        let mut next: Vec<CloudTask> =
            due.filter(|task| !self.running.contains(task) && retry_at(task).is_none_or(|at| at <= self.now)).collect();
        // Those that keep failing must not take every turn.
        next.sort_by_key(retry_at);

        // The audit has one place of its own.
        if self.running.len() < AT_ONCE && self.audited.is_none_or(|task| !self.running.contains(&task)) {
            self.audited = self.audit.pop_front_if(|task| !self.running.contains(task));
            if let Some(audited) = self.audited {
                next.retain(|task| *task != audited);
                next.insert(0, audited);
            }
        }
        next.truncate(AT_ONCE - self.running.len());
        self.running.extend(&next);
        next.into_iter()
            .map(|task| ReconcilerEffect::Start { task, is_retry: self.failing.contains_key(&task) })
            .collect()
    }

    fn on_ended(&mut self, task: CloudTask, succeeded: bool) {
        self.running.remove(&task);
        let earlier = self.failing.remove(&task);
        if !succeeded {
            let mut backoff = earlier.map(|retry| retry.backoff).unwrap_or_default();
            let at = self.now + backoff.next_pause();
            self.failing.insert(task, Retry { backoff, at });
        }
    }
}

impl Machine for Reconciler {
    type Input = ReconcilerInput;
    type Effect = ReconcilerEffect;

    fn handle(&mut self, now: Now, input: ReconcilerInput) -> Vec<ReconcilerEffect> {
        self.now = now.uptime;
        match input {
            ReconcilerInput::Records(Some(records)) => self.on_records(&records),
            ReconcilerInput::Records(None) => {
                self.running.clear();
                vec![ReconcilerEffect::StopAll]
            }
            ReconcilerInput::Ended { task, succeeded } => {
                self.on_ended(task, succeeded);
                Vec::new()
            }
        }
    }

    /// What is overdue already waits for a task to end, or for the controller to lead.
    fn deadline(&self) -> Option<Uptime> {
        let times = self.failing.values().map(|retry| retry.at).chain([self.next_audit]);
        Some(times.filter(|at| *at > self.now).min().unwrap_or(self.now + AUDIT_EVERY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Id;
    use crate::testing::at;

    fn with_claims(count: u128, version: u64) -> ReconcilerInput {
        let mut records = Records::default();
        for id in (0..count).map(uuid::Uuid::from_u128) {
            records.put(Claim { version, ..Claim::new(Id::new(id), id.into()) });
        }
        ReconcilerInput::Records(Some(Box::new(records)))
    }

    fn align(number: u128) -> CloudTask {
        CloudTask::Align(Id::new(uuid::Uuid::from_u128(number)))
    }

    #[test]
    fn a_claim_that_fails_gives_its_place_to_another_and_is_retried_after_a_pause() {
        let mut reconciler = Reconciler::start(at(0));
        assert_eq!(reconciler.handle(at(0), with_claims(9, 1)).len(), AT_ONCE);
        for number in [0, 1] {
            reconciler.handle(at(0), ReconcilerInput::Ended { task: align(number), succeeded: false });
        }
        let start = |number, is_retry| [ReconcilerEffect::Start { task: align(number), is_retry }];
        assert_eq!(reconciler.handle(at(0), with_claims(9, 1)), start(8, false));
        assert!(reconciler.deadline() < Some(at(1).uptime));
        assert_eq!(reconciler.handle(at(1), with_claims(9, 1)), start(0, true));
    }

    #[test]
    fn claims_that_are_not_due_are_audited_one_at_a_time() {
        let mut reconciler = Reconciler::start(at(0));
        assert_eq!(reconciler.handle(at(299), with_claims(2, 0)), []);
        assert_eq!(reconciler.handle(at(300), with_claims(2, 0)).len(), 1);
        assert_eq!(reconciler.handle(at(301), with_claims(2, 0)), []);
        reconciler.handle(at(301), ReconcilerInput::Ended { task: align(0), succeeded: true });
        let next = reconciler.handle(at(301), with_claims(2, 0));
        assert_eq!(next, [ReconcilerEffect::Start { task: align(1), is_retry: false }]);
    }
}
