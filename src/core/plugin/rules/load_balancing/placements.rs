//! What each step of placing and moving a copy changes in the records.

use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placing {
    /// Gives a copy that has no host its first.
    Assign(AgentId),
    /// Names a successor.
    Stage(AgentId),
    /// Leaves the present host, for the successor if there is one.
    HandOver,
    /// Calls a move off. A failover then replaces the proxy where it is.
    Stay,
    Lose,
    /// Takes a copy off its host, for the others to go on without it.
    Retire,
    /// Has an announced copy leave, although no other host can take its place.
    Dismiss,
    /// The host of a lost copy is back.
    Regain,
}

impl Transaction<'_> {
    pub fn place(&mut self, id: LoadBalancerId, placement: Id<Placement>, placing: Placing) {
        let find = |records: &Records| {
            let load_balancer = records.get(id)?.clone();
            Some((load_balancer.placements.iter().position(|own| own.id == placement)?, load_balancer))
        };
        let was_overdue = self.records.get(id).is_some_and(|load_balancer| load_balancer.overdue);
        // A copy that waits for a host is pending already.
        let is_awaited = |(index, it): (usize, LoadBalancer)| !it.placements[index].lost && it.is_pending();
        if !matches!(placing, Placing::Assign(_)) || !find(&self.records).is_some_and(is_awaited) {
            self.touch(id);
        }
        let Some((index, mut load_balancer)) = find(&self.records) else { return };
        // Only a client's write earns a new deadline. Retried moves would keep it PENDING for ever.
        load_balancer.overdue = was_overdue;
        let before = load_balancer.clone();
        let applied = load_balancer.applied();
        let own = &mut load_balancer.placements[index];
        let left = match placing {
            Placing::Assign(agent) => own.agent.replace(agent),
            Placing::Stage(agent) => own.successor.replace(agent),
            Placing::HandOver => std::mem::replace(&mut own.agent, own.successor.take()),
            Placing::Stay => own.successor.take(),
            Placing::Retire => own.agent.take(),
            Placing::Lose | Placing::Regain | Placing::Dismiss => None,
        };
        match placing {
            Placing::Lose | Placing::Retire => (own.lost, own.rejected) = (true, Vec::new()),
            Placing::Stage(_) | Placing::Stay => {}
            Placing::Dismiss => own.retiring = Some(Retiring::Waiting),
            _ if own.agent.is_none() => {}
            // What its twin has applied meanwhile must not turn pending again.
            _ => (own.lost, own.applied) = (false, own.applied.max(applied)),
        }
        let gives_way = matches!(placing, Placing::HandOver | Placing::Retire);
        if gives_way || placing == Placing::Stay && own.leaving {
            (own.id, own.created_at, own.leaving) = (self.rng.id(), self.now, false);
        }
        own.successor_had_orphan = own.successor.is_some_and(|agent| {
            own.successor_had_orphan || self.records.find(Key::pair(agent, id)).is_some_and(Leftover::is_orphan)
        });
        // A copy that the store had forgotten is put to use again.
        for agent in own.agents() {
            self.records.remove_all::<Leftover>(Key::pair(agent, id));
        }
        if let Some(agent) = left {
            let old = &before.placements[index];
            let tombstone = self.add_tombstone(&before, old, agent);
            // That copy may be the only one that serves, so it stays until another does.
            if let Some(tombstone) = tombstone.filter(|_| placing == Placing::Stay && old.successor_had_orphan) {
                self.records.update(tombstone, |it| it.fate = LeftoverKind::Orphan { held: before.generation });
            }
            // A successor that is called off has the id of the copy that stays.
            if let Some(tombstone) = tombstone.filter(|_| gives_way) {
                // A part that haproxy refused there has stayed as it was.
                let applied = old.rejected.iter().map(|part| part.applied).fold(old.applied, Ord::min);
                let replaced = ReplacedCopy { copy: old.id, applied };
                self.records.update(tombstone, |tombstone| tombstone.replaced = Some(replaced));
            }
        }
        self.records.bind_ports(own);
        if load_balancer.announced {
            lose_unplaced_copies(&mut load_balancer.placements);
        }
        self.records.put_with_changed_copies(load_balancer);
    }

    /// Has an agent remove its copy, and keeps the copy's addresses until it has.
    pub fn add_tombstone(
        &mut self,
        load_balancer: &LoadBalancer,
        placement: &Placement,
        agent: AgentId,
    ) -> Option<Id<Leftover>> {
        let host = self.records.host_of(agent).cloned()?;
        // The host may not have dropped the ports that were released.
        let ports = placement.ports.iter().map(|attachment| Attachment { released: None, ..*attachment }).collect();
        let spec =
            crate::plugin::spec::build(&self.records, load_balancer, &Placement { ports, ..placement.clone() }, false);
        Some(self.records.insert(Leftover {
            id: self.rng.id(),
            load_balancer: load_balancer.id,
            agent,
            host,
            ports: spec.held(),
            fate: LeftoverKind::Tombstone { removal: load_balancer.generation },
            created_at: self.now,
            replaced: None,
        }))
    }
}

/// An announced load balancer waits for a copy that has no host only while it has no other copy to go on with.
fn lose_unplaced_copies(copies: &mut [Placement]) {
    let (unplaced, placed): (Vec<_>, Vec<_>) = copies.iter_mut().partition(|copy| copy.agent.is_none());
    let Some(remaining) = placed.into_iter().find(|copy| !copy.lost) else { return };
    for copy in unplaced {
        copy.lost = true;
        // The remaining copy takes its refusals over, so that those parts stay in ERROR until that copy next reports.
        remaining.rejected.extend(copy.rejected.drain(..).map(|it| RejectedPart { is_left_out: false, ..it }));
    }
}

impl Records {
    pub fn host_of(&self, agent: AgentId) -> Option<&HostName> {
        self.get(agent).map(|agent| &agent.profile.host)
    }

    /// For a port that a copy no longer has. That of the VIPs stays with the load balancer, on no host.
    pub fn detach_port(&mut self, load_balancer: &LoadBalancer, port: PortId) {
        if load_balancer.is_vip_port(port) { self.unbind_port(port) } else { self.release_port(port) }
    }

    pub fn unbind_port(&mut self, id: PortId) {
        self.update(id, |port| (port.host, port.next_host) = (None, None));
    }

    pub(super) fn bind_ports(&mut self, placement: &Placement) {
        let [host, next_host] = [placement.agent, placement.successor].map(|agent| self.host_of(agent?).cloned());
        for attachment in &placement.ports {
            if self.get(attachment.port).is_some_and(|port| (&port.host, &port.next_host) != (&host, &next_host)) {
                self.update(attachment.port, |port| (port.host, port.next_host) = (host.clone(), next_host.clone()));
            }
        }
    }
}
