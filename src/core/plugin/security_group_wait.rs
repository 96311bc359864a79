//! Holding a change back from ACTIVE until its security groups are in force.
//!
//! A host's L2 agent loads a port's filter, so the load-balancer agent's report does not cover it.

use super::Plugin;
use super::rules::networking::RemoteGroups;
use crate::model::*;
use crate::protocol::Digest;

impl Plugin {
    pub(super) fn on_port_filter(&mut self, l2_agent: AgentId, port: PortId, digest: Option<Digest>) {
        let Some(session) = self.sessions.get_mut(&l2_agent) else { return };
        match digest {
            Some(digest) => session.filters.insert(port, digest),
            None => session.filters.remove(&port),
        };
        let records = &self.state.records;
        let Some(load_balancer) = records.get(port).and_then(|port| records.get(port.held_by?.load_balancer)) else {
            return;
        };
        let behind = load_balancer.placements.iter().filter(|copy| copy.applied < load_balancer.generation);
        let here =
            behind.filter_map(|copy| copy.agent).find(|agent| records.host_of(*agent) == records.host_of(l2_agent));
        let id = load_balancer.id;
        // Send the order again: the agent repeats its report, which now counts.
        if let Some(agent) = here.filter(|agent| self.host_that_lacks_filter(*agent, id).is_none()) {
            self.enqueue(agent, id);
        }
    }

    /// The agent's host, if its copy has a change pending and the VIP's port there lacks the wanted filter.
    pub(super) fn host_that_lacks_filter(&self, agent: AgentId, id: LoadBalancerId) -> Option<HostName> {
        let records = &self.state.records;
        let load_balancer = records.get(id).filter(|_| !planted!(ActiveBeforeFiltered))?;
        let copy = load_balancer.placement_on(agent).filter(|copy| copy.applied < load_balancer.generation)?;
        let port = records.get(copy.ports.first()?.port).filter(|port| records.is_enabled(port))?;
        let host = records.host_of(agent)?;
        // An L2 agent of the first protocol does not say what it has loaded.
        let l2_agent =
            records.find::<Agent>(Agent::key(AgentKind::L2, host)).filter(|it| it.protocol() >= ProtocolVersion::V2)?;
        let site = records.site_of(port, &mut RemoteGroups::default()).filter(|site| site.rules.is_some());
        let loaded = self.sessions.get(&l2_agent.id).and_then(|session| session.filters.get(&port.id));
        (site.map(|site| Digest::of(&site)) != loaded.copied()).then(|| host.clone())
    }
}
