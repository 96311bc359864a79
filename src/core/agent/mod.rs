//! The load-balancer agent's machine: it makes its host match the orders that it holds, with or
//! without a controller.

mod credit;
mod device;
mod error_window;
mod instance;
mod job;
mod measurements;
pub mod order_file;
mod plan;
#[cfg(test)]
mod plan_tests;
mod priority;
mod prober;
mod reload;
mod sizing;
mod speaker;
#[cfg(test)]
mod tests;
mod traffic_window;
#[cfg(test)]
mod witness_tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub use credit::WaitingObservations;
pub use device::*;
use instance::Instance;
use job::Job;
pub use plan::plan;
pub use reload::{HaproxyOnHost, ReloadPlan, Replaces};
pub use sizing::HostSize;
use speaker::Speaker;

use super::machine::Machine;
use super::model::{AgentProfile, LoadBalancerId, ProtocolVersion};
use super::protocol::*;
use super::time::{Now, Timers, Uptime};
use super::witness::{RoundNews, Witness};

/// Load balancers that are worked on at once. Each has one task at a time.
const MOST_BUSY: usize = 32;
/// One whose proxy takes longer than this to answer waits on, but no longer counts among those.
const TURN: Duration = Duration::from_millis(100);
/// The same for any other step. Only a proxy that is loading a large configuration gets this far.
const LONG_TURN: Duration = Duration::from_secs(11);
pub const MEASURE_EVERY: Duration = Duration::from_secs(3);
/// With the controller's delay in saving them, counters stay under ten seconds old.
const MEASURE_QUIET_EVERY: Duration = Duration::from_secs(7);
/// Keeps members that flap from having their load balancer read without a break.
const MEASURE_PAUSE: Duration = Duration::from_millis(100);
/// Routine work falls on these beats, so that an idle host wakes seldom.
const BEAT: Duration = Duration::from_millis(250);
/// Soon after a change, when haproxy's first checks are back.
const MEASURE_AFTER_CHANGE: Duration = Duration::from_millis(500);
/// haproxy checks its first member at once, and one that is well is enough for a new load balancer to be SERVING.
const MEASURE_FIRST_CHECK: Duration = Duration::from_millis(10);
/// Keeps a process that dies at once from being restarted in a tight loop.
const RESTART_PAUSE: Duration = Duration::from_millis(250);
/// From a welcome, or from the end of a cut. By then a copy that has been replaced has had its order to go.
const ANNOUNCE_AFTER: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct LoadBalancerAgent {
    uplink: Uplink,
    witness: Witness,
    speaker: Speaker,
    resync: Duration,
    host: HostSize,
    observations: WaitingObservations,
    instances: BTreeMap<LoadBalancerId, Instance>,
    /// Instances that have work and wait for a turn.
    waiting: VecDeque<LoadBalancerId>,
    busy: BTreeSet<LoadBalancerId>,
    has_physical_network: bool,
    /// While the agent is dead or cut off, a physical network's switch may miss a move, or hear an old copy last.
    /// These are announced when the controller is next heard, as an order to remove one would have come first.
    unannounced: BTreeSet<LoadBalancerId>,
    turns: Timers<LoadBalancerId>,
    timers: Timers<(LoadBalancerId, Job)>,
    probes: Timers<(LoadBalancerId, ProbeId)>,
    effects: Vec<AgentEffect<Task>>,
}

impl LoadBalancerAgent {
    /// `saved` is what the host's disk holds. An order that cannot be read is `None`: whatever
    /// runs for it is left alone until the controller sends another.
    pub fn start(
        profile: AgentProfile,
        timing: AgentTiming,
        host: HostSize,
        saved: Vec<(LoadBalancerId, Option<Order>)>,
        now: Now,
    ) -> Self {
        let seen = saved.iter().filter_map(|(_, order)| Some(order.as_ref()?.stamp.version.epoch)).max();
        let has_physical_network = !profile.bridge_mappings.is_empty();
        let mut agent = Self {
            has_physical_network,
            unannounced: BTreeSet::new(),
            uplink: Uplink::new(profile, timing, seen.unwrap_or_default()),
            witness: Witness::default(),
            speaker: Speaker::default(),
            resync: timing.resync,
            host,
            observations: WaitingObservations::default(),
            instances: BTreeMap::new(),
            waiting: VecDeque::new(),
            busy: BTreeSet::new(),
            turns: Timers::default(),
            timers: Timers::default(),
            probes: Timers::default(),
            effects: Vec::new(),
        };
        for (id, order) in saved {
            agent.instances.insert(id, Instance::adopt(order, host));
            agent.timers.set((id, Job::Converge), now.uptime);
        }
        agent
    }

