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

/// For this long, a load balancer is not moved back to a host on which Neutron could not bind its ports.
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
        let id = claim.load_balancer;
        let known = self.wiring_since.remove(&id).filter(|(version, _)| *version == claim.needed);
        let since = known.map_or(self.now.uptime, |(_, since)| since);
        let has_time = self.now.uptime.since(since) < self.state.settings.apply_timeout;
        let problems = load_balancer.map(|it| self.state.records.find_problems(claim, it, ports, has_time));
        let mut next = Claim { problems: problems.unwrap_or_default(), ..claim.clone() };
        if next.problems.values().any(|problem| matches!(problem, PortProblem::NotWiredYet | PortProblem::Down)) {
            self.wiring_since.insert(id, (claim.needed, if has_time { since } else { self.now.uptime }));
        }
        let can_be_mended = |(port, view): (&PortId, &serde_json::Value)| match next.problems.get(port) {
            Some(problem) if problem.is_loss() => false,
            Some(PortProblem::BindingFailed) => true,
            // Each try starts the wiring anew, so the cloud gets its full time after it.
            Some(PortProblem::Down) if !has_time => true,
            _ => claim.wanted.settings_of(*port).is_some_and(|settings| neutron::has_drifted(view, id, settings)),
        };
        // While it awaits wiring it is inspected far too often for a write each time.
        if !claim.is_due() && !next.awaits_wiring() && ports.iter().any(can_be_mended) {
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
            self.act_on_problems(load_balancer);
        }
        if has_changed {
            self.resume_orders(id);
        }
    }

    fn act_on_problems(&mut self, load_balancer: &LoadBalancer) {
        let (id, now) = (load_balancer.id, self.now.uptime);
        for copy in load_balancer.placements.iter().filter(|copy| !copy.lost) {
            if let Some(agent) = copy.agent.filter(|_| self.state.binding_has_failed(load_balancer, copy)) {
                let recent = self.moves.not_bound.clone().into_iter().filter(|(_, at)| now.since(*at) < AVOID_HOST_FOR);
                self.moves.not_bound = recent.chain([((id, agent), now)]).collect();
            }
            let is_broken = self.state.port_problems(load_balancer, copy).next().is_some();
            if is_broken && !load_balancer.is_pending() && !planted!(BrokenPortStaysActive) {
                self.state.records.update(id, LoadBalancer::begin_generation);
                return self.drive_change(id);
            }
        }
    }

    /// Completes "The host ...".
    pub(super) fn why_not_bindable(&self, id: LoadBalancerId, agent: AgentId) -> Option<String> {
        let at = self.moves.not_bound.get(&(id, agent))?;
        (self.now.uptime.since(*at) < AVOID_HOST_FOR)
            .then(|| "was tried, and Neutron could not bind a port there".into())
    }

    /// Why the change that an agent has applied is not ACTIVE yet.
    pub(super) fn why_not_wired(&self, agent: AgentId, id: LoadBalancerId) -> Option<String> {
        let load_balancer = self.state.records.get(id).filter(|_| !planted!(ActiveBeforeTheCloudWires))?;
        let copy = load_balancer.placement_on(agent).filter(|copy| copy.applied < load_balancer.generation)?;
        let (port, problem) = self.state.port_problems(load_balancer, copy).next()?;
        Some(self.state.records.describe_problem(port, problem))
    }

    /// Hosts wait until Neutron has been told of a change. After a move, the old copy also serves on until the
    /// cloud has wired the new one.
    pub(super) fn order_waits_for_cloud(&self, agent: AgentId, id: LoadBalancerId) -> bool {
        let records = &self.state.records;
        let Some(load_balancer) = records.get(id).filter(|it| !it.deleted) else { return false };
        let is_old_copy = load_balancer.placement_on(agent).is_none() && !planted!(OldCopyGoesBeforeWiring);
        !records.is_ready_in_cloud(id)
            || is_old_copy && records.get(Claim::id_for(id)).is_some_and(Claim::awaits_wiring)
    }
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

    pub(super) fn binding_has_failed(&self, it: &LoadBalancer, copy: &Placement) -> bool {
        self.port_problems(it, copy).any(|(_, problem)| problem == PortProblem::BindingFailed)
    }

    /// Why no client reaches a copy. It completes "Its host ...".
    pub(super) fn broken_client_port(&self, it: &LoadBalancer, copy: &Placement) -> Option<String> {
        let is_for_clients = |port| it.is_vip_port(port) || copy.ports.first().is_some_and(|own| own.port == port);
        let mut problems = self.port_problems(it, copy);
        let (port, problem) = problems.find(|(port, it)| is_for_clients(*port) && *it != PortProblem::NotWiredYet)?;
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
