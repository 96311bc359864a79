//! The loop that looks up members' names, and stores each answer.

use std::sync::Arc;
use std::time::Duration;

use lbaasd_core::lookups::{self, LOOKUP_LIMIT, Lookup};
use lbaasd_core::model::Resolved;
use lbaasd_core::plugin::{Action, Command};
use tokio::time::timeout;

use super::clock::Clock;
use super::controller::{CommandError, Controller};
use super::recurring::keep_doing;

pub struct Answer<T> {
    pub items: Vec<T>,
    /// The shortest of the records that it rests on.
    pub ttl: Duration,
}

pub trait Resolver: Send + Sync + 'static {
    /// The error says why there is no answer, as the end of a sentence.
    fn look_up(&self, lookup: &Lookup) -> impl Future<Output = Result<Answer<Resolved>, String>> + Send;
}

pub async fn follow_names(resolver: impl Resolver, controller: Controller, clock: Clock) -> anyhow::Result<()> {
    let resolver = Arc::new(resolver);
    let run = move |controller: Controller, lookup: Lookup| {
        let resolver = resolver.clone();
        async move {
            let too_slow = |_| Err(format!("it took over {} s", LOOKUP_LIMIT.as_secs()));
            let answer = timeout(LOOKUP_LIMIT, resolver.look_up(&lookup)).await.unwrap_or_else(too_slow);
            let pause = answer.as_ref().map_or(lookups::AFTER_A_FAILURE, |answer| lookups::pause(answer.ttl));
            let store = |result| {
                controller.commit(Command::internal(Action::LookedUp(lookup.pool, lookup.query.clone(), result)))
            };
            let Err(error) = store(answer.map(|answer| answer.items)).await else { return pause };
            // An answer that would take its load balancer past a limit is refused as a whole.
            if let CommandError::Refused(refusal) = error {
                drop(store(Err(refusal.to_string().trim_end_matches('.').into())).await);
            }
            pause.min(lookups::AFTER_A_FAILURE)
        }
    };
    keep_doing(controller, clock, lookups::LOOKUPS_AT_ONCE, |snapshot, _| lookups::wanted(&snapshot.records), run).await
}
