//! The configuration with which the two copies of a pair agree on who has the VIPs.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::json;

use super::{RenderError, template};
use crate::core::protocol::{Pair, Spec};
use crate::core::witness::Connectivity;

#[derive(Clone, Debug)]
pub struct Vrrp {
    pub text: String,

    pub vips: Vec<IpAddr>,
}

/// Decides which copy keeps the VIPs when both have them, as after a cut between the two. It never takes them
/// from a copy that is heard. The copy that clients could reach during the cut has their connections, so it must win.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Priority {
    pub connectivity: Connectivity,
    /// It has had the VIPs while its host was connected.
    pub is_active: bool,
}

impl Priority {
    pub fn all() -> impl Iterator<Item = Self> {
        let levels = [Connectivity::Connected, Connectivity::Isolated, Connectivity::NoCarrier];
        levels.into_iter().flat_map(|connectivity| [false, true].map(|is_active| Self { connectivity, is_active }))
    }

    /// Agents of the first protocol use 150 and 200, which lie between a connected standby's and an active copy's.
    pub fn number(self, pair: Pair) -> u8 {
        let level = match (self.connectivity, self.is_active) {
            (Connectivity::NoCarrier, false) => 10,
            (Connectivity::NoCarrier, true) => 30,
            (Connectivity::Isolated, false) => 60,
            (Connectivity::Isolated, true) => 90,
            (Connectivity::Unsure | Connectivity::Connected, false) => 130,
            (Connectivity::Unsure | Connectivity::Connected, true) => 220,
        };
        // The higher one also waits less for a master, so two that start together do not both become one.
        if pair.own < pair.other { level + 19 } else { level }
    }
}

/// `None` for a copy that must not take any VIP.
pub fn keepalived(spec: &Spec, priority: Priority) -> Result<Option<Vrrp>, RenderError> {
    let port = spec.ports.first().filter(|port| port.enabled && !spec.staged);
    let Some((port, pair)) = port.zip(spec.proxy.pair) else { return Ok(None) };
    let (link, vips) = (port.link(), spec.proxy.vips.clone());
    // With the longest prefix they add no route, and members see the copy's own address.
    let addresses: Vec<IpNet> = vips.iter().copied().map(IpNet::from).collect();
    let (main, others) = addresses.split_at(addresses.len().min(1));
    let view = json!({ "link": link, "pair": pair, "priority": priority.number(pair), "main": main, "others": others });
    Ok(Some(Vrrp { text: template::render(template::KEEPALIVED, &view)?, vips }))
}
