//! nftables' rules for the listeners that the kernel carries, for ports and for the host, and the reading of what the kernel holds.

mod balancing;
mod direct;
mod flows;
mod forwarding;
mod host_rules;
mod nat;
mod port_rules;

pub use direct::links_of_direct_rules;
pub use flows::{Flow, OpenFlows, read_flows, read_forwarding, read_objects};
pub use forwarding::{
    Objects, Ruleset, TABLE, deleting_script, forwarding, has_drifted, is_marker, members_left_out, verified,
};
pub use host_rules::{BRIDGE_FILTER_REMEDY, bridge_filter_effect, fence, shield};
pub use port_rules::port_rules;
