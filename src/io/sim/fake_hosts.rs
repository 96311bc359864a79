//! The real service with hosts that apply every order at once and report traffic, for measuring the controller alone at any size.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use lbaasd_core::agent::{MEASURE_EVERY, WaitingObservations};
use lbaasd_core::machine::Machine;
use lbaasd_core::model::*;
use lbaasd_core::protocol::*;
use lbaasd_core::time::{Now, Uptime};
use tokio::sync::mpsc;

use super::Shared;
use super::fakes::NoProber;
use crate::daemon::config::Config;
use crate::daemon::serve_beside;
use crate::io::agent::{self, AgentSetup};
use crate::io::clock::Clock;
use crate::io::controller::Controller;
use crate::io::real::host::ceilings::PORTS_ON_A_BRIDGE;
use crate::io::real::link::channel::ChannelDialer;

/// The whole process: it logs to standard error, and serves until it is told to stop.
pub fn run_with_fake_hosts(hosts: u16, state_dir: Option<&str>, listen: Option<&str>) -> anyhow::Result<()> {
    let config = Config::load(None, &[("state_dir", state_dir), ("listen", listen)])?;
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
    tokio::runtime::Runtime::new()?.block_on(serve_with_fake_hosts(config, hosts))
}

pub async fn serve_with_fake_hosts(config: Config, hosts: u16) -> anyhow::Result<()> {
    let setups =
        (0..hosts).map(|index| numbered_host(&config, index, Clock::system())).collect::<anyhow::Result<Vec<_>>>()?;
    serve_beside(config, false, |controller, loops| {
        for (index, setup) in (0..).zip(&setups) {
            // Real hosts do not read their counters at the same moment.
            let traffic_at = setup.clock.now().uptime + MEASURE_EVERY * index / u32::from(hosts);
            let held = Held::default();
            loops.spawn(run(setup.clone(), AgentKind::LoadBalancer, held, Some(traffic_at), controller.clone()));
            loops.spawn(obey(setup.clone(), AgentKind::L2, Held::default(), controller.clone()));
        }
    })
    .await
}

pub(super) type Held = Shared<BTreeMap<LoadBalancerId, FakeCopy>>;

pub(super) async fn obey(setup: AgentSetup, kind: AgentKind, held: Held, controller: Controller) -> anyhow::Result<()> {
    run(setup, kind, held, None, controller).await
}

/// From `traffic_at` on, every load balancer has new counters at each reading.
async fn run(
    setup: AgentSetup,
    kind: AgentKind,
    held: Held,
    traffic_at: Option<Uptime>,
    controller: Controller,
) -> anyhow::Result<()> {
    let uplink = Uplink::new(AgentProfile { kind, ..setup.profile.clone() }, setup.timing, Epoch::default());
    let machine = Obedient { kind, uplink, held, traffic_at, observations: WaitingObservations::default() };
    agent::run(machine, &setup, ChannelDialer(controller), NoProber, mpsc::channel(1).1, async |()| {}).await
}

pub(super) fn numbered_host(config: &Config, index: u16, clock: Clock) -> anyhow::Result<AgentSetup> {
    let host: HostName = super::site::host_name(index.into()).parse().map_err(anyhow::Error::msg)?;
    let mut setup = config.agent(host, clock);
    let [high, low] = index.to_be_bytes();
    setup.profile.tunnel = Some(TunnelEnd::over_link(Ipv4Addr::new(172, 16, high, low).into(), 1500));
    setup.profile.ports_per_network = Some(PORTS_ON_A_BRIDGE);
    Ok(setup)
}

/// No more than its host has to report, since a benchmark counts this memory as the controller's.
pub(super) struct FakeCopy {
    stamp: Stamp,
    pub ports: Box<[HeldPort]>,
    listeners: Box<[ListenerId]>,
    members: Box<[MemberId]>,
}

impl FakeCopy {
    fn new(stamp: Stamp, spec: &Spec) -> Self {
        Self {
            stamp,
            ports: spec.held().into(),
            listeners: spec.proxy.listeners.keys().copied().collect(),
            members: spec.proxy.pools.values().flat_map(|pool| pool.members.keys()).copied().collect(),
        }
    }

