//! The real service with hosts that apply every order at once, for measuring the controller alone at any size.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use lbaasd_core::machine::Machine;
use lbaasd_core::model::{AgentKind, AgentProfile, Epoch, HostName, LoadBalancerId, TunnelEnd};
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
        for (setup, kind) in setups.iter().flat_map(|setup| [(setup, AgentKind::LoadBalancer), (setup, AgentKind::L2)])
        {
            loops.spawn(obey(setup.clone(), kind, Held::default(), controller.clone()));
        }
    })
    .await
}

pub(super) type Held = Shared<BTreeMap<LoadBalancerId, InventoryEntry>>;

pub(super) async fn obey(setup: AgentSetup, kind: AgentKind, held: Held, controller: Controller) -> anyhow::Result<()> {
    let uplink = Uplink::new(AgentProfile { kind, ..setup.profile.clone() }, setup.timing, Epoch::default());
    agent::run(
        Obedient { kind, uplink, held },
        &setup,
        ChannelDialer(controller),
        NoProber,
        mpsc::channel(1).1,
        async |()| {},
    )
    .await
}

pub(super) fn numbered_host(config: &Config, index: u16, clock: Clock) -> anyhow::Result<AgentSetup> {
    let host: HostName = super::site::host_name(index.into()).parse().map_err(anyhow::Error::msg)?;
    let mut setup = config.agent(host, clock);
    let [high, low] = index.to_be_bytes();
    setup.profile.tunnel = Some(TunnelEnd::over_link(Ipv4Addr::new(172, 16, high, low).into(), 1500));
    setup.profile.ports_per_network = Some(PORTS_ON_A_BRIDGE);
    Ok(setup)
}

struct Obedient {
    kind: AgentKind,
    uplink: Uplink,
    held: Held,
}

impl Machine for Obedient {
    type Input = AgentInput<()>;
    type Effect = AgentEffect<()>;

    fn handle(&mut self, now: Now, input: Self::Input) -> Vec<Self::Effect> {
        let mut effects = Vec::new();
        let message = match self.uplink.handle(now.uptime, input, &mut effects) {
            Some(UplinkEvent::Sync) if self.kind == AgentKind::L2 => ToController::PortsUp(Default::default()),
            Some(UplinkEvent::Sync) => ToController::Inventory(self.held.lock().values().cloned().collect()),
            Some(UplinkEvent::Obey(ToAgent::Order(order))) => {
                let outcome = if order.spec.is_some() { Outcome::Applied(Vec::new()) } else { Outcome::Removed };
                let report = Report { id: order.id, stamp: order.stamp, outcome };
                self.held.lock().remove(&order.id);
                let inventory_entry = |spec: &Spec| InventoryEntry {
                    report: report.clone(),
                    ports: spec.held(),
                    observation: Observation::default(),
                };
                self.held.lock().extend(order.spec.iter().map(|spec| (order.id, inventory_entry(spec))));
                ToController::Report(report)
            }
            _ => return effects,
        };
        self.uplink.send(message, &mut effects);
        effects
    }

    fn deadline(&self) -> Option<Uptime> {
        self.uplink.deadline()
    }
}
