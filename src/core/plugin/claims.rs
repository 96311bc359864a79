//! Keeping each load balancer's claim in an OpenStack cloud: its intents, and what Neutron is to hold.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Plugin, Timer};
use crate::cloud::{CloudEvent, PortRequest, intents_of};
use crate::model::*;

/// After this long, a call that got no answer is taken to have had its effect or never to have one.
const DOUBT: Duration = Duration::from_secs(120);

impl Plugin {
    /// Numbers the port requests, and stores that they are about to be carried out.
    pub(super) fn open_intents(&mut self, port_requests: &mut [PortRequest]) {
        for (id, _) in intents_of(port_requests.iter()) {
            let records = &mut self.state.records;
            let mut claim = records.get(Claim::id_for(id)).cloned();
            let mut own = port_requests.iter_mut().filter(|port_request| port_request.load_balancer == id).peekable();
            let Some(first) = own.peek() else { continue };
            let claim = claim.get_or_insert_with(|| Claim::new(id, first.project.clone()));
            claim.last_intent += 1;
            claim.intents.insert(claim.last_intent);
            claim.reserves_quota = records.get(id).is_none();
            for port_request in own {
                port_request.intent = claim.last_intent;
            }
            records.put(claim.clone());
            self.timers.set(Timer::Doubt(id), self.now.uptime + DOUBT);
        }
    }

    pub(super) fn on_cloud_event(&mut self, event: CloudEvent) {
        match event {
            CloudEvent::Abandoned { port_requests, in_doubt } => {
                for (id, intent) in intents_of(port_requests.iter()) {
                    self.update_claim(id, in_doubt, |claim| claim.close(|open| open == intent));
                }
            }
            CloudEvent::Confirmed { load_balancer: id, version, in_doubt, is_tidy } => {
                self.update_claim(id, in_doubt, |claim| {
                    // An untidy one stays due, and confirms only what hosts wait for.
                    let version = if is_tidy { version } else { version.min(claim.needed) };
                    claim.confirmed = claim.confirmed.max(version.min(claim.version));
                    claim.version = claim.version.max(claim.confirmed + u64::from(!is_tidy));
                    if !claim.is_due() && !claim.in_doubt && !in_doubt {
                        claim.brought.retain(|port, _| claim.wanted.ports.contains_key(port));
                    }
                });
                self.resume_orders(id);
            }
            CloudEvent::Inspected(inspection, ports) => self.on_ports_inspected(&inspection, &ports),
            CloudEvent::NotReplaced(id, reason) => self.update_claim(id, false, |claim| {
                claim.replacement_error = claim.has_ports_to_replace().then_some(reason);
            }),
            CloudEvent::Failed(id, reason)
                if self.state.records.get(id).is_some() && !self.state.records.is_ready_in_cloud(id) =>
            {
                self.note_obstacle(id, reason)
            }
            CloudEvent::Failed(..) => {}
            CloudEvent::Refreshed(facts) => self.change(|transaction| drop(transaction.knowing(&facts, |_| Ok(())))),
        }
    }

    /// Sends the orders that waited for the cloud.
    pub(super) fn resume_orders(&mut self, id: LoadBalancerId) {
        if self.state.records.get(id).is_some_and(LoadBalancer::is_pending) {
            self.state.obstacles.remove(&id);
            self.drive_change(id);
        }
        self.enqueue_old_copies(id);
    }

    pub(super) fn enqueue_old_copies(&mut self, id: LoadBalancerId) {
        let tombstones: Vec<AgentId> = self.state.records.under::<Leftover, _>(id).map(|it| it.agent).collect();
        for agent in tombstones {
            self.enqueue(agent, id);
        }
    }

    /// The requests and the calls of the last controller have ended with it.
    pub(super) fn resume_claims(&mut self) {
        let is_unfinished = |claim: &&Claim| claim.in_doubt || claim.is_due() || !claim.intents.is_empty();
        for id in self.state.records.all().filter(is_unfinished).map(|claim| claim.load_balancer).collect::<Vec<_>>() {
            self.update_claim(id, true, |claim| claim.close(|_| true));
        }
    }

    pub(super) fn end_doubt(&mut self, id: LoadBalancerId) {
        if self.state.records.get(Claim::id_for(id)).is_some_and(|claim| claim.in_doubt || !claim.intents.is_empty()) {
            self.update_claim(id, false, |claim| {
                claim.close(|_| true);
                claim.in_doubt = false;
            });
        }
    }

    fn update_claim(&mut self, id: LoadBalancerId, raises_doubt: bool, change: impl FnOnce(&mut Claim)) {
        self.state.records.update(Claim::id_for(id), |claim| {
            change(claim);
            claim.in_doubt |= raises_doubt && !planted!(TrustAnUnansweredCall);
        });
        if raises_doubt {
            self.timers.set(Timer::Doubt(id), self.now.uptime + DOUBT);
        }
    }

    /// Follows from the records that this step changed.
    pub(super) fn follow_cloud_changes(&mut self) {
        let before = self.state.records.clone();
        let records = &mut self.state.records;
        let holders = before
            .edits::<Port>()
            .flat_map(|edit| edit.versions())
            .filter_map(|port| Some(port.held_by?.load_balancer));
        let left = before.edits::<Leftover>().flat_map(|edit| edit.versions()).map(|it| it.load_balancer);
        let claimed = before.edits::<Claim>().filter_map(|edit| Some(edit.after?.load_balancer));
        let ids: BTreeSet<_> =
            before.edits::<LoadBalancer>().map(|edit| edit.id).chain(holders).chain(left).chain(claimed).collect();
        for claim in ids.into_iter().filter_map(|id| before.get(Claim::id_for(id))) {
            let wanted = before.wanted_in_cloud(claim.load_balancer);
            let is_busy = claim.is_due() || claim.in_doubt || !claim.intents.is_empty();
            if wanted != claim.wanted {
                records.update(claim.id(), |claim| claim.want(wanted));
            } else if wanted.ports.is_empty() && !is_busy && before.get(claim.load_balancer).is_none() {
                records.remove(claim.id());
                self.timers.cancel(&Timer::Doubt(claim.load_balancer));
                self.wiring_since.remove(&claim.load_balancer);
            }
        }
        for edit in before.edits::<Port>().filter(|edit| edit.after.is_none_or(|port| port.held_by.is_none())) {
            records.remove(edit.id);
            for port in edit.versions() {
                records.forget_if_unused(port.network);
            }
        }
        let of_v1 = before
            .edits::<Pool>()
            .filter(|edit| edit.after.is_none())
            .filter_map(|edit| before.get(edit.before?.v1.as_ref()?.subnet));
        for subnet in of_v1 {
            records.forget_if_unused(subnet.network);
        }
    }
}
