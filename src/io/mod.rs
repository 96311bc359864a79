//! Carries out what the core decides. The loops here run unchanged in production and in the
//! simulation; only the leaves behind [`store::Store`], [`link::Dialer`] and [`host`] differ.

pub mod agent;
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
pub mod meters;
pub mod openstack;
pub mod real;
pub mod recurring;
pub mod remote;
pub mod shares;
#[cfg(feature = "sim")]
pub mod sim;
pub mod store;
