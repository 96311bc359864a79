//! One load balancer on this host, and the one piece of work that it has under way.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::job::{Job, RunningJob};
use super::measurements::Measurements;
use super::plan::{self, saving, serving_ports};
use super::priority::CurrentPriority;
use super::prober::Prober;
use super::sizing::{Ceiling, HostSize, Sizing};
use super::{Device, Failure, Finding, Probe, ProbeId, ProbeResults, Step, Work};
use crate::dataplane;
use crate::model::{LoadBalancerId, MemberId, Part, Weight};
use crate::protocol::*;
use crate::time::{Backoff, Uptime};

/// Readings in a row that go unanswered before a proxy counts as hung, rather than as busy.
const SILENCES_BEFORE_KILL: u8 = 3;
/// Readings that keep failing point to damage, such as a namespace that was deleted by hand.
const FAILED_READINGS_BEFORE_REPAIR: u8 = 2;

pub enum JobProgress {
    Next(Work),
    Ended(Ended),
}

#[derive(Default)]
pub struct Ended {
    /// How the order fared, if the job was to converge on it.
    pub verdict: Option<(Stamp, Outcome)>,
    /// As in a [`Report`].
    pub left_out: BTreeSet<Part>,
    pub changed_host: bool,
    /// It failed before it had announced a port.
    pub missed_announcement: bool,
}

#[derive(Debug)]
pub struct Instance {
    order: Option<Arc<Order>>,
    /// What the disk holds.
    saved: Option<Arc<Order>>,
    pub outcome: Outcome,
    pub left_out: BTreeSet<Part>,
    proxy_down: bool,
    reloads: u64,
    pub measurements: Measurements,
    /// How its routes were last planned.
    failed_pools: usize,
    host: HostSize,
    sizing: Sizing,
    /// What its proxy runs with, once that is known.
    grown: Option<Grown>,
    pub measured_at: Option<Uptime>,
    /// By then every member has had its first check.
    pub checks_due_at: Uptime,
    silences: u8,
    /// Readings in a row that failed for another reason than silence.
    failed_readings: u8,
    /// Its last work went unanswered.
    is_silent: bool,
    pub priority: CurrentPriority,
    prober: Prober,
    probing: BTreeSet<ProbeId>,
    pub backoff: Backoff,
    pub converged_at: Option<Uptime>,
    requested: BTreeSet<Job>,
    run: Option<RunningJob>,
}

impl Instance {
    pub fn adopt(saved: Option<Order>, host: HostSize) -> Self {
        let saved = saved.map(Arc::new);
        Self {
            order: saved.clone(),
            saved,
            outcome: Outcome::Working,
            left_out: BTreeSet::new(),
            proxy_down: false,
            reloads: 0,
            measurements: Measurements::default(),
            failed_pools: 0,
            host,
            sizing: Sizing::default(),
            grown: None,
            measured_at: None,
            checks_due_at: Uptime::default(),
            silences: 0,
            failed_readings: 0,
            is_silent: false,
            priority: CurrentPriority::default(),
            prober: Prober::default(),
            probing: BTreeSet::new(),
            backoff: Backoff::default(),
            converged_at: None,
            requested: BTreeSet::new(),
            run: None,
        }
    }

    pub fn stamp(&self) -> Stamp {
        self.order.as_ref().map(|order| order.stamp).unwrap_or_default()
    }

    pub fn replace_order(&mut self, order: Arc<Order>) {
        self.order = Some(order);
        self.outcome = Outcome::Working;
        self.backoff.reset();
    }

    pub fn report(&self, id: LoadBalancerId) -> Report {
        Report { id, stamp: self.stamp(), outcome: self.outcome.clone(), left_out: self.left_out.clone() }
    }

    pub fn inventory_entry(&self, id: LoadBalancerId) -> InventoryEntry {
        let ports = self.spec().map(Spec::held).unwrap_or_default();
        let mut observation = self.observation();
        // All of a host's go in one message, which a tenant's logs must not make too long.
        observation.measurement.access_logs.clear();
        InventoryEntry { report: self.report(id), ports, observation }
    }

    /// Differs whenever the observation does in more than its counters, gauges and logs. It is cheap even for a large pool.
    pub fn status_fingerprint(&self) -> impl PartialEq + use<> {
        let probed = Vec::from_iter(self.prober.results());
        (self.measurements.status_revision(), self.proxy_down, self.reloads, self.grown.unwrap_or_default(), probed)
    }

    pub fn is_applied(&self) -> bool {
        matches!(&self.outcome, Outcome::Applied(refused) if refused.is_empty())
    }

    /// Nothing is happening to it. A pair never counts, as only a reading tells which copy is active.
    pub fn is_quiet(&self) -> bool {
        self.measurements.are_steady() && self.spec().is_some_and(|spec| spec.proxy.pair.is_none())
    }

