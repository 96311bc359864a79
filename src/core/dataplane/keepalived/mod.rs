//! The configuration with which the two copies of a pair agree on who has the VIPs.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::json;

use super::{RenderError, template};
use crate::protocol::{Connectivity, Pair, Spec};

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
    pub role: VrrpRole,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VrrpRole {
    #[default]
    Standby,
    /// It has taken the VIPs lately. A cut that no probe sees may be the cause, with the other copy still serving.
    TookOver,
    Active,
}

impl Priority {
    /// One for each number.
    pub fn all() -> impl Iterator<Item = Self> {
        use {Connectivity::*, VrrpRole::*};
        let connected = [Standby, TookOver, Active].map(|role| (Connected, role));
        let cut_off = [(Isolated, Standby), (Isolated, Active), (NoCarrier, Standby), (NoCarrier, Active)];
        connected.into_iter().chain(cut_off).map(|(connectivity, role)| Self { connectivity, role })
    }

    /// Agents of the first protocol use 150 and 200, which lie between a connected standby's and an active copy's.
    pub fn number(self, pair: Pair) -> u8 {
        let level = match (self.connectivity, self.role) {
            (Connectivity::NoCarrier, VrrpRole::Standby) => 10,
            (Connectivity::NoCarrier, _) => 30,
            (Connectivity::Isolated, VrrpRole::Standby) => 60,
            (Connectivity::Isolated, _) => 90,
            (_, VrrpRole::Standby) => 130,
            _ if planted!(StandbyWinsByItsAddress) => 130,
            (_, VrrpRole::TookOver) => 170,
            (_, VrrpRole::Active) => 220,
        };
        // The higher one also waits less for a master, so two that start together do not both become one.
        if pair.own < pair.other { level + 19 } else { level }
    }
}

/// `None` for a copy that must not take any VIP.
pub fn render(spec: &Spec, priority: Priority) -> Result<Option<Vrrp>, RenderError> {
    let port = spec.ports.first().filter(|port| port.enabled && !spec.staged);
    let Some((port, pair)) = port.zip(spec.proxy.pair) else { return Ok(None) };
    let link = port.link();
    let vips = spec.proxy.vips.clone();
    // With the longest prefix they add no route, and members see the copy's own address.
    let addresses: Vec<IpNet> = vips.iter().copied().map(IpNet::from).collect();
    let (main, others) = addresses.split_at(addresses.len().min(1));
    let view = json!({ "link": link, "pair": pair, "priority": priority.number(pair), "main": main, "others": others });
    Ok(Some(Vrrp { text: template::render(template::KEEPALIVED, &view)?, vips }))
}