    /// For a host whose disk says that it has BGP peers.
    pub fn resume_peering(&mut self, now: Now) {
        self.speaker.look_now(now.uptime);
    }

    fn on_order(&mut self, order: Arc<Order>) {
        let id = order.id;
        if order.spec.is_none() && !self.instances.contains_key(&id) {
            return self.send(ToController::Report(Report::new(id, order.stamp, Outcome::Removed)));
        }
        let instance = self.instances.entry(id).or_insert_with(|| Instance::adopt(None, self.host));
        if order.stamp.version > instance.stamp().version || planted!(AcceptAnOlderOrder) {
            instance.replace_order(order);
            self.request(id, Job::Converge);
        } else {
            // A repeat or a straggler means that our last report may have been lost.
            let report = instance.report(id);
            self.send(ToController::Report(report));
        }
    }

    /// What runs stays as it is.
    fn refuse(&mut self, UnreadableOrder { id, stamp, why }: UnreadableOrder) {
        let reason = format!("The agent does not understand its order, and needs an upgrade: {why}");
        self.send(ToController::Report(Report::new(id, stamp, Outcome::Failed(reason))));
    }

    fn on_round(&mut self, now: Uptime, result: RoundResult) {
        let was_connected = self.witness.is_connected_everywhere();
        let RoundNews { mut replaced, has_heard_a_quiet_network } = self.witness.on_probed(now, result);
        let is_connected = self.witness.is_connected_everywhere();
        let is_back = is_connected && !was_connected || has_heard_a_quiet_network;
        if is_back {
            self.announce_all_soon(now);
        }
        // A controller knows better, and sends its own order.
        if self.uplink.has_controller() || planted!(IgnoreANotice) {
            replaced.clear();
        }
        // Most rounds find all well, and a host may have thousands.
        if replaced.is_empty() && is_connected {
            return;
        }
        let mut changed = Vec::new();
        for (id, instance) in &mut self.instances {
            let Some(spec) = instance.spec() else { continue };
            // A successor has the id of the copy that it takes over from.
            if replaced.contains(&spec.proxy.placement) && !spec.staged {
                instance.replace_order(Arc::new(Order::new(*id, instance.stamp().version, None)));
                changed.push(*id);
            } else if let Some(network) = spec.shared_network()
                && instance.priority.lower_to(self.witness.connectivity(network))
            {
                changed.push(*id);
            }
        }
        for id in changed {
            self.request(id, Job::Converge);
        }
    }

    fn announce_all_soon(&mut self, now: Uptime) {
        if !self.has_physical_network {
            return;
        }
        self.unannounced.clear();
        for id in self.instances.keys() {
            self.timers.set((*id, Job::Announce), now + ANNOUNCE_AFTER);
        }
    }

    fn on_event(&mut self, now: Uptime, event: Event) {
        match event {
            Event::Finished(id, result) => self.on_finished(now, id, result),
            Event::Probed(id, probe, results) => self.on_probed(id, probe, results),
            Event::Peered(sessions) => {
                if self.speaker.on_sessions(now, sessions) {
                    self.speaker.report(&self.uplink, &mut self.effects);
                }
            }
            Event::HealthChanged(id) => {
                if let Some(instance) = self.instances.get_mut(&id) {
                    let at = instance.measured_at.map_or(now, |last| (last + MEASURE_PAUSE).max(now));
                    self.timers.set_at_latest((id, Job::Measure), at);
                }
            }
            Event::Stopped(id) => {
                if let Some(instance) = self.instances.get(&id).filter(|_| !planted!(IgnoreADeadProxy)) {
                    let earliest = instance.converged_at.map(|at| at + RESTART_PAUSE);
                    self.timers.set_at_latest((id, Job::Converge), earliest.unwrap_or(now));
                }
            }
        }
    }

    fn on_probed(&mut self, id: LoadBalancerId, probe: ProbeId, results: ProbeResults) {
        let Some(instance) = self.instances.get_mut(&id) else { return };
        let before = instance.status_fingerprint();
        let health_changed = instance.end_probe(probe, results);
        if instance.status_fingerprint() != before {
            self.uplink.send(self.observations.bypass(id, instance.observation()), &mut self.effects);
        }
        if health_changed {
            self.request(id, Job::Converge);
        }
    }

