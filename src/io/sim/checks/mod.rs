//! Checking each rule against the model, the API and the fake hosts.

mod always;
mod applied;
mod networking;
mod requests;
mod service;
mod serving;
mod settled;
mod v1;

pub use always::Watch;
pub use networking::misrouted;
pub use requests::wrong_outcome;
pub use service::is_any_copy_behind;
pub use serving::wrong_serving_status;
pub use settled::{leak, unsettled};
pub use v1::unsettled_v1;
