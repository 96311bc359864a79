//! Encrypting secrets for the store, and turning them into the PEM files that haproxy reads.

mod certificates;
mod reading;
#[cfg(any(test, feature = "sim"))]
pub mod sample;
mod self_signed;
mod vault;

pub use certificates::{Purpose, describe, to_pem};
pub use reading::{PemCache, PemFiles, PemSource};
pub use self_signed::self_signed;
pub use vault::Vault;
