//! The loop that drives the [`Reconciler`], and carries out its tasks.

use std::sync::Arc;
use std::time::Duration;

use lbaasd_core::cloud::{CloudEvent, CloudTask, Reconciler, ReconcilerEffect, ReconcilerInput};
use lbaasd_core::machine::Machine;
use lbaasd_core::model::{Claim, LoadBalancerId};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Cloud, tell};
use crate::io::controller::Controller;

/// A busy controller publishes far more often than it is worth looking.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// Returns only when one of its tasks panics.
pub async fn keep_claims(cloud: Arc<Cloud>, controller: Controller) -> anyhow::Result<()> {
    tokio::select! {
        biased;
        result = reconcile(cloud.clone(), controller.clone()) => result,
        never = cloud.watch_new_bindings(controller.clone()) => match never {},
        never = cloud.make_rounds(controller) => match never {},
    }
}

async fn reconcile(cloud: Arc<Cloud>, mut controller: Controller) -> anyhow::Result<()> {
    let mut reconciler = Reconciler::start(cloud.clock.now());
    let mut tasks = JoinSet::new();
    loop {
        let records = controller.snapshot().map(|snapshot| Box::new(snapshot.records.clone()));
        for effect in reconciler.handle(cloud.clock.now(), ReconcilerInput::Records(records)) {
            match effect {
                ReconcilerEffect::Start { task, is_retry } => {
                    let cloud = cloud.clone();
                    let controller = controller.clone();
                    tasks.spawn(async move {
                        let succeeded = cloud.run_task(&controller, task, is_retry).await;
                        ReconcilerInput::Ended { task, succeeded }
                    });
                }
                ReconcilerEffect::StopAll => tasks.shutdown().await,
            }
        }
        tokio::select! {
            biased;
            Some(ended) = tasks.join_next() => drop(reconciler.handle(cloud.clock.now(), ended?)),
            () = controller.changed() => sleep(SHORTEST_PAUSE).await,
            () = cloud.clock.sleep_until(reconciler.deadline()) => {}
        }
    }
}

impl Cloud {
    /// Returns whether it is done, and the controller knows.
    async fn run_task(&self, controller: &Controller, task: CloudTask, is_retry: bool) -> bool {
        match task {
            CloudTask::Align(id) => self.align_and_report(controller, id, is_retry).await,
            CloudTask::Refresh(id) => match self.refresh(id).await {
                Ok(facts) => tell(controller, CloudEvent::Refreshed(facts)).await.is_ok(),
                Err(_) => false,
            },
        }
    }

    async fn align_and_report(&self, controller: &Controller, load_balancer: LoadBalancerId, is_retry: bool) -> bool {
        let claim = controller.snapshot().and_then(|it| it.records.get(Claim::id_for(load_balancer)).cloned());
        let Some(claim) = claim else { return true };
        let confirmed =
            |is_tidy| CloudEvent::Confirmed { load_balancer, version: claim.version, in_doubt: is_retry, is_tidy };
        let (event, error) = match self.align(&claim).await {
            Ok(Ok(())) if !claim.is_due() && !is_retry => return true,
            Ok(Ok(())) => return tell(controller, confirmed(true)).await.is_ok(),
            Ok(Err(error)) => (confirmed(false), error),
            Err(error) => (CloudEvent::Failed(load_balancer, error.to_string()), error),
        };
        if !is_retry {
            tracing::warn!(%load_balancer, "{error}");
        }
        drop(tell(controller, event).await);
        false
    }
}
