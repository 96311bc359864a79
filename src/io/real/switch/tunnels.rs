//! VXLAN links and their forwarding entries.
//!
//! A port on another host has two entries: the bridge's leads into the tunnel, and the tunnel's to
//! that host. Neither is learnt, so no stray frame can move a port.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;

use anyhow::Context;
use lbaasd_core::dataplane::{Tunnel, VXLAN_PORT};
use lbaasd_core::model::{Mac, Segment};
use lbaasd_core::protocol::LinkName;
use rtnetlink::packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_REPLACE};
use rtnetlink::packet_route::link::InfoVxlan;
use rtnetlink::packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage};
use rtnetlink::{LinkBridgePort, LinkUnspec, LinkVxlan};

use super::Host;
use crate::io::real::host::netlink::{LinkInfo, Netlink, plain};
use crate::io::real::host::sysctls::harden_link;

/// Its entries are the peers.
const ANY: Mac = Mac([0; 6]);

/// Tunnels sort first: they are added before the bridge leads to them, and removed after.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Entry {
    Tunnel(Mac, IpAddr),
    Bridge(Mac),
}

impl Host {
    pub(super) async fn set_tunnel(&self, name: &LinkName, bridge: u32, tunnel: &Tunnel) -> anyhow::Result<()> {
        let netlink = &self.netlink;
        let present = netlink.own_link(name, self.group).await?;
        if present.as_ref().and_then(ends) != Some((tunnel.segment, tunnel.local)) {
            if let Some(other) = present {
                netlink.delete(other.index).await?;
            }
            let link =
                LinkVxlan::new(name.as_str(), tunnel.segment.0).port(VXLAN_PORT).learning(false).link_group(self.group);
            let link = match tunnel.local {
                IpAddr::V4(address) => link.local(address),
                IpAddr::V6(address) => link.local6(address),
            };
            netlink.add(link.mtu(tunnel.mtu)).await?;
        }
        let link = netlink.link(name).await?.context("the tunnel has gone")?;
        let change = || LinkUnspec::new_with_index(link.index);
        if !link.up || link.controller != Some(bridge) || link.mtu != tunnel.mtu {
            harden_link(name.as_str())?;
            netlink.set(change().mtu(tunnel.mtu).controller(bridge)).await?;
            netlink
                .0
                .link()
                .set_port(LinkBridgePort::new(link.index).learning(false).build())
                .execute()
                .await
                .map_err(plain)?;
        }
        let ports = tunnel.entries.iter().flat_map(|(mac, at)| [Entry::Tunnel(*mac, *at), Entry::Bridge(*mac)]);
        let wanted: BTreeSet<Entry> = tunnel.peers.iter().map(|peer| Entry::Tunnel(ANY, *peer)).chain(ports).collect();
        let present = entries(netlink).await?.remove(&link.index).unwrap_or_default();
        for entry in wanted.difference(&present) {
            add(netlink, link.index, *entry).await?;
        }
        let was_replaced = |entry: &Entry| matches!(entry, Entry::Tunnel(mac, _) if tunnel.entries.contains_key(mac));
        for entry in (&present - &wanted).into_iter().rev().filter(|entry| !was_replaced(entry)) {
            netlink.0.neighbours().del(entry.message(link.index)).execute().await.map_err(plain)?;
        }
        // Last, so that one that is up is complete.
        Ok(netlink.set(change().up()).await?)
    }
}

