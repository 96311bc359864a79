//! The rules for load balancers and their parts, one file a resource.

mod acme;
mod announced_copies;
mod forwarding;
mod l7;
mod listeners;
mod load_balancers;
mod lost_ports;
mod members;
mod monitors;
mod names;
mod offers;
mod placements;
mod pools;
mod ports;
mod prerequisites;
mod tls;
mod topology;
mod trees;
mod v1;

pub use offers::OfferAction;
pub use placements::Placing;
pub use v1::V1Action;
