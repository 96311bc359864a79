//! What a controller does while it stands by: it keeps a cache of the records, which shortens its takeover.

use std::convert::Infallible;

use lbaasd_core::state::Cache;

use crate::io::clock::Clock;
use crate::io::store::Store;

pub async fn keep_up_to_date(store: &mut impl Store, clock: &Clock) -> Infallible {
    let mut pause = Cache::FIRST_PAUSE;
    let mut last_succeeded = None;
    loop {
        clock.sleep_until(Some(clock.now().uptime + pause)).await;
        let started = clock.now().uptime;
        let result = store.update_cache().await;
        pause = Cache::pause_after(clock.now().uptime.since(started));
        if last_succeeded.replace(result.is_ok()) != Some(result.is_ok()) {
            match result {
                Ok(count) => tracing::info!("ready to take over, with {count} records in the cache"),
                Err(error) => tracing::warn!("could not update the cache, so a takeover may take longer: {error:#}"),
            }
        }
    }
}