    pub fn observation(&self) -> Observation {
        let mut measured = self.measurements.observation();
        for (member, result) in self.prober.results() {
            let worst = measured.measurement.checks.entry(member).or_insert_with(|| result.clone());
            *worst = result.min(worst.clone());
        }
        Observation { proxy_down: self.proxy_down, reloads: self.reloads, grown: self.grown, ..measured }
    }

    pub fn has_access_logs(&self) -> bool {
        self.measurements.last().access_logs.values().any(|lines| !lines.is_empty())
    }

    /// Each check that the agent makes itself, with the time until its next round is due.
    pub fn probes(&self) -> impl Iterator<Item = (ProbeId, Duration)> {
        self.spec().into_iter().flat_map(|spec| &spec.proxy.pools).flat_map(move |(id, pool)| {
            pool.agent_checks().iter().enumerate().map(move |(index, check)| {
                let has_newcomer = !self.probing.contains(&(*id, index))
                    && !pool.members.keys().all(|member| self.prober.knows(*member, index));
                ((*id, index), if has_newcomer { Duration::ZERO } else { check.delay.into() })
            })
        })
    }

    /// The check's interval, and its next round unless the last is still under way.
    pub fn begin_probe(&mut self, id: ProbeId) -> Option<(Duration, Option<Probe>)> {
        let spec = self.spec()?.proxy.pools.get(&id.0)?;
        let targets = spec.members.iter().map(|(member, server)| (*member, server.monitor_socket())).collect();
        let probe = Probe { id, check: spec.agent_checks().get(id.1)?.clone(), targets };
        Some((probe.check.delay.into(), self.probing.insert(id).then_some(probe)))
    }

    /// Returns whether a member went down or came back.
    pub fn end_probe(&mut self, id @ (pool, index): ProbeId, results: ProbeResults) -> bool {
        self.probing.remove(&id);
        let Some(spec) = self.order.as_ref().and_then(|order| order.spec.as_ref()) else { return false };
        let before = self.prober.down();
        if let Some(check) = spec.proxy.pools.get(&pool).and_then(|pool| pool.agent_checks().get(index)) {
            for (member, result) in results {
                self.prober.record(check, (member, index), result);
            }
        }
        self.prober.keep_only_members_of(&spec.proxy);
        self.prober.down() != before
    }

    pub fn spec(&self) -> Option<&Spec> {
        self.order.as_ref()?.spec.as_ref()
    }

    /// It has members to check, and a result for none.
    pub fn awaits_first_check(&self) -> bool {
        let mut pools = self.spec().into_iter().flat_map(|spec| spec.proxy.pools.values());
        self.measurements.last().checks.is_empty()
            && self.prober.results().next().is_none()
            && pools.any(|pool| !pool.checks.is_empty() && !pool.members.is_empty())
    }

    pub fn is_worth_measuring(&self) -> bool {
        self.spec().is_some_and(|spec| !spec.proxy.listeners.is_empty() || spec.proxy.pair.is_some())
    }

    /// Whether, if this work is slow, it is waiting for another program rather than keeping the host busy.
    pub fn only_waits(&self, work: &Work) -> bool {
        match work {
            // Reading nftables runs programs.
            Work::Measure => {
                self.silences > 0 || self.spec().is_some_and(|spec| spec.proxy.forwarded().next().is_none())
            }
            Work::Step(Step::UpdateAtRuntime(..) | Step::AwaitStickTables) => true,
            // Two hosts could otherwise fill their turns with copies that wait for a reload on the other.
            Work::Step(Step::AwaitSiblings(_) | Step::AwaitRouters) => true,
            Work::Step(Step::StartOrReloadProxy(..)) => self.is_silent || self.may_hold_sessions(),
            _ => false,
        }
    }

    /// A reload waits until the running proxy can pass these on.
    fn may_hold_sessions(&self) -> bool {
        let running = self.run.as_ref().filter(|run| run.proxy.running).and_then(|run| run.proxy.last_good.as_ref());
        running.is_some_and(|loaded| loaded.spec.pools.values().any(|pool| pool.options.persistence.is_some()))
    }

    pub fn has_requests(&self) -> bool {
        !self.requested.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.run.is_none() && !self.has_requests()
    }

    pub fn request(&mut self, job: Job) {
        self.requested.insert(job);
    }

