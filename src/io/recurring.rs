//! The loop that drives a [`Recurring`] machine, and runs its tasks.

use std::collections::BTreeSet;
use std::time::Duration;

use lbaasd_core::machine::Machine;
use lbaasd_core::plugin::Snapshot;
use lbaasd_core::recurring::{OfProject, Recurring, RecurringEffect, RecurringInput};
use lbaasd_core::time::Timestamp;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::clock::Clock;
use super::controller::Controller;

/// A busy controller publishes far more often than it is worth looking.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// `run` does one task, and gives the pause that is to follow it. This returns only when a task panics.
pub async fn keep_doing<Task, Run>(
    mut controller: Controller,
    clock: Clock,
    at_once: usize,
    wanted: fn(&Snapshot, Timestamp) -> BTreeSet<Task>,
    run: impl Fn(Controller, Task) -> Run,
) -> anyhow::Result<()>
where
    Task: OfProject + Ord + Clone + Send + 'static,
    Run: Future<Output = Duration> + Send + 'static,
{
    let mut machine = Recurring::new(at_once);
    let mut tasks = JoinSet::new();
    loop {
        let now = clock.now();
        let wanted = controller.snapshot().map(|snapshot| wanted(&snapshot, now.wall));
        for effect in machine.handle(now, RecurringInput::Wanted(wanted)) {
            match effect {
                RecurringEffect::Start(task) => {
                    let running = run(controller.clone(), task.clone());
                    tasks.spawn(async move { RecurringInput::Ended { task, pause: running.await } });
                }
                RecurringEffect::StopAll => tasks.shutdown().await,
            }
        }
        tokio::select! {
            Some(ended) = tasks.join_next() => drop(machine.handle(clock.now(), ended?)),
            () = controller.changed() => {}
            () = clock.sleep_until(machine.deadline()) => {}
        }
        sleep(SHORTEST_PAUSE).await;
        while let Some(ended) = tasks.try_join_next() {
            machine.handle(clock.now(), ended?);
        }
    }
}
