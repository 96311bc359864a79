//! The end of every run: the faults stop, and all must come to rest.

use std::time::Duration;

use lbaasd_core::model::{LoadBalancerId, ProtocolVersion};

use super::{STEP_LIMIT, World};
use crate::io::sim::api::ReadApi;
use crate::io::sim::audit::LBAAS;
use crate::io::sim::checks;
use crate::io::sim::model::Kind;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::scenario::Fault;
use crate::io::sim::situations::elapsed;
use crate::io::sim::workload::{self, Call, Intent};

/// A resync to notice what was deleted by hand, a hung step's timeout, and some retries.
pub(super) const CONVERGENCE_LIMIT: Duration = Duration::from_secs(60);
/// Longer than a resync.
const QUIET_PERIOD: Duration = Duration::from_secs(32);
pub(super) const STATISTICS_LIMIT: Duration = Duration::from_secs(10);
/// `apply_timeout`, and time to commit.
pub(super) const PENDING_LIMIT: Duration = Duration::from_secs(35);
const RESTART_LIMIT: Duration = Duration::from_secs(2);
const SHORTEST_RUN: Duration = Duration::from_secs(60);

impl World<'_> {
    pub fn calm(&mut self, seed: u64) -> Checked<()> {
        for node in self.nodes() {
            self.process(node).stop_faults();
        }
        self.check_deadlines()?;
        tracing::info!("the faults stop");
        self.end_faults(|_| true)?;
        // An agent of the first protocol cannot tell that its cable was out during a move. The switch forgets in time.
        if self.hosts.iter().any(|node| node.protocol == ProtocolVersion::V1) {
            for node in &self.hosts {
                for port in node.host.lock().lan_port.iter_mut() {
                    port.forget_macs();
                }
            }
        }
        self.restart_all_now();
        self.converge()?;
        self.check_drift()?;
        self.check_requests()?;
        self.check_quiet()?;
        self.check_restarts()?;
        if seed % 3 == 1 {
            self.check_restarts_on_full_disks()?;
        }
        if seed % 5 == 2 && self.hosts.iter().all(|node| node.protocol >= ProtocolVersion::V2) {
            self.check_diagnosis()?;
        }
        if seed % 3 == 2 {
            self.check_stuck_port()?;
        }
        if seed % 6 == 3 {
            self.check_slow_start()?;
        }
        if seed % 13 == 6 {
            self.check_sizing()?;
        }
        if seed % 7 == 1 {
            self.check_objections(seed / 7)?;
        }
        self.hold_trial(seed)?;
        self.hold_takeover(seed)?;
        if seed % 9 == 7 {
            self.check_attached_port(seed as usize / 9)?;
        }
        if seed % 4 == 2 {
            self.check_security_groups(seed as usize / 4)?;
        }
        if seed % 8 == 5 {
            self.check_reused_generation()?;
        }
        if seed % 11 == 3 {
            self.check_interrupted_change()?;
        }
        if seed % 13 == 2 {
            self.check_held_address()?;
        }
        if seed % 19 == 11 || self.is_on_lan && seed.is_multiple_of(2) {
            self.check_topology_changes()?;
        }
        if seed % 19 == 11 {
            self.check_a_credential()?;
        }
        self.check_requests()?;

        tracing::info!("everything is deleted");
        for (name, shown) in self
            .audit
            .of_kind(Kind::LoadBalancer)
            .map(|(name, shown)| (name.clone(), shown.clone()))
            .collect::<Vec<_>>()
        {
            self.call(true, |workload| Some(workload.delete((&name, &shown), true)))?;
        }
        self.expect_within(CONVERGENCE_LIMIT, Rule::NothingLeaks, |world| {
            // What is still in use is refused, and asked for again.
            for (name, shown) in world.audit.catalog.clone() {
                world.call(true, |workload| Some(workload.delete_entry((&name, &shown))))?;
            }
            world.call(true, |workload| workload.undo_networking().or_else(|| workload.undo_v1()))?;
            Ok(checks::leak(&world.hosts, &world.stored()?))
        })?;
        if seed % 17 == 4 && self.hosts.iter().all(|node| node.protocol >= ProtocolVersion::V3) {
            self.check_months_of_a_site(seed)?;
        }
        self.run_for(SHORTEST_RUN.saturating_sub(elapsed()))
    }

    pub(super) fn converge(&mut self) -> Checked<()> {
        self.expect_within(CONVERGENCE_LIMIT, Rule::Converges, |world| {
            // Orphans and drained hosts wait for an administrator, who is now at hand.
            for orphan in world.audit.orphans.clone() {
                world.call(true, |_| Some(workload::purge(&orphan)))?;
            }
            if let Some(agent) = world.client().and_then(|client| client.agents("admin_state_up=false").pop()) {
                world.call(true, |_| Some(Call::enable_agent(&agent, true)))?;
                return Ok(Some("an agent is disabled".into()));
            }
            let model = &world.clients.possible()[0];
            let unsettled = checks::unsettled(&world.audit, model, &world.hosts, &world.stored()?);
            let of_v1 = || checks::unsettled_v1(&world.client()?, &world.hosts);
            let untrue = || checks::wrong_serving_status(&world.client()?, &world.audit, model, &world.hosts);
            Ok(unsettled
                .or_else(of_v1)
                .or_else(untrue)
                .or_else(|| checks::misrouted(&world.client()?, &world.audit, &world.hosts)))
        })
    }

    pub(super) fn end_faults(&mut self, which: fn(Fault) -> bool) -> Checked<()> {
        let ended: Vec<_> = self.endings.extract_if(.., |(_, fault, _)| which(*fault)).collect();
        ended.into_iter().try_for_each(|(_, fault, index)| self.end_fault(fault, index))
    }

    /// With a sound controller, and hosts that stay out of reach, nothing stays PENDING.
    fn check_deadlines(&mut self) -> Checked<()> {
        if self.endings.iter().all(|(_, fault, _)| *fault != Fault::Partition) {
            return Ok(());
        }
        tracing::info!("every host is cut off, until the deadlines have passed");
        self.end_faults(|_| true)?;
        (0..self.hosts.len()).try_for_each(|index| self.begin_fault(Fault::Partition, index, STEP_LIMIT))?;
        self.call(true, |workload| Some(workload.call(Intent::Update)))?;
        self.expect_within(PENDING_LIMIT, Rule::EveryWaitHasADeadline, |world| {
            let pending = world.audit.shown.iter().find(|(_, shown)| shown.status().starts_with("PENDING"));
            Ok(pending.map(|(name, shown)| format!("{name} is {}", shown.status())))
        })
    }

    fn check_drift(&mut self) -> Checked<()> {
        self.expect_within(CONVERGENCE_LIMIT, Rule::DriftIsMended, |world| {
            Ok(world.hosts.iter().find_map(|node| Some(format!("on {}, {}", node.name, node.host.lock().drift()?))))
        })
    }

    pub(super) fn check_requests(&mut self) -> Checked<()> {
        self.expect_within(CONVERGENCE_LIMIT, Rule::RequestsMatchTheModel, |world| {
            Ok(checks::wrong_outcome(&world.audit, &world.clients.possible()[0], &world.hosts))
        })
    }

    /// Also the one time at which counters can be held to an exact figure.
    fn check_quiet(&mut self) -> Checked<()> {
        // An order that was repeated to be safe may still be on its way. Only 10 s after a controller has begun to lead
        // does it let hosts delete the links that nothing uses. An announcement that hangs is repeated after 12 s.
        self.run_for(Duration::from_secs(13))?;
        tracing::info!("settled: nothing more may be deployed");
        let activity = |world: &Self| {
            // A copy that has taken over gets the active copy's priority two minutes later, and a proxy shrinks after ten.
            let late =
                world.hosts.iter().map(|node| node.host.lock()).map(|host| host.raised_priorities + host.resizes);
            let late: u64 = late.sum();
            (world.host_activity() - late, *world.controllers[0].orders_sent.lock())
        };
        let started = elapsed();
        let before = activity(self);
        // A reading that hung before the faults stopped has timed out, and been made up for.
        self.run_for(STATISTICS_LIMIT)?;
        let mut wanted = self.send_traffic();
        wanted.retain(|id, _| !self.audit.of_v1.contains(id));
        for (id, count) in &mut wanted {
            *count += self.shown_connections(*id)?;
        }
        self.run_for(STATISTICS_LIMIT)?;
        for (id, wanted) in wanted {
            let shown = self.shown_connections(id)?;
            Rule::CountersAreTrue.holds(shown == wanted, || {
                format!("after {STATISTICS_LIMIT:?}, {id} shows {shown} connections of {wanted}")
            })?;
        }
        self.run_until(|_| elapsed() >= started + QUIET_PERIOD)?;
        Rule::SettledIsQuiet.holds(activity(self) == before, || {
            format!("host changes and orders went from {before:?} to {:?}", activity(self))
        })
    }

    fn shown_connections(&self, id: LoadBalancerId) -> Checked<u64> {
        let client = self.client().ok_or_else(|| Rule::Converges.broken("the controller is down"))?;
        Ok(client.get(&format!("{LBAAS}/loadbalancers/{id}/stats"), "stats")?["total_connections"]
            .as_u64()
            .unwrap_or_default())
    }

    fn check_restarts(&mut self) -> Checked<()> {
        tracing::info!("every proxy is killed");
        let running = |world: &Self| -> Vec<Vec<LoadBalancerId>> {
            world.hosts.iter().map(|node| node.host.lock().proxies.running.keys().copied().collect()).collect()
        };
        let before = running(self);
        for (node, ids) in self.hosts.iter().zip(&before) {
            for id in ids {
                self.watch.host_was_damaged(*id);
                node.host.lock().kill_proxy(*id);
            }
        }
        self.run_for(RESTART_LIMIT)?;
        Rule::DeadProxiesAreRestarted
            .holds(running(self) == before, || format!("of {before:?}, only {:?} are back", running(self)))
    }

    /// A change that waits for room must not hold up a restart.
    fn check_restarts_on_full_disks(&mut self) -> Checked<()> {
        (0..self.hosts.len()).try_for_each(|index| self.begin_fault(Fault::FullHostDisk, index, STEP_LIMIT))?;
        self.call(true, |workload| Some(workload.call(Intent::CreateMember)))?;
        self.run_for(RESTART_LIMIT)?;
        self.check_restarts()?;
        self.end_faults(|_| true)?;
        self.converge()
    }

    /// Runs until `complaint` has none, which must be within `limit`.
    pub(super) fn expect_within(
        &mut self,
        limit: Duration,
        rule: Rule,
        complaint: impl Fn(&mut Self) -> Checked<Option<String>>,
    ) -> Checked<()> {
        let started = elapsed();
        loop {
            self.audit_is_stale = true;
            self.run_until(|world| !world.audit_is_stale && world.clients.is_idle())?;
            let Some(complaint) = complaint(self)? else { return Ok(()) };
            rule.holds(elapsed() - started < limit, || format!("after {limit:?}, {complaint}"))?;
            self.run_for(limit / 32)?;
        }
    }
}