    pub fn begin(&mut self) -> Option<Work> {
        let job = self.requested.pop_first()?;
        let order = self.order.clone()?;
        let mut save = saving(self.saved.as_deref(), &order);
        if planted!(RestartInsteadOfAdopting) && self.converged_at.is_none() {
            save.push(Work::Step(Step::StopProxy));
        }
        let work: VecDeque<Work> = match job {
            Job::Converge => save.into_iter().chain([Work::Inspect]).collect(),
            Job::Measure => [Work::Measure].into(),
            Job::Announce => serving_ports(&order).map(Step::Announce).map(Work::Step).collect(),
        };
        let first = work.front().cloned()?;
        self.run = Some(RunningJob::new(job, order, work));
        Some(first)
    }

    /// Takes the result of the work under way.
    pub fn advance(&mut self, result: Result<Finding, Failure>) -> JobProgress {
        let Some(mut run) = self.run.take() else {
            return JobProgress::Ended(Ended::default());
        };
        self.is_silent = matches!(result, Err(Failure::Unresponsive));
        let has_to_announce = run.work.iter().any(|work| matches!(work, Work::Step(Step::Announce(_))));
        let result = run.work.pop_front().map_or(Ok(()), |work| self.absorb(&mut run, &work, result));
        if let (Ok(()), Some(next)) = (&result, run.work.front().cloned()) {
            self.run = Some(run);
            return JobProgress::Next(next);
        }
        let has_applied_a_spec = run.job == Job::Converge && result.is_ok() && run.spec.is_some();
        if has_applied_a_spec {
            self.proxy_down = false;
            self.grown = Some(run.grown());
        }
        let missed_announcement = has_to_announce && result.is_err();
        let left_out = run.left_out();
        let outcome = match run.unsaved.map_or(result, Err) {
            _ if run.job != Job::Converge => None,
            Err(reason) => Some(Outcome::Failed(reason)),
            Ok(()) if run.spec.is_none() => Some(Outcome::Removed),
            Ok(()) => Some(Outcome::Applied(run.rejected.into_iter().collect())),
        };
        JobProgress::Ended(Ended {
            verdict: outcome.map(|outcome| (run.order.stamp, outcome)),
            left_out,
            changed_host: run.changed_host,
            missed_announcement,
        })
    }

    fn absorb(&mut self, run: &mut RunningJob, work: &Work, result: Result<Finding, Failure>) -> Result<(), String> {
        match (work, result) {
            (_, Ok(Finding::Device(device))) => return self.on_device(run, device),
            (_, Ok(Finding::Measurement(measurement))) => self.on_measurement(measurement),
            (Work::Measure, Err(Failure::Unresponsive)) => {
                self.measurements.expect_a_change();
                self.silences = self.silences.saturating_add(1);
                if self.silences >= SILENCES_BEFORE_KILL {
                    run.work.push_front(Work::Step(Step::KillProxy));
                }
            }
            (Work::Step(Step::KillProxy), _) => {
                self.silences = 0;
                self.request(Job::Converge);
            }
            // Missing statistics hold nothing up.
            (Work::Measure, Err(_)) => {
                self.failed_readings = self.failed_readings.saturating_add(1);
                if self.failed_readings == FAILED_READINGS_BEFORE_REPAIR {
                    self.request(Job::Converge);
                }
            }
            (Work::Step(Step::Save(order)), Ok(_)) => self.saved = Some(order.clone()),
            // A full disk holds up the change. It must not also keep a proxy that dies from being restarted.
            (Work::Step(Step::Save(order)), Err(failure))
                if let Some(saved) =
                    self.saved.as_ref().filter(|saved| saved.spec.is_some() && order.spec.is_some()) =>
            {
                (run.spec, run.secrets) = (saved.spec.clone(), saved.secrets.clone());
                run.unsaved = Some(format!("Could not {work}: {failure}"));
                if planted!(UnsavedOrderHoldsUpARestart) {
                    return Err(failure.to_string());
                }
            }
            (Work::Step(Step::StopProxy | Step::DropRules), Ok(_)) => {
                self.measurements.keep_gauges_of(run.spec.as_ref())
            }
            (_, Ok(Finding::Stepped)) => {
                run.changed_host = true;
                self.measurements.expect_a_change();
                self.reloads +=
                    u64::from(run.proxy.running && matches!(work, Work::Step(Step::StartOrReloadProxy(..))));
            }
            // What the runtime API cannot do just now, such as taking a very long certificate, a reload can.
            (Work::Step(Step::UpdateAtRuntime(wanted, ..)), Err(_)) => {
                run.work.push_front(Work::Step(Step::StartOrReloadProxy(wanted.clone(), run.secrets.clone())))
            }
            (Work::Step(Step::StartOrReloadProxy(tried, _)), Err(Failure::Rejected(complaint))) => {
                let reason = format!("haproxy refused the configuration: {}", dataplane::haproxy::gist(&complaint));
                let part = tried.blame(&complaint).ok_or_else(|| reason.clone());
                return part
                    .and_then(|part| run.set_aside(part, reason))
                    .or_else(|reason| self.try_earlier_size(run, reason));
            }
            (Work::Step(Step::StartOrReloadProxy(..)), Err(failure)) => {
                return self.try_earlier_size(run, format!("Could not {work}: {failure}"));
            }
            (_, Err(failure)) => return Err(format!("Could not {work}: {failure}")),
        }
        Ok(())
    }

