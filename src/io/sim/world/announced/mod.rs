//! A run on a network that is announced by BGP: calls and faults, and then what must hold once the faults stop.
//!
//! The model does not follow these load balancers. So the hosts are compared with what the API shows.

mod calls;
mod router;

use std::time::Duration;

use lbaasd_core::model::{LoadBalancer, LoadBalancerId};

use super::calm::CONVERGENCE_LIMIT;
use super::{TICK, World};
use crate::io::sim::checks;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::scenario::{AnnouncedIntent, Scenario};
use crate::io::sim::situations::elapsed;

/// For each of a host's load balancers to get a new copy, and for the old one to be withdrawn and removed.
const DRAIN_TIME: Duration = Duration::from_secs(12);
/// For a replacement that lacks a listener to be given up, and for the next to be made.
const HELD_DRAIN_TIME: Duration = Duration::from_secs(22);
/// A host whose session has just come up is given nothing for a while.
const RECOVERY: Duration = Duration::from_secs(11);
/// The `connection_limit` that a fussy haproxy refuses.
const REFUSED_LIMIT: i64 = 1001;

impl World<'_> {
    pub(super) fn run_announced(&mut self, scenario: &Scenario) -> Checked<()> {
        self.is_audited = false;
        self.make_announced_network()?;
        scenario.steps.iter().try_for_each(|step| self.apply(*step))?;

        tracing::info!("the faults stop");
        for node in self.nodes() {
            self.process(node).stop_faults();
        }
        self.end_faults(|_| true)?;
        self.restart_all_now();
        for node in &self.hosts {
            let mut host = node.host.lock();
            host.bird.is_refused_by_the_router = false;
            let sick = host.proxies.sick_members.clone();
            host.flip_health(&sick);
        }
        self.await_announcements(self.hosts.len())?;

        let victim = scenario.seed as usize / 4 % self.hosts.len();
        let are_fussy = (scenario.seed / 4 / self.hosts.len() as u64).is_multiple_of(2);
        let victim = if are_fussy { self.a_host_at_stake(true)?.unwrap_or(victim) } else { victim };
        self.watch_a_drain(victim, are_fussy)?;
        self.watch_a_lost_session(!are_fussy)?;

        tracing::info!("everything is deleted");
        self.expect_within(CONVERGENCE_LIMIT, Rule::NothingStaysAnnounced, |world| {
            if world.stored_load_balancers().iter().any(|it| !it.deleted) {
                world.act_on_announced(AnnouncedIntent::Delete, 0)?;
            }
            Ok(checks::leak(&world.hosts, &world.stored()?))
        })
    }

    /// With every host enabled, of which `usable` have a session.
    fn await_announcements(&mut self, usable: usize) -> Checked<()> {
        self.expect_within(CONVERGENCE_LIMIT, Rule::EveryVipIsAnnounced, |world| {
            if let Some(host) = world.a_disabled_host() {
                world.set_host_enabled(&host, true)?;
                return Ok(Some(format!("{host} is disabled")));
            }
            Ok(world.wrong_announcement(usable)?)
        })
    }

    /// If the other hosts `are_fussy`, their haproxy may refuse a listener, and the victim then has to keep its copy.
    fn watch_a_drain(&mut self, victim: usize, are_fussy: bool) -> Checked<()> {
        self.run_for(RECOVERY)?;
        let name = self.hosts[victim].name.clone();
        tracing::info!("trial: {name} is drained");
        let announced = Vec::from_iter(self.routes().into_keys());
        self.make_fussy(|host| are_fussy && host != victim);
        self.set_host_enabled(&name, false)?;
        let end = elapsed() + if are_fussy { HELD_DRAIN_TIME } else { DRAIN_TIME };
        while elapsed() < end {
            self.run_for(TICK)?;
            let routes = self.routes();
            for vip in &announced {
                let ways = routes.get(vip).map(Vec::as_slice).unwrap_or_default();
                let is_sound = !ways.is_empty() && ways.iter().all(|way| self.serves(way, *vip));
                Rule::DrainsLoseNoRoute.holds(is_sound, || format!("the router sends {vip} to {ways:?}"))?;
            }
        }
        let mut left = self.hosts[victim].host.lock().traces();
        left.retain(|id| !(are_fussy && self.has_the_refused_limit(*id)));
        Rule::DrainsLoseNoRoute.holds(left.is_empty(), || format!("{name} still has {left:?}"))?;
        self.make_fussy(|_| false);
        self.await_announcements(self.hosts.len())
    }

    /// If the other hosts `are_fussy`, the copy that takes over lacks its listener at first.
    fn watch_a_lost_session(&mut self, are_fussy: bool) -> Checked<()> {
        let Some(victim) = self.a_host_at_stake(are_fussy)? else { return Ok(()) };
        tracing::info!("trial: the router refuses {}", self.hosts[victim].name);
        self.hosts[victim].host.lock().bird.is_refused_by_the_router = true;
        if are_fussy {
            self.make_fussy(|host| host != victim);
            self.run_for(RECOVERY)?;
            self.check_that_none_is_online_without_a_route()?;
            self.make_fussy(|_| false);
        }
        self.await_announcements(self.hosts.len() - 1)?;
        self.hosts[victim].host.lock().bird.is_refused_by_the_router = false;
        self.await_announcements(self.hosts.len())
    }

    /// A host that announces a load balancer. If the others `are_fussy`, that has no other copy, and they would refuse
    /// its listener.
    fn a_host_at_stake(&mut self, are_fussy: bool) -> Checked<Option<usize>> {
        // One that is enabled, if there is any.
        let chosen = self.stored_load_balancers().into_iter().max_by_key(|it| it.common.admin_state_up);
        let Some(LoadBalancer { id, .. }) = chosen else { return Ok(None) };
        if are_fussy {
            self.make_single_with_the_refused_limit(id)?;
            self.await_announcements(self.hosts.len())?;
        }
        Ok(self.a_host_that_announces(id))
    }

    fn make_fussy(&self, is_fussy: impl Fn(usize) -> bool) {
        for node in &self.hosts {
            node.host.lock().proxies.fussy = is_fussy(node.index);
        }
    }

    fn has_the_refused_limit(&self, id: LoadBalancerId) -> bool {
        self.tree(id).is_some_and(|tree| tree["listeners"][0]["connection_limit"] == REFUSED_LIMIT)
    }

    fn stored_load_balancers(&self) -> Vec<LoadBalancer> {
        let snapshot = self.client().and_then(|client| client.controller.snapshot());
        snapshot.iter().flat_map(|snapshot| snapshot.records.all::<LoadBalancer>()).cloned().collect()
    }
}
