//! The flows of Open vSwitch's bridges.
//!
//! Each network has a local VLAN on the integration bridge. Frames for a port go where its binding
//! says, and only broadcasts and frames for unknown MACs are left to NORMAL, which learns.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{Exit, MacFilter, Tunnel};
use crate::model::{BridgeMappings, Mac};
use crate::protocol::Digest;

pub const INTEGRATION_BRIDGE: &str = "lb-int";
pub const TUNNEL_BRIDGE: &str = "lb-tun";
pub const VXLAN: &str = "lb-vxlan";
pub const PATCH_PREFIXES: [&str; 2] = ["lb-to-", "lb-in-"];
pub const COOKIE: &str = "cookie=0x6c6261617364";
/// Selects a flow that the integration bridge always has, until Open vSwitch restarts.
pub const CANARY: &str = "table=23";

pub struct Layout<'a> {
    pub networks: Vec<LocalNetwork<'a>>,
    pub fence: &'a MacFilter,
    pub mappings: &'a BridgeMappings,
}

pub struct LocalNetwork<'a> {
    pub vlan: u16,
    /// The OpenFlow number of each port that is up.
    pub ports: BTreeMap<Mac, i64>,
    pub exit: Option<&'a Exit>,
}

/// The two ends of the patch to another bridge: on the integration bridge, and on that one.
pub fn patch(bridge: &str) -> [String; 2] {
    // OpenFlow's names have 15 characters.
    let short = if bridge.len() <= 9 { bridge.to_owned() } else { format!("{:.9}", Digest::of(&bridge).to_string()) };
    PATCH_PREFIXES.map(|prefix| format!("{prefix}{short}"))
}

/// For each bridge, a bundle that replaces our flows. On our own two bridges it also deletes all others.
/// The integration bridge comes last, so that it sends nothing to one that does not filter yet.
pub fn openflow(layout: &Layout) -> Vec<(String, String)> {
    let physical = layout.mappings.values().map(|bridge| (bridge.as_str(), physical_flows(layout, bridge)));
    let all = physical.chain([(TUNNEL_BRIDGE, tunnel_flows(layout)), (INTEGRATION_BRIDGE, integration_flows(layout))]);
    let bundle = |bridge: &str, flows: Vec<String>| {
        let is_ours = [INTEGRATION_BRIDGE, TUNNEL_BRIDGE].contains(&bridge);
        let deletion = if is_ours { "delete\n".to_owned() } else { format!("delete {COOKIE}/-1\n") };
        flows.iter().fold(deletion, |text, flow| format!("{text}add {COOKIE},{flow}\n"))
    };
    all.map(|(bridge, flows)| (bridge.to_owned(), bundle(bridge, flows))).collect()
}

fn set_vlan(vlan: u16) -> String {
    format!("set_field:{}->vlan_vid", vlan | 0x1000)
}

fn push_vlan(vlan: u16) -> String {
    format!("push_vlan:0x8100,{}", set_vlan(vlan))
}

const UNTAGGED: &str = "vlan_tci=0/0x1000";

/// Table 0 drops what it cannot place in a network. Table 1 delivers what local ports send, and table 2 what comes from the other bridges.
fn integration_flows(layout: &Layout) -> Vec<String> {
    let [to_tunnels, _] = patch(TUNNEL_BRIDGE);
    let mut flows = Vec::from(
        [(0, "drop"), (1, "NORMAL"), (2, "NORMAL")]
            .map(|(table, action)| format!("table={table},priority=0,actions={action}")),
    );
    flows.extend([
        format!("{CANARY},priority=0,actions=drop"),
        format!("priority=20,in_port={to_tunnels},actions=goto_table:2"),
    ]);

    for network @ LocalNetwork { vlan, ports, .. } in &layout.networks {
        let remote = network.tunnel().map(|tunnel| &tunnel.entries);
        for mac in remote.into_iter().flat_map(BTreeMap::keys) {
            flows.push(format!(
                "table=1,priority=20,reg0={vlan},dl_dst={mac},actions={},output:{to_tunnels}",
                push_vlan(*vlan)
            ));
        }
        for (mac, number) in ports {
            flows.push(format!("priority=20,in_port={number},{UNTAGGED},actions=set_field:{vlan}->reg0,goto_table:1"));
            if !remote.is_some_and(|remote| remote.contains_key(mac)) {
                flows.push(format!("table=1,priority=20,reg0={vlan},dl_dst={mac},actions=output:{number}"));
                flows.push(format!("table=2,priority=20,dl_vlan={vlan},dl_dst={mac},actions=pop_vlan,output:{number}"));
            }
        }
        if let Some((bridge, outer)) = network.physical(layout) {
            let (matches, tag) = outer
                .map_or((UNTAGGED.into(), push_vlan(*vlan)), |outer| (format!("dl_vlan={outer}"), set_vlan(*vlan)));
            flows.push(format!("priority=20,in_port={},{matches},actions={tag},goto_table:2", patch(bridge)[0]));
        }
    }
    flows
}

fn physical_flows(layout: &Layout, bridge: &str) -> Vec<String> {
    let [_, inside] = patch(bridge);
    let translate = |network: &LocalNetwork| {
        let (_, outer) = network.physical(layout).filter(|(own, _)| *own == bridge)?;
        Some(format!(
            "priority=20,in_port={inside},dl_vlan={},actions={},NORMAL",
            network.vlan,
            outer.map_or("pop_vlan".into(), set_vlan)
        ))
    };
    layout.networks.iter().filter_map(translate).chain([format!("priority=10,in_port={inside},actions=drop")]).collect()
}

fn tunnel_flows(layout: &Layout) -> Vec<String> {
    let [_, inside] = patch(TUNNEL_BRIDGE);
    let field = |address: &IpAddr, end: &str| format!("tun{}_{end}", if address.is_ipv4() { "" } else { "_ipv6" });
    let send = |to: &IpAddr| format!(",set_field:{to}->{},output:{VXLAN}", field(to, "dst"));
    let mut flows = vec!["priority=0,actions=drop".to_owned()];
    flows.extend(layout.fence.iter().map(|(end, mac)| {
        format!("priority=40,in_port={VXLAN},{}={end},dl_src={mac},actions=drop", field(end, "src"))
    }));
    for (vlan, tunnel) in layout.networks.iter().filter_map(|network| Some((network.vlan, network.tunnel()?))) {
        let Tunnel { segment, local, peers, entries, .. } = tunnel;
        let wrap = format!("pop_vlan,set_field:{}->tun_id,set_field:{local}->{}", segment.0, field(local, "src"));
        flows.push(format!(
            "priority=20,in_port={VXLAN},tun_id={},actions={},output:{inside}",
            segment.0,
            push_vlan(vlan)
        ));
        flows.push(format!(
            "priority=20,in_port={inside},dl_vlan={vlan},actions={wrap}{}",
            peers.iter().map(send).collect::<String>()
        ));
        flows.extend(entries.iter().map(|(mac, at)| {
            format!("priority=30,in_port={inside},dl_vlan={vlan},dl_dst={mac},actions={wrap}{}", send(at))
        }));
    }
    flows
}

impl LocalNetwork<'_> {
    fn tunnel(&self) -> Option<&Tunnel> {
        self.exit?.tunnel()
    }

    /// Its bridge, and its VLAN there.
    fn physical<'a>(&self, layout: &Layout<'a>) -> Option<(&'a str, Option<u16>)> {
        let Some(Exit::Physical(physical)) = self.exit else { return None };
        Some((layout.mappings.get(&physical.name)?, physical.vlan.map(u16::from)))
    }
}
