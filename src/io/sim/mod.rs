//! The production loops on turmoil, over a fake host and a faulty store. `docs/simulation.md`
//! says what it promises and how to extend it.

mod api;
mod audit;
mod checks;
mod cloud;
mod cluster;
#[cfg(test)]
mod coverage;
mod fake_hosts;
pub(super) mod fakes;
mod model;
pub mod parsers;
mod planted;
mod reconnect;
pub mod remote;
mod request;
mod rules;
mod scenario;
mod search;
mod site;
mod situations;
mod workload;
mod world;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use cloud::fake as fake_cloud;
pub use fake_hosts::{run_with_fake_hosts, serve_with_fake_hosts};
pub use fakes::process::Rates;
pub use lbaasd_core::planted::{Bug, plant};
pub use planted::{Catch, read_catches};
pub use reconnect::reconnect;
pub use rules::{Checked, Rule, Violation};
pub use scenario::{Fault, Scenario, Step};
pub use search::{Tally, first_catch, parse_seeds, run_second_runs, run_seed, run_seeds, shrink};
pub use situations::{Situation, trace_to_stdout};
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
    (super::real::store::sqlite::FORMAT_VERSION, super::real::state_dir::FORMAT_VERSION, kinds)
}
