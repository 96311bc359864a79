//! What becomes of the records once a host has done its part.

use std::collections::BTreeSet;

use super::{Effect, Plugin, Timer};
use crate::model::*;
use crate::state::{Records, Stored};

impl Plugin {
    /// In one commit the load balancer turns ACTIVE and its deleted children vanish.
    pub(super) fn on_applied(
        &mut self,
        agent: AgentId,
        id: LoadBalancerId,
        generation: Generation,
        rejections: Vec<(Part, String)>,
        left_out: &BTreeSet<Part>,
    ) {
        let records = &mut self.state.records;
        let Some(mut load_balancer) = records.get(id).cloned() else { return };
        let rejected: Vec<RejectedPart> = rejections
            .into_iter()
            .map(|(part, reason)| RejectedPart {
                part,
                reason,
                applied: load_balancer.applied_to(part),
                is_left_out: left_out.contains(&part),
            })
            .collect();
        let Some(placement) = load_balancer.placements.iter_mut().find(|placement| placement.agent == Some(agent))
        else {
            return;
        };
        if (placement.applied, &placement.rejected) == (generation, &rejected) {
            return;
        }
        (placement.applied, placement.rejected) = (generation, rejected);
        // A successor may still have the port.
        let is_alone = placement.successor.is_none();
        let is_dropped = |attachment: &mut Attachment| {
            is_alone
                && attachment.released.is_some_and(|released| released <= generation || planted!(FreeAMemberPortEarly))
        };
        for attachment in Vec::from_iter(placement.ports.extract_if(.., is_dropped)) {
            records.detach_port(&load_balancer, attachment.port);
        }

        // Otherwise the other copy of a pair, or a successor, is still awaited.
        let is_done = load_balancer.applied() >= generation && !load_balancer.is_moving();
        if is_done {
            load_balancer.overdue = false;
            self.state.obstacles.remove(&id);
            if load_balancer.announced {
                self.moves.failed.remove(&id);
            }
            self.timers.cancel(&Timer::Deadline(id));
            if load_balancer.is_pending() {
                self.timers.set(Timer::Deadline(id), self.now.uptime + self.state.settings.apply_timeout);
            }
        }
        let refused: String = load_balancer
            .placements
            .iter()
            .flat_map(|it| &it.rejected)
            .take(1)
            .map(|it| format!(" The {} is in ERROR. {}", it.part, it.reason))
            .collect();
        let is_active = is_done && !load_balancer.is_pending();
        records.put_with_changed_copies(load_balancer);
        if is_active {
            let took = self.pending_since.remove(&id).map(|since| self.now.uptime.since(since));
            self.effects.extend(took.map(Effect::Applied));
            self.note_outcome(
                id,
                format!(
                    "It is ACTIVE{}.{refused}",
                    took.map(|took| format!(", after {} ms", took.as_millis())).unwrap_or_default()
                ),
            );
        }
    }

    pub(super) fn on_removed(&mut self, agent: AgentId, id: LoadBalancerId) {
        if let Some(leftover) = self.state.records.find::<Leftover>(Key::pair(agent, id)).cloned() {
            self.close_account(&leftover);
            self.forget_leftover(leftover.id);
        } else if self.state.records.get(id).is_some_and(|load_balancer| load_balancer.deleted) {
            self.state.records.update(id, |load_balancer| {
                let slots = load_balancer.placements.iter_mut().flat_map(|it| [&mut it.agent, &mut it.successor]);
                for slot in slots.filter(|slot| **slot == Some(agent)) {
                    *slot = None;
                }
            });
            self.drive_change(id);
        }
    }