    /// Nobody asked for a new size, so one that fails must not fail the order. Without an earlier one, `reason` is the error.
    fn try_earlier_size(&mut self, run: &mut RunningJob, reason: String) -> Result<(), String> {
        let order = self.order_of(run);
        let (spec, ceiling) = (order.spec.clone(), Ceiling::of(order, self.host));
        let running = if run.proxy.running { run.proxy.grown() } else { Grown::default() };
        if !self.sizing.fall_back(self.measured_at.unwrap_or_default(), run.grown(), running, ceiling) {
            return Err(reason);
        }
        run.spec = spec;
        run.rejected.clear();
        run.work = [Work::Inspect].into();
        Ok(())
    }

    /// The order that a job's spec is from.
    fn order_of<'a>(&'a self, run: &'a RunningJob) -> &'a Order {
        self.saved.as_ref().filter(|_| run.unsaved.is_some()).unwrap_or(&run.order)
    }

    fn on_measurement(&mut self, measurement: Measurement) {
        let now = self.measured_at.unwrap_or_default();
        if let Some((order, spec)) = self.order.as_ref().and_then(|order| Some((order, order.spec.as_ref()?)))
            && self.sizing.on_reading(now, &spec.proxy, &measurement, Ceiling::of(order, self.host))
        {
            self.request(Job::Converge);
        }
        (self.silences, self.failed_readings) = (0, 0);
        self.measurements.record(now, measurement, self.prober.down());
        if self.spec().is_some_and(|it| it.bgp_routes.is_some()) && self.count_failed_pools() != self.failed_pools {
            self.request(Job::Converge);
        }
        // A reading from before the order was applied does not show the clients that have come since.
        if self.is_applied() {
            self.measurements.find_drained(self.draining());
        }
    }

    /// Those that have members, all of which fail their checks.
    fn count_failed_pools(&self) -> usize {
        let down = self.prober.down();
        let checks = &self.measurements.last().checks;
        let fails = |member: &MemberId| checks.get(member).is_some_and(|it| it.health == Health::Down);
        let pools = self.spec().into_iter().flat_map(|spec| spec.proxy.pools.values());
        let with_members = pools.map(|pool| &pool.members).filter(|members| !members.is_empty());
        with_members.filter(|members| members.keys().all(|member| down.contains(member) || fails(member))).count()
    }

    fn draining(&self) -> BTreeSet<MemberId> {
        let members = self.spec().into_iter().flat_map(|spec| spec.proxy.pools.values()).flat_map(|pool| &pool.members);
        members.filter(|(_, server)| server.weight == Weight::ZERO).map(|(id, _)| *id).collect()
    }

    fn on_device(&mut self, run: &mut RunningJob, device: Device) -> Result<(), String> {
        self.measurements.has_baseline |= !device.namespace && !device.proxy.running;
        self.measurements.keep_drained_among(&self.draining());
        let order = self.order_of(run);
        let ceiling = Ceiling::of(order, self.host);
        let ordered_size = order.spec.as_ref().map(|spec| spec.proxy.size).unwrap_or_default();
        self.sizing.adopt(device.proxy.grown(), ceiling);
        if let Some(Spec { proxy, .. }) = &mut run.spec {
            proxy.grown = self.sizing.wanted(ceiling);
            proxy.size = proxy.grown.added_to(ordered_size);
            self.proxy_down = proxy.needs_process() && !device.proxy.running && device.proxy.last_good.is_some();
            self.prober.assume_down(&device.down());
            self.prober.keep_only_members_of(proxy);
            if !planted!(DownMemberKeepsItsFlows) {
                proxy.down = self.prober.down();
            }
        }
        let left_out = run.left_out().len();
        if let Some(routes) = run.spec.as_mut().and_then(|spec| spec.bgp_routes.as_mut()) {
            // An agent that has just started knows no checks yet.
            let adopted = device.bgp_routes.as_ref().filter(|_| self.measured_at.is_none());
            self.failed_pools = adopted.map_or_else(|| self.count_failed_pools(), |routes| routes.failed_parts);
            routes.failed_parts = self.failed_pools + left_out;
        }
        let priority = self.priority.adopt(run.spec.as_ref(), &device.keepalived);
        run.work =
            plan::plan(run.spec.as_ref(), &run.secrets, priority, &device).map_err(|error| error.to_string())?.into();
        run.proxy = device.proxy;
        Ok(())
    }
}
