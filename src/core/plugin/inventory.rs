//! Comparing what a host holds with what is stored. A settled system sends nothing here.

use std::collections::BTreeMap;

use super::rules::Placing;
use super::{Effect, Plugin};
use crate::model::*;
use crate::protocol::{Digest, InventoryEntry, Report, ToAgent};

impl Plugin {
    pub(super) fn on_inventory_digest(&mut self, agent: AgentId, digest: Digest) {
        if self.is_settled_on(agent, digest) {
            self.state.renew_observations_of_pairs(agent, self.now.uptime);
            self.send_peerings(agent);
            self.place_waiting();
        } else if let Some(session) = self.sessions.get(&agent) {
            self.effects.push(Effect::Send(session.link, ToAgent::SendInventory));
        }
    }

    /// Whether the host holds exactly what it should, and nothing waits for its inventory.
    fn is_settled_on(&self, agent: AgentId, digest: Digest) -> bool {
        let records = &self.state.records;
        let Some((session, host)) = self.sessions.get(&agent).zip(records.host_of(agent)) else { return false };
        let placed = Key::Agent(Some(agent));
        let is_settled = |it: &LoadBalancer| {
            let is_ordered =
                session.expected.get(&it.id).is_some_and(|stamp| stamp.version.generation == it.generation);
            is_ordered && !it.is_pending() && !it.is_moving() && !it.placements.iter().any(|copy| copy.lost)
        };
        session.synced
            && session.in_flight.is_empty()
            && records.find::<Leftover>(Key::Host(host.clone())).is_none()
            && digest == Digest::of_inventory(session.expected.values().copied())
            && session.expected.len() == records.count::<LoadBalancer>(&placed)
            && records.by_key(placed).all(is_settled)
    }

    pub(super) fn on_inventory(&mut self, agent: AgentId, inventory: Vec<InventoryEntry>) {
        let Some(host) = self.state.records.host_of(agent).cloned() else { return };
        let mut held: BTreeMap<LoadBalancerId, InventoryEntry> =
            inventory.into_iter().map(|held| (held.report.id, held)).collect();

        // First learn which addresses are taken, so that nothing below is sent onto one.
        for entry in held.values() {
            self.account_for(agent, &host, entry);
        }
        if let Some(session) = self.sessions.get_mut(&agent) {
            session.synced = true;
        }
        let placed = self.state.records.ids::<LoadBalancer>(Key::Agent(Some(agent)));
        let leftovers: Vec<Leftover> = self.state.records.by_key(Key::Host(host)).cloned().collect();
        // A spare copy on a physical network has to be probed before it goes, which may be at once.
        let is_probed = |leftover: &Leftover| {
            self.state.records.successor_of(leftover).is_some_and(|(_, port)| port.physical.is_some())
        };
        if leftovers.iter().any(|leftover| leftover.replaced.is_none() && is_probed(leftover)) {
            self.assign_witnesses();
        }
        let (orphans, tombstones): (Vec<_>, Vec<_>) = leftovers.into_iter().partition(Leftover::is_orphan);
        for orphan in orphans.iter().filter(|orphan| !held.contains_key(&orphan.load_balancer)) {
            self.forget_leftover(orphan.id);
        }
        if planted!(TombstoneIsNeverSent) {
            for tombstone in &tombstones {
                self.forget_leftover(tombstone.id);
            }
        }
        // A tombstone needs an answer to its own order, as an older one may still be on its way.
        for id in tombstones.iter().map(|tombstone| tombstone.load_balancer).chain(placed) {
            let (report, observation) = held.remove(&id).map(|entry| (entry.report, entry.observation)).unzip();
            self.on_observation(agent, id, observation.unwrap_or_default());
            let placement = self.state.records.get(id).and_then(|load_balancer| load_balancer.placement_on(agent));
            match placement.filter(|placement| placement.lost && placement.agent == Some(agent)) {
                Some(placement) => self.place(id, placement.id, Placing::Regain),
                None => self.compare(agent, id, report),
            }
        }
        self.send_peerings(agent);
        self.place_waiting();
    }

