//! The L2 agent's machine: a bridge for each network, each port's link plugged into it, and an
//! exit to the other hosts on that network. It also sets up filters, guests and routers at the links' far ends.
//!
//! It never talks to the load-balancer agent. That one makes a veth and waits for its carrier,
//! and this one notices the link and wires it.

mod desired;
mod dispatch;
mod far_end;
mod plan;
mod schedule;
mod summary;
mod switch;
#[cfg(test)]
mod tests;
mod wiring_file;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

pub use far_end::FarEnd;
pub use schedule::Target;
pub use switch::*;

use self::desired::DesiredState;
use self::schedule::{Job, Rank, Running, Schedule};
use self::wiring_file::WiringFile;
use super::machine::Machine;
use super::model::{AgentProfile, Epoch, PortId, ProtocolVersion};
use super::protocol::*;
use super::time::{Backoff, Now, Timers, Uptime};
use super::witness::Witness;

/// How long a host that has started waits for a controller, before it goes by what it remembers.
const WAIT_FOR_CONTROLLER: Duration = Duration::from_secs(30);
/// Most hosts let go of a port sooner than this, and need no fence. It is less than a stale
/// keepalived takes to claim its VIPs.
const FENCE_AFTER: Duration = Duration::from_millis(150);
const REMEMBER_AFTER: Duration = Duration::from_secs(1);
/// No task starts during a survey. Without this pause, surveys that take longer than a resync would leave time for none.
const BETWEEN_SURVEYS: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum WiringState {
    /// Nothing is changed.
    None,
    /// Ports may have moved since, so each is raised only if nobody else answers for it.
    Remembered,
    Told,
}

#[derive(Debug)]
pub struct L2Agent {
    uplink: Uplink,
    witness: Witness,
    resync: Duration,
    tunnel_end: Option<IpAddr>,
    knowledge: WiringState,
    wanted: DesiredState,
    file: WiringFile,
    links: HostLinks,
    /// Whether the host is known to have no fence.
    unfenced: bool,
    /// Exits that could not be set. Their networks' ports wait.
    broken: BTreeSet<LinkName>,
    /// The links that the present controller has known of, so that its silence about one is no ignorance.
    mentioned: BTreeSet<LinkName>,
    ports_up: BTreeSet<PortId>,
    /// Those of `ports_up` that are load balancers' and have a filter, each with the digest of its site.
    filters: BTreeMap<PortId, Digest>,
    schedule: Schedule,
    later: Timers<Job>,
    /// Links that had a task running when the survey began. Their own tasks tell how they stand.
    unsurveyed: BTreeSet<LinkName>,
    /// Each has its own pause, so one that keeps failing does not slow another's retry.
    failures: BTreeMap<Target, Backoff>,
    effects: Vec<AgentEffect<SwitchTask>>,
}

impl L2Agent {
    pub fn start(profile: AgentProfile, timing: AgentTiming, remembered: Option<Wiring>, now: Now) -> Self {
        let mut later = Timers::default();
        later.set(Job::Recall, now.uptime + WAIT_FOR_CONTROLLER);
        Self {
            tunnel_end: profile.tunnel.map(|tunnel| tunnel.address),
            uplink: Uplink::new(profile, timing, Epoch::default()),
            witness: Witness::default(),
            resync: timing.resync,
            knowledge: WiringState::None,
            wanted: DesiredState::default(),
            file: WiringFile::new(remembered),
            links: HostLinks::new(),
            unfenced: false,
            broken: BTreeSet::new(),
            mentioned: BTreeSet::new(),
            ports_up: BTreeSet::new(),
            filters: BTreeMap::new(),
            schedule: Schedule::default(),
            later,
            unsurveyed: BTreeSet::new(),
            failures: BTreeMap::new(),
            effects: Vec::new(),
        }
    }

