//! The veths from a namespace to the host, with their addresses and routes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ipnet::IpNet;
use rtnetlink::packet_route::link::{AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoData, InfoVeth, LinkAttribute};
use rtnetlink::{LinkUnspec, LinkVeth};
use tokio::time::Instant;

use crate::core::agent::{Device, Link};
use crate::core::model::LoadBalancerId;
use crate::core::protocol::{LinkName, PortSpec, Route};
use crate::io::real::namespace::Namespace;
use crate::io::real::netlink::{LinkInfo, Netlink, RouteInfo};
use crate::io::real::notices::Notices;
use crate::io::real::switch::seal;

const CARRIER_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Links {
    host: Netlink,
    group: u32,
}

impl Links {
    pub fn new(group: u32) -> anyhow::Result<Self> {
        Ok(Self { host: Netlink::connect()?, group })
    }

    /// Also says whether keepalived has put the VIPs there.
    pub async fn inspect(inside: &Netlink) -> anyhow::Result<(Device, bool)> {
        let mut addresses = inside.addresses().await?;
        let has_shared_vips = addresses.values().flatten().any(is_shared_vip);
        let mut device = Device { namespace: true, ..Device::default() };
        let mut names = BTreeMap::new();
        for LinkInfo { index, name, mac, mtu, up, running, .. } in inside.links().await? {
            let Some(name) = LinkName::recognise(&name) else { continue };
            let addresses = own_addresses(addresses.remove(&index).unwrap_or_default());
            device.links.insert(name.clone(), Link { mac, mtu, up, carrier: running, addresses });
            names.insert(index, name);
        }
        let ours = |route: RouteInfo| {
            Some(Route { destination: route.destination, via: route.via?, link: names.get(&route.link?)?.clone() })
        };
        device.routes = inside.routes().await?.into_iter().filter(|route| route.is_static).filter_map(ours).collect();
        Ok((device, has_shared_vips))
    }

    pub async fn create(&self, namespace: &Namespace, name: &LinkName) -> anyhow::Result<()> {
        if let Some(stale) = self.host.own_link(name, self.group).await? {
            // Otherwise its other end is in a namespace that has lost its name.
            ensure!(namespace.netlink()?.link(name).await?.is_none(), "{name} exists");
            self.host.delete(stale.index).await?;
        }
        let inner = LinkUnspec::new_with_name(name.as_str()).setns_by_fd(namespace.descriptor()).build();
        let veth = LinkVeth::new(name.as_str(), name.as_str()).set_info_data(InfoData::Veth(InfoVeth::Peer(inner)));
        self.host.add(veth.link_group(self.group)).await?;
        Ok(seal(name.as_str())?)
    }

    /// The host's end goes first, because only the inner end is inspected.
    pub async fn configure(&self, namespace: &Namespace, port: &PortSpec) -> anyhow::Result<()> {
        let (inside, mtu) = (namespace.netlink()?, u16::from(port.mtu).into());
        let inner = require(&inside, &port.link()).await?;
        self.host.set(LinkUnspec::new_with_index(require(&self.host, &port.link()).await?.index).mtu(mtu)).await?;
        if port.addresses.iter().all(|(_, address)| address.addr().is_ipv4()) {
            // A link-local address would be multicast to every port of the network, several times. A kernel without IPv6 refuses this.
            let none = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
            drop(
                inside
                    .set(
                        LinkUnspec::new_with_index(inner.index)
                            .append_extra_attribute(LinkAttribute::AfSpecUnspec(vec![none])),
                    )
                    .await,
            );
        }
        inside.set(LinkUnspec::new_with_index(inner.index).address(port.mac.0.into()).mtu(mtu).up()).await?;
        Ok(inside.set_addresses(inner.index, &port.address_set()).await?)
    }

    pub async fn raise(&self, name: &LinkName) -> anyhow::Result<()> {
        Ok(self.host.set(LinkUnspec::new_with_name(name.as_str()).up()).await?)
    }

