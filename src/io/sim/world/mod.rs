//! One run: a scenario's steps with every rule checked after each tick.

mod announced;
mod calm;
mod faults;
mod trials;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lbaasd_core::model::{Id, LoadBalancerId, ProtocolVersion, Transport};
use lbaasd_core::plugin::TrafficPace;

use self::faults::SavedBackup;
use super::Shared;
use super::audit::Audit;
use super::checks::Watch;
use super::cluster::api_client::ApiClient;
use super::cluster::clients::Clients;
use super::cluster::nodes::{AgentNode, CONTROLLERS, ControllerNode};
use super::fakes::disk::{Backup, Disk};
use super::fakes::process::Process;
use super::fakes::{Answer, Fabric, SwitchPort};
use super::rules::{Checked, Rule};
use super::scenario::{Fault, Scenario, Step};
use super::site::{PORTS, ZONES, host_name};
use super::situations::{self, Situation, elapsed, reach_if};
use super::workload::{Call, Workload};

pub(super) const TICK: Duration = Duration::from_millis(50);
/// No fault lasts this long, so a step that waits longer has found something stuck.
pub(super) const STEP_LIMIT: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Summary {
    pub calls: u64,
    pub simulated: Duration,
    pub reached: BTreeMap<Situation, u64>,
    pub result: Checked<()>,
}

pub fn run(scenario: &Scenario) -> Summary {
    situations::set_elapsed(Duration::ZERO);
    let mut calls = 0;
    let result = catch_unwind(AssertUnwindSafe(|| {
        if scenario.in_cloud {
            return super::cloud::run(scenario);
        }
        let mut world = World::new(scenario)?;
        if scenario.is_announced {
            return world.run_announced(scenario);
        }
        let result = scenario.steps.iter().try_for_each(|step| world.apply(*step));
        calls = world.clients.calls;
        result.and_then(|()| world.calm(scenario.seed))
    }));
    let result = result.unwrap_or_else(|_| Err(Rule::NothingPanics.broken("a task panicked: its message is above")));
    result.as_ref().err().inspect(|violation| tracing::error!("broken: {violation}"));
    Summary { calls, simulated: elapsed(), reached: situations::take_reached(), result }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Node {
    Controller(usize),
    Host(usize),
}

pub(super) struct World<'a> {
    pub sim: turmoil::Sim<'a>,
    pub controllers: Vec<ControllerNode>,
    /// The controller that serves, or did last. Every call under way was sent to it.
    pub leader: usize,
    pub disk: Shared<Disk>,
    pub hosts: Vec<AgentNode>,
    pub fabric: Fabric,
    pub is_on_lan: bool,
    pub clients: Clients,
    pub watch: Watch,
    pub backups: Vec<SavedBackup>,
    /// When each fault that is in force ends, and on which host.
    pub endings: BTreeSet<(Duration, Fault, usize)>,
    /// When each process that is down starts again.
    pub restarts: BTreeMap<Node, Duration>,
    most_calls: usize,
    varies_settings: bool,
    last_name: u32,
    pub audit: Audit,
    /// Whether the API may show something other than `audit`.
    pub audit_is_stale: bool,
    /// The model cannot follow members that come from names, so a trial with those has checks of its own.
    pub is_audited: bool,
    /// The activity of the disk, and of the hosts, when they were last checked.
    checked: (u64, u64),
    /// The activity of the hosts when no pair was waiting for a master.
    elected: u64,
}

