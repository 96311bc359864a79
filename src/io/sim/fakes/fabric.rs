//! The network between fake hosts: which of them a frame reaches, and who wins a pair's VIPs.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::MutexGuard;

use lbaasd_core::model::Mac;
use lbaasd_core::protocol::{LinkName, Owner};

use super::FakeHost;
use crate::io::sim::Shared;

/// That of a machine which is plugged into a bridge without a port.
const STRANGER: Mac = Mac([2, 0, 0, 0, 0, 1]);

#[derive(Clone, Default)]
pub struct Fabric(pub(in crate::io) Vec<Shared<FakeHost>>);

/// A namespace, with the index of its host.
pub type Holder = (usize, Owner);

/// All hosts at one moment.
pub struct View<'a>(pub Vec<MutexGuard<'a, FakeHost>>);

/// Where frames come from.
#[derive(Clone, Copy)]
pub struct Station<'a> {
    /// `None` for a machine on the LAN that is no host.
    pub host: Option<usize>,
    pub bridge: &'a LinkName,
    pub mac: Mac,
}

impl<'a> Station<'a> {
    pub(super) fn outside(bridge: &'a LinkName) -> Self {
        Self { host: None, bridge, mac: STRANGER }
    }
}

impl Fabric {
    pub fn view(&self) -> View<'_> {
        View(self.0.iter().map(Shared::lock).collect())
    }
}

impl View<'_> {
    /// The gateway on its own host, and a stranger on any other.
    pub fn client<'a>(&self, host: usize, bridge: &'a LinkName) -> Station<'a> {
        let mac = if self.0[host].kernel.is_gateway(bridge) { bridge.gateway_mac() } else { STRANGER };
        Station { host: Some(host), bridge, mac }
    }

    /// Where requests come from: the gateway on the first host, or else the LAN's router.
    pub fn router<'a>(&self, bridge: &'a LinkName) -> Station<'a> {
        if self.0[0].lan_port.is_some() { Station::outside(bridge) } else { self.client(0, bridge) }
    }

    /// The hosts whose local ports are offered a frame. One without a destination is a broadcast.
    pub fn carry(&self, from: Station, to: Option<Mac>) -> Vec<usize> {
        let Some(origin) = from.host.filter(|host| !self.0[*host].is_joined_to_lan(from.bridge)) else {
            return self.carry_on_lan(from, to);
        };
        let sender = &self.0[origin];
        let Some(tunnel) = sender.kernel.tunnel_on(from.bridge) else { return vec![origin] };
        let entry = to.and_then(|mac| tunnel.entries.get(&mac));
        let is_local = sender.kernel.wired_to(from.bridge).any(|end| Some(end.mac) == to);
        let takes_it = |other: &FakeHost| {
            other.kernel.tunnel_on(from.bridge).is_some_and(|end| {
                entry.map_or(!is_local && tunnel.peers.contains(&end.local), |at| *at == end.local)
                    && !(sender.isolated || other.isolated)
                    && !other.kernel.fence.contains(&(tunnel.local, from.mac))
                    // A bridge sends nothing back into the tunnel that it came from.
                    && to.is_none_or(|mac| !end.entries.contains_key(&mac))
            })
        };
        (0..self.0.len())
            .filter(|host| if *host == origin { entry.is_none() } else { takes_it(&self.0[*host]) })
            .collect()
    }

    /// Those whose answer is heard when a station asks who has an address.
    pub fn answering(&self, from: Station, address: IpAddr) -> Vec<(Holder, Mac)> {
        let mut heard = self.having(from, None, address);
        // A LAN that has carried the question has learnt the way back.
        if let Some(asker) = from.host.filter(|host| !self.0[*host].is_joined_to_lan(from.bridge)) {
            heard.retain(|((host, _), mac)| {
                self.carry(Station { host: Some(*host), mac: *mac, ..from }, Some(from.mac)).contains(&asker)
            });
        }
        heard
    }

    /// Those that a station's packets to an address may reach.
    pub fn holders(&self, from: Station, address: IpAddr) -> BTreeSet<Holder> {
        let answers = self.answering(from, address).into_iter();
        answers.flat_map(|(_, mac)| self.having(from, Some(mac), address)).map(|(holder, _)| holder).collect()
    }

    pub(super) fn having(&self, from: Station, to: Option<Mac>, address: IpAddr) -> Vec<(Holder, Mac)> {
        let on = |host: usize| {
            let ports = self.0[host].kernel.wired_to(from.bridge);
            ports
                .filter(move |end| end.addresses.contains(&address) && to.is_none_or(|mac| mac == end.mac))
                .map(move |end| ((host, end.owner), end.mac))
        };
        self.carry(from, to).into_iter().flat_map(on).collect()
    }
}
