//! What agents need from the machine that they run on.

use std::sync::Arc;
use std::time::Duration;

use lbaasd_core::agent::{Device, Event, Failure, Finding, Probe, ProbeResults, Step, Task, Work};
use lbaasd_core::l2::{HostLinks, SwitchEvent, SwitchTask};
use lbaasd_core::model::LoadBalancerId;
use lbaasd_core::protocol::{BgpSessions, Measurement, Order, Peerings, Round, RoundResult, Wiring};
use tokio::time::timeout;

/// A task that takes longer is dropped, and counts as failed.
const TASK_TIMEOUT: Duration = Duration::from_secs(10);
/// A proxy that is busy loading its configuration gets that time again, this often at the most.
const MOST_EXTENSIONS: u32 = 59;

/// Runs load balancers. Any call may be dropped half way, and calls for one load balancer never
/// overlap. A driver reports exits and changes of health on the channel that it was made with.
pub trait DeviceDriver: Send + Sync + 'static {
    /// The orders on this host's disk. One that cannot be read is `None`.
    fn saved_orders(&self) -> impl Future<Output = anyhow::Result<Vec<(LoadBalancerId, Option<Order>)>>> + Send;

    /// Also starts watching a proxy that it finds running.
    fn inspect(&self, id: LoadBalancerId) -> impl Future<Output = anyhow::Result<Device>> + Send;

    fn measure(&self, id: LoadBalancerId) -> impl Future<Output = anyhow::Result<Measurement>> + Send;

    /// While a step is starting a proxy, a number that changes as long as that gets on. It may be asked at any time.
    fn start_progress(&self, id: LoadBalancerId) -> Option<u64>;

    /// The one call that may overlap with others for its load balancer.
    fn probe(&self, id: LoadBalancerId, probe: &Probe) -> impl Future<Output = anyhow::Result<ProbeResults>> + Send;

    /// Whether the host's disk says that it has BGP peers.
    fn has_peers(&self) -> bool;

    /// Carries out [`Task::Peer`]. A BIRD that does not work shows in the sessions.
    fn peer(&self, peerings: Option<Peerings>) -> impl Future<Output = BgpSessions> + Send;

    /// A configuration that the proxy refuses is a [`Failure::Rejected`] inside the error.
    fn apply(&self, id: LoadBalancerId, step: &Step) -> impl Future<Output = anyhow::Result<()>> + Send;
}

/// Wires ports. It reports [`SwitchEvent::LinkChanged`] on the channel that it was made with.
pub trait Switch: Send + Sync + 'static {
    /// What the last [`SwitchTask::Remember`] kept, if that can still be read and is not [marked](SwitchTask::MarkOutdated).
    fn remembered(&self) -> Option<Wiring>;

    /// Calls overlap, but never for one [target](SwitchTask::target).
    /// Returns the task's [subject](SwitchTask::subject) as it then stands.
    fn run(&self, task: &SwitchTask) -> impl Future<Output = anyhow::Result<HostLinks>> + Send;
}

/// Probes other hosts, for an agent that is their witness.
pub trait Prober: Send + 'static {
    /// Collects the answers to the round before, and sends this one. It waits for nothing.
    fn run(&mut self, round: Round) -> impl Future<Output = RoundResult> + Send;
}

pub async fn run_device_task(driver: Arc<impl DeviceDriver>, task: Task) -> Event {
    match task {
        Task::Work(id, work) => run_work(&*driver, id, work).await,
        Task::Peer(peerings) => Event::Peered(timeout(TASK_TIMEOUT, driver.peer(peerings)).await.ok()),
        Task::Probe(id, probe) => {
            let results = within_time(driver.probe(id, &probe)).await;
            let results = results
                .inspect_err(|error| tracing::warn!(load_balancer = %id, "could not check the members: {error:#}"));
            Event::Probed(id, probe.id, results.unwrap_or_default())
        }
    }
}

async fn run_work(driver: &impl DeviceDriver, id: LoadBalancerId, work: Work) -> Event {
    let result = while_progressing(|| driver.start_progress(id), async {
        Ok(match &work {
            // Unboxed, these two would make each reading's task many times as large.
            Work::Inspect => Finding::Device(Box::pin(driver.inspect(id)).await?),
            Work::Step(step) => Box::pin(driver.apply(id, step)).await.map(|()| Finding::Stepped)?,
            Work::Measure => Finding::Measurement(driver.measure(id).await?),
        })
    });
    let result =
        result.await.map_err(|error| error.downcast().unwrap_or_else(|error| Failure::Other(format!("{error:#}"))));
    match (&work, &result) {
        (Work::Step(_), Ok(_)) => tracing::debug!(load_balancer = %id, "done: {work}"),
        (_, Ok(_)) => {}
        // A reload follows.
        (Work::Step(Step::UpdateAtRuntime(..)), Err(failure)) => {
            tracing::debug!(load_balancer = %id, "could not {work}: {failure}")
        }
        (_, Err(failure)) => tracing::warn!(load_balancer = %id, "could not {work}: {failure}"),
    }
    Event::Finished(id, result)
}

pub async fn run_switch_task(switch: Arc<impl Switch>, task: SwitchTask) -> SwitchEvent {
    let result = within_time(switch.run(&task)).await.map_err(|error| format!("{error:#}"));
    match (&task, &result) {
        (SwitchTask::Survey | SwitchTask::Look(_) | SwitchTask::Remember(_) | SwitchTask::MarkOutdated(_), Ok(_)) => {}
        (_, Ok(_)) => tracing::debug!("done: {task}"),
        (_, Err(error)) => tracing::warn!("could not {task}: {error}"),
    }
    SwitchEvent::Finished(task.target(), result)
}

async fn within_time<T>(task: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    while_progressing(|| None, task).await
}

async fn while_progressing<T>(
    progress: impl Fn() -> Option<u64>,
    task: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let mut task = std::pin::pin!(task);
    let mut last_progress = None;
    let mut waited = Duration::ZERO;
    for _ in 0..=MOST_EXTENSIONS {
        if let Ok(result) = timeout(TASK_TIMEOUT, &mut task).await {
            return result;
        }
        waited += TASK_TIMEOUT;
        let latest = progress();
        if latest == last_progress {
            break;
        }
        last_progress = latest;
    }
    anyhow::bail!("no result within {} s", waited.as_secs())
}
