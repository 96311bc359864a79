//! The switch made of Linux bridges: one for each network, with a VXLAN tunnel to the other hosts.

mod claims;
mod tunnels;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, bail};
use futures::StreamExt;
use ipnet::IpNet;
use rtnetlink::packet_core::NetlinkPayload;
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::{LinkBridge, LinkUnspec, MulticastGroup};
use tokio::sync::mpsc;

use super::namespace::set_sysctl;
use super::netlink::{LinkInfo, Netlink};
use super::programs::{locate, nft};
use super::state_dir::{StateDir, found, write_durably};
use crate::core::l2::{Fence, HostLink, HostLinks, SwitchEvent, SwitchTask};
use crate::core::model::Mac;
use crate::core::network::overlap;
use crate::core::protocol::{LinkName, Wiring};
use crate::core::{render, to_json};
use crate::io::host::Switch;

pub struct BridgeSwitch {
    netlink: Netlink,
    group: u32,
    wiring_file: PathBuf,
}

impl BridgeSwitch {
    pub fn new(state: &StateDir) -> anyhow::Result<Self> {
        Ok(Self { netlink: Netlink::connect()?, group: state.link_group(), wiring_file: state.join("wiring.json") })
    }

    /// Reports changes to our links until the receiver is dropped.
    pub fn watch(&self, events: mpsc::Sender<SwitchEvent>) -> anyhow::Result<()> {
        let (connection, handle, mut messages) = rtnetlink::new_multicast_connection(&[MulticastGroup::Link])?;
        tokio::spawn(connection);
        tokio::spawn(async move {
            let _keeps_the_socket_open = handle;
            while let Some((message, _)) = messages.next().await {
                let event = match message.payload {
                    NetlinkPayload::Overrun(_) => Some(SwitchEvent::Overrun),
                    NetlinkPayload::InnerMessage(
                        RouteNetlinkMessage::NewLink(link) | RouteNetlinkMessage::DelLink(link),
                    ) => LinkName::recognise(&LinkInfo::from(&link).name).map(SwitchEvent::LinkChanged),
                    _ => None,
                };
                if let Some(event) = event
                    && events.send(event).await.is_err()
                {
                    return;
                }
            }
        });
        Ok(())
    }

    /// Refuses a range that the host already routes somewhere other than to `bridge`.
    pub async fn check_no_clash(&self, bridge: &LinkName, range: IpNet) -> anyhow::Result<()> {
        let own = self.netlink.link(bridge).await?.filter(|link| link.group == self.group).map(|link| link.index);
        let routes = self.netlink.routes().await?;
        // VPNs cover the default route with two halves, which are no more specific in meaning.
        let mut specific =
            routes.iter().filter(|route| route.destination.prefix_len() > 1 && (own.is_none() || route.link != own));
        let Some(route) = specific.find(|route| overlap(route.destination, range)) else { return Ok(()) };
        let link = self.netlink.link_at(route.link.unwrap_or(1)).await?.map(|link| link.name).unwrap_or_default();
        bail!("the range {} clashes with this host's route to {} on {link}", range.trunc(), route.destination)
    }

    /// Deletes all that is ours, and says how many links there were.
    pub async fn purge(&self) -> anyhow::Result<usize> {
        self.set_fence(&Fence::new()).await?;
        found(std::fs::remove_file(&self.wiring_file))?;
        let mut links = self.netlink.links().await?;
        links.retain(|link| self.name_of(link).is_some());
        for link in &links {
            self.netlink.delete(link.index).await?;
        }
        Ok(links.len())
    }

    fn name_of(&self, link: &LinkInfo) -> Option<LinkName> {
        LinkName::recognise(&link.name).filter(|_| link.group == self.group)
    }

    async fn describe(&self, only: Option<&LinkName>) -> anyhow::Result<HostLinks> {
        let mut links: Vec<LinkInfo> = match only {
            Some(name) => self.netlink.link(name).await?.into_iter().collect(),
            None => self.netlink.links().await?,
        };
        if let (Some(_), Some(bridge)) = (only, links.first().and_then(|link| link.controller)) {
            links.extend(self.netlink.link_at(bridge).await?);
        }
        let mut addresses =
            if only.is_none_or(LinkName::is_bridge) { self.netlink.addresses().await? } else { BTreeMap::new() };
        let mut tunnels = if only.is_none_or(LinkName::is_tunnel) {
            tunnels::describe(&self.netlink, &links).await?
        } else {
            BTreeMap::new()
        };
        let names: BTreeMap<u32, LinkName> =
            links.iter().filter_map(|link| Some((link.index, self.name_of(link)?))).collect();
        let describe = |link: &LinkInfo| {
            let name = names.get(&link.index).filter(|name| only.is_none_or(|only| only == *name))?;
            let bridge = link.controller.and_then(|index| names.get(&index)).cloned();
            Some((
                name.clone(),
                HostLink {
                    up: link.up,
                    bridge,
                    addresses: addresses.remove(&link.index).unwrap_or_default(),
                    tunnel: tunnels.remove(&link.index),
                },
            ))
        };
        Ok(links.iter().filter_map(describe).collect())
    }

