//! What follows from the state of a load balancer's ports in an OpenStack cloud.
//!
//! A host only plugs a port in. The cloud wires it after that, so a change is not ACTIVE until Neutron says that it has.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::{Plugin, Snapshot};
use crate::cloud::inspection::Inspection;
use crate::cloud::{PortViews, neutron};
use crate::model::*;
use crate::state::Records;

/// For this long, a load balancer is not moved back to a host on which the cloud did not wire its ports.
const AVOID_HOST_FOR: Duration = Duration::from_secs(300);

impl Plugin {
    pub(super) fn on_ports_inspected(&mut self, inspection: &Inspection, ports: &PortViews) {
        let records = self.state.records.clone();
        for (id, version) in &inspection.claims {
            if let Some(claim) = records.get(Claim::id_for(*id)).filter(|claim| claim.needed == *version) {
                self.take_findings(claim, records.get(*id).filter(|it| !it.deleted), ports);
            }
        }
    }

    fn take_findings(&mut self, claim: &Claim, load_balancer: Option<&LoadBalancer>, ports: &PortViews) {
        let (id, now) = (claim.load_balancer, self.now.uptime);
        let known = self.wiring_since.remove(&id).filter(|(version, _)| *version == claim.needed);
        let since = known.map_or(now, |(_, since)| since);
        let has_time = now.since(since) < self.state.settings.apply_timeout;
        let problems = load_balancer.map(|it| self.state.records.find_problems(claim, it, ports, has_time));
        let mut next = Claim { problems: problems.unwrap_or_default(), ..claim.clone() };
        if next.problems.values().any(|problem| matches!(problem, PortProblem::NotWiredYet | PortProblem::Down)) {
            // A port that is out of time is wired anew, and the cloud gets its full time for that.
            self.wiring_since.insert(id, (claim.needed, if has_time { since } else { now }));
        }
        if can_be_mended(&next, ports, has_time) {
            // That makes the claim due, and the reconciler then mends its ports.
            next.version += 1;
        }
        if !next.has_ports_to_replace() {
            next.replacement_error = None;
        }
        let news = next.problems.iter().filter(|(port, problem)| claim.problems.get(port) != Some(problem));
        for words in Vec::from_iter(news.map(|(port, problem)| self.state.records.describe_problem(*port, *problem))) {
            self.note_outcome(id, words);
        }
        let has_changed = next.problems != claim.problems;
        if next != *claim {
            self.state.records.put(next);
        }
        if let Some(load_balancer) = load_balancer {
            self.note_failed_hosts(load_balancer, claim);
            self.reopen_if_broken(load_balancer);
        }
        if has_changed {
            self.resume_orders(id);
        } else if claim.awaits_wiring() && !load_balancer.is_some_and(|it| self.keeps_old_copy(it)) {
            self.enqueue_old_copies(id);
        }
    }

    /// A copy that has served on its host is not moved for a new member's port, nor for a port that has gone down.
    /// The next host might be worse.
    fn note_failed_hosts(&mut self, it: &LoadBalancer, before: &Claim) {
        let now = self.now.uptime;
        for (copy, agent) in it.placements.iter().filter(|copy| !copy.lost).filter_map(|copy| Some((copy, copy.agent?)))
        {
            let was_new = |own: &Attachment| before.problems.get(&own.port) == Some(&PortProblem::NotWiredYet);
            let has_never_served = copy.ports.first().is_some_and(was_new) || self.is_avoided(it.id, agent);
            let counts = |(port, problem)| match problem {
                PortProblem::BindingFailed => has_never_served || is_for_clients(it, copy, port),
                PortProblem::Down => has_never_served,
                _ => false,
            };
            if self.state.port_problems(it, copy).any(counts) {
                let recent = self.moves.not_wired.clone().into_iter().filter(|(_, at)| now.since(*at) < AVOID_HOST_FOR);
                self.moves.not_wired = recent.chain([((it.id, agent), now)]).collect();
            } else if self.state.port_problems(it, copy).next().is_none() {
                self.moves.not_wired.remove(&(it.id, agent));
            }
        }
    }