    pub async fn drop_shared_vips(namespace: &Namespace) -> anyhow::Result<()> {
        let inside = namespace.netlink()?;
        for (index, addresses) in inside.addresses().await?.into_iter().filter(|(_, all)| all.iter().any(is_shared_vip))
        {
            inside.set_addresses(index, &own_addresses(addresses)).await?;
        }
        Ok(())
    }

    pub async fn set_routes(namespace: &Namespace, routes: &BTreeSet<Route>) -> anyhow::Result<()> {
        let inside = namespace.netlink()?;
        let mut wanted = Vec::new();
        for route in routes {
            let link = Some(require(&inside, &route.link).await?.index);
            wanted.push(RouteInfo { destination: route.destination, via: Some(route.via), link, is_static: true });
        }
        Ok(inside.set_routes(&wanted).await?)
    }

    /// Waits until both ends, and the bridge behind them, pass traffic. It also polls, as the
    /// kernel holds back a carrier's event for up to a second unless somebody asks.
    pub async fn await_carrier(&self, namespace: &Namespace, name: &LinkName) -> anyhow::Result<()> {
        let (inside, started) = (namespace.netlink()?, Instant::now());
        let notices = Notices::subscribe(Notices::LINKS)?;
        // Open vSwitch's datapath is a link's master too, and is always down.
        let is_ours = |bridge: &LinkInfo| bridge.group == self.group;
        while started.elapsed() < CARRIER_TIMEOUT {
            let outer = require(&self.host, name).await?;
            let bridge = match outer.controller {
                Some(index) => self.host.link_at(index).await?,
                None => None,
            };
            if outer.running
                && bridge.filter(is_ours).is_none_or(|bridge| bridge.running)
                && require(&inside, name).await?.running
            {
                return Ok(());
            }
            notices.wait(started.elapsed() / 4 + Duration::from_millis(2)).await?;
        }
        bail!("the L2 agent did not bring it up within {} s", CARRIER_TIMEOUT.as_secs())
    }

    /// The namespace is set up so that the kernel announces a link whenever its MAC is set.
    pub async fn announce(namespace: &Namespace, port: &PortSpec) -> anyhow::Result<()> {
        let inside = namespace.netlink()?;
        let index = require(&inside, &port.link()).await?.index;
        Ok(inside.set(LinkUnspec::new_with_index(index).address(port.mac.0.into())).await?)
    }

    /// Tells physical switches of a move. The link may be wired before or after its order arrives, and the old copy
    /// may speak last, so once is not enough.
    pub async fn announce_arrival(id: LoadBalancerId, port: PortSpec) -> anyhow::Result<()> {
        for pause in [0, 100, 400, 1_500].map(Duration::from_millis) {
            tokio::time::sleep(pause).await;
            Self::announce(&Namespace::require(id)?, &port).await?;
        }
        Ok(())
    }

    /// The kernel takes tens of milliseconds over this, within the call that sends the request.
    pub async fn delete(namespace: &Namespace, name: &LinkName) -> anyhow::Result<()> {
        let name = name.clone();
        let delete = async move {
            let inside = Netlink::connect()?;
            match inside.link(&name).await? {
                Some(link) => inside.delete(link.index).await,
                None => Ok(()),
            }
        };
        Ok(namespace
            .enter(|| tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(delete))
            .await?)
    }
}

/// keepalived's addresses have the longest prefix, which no subnet has.
fn is_shared_vip(address: &IpNet) -> bool {
    address.prefix_len() == address.max_prefix_len()
}

fn own_addresses(addresses: BTreeSet<IpNet>) -> BTreeSet<IpNet> {
    addresses.into_iter().filter(|address| !is_shared_vip(address)).collect()
}

pub async fn require(netlink: &Netlink, name: &LinkName) -> anyhow::Result<LinkInfo> {
    netlink.link(name).await?.with_context(|| format!("{name} is missing"))
}
