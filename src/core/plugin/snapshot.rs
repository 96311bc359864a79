//! Everything that reads need, as of one commit.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use uuid::Uuid;

use super::evidence::Evidence;
use super::stale_copies::StaleCopy;
use super::{Settings, Tracked};
use crate::model::*;
use crate::protocol::{AccessLine, BgpSessions, Gauges, Measurement, Observation};
use crate::state::Records;
use crate::time::{Timestamp, Uptime};

/// What each host last said of each of its load balancers, and when. The readings are left out, as the records sum those up.
type Observations = OrdMap<(LoadBalancerId, AgentId), (Uptime, Arc<Observation>)>;

/// Immutable once published, and structurally shared with the plugin's working copy.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub records: Records,
    pub settings: Arc<Settings>,
    // The rest is learnt from agents, and is never stored.
    pub(super) alive: OrdSet<AgentId>,
    pub(super) heard_at: OrdMap<AgentId, Timestamp>,
    pub(super) observations: Observations,
    /// For each announced load balancer, those of its copies as one.
    pub(super) combined_observations: OrdMap<LoadBalancerId, Arc<Observation>>,
    pub(super) bgp_sessions: OrdMap<AgentId, Arc<BgpSessions>>,
    /// What last kept a pending change from being applied.
    pub(super) obstacles: OrdMap<LoadBalancerId, Arc<str>>,
    /// Why a load balancer stays on a host that it should leave.
    pub(super) stranded: OrdMap<LoadBalancerId, Arc<str>>,
    pub(super) ports_up: OrdMap<AgentId, OrdSet<PortId>>,
    pub(super) evidence: Arc<Evidence>,
    pub(super) stale_copies: OrdMap<LoadBalancerId, StaleCopy>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    pub counters: Counters,
    pub active_connections: u64,
}

impl Snapshot {
    pub(super) fn new(records: Records, settings: Arc<Settings>) -> Self {
        Self {
            records,
            settings,
            alive: OrdSet::new(),
            heard_at: OrdMap::new(),
            observations: OrdMap::new(),
            combined_observations: OrdMap::new(),
            bgp_sessions: OrdMap::new(),
            obstacles: OrdMap::new(),
            stranded: OrdMap::new(),
            ports_up: OrdMap::new(),
            evidence: Arc::default(),
            stale_copies: OrdMap::new(),
        }
    }

    pub fn is_alive(&self, agent: AgentId) -> bool {
        self.alive.contains(&agent)
    }

    pub fn heard_at(&self, agent: &Agent) -> Timestamp {
        self.heard_at.get(&agent.id).copied().unwrap_or(agent.heartbeat_at)
    }

    pub fn ports_up_on(&self, agent: AgentId) -> usize {
        self.ports_up.get(&agent).map_or(0, OrdSet::len)
    }

    pub(super) fn forget(&mut self, agent: AgentId) {
        self.alive.remove(&agent);
        self.heard_at.remove(&agent);
        self.ports_up.remove(&agent);
        self.bgp_sessions.remove(&agent);
    }

    /// An agent has said that nothing has changed. So its copies that had the VIPs still have them, whatever another has said since.
    pub(super) fn renew_observations_of_pairs(&mut self, agent: AgentId, now: Uptime) {
        for pair in self.records.by_key::<LoadBalancer>(Key::Agent(Some(agent))).filter(|it| it.is_pair()) {
            if let Some((said_at, _)) = self.observations.get_mut(&(pair.id, agent)) {
                *said_at = now;
            }
        }
    }

    pub(super) fn forget_observations(&mut self, id: LoadBalancerId) {
        let all = self.observations.range((id, Id::new(Uuid::nil()))..=(id, Id::new(Uuid::max())));
        for key in Vec::from_iter(all.map(|(key, _)| *key)) {
            self.observations.remove(&key);
        }
        self.combined_observations.remove(&id);
    }

    /// The agent that serves a load balancer. Of a pair's copies that can be reached, it is the one that last said it has the VIPs.
    pub fn active_agent(&self, load_balancer: &LoadBalancer) -> Option<AgentId> {
        let claimed_at = |agent: &AgentId| {
            let (at, observation) = self.observations.get(&(load_balancer.id, *agent))?;
            observation.measurement.holds_vips.then_some(*at)
        };
        let rank = |copy: &Placement| {
            let agent = copy.agent?;
            // A silent agent's copy has the VIPs if the other does not, whatever it has said to this controller.
            let is_unattended = !self.is_alive(agent);
            Some((self.copy_state(load_balancer, copy).serves(), claimed_at(&agent), is_unattended, agent))
        };
        match &load_balancer.placements[..] {
            [single] => single.agent,
            copies => {
                copies.iter().rev().filter_map(rank).max_by_key(|rank| (rank.0, rank.1, rank.2)).map(|rank| rank.3)
            }
        }
    }

    /// The load balancer whose VIPs a port keeps, while they answer on its copies' own ports.
    fn served_elsewhere(&self, port: &Port) -> Option<&LoadBalancer> {
        self.records
            .get(port.held_by?.load_balancer)
            .filter(|it| it.has_own_ports() && it.vips.iter().any(|vip| vip.port == port.id))
    }

