//! The resources, and the validated values that they are made of.
//!
//! A value is checked when it arrives in a request ([`FromField`]) and not when it is read from
//! the store, so that a stricter rule in a later release cannot keep old data from opening.

#[macro_use]
mod macros;

mod acme;
mod agent;
mod bgp;
mod certificate;
mod claim;
mod common;
mod credential;
mod fields;
mod history;
mod http;
mod id;
mod identity;
mod json_size;
mod l7;
mod latency;
mod leftover;
mod listener;
mod load_balancer;
mod member;
mod monitor;
mod names;
mod network;
mod offer;
mod packed_counters;
mod pool;
mod quota;
mod receipt;
mod record;
mod refusal;
mod router;
mod routing;
mod schema;
mod secret;
mod security;
mod tls;
mod traffic;
mod values;

pub use acme::*;
pub use agent::*;
pub use bgp::*;
pub use certificate::*;
pub use claim::*;
pub use common::*;
pub use credential::*;
pub use fields::*;
pub use history::*;
pub use http::*;
pub use id::*;
pub use identity::*;
pub use json_size::JsonSize;
pub use l7::*;
pub use latency::*;
pub use leftover::*;
pub use listener::*;
pub use load_balancer::*;
pub use member::*;
pub use monitor::*;
pub use names::*;
pub use network::*;
pub use offer::*;
pub use packed_counters::*;
pub use pool::*;
pub use quota::*;
pub use receipt::*;
pub use record::*;
pub use refusal::*;
pub use router::*;
pub use routing::*;
pub use schema::{Schema, schema_of_value};
pub use secret::*;
pub use security::*;
pub use tls::*;
pub use traffic::*;
pub use values::*;
