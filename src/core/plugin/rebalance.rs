//! Spreading load balancers evenly over the hosts again, as after a drain.

use super::Plugin;
use super::rules::Placing;
use crate::model::*;
use crate::scheduler::Strategy;

/// The caller asks again once these have ended.
const MOST_MOVES: usize = 50;
/// A search for a host looks at every agent.
const MOST_SEARCHES: usize = 1_000;

impl Plugin {
    /// Starts to move copies, each to a host that has at least two fewer than its own.
    pub(super) fn rebalance(&mut self) {
        let records = self.state.records.clone();
        let load = |agent: AgentId| records.count::<LoadBalancer>(&Key::Agent(Some(agent)));
        let is_host = |agent: &&Agent| agent.profile.kind == AgentKind::LoadBalancer && self.state.is_alive(agent.id);
        let mut sources: Vec<Source> = Vec::new();
        for agent in records.all::<Agent>().filter(is_host).filter(|agent| agent.admin_state_up) {
            sources.push(Source { agent: agent.id, load: load(agent.id), movable: self.movable_on(agent.id) });
        }
        let mut moves = 0;
        for _ in 0..MOST_SEARCHES {
            let lowest = sources.iter().map(|source| source.load).min().unwrap_or_default();
            let is_worth_it = |source: &&mut Source| source.load > lowest + 1 && !source.movable.is_empty();
            let Some(source) = sources.iter_mut().filter(is_worth_it).max_by_key(|source| source.load) else { return };
            let (from, from_load) = (source.agent, source.load);
            let Some(id) = source.movable.pop() else { return };
            let Some((copy, to)) = self.emptiest_host_for(id, from) else { continue };
            if sources.iter().any(|source| source.agent == to && source.load + 1 < from_load) {
                self.place(id, copy, Placing::Stage(to));
                for source in &mut sources {
                    source.load = source.load + usize::from(source.agent == to) - usize::from(source.agent == from);
                }
                moves += 1;
            }
            if moves == MOST_MOVES {
                return;
            }
        }
    }

    /// A move cuts a copy's connections, so those that have the fewest come last, and go first.
    fn movable_on(&self, agent: AgentId) -> Vec<LoadBalancerId> {
        let hosted = self.state.records.by_key::<LoadBalancer>(Key::Agent(Some(agent)));
        let mut movable = Vec::from_iter(hosted.filter(|it| !it.deleted && !it.is_pending()));
        movable.sort_by_cached_key(|it| {
            let is_active = self.state.active_agent(it) == Some(agent);
            std::cmp::Reverse(is_active.then(|| self.state.load_balancer_statistics(it.id).active_connections))
        });
        movable.into_iter().map(LoadBalancer::id).collect()
    }

    fn emptiest_host_for(&self, id: LoadBalancerId, from: AgentId) -> Option<(Id<Placement>, AgentId)> {
        let load_balancer = self.state.records.get(id).filter(|it| !it.is_moving())?;
        let copy = load_balancer.placement_on(from)?;
        let to = self.choose_agent(load_balancer, copy, (Strategy::LeastLoaded, 0), &[]).ok()?;
        Some((copy.id, to))
    }
}

struct Source {
    agent: AgentId,
    /// Once the moves that have been started have ended.
    load: usize,
    movable: Vec<LoadBalancerId>,
}
