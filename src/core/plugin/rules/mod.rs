//! What each command checks and changes, one file a resource.

mod administration;
mod listeners;
mod load_balancers;
mod members;
mod monitors;
mod pools;
mod ports;

pub use administration::Founding;