    fn on_finished(&mut self, now: Uptime, id: LoadBalancerId, result: Result<Finding, Failure>) {
        let Some(instance) = self.instances.get_mut(&id) else { return };
        let status_before = instance.status_fingerprint();
        let revision_before = instance.measurements.revision();
        if let Ok(Finding::Measurement(measurement)) = &result {
            if instance.measurements.would_forget_counters(measurement) && self.observations.contains(id) {
                self.uplink.send(self.observations.bypass(id, instance.observation()), &mut self.effects);
            }
            instance.measured_at = Some(now);
            if let Some(network) = instance.spec().and_then(Spec::shared_network)
                && instance.priority.on_reading(measurement.holds_vips, self.witness.connectivity(network))
            {
                instance.request(Job::Converge);
            }
        }
        let progress = instance.advance(result);
        // The observation goes first, so that ACTIVE never shows beside an outage that is over.
        if instance.status_fingerprint() != status_before {
            self.uplink.send(self.observations.bypass(id, instance.observation()), &mut self.effects);
        } else if instance.measurements.revision() != revision_before {
            self.observations.add(id);
        }
        let ended = match progress {
            instance::JobProgress::Next(work) => return self.run(now, id, work),
            instance::JobProgress::Ended(ended) => ended,
        };
        self.busy.remove(&id);
        self.turns.cancel(&id);

        let ended_well = matches!(ended.verdict, Some((_, Outcome::Applied(_))));
        let mut announce_at = now + ANNOUNCE_AFTER;
        if let Some((stamp, outcome)) = ended.verdict {
            instance.converged_at = Some(now);
            let failed = matches!(outcome, Outcome::Failed(_));
            let again = if failed { now + instance.backoff.next_pause() } else { on_a_beat(now, self.resync) };
            // After the next attempt, which announces nothing if the port has come up meanwhile.
            announce_at = again + ANNOUNCE_AFTER;
            if !failed {
                instance.backoff.reset();
                for (probe, due) in instance.probes() {
                    self.probes.set_at_latest((id, probe), now + due);
                }
            }
            if !(planted!(ForgetARetry) && failed) {
                self.timers.set_at_latest((id, Job::Converge), again);
            }
            let current = stamp == instance.stamp();
            let is_news = !current || (&outcome, &ended.left_out) != (&instance.outcome, &instance.left_out);
            if current {
                (instance.outcome, instance.left_out) = (outcome.clone(), ended.left_out.clone());
            }
            if is_news {
                let report = Report { id, stamp, outcome, left_out: ended.left_out };
                self.uplink.send(ToController::Report(report), &mut self.effects);
            }
        }
        if ended.missed_announcement && self.has_physical_network {
            self.timers.set((id, Job::Announce), announce_at);
        }
        if instance.outcome == Outcome::Removed {
            self.instances.remove(&id);
            for job in [Job::Converge, Job::Measure, Job::Announce] {
                self.timers.cancel(&(id, job));
            }
            return;
        }
        if instance.is_worth_measuring() {
            let again = if ended.changed_host && instance.awaits_first_check() {
                instance.checks_due_at = now + MEASURE_AFTER_CHANGE;
                now + MEASURE_FIRST_CHECK
            } else if ended.changed_host {
                now + MEASURE_AFTER_CHANGE
            } else if now < instance.checks_due_at {
                instance.checks_due_at
            } else if instance.measured_at.is_none() && ended_well {
                // What was adopted is read at once, as its members show no health until then.
                now
            } else {
                on_a_beat(now, if instance.is_quiet() { MEASURE_QUIET_EVERY } else { MEASURE_EVERY })
            };
            self.timers.set_at_latest((id, Job::Measure), again);
        }
        if instance.has_requests() {
            self.waiting.push_back(id);
        }
    }

    fn request(&mut self, id: LoadBalancerId, job: Job) {
        let Some(instance) = self.instances.get_mut(&id) else { return };
        self.timers.cancel(&(id, job));
        if instance.is_idle() {
            self.waiting.push_back(id);
        }
        instance.request(job);
    }

    fn start_waiting(&mut self, now: Uptime) {
        while let Some(id) = self.turns.pop_due(now) {
            self.busy.remove(&id);
        }
        while self.busy.len() < MOST_BUSY
            && let Some(id) = self.waiting.pop_front()
        {
            if let Some(work) = self.instances.get_mut(&id).and_then(Instance::begin) {
                self.run(now, id, work);
            }
        }
    }

    fn run(&mut self, now: Uptime, id: LoadBalancerId, work: Work) {
        self.busy.insert(id);
        match self.instances.get(&id).is_some_and(|instance| instance.only_waits(&work)) {
            true => self.turns.set(id, now + TURN),
            false => self.turns.set(id, now + LONG_TURN),
        }
        self.effects.push(AgentEffect::Run(Task::Work(id, work)));
    }

    /// A host that has applied all its orders first asks whether the controller needs the whole list.
    fn resync(&mut self) {
        if self.uplink.protocol() >= ProtocolVersion::V6 && self.instances.values().all(Instance::is_applied) {
            self.send(ToController::InventoryDigest(Digest::of_inventory(
                self.instances.values().map(Instance::stamp),
            )));
        } else {
            self.send_inventory();
        }
    }