/// Those of `links` that are tunnels, by their indices.
pub async fn describe(netlink: &Netlink, links: &[LinkInfo]) -> io::Result<BTreeMap<u32, Tunnel>> {
    let tunnels: Vec<_> = links.iter().filter_map(|link| Some((link, ends(link)?))).collect();
    let mut all = if tunnels.is_empty() { BTreeMap::new() } else { entries(netlink).await? };
    let describe = |(link, (segment, local)): (&LinkInfo, (Segment, IpAddr))| {
        let own = all.remove(&link.index).unwrap_or_default();
        let mut tunnel = Tunnel { segment, local, mtu: link.mtu, peers: BTreeSet::new(), entries: BTreeMap::new() };
        for entry in &own {
            // Half of a port's entries shows as leading to this host, which nobody wants.
            let (mac, at) = match *entry {
                Entry::Tunnel(ANY, peer) => {
                    tunnel.peers.insert(peer);
                    continue;
                }
                Entry::Tunnel(mac, at) if own.contains(&Entry::Bridge(mac)) => (mac, at),
                Entry::Tunnel(mac, _) | Entry::Bridge(mac) => (mac, local),
            };
            tunnel.entries.entry(mac).or_insert(at);
        }
        (link.index, tunnel)
    };
    Ok(tunnels.into_iter().map(describe).collect())
}

fn ends(link: &LinkInfo) -> Option<(Segment, IpAddr)> {
    let mut segment = None;
    let mut local = None;
    for setting in &link.vxlan {
        match setting {
            InfoVxlan::Id(id) => segment = Some(Segment(*id)),
            InfoVxlan::Local(address) => local = Some((*address).into()),
            InfoVxlan::Local6(address) => local = Some((*address).into()),
            // One that learns is none of ours, and is made anew.
            InfoVxlan::Learning(true) => return None,
            _ => {}
        }
    }
    segment.zip(local)
}

async fn entries(netlink: &Netlink) -> io::Result<BTreeMap<u32, BTreeSet<Entry>>> {
    let mut question = NeighbourMessage::default();
    question.header.family = AddressFamily::Bridge;
    let mut all: BTreeMap<u32, BTreeSet<Entry>> = BTreeMap::new();
    for entry in netlink.dump(RouteNetlinkMessage::GetNeighbour(question)).await? {
        if let RouteNetlinkMessage::NewNeighbour(message) = entry {
            all.entry(message.header.ifindex).or_default().extend(Entry::read(&message));
        }
    }
    Ok(all)
}

async fn add(netlink: &Netlink, index: u32, entry: Entry) -> io::Result<()> {
    let mode = if matches!(entry, Entry::Tunnel(ANY, _)) { NLM_F_APPEND } else { NLM_F_REPLACE };
    netlink.change(RouteNetlinkMessage::NewNeighbour(entry.message(index)), NLM_F_CREATE | mode).await
}

impl Entry {
    fn message(self, index: u32) -> NeighbourMessage {
        let (mac, to, state, flags) = match self {
            Self::Tunnel(mac, to) => (mac, Some(to), NeighbourState::Permanent, NeighbourFlags::Own),
            Self::Bridge(mac) => {
                (mac, None, NeighbourState::Noarp, NeighbourFlags::Controller | NeighbourFlags::Sticky)
            }
        };
        let mut message = NeighbourMessage::default();
        let header = &mut message.header;
        (header.family, header.ifindex, header.state, header.flags) = (AddressFamily::Bridge, index, state, flags);
        message.attributes.push(NeighbourAttribute::LinkLayerAddress(mac.0.into()));
        message.attributes.extend(to.map(|to| NeighbourAttribute::Destination(to.into())));
        message
    }

    fn read(message: &NeighbourMessage) -> Option<Self> {
        let mut mac = None;
        let mut to = None;
        for attribute in &message.attributes {
            match attribute {
                NeighbourAttribute::LinkLayerAddress(bytes) => mac = bytes[..].try_into().ok().map(Mac),
                // For this family the crate leaves the address as bytes.
                NeighbourAttribute::Destination(NeighbourAddress::Other(bytes)) => {
                    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
                    to = v4.or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok();
                }
                NeighbourAttribute::Destination(NeighbourAddress::Inet(address)) => to = Some((*address).into()),
                NeighbourAttribute::Destination(NeighbourAddress::Inet6(address)) => to = Some((*address).into()),
                _ => {}
            }
        }
        match to {
            Some(to) => Some(Self::Tunnel(mac?, to)),
            None => mac.filter(|_| message.header.state == NeighbourState::Noarp).map(Self::Bridge),
        }
    }
}
