//! Every decision that lbaasd makes, as pure code: no clock, socket, file or thread.
#![deny(clippy::disallowed_macros, clippy::disallowed_methods, clippy::disallowed_types)]
#![cfg_attr(test, allow(clippy::unwrap_used, clippy::expect_used))]

#[cfg(feature = "sim")]
#[macro_use]
mod listed;
#[macro_use]
pub mod planted;
#[macro_use]
pub mod model;

pub mod agent;
pub mod backup;
pub mod cgroups;
pub mod cloud;
pub mod confinement;
pub mod doctor;
pub mod drift;
pub mod format;
pub mod identity;
pub mod import;
pub mod l2;
pub mod lease;
pub mod machine;
pub mod manifest;
pub mod manual;
pub mod network;
pub mod plugin;
pub mod protocol;
pub mod render;
pub mod scheduler;
pub mod secrets;
pub mod state;
#[cfg(any(test, feature = "sim"))]
#[cfg_attr(not(test), allow(clippy::unwrap_used))]
pub mod testing;
pub mod time;
pub mod wal;
pub mod witness;

/// Encodes one of our own types.
#[expect(clippy::expect_used, reason = "JSON only refuses map keys that are not text, and we have none")]
pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("our types encode as JSON")
}
