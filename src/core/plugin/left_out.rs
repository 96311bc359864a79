//! Listeners and pools that haproxy refuses on a copy which has no earlier version of them to run.

use super::Snapshot;
use crate::model::*;

/// A part that clients do not find on the copies which they reach.
pub(super) struct LeftOut<'a> {
    pub reason: &'a str,
    /// Otherwise some clients reach a copy that has it.
    pub is_everywhere: bool,
}

impl LeftOut<'_> {
    pub fn operating_status(&self) -> OperatingStatus {
        if self.is_everywhere { OperatingStatus::Error } else { OperatingStatus::Degraded }
    }
}

impl Snapshot {
    pub(super) fn left_out(&self, life: &Lifecycle, part: Part) -> Option<LeftOut<'_>> {
        let parent = self.records.get(life.load_balancer).filter(|parent| parent.rejection(part).is_some())?;
        if planted!(LeftOutPartSeemsLoaded) {
            return None;
        }
        let copies = self.copies_with_clients(parent);
        let missing = Vec::from_iter(copies.iter().filter_map(|copy| {
            let rejected = copy.rejected.iter().find(|rejected| rejected.part == part)?;
            // An older agent does not say what it left out, but it has no version of a part that was never applied.
            let is_older = self.records.get(copy.agent?)?.protocol() < ProtocolVersion::NEWEST;
            (rejected.is_left_out || is_older && rejected.applied < life.created).then_some(rejected)
        }));
        Some(LeftOut { reason: &missing.first()?.reason, is_everywhere: missing.len() == copies.len() })
    }

    fn copies_with_clients<'a>(&self, load_balancer: &'a LoadBalancer) -> Vec<&'a Placement> {
        if !load_balancer.announced {
            return Vec::from_iter(self.active_agent(load_balancer).and_then(|it| load_balancer.placement_on(it)));
        }
        let is_announced = |copy: &&Placement| {
            copy.retiring != Some(Retiring::Withdrawing) && self.copy_state(load_balancer, copy).serves()
        };
        let announced = || load_balancer.placements.iter().filter(is_announced);
        // Each part that is left out raises a copy's MED, and routers choose the lowest.
        let fewest = announced().map(|copy| copy.left_out().count()).min();
        announced().filter(|copy| Some(copy.left_out().count()) == fewest).collect()
    }
}
