//! What each command checks and changes, by subject. Every rule is a method of [`Transaction`](super::transaction::Transaction).

mod administration;
mod agents;
mod bootstrap;
mod cloud;
mod identity;
pub mod limits;
pub mod load_balancing;
pub mod networking;
mod new_ids;
mod secrets;

pub use bootstrap::BootstrapSettings;
pub use load_balancing::{OfferAction, Placing, V1Action};
