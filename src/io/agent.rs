//! The loop that both agents run in.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use lbaasd_core::agent::{Event, HostSize, LoadBalancerAgent};
use lbaasd_core::l2::{L2Agent, SwitchEvent};
use lbaasd_core::machine::Machine;
use lbaasd_core::model::{AgentKind, AgentProfile, ProtocolVersion};
use lbaasd_core::protocol::{AgentEffect, AgentInput, AgentTiming, ToAgent, ToController};
use lbaasd_core::time::Backoff;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::clock::Clock;
use super::host::{DeviceDriver, Prober, Switch, run_device_task, run_switch_task};
use super::link::{Dialer, QUEUE};

#[derive(Clone)]
pub struct AgentSetup {
    /// The load-balancer agent's. The L2 agent's is the same, without what only that one has.
    pub profile: AgentProfile,
    pub timing: AgentTiming,
    /// How long the controller may be silent before the link is made anew.
    pub patience: Duration,
    pub clock: Clock,
    pub host_size: HostSize,
}

/// Returns only when the host's saved orders cannot be listed, or a task panics.
pub async fn run_load_balancer_agent(
    setup: AgentSetup,
    dialer: impl Dialer,
    prober: impl Prober,
    driver: impl DeviceDriver,
    events: mpsc::Receiver<Event>,
) -> anyhow::Result<()> {
    let profile = setup.profile.clone();
    let saved = driver.saved_orders().await?;
    let mut machine = LoadBalancerAgent::start(profile, setup.timing, setup.host_size, saved, setup.clock.now());
    if driver.has_peers() {
        machine.resume_peering(setup.clock.now());
    }
    let span = tracing::info_span!("agent", host = %setup.profile.host);
    let driver = Arc::new(driver);
    run(machine, &setup, dialer, prober, events, |task| run_device_task(driver.clone(), task)).instrument(span).await
}

pub async fn run_l2_agent(
    setup: AgentSetup,
    dialer: impl Dialer,
    prober: impl Prober,
    switch: impl Switch,
    events: mpsc::Receiver<SwitchEvent>,
) -> anyhow::Result<()> {
    let profile =
        AgentProfile { kind: AgentKind::L2, capacity: None, drivers: Default::default(), ..setup.profile.clone() };
    let machine = L2Agent::start(profile, setup.timing, switch.remembered(), setup.clock.now());
    let span = tracing::info_span!("l2", host = %setup.profile.host);
    let switch = Arc::new(switch);
    run(machine, &setup, dialer, prober, events, |task| run_switch_task(switch.clone(), task)).instrument(span).await
}

enum LinkEvent {
    Up(mpsc::Sender<ToController>, ProtocolVersion),
    Message(ToAgent),
    Down,
}

pub(super) async fn run<Event: Send + 'static, Task, Running: Future<Output = Event> + Send + 'static>(
    mut machine: impl Machine<Input = AgentInput<Event>, Effect = AgentEffect<Task>>,
    setup: &AgentSetup,
    dialer: impl Dialer,
    prober: impl Prober,
    mut events: mpsc::Receiver<Event>,
    start: impl Fn(Task) -> Running,
) -> anyhow::Result<()> {
    let (link_sender, mut link_events) = mpsc::channel(QUEUE);
    let mut connection = JoinSet::new();
    connection.spawn(stay_connected(dialer, link_sender, setup.patience).in_current_span());
    let mut outgoing: Option<mpsc::Sender<ToController>> = None;
    let mut tasks = JoinSet::new();
    let prober = Arc::new(Mutex::new(prober));
    loop {
        let input = tokio::select! {
            Some(done) = tasks.join_next() => done?,
            Some(event) = events.recv() => AgentInput::Host(event),
            () = setup.clock.sleep_until(machine.deadline()) => AgentInput::Tick,
            Some(event) = link_events.recv() => match event {
                LinkEvent::Up(sender, protocol) => {
                    outgoing = Some(sender);
                    AgentInput::Connected(protocol)
                }
                LinkEvent::Message(message) => {
                    if let ToAgent::Refused(reason) = &message {
                        tracing::error!("the controller refused this agent: {reason}");
                    }
                    AgentInput::Message(message)
                }
                LinkEvent::Down => AgentInput::Disconnected,
            },
        };
        for effect in machine.handle(setup.clock.now(), input) {
            match effect {
                AgentEffect::Run(task) => drop(tasks.spawn(start(task).map(AgentInput::Host).in_current_span())),
                AgentEffect::Probe(round) => {
                    let prober = prober.clone();
                    tasks.spawn(
                        async move { AgentInput::Probed(prober.lock().await.run(round).await) }.in_current_span(),
                    );
                }
                // A link never skips a message. If one does not fit, the link ends.
                AgentEffect::Send(message) => outgoing = outgoing.filter(|sender| sender.try_send(message).is_ok()),
            }
        }
    }
}

async fn stay_connected(mut dialer: impl Dialer, events: mpsc::Sender<LinkEvent>, patience: Duration) -> Option<()> {
    let mut backoff = Backoff::default();
    let mut last_complaint = None;
    loop {
        match timeout(patience, dialer.dial()).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Err(error) if last_complaint.replace(error.to_string()) == Some(error.to_string()) => {}
            Err(error) => tracing::warn!("no link to the controller: {error}"),
            Ok(link) => {
                last_complaint = None;
                let (sender, outgoing) = mpsc::channel(QUEUE);
                events.send(LinkEvent::Up(sender, link.protocol)).await.ok()?;
                let connected = tokio::time::Instant::now();
                let reason = link.pump(outgoing, |message| (&events, LinkEvent::Message(message)), patience).await;
                if reason.kind() == std::io::ErrorKind::InvalidData {
                    tracing::warn!("lost the link to the controller: {reason}");
                } else {
                    tracing::info!("lost the link to the controller: {reason}");
                }
                events.send(LinkEvent::Down).await.ok()?;
                if connected.elapsed() > patience {
                    backoff.reset();
                }
            }
        }
        // Short enough to be back before the controller gives this host up.
        sleep(backoff.next_pause().min(patience / 4)).await;
    }
}
