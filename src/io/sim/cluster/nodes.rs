//! What runs on each turmoil host: the production loops, joined to simulated leaves.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use crate::io::sim::situations::reach;
use futures::future::{self, OptionFuture};
use futures::{SinkExt, StreamExt};
use lbaasd_core::agent::HostSize;
use lbaasd_core::lease::Candidate;
use lbaasd_core::model::*;
use lbaasd_core::plugin::Settings;
use lbaasd_core::plugin::TrafficPace;
use lbaasd_core::protocol::{PART_BYTES, Stamp, ToAgent, ToController};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, mpsc};
use turmoil::net::{TcpListener, TcpStream};

use super::api_client::ApiClient;
use crate::daemon::config::Config;
use crate::io::agent::{run_l2_agent, run_load_balancer_agent};
use crate::io::certificates::keep_certificates;
use crate::io::controller::Controller;
use crate::io::leadership::Leadership;
use crate::io::link::{AgentEnd, ControllerEnd, Dialer, Link, QUEUE};
use crate::io::lookups::follow_names;
use crate::io::remote::{Acceptor, Proof, RemoteDialer, Transport, first_to_answer};
use crate::io::sim::Shared;
use crate::io::sim::fakes::disk::{Disk, FaultyStore};
use crate::io::sim::fakes::internet::InternetClient;
use crate::io::sim::fakes::process::Process;
use crate::io::sim::fakes::socket::{Socket, Sockets};
use crate::io::sim::fakes::{Fabric, FakeDriver, FakeHost, FakeProber, LAN, LAN_BRIDGE};
use crate::io::sim::site::KEY;
use crate::io::sim::situations::{Situation, reach_if};

pub const CONTROLLERS: [&str; 3] = ["controller", "controller-2", "controller-3"];
const AGENT_PORT: u16 = 9877;
const TINY_PART: usize = 1_000;

#[derive(Clone)]
pub struct ControllerNode {
    pub process: Process,
    pub disk: Shared<Disk>,
    pub is_one_of_several: bool,
    pub is_on_lan: bool,
    /// It is there before its API client is.
    pub running: Shared<Option<Controller>>,
    pub client: Shared<Option<ApiClient>>,
    /// Breaks every link at once.
    pub reset_links: Arc<Notify>,
    pub orders_sent: Shared<u64>,
    /// A message that crossed a link whose protocol lacks it.
    pub too_new: Shared<Option<String>>,
    pub traffic_pace: TrafficPace,
    /// A setting, which is read at the start.
    pub internet: Shared<Option<InternetClient>>,
}

