//! The decisions of `lbaasd kubernetes`, which gives a cluster's Services and Gateways their load balancers.
//!
//! `service` and `gateway` work out which load balancer an object asks for. That object is the load balancer's
//! **owner**. `progress` has the calls that make one load balancer so, and `controller` is the machine around them.

mod addresses;
mod annotations;
mod calls;
mod cluster;
mod conditions;
mod controller;
mod existing;
mod gateway;
mod listings;
mod members;
mod objects;
mod owner;
mod patches;
mod progress;
mod queue;
mod readiness;
#[cfg(any(test, feature = "sim"))]
#[cfg_attr(not(test), allow(clippy::unwrap_used))]
pub mod sample;
mod service;
#[cfg(test)]
mod tests;
mod wanted;

pub use addresses::{Subnet, Vip, find_subnet};
pub use calls::{Answer, Call, Listing, LoadBalancerView};
pub use cluster::{Kind, Reference};
pub use controller::{Controller, Effect, Input};
pub use objects::{Key, Uid};
pub use owner::Event;
pub use patches::{Patch, Patched};
pub use wanted::Wanted;

choice!(
    /// What a pool's members are.
    MemberSource { Nodes = "nodes", Pods = "pods" }
);

#[derive(Clone, Debug)]
pub struct Settings {
    /// That of the namespace `kube-system`, which lasts as long as its cluster.
    pub cluster: Uid,
    /// These two are names or ids.
    pub subnet: String,
    pub member_subnet: Option<String>,
    pub members: MemberSource,
    pub serves_without_class: bool,
}
