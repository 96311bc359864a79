//! A flat physical network: a switch that learns where each MAC is, with a router that is not lbaasd's.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use lbaasd_core::dataplane::Exit;
use lbaasd_core::model::Mac;
use lbaasd_core::protocol::LinkName;

use super::FakeHost;
use super::fabric::{Station, View};
use crate::io::sim::situations::elapsed;

/// The physical network's name, and that of each host's bridge on it.
pub const LAN: &str = "lan";
pub const LAN_BRIDGE: &str = "br-lan";
pub(super) const ROUTER: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 77, 0, 1));

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cable {
    #[default]
    Connected,
    Pulled,
    /// It has a carrier, and carries nothing.
    Dead,
}

/// The switch's port that leads to one host.
#[derive(Default)]
pub struct SwitchPort {
    cable: Cable,
    /// When a frame from each MAC last came in. The switch sends to the port that has the latest.
    heard: BTreeMap<Mac, Duration>,
    /// When it last lost its carrier, which makes a switch forget what it had learnt there.
    flushed_at: Duration,
}

impl SwitchPort {
    pub fn forget_macs(&mut self) {
        self.flushed_at = elapsed();
    }
}

impl FakeHost {
    pub fn lan_cable(&self) -> Option<Cable> {
        self.lan_port.as_ref().map(|port| port.cable)
    }

    /// Does nothing to a host that is on no LAN.
    pub fn set_lan_cable(&mut self, cable: Cable) {
        let Some(port) = &mut self.lan_port else { return };
        port.cable = cable;
        if cable == Cable::Pulled {
            port.forget_macs();
        }
        self.settle([]);
    }

    /// Whether one of lbaasd's bridges has a link to the operator's.
    pub(super) fn is_joined_to_lan(&self, bridge: &LinkName) -> bool {
        let mut on_bridge = self.kernel.host_links.values().filter(|link| link.bridge.as_ref() == Some(bridge));
        on_bridge.any(|link| link.up && matches!(link.exit, Some(Exit::Physical(_))))
    }

    pub(super) fn reaches_lan(&self, bridge: &LinkName) -> bool {
        self.lan_cable() == Some(Cable::Connected) && self.is_joined_to_lan(bridge)
    }

    /// A port broadcasts. Of two that do so in one tick, the one with the greater `delay` is heard last.
    pub(super) fn broadcast_from(&mut self, bridge: &LinkName, mac: Mac, delay: Duration) {
        let is_heard = self.reaches_lan(bridge) && self.kernel.wired_to(bridge).any(|end| end.mac == mac);
        if is_heard && let Some(port) = &mut self.lan_port {
            port.heard.insert(mac, elapsed() + delay);
        }
    }
}

impl View<'_> {
    /// Like [`Self::carry`]. A frame to a MAC that the switch does not know goes everywhere.
    pub(super) fn carry_on_lan(&self, from: Station, to: Option<Mac>) -> Vec<usize> {
        if let Some(host) = from.host {
            let is_local = self.0[host].kernel.wired_to(from.bridge).any(|end| Some(end.mac) == to);
            if is_local || !self.0[host].reaches_lan(from.bridge) {
                return vec![host];
            }
        }
        let learned = to.and_then(|mac| self.learned_host(mac));
        let takes_it = |host: &usize| self.0[*host].reaches_lan(from.bridge) && learned.is_none_or(|at| at == *host);
        (0..self.0.len()).filter(takes_it).collect()
    }

    fn learned_host(&self, mac: Mac) -> Option<usize> {
        let last_heard = |host: usize| {
            let port = self.0[host].lan_port.as_ref()?;
            Some((*port.heard.get(&mac)?, host, port.flushed_at))
        };
        let (heard_at, host, flushed_at) = (0..self.0.len()).filter_map(last_heard).max()?;
        (heard_at > flushed_at).then_some(host)
    }
}