impl ControllerNode {
    pub async fn run(self) -> anyhow::Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, AGENT_PORT)).await?;
        let process = self.process.clone();
        let mut lease_loop = None;
        let store = || FaultyStore::new(self.disk.clone(), self.process.clone());
        let internet = self.internet.lock().clone();
        let has_internet = internet.is_some();
        let settings = || Settings {
            acme_directory: has_internet.then(|| "https://ca.example".into()),
            has_dns_servers: has_internet,
            traffic_pace: self.traffic_pace,
            ..Config::default().plugin(&KEY)
        };
        let (controller, controller_loop) = loop {
            if self.is_one_of_several {
                let candidate = Candidate::new(i64::from_le_bytes(process.seed().as_chunks().0[0]), None);
                let (leadership, running) = Leadership::start(store(), candidate, Arc::new(move || process.uptime()));
                lease_loop = Some(running);
                break Controller::stand_by(store(), settings(), self.process.seed(), self.process.clock(), leadership);
            }
            match Controller::start(store(), settings(), self.process.seed(), self.process.clock()).await {
                Ok(started) => break started,
                // As a service manager would.
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        };
        *self.running.lock() = Some(controller.clone());
        let sockets = Sockets::of(&self.process);
        let accept = async {
            while let Ok((stream, from)) = listener.accept().await {
                let admit =
                    self.clone().admit(controller.clone(), sockets.track(stream), PublicKey(from.ip().to_string()));
                tokio::spawn(tokio::time::timeout(Duration::from_secs(5), admit));
            }
            anyhow::Ok(())
        };
        // A debug build copies a future for each join around it, and this large one would fill a test's stack.
        let controller_loop = Box::pin(controller_loop.run());
        let loops = async { tokio::try_join!(controller_loop, self.serve_clients(&controller)) };
        let lease_loop = async { OptionFuture::from(lease_loop).await.transpose() };
        let internet_loops = async {
            let Some(client) = internet else { return Ok(()) };
            let names = follow_names(client.clone(), controller.clone(), self.process.clock());
            let certificates = keep_certificates(client, controller.clone(), self.process.clock());
            future::try_join(names, certificates).await.map(drop)
        };
        let loops = future::try_join3(loops, lease_loop, internet_loops);
        tokio::try_join!(self.process.govern(loops), accept).map(drop)
    }

    /// There is no TLS here, so a host's address stands in for its key.
    async fn admit(self, controller: Controller, mut stream: Socket, peer: PublicKey) {
        if self.is_one_of_several {
            // One byte stands in for the handshake, which only a leader that runs completes.
            if self.process.is_paused() {
                return future::pending().await;
            }
            if controller.snapshot().is_none() || stream.write_u8(0).await.is_err() {
                return;
            }
        }
        // Every other host's address is odd, and there most messages go in parts, between which any fault can strike.
        let part_bytes = if peer.0.ends_with(['1', '3', '5', '7', '9']) { TINY_PART } else { PART_BYTES };
        let reception = Acceptor { controller: controller.clone(), key: PublicKey(CONTROLLERS[0].into()), part_bytes };
        if let Ok(Some(link)) = reception.admit(stream, &peer, Some(&join_token())).await {
            let epoch = controller.snapshot().and_then(|snapshot| snapshot.records.get(Epoch::ID).copied());
            controller.accept(self.tapped(link, epoch.unwrap_or_default()), Some(peer)).await;
        }
    }

    async fn serve_clients(&self, controller: &Controller) -> anyhow::Result<()> {
        let (jobs, mut arriving) = mpsc::unbounded_channel();
        let client = loop {
            match ApiClient::furnish(controller, &self.process, jobs.clone(), self.is_on_lan).await {
                Ok(client) => break client,
                Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        };
        *self.client.lock() = Some(client.clone());
        while let Some(job) = arriving.recv().await {
            tokio::spawn(job.run(client.clone()));
        }
        Ok(())
    }

    /// Watches a link's messages for situations, and lets a fault break it.
    fn tapped(&self, link: ControllerEnd, epoch: Epoch) -> ControllerEnd {
        let tap = Shared::new(Tap { epoch, too_new: self.too_new.clone(), ..Tap::default() });
        let heard = tap.clone();
        let orders_sent = self.orders_sent.clone();
        let reset = self.reset_links.clone();
        let sink = link.sink.with(move |message: ToAgent| {
            *orders_sent.lock() += u64::from(matches!(message, ToAgent::Order(_)));
            tap.lock().sent(&message);
            future::ok::<_, io::Error>(message)
        });
        let stream = link.stream.inspect(move |message| message.iter().for_each(|message| heard.lock().heard(message)));
        Link {
            protocol: link.protocol,
            sink: Box::pin(sink),
            stream: Box::pin(stream.take_until(reset.notified_owned())),
        }
    }
}

#[derive(Default)]
struct Tap {
    /// The controller's, when the link was made.
    epoch: Epoch,
    agent_was_ahead: bool,
    protocol: ProtocolVersion,
    too_new: Shared<Option<String>>,
    last_orders: BTreeMap<LoadBalancerId, Stamp>,
}

impl Tap {
    fn check_age(&self, is_in_first_protocol: bool, message: &impl std::fmt::Debug) {
        reach_if(self.protocol == ProtocolVersion::V1, Situation::OldAgentServed);
        if self.protocol == ProtocolVersion::V1 && !is_in_first_protocol {
            *self.too_new.lock() = Some(format!("{message:?}"));
        }
    }

    fn sent(&mut self, message: &ToAgent) {
        use ToAgent::*;
        self.check_age(
            matches!(message, Welcome(..) | Refused(_) | Heartbeat | Wiring(_) | Ports(_))
                || matches!(message, Order(order) if order.sharing.is_none()),
            message,
        );
        match message {
            ToAgent::Order(order) => {
                tracing::debug!("order for {}: version {}", order.id, order.stamp.version);
                let last = self.last_orders.insert(order.id, order.stamp);
                let skips = |last: Stamp| order.stamp.version.generation > last.version.generation.next();
                reach_if(last.is_some_and(skips), Situation::ChangesFoldedIntoOneOrder);
            }
            ToAgent::SendInventory => reach(Situation::InventoryAskedFor),
            ToAgent::Welcome(..) => reach_if(self.agent_was_ahead, Situation::EpochRaisedForAgent),
            _ => {}
        }
    }