impl World<'_> {
    pub fn new(scenario: &Scenario) -> Checked<Self> {
        let mut sim = turmoil::Builder::new()
            .rng_seed(scenario.seed)
            .epoch(SystemTime::UNIX_EPOCH)
            .tick_duration(TICK)
            .simulation_duration(Duration::MAX)
            .max_message_latency(TICK * 2)
            .tcp_capacity(1 << 14)
            .enable_random_order()
            .build();
        let process =
            |number: usize| Process::new(scenario.seed.wrapping_mul(16).wrapping_add(number as u64), scenario.rates);
        let names = &CONTROLLERS[..scenario.controllers.clamp(1, 3)];
        let disk = Shared::new(Disk::new()?);
        let reset_links = Arc::default();
        let orders_sent = Shared::default();
        // With so few load balancers, counters would otherwise never have to wait.
        let slowest = TrafficPace { in_one_commit: 1, credit: 1, most_unsaved: 1 };
        let traffic_pace = if scenario.seed % 3 == 1 { slowest } else { TrafficPace::default() };
        let mut controllers = Vec::new();
        // The hosts' dice come between the first controller's and the others'.
        for (name, dice) in names.iter().zip([0, 14, 15]) {
            let node = ControllerNode {
                process: process(dice),
                disk: disk.clone(),
                is_one_of_several: names.len() > 1,
                is_on_lan: scenario.is_on_lan,
                running: Shared::default(),
                client: Shared::default(),
                reset_links: Arc::clone(&reset_links),
                orders_sent: orders_sent.clone(),
                too_new: Shared::default(),
                internet: Shared::default(),
                traffic_pace,
            };
            controllers.push(node.clone());
            sim.host(*name, move || futures::TryFutureExt::err_into(node.clone().run()));
        }
        let mut hosts = Vec::new();
        let fabric = Fabric((0..scenario.hosts.clamp(1, 8)).map(|_| Shared::default()).collect());
        for (index, host) in fabric.0.iter().cloned().enumerate() {
            let node = AgentNode {
                index,
                name: host_name(index),
                zone: ZONES[index % ZONES.len()],
                process: process(index + 1),
                host,
                fabric: fabric.clone(),
                controllers: names,
                protocol: if scenario.has_old_agents && index % 2 == 1 {
                    ProtocolVersion::V1
                } else {
                    ProtocolVersion::NEWEST
                },
            };
            node.host.lock().proxies.last_key = (index as u64) << 32;
            node.host.lock().drops_pings = scenario.drops_pings;
            node.host.lock().lan_port = scenario.is_on_lan.then(SwitchPort::default);
            node.host.lock().bird.is_installed = scenario.is_announced;
            hosts.push(node.clone());
            sim.host(host_name(index), move || futures::TryFutureExt::err_into(node.clone().run()));
        }
        let (watch, backups, endings, restarts, last_name, audit, checked) = Default::default();
        let clients = Clients::new();
        let most_calls = scenario.clients.max(1);
        Ok(Self {
            sim,
            controllers,
            leader: 0,
            disk,
            hosts,
            fabric,
            is_on_lan: scenario.is_on_lan,
            elected: 0,
            clients,
            watch,
            backups,
            endings,
            restarts,
            most_calls,
            varies_settings: scenario.varies_settings,
            last_name,
            audit,
            audit_is_stale: true,
            is_audited: true,
            checked,
        })
    }

    pub fn apply(&mut self, step: Step) -> Checked<()> {
        match step {
            Step::Call { intent, pick, knob, over_http } => self.call(over_http, |mut workload| {
                (workload.pick, workload.knob) = (pick.into(), knob.into());
                Some(workload.call(intent))
            }),
            Step::CloudCall { .. } => Ok(()),
            Step::Announced { intent, knob } => self.act_on_announced(intent, knob.into()),
            Step::Wait { ms } => self.run_for(Duration::from_millis(ms.into())),
            Step::Traffic => {
                self.send_traffic();
                Ok(())
            }
            Step::Fault { fault, pick, ms } => self.begin_fault(fault, pick.into(), Duration::from_millis(ms.into())),
        }
    }

    pub fn call(&mut self, over_http: bool, make: impl FnOnce(Workload) -> Option<Call>) -> Checked<()> {
        self.run_until(|world| world.clients.under_way().len() < world.most_calls && !world.audit_is_stale)?;
        let Some(client) = self.client() else { return Ok(()) };
        let workload = Workload {
            audit: &self.audit,
            api: &client,
            fixtures: &client.fixtures,
            hosts: self.hosts.len(),
            last_name: &mut self.last_name,
            pick: 0,
            knob: 1,
            protocol: "HTTP",
            varies_settings: self.varies_settings,
        };
        let Some(call) = make(workload) else { return Ok(()) };
        if let Some(id) = call.subject.as_deref().and_then(Id::parse) {
            let subject = self.audit.name_of(&id.to_string()).map(|name| self.audit.shown[name].status());
            reach_if(subject.is_some_and(|status| status.starts_with("PENDING")), Situation::WriteWhilePending);
            reach_if(subject.is_none(), Situation::OrphanPurged);
            if call.may_stop_traffic {
                self.watch.excuse(id);
            }
        }
        self.clients.send(&client, call, over_http);
        Ok(())
    }

    /// Returns how many requests each load balancer took.
    pub fn send_traffic(&mut self) -> BTreeMap<LoadBalancerId, u64> {
        let mut taken = BTreeMap::new();
        for node in &self.hosts {
            let mut host = node.host.lock();
            let addresses: BTreeSet<_> = host.kernel.addresses().map(|(_, address)| address).collect();
            for to in addresses.into_iter().flat_map(|address| PORTS.map(|port| SocketAddr::new(address, port))) {
                let holder = host.holders(to.ip()).next();
                let answers =
                    [Transport::Tcp, Transport::Udp, Transport::Sctp].map(|transport| host.request(transport, to));
                for id in answers.iter().filter_map(|answer| holder.filter(|_| matches!(answer, Answer::Members(_)))) {
                    self.watch.count_request(id);
                    *taken.entry(id).or_default() += 1;
                }
            }
        }
        taken
    }

    pub fn crash(&mut self, node: Node, down_for: Duration) -> Checked<()> {
        if self.restarts.insert(node, elapsed() + down_for).is_some() {
            return Ok(());
        }
        tracing::info!("{} crashes", self.name(node));
        self.process(node).doom();
        self.sim.crash(self.name(node));
        self.process(node).reset();
        if let Node::Controller(index) = node {
            (*self.controllers[index].client.lock(), *self.controllers[index].running.lock()) = (None, None);
            if index == self.leader {
                self.audit_is_stale = true;
                self.clients.abandon_calls()?;
            }
        }
        Ok(())
    }

    /// Every process that is down starts again at the next tick.
    pub fn restart_all_now(&mut self) {
        for at in self.restarts.values_mut() {
            *at = Duration::ZERO;
        }
    }

    pub fn crash_controllers(&mut self, down_for: Duration) -> Checked<()> {
        (0..self.controllers.len()).try_for_each(|index| self.crash(Node::Controller(index), down_for))
    }

    fn name(&self, node: Node) -> String {
        match node {
            Node::Controller(index) => CONTROLLERS[index].into(),
            Node::Host(index) => host_name(index),
        }
    }

    pub fn process(&self, node: Node) -> &Process {
        match node {
            Node::Controller(index) => &self.controllers[index].process,
            Node::Host(index) => &self.hosts[index].process,
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> + use<> {
        (0..self.hosts.len()).map(Node::Host).chain((0..self.controllers.len()).map(Node::Controller))
    }

    pub fn client(&self) -> Option<ApiClient> {
        self.controllers[self.leader].client.lock().clone().filter(|client| client.controller.snapshot().is_some())
    }

    pub fn stored(&self) -> Checked<Backup> {
        Ok(self.disk.lock().backup().map_err(anyhow::Error::from)?)
    }

    pub fn host_activity(&self) -> u64 {
        self.hosts.iter().map(|node| node.host.lock().activity).sum()
    }

    fn tick(&mut self) -> Checked<()> {
        // What a fault did to a host is judged before any agent can undo it.
        self.check_hosts()?;
        while let Some((_, fault, index)) = self.endings.first().copied().filter(|(at, ..)| *at <= elapsed()) {
            self.endings.pop_first();
            self.end_fault(fault, index)?;
        }
        for (node, _) in self.restarts.extract_if(.., |_, at| *at <= elapsed()).collect::<Vec<_>>() {
            tracing::info!("{} starts", self.name(node));
            self.sim.bounce(self.name(node));
        }
        self.sim.step().map_err(|error| Rule::NothingPanics.broken(error.to_string()))?;
        situations::set_elapsed(self.sim.elapsed());
        let activity = self.host_activity();
        if activity != self.elected && !self.fabric.elect() {
            self.elected = activity;
        }
        for node in self.nodes() {
            if self.process(node).is_dying() {
                self.crash(node, TICK * u32::from(self.process(node).seed()[0] / 2))?;
            }
        }
        self.check_hosts()?;
        if let Some(message) = self.controllers.iter().find_map(|node| node.too_new.lock().take()) {
            return Err(Rule::OldAgentsGetNothingNew.broken(message));
        }
        self.follow_leader()?;
        self.check_api()
    }

    fn check_hosts(&mut self) -> Checked<()> {
        let activity = self.host_activity();
        if std::mem::replace(&mut self.checked.1, activity) != activity {
            self.check_routes()?;
            self.watch.check_hosts(&self.hosts)
        } else {
            Ok(())
        }
    }

    /// The API's answers change only with the store, or with a new controller.
    fn check_api(&mut self) -> Checked<()> {
        let activity = self.disk.lock().activity;
        self.audit_is_stale |=
            self.clients.take_answers()? | (std::mem::replace(&mut self.checked.0, activity) != activity);
        if !self.audit_is_stale {
            return Ok(());
        }
        let Some(client) = self.client() else { return Ok(()) };
        if !self.is_audited {
            self.audit_is_stale = false;
            return Ok(());
        }
        let mut audit = Audit::take(&client, &client.fixtures)?;
        audit.of_v1 = client.v1_load_balancers();
        self.clients.compare(&audit)?;
        self.watch.check_audit(&audit, &self.audit, &client, &self.clients, &self.hosts)?;
        (self.audit, self.audit_is_stale) = (audit, false);
        Ok(())
    }

    pub fn run_for(&mut self, time: Duration) -> Checked<()> {
        let end = elapsed() + time;
        self.run_until(|_| elapsed() >= end)
    }

    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) -> Checked<()> {
        let limit = elapsed() + STEP_LIMIT;
        while !done(self) {
            Rule::Converges.holds(elapsed() < limit, || "the controller has stopped answering".into())?;
            self.tick()?;
        }
        Ok(())
    }
}
