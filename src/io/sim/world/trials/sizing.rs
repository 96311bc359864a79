//! A proxy grows under a surge, keeps its size through its agent's restart, and shrinks once the clients have gone.

use std::time::Duration;

use lbaasd_core::dataplane::haproxy::TimeSlice;
use lbaasd_core::model::{LoadBalancerId, ProtocolVersion};

use crate::io::sim::api::ReadApi;
use crate::io::sim::audit::LBAAS;
use crate::io::sim::model::Kind;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::situations::{Situation, reach};
use crate::io::sim::world::{Node, TICK, World};

/// Each of the two doublings takes three readings.
const GROWTH_LIMIT: Duration = Duration::from_secs(35);
const MINUTE: Duration = Duration::from_secs(60);

/// Threads, and the limit of connections if it is not the usual one.
type Size = (u8, Option<u32>);

impl World<'_> {
    pub fn check_sizing(&mut self) -> Checked<()> {
        let Some((index, id, large, small)) = self.proxy_that_can_grow() else { return Ok(()) };
        let host = self.hosts[index].host.clone();
        let size = || -> Option<Size> {
            let size = host.lock().proxies.running.get(&id)?.spec.size;
            Some((size.threads.into(), size.connections.map(u32::from)))
        };
        let expect = |wanted: Size, when: &str| {
            Rule::SizeFollowsLoad
                .holds(size() == Some(wanted), || format!("{when}, {id} has {:?} and not {wanted:?}", size()))
        };
        let expect_slice = |wanted: TimeSlice, when: &str| {
            let slice = host.lock().proxies.running.get(&id).map(|process| process.time_slice);
            Rule::SizeFollowsLoad.holds(slice == Some(wanted), || format!("{when}, {id} has the time slice {slice:?}"))
        };
        tracing::info!("{id} has a surge");
        host.lock().proxies.surges.insert(id);
        self.run_for(GROWTH_LIMIT)?;
        expect(large, "under a surge")?;
        expect_slice(TimeSlice::Default, "under a surge")?;
        reach(Situation::ProxyGrew);
        self.check_growth_is_told_once(id)?;

        host.lock().proxies.surges.clear();
        self.crash(Node::Host(index), TICK)?;
        (0..9).try_for_each(|_| self.run_for(MINUTE))?;
        expect(large, "nine minutes after a surge and a restart of its agent")?;
        expect_slice(TimeSlice::Short, "nine minutes after a surge")?;
        self.check_growth_is_told_once(id)?;
        (0..2).try_for_each(|_| self.run_for(MINUTE))?;
        expect(small, "eleven minutes after a surge")?;
        reach(Situation::ProxyShrank);
        self.converge()
    }

    fn check_growth_is_told_once(&mut self, id: LoadBalancerId) -> Checked<()> {
        let history = self.client().map(|it| it.get(&format!("{LBAAS}/loadbalancers/{id}/events"), "events"));
        let history = history.transpose()?.unwrap_or_default().to_string();
        let is_true = history.matches("now takes 50000 connections").count() == 1 && !history.contains("proxy is back");
        Rule::SizeFollowsLoad.holds(is_true, || format!("the history of {id} is wrong about its size: {history}"))
    }

    /// Its host, and the sizes that it must have under a surge and after it has shrunk once.
    fn proxy_that_can_grow(&self) -> Option<(usize, LoadBalancerId, Size, Size)> {
        let model = &self.clients.possible()[0];
        // Others' proxies would shrink in the middle of a later check.
        if self.hosts.iter().any(|node| !node.host.lock().proxies.had_surge.is_empty()) {
            return None;
        }
        self.audit.of_kind(Kind::LoadBalancer).find_map(|(name, shown)| {
            let (id, _) = shown.balancer()?;
            let index = self.hosts.iter().position(|node| node.host.lock().proxies.running.contains_key(&id))?;
            let terms = model.terms(name, "flavor_id");
            let is_unlimited = model.open_listeners(name).all(|(_, it)| it.get("connection_limit") == -1);
            if !(is_unlimited && terms["max_connections"].is_null() && terms["memory_mb"].is_null()) {
                return None;
            }
            let (large, small) = match terms["threads"].as_u64() {
                Some(named) => (named as u8, named as u8),
                None if self.hosts[index].protocol < ProtocolVersion::V6 => (1, 1),
                None => (4, 2),
            };
            Some((index, id, (large, Some(50_000)), (small, None)))
        })
    }
}
