use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lbaasd_core::time::{Now, Timestamp, Uptime};
use tokio::time::Instant;

/// Uptime is tokio's, which the simulation controls. The wall clock is passed in.
#[derive(Clone)]
pub struct Clock {
    started: Instant,
    wall: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl Clock {
    pub fn new(wall: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self { started: Instant::now(), wall: Arc::new(wall) }
    }

    pub fn system() -> Self {
        Self::new(|| Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO))
    }

    pub fn now(&self) -> Now {
        Now { uptime: Uptime(self.started.elapsed()), wall: (self.wall)() }
    }

    /// With no deadline this waits for ever.
    pub async fn sleep_until(&self, deadline: Option<Uptime>) {
        match deadline.and_then(|deadline| self.started.checked_add(deadline.0)) {
            Some(deadline) => tokio::time::sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }
}
