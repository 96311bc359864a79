//! The production loops on turmoil, over a fake host and a faulty store. `docs/simulation.md`
//! says what it promises and how to extend it.

mod api;
mod attached_port;
mod audit;
mod calm;
mod checks;
mod clients;
mod cloud;
#[cfg(test)]
mod coverage;
mod crowd;
mod diagnosis;
pub(super) mod disk;
mod door;
pub(super) mod fake;
mod faults;
mod lan_trials;
pub(super) mod lease;
mod model;
mod nodes;
mod objections;
pub mod parsers;
mod planted;
pub(super) mod process;
pub mod remote;
mod request;
mod restore;
mod scenario;
mod search;
mod security_groups;
mod situations;
mod slow_start;
mod socket;
mod storm;
mod stuck_port;
mod takeover;
mod trials;
mod witness_trials;
mod workload;
mod world;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use checks::{Checked, Rule, Violation};
pub use cloud::fake as fake_cloud;
pub use crowd::{run_with_fake_hosts, serve_with_fake_hosts};
pub use faults::Fault;
pub use lbaasd_core::planted::{Bug, plant};
pub use planted::{Catch, read_catches};
pub use scenario::{Rates, Scenario, Step};
pub use search::{Tally, first_catch, parse_seeds, run_seed, run_seeds, shrink};
pub use situations::{Situation, trace_to_stdout};
pub use storm::reconnect;
pub use workload::Intent;
pub use world::{Summary, run};

#[cfg(not(tokio_unstable))]
compile_error!("the simulation needs `--cfg tokio_unstable`: unset RUSTFLAGS, which replaces .cargo/config.toml");

/// State that outlives a simulated process. A run has one thread, so the lock never waits.
#[derive(Default)]
pub(super) struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The store's format version, a state folder's, and every kind of record: what the fixtures have to cover.
pub fn stored_formats() -> (u32, u32, Vec<&'static str>) {
    let kinds = lbaasd_core::state::Records::KINDS.iter().map(|kind| kind.0).collect();
    (super::real::sqlite::FORMAT_VERSION, super::real::state_dir::FORMAT_VERSION, kinds)
}
