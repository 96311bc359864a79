//! The backend made of Linux bridges: one for each network.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use lbaasd_core::dataplane::{self, Exit, MacFilter};
use lbaasd_core::drift::Drift;
use lbaasd_core::l2::{HostLinks, Plug};
use lbaasd_core::model::{BridgeMappings, Capability, Mac, Physical};
use lbaasd_core::protocol::LinkName;
use lbaasd_core::to_json;
use rtnetlink::packet_route::link::{InfoData, InfoVeth};
use rtnetlink::{LinkBridge, LinkUnspec, LinkVeth, LinkVlan, LinkVxlan};

use super::{Backend, Host, tunnels};
use crate::io::real::host::namespace::Namespace;
use crate::io::real::host::netlink::LinkInfo;
use crate::io::real::host::programs::locate;
use crate::io::real::host::sysctls::{Sysctls, harden_link};

/// Jumbo frames, so that the operator's bridge is not made narrower by ours.
const WIDE: u32 = 9216;

#[derive(Default)]
pub struct Bridges(pub BridgeMappings);

impl Bridges {
    /// The kinds of link that this kernel can make.
    pub async fn capabilities() -> anyhow::Result<BTreeSet<Capability>> {
        let scratch = Namespace::scratch().await?;
        scratch.add(LinkVeth::new("one", "two")).await?;
        let lower = scratch.link_named("one").await?.context("a veth has gone")?.index;
        let vlan = scratch.add(LinkVlan::new("vlan", lower, 1)).await.map(|()| Capability::Vlan);
        Ok(vlan.into_iter().chain(scratch.add(LinkVxlan::new("vxlan", 1)).await.map(|()| Capability::Vxlan)).collect())
    }

    async fn mapped(&self, host: &Host, physical: &Physical) -> anyhow::Result<LinkInfo> {
        let name = self.0.get(&physical.name).with_context(|| format!("'bridge_mappings' lacks {}", physical.name))?;
        host.netlink
            .link_named(name)
            .await?
            .with_context(|| format!("'bridge_mappings' names {name}, which this host lacks"))
    }

    /// A VLAN link on the operator's interface or bridge, or else a veth to that bridge.
    async fn set_physical(&self, host: &Host, name: &LinkName, bridge: u32, physical: &Physical) -> anyhow::Result<()> {
        let netlink = &host.netlink;
        let mapped = self.mapped(host, physical).await?;
        host.delete(name).await?;
        if let Some(vlan) = physical.vlan {
            netlink.add(LinkVlan::new(name.as_str(), mapped.index, vlan.into()).link_group(host.group)).await?;
        } else {
            ensure!(
                mapped.is_bridge,
                "a flat network needs a bridge, and {} is none: put it into one, and map that",
                mapped.name
            );
            let outer =
                InfoVeth::Peer(LinkUnspec::new_with_name(&outer_end(name)).link_group(host.group).mtu(WIDE).build());
            let veth = LinkVeth::new(name.as_str(), &outer_end(name)).set_info_data(InfoData::Veth(outer));
            netlink.add(veth.link_group(host.group).mtu(WIDE)).await?;
            harden_link(&outer_end(name))?;
            // A bridge without a MAC of its own takes its ports' lowest, so this is the highest.
            let outer = LinkUnspec::new_with_name(&outer_end(name)).address(vec![0xfe, 0xff, 0xff, 0xff, 0xff, 0xff]);
            netlink.set(outer).await?;
            netlink.set(LinkUnspec::new_with_name(&outer_end(name)).controller(mapped.index).up()).await?;
        }
        harden_link(name.as_str())?;
        Ok(netlink
            .set(LinkUnspec::new_with_name(name.as_str()).alias(to_json(physical)).controller(bridge).up())
            .await?)
    }

    /// What a link leads to, unless it has come loose from there.
    async fn physical_of(&self, host: &Host, name: &LinkName, link: &LinkInfo) -> Option<Physical> {
        let physical: Physical = serde_json::from_str(&link.alias).ok()?;
        let mapped = self.mapped(host, &physical).await.ok()?;
        let outer = host.netlink.link_named(&outer_end(name)).await.ok()?;
        outer.is_none_or(|outer| outer.up && outer.controller == Some(mapped.index)).then_some(physical)
    }
}

fn outer_end(name: &LinkName) -> String {
    name.as_str().replacen("ph", "po", 1)
}

/// The other end of a link to a flat network.
async fn veth_peer(host: &Host, name: &LinkName) -> anyhow::Result<Option<LinkInfo>> {
    let outer = outer_end(name);
    Ok(if name.is_exit() && outer != name.as_str() { host.netlink.link_named(&outer).await? } else { None })
}

/// The MTU that the kernel gives a bridge, until somebody sets another.
fn narrowest_port(bridge: &LinkInfo, links: &[LinkInfo]) -> Option<u32> {
    links.iter().filter(|link| link.controller == Some(bridge.index)).map(|link| link.mtu).min()
}