    fn reopen_if_broken(&mut self, it: &LoadBalancer) {
        let mut copies = it.placements.iter().filter(|copy| !copy.lost);
        let is_broken = copies.any(|copy| self.state.port_problems(it, copy).next().is_some());
        if is_broken && !it.is_pending() && !planted!(BrokenPortStaysActive) {
            self.state.records.update(it.id, LoadBalancer::begin_generation);
            self.drive_change(it.id);
        }
    }

    /// Whether the cloud has lately failed to wire this load balancer on that agent's host.
    pub(super) fn is_avoided(&self, id: LoadBalancerId, agent: AgentId) -> bool {
        self.moves.not_wired.get(&(id, agent)).is_some_and(|at| self.now.uptime.since(*at) < AVOID_HOST_FOR)
    }

    /// Completes "The host ...".
    pub(super) fn why_avoided(&self, id: LoadBalancerId, agent: AgentId) -> Option<String> {
        self.is_avoided(id, agent).then(|| "was tried, and the cloud did not wire a port there".into())
    }

    /// Why the change that an agent has applied is not ACTIVE yet.
    pub(super) fn why_not_wired(&self, agent: AgentId, id: LoadBalancerId) -> Option<String> {
        let load_balancer = self.state.records.get(id).filter(|_| !planted!(ActiveBeforeTheCloudWires))?;
        let copy = load_balancer.placement_on(agent).filter(|copy| copy.applied < load_balancer.generation)?;
        let (port, problem) = self.state.port_problems(load_balancer, copy).next()?;
        Some(self.state.records.describe_problem(port, problem))
    }

    /// Hosts wait until Neutron has been told of a change.
    pub(super) fn order_waits_for_cloud(&self, agent: AgentId, id: LoadBalancerId) -> bool {
        let records = &self.state.records;
        let Some(load_balancer) = records.get(id).filter(|it| !it.deleted) else { return false };
        !records.is_ready_in_cloud(id)
            || load_balancer.placement_on(agent).is_none() && self.keeps_old_copy(load_balancer)
    }

    /// After a move, the old copy serves on until the cloud has wired the new one. If the new host is lost, the old
    /// one must be free to take the load balancer back.
    fn keeps_old_copy(&self, it: &LoadBalancer) -> bool {
        self.state.records.get(Claim::id_for(it.id)).is_some_and(Claim::awaits_wiring)
            && it.agents().any(|agent| self.state.is_alive(agent))
            && !planted!(OldCopyGoesBeforeWiring)
    }
}

/// While a claim awaits wiring, it is inspected far too often for a write each time.
fn can_be_mended(claim: &Claim, ports: &PortViews, has_time: bool) -> bool {
    let id = claim.load_balancer;
    let needs_an_update = |(port, view): (&PortId, &serde_json::Value)| match claim.problems.get(port) {
        Some(problem) if problem.is_loss() => false,
        Some(PortProblem::BindingFailed) => true,
        Some(PortProblem::Down) if !has_time => true,
        _ => claim.wanted.settings_of(*port).is_some_and(|settings| neutron::has_drifted(view, id, settings)),
    };
    !claim.is_due() && !claim.awaits_wiring() && ports.iter().any(needs_an_update)
}

fn is_for_clients(it: &LoadBalancer, copy: &Placement, port: PortId) -> bool {
    it.is_vip_port(port) || copy.ports.first().is_some_and(|own| own.port == port)
}

impl Snapshot {
    /// Those of a copy's ports and of the VIPs' port.
    fn port_problems(&self, it: &LoadBalancer, copy: &Placement) -> impl Iterator<Item = (PortId, PortProblem)> {
        let claim = self.settings.in_cloud.then(|| self.records.get(Claim::id_for(it.id))).flatten();
        let is_used = |port: PortId| {
            it.is_vip_port(port) || copy.ports.iter().any(|own| own.port == port && own.released.is_none())
        };
        let all = claim.into_iter().flat_map(|claim| &claim.problems);
        all.map(|(port, problem)| (*port, *problem)).filter(move |(port, _)| is_used(*port))
    }

