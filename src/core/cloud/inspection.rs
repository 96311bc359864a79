//! Choosing the ports to read from Neutron, which tells nobody when a port is wired, fails or is deleted.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use crate::model::{Claim, Key, LoadBalancerId, PortId};
use crate::state::Records;

/// Between two inspections of the ports that a change waits for.
pub const WIRING_PAUSE: Duration = Duration::from_millis(250);
/// Between two inspections of a round. With the size of a batch, this bounds the load on Neutron in a cloud of any size.
pub const ROUND_PAUSE: Duration = Duration::from_secs(5);
const BATCH: usize = 25;

/// The ports of some load balancers, to be read together.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    /// Each with the version of its claim that Neutron had been told. An answer says nothing of a later one.
    pub claims: Vec<(LoadBalancerId, u64)>,
    pub ports: BTreeSet<PortId>,
}

impl Inspection {
    fn of<'a>(claims: impl Iterator<Item = &'a Claim>) -> Self {
        let mut inspection = Self::default();
        for claim in claims {
            inspection.claims.push((claim.load_balancer, claim.needed));
            inspection.ports.extend(claim.wanted.ports.keys());
        }
        inspection
    }
}

/// Takes those that wait for the cloud's wiring in turn, so that one slow host delays no other's.
#[derive(Default)]
pub struct NewBindings(VecDeque<LoadBalancerId>);

impl NewBindings {
    pub fn next_inspection(&mut self, records: &Records) -> Inspection {
        let waiting = |id| records.get(Claim::id_for(id)).filter(|it| it.awaits_wiring() && it.is_confirmed());
        self.0.retain(|id| waiting(*id).is_some());
        let all = records.by_key::<Claim>(Key::NotWiredYet).filter(|claim| claim.is_confirmed());
        Inspection::of(next_batch(&mut self.0, all).into_iter().filter_map(waiting))
    }
}

/// Goes through all load balancers again and again, and beside that through those that have a broken port.
#[derive(Default)]
pub struct Rounds {
    all: VecDeque<LoadBalancerId>,
    broken: VecDeque<LoadBalancerId>,
}

impl Rounds {
    pub fn next_inspection(&mut self, records: &Records) -> Inspection {
        let mut ids = next_batch(&mut self.all, records.all());
        ids.extend(next_batch(&mut self.broken, records.by_key(Key::BrokenPort)));
        let claims = ids.into_iter().filter_map(|id| records.get(Claim::id_for(id)));
        Inspection::of(claims.filter(|claim| claim.is_confirmed()))
    }
}

fn next_batch<'a>(
    round: &mut VecDeque<LoadBalancerId>,
    claims: impl Iterator<Item = &'a Claim>,
) -> BTreeSet<LoadBalancerId> {
    if round.is_empty() {
        round.extend(claims.map(|claim| claim.load_balancer));
    }
    round.drain(..BATCH.min(round.len())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Id, PortProblem};

    #[test]
    fn claims_that_are_never_wired_do_not_keep_the_others_waiting() {
        let mut records = Records::default();
        for id in (0..2 * BATCH as u128).map(uuid::Uuid::from_u128) {
            let problems = [(Id::new(id), PortProblem::NotWiredYet)].into();
            records.put(Claim { problems, ..Claim::new(Id::new(id), id.into()) });
        }
        let mut new = NewBindings::default();
        let seen = BTreeSet::from_iter((0..2).flat_map(|_| new.next_inspection(&records).claims));
        assert_eq!(seen.len(), 2 * BATCH);
    }

    #[test]
    fn a_round_reaches_every_claim_in_bounded_batches_and_a_broken_one_each_time() {
        let mut records = Records::default();
        let ids = Vec::from_iter((0..60).map(uuid::Uuid::from_u128));
        for id in &ids {
            records.put(Claim::new(Id::new(*id), (*id).into()));
        }
        let broken = Id::new(ids[7]);
        records.update(Claim::id_for(broken), |claim| claim.problems = [(Id::new(ids[0]), PortProblem::Down)].into());
        let (mut rounds, mut seen) = (Rounds::default(), BTreeSet::new());
        for _ in 0..3 {
            let batch = Vec::from_iter(rounds.next_inspection(&records).claims.into_iter().map(|(id, _)| id));
            assert!(batch.len() <= BATCH + 1 && batch.contains(&broken));
            seen.extend(batch);
        }
        assert_eq!(seen.len(), ids.len());
    }
}
