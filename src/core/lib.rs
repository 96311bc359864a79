//! Every decision that lbaasd makes, as pure code: no clock, socket, file or thread.
#![deny(clippy::disallowed_macros, clippy::disallowed_methods, clippy::disallowed_types)]
#![cfg_attr(test, allow(clippy::unwrap_used, clippy::expect_used))]

#[cfg(feature = "sim")]
#[macro_use]
mod enum_with_all;
#[macro_use]
mod json;
#[macro_use]
pub mod planted;
#[macro_use]
pub mod model;

pub mod acme;
pub mod agent;
pub mod api;
pub mod cloud;
pub mod dataplane;
pub mod drift;
pub mod format;
pub mod hash;
pub mod kubernetes;
pub mod l2;
pub mod lease;
pub mod lookups;
pub mod machine;
pub mod plugin;
pub mod protocol;
pub mod recurring;
pub mod scheduler;
pub mod secrets;
pub mod state;
#[cfg(any(test, feature = "sim"))]
#[cfg_attr(not(test), allow(clippy::unwrap_used))]
pub mod testing;
pub mod throttle;
pub mod time;
pub mod witness;

pub use json::{Json, from_json, to_json};
