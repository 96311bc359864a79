//! The addresses, names and ports that every run has.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use lbaasd_core::plugin::BootstrapSettings;
use lbaasd_core::protocol::LinkName;

/// Small, so that addresses are soon used again.
pub const VIP_RANGE: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(10, 77, 0, 0), 26));

pub const FAR_RANGE: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(10, 88, 0, 0), 26));

pub const SECOND_VIP_RANGE: &str = "fd77::/122";

pub const KEY: [u8; 32] = [0; 32];

/// The name of the certificate that new listeners get. It also serves as an authority and as a revocation list.
pub const FIXED_SECRET: &str = "fixed-secret";

/// Hosts are in these by turns.
pub const ZONES: [&str; 2] = ["east", "west"];

/// Those of listeners.
pub const PORTS: [u16; 4] = [80, 81, 82, 83];

pub const CHOSEN_GROUPS: &str = "security-groups?name=chosen";

pub fn vip_bridge() -> LinkName {
    LinkName::of_network(BootstrapSettings::network_id(VIP_RANGE))
}

pub fn host_name(index: usize) -> String {
    format!("host-{}", index + 1)
}
