//! Everything that reads need, as of one commit.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::Serialize;

use super::Settings;
use crate::core::model::*;
use crate::core::protocol::Observation;
use crate::core::state::Records;

/// Immutable once published, and structurally shared with the plugin's working copy.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub records: Records,
    pub settings: Arc<Settings>,
    // The rest is learnt from agents, and is never stored.
    pub(super) alive: OrdSet<AgentId>,
    pub(super) observations: OrdMap<LoadBalancerId, Arc<Observation>>,
    /// What last kept a pending change from being applied.
    pub(super) obstacles: OrdMap<LoadBalancerId, Arc<str>>,
    pub(super) ports_up: OrdMap<AgentId, OrdSet<PortId>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Statistics {
    #[serde(flatten)]
    pub counters: Counters,
    pub active_connections: u64,
}

impl Snapshot {
    pub(super) fn new(records: Records, settings: Arc<Settings>) -> Self {
        let (alive, observations, obstacles, ports_up) = Default::default();
        Self { records, settings, alive, observations, obstacles, ports_up }
    }

    pub fn is_up(&self, port: &Port) -> bool {
        let agent = port.host.as_ref().and_then(|host| self.records.find::<Agent>(Agent::key(AgentKind::L2, host)));
        let agent = agent.filter(|agent| self.alive.contains(&agent.id));
        agent.and_then(|agent| self.ports_up.get(&agent.id)).is_some_and(|ports| ports.contains(&port.id))
    }

    /// Of one listener, or of the whole load balancer.
    pub fn statistics(&self, id: LoadBalancerId, listener: Option<ListenerId>) -> Statistics {
        let counters = self.records.get(Traffic::id_for(id)).and_then(|traffic| match listener {
            Some(listener) => traffic.listeners.get(&listener).copied(),
            None => Some(traffic.total),
        });
        let observation = self.records.get(id).and_then(|load_balancer| self.observation(load_balancer));
        let active = observation.into_iter().flat_map(|observation| &observation.measurement.active_connections);
        let active = active.filter(|(id, _)| listener.is_none_or(|listener| listener == **id));
        let active_connections = active.fold(0, |sum: u64, (_, count)| sum.saturating_add(*count));
        Statistics { counters: counters.unwrap_or_default(), active_connections }
    }

    /// What a host said is only worth something while that host is heard.
    pub(super) fn observation(&self, load_balancer: &LoadBalancer) -> Option<&Observation> {
        self.observations.get(&load_balancer.id).map(Arc::as_ref).filter(|_| self.silent_host(load_balancer).is_none())
    }

    pub(super) fn silent_host(&self, load_balancer: &LoadBalancer) -> Option<&HostName> {
        let silent = load_balancer.agents().find(|agent| !self.alive.contains(agent))?;
        self.records.get(silent).map(|agent| &agent.profile.host)
    }
}
