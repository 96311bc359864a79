//! The host's own nftables rules, which silence ports that other hosts should no longer have, and shield it from tenants.

use serde_json::json;

use crate::dataplane::{MacFilter, RenderError, VXLAN_PORT, template};
use crate::model::Mac;

/// A script that replaces the table, or removes it when there is nothing to fence.
pub fn fence(table: &str, fence: &MacFilter) -> Result<String, RenderError> {
    let side = |header: &str, is_ipv4: bool| {
        let pairs = fence.iter().filter(|(end, _)| end.is_ipv4() == is_ipv4);
        json!({ "header": header, "pairs": pairs.map(|(end, mac)| json!([end, hex::encode(mac.0)])).collect::<Vec<_>>() })
    };
    let sides = if fence.is_empty() { Vec::new() } else { vec![side("ip", true), side("ip6", false)] };
    template::render(template::FENCE, &json!({ "table": table, "port": VXLAN_PORT, "sides": sides }))
}

/// A script that replaces the table for what arrives on the links of a group, or without a group removes it.
pub fn shield(table: &str, group: Option<u32>) -> Result<String, RenderError> {
    let announced = Mac::of_announced_copy(0).to_string();
    template::render(
        template::SHIELD,
        &json!({ "table": table, "port": VXLAN_PORT, "group": group, "announced": announced }),
    )
}

/// How to get bridged packets past a host's firewall.
pub const BRIDGE_FILTER_REMEDY: &str = "accept the interfaces lbbr+ in that chain, as in `iptables -I FORWARD -i lbbr+ -o lbbr+ \
    -j ACCEPT`, and also each mapped bridge; or set net.bridge.bridge-nf-call-iptables and -ip6tables to 0";

/// What a chain that drops bridged packets does to a host's load balancers.
pub fn bridge_filter_effect(chain: &str) -> String {
    format!(
        "br_netfilter sends bridged packets through the chain {chain}, whose policy is drop, so only the host itself \
         can be a client or a member"
    )
}
