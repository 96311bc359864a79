//! The programs that carry clients' traffic. Each has its templates, its commands and the reading of its replies together.

pub mod bird;
pub mod frames;
pub mod haproxy;
pub mod keepalived;
mod links;
pub mod nftables;
pub mod ovs;
mod template;
#[cfg(test)]
pub(crate) mod tests;

pub use links::{Exit, Link, MacFilter, Tunnel};
pub use template::RenderError;

pub const VXLAN_PORT: u16 = 4789;