    fn heard(&mut self, message: &ToController) {
        use ToController::*;
        match message {
            ToController::Hello(hello) => {
                self.agent_was_ahead = hello.seen > self.epoch;
                self.protocol = hello.profile.protocol;
            }
            ToController::Report(report) => {
                reach_if(
                    self.last_orders.get(&report.id).is_some_and(|last| *last != report.stamp),
                    Situation::StaleReport,
                );
            }
            _ => {}
        }
        let is_old = matches!(
            message,
            Hello(_) | Heartbeat | Inventory(_) | Report(_) | Observed(..) | PortsUp(_) | PortStatus { .. }
        );
        self.check_age(is_old, message);
    }
}

fn join_token() -> SecretBytes {
    SecretBytes::new(KEY)
}

#[derive(Clone)]
pub struct AgentNode {
    pub index: usize,
    pub name: String,
    pub zone: &'static str,
    pub process: Process,
    pub host: Shared<FakeHost>,
    pub fabric: Fabric,
    pub controllers: &'static [&'static str],
    /// The newest that its agents speak.
    pub protocol: ProtocolVersion,
}

impl AgentNode {
    pub async fn run(self) -> anyhow::Result<()> {
        let host: HostName = self.name.parse().map_err(anyhow::Error::msg)?;
        let mut setup = Config::default().agent(host.clone(), self.process.clock());
        setup.host_size = HostSize { cores: 4, descriptors: 524_288 };
        setup.profile.availability_zone = Some(Name::builtin(self.zone));
        setup.profile.capabilities = [Capability::Nftables, Capability::Keepalived].map(|it| it.to_string()).into();
        if self.host.lock().bird.is_installed {
            setup.profile.capabilities.insert(Capability::Bird.to_string());
        }
        setup.profile.tunnel = Some(TunnelEnd::over_link([172, 16, 0, u8::try_from(self.index + 1)?].into(), 1500));
        if self.host.lock().lan_port.is_some() {
            setup.profile.bridge_mappings.insert(LAN.parse().map_err(anyhow::Error::msg)?, LAN_BRIDGE.into());
        }

        let (sender, events) = mpsc::channel(QUEUE);
        let (switch_sender, switch_events) = mpsc::channel(QUEUE);
        let driver = FakeDriver::new(self.fabric.clone(), self.index, self.process.clone(), sender, switch_sender);
        let dialer =
            RemoteDialer { line: TcpTransport(self.host.clone(), Sockets::of(&self.process), self.controllers), host };
        let dialer = SpeakingUpTo(self.protocol, dialer);
        let prober = |kind| FakeProber::new(self.fabric.clone(), self.index, kind);
        self.host.lock().address = setup.profile.address();
        self.host.lock().is_off = false;
        let mut own_setup = setup.clone();
        self.host.lock().shortage.inspect(|shortage| shortage.apply_to(&mut own_setup.profile));
        let agent =
            run_load_balancer_agent(own_setup, dialer.clone(), prober(AgentKind::LoadBalancer), driver.clone(), events);
        let l2_agent = run_l2_agent(setup, dialer, prober(AgentKind::L2), driver, switch_events);
        self.process.govern(async { tokio::try_join!(agent, l2_agent) }).await.map(drop)
    }
}

/// An agent of an earlier release, as far as its links show that.
#[derive(Clone)]
struct SpeakingUpTo<D>(ProtocolVersion, D);

impl<D: Dialer> Dialer for SpeakingUpTo<D> {
    async fn dial(&mut self) -> io::Result<AgentEnd> {
        let link = self.1.dial().await?;
        Ok(Link { protocol: link.protocol.min(self.0), ..link })
    }
}

#[derive(Clone)]
struct TcpTransport(Shared<FakeHost>, Sockets, &'static [&'static str]);

impl Transport for TcpTransport {
    type Stream = Socket;

    async fn connect(&mut self, _: &Proof) -> io::Result<Socket> {
        self.0.lock().connected = false;
        let connect = async |name: &'static str| {
            let mut stream = self.1.track(TcpStream::connect((name, AGENT_PORT)).await?);
            if self.2.len() > 1 {
                stream.read_u8().await?;
            }
            Ok(stream)
        };
        let stream = first_to_answer(self.2.iter().map(|name| (name.to_string(), connect(name))).collect()).await?;
        self.0.lock().connected = true;
        Ok(stream)
    }

    fn join_token(&self) -> io::Result<SecretBytes> {
        Ok(join_token())
    }

    fn controller_key(&self) -> Option<PublicKey> {
        self.0.lock().controller_key.clone()
    }

    fn keep_controller_key(&self, key: PublicKey) -> io::Result<()> {
        self.0.lock().controller_key = Some(key);
        Ok(())
    }
}
