//! Getting each pending load balancer onto its host: sending, and hearing back.

use std::sync::Arc;
use std::time::Duration;

use super::{Effect, Plugin, Timer, Tracked, spec};
use crate::model::*;
use crate::protocol::{Order, Outcome, Report, Spec, ToAgent, Version};

/// Unanswered orders for one agent. The rest wait here, where later changes fold into them and
/// they cannot get ahead of a heartbeat.
const WINDOW: usize = 64;
const WATCH_NEW_PORTS_AFTER: Duration = Duration::from_millis(200);

impl Plugin {
    /// Does what can be done for a load balancer whose generation is ahead of its host.
    pub(super) fn drive_change(&mut self, id: LoadBalancerId) {
        let Some(load_balancer) = self.state.records.get(id) else { return };
        // Its subnet can be deleted as soon as it has gone, so its ports go first.
        let has_ports_to_give_back =
            || load_balancer.agents().next().is_none() && !self.state.records.is_ready_in_cloud(id);
        if load_balancer.deleted
            && !load_balancer.agents().any(|agent| self.state.alive.contains(&agent))
            && !has_ports_to_give_back()
        {
            return self.finish_delete(id);
        }
        self.pending_since.entry(id).or_insert(self.now.uptime);
        if !load_balancer.overdue {
            self.timers.set_at_latest(Timer::Deadline(id), self.now.uptime + self.state.settings.apply_timeout);
        }
        self.reschedule(id, false);
        for agent in self.state.records.get(id).iter().flat_map(|placed| placed.agents()).collect::<Vec<_>>() {
            self.enqueue(agent, id);
        }
    }

    pub(super) fn enqueue(&mut self, agent: AgentId, id: LoadBalancerId) {
        // Whatever is not queued now is found again by the answer or the inventory that is awaited.
        if let Some(session) = self.sessions.get_mut(&agent).filter(|session| session.synced)
            && !session.in_flight.contains(&id)
        {
            session.queue.insert(id);
            self.dispatch(agent);
        }
    }

    fn dispatch(&mut self, agent: AgentId) {
        while let Some(session) = self.sessions.get_mut(&agent)
            && session.in_flight.len() < WINDOW
            && let Some(id) = session.queue.remove_min()
        {
            if self.order_waits_for_cloud(agent, id) {
                continue;
            }
            let Some(mut order) = self.order_for(agent, id) else { continue };
            if !planted!(OrderLacksItsSecrets) {
                order.secrets = spec::secrets(&self.state, &order);
            }
            if let Some(obstacle) = self.too_new_for(agent, &order) {
                self.note_obstacle(id, obstacle);
                self.moves.to_review.insert(id);
            } else if let Some(conflict) = self.address_conflict(&order) {
                self.note_obstacle(id, conflict);
            } else if let Some(session) = self.sessions.get_mut(&agent) {
                session.expected.insert(id, order.stamp);
                session.in_flight.insert(id);
                self.effects.push(Effect::Send(session.link, ToAgent::Order(Arc::new(order))));
            }
        }
    }

    /// What an agent should hold of a load balancer. Nothing is said about one that is not known.
    pub(super) fn order_for(&self, agent: AgentId, id: LoadBalancerId) -> Option<Order> {
        let records = &self.state.records;
        let placed =
            records.get(id).and_then(|load_balancer| Some((load_balancer, load_balancer.placement_on(agent)?)));
        let (generation, mut spec) = match placed {
            Some((load_balancer, _)) if load_balancer.deleted => (load_balancer.generation, None),
            Some((load_balancer, placement)) => (
                load_balancer.generation,
                Some(spec::build(records, load_balancer, placement, placement.successor == Some(agent))),
            ),
            None => match records.find::<Leftover>(Key::pair(agent, id))?.fate {
                LeftoverKind::Tombstone { removal } => (removal, None),
                LeftoverKind::Orphan { .. } => return None,
            },
        };
        if let Some(spec) =
            spec.as_mut().filter(|_| records.get(agent).is_some_and(|it| it.protocol() < ProtocolVersion::V4))
        {
            spec.log_labels = None;
        }
        let reads_sharing = spec.is_some() && records.get(agent).is_some_and(|it| it.protocol() >= ProtocolVersion::V6);
        let sharing = records.get(id).filter(|_| reads_sharing).map(|it| spec::sharing(records, it));
        Some(Order { sharing, ..Order::new(id, Version { epoch: self.epoch, generation }, spec) })
    }

    fn too_new_for(&self, agent: AgentId, order: &Order) -> Option<String> {
        let agent = self.state.records.get(agent)?;
        let host = &agent.profile.host;
        (order.spec.as_ref()?.protocol() > agent.protocol())
            .then(|| format!("It uses something that the agent on {host} is too old for. Upgrade that agent."))
    }