impl Backend for Bridges {
    async fn add_bridge(&self, host: &Host, name: &LinkName) -> anyhow::Result<()> {
        if host.link(name).await?.is_none() {
            // Without a MAC of its own a bridge borrows a port's, and changes it as ports go.
            let mac = Mac::generated(getrandom::u64().map_err(|error| anyhow::anyhow!("{error}"))?);
            let bridge = LinkBridge::new(name.as_str()).down().address(mac.0.into()).link_group(host.group);
            host.netlink.add(bridge.mcast_snooping(false)).await?;
        }
        Ok(())
    }

    async fn delete_bridge_if_empty(&self, host: &Host, name: &LinkName) -> anyhow::Result<()> {
        if let Some(bridge) = host.link(name).await?
            && host.netlink.links().await?.iter().all(|link| link.controller != Some(bridge.index))
        {
            host.netlink.delete(bridge.index).await?;
        }
        Ok(())
    }

    async fn plug(&self, host: &Host, plug: &Plug, _: bool) -> anyhow::Result<()> {
        let bridge = host.require(&plug.bridge).await?.index;
        Ok(host.netlink.set(LinkUnspec::new_with_name(plug.link.as_str()).controller(bridge)).await?)
    }

    async fn set_exit(&self, host: &Host, link: &LinkName, bridge: &LinkName, exit: &Exit) -> anyhow::Result<()> {
        let bridge = host.require(bridge).await?.index;
        match exit {
            Exit::Tunnel(tunnel) => host.set_tunnel(link, bridge, tunnel).await,
            Exit::Physical(physical) => self.set_physical(host, link, bridge, physical).await,
        }
    }

    async fn delete_exit(&self, host: &Host, link: &LinkName) -> anyhow::Result<()> {
        host.delete(link).await
    }

    async fn set_fence(&self, host: &Host, fence: &MacFilter) -> anyhow::Result<()> {
        if fence.is_empty() && locate("nft").is_none() {
            return Ok(());
        }
        let table = format!("lbaasd_{}", host.group);
        let script = dataplane::nftables::fence(&table, fence)?;
        host.fence.set(table, script).await
    }

    async fn repair(&self, host: &Host) -> anyhow::Result<()> {
        // Ports are still wired on a host that cannot fence.
        if let Err(error) = host.fence.mend().await {
            tracing::warn!("could not mend the fence: {error:#}");
        }
        Ok(())
    }

    async fn mend(&self, host: &Host, name: &LinkName) -> anyhow::Result<()> {
        let netlink = &host.netlink;
        if name.is_bridge() {
            let bridge = host.require(name).await?;
            if let Some(mtu) = narrowest_port(&bridge, &netlink.links().await?) {
                netlink.set(LinkUnspec::new_with_index(bridge.index).mtu(mtu)).await?;
            }
        } else if let Some(outer) = veth_peer(host, name).await? {
            Sysctls::for_tenant_link(&outer.name).restore()?;
            for end in [name.as_str(), outer.name.as_str()] {
                netlink.set(LinkUnspec::new_with_name(end).mtu(WIDE)).await?;
            }
        }
        Ok(())
    }

    async fn describe(
        &self,
        host: &Host,
        only: Option<&LinkName>,
        seen: &[LinkInfo],
        links: &mut HostLinks,
    ) -> anyhow::Result<()> {
        let bridge = match seen.first().filter(|_| only.is_some()).and_then(|link| link.controller) {
            Some(index) => host.netlink.link_at(index).await?,
            None => None,
        };
        let names: BTreeMap<u32, LinkName> =
            seen.iter().chain(&bridge).filter_map(|link| Some((link.index, host.name_of(link)?))).collect();
        let mut tunnels = tunnels::describe(&host.netlink, seen).await?;
        let all = seen;
        for (name, seen) in all.iter().filter_map(|link| Some((names.get(&link.index)?, link))) {
            let Some(link) = links.get_mut(name) else { continue };
            link.bridge = seen.controller.and_then(|index| names.get(&index)).cloned();
            link.exit = match tunnels.remove(&seen.index) {
                Some(tunnel) => Some(Exit::Tunnel(tunnel)),
                None if name.is_exit() => self.physical_of(host, name, seen).await.map(Exit::Physical),
                None => None,
            };
            if name.is_bridge() && narrowest_port(seen, all).is_some_and(|mtu| mtu != seen.mtu) {
                link.drift.insert(Drift::Mtu);
            }
            if let Some(outer) = veth_peer(host, name).await? {
                if [seen.mtu, outer.mtu] != [WIDE; 2] {
                    link.drift.insert(Drift::Mtu);
                }
                if !outer.is_hardened {
                    link.drift.insert(Drift::Sysctls);
                }
            }
        }
        Ok(())
    }
}
