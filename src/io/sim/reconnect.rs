//! Very many hosts, with the production loops, lose their links and all call again at once.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, ensure};
use futures::{SinkExt, StreamExt, future};
use lbaasd_core::model::LoadBalancer;
use lbaasd_core::plugin::{Action, Command};
use lbaasd_core::testing::request;
use lbaasd_core::to_json;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::Shared;
use super::fake_hosts::numbered_host;
use super::fakes::disk::{Disk, FaultyStore};
use super::fakes::process::{Process, Rates};
use super::fakes::{Fabric, FakeDriver, NoProber};
use crate::daemon::config::Config;
use crate::io::agent::{run_l2_agent, run_load_balancer_agent};
use crate::io::controller::Controller;
use crate::io::link::{AgentEnd, Dialer, Link};
use crate::io::real::link::channel::ChannelDialer;

const LOAD_BALANCERS_EACH: usize = 5;
const ON_EACH_NETWORK: usize = 20;
/// One load balancer in this many is changed while the links are down.
const CHANGED_SHARE: usize = 50;
const OUTAGE: Duration = Duration::from_secs(1);
const LIMIT: Duration = Duration::from_secs(120);
/// The length that comes before each message.
const FRAMING: usize = 4;

/// How many messages of each kind, and their bytes.
type Counts = BTreeMap<String, (usize, usize)>;

pub struct Storm {
    pub load_balancers: usize,
    pub changed: usize,
    pub simulated: Duration,
    pub counts: Counts,
}

/// Fails if it takes more than one order for each change to converge.
pub fn reconnect(hosts: u16) -> anyhow::Result<Storm> {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?.block_on(run(hosts))
}

async fn run(hosts: u16) -> anyhow::Result<Storm> {
    let config = Config::default();
    let process = Process::new(0, Rates::default());
    let store = FaultyStore::new(Shared::new(Disk::new()?), process.clone());
    let (controller, controller_loop) =
        Controller::start(store, config.plugin(&[]), process.seed(), process.clock()).await?;
    tokio::spawn(controller_loop.run());
    let is_up = watch::Sender::new(true);
    let counts = Shared::<Counts>::default();
    let dialer =
        CountingDialer { inner: ChannelDialer(controller.clone()), is_up: is_up.subscribe(), counts: counts.clone() };
    for index in 0..hosts {
        let setup = numbered_host(&config, index, process.clock())?;
        let (sender, events) = mpsc::channel(64);
        let (switch_sender, switch_events) = mpsc::channel(64);
        let driver = FakeDriver::new(Fabric(vec![Shared::default()]), 0, process.clone(), sender, switch_sender);
        tokio::spawn(run_load_balancer_agent(setup.clone(), dialer.clone(), NoProber, driver.clone(), events));
        tokio::spawn(run_l2_agent(setup, dialer.clone(), NoProber, driver, switch_events));
    }
    let count = |kind: &str| counts.lock().get(kind).map_or(0, |(messages, _)| *messages);
    let converge = async || {
        let started = Instant::now();
        let is_applied = || controller.snapshot().is_some_and(|it| !it.records.all().any(LoadBalancer::is_pending));
        while count("inventory").min(count("wiring")) < hosts.into() || !is_applied() {
            ensure!(started.elapsed() < LIMIT, "no convergence within {LIMIT:?}");
            sleep(Duration::from_millis(20)).await;
        }
        Ok(started.elapsed())
    };
    converge().await?;

    let execute = async |action: Action| anyhow::Ok(controller.commit(Command::internal(action)).await?.id);
    let load_balancers = usize::from(hosts) * LOAD_BALANCERS_EACH;
    for first in (0..load_balancers).step_by(ON_EACH_NETWORK) {
        let network = execute(Action::CreateNetwork(request(json!({})))).await?;
        let subnet =
            execute(Action::CreateSubnet(request(json!({ "network_id": network, "cidr": "10.0.0.0/24" })))).await?;
        let members: Vec<Value> =
            (1..=10).map(|port| json!({ "address": "192.0.2.1", "protocol_port": port })).collect();
        let pool = json!({ "name": "pool", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "members": members });
        let tree = json!({ "vip_subnet_id": subnet, "listeners": [{ "protocol": "HTTP", "protocol_port": 80, "default_pool": pool }] });
        let create = |_| execute(Action::CreateLoadBalancer(request(tree.clone())));
        future::try_join_all((first..load_balancers).take(ON_EACH_NETWORK).map(create)).await?;
    }
    converge().await?;

    is_up.send_replace(false);
    sleep(OUTAGE).await;
    let snapshot = controller.snapshot().context("the store is not loaded")?;
    let rename = |it: &LoadBalancer| execute(Action::UpdateLoadBalancer(it.id, request(json!({ "name": "changed" }))));
    let changed = future::try_join_all(snapshot.records.all().step_by(CHANGED_SHARE).map(rename)).await?.len();
    counts.lock().clear();
    is_up.send_replace(true);
    let simulated = converge().await?;
    ensure!(count("order") == changed, "{changed} changes took {} orders", count("order"));
    Ok(Storm { load_balancers, changed, simulated, counts: counts.lock().clone() })
}

#[derive(Clone)]
struct CountingDialer {
    inner: ChannelDialer,
    is_up: watch::Receiver<bool>,
    counts: Shared<Counts>,
}

impl Dialer for CountingDialer {
    async fn dial(&mut self) -> io::Result<AgentEnd> {
        self.is_up.wait_for(|is_up| *is_up).await.map(drop).map_err(io::Error::other)?;
        let link = self.inner.dial().await?;
        let mut is_up = self.is_up.clone();
        let sent = self.counts.clone();
        let heard = self.counts.clone();
        let sink = link.sink.with(move |message| {
            note(&sent, &message);
            future::ok(message)
        });
        let stream = link.stream.inspect(move |message| message.iter().for_each(|message| note(&heard, message)));
        let cut = async move { drop(is_up.wait_for(|is_up| !is_up).await) };
        Ok(Link { protocol: link.protocol, sink: Box::pin(sink), stream: Box::pin(stream.take_until(cut)) })
    }
}

fn note(counts: &Shared<Counts>, message: &impl Serialize) {
    let json = to_json(message);
    let mut counts = counts.lock();
    let (messages, bytes) = counts.entry(json.split('"').nth(1).unwrap_or_default().into()).or_default();
    (*messages, *bytes) = (*messages + 1, *bytes + FRAMING + json.len());
}

impl fmt::Display for Storm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { load_balancers, changed, simulated, counts } = self;
        writeln!(
            f,
            "{load_balancers} load balancers, {changed} of them changed meanwhile, converged in {simulated:.1?} of simulated time"
        )?;
        let total = counts.values().fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
        let mut rows = counts.iter().map(|(kind, count)| (kind.as_str(), *count)).chain([("in all", total)]);
        rows.try_for_each(|(kind, (messages, bytes))| writeln!(f, "  {kind:12} {messages:8} messages {bytes:12} bytes"))
    }
}