    /// The bridge, made if need be, and up. Its MTU follows its ports by itself.
    async fn bridge(&self, name: &LinkName) -> anyhow::Result<u32> {
        if self.netlink.own_link(name, self.group).await?.is_none() {
            // Without a MAC of its own a bridge borrows a port's, and changes it as ports go.
            let mac = Mac::generated(getrandom::u64().map_err(|error| anyhow::anyhow!("{error}"))?);
            let bridge = LinkBridge::new(name.as_str()).down().address(mac.0.into()).link_group(self.group);
            self.netlink.add(bridge.mcast_snooping(false)).await?;
        }
        let bridge = self.netlink.link(name).await?.context("the bridge has gone")?;
        if !bridge.up {
            // The host is not on a tenant's network, unless it is given an address there.
            set_sysctl(&format!("ipv6/conf/{name}/disable_ipv6"), "1")?;
            set_sysctl(&format!("ipv6/conf/{name}/accept_ra"), "0")?;
            set_sysctl(&format!("ipv4/conf/{name}/arp_ignore"), "1")?;
            self.netlink.set(LinkUnspec::new_with_index(bridge.index).up()).await?;
        }
        Ok(bridge.index)
    }

    /// An address that clashes is left off and reported, and does not hold up the others.
    async fn set_bridge(&self, name: &LinkName, wanted: &BTreeSet<IpNet>) -> anyhow::Result<()> {
        let index = self.bridge(name).await?;
        let present = self.netlink.addresses().await?.remove(&index).unwrap_or_default();
        let (mut addresses, mut result) = (wanted.clone(), Ok(()));
        for address in wanted.difference(&present) {
            if let Err(clash) = self.check_no_clash(name, *address).await {
                addresses.remove(address);
                result = Err(clash);
            }
        }
        // Other hosts are told this MAC, so no other bridge may have it.
        if !wanted.is_empty()
            && self.netlink.link_at(index).await?.is_some_and(|bridge| bridge.mac != name.gateway_mac())
        {
            self.netlink.set(LinkUnspec::new_with_index(index).address(name.gateway_mac().0.into())).await?;
        }
        let no_ipv6 = addresses.iter().all(|address| address.addr().is_ipv4());
        set_sysctl(&format!("ipv6/conf/{name}/disable_ipv6"), if no_ipv6 { "1" } else { "0" })?;
        self.netlink.set_addresses(index, &addresses).await?;
        result
    }

    async fn wire(&self, link: &LinkName, bridge: &LinkName, up: bool) -> anyhow::Result<()> {
        let Some(link) = self.netlink.own_link(link, self.group).await? else { return Ok(()) };
        // Plugged first and raised second: the carrier tells the other end that traffic can flow.
        self.netlink.set(LinkUnspec::new_with_index(link.index).controller(self.bridge(bridge).await?)).await?;
        let change = LinkUnspec::new_with_index(link.index);
        Ok(self.netlink.set(if up { change.up() } else { change.down() }).await?)
    }

    async fn set_fence(&self, fence: &Fence) -> anyhow::Result<()> {
        if fence.is_empty() && locate("nft").is_none() {
            return Ok(());
        }
        nft(None, &render::fence(&format!("lbaasd_{}", self.group), fence)?).await
    }

    async fn delete_if_empty(&self, name: &LinkName) -> anyhow::Result<()> {
        if let Some(bridge) = self.netlink.own_link(name, self.group).await?
            && self.netlink.links().await?.iter().all(|link| link.controller != Some(bridge.index))
        {
            self.netlink.delete(bridge.index).await?;
        }
        Ok(())
    }
}

impl Switch for BridgeSwitch {
    fn remembered(&self) -> Option<Wiring> {
        serde_json::from_slice(&std::fs::read(&self.wiring_file).ok()?).ok()
    }

    async fn run(&self, task: &SwitchTask) -> anyhow::Result<HostLinks> {
        match task {
            SwitchTask::Survey | SwitchTask::Look(_) => {}
            SwitchTask::SetBridge(name, addresses) => self.set_bridge(name, addresses).await?,
            SwitchTask::DeleteBridgeIfEmpty(name) => self.delete_if_empty(name).await?,
            SwitchTask::Wire { link, bridge, up } => self.wire(link, bridge, *up).await?,
            SwitchTask::WireIfUnclaimed { link, bridge, addresses } => {
                claims::check_unclaimed(bridge.clone(), addresses.clone()).await?;
                self.wire(link, bridge, true).await?;
            }
            SwitchTask::SetTunnel { link, bridge, tunnel } => {
                self.set_tunnel(link, self.bridge(bridge).await?, tunnel).await?
            }
            SwitchTask::DeleteTunnel(name) => {
                if let Some(link) = self.netlink.own_link(name, self.group).await? {
                    self.netlink.delete(link.index).await?;
                }
            }
            SwitchTask::SetFence(fence) => return self.set_fence(fence).await.map(|()| HostLinks::new()),
            SwitchTask::Remember(wiring) => {
                let (file, text) = (self.wiring_file.clone(), to_json(wiring));
                return tokio::task::spawn_blocking(move || write_durably(&file, &text))
                    .await?
                    .map(|()| HostLinks::new());
            }
        }
        self.describe(task.subject()).await
    }
}
