//! nftables' rules for UDP and SCTP listeners, for ports and for the host, and the reading of what the kernel holds.

mod flows;
mod forwarding;
mod host_rules;
mod port_rules;

pub use flows::{Flow, read_flows, read_forwarding, read_objects};
pub use forwarding::{Objects, Ruleset, TABLE, forwarding, has_drifted, is_marker, members_left_out, verified};
pub use host_rules::{BRIDGE_FILTER_REMEDY, bridge_filter_effect, fence, shield};
pub use port_rules::port_rules;
