//! The leaves that touch a real machine.

pub mod access_log;
pub mod acme;
pub mod bird;
pub mod dns;
pub mod driver;
pub mod haproxy;
pub mod host;
pub mod keepalived;
pub mod keys;
pub mod kubernetes;
pub mod link;
pub mod nftables;
pub mod openstack;
pub mod prober;
pub mod state_dir;
pub mod store;
pub mod switch;
