//! Taking a load balancer from one topology to the other, while the copy that has the clients keeps them.
//!
//! To a pair: the one copy gets a port of its own and starts keepalived. Only once it has won the VIPs does the second
//! get a host. To a single: the standby is removed. Only once it has gone does the other stop keepalived, since a
//! standby that no longer hears it would take the VIPs. It keeps its own port, and so its connections to members.

use super::Plugin;
use super::placing::Attempt;
use super::reachability::CopyState;
use super::rules::Placing;
use crate::model::*;

impl LoadBalancer {
    /// Whether a copy that has no host is to stay without one for now.
    pub(super) fn holds_back(&self, copy: &Placement) -> bool {
        let may_still_be_single = |twin: &Placement| twin.applied < self.generation;
        // Where neither has a host, they must not wait for each other.
        let goes_first = self.agents().next().is_none() && self.placements.first().is_some_and(|it| it.id == copy.id);
        match self.next_topology {
            None | Some(Topology::ActiveActive) => false,
            Some(Topology::Single) => true,
            Some(Topology::ActiveStandby) => {
                !goes_first && self.twin_of(copy).is_some_and(may_still_be_single) && !planted!(SecondCopyStartsAtOnce)
            }
        }
    }
}

impl Plugin {
    /// Takes the next step, if one is due.
    pub(super) fn change_topology(&mut self, id: LoadBalancerId) -> Attempt {
        let Some(load_balancer) = self.state.records.get(id).filter(|it| !it.deleted) else { return Attempt::Idle };
        match load_balancer.next_topology {
            Some(Topology::ActiveStandby) if load_balancer.placements.iter().all(|copy| copy.agent.is_some()) => {
                self.state.records.update(id, |load_balancer| load_balancer.next_topology = None);
                Attempt::Idle
            }
            Some(Topology::Single) => self.drop_standby(&load_balancer.clone()),
            Some(Topology::ActiveStandby | Topology::ActiveActive) | None => Attempt::Idle,
        }
    }

    fn drop_standby(&mut self, load_balancer: &LoadBalancer) -> Attempt {
        let id = load_balancer.id;
        let active = self.state.active_agent(load_balancer);
        let rank = |copy: &&Placement| (copy.agent.is_some(), copy.agent == active);
        let Some(standby) = load_balancer.placements.iter().rev().min_by_key(rank) else { return Attempt::Idle };
        let Some(kept) = load_balancer.twin_of(standby) else { return Attempt::Idle };
        if standby.agent.is_some() {
            let is_steady = load_balancer.placements.iter().all(|copy| copy.successor.is_none());
            let serves = !kept.lost && self.state.copy_state(load_balancer, kept).serves();
            // Without its agent it would not be removed, but only cut off from the other copy.
            let is_unattended = self.state.copy_state(load_balancer, standby) == CopyState::Unattended;
            if is_steady && serves && kept.applied == load_balancer.generation && !is_unattended {
                self.place(id, standby.id, Placing::Retire);
                return Attempt::Stepped;
            }
            self.moves.to_review.insert(id);
            return Attempt::Idle;
        }
        // A tombstone outlasts the removal of its host.
        let records = &self.state.records;
        let old_host = records.under::<Leftover, _>(id).find_map(|leftover| records.host_of(leftover.agent)).cloned();
        if let Some(host) = old_host.filter(|_| !planted!(StandbyOutlivesThePair)) {
            let words = format!("It waits for {host} to remove a copy. If that host is gone for good, remove it.");
            self.note_obstacle(id, words);
            return Attempt::Idle;
        }
        self.state.obstacles.remove(&id);
        self.change(|transaction| transaction.make_single(id, standby.id));
        Attempt::Stepped
    }
}