    /// Believes a report on the order that is wanted or awaited, and otherwise sends that order.
    fn compare(&mut self, agent: AgentId, id: LoadBalancerId, report: Option<Report>) {
        if planted!(ResendAtEveryResync) {
            return self.enqueue(agent, id);
        }
        // This link has settled on that very order, and a spec changes only with its generation.
        let settled = self.sessions.get(&agent).and_then(|session| session.expected.get(&id));
        let is_settled = |report: &Report| {
            settled == Some(&report.stamp) && self.wanted_generation(agent, id) == Some(report.stamp.version.generation)
        };
        if let Some(report) = report.clone().filter(is_settled) {
            return self.on_report(agent, report);
        }
        let Some(wanted) = self.order_for(agent, id) else { return };
        let Some(session) = self.sessions.get_mut(&agent) else { return };
        match report {
            Some(report) if session.in_flight.contains(&id) && session.expected.get(&id) == Some(&report.stamp) => {
                self.on_report(agent, report);
            }
            Some(report)
                if report.stamp.digest == wanted.stamp.digest
                    || planted!(TrustTheGenerationAlone)
                        && report.stamp.version.generation == wanted.stamp.version.generation =>
            {
                session.expected.insert(id, report.stamp);
                self.on_report(agent, report);
            }
            _ => {
                session.in_flight.remove(&id);
                if self.state.records.get(id).and_then(|load_balancer| load_balancer.placement_on(agent)).is_some() {
                    self.reopen(id);
                }
                self.enqueue(agent, id);
            }
        }
    }

    /// Decides about a load balancer that a host holds without being placed there. Nothing is
    /// deleted on missing knowledge: only a copy of one that is known to serve elsewhere goes.
    fn account_for(&mut self, agent: AgentId, host: &HostName, entry: &InventoryEntry) {
        let id = entry.report.id;
        let records = &self.state.records;
        let known = records.find::<Leftover>(Key::pair(agent, id));
        let mut held = entry.report.stamp.version.generation;
        // The order for a move that was called off may still be on its way.
        if let Some(LeftoverKind::Orphan { held: ordered }) = known.map(|leftover| leftover.fate) {
            held = held.max(ordered);
        }
        let is_vacant = |placement: &&Placement| {
            let same_port =
                entry.ports.first().zip(placement.ports.first()).is_none_or(|(held, own)| held.id == own.port);
            // An announced copy that has no ports yet would get others than the host holds.
            let is_announced = records.get(id).is_some_and(|load_balancer| load_balancer.announced);
            placement.agent.is_none() && same_port && !is_announced
        };
        let fate = match records.get(id) {
            _ if known.is_some_and(|leftover| !leftover.is_orphan()) => return,
            Some(load_balancer) if load_balancer.placement_on(agent).is_some() => return,
            // A backup from before it was placed has been restored.
            Some(load_balancer)
                if !load_balancer.deleted
                    && let Some(vacant) = load_balancer.placements.iter().find(is_vacant) =>
            {
                return self.place(id, vacant.id, Placing::Assign(agent));
            }
            Some(load_balancer) if load_balancer.deleted || self.serves(load_balancer) => {
                LeftoverKind::Tombstone { removal: held.next() }
            }
            _ if planted!(RemoveOrphans) => LeftoverKind::Tombstone { removal: held.next() },
            _ => LeftoverKind::Orphan { held },
        };
        // An agent that cannot read its order names no ports, but the copy still has them.
        let ports = known.filter(|_| entry.ports.is_empty()).map_or(&entry.ports, |known| &known.ports).clone();
        if known.is_some_and(|leftover| leftover.fate == fate && leftover.ports == ports) {
            return;
        }
        let (own_id, created_at) =
            known.map_or_else(|| (self.rng.id(), self.now.wall), |known| (known.id, known.created_at));
        self.state.records.put(Leftover {
            id: own_id,
            load_balancer: id,
            agent,
            host: host.clone(),
            ports,
            fate,
            created_at,
            replaced: None,
        });
    }

    /// After a restore, a copy on a host that the store did not know of serves until the right ones do.
    pub(super) fn remove_spare_copies(&mut self, id: LoadBalancerId) {
        let records = &self.state.records;
        let spare: Vec<_> = records.under::<Leftover, _>(id).filter(|it| it.is_orphan()).map(Leftover::id).collect();
        if !spare.is_empty() && records.get(id).is_some_and(|load_balancer| self.serves(load_balancer)) {
            self.change(|transaction| {
                for id in spare {
                    transaction.records.update(id, Leftover::make_tombstone);
                }
            });
        }
    }

    /// Whether the hosts that a load balancer is placed on have confirmed it over their live links.
    fn serves(&self, load_balancer: &LoadBalancer) -> bool {
        let confirmed =
            |agent| self.sessions.get(&agent).is_some_and(|session| session.expected.contains_key(&load_balancer.id));
        let mut present = load_balancer.placements.iter().filter(|placement| !placement.lost);
        !load_balancer.is_pending() && present.all(|placement| placement.agent.is_some_and(confirmed))
    }
}