    pub(super) fn serving_host(&self, port: PortId) -> Option<&HostName> {
        let port = self.records.get(port)?;
        self.served_elsewhere(port).map_or(port.host.as_ref(), |it| self.records.host_of(self.active_agent(it)?))
    }

    pub fn is_up(&self, port: &Port) -> bool {
        // A router's ports are bound only where and while something needs them.
        if port.service.is_some() && port.host.is_none() {
            return self.records.is_enabled(port);
        }
        if let Some(load_balancer) = self.served_elsewhere(port) {
            let mut own = load_balancer.placements.iter().filter_map(|copy| self.records.get(copy.ports.first()?.port));
            return self.records.is_enabled(port) && own.any(|own| self.is_up(own));
        }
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

    pub fn v1_pool_statistics(&self, pool: &Pool) -> Statistics {
        let all = self.load_balancer_statistics(pool.life.load_balancer);
        Statistics { counters: pool.v1.as_ref().map_or(all.counters, |v1| v1.carried(all.counters)), ..all }
    }

    pub fn listener_statistics(&self, listener: &Listener) -> Statistics {
        self.child_statistics(listener, |traffic| &traffic.listeners, |measurement| &measurement.listeners)
    }

    pub fn member_statistics(&self, member: &Member) -> Statistics {
        self.child_statistics(member, |traffic| &traffic.members, |measurement| &measurement.members)
    }

    /// The mean of its latest responses.
    pub fn member_milliseconds(&self, member: &Member) -> Option<u64> {
        self.measurement(member.life.load_balancer)?.member_milliseconds.get(&member.id).copied()
    }

    /// Whether it has a weight of 0, and is known to have no client left.
    pub fn is_drained(&self, member: &Member) -> bool {
        let Some(parent) = self.records.get(member.life.load_balancer) else { return false };
        let is_applied = member.status(self).provisioning == ProvisioningStatus::Active;
        if member.server.weight != Weight::ZERO || !is_applied || self.member_statistics(member).active_connections > 0
        {
            return false;
        }
        let agent = self.active_agent(parent).and_then(|agent| self.records.get(agent));
        let cannot_tell = agent.is_some_and(|agent| agent.protocol() < ProtocolVersion::V4);
        let is_unused = member.operating_status(self) == OperatingStatus::Offline;
        is_unused || cannot_tell || self.observation(parent).is_some_and(|it| it.drained.contains(&member.id))
    }

    /// That of one listener, or of all. `None` while there is no traffic.
    pub fn rates(&self, id: LoadBalancerId, only: Option<ListenerId>) -> Option<Rates> {
        let load_balancer = self.records.get(id)?;
        // A silent agent's last word is not of the last seconds.
        self.active_agent(load_balancer).filter(|agent| self.is_alive(*agent))?;
        let recent = self.observation(load_balancer)?.recent_traffic.as_ref()?;
        let listeners = recent.listeners.iter().filter(|(listener, _)| only.is_none_or(|only| only == *listener));
        Rates::of(listeners.map(|(_, counted)| counted), recent.span)
    }

    /// Since its agent started.
    pub fn lost_log_lines(&self, load_balancer: &LoadBalancer) -> u64 {
        self.measurement(load_balancer.id).map_or(0, |measurement| measurement.lost_log_lines)
    }

    /// Since its agent started.
    pub fn reloads(&self, load_balancer: &LoadBalancer) -> u64 {
        self.observation(load_balancer).map_or(0, |observation| observation.reloads)
    }

    /// Oldest first.
    pub fn access_log(&self, listener: &Listener) -> impl Iterator<Item = &AccessLine> {
        let measurement = self.measurement(listener.life.load_balancer).filter(|_| listener.options.access_log);
        measurement.and_then(|measurement| measurement.access_logs.get(&listener.id)).into_iter().flatten()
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
        let id = child.id();
        let parent = child.life().load_balancer;
        let counters = self.records.get(Traffic::id_for(parent)).and_then(|traffic| tally(traffic).sums.get(id));
        let active = self.measurement(parent).and_then(|measurement| gauges(measurement).active.get(&id));
        Statistics { counters: counters.unwrap_or_default(), active_connections: active.copied().unwrap_or_default() }
    }

    fn measurement(&self, id: LoadBalancerId) -> Option<&Measurement> {
        Some(&self.observation(self.records.get(id)?)?.measurement)
    }

    /// What a host said is only worth something while its copy serves.
    pub(super) fn observation(&self, load_balancer: &LoadBalancer) -> Option<&Observation> {
        let agent = self.active_agent(load_balancer)?;
        if !self.copy_state(load_balancer, load_balancer.placement_on(agent)?).serves() {
            return None;
        }
        if load_balancer.announced {
            return self.combined_observations.get(&load_balancer.id).map(Arc::as_ref);
        }
        Some(&self.observations.get(&(load_balancer.id, agent))?.1)
    }
}