    /// Ends a deleted load balancer in the API. A host that has not let go of it gets a tombstone.
    pub(super) fn finish_delete(&mut self, id: LoadBalancerId) {
        let Some(load_balancer) = self.state.records.get(id).cloned() else { return };
        let (_, with_tombstone, _) = self.transact(&Caller::internal(), |transaction| {
            for placement in &load_balancer.placements {
                for agent in placement.agents() {
                    transaction.add_tombstone(&load_balancer, placement, agent);
                }
            }
        });
        self.state.records = with_tombstone;
        let records = &mut self.state.records;
        for port in load_balancer.ports() {
            records.release_port(port);
        }
        for association in records.ids::<PoolMonitor>(Key::under(id)) {
            remove_association(records, association);
        }
        records.remove_all::<Rule>(Key::under(id));
        records.remove_all::<Policy>(Key::under(id));
        records.remove_all::<Drain>(Key::under(id));
        records.remove_all::<Member>(Key::under(id));
        records.remove_all::<Pool>(Key::under(id));
        records.remove_all::<Listener>(Key::under(id));
        if !planted!(LeakTheTrafficRecord) {
            records.remove(Traffic::id_for(id));
        }
        records.remove_all::<HistoryEntry>(Key::under(id));
        for group in records.ids(Key::under(id)) {
            records.remove_group(group);
        }
        records.remove(id);

        self.state.forget_observations(id);
        self.state.obstacles.remove(&id);
        self.state.stale_copies.remove(&id);
        self.unsaved.traffic.remove(&id);
        self.moves.failed.remove(&id);
        self.pending_since.remove(&id);
        self.timers.cancel(&Timer::Deadline(id));
        for agent in load_balancer.agents() {
            self.enqueue(agent, id);
        }
    }

    /// Frees a leftover's addresses, and lets through whatever was waiting for them.
    pub(super) fn forget_leftover(&mut self, id: Id<Leftover>) {
        let records = &self.state.records;
        let addresses = records.get(id).into_iter().flat_map(Leftover::fixed_ips);
        let holders: Vec<Holder> = addresses.filter_map(|ip| records.find::<Port>(ip.key())?.held_by).collect();
        let left_by = records.get(id).map(|leftover| leftover.load_balancer);
        self.state.records.remove(id);
        if let Some(load_balancer) = left_by {
            self.recheck_stale_copies(load_balancer);
        }
        for Holder { load_balancer, .. } in holders {
            if self.state.records.get(load_balancer).is_some_and(LoadBalancer::is_pending) {
                self.drive_change(load_balancer);
            }
        }
    }
}

impl Records {
    /// For when a copy has applied a change, or has gone. It may have been the last to hold a child's deletion back.
    pub(super) fn put_with_changed_copies(&mut self, load_balancer: LoadBalancer) {
        reap(self, &load_balancer);
        self.put(load_balancer);
    }
}

/// Removes the deleted children that no host runs any more.
fn reap(records: &mut Records, load_balancer: &LoadBalancer) {
    fn gone<R: Stored + Child>(records: &Records, parent: &LoadBalancer) -> Vec<Id<R>> {
        let deleted = records.by_key::<R>(Key::Deleted(parent.id));
        deleted.filter(|child| child.life().changed <= parent.applied_to(child.part())).map(R::id).collect()
    }
    fn remove<R: Stored + Child>(records: &mut Records, parent: &LoadBalancer) {
        for id in gone::<R>(records, parent) {
            records.remove(id);
        }
    }
    for id in gone(records, load_balancer) {
        remove_association(records, id);
    }
    for remove in [remove::<Member>, remove::<Pool>, remove::<Rule>, remove::<Policy>, remove::<Listener>] {
        remove(records, load_balancer);
    }
}

fn remove_association(records: &mut Records, id: Id<PoolMonitor>) {
    let Some(monitor) = records.get(id).map(|association| association.monitor) else { return };
    records.remove(id);
    let is_bound_to_it = records.get(monitor).is_some_and(|monitor| monitor.family == ApiFamily::V2);
    if is_bound_to_it && records.under::<PoolMonitor, _>(monitor).next().is_none() {
        records.remove(monitor);
    }
}