    fn send_inventory(&mut self) {
        let inventory = self.instances.iter().map(|(id, instance)| instance.inventory_entry(*id)).collect();
        self.send(ToController::Inventory(inventory));
    }

    fn send_waiting_observations(&mut self) {
        while let Some(id) = self.observations.take_next() {
            if let Some(instance) = self.instances.get(&id) {
                self.send(ToController::Observed(id, instance.observation()));
            }
        }
    }

    /// An inventory leaves these out, and a controller that has just taken over has none.
    fn send_access_logs(&mut self) {
        for (id, instance) in self.instances.iter().filter(|(_, instance)| instance.has_access_logs()) {
            self.uplink.send(ToController::Observed(*id, instance.observation()), &mut self.effects);
        }
    }

    fn send(&mut self, message: ToController) {
        self.uplink.send(message, &mut self.effects);
    }
}

/// The last beat within `pause`, unless that is too short to have one to spare.
fn on_a_beat(now: Uptime, pause: Duration) -> Uptime {
    let Uptime(due) = now + pause;
    let past_the_beat = Duration::from_nanos_u128(due.as_nanos() % BEAT.as_nanos());
    Uptime(if pause > BEAT * 2 { due - past_the_beat } else { due })
}

impl Machine for LoadBalancerAgent {
    type Input = AgentInput<Event>;
    type Effect = AgentEffect<Task>;

    fn handle(&mut self, now: Now, input: Self::Input) -> Vec<Self::Effect> {
        if planted!(RemoveEverythingWithoutAController) && matches!(input, AgentInput::Disconnected) {
            for (id, held) in Vec::from_iter(self.instances.iter().map(|(id, it)| (*id, it.stamp().version))) {
                self.on_order(Arc::new(Order::new(id, Version { generation: held.generation.next(), ..held }, None)));
            }
        }
        let is_new_link = matches!(input, AgentInput::Message(ToAgent::Welcome(..)));
        match self.uplink.handle(now.uptime, input, &mut self.effects) {
            Some(UplinkEvent::Sync) => {
                self.speaker.report(&self.uplink, &mut self.effects);
                if is_new_link {
                    self.witness.stop_notices();
                    self.observations = WaitingObservations::default();
                    self.send_inventory();
                    self.send_access_logs();
                    self.announce_all_soon(now.uptime);
                } else {
                    self.resync();
                }
            }
            Some(UplinkEvent::Obey(ToAgent::SendInventory)) => self.send_inventory(),
            Some(UplinkEvent::Obey(ToAgent::Credit(credit))) => self.observations.set_credit(credit),
            Some(UplinkEvent::Obey(ToAgent::Order(order))) => self.on_order(order),
            Some(UplinkEvent::Obey(ToAgent::UnreadableOrder(order))) => self.refuse(order),
            Some(UplinkEvent::Obey(ToAgent::Watch(watch))) => self.witness.on_watch(watch),
            Some(UplinkEvent::Obey(ToAgent::Peerings(peerings))) => self.speaker.on_peerings(now.uptime, peerings),
            Some(UplinkEvent::Obey(ToAgent::Heartbeat)) => {
                for id in std::mem::take(&mut self.unannounced) {
                    self.request(id, Job::Announce);
                }
            }
            Some(UplinkEvent::Probed(result)) => self.on_round(now.uptime, result),
            Some(UplinkEvent::Host(event)) => self.on_event(now.uptime, event),
            Some(UplinkEvent::Obey(_)) | None => {}
        }
        while let Some((id, job)) = self.timers.pop_due(now.uptime) {
            if job == Job::Announce {
                self.unannounced.insert(id);
            } else {
                self.request(id, job);
            }
        }
        while let Some((id, which)) = self.probes.pop_due(now.uptime) {
            if let Some((delay, probe)) = self.instances.get_mut(&id).and_then(|instance| instance.begin_probe(which)) {
                self.probes.set((id, which), now.uptime + delay);
                self.effects.extend(probe.map(|probe| AgentEffect::Run(Task::Probe(id, probe))));
            }
        }
        self.send_waiting_observations();
        self.start_waiting(now.uptime);
        self.speaker.poll(now.uptime, &mut self.effects);
        let listens = !self.uplink.has_controller() && !self.instances.is_empty();
        self.witness.poll(now.uptime, listens, &self.uplink, &mut self.effects);
        std::mem::take(&mut self.effects)
    }

    fn deadline(&self) -> Option<Uptime> {
        let turn = self.turns.next().filter(|_| !self.waiting.is_empty());
        [
            self.timers.next(),
            self.probes.next(),
            turn,
            self.uplink.deadline(),
            self.witness.deadline(),
            self.speaker.deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}
