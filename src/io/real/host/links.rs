//! The veths from a namespace to the host, with their addresses and routes.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ipnet::IpNet;
use lbaasd_core::agent::Device;
use lbaasd_core::drift::Drift;
use lbaasd_core::model::LoadBalancerId;
use lbaasd_core::protocol::{LinkName, PortSpec, Route};
use rtnetlink::packet_route::link::{AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoData, InfoVeth, LinkAttribute};
use rtnetlink::{LinkUnspec, LinkVeth};
use tokio::time::Instant;

use super::drift;
use super::namespace::Namespace;
use super::netlink::{LinkInfo, Netlink, RouteInfo};
use super::notices::Notices;
use super::routing::Routing;
use super::sysctls::{SysctlFolders, Sysctls};

const CARRIER_TIMEOUT: Duration = Duration::from_secs(5);
/// Before each announcement of a port that has come from another host.
pub const ARRIVAL_PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1_500)];

/// Before each announcement of a port inside OpenStack. The cloud drops its frames until it has wired the port, and does not say when that is.
pub const WIRING_PAUSES: [Duration; 7] = [
    Duration::from_millis(250),
    Duration::from_millis(750),
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(4),
    Duration::from_secs(8),
    Duration::from_secs(16),
];

pub struct Links {
    host: Netlink,
    group: u32,
    /// The host's, from when the first link is made.
    sysctl_folders: OnceLock<SysctlFolders>,
}

impl Links {
    pub fn new(group: u32) -> anyhow::Result<Self> {
        Ok(Self { host: Netlink::connect()?, group, sysctl_folders: OnceLock::new() })
    }

    pub async fn inspect(inside: &Netlink) -> anyhow::Result<Device> {
        let routing = Routing::read(inside).await?;
        let mut device = Device {
            namespace: true,
            routes: routing.own_routes(),
            drift: drift::find(inside, &routing).await?,
            ..Device::default()
        };
        for link in &routing.links {
            let Some(name) = LinkName::recognise(&link.name) else { continue };
            let (shared, own): (BTreeSet<IpNet>, _) =
                routing.addresses_on(link.index).into_iter().partition(is_shared_vip);
            device.shared_vips.extend(shared.iter().map(IpNet::addr));
            device.links.insert(name, link.with_addresses(own));
        }
        Ok(device)
    }

    /// How the host's ends of a device's links have drifted. Only inside OpenStack does no L2 agent see to them.
    pub async fn host_drift(&self, device: &Device) -> anyhow::Result<BTreeSet<Drift>> {
        let mut drift = BTreeSet::new();
        for (name, inner) in &device.links {
            let Some(outer) = self.host.link(name).await? else { continue };
            if !outer.is_hardened {
                drift.insert(Drift::Sysctls);
            }
            if outer.mtu != inner.mtu {
                drift.insert(Drift::Mtu);
            }
        }
        Ok(drift)
    }

    pub async fn mend_host_ends(&self, device: &Device) -> anyhow::Result<()> {
        for (name, inner) in &device.links {
            Sysctls::for_tenant_link(name.as_str()).restore()?;
            self.host.set(LinkUnspec::new_with_name(name.as_str()).mtu(inner.mtu)).await?;
        }
        Ok(())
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
        let folders = self.sysctl_folders.get_or_init(|| SysctlFolders::open(&["ipv4", "ipv6"]));
        Ok(Sysctls::for_tenant_link(name.as_str()).write_in(folders)?)
    }

    /// Leaves the link with the port's addresses and no others.
    pub async fn configure(&self, namespace: &Namespace, port: &PortSpec) -> anyhow::Result<()> {
        let (inside, index) = self.set_up(namespace, port).await?;
        Ok(inside.set_addresses(index, &port.address_set()).await?)
    }

    /// Like [`Self::configure`], but other addresses stay.
    pub async fn configure_shared(&self, namespace: &Namespace, port: &PortSpec) -> anyhow::Result<()> {
        let (inside, index) = self.set_up(namespace, port).await?;
        Ok(inside.add_addresses(index, &port.address_set()).await?)
    }

    /// The host's end goes first, because only the inner end is inspected. Returns the inner end's index.
    async fn set_up(&self, namespace: &Namespace, port: &PortSpec) -> anyhow::Result<(Netlink, u32)> {
        let inside = namespace.netlink()?;
        let mtu = u16::from(port.mtu).into();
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
        inside.set(LinkUnspec::new_with_index(inner.index).address(port.mac.0.into()).mtu(mtu).arp(true).up()).await?;
        if port.addresses.iter().any(|(_, address)| address.addr().is_ipv6()) {
            namespace.request(|| Sysctls::default().ipv6_on(port.link().as_str(), true).restore())?;
        }
        Ok((inside, inner.index))
    }

    pub async fn raise(&self, name: &LinkName) -> anyhow::Result<()> {
        Ok(self.host.set(LinkUnspec::new_with_name(name.as_str()).up()).await?)
    }

    pub async fn add_vips(namespace: &Namespace, link: &LinkName, vips: &BTreeSet<IpAddr>) -> anyhow::Result<()> {
        let inside = namespace.netlink()?;
        let index = require(&inside, link).await?.index;
        Ok(inside.add_addresses(index, &vips.iter().copied().map(IpNet::from).collect()).await?)
    }

    pub async fn drop_shared_vips(namespace: &Namespace) -> anyhow::Result<()> {
        Ok(namespace.netlink()?.delete_addresses(|_, address| is_shared_vip(&address)).await?)
    }

    pub async fn delete_addresses(namespace: &Namespace, unwanted: &BTreeSet<IpNet>) -> anyhow::Result<()> {
        Ok(namespace.netlink()?.delete_addresses(|_, address| unwanted.contains(&address)).await?)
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
        let inside = namespace.netlink()?;
        let started = Instant::now();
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

    /// Tells physical switches and neighbours of a move. The link may be wired before or after its order arrives, and
    /// the old copy may speak last, so once is not enough.
    pub async fn announce_arrival(id: LoadBalancerId, port: PortSpec, pauses: &[Duration]) -> anyhow::Result<()> {
        for pause in pauses {
            tokio::time::sleep(*pause).await;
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

/// On a copy's own port the VIPs have the longest prefix, which no subnet has.
fn is_shared_vip(address: &IpNet) -> bool {
    address.prefix_len() == address.max_prefix_len()
}

pub async fn require(netlink: &Netlink, name: &LinkName) -> anyhow::Result<LinkInfo> {
    netlink.link(name).await?.with_context(|| format!("{name} is missing"))
}
