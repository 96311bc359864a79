//! Everything that reads need, as of one commit.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::Serialize;

use super::Settings;
use crate::core::model::*;
use crate::core::protocol::{Gauges, Measurement, Observation};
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

    pub fn load_balancer_statistics(&self, id: LoadBalancerId) -> Statistics {
        let active = self.measurement(id).into_iter().flat_map(|measurement| measurement.listeners.active.values());
        Statistics {
            counters: self.records.get(Traffic::id_for(id)).map(|traffic| traffic.total).unwrap_or_default(),
            active_connections: active.copied().fold(0, u64::saturating_add),
        }
    }

    pub fn listener_statistics(&self, listener: &Listener) -> Statistics {
        self.child_statistics(listener, |traffic| &traffic.listeners, |measurement| &measurement.listeners)
    }

    pub fn member_statistics(&self, member: &Member) -> Statistics {
        self.child_statistics(member, |traffic| &traffic.members, |measurement| &measurement.members)
    }

    /// The result of a member's last health check, in words.
    pub fn last_check(&self, member: &Member) -> Option<&str> {
        self.records.active_monitor(member.pool)?;
        Some(&self.measurement(member.life.load_balancer)?.checks.get(&member.id)?.words)
    }

    fn child_statistics<R: Child>(
        &self,
        child: &R,
        tally: fn(&Traffic) -> &Tally<R>,
        gauges: fn(&Measurement) -> &Gauges<R>,
    ) -> Statistics {
        let (id, parent) = (child.id(), child.life().load_balancer);
        let counters = self.records.get(Traffic::id_for(parent)).and_then(|traffic| tally(traffic).sums.get(&id));
        let active = self.measurement(parent).and_then(|measurement| gauges(measurement).active.get(&id));
        Statistics {
            counters: counters.copied().unwrap_or_default(),
            active_connections: active.copied().unwrap_or_default(),
        }
    }

    fn measurement(&self, id: LoadBalancerId) -> Option<&Measurement> {
        Some(&self.observation(self.records.get(id)?)?.measurement)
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
