mod backend;
mod browser;
mod cgroups;
mod cluster;
pub mod commands;
mod controllers;
mod fleet;
mod greeter;
mod host;
mod installation;
mod isolation;
pub mod kubernetes;
mod pki;
mod postgres;
mod responder;
mod routed;
mod sctp;
mod service;
mod traffic;

use std::time::{Duration, Instant};

pub use backend::*;
pub use browser::*;
pub use cgroups::*;
pub use cluster::*;
pub use controllers::*;
pub use fleet::*;
pub use greeter::*;
pub use host::*;
pub use installation::*;
pub use isolation::*;
pub use pki::*;
pub use postgres::*;
pub use responder::*;
pub use routed::*;
pub use sctp::*;
pub use serde_json::{Value, json};
pub use service::*;
pub use traffic::*;

/// Polls until `probe` gives a value. The limit only ends a test that has already failed.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < Duration::from_secs(45), "gave up waiting until {what}");
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

/// `base` with the fields of `more` laid over it.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}