    fn on_message(&mut self, now: Uptime, message: ToAgent) {
        match message {
            ToAgent::Wiring(wiring) => {
                self.later.cancel(&Job::Survey);
                self.go_by(wiring, WiringState::Told);
                self.mentioned.extend(self.wanted.names().filter(|name| self.wanted.port(name).is_some()));
            }
            ToAgent::Ports(changes) => {
                for (id, port) in changes {
                    if port.as_ref().is_none_or(|port| port.up != Some(true)) {
                        self.report(id, false);
                    }
                    self.mentioned.extend(port.as_ref().and_then(|port| port.up).map(|_| LinkName::of_port(id)));
                    let changed = self.wanted.set_port(id, port);
                    self.check(changed);
                }
            }
            _ => return,
        }
        self.file.on_change(&self.wanted.wiring);
        self.schedule.add(Job::OutdatedMark);
        self.later.set_at_latest(Job::MacFilter, now + FENCE_AFTER);
        self.later.set_at_latest(Job::Remember, now + REMEMBER_AFTER);
    }

    fn check(&mut self, names: impl IntoIterator<Item = LinkName>) {
        for name in names {
            let rank = match &name {
                name if name.is_bridge() => Rank::Bridge,
                name if name.is_exit() => Rank::Exit,
                name if self.wanted.is_routers(name) => Rank::Router,
                _ => Rank::Port,
            };
            self.schedule.add(Job::Check(rank, name));
        }
    }

    fn go_by(&mut self, wiring: Wiring, knowledge: WiringState) {
        let has_left = |id: &PortId| wiring.ports.get(id).is_none_or(|port| port.up.is_none());
        for id in self.ports_up.clone().into_iter().filter(has_left) {
            self.report(id, false);
        }
        (self.wanted, self.knowledge) = (DesiredState::new(wiring), knowledge);
        self.schedule.add(Job::Survey);
    }

    fn on_finished(&mut self, now: Uptime, target: Target, result: Result<HostLinks, String>) {
        let Some(Running { job, task, .. }) = self.schedule.finish(&target) else { return };
        let Ok(links) = result else {
            let retry_at = now + self.failures.entry(target).or_default().next_pause();
            if let Some(link) = task.subject() {
                self.later.set(Job::Look(link.clone()), retry_at);
            }
            self.later.set(job, retry_at);
            if let SwitchTask::SetExit { link, .. } = task {
                self.broken.insert(link);
            }
            return;
        };
        if let Some(name) = task.subject() {
            return self.on_link(name, links);
        }
        self.failures.remove(&target);
        match task {
            SwitchTask::SetFence(fence) => self.unfenced = fence.is_empty(),
            SwitchTask::Remember(wiring) => {
                self.file.on_saved(wiring, &self.wanted.wiring);
                self.schedule.add(Job::OutdatedMark);
            }
            SwitchTask::MarkOutdated(is_marked) => self.file.on_marked(is_marked),
            _ => self.on_survey(now, links),
        }
    }

    fn on_survey(&mut self, now: Uptime, mut links: HostLinks) {
        if self.schedule.withdraw(&Job::Survey) {
            self.later.set_at_latest(Job::Survey, now + BETWEEN_SURVEYS);
        }
        for name in std::mem::take(&mut self.unsurveyed) {
            match self.links.remove(&name) {
                Some(known) => links.insert(name, known),
                None => links.remove(&name),
            };
        }
        let is_known = |name: &LinkName| links.contains_key(name) || self.wanted.names().any(|wanted| wanted == *name);
        self.failures.retain(|target, _| !matches!(target, Target::Link(name) if !is_known(name)));
        self.links = links;
        self.check(self.links.keys().cloned().chain(self.wanted.names()).collect::<Vec<_>>());
    }

    fn on_link(&mut self, name: &LinkName, found: HostLinks) {
        let before = self.links.remove(name);
        self.links.extend(found);
        let after = self.links.get(name);
        let left = before.as_ref().filter(|_| after.is_none()).and_then(|link| link.bridge.clone());
        let changed = after != before.as_ref();
        self.check(left.into_iter().chain(changed.then(|| name.clone())));
    }

