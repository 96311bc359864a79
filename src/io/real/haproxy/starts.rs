//! The haproxies that are being started. A large configuration can take longer to load than a step has, so the step
//! is given more time for as long as the process is at work.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lbaasd_core::model::LoadBalancerId;

use crate::io::real::host::process::cpu_ticks;

/// There is no pid while a start waits for the process that it will replace.
type Pids = BTreeMap<LoadBalancerId, Option<i32>>;

#[derive(Clone, Default)]
pub struct Starts(Arc<Mutex<Pids>>);

/// Dropping it ends the start.
pub struct Start {
    starts: Starts,
    id: LoadBalancerId,
}

impl Starts {
    pub fn begin(&self, id: LoadBalancerId) -> Start {
        self.pids().insert(id, None);
        Start { starts: self.clone(), id }
    }

    /// A number that changes while the process works, and once more when it has become a daemon.
    pub fn progress(&self, id: LoadBalancerId) -> Option<u64> {
        let Some(pid) = *self.pids().get(&id)? else { return Some(0) };
        Some(cpu_ticks(pid).unwrap_or(u64::MAX))
    }

    fn pids(&self) -> MutexGuard<'_, Pids> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Start {
    pub fn follow(&self, pid: i32) {
        self.starts.pids().insert(self.id, Some(pid));
    }
}

impl Drop for Start {
    fn drop(&mut self) {
        self.starts.pids().remove(&self.id);
    }
}