    /// One VIP, one holder: nothing is deployed onto an address that a leftover still answers on.
    fn address_conflict(&self, order: &Order) -> Option<String> {
        let mut addresses = order.spec.iter().flat_map(Spec::held).flat_map(|port| port.fixed_ips);
        addresses.find_map(|ip| {
            let other =
                self.state.records.by_key::<Leftover>(ip.key()).find(|other| other.load_balancer != order.id)?;
            let remedy =
                if other.is_orphan() { "An administrator can purge that orphan" } else { "It is being removed" };
            let address = ip.ip_address;
            let holder = other.load_balancer;
            let host = &other.host;
            Some(format!("The address {address} is still held by the load balancer {holder} on {host}. {remedy}."))
        })
    }

    pub(super) fn on_report(&mut self, agent: AgentId, report: Report) {
        let Some(session) = self.sessions.get_mut(&agent) else { return };
        let Report { id, stamp, outcome, left_out } = report;
        let stamp = session.expected.get(&id).copied().filter(|_| planted!(AcceptAStaleReport)).unwrap_or(stamp);
        if session.expected.get(&id) != Some(&stamp) || outcome == Outcome::Working {
            return;
        }
        session.in_flight.remove(&id);
        if outcome == Outcome::Removed {
            session.expected.remove(&id);
        }
        let generation = stamp.version.generation;
        let placement = self.state.records.get(id).and_then(|load_balancer| load_balancer.placement_on(agent));
        let is_successor = placement.is_some_and(|placement| placement.successor == Some(agent));
        match outcome {
            Outcome::Applied(rejections) if is_successor => {
                self.on_staged(agent, id, generation, rejections.is_empty())
            }
            Outcome::Applied(_) if let Some(host) = self.host_that_lacks_filter(agent, id) => {
                self.note_obstacle(id, format!("Its host, {host}, has not loaded the rules of its security groups."));
            }
            Outcome::Applied(_) if let Some(reason) = self.why_not_wired(agent, id) => self.note_obstacle(id, reason),
            Outcome::Applied(rejections) => {
                let newest = planted!(SkipTheFoldedChange).then(|| self.wanted_generation(agent, id)).flatten();
                self.on_applied(agent, id, newest.unwrap_or(generation), rejections, &left_out);
                // Its port may be the first by which its host can be probed on a physical network.
                if !self.physical_networks.is_empty() {
                    self.timers.set_at_latest(Timer::Review, self.now.uptime + WATCH_NEW_PORTS_AFTER);
                }
                self.remove_spare_copies(id);
                self.reschedule(id, false);
            }
            Outcome::Failed(reason) => self.on_failed(agent, id, reason),
            Outcome::Removed => self.on_removed(agent, id),
            Outcome::Working => {}
        }
        if self.wanted_generation(agent, id).is_some_and(|wanted| wanted > generation) {
            self.enqueue(agent, id);
        }
        self.dispatch(agent);
    }

    pub(super) fn wanted_generation(&self, agent: AgentId, id: LoadBalancerId) -> Option<Generation> {
        match self.state.records.find::<Leftover>(Key::pair(agent, id)).map(|leftover| leftover.fate) {
            Some(LeftoverKind::Tombstone { removal }) => Some(removal),
            _ => self.state.records.get(id).map(|load_balancer| load_balancer.generation),
        }
    }

    fn on_failed(&mut self, agent: AgentId, id: LoadBalancerId, reason: String) {
        if self.state.records.get(id).and_then(|load_balancer| load_balancer.placement_on(agent)).is_some() {
            let host = self.state.records.host_of(agent).map(|host| format!("On {host}: ")).unwrap_or_default();
            self.note_obstacle(id, host + &reason);
            self.reopen(id);
        }
    }

    /// The host has lost what it once applied. A new generation makes that a pending change like
    /// any other, with its status, its deadline and its retries.
    pub(super) fn reopen(&mut self, id: LoadBalancerId) {
        if self.state.records.get(id).is_some_and(|load_balancer| !load_balancer.is_pending()) {
            self.state.records.update(id, LoadBalancer::begin_generation);
            self.note_outcome(id, "Its host no longer has it as it was applied, and is mending that.".into());
            self.drive_change(id);
        }
    }

    pub(super) fn note_obstacle(&mut self, id: LoadBalancerId, reason: String) {
        self.state.obstacles.insert(id, reason.into());
    }

    pub(super) fn on_deadline(&mut self, id: LoadBalancerId) {
        match self.state.records.get(id) {
            Some(load_balancer) if load_balancer.deleted => self.finish_delete(id),
            Some(load_balancer) if load_balancer.is_pending() || load_balancer.is_moving() => {
                self.state.records.update(id, |load_balancer| load_balancer.overdue = true);
                let reason = self.state.records.get(id).and_then(|it| it.status(&self.state).reason);
                self.note_outcome(id, format!("It went to ERROR. {}", reason.unwrap_or_default()));
            }
            _ => {}
        }
    }
}
