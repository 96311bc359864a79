//! Carries out what the core decides. The loops here run unchanged in production and in the
//! simulation; only the leaves behind their traits, such as [`store::Store`] and those in [`host`], differ.

pub mod agent;
pub mod certificates;
pub mod clock;
pub mod cloud;
pub mod codec;
#[cfg(test)]
mod contract;
pub mod controller;
pub mod escape;
pub mod host;
pub mod http;
pub mod leadership;
pub mod link;
pub mod lookups;
pub mod meters;
pub mod openstack;
pub mod real;
pub mod recurring;
pub mod remote;
pub mod shares;
#[cfg(feature = "sim")]
pub mod sim;
pub mod store;
