//! The loop that brings Neutron into line with the claims that are due, and now and then with all.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use lbaasd_core::cloud::News;
use lbaasd_core::model::{Claim, Key, LoadBalancerId, Network, NetworkId};
use lbaasd_core::time::Backoff;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Cloud, tell};
use crate::io::controller::Controller;

const AT_ONCE: usize = 8;
/// For what others have changed in Neutron: a network's MTU or routes, a port's binding or groups.
const AUDIT_EVERY: Duration = Duration::from_secs(300);
/// A busy controller publishes far more often than it is worth looking.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Chore {
    Align(LoadBalancerId),
    Refresh(NetworkId),
}

/// Returns only when one of its tasks panics.
pub async fn keep_claims(cloud: Arc<Cloud>, mut controller: Controller) -> anyhow::Result<()> {
    let (mut tasks, mut running) = (JoinSet::new(), BTreeSet::new());
    let mut failing: BTreeMap<Chore, (Backoff, Instant)> = BTreeMap::new();
    let (mut audit, mut audited, mut audit_at) = (VecDeque::new(), None, Instant::now() + AUDIT_EVERY);
    loop {
        if let Some(snapshot) = controller.snapshot() {
            let (records, now) = (&snapshot.records, Instant::now());
            if audit.is_empty() && audit_at <= now {
                audit.extend(records.all::<Network>().map(|network| Chore::Refresh(network.id)));
                audit.extend(records.all::<Claim>().map(|claim| Chore::Align(claim.load_balancer)));
                audit_at = now + AUDIT_EVERY;
            }
            failing.retain(|chore, _| matches!(chore, Chore::Align(id) if records.get(Claim::id_for(*id)).is_some()));
            let due = records.by_key::<Claim>(Key::Due).map(|claim| Chore::Align(claim.load_balancer));
            let mut next: Vec<Chore> = due
                .filter(|chore| !running.contains(chore) && failing.get(chore).is_none_or(|(_, at)| *at <= now))
                .collect();
            // Those that keep failing must not take every turn.
            next.sort_by_key(|chore| failing.get(chore).map(|(_, at)| *at));
            // The audit has one place of its own.
            if running.len() < AT_ONCE && audited.is_none_or(|chore| !running.contains(&chore)) {
                audited = audit.pop_front_if(|chore| !running.contains(chore));
                next.retain(|chore| Some(*chore) != audited);
                next.splice(..0, audited);
            }
            for chore in next.into_iter().take(AT_ONCE - running.len()) {
                running.insert(chore);
                let (cloud, controller, in_doubt) = (cloud.clone(), controller.clone(), failing.contains_key(&chore));
                tasks.spawn(async move { (chore, cloud.attend(&controller, chore, in_doubt).await) });
            }
        } else {
            // Another controller may be leading.
            tasks.shutdown().await;
            running.clear();
        }
        let now = Instant::now();
        let wake_at = failing.values().map(|(_, at)| *at).chain([audit_at]).filter(|at| *at > now).min();
        tokio::select! {
            biased;
            Some(ended) = tasks.join_next() => {
                let (chore, succeeded) = ended?;
                running.remove(&chore);
                let mut backoff = failing.remove(&chore).map(|(backoff, _)| backoff).unwrap_or_default();
                let pause = backoff.next_pause();
                failing.extend((!succeeded).then(|| (chore, (backoff, Instant::now() + pause))));
            }
            () = controller.changed() => sleep(SHORTEST_PAUSE).await,
            () = sleep_until(wake_at.unwrap_or(now + AUDIT_EVERY)) => {}
        }
    }
}

impl Cloud {
    /// Returns whether it is done, and the controller knows.
    async fn attend(&self, controller: &Controller, chore: Chore, in_doubt: bool) -> bool {
        let claim = |id| controller.snapshot()?.records.get(Claim::id_for(id)).cloned();
        let news = match chore {
            Chore::Refresh(id) => match self.refresh(id).await {
                Ok(facts) => News::Refreshed(facts),
                Err(_) => return false,
            },
            Chore::Align(load_balancer) => {
                let Some(claim) = claim(load_balancer) else { return true };
                let confirmed = |is_tidy| News::Confirmed { load_balancer, version: claim.version, in_doubt, is_tidy };
                match self.align(&claim).await {
                    Ok(Ok(())) if !claim.is_due() && !in_doubt => return true,
                    Ok(Ok(())) => confirmed(true),
                    Ok(Err(trouble)) => {
                        if !in_doubt {
                            tracing::warn!(%load_balancer, "{trouble}");
                        }
                        drop(tell(controller, confirmed(false)).await);
                        return false;
                    }
                    Err(trouble) => {
                        if !in_doubt {
                            tracing::warn!(%load_balancer, "{trouble}");
                        }
                        drop(tell(controller, News::Failed(load_balancer, trouble.to_string())).await);
                        return false;
                    }
                }
            }
        };
        tell(controller, news).await.is_ok()
    }
}
