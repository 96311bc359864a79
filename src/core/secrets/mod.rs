//! Encrypting secrets for the store, and turning them into the PEM files that haproxy reads.

mod certificates;
mod reading;
#[cfg(any(test, feature = "sim"))]
pub mod sample;
mod vault;

pub use certificates::{Purpose, expiry, key_kind, to_pem};
pub use reading::{PemCache, PemFiles, PemSource};
pub use vault::Vault;