    /// Why no client reaches a copy. It completes "Its host ...".
    pub(super) fn broken_client_port(&self, it: &LoadBalancer, copy: &Placement) -> Option<String> {
        let mut problems = self.port_problems(it, copy).filter(|(_, problem)| *problem != PortProblem::NotWiredYet);
        let (port, problem) = problems.find(|(port, _)| is_for_clients(it, copy, *port))?;
        let words = self.records.describe_problem(port, problem);
        Some(format!("lacks a working port. {}", words.trim_end_matches('.')))
    }

    /// Among the ports of the copy that has the clients, one whose problem `is_wanted`.
    pub(super) fn problem_of_active_copy(
        &self,
        it: &LoadBalancer,
        is_wanted: fn(PortProblem) -> bool,
    ) -> Option<String> {
        if !self.settings.in_cloud {
            return None;
        }
        let copy = it.placement_on(self.active_agent(it)?)?;
        let (port, problem) = self.port_problems(it, copy).find(|(_, problem)| is_wanted(*problem))?;
        Some(self.records.describe_problem(port, problem))
    }
}

impl Records {
    /// With `has_time`, a port that has never been wired on its host does not count as down yet.
    fn find_problems(
        &self,
        claim: &Claim,
        it: &LoadBalancer,
        ports: &PortViews,
        has_time: bool,
    ) -> BTreeMap<PortId, PortProblem> {
        let problem = |id: PortId| {
            let addresses: Vec<IpAddr> = match it.is_vip_port(id) {
                true => it.vips.iter().map(|vip| vip.address).collect(),
                false => self.get(id)?.fixed_ips.iter().map(|ip| ip.ip_address).collect(),
            };
            let found = neutron::problem_of(ports.get(&id), it.id, claim.wanted.settings_of(id)?, &addresses)?;
            let is_new = has_time && claim.problems.get(&id) == Some(&PortProblem::NotWiredYet);
            Some((id, if is_new && found == PortProblem::Down { PortProblem::NotWiredYet } else { found }))
        };
        claim.wanted.ports.keys().copied().filter_map(problem).collect()
    }

    fn describe_problem(&self, id: PortId, problem: PortProblem) -> String {
        let port = self.get(id);
        let host = port.and_then(|port| port.host.as_deref()).unwrap_or_default();
        let holder = port.and_then(|port| port.held_by);
        let error = holder.and_then(|it| self.get(Claim::id_for(it.load_balancer))?.replacement_error.as_ref());
        let remedy = match error {
            _ if holder.is_some_and(|holder| holder.brought) => {
                "It was given as 'vip_port_id', so lbaasd does not make it again.".into()
            }
            Some(error) if problem == PortProblem::AddressRemoved => format!("That could not be undone. {error}"),
            None if problem == PortProblem::AddressRemoved => "That is being undone.".into(),
            Some(error) => format!("It could not be made again. {error}"),
            None => "It is being made again.".into(),
        };
        match problem {
            PortProblem::NotWiredYet => format!("The cloud has yet to wire the port {id} on {host}."),
            PortProblem::Down => {
                format!("Neutron does not show the port {id} as ACTIVE. See that its agent or OVN runs on {host}.")
            }
            PortProblem::BindingFailed => format!(
                "Neutron answers 'binding_failed' for the port {id} on {host}. See that `openstack network agent list` \
                 shows a live agent under that name, and that the host is on the port's network."
            ),
            PortProblem::Deleted => format!("The port {id} was deleted in Neutron. {remedy}"),
            PortProblem::Taken => format!("The port {id} was given to another device in Neutron. {remedy}"),
            PortProblem::AddressRemoved => format!("The port {id} has lost its address in Neutron. {remedy}"),
        }
    }
}