    fn task_for(&mut self, job: Job) -> Option<SwitchTask> {
        match job {
            Job::Recall => {
                let wiring = self.file.content().filter(|_| self.knowledge == WiringState::None)?.clone();
                self.go_by(Wiring { partial: true, ..wiring }, WiringState::Remembered);
                self.schedule.add(Job::MacFilter);
                None
            }
            Job::OutdatedMark => self.file.update_mark(),
            Job::Survey => {
                self.schedule.drop_looks();
                self.unsurveyed = self.schedule.busy_links();
                Some(SwitchTask::Survey)
            }
            Job::MacFilter => {
                let fence = Some(self.wanted.fence()).filter(|fence| !(fence.is_empty() && self.unfenced))?;
                self.unfenced = false;
                Some(SwitchTask::SetFence(fence))
            }
            Job::Look(name) => Some(SwitchTask::Look(name)),
            Job::Check(..) if self.knowledge == WiringState::None => None,
            Job::Check(Rank::Bridge, name) => self.check_bridge(name),
            Job::Check(Rank::Exit, name) => self.check_exit(name),
            Job::Check(_, name) => self.check_port(name),
            Job::Remember => {
                self.schedule.add(Job::OutdatedMark);
                self.file.save(&self.wanted.wiring)
            }
        }
    }

    fn report(&mut self, port: PortId, up: bool) {
        let changed = if up { self.ports_up.insert(port) } else { self.ports_up.remove(&port) };
        if changed {
            self.uplink.send(ToController::PortStatus { port, up }, &mut self.effects);
        }
        if !up {
            self.report_filter(port, None);
        }
    }

    fn report_filter(&mut self, port: PortId, digest: Option<Digest>) {
        let before = match digest {
            Some(digest) => self.filters.insert(port, digest),
            None => self.filters.remove(&port),
        };
        if before != digest {
            self.send_filters([(port, digest)].into());
        }
    }

    fn send_filters(&mut self, filters: BTreeMap<PortId, Option<Digest>>) {
        if !filters.is_empty() && self.uplink.protocol() >= ProtocolVersion::V2 {
            self.uplink.send(ToController::PortFilters(filters), &mut self.effects);
        }
    }

    fn on_sync(&mut self, is_new_link: bool) {
        if is_new_link {
            self.witness.stop_notices();
            self.send_filters(self.filters.iter().map(|(port, digest)| (*port, Some(*digest))).collect());
        }
        self.uplink.send(ToController::PortsUp(self.ports_up.clone()), &mut self.effects);
    }
}

impl Machine for L2Agent {
    type Input = AgentInput<SwitchEvent>;
    type Effect = AgentEffect<SwitchTask>;

    fn handle(&mut self, now: Now, input: Self::Input) -> Vec<Self::Effect> {
        if self.knowledge != WiringState::None {
            // Each resync's wiring brings a survey. Without a controller this does, a little later.
            self.later.set_at_latest(Job::Survey, now.uptime + self.resync.mul_f64(1.1));
        }
        if matches!(input, AgentInput::Connected(_)) {
            self.mentioned.clear();
        }
        let is_new_link = matches!(input, AgentInput::Message(ToAgent::Welcome(..)));
        match self.uplink.handle(now.uptime, input, &mut self.effects) {
            Some(UplinkEvent::Sync) => self.on_sync(is_new_link),
            Some(UplinkEvent::Obey(ToAgent::Watch(watch))) => self.witness.on_watch(watch),
            Some(UplinkEvent::Probed(result)) => _ = self.witness.on_probed(now.uptime, result),
            Some(UplinkEvent::Obey(message)) => self.on_message(now.uptime, message),
            Some(UplinkEvent::Host(SwitchEvent::Finished(target, result))) => {
                self.on_finished(now.uptime, target, result)
            }
            Some(UplinkEvent::Host(SwitchEvent::LinkChanged(name))) => self.schedule.add(Job::Look(name)),
            Some(UplinkEvent::Host(SwitchEvent::Overrun)) => self.schedule.add(Job::Survey),
            None => {}
        }
        while let Some(job) = self.later.pop_due(now.uptime) {
            self.schedule.add(job);
        }
        self.start_tasks();
        self.witness.poll(now.uptime, false, &self.uplink, &mut self.effects);
        std::mem::take(&mut self.effects)
    }

    fn deadline(&self) -> Option<Uptime> {
        self.later.next().into_iter().chain(self.uplink.deadline()).chain(self.witness.deadline()).min()
    }
}