    /// Each member has answered ten requests a second since the host started.
    fn observation(&self, Uptime(uptime): Uptime) -> Observation {
        let counters = |requests: u64, latencies| Counters {
            bytes_in: requests * 400,
            bytes_out: requests * 9_000,
            total_connections: requests / 10 + 1,
            outcomes: Outcomes { responses: [0, requests, requests / 9, requests / 50, 0], ..Outcomes::default() },
            latencies,
            ..Counters::default()
        };
        let of_a_listener = |time: Duration| {
            let requests = time.as_secs() * 10 * self.members.len() as u64;
            let mut latencies = Latencies::default();
            for milliseconds in [3, 8, 20, 70] {
                latencies.count_in(milliseconds, requests / 4);
            }
            counters(requests, latencies)
        };
        let mut measurement = Measurement::default();
        for listener in &self.listeners {
            measurement.listeners.add(ProcessKey(1), *listener, of_a_listener(uptime), 20);
        }
        for member in &self.members {
            measurement.members.add(ProcessKey(1), *member, counters(uptime.as_secs() * 10, Latencies::default()), 2);
            measurement.member_milliseconds.insert(*member, 25);
        }
        let recent: BTreeMap<_, _> = self.listeners.iter().map(|id| (*id, of_a_listener(ERROR_WINDOW))).collect();
        let recent_traffic = Some(RecentTraffic { span: ERROR_WINDOW, listeners: (&recent).into() });
        Observation { measurement, recent_traffic, ..Observation::default() }
    }
}

struct Obedient {
    kind: AgentKind,
    uplink: Uplink,
    held: Held,
    /// When it next reads its counters.
    traffic_at: Option<Uptime>,
    observations: WaitingObservations,
}

impl Obedient {
    fn inventory(&self) -> ToController {
        let entry = |(id, copy): (&LoadBalancerId, &FakeCopy)| InventoryEntry {
            report: Report::new(*id, copy.stamp, Outcome::Applied(Vec::new())),
            ports: copy.ports.to_vec(),
            observation: Observation::default(),
        };
        ToController::Inventory(self.held.lock().iter().map(entry).collect())
    }

    fn apply(&self, order: &Order) -> ToController {
        let outcome = if order.spec.is_some() { Outcome::Applied(Vec::new()) } else { Outcome::Removed };
        self.held.lock().remove(&order.id);
        self.held.lock().extend(order.spec.iter().map(|spec| (order.id, FakeCopy::new(order.stamp, spec))));
        ToController::Report(Report::new(order.id, order.stamp, outcome))
    }
}

impl Machine for Obedient {
    type Input = AgentInput<()>;
    type Effect = AgentEffect<()>;

    fn handle(&mut self, now: Now, input: Self::Input) -> Vec<Self::Effect> {
        let mut effects = Vec::new();
        let is_new_link = matches!(input, AgentInput::Message(ToAgent::Welcome(..)));
        let message = match self.uplink.handle(now.uptime, input, &mut effects) {
            Some(UplinkEvent::Sync) if self.kind == AgentKind::L2 => Some(ToController::PortsUp(Default::default())),
            Some(UplinkEvent::Sync) if is_new_link => Some(self.inventory()),
            Some(UplinkEvent::Sync) => {
                Some(ToController::InventoryDigest(Digest::of_inventory(self.held.lock().values().map(|it| it.stamp))))
            }
            Some(UplinkEvent::Obey(ToAgent::SendInventory)) => Some(self.inventory()),
            Some(UplinkEvent::Obey(ToAgent::Order(order))) => Some(self.apply(&order)),
            Some(UplinkEvent::Obey(ToAgent::Credit(credit))) => {
                self.observations.set_credit(credit);
                None
            }
            _ => None,
        };
        if let Some(message) = message {
            self.uplink.send(message, &mut effects);
        }
        let held = self.held.lock();
        if let Some(at) = self.traffic_at.as_mut().filter(|at| **at <= now.uptime) {
            *at = now.uptime + MEASURE_EVERY;
            held.keys().for_each(|id| self.observations.add(*id));
        }
        while let Some(id) = self.observations.take_next() {
            if let Some(copy) = held.get(&id) {
                self.uplink.send(ToController::Observed(id, copy.observation(now.uptime)), &mut effects);
            }
        }
        effects
    }

    fn deadline(&self) -> Option<Uptime> {
        self.uplink.deadline().into_iter().chain(self.traffic_at).min()
    }
}
