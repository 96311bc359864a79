//! The real switch. What Linux bridges and Open vSwitch have in common is here, and the rest is a [`Backend`].

mod address_probe;
mod bridges;
mod far_ends;
mod host_isolation;
mod host_table;
mod ovs;
mod ovs_tools;
mod sites;
mod tunnels;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
pub use bridges::Bridges;
use futures::StreamExt;
use futures::future::try_join_all;
use ipnet::IpNet;
pub use ovs::Ovs;
pub use ovs_tools::OvsSettings;
use rtnetlink::packet_core::NetlinkPayload;
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::{LinkUnspec, MulticastGroup};
use tokio::sync::mpsc;

use self::far_ends::FarEnds;
use self::host_table::HostTable;
use super::host::netlink::{LinkInfo, Netlink};
use super::host::routing::Routing;
use super::host::sysctls::Sysctls;
use super::state_dir::{StateDir, found, read_json, write_durably};
use crate::io::host::Switch;
use lbaasd_core::Json;
use lbaasd_core::dataplane::{Exit, MacFilter};
use lbaasd_core::drift::{Drift, in_words};
use lbaasd_core::l2::{HostLink, HostLinks, Plug, SwitchEvent, SwitchTask};
use lbaasd_core::model::{Mtu, overlap};
use lbaasd_core::protocol::{LinkName, Wiring};

const WIRING_FILE: &str = "wiring.json";
const LOOKS_AT_ONCE: usize = 16;

/// What an `async fn` of a trait returns, when another thread may poll it.
pub trait SendFuture<T = ()>: Future<Output = anyhow::Result<T>> + Send {}
impl<T, F: Future<Output = anyhow::Result<T>> + Send> SendFuture<T> for F {}

/// What forwards the frames. Each network has a link that is called its bridge, by which the host can be on it.
pub trait Backend: Send + Sync + 'static {
    /// Makes the link, in the host's link group.
    fn add_bridge(&self, host: &Host, name: &LinkName) -> impl SendFuture;
    fn delete_bridge_if_empty(&self, host: &Host, bridge: &LinkName) -> impl SendFuture;
    /// The link is raised or lowered afterwards.
    fn plug(&self, host: &Host, plug: &Plug, up: bool) -> impl SendFuture;
    fn set_exit(&self, host: &Host, link: &LinkName, bridge: &LinkName, exit: &Exit) -> impl SendFuture;
    fn delete_exit(&self, host: &Host, link: &LinkName) -> impl SendFuture;
    fn set_fence(&self, host: &Host, fence: &MacFilter) -> impl SendFuture;
    /// Puts back whatever it may have lost. It comes before each survey.
    fn repair(&self, host: &Host) -> impl SendFuture;
    /// Mends the drift that [`Self::describe`] has added to a link.
    fn mend(&self, host: &Host, link: &LinkName) -> impl SendFuture;
    /// Adds bridges and exits to what the kernel has said of one link, or of all.
    fn describe(
        &self,
        host: &Host,
        only: Option<&LinkName>,
        seen: &[LinkInfo],
        links: &mut HostLinks,
    ) -> impl SendFuture;
}

/// The links that were made from one state folder.
pub struct Host {
    netlink: Netlink,
    group: u32,
    wiring_file: PathBuf,
    fence: HostTable,
    shield: HostTable,
    far_ends: FarEnds,
}

pub struct HostSwitch<B>(pub Host, pub B);

impl Host {
    pub fn new(state: &StateDir) -> anyhow::Result<Self> {
        Self::at(state.path())
    }

    /// For a folder that another process holds.
    pub fn at(folder: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            netlink: Netlink::connect()?,
            group: StateDir::link_group_of(folder),
            wiring_file: folder.join(WIRING_FILE),
            fence: HostTable::default(),
            shield: HostTable::default(),
            far_ends: FarEnds::default(),
        })
    }

    pub fn remembered(&self) -> Option<Wiring> {
        read_json(&self.wiring_file, Wiring::from_json)
    }

    /// In `/run`, so that it goes when the host restarts.
    fn outdated_mark(&self) -> PathBuf {
        format!("/run/lbaasd-{}-wiring-outdated", self.group).into()
    }

    fn mark_outdated(&self, is_outdated: bool) -> anyhow::Result<()> {
        let mark = self.outdated_mark();
        // On a read-only mount, even removing a file that is not there fails.
        if mark.exists() == is_outdated {
            return Ok(());
        }
        let done = if is_outdated { std::fs::write(&mark, "") } else { std::fs::remove_file(&mark) };
        done.with_context(|| mark.display().to_string())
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
        Bridges::default().set_fence(self, &MacFilter::new()).await?;
        found(std::fs::remove_file(&self.wiring_file))?;
        self.mark_outdated(false)?;
        let mut links = self.netlink.links().await?;
        links.retain(|link| self.name_of(link).is_some());
        for link in &links {
            self.netlink.delete(link.index).await?;
            sites::fitted(link)
                .into_iter()
                .try_for_each(|fitted| super::host::namespace::Namespace::delete(fitted.0))?;
        }
        self.remove_shield().await?;
        Ok(links.len())
    }

    fn name_of(&self, link: &LinkInfo) -> Option<LinkName> {
        LinkName::recognise(&link.name).filter(|_| link.group == self.group)
    }

    /// Gives `None` for a link that is not ours. A bridge needs the host's routing.
    async fn describe(
        &self,
        link: &LinkInfo,
        routing: Option<&Routing>,
    ) -> anyhow::Result<Option<(LinkName, HostLink)>> {
        let Some(name) = self.name_of(link) else { return Ok(None) };
        let described = match routing {
            Some(routing) if name.is_bridge() => describe_bridge(&name, link, routing)?,
            _ => self.describe_port(&name, link).await,
        };
        Ok(Some((name, described)))
    }

    /// Or an exit.
    async fn describe_port(&self, name: &LinkName, link: &LinkInfo) -> HostLink {
        let mut port = HostLink {
            up: link.up,
            fitted: sites::fitted(link),
            mtu: Some(link.mtu),
            far_end: self.far_ends.look(name, link).await,
            ..HostLink::default()
        };
        // A link is hardened just after it is made, and before it is raised.
        if link.up && !link.is_hardened {
            port.drift.insert(Drift::Sysctls);
        }
        port
    }

    async fn link(&self, name: &LinkName) -> anyhow::Result<Option<LinkInfo>> {
        Ok(self.netlink.own_link(name, self.group).await?)
    }

    async fn require(&self, name: &LinkName) -> anyhow::Result<LinkInfo> {
        self.link(name).await?.with_context(|| format!("{name} has gone"))
    }

    async fn delete(&self, name: &LinkName) -> anyhow::Result<()> {
        match self.link(name).await? {
            Some(link) => Ok(self.netlink.delete(link.index).await?),
            None => Ok(()),
        }
    }
}

fn describe_bridge(name: &LinkName, link: &LinkInfo, routing: &Routing) -> anyhow::Result<HostLink> {
    let mut bridge = HostLink { up: link.up, addresses: routing.addresses_on(link.index), ..HostLink::default() };
    if bridge_sysctls(name, &bridge.addresses).have_drifted()? {
        bridge.drift.insert(Drift::Sysctls);
    }
    bridge.drift.extend(routing.kernel_route_drift(link));
    if !bridge.addresses.is_empty() && link.mac != name.gateway_mac() {
        bridge.drift.insert(Drift::Mac);
    }
    Ok(bridge)
}

fn bridge_sysctls(name: &LinkName, addresses: &BTreeSet<IpNet>) -> Sysctls {
    Sysctls::of_bridge(name.as_str(), addresses.iter().any(|address| address.addr().is_ipv6()))
}

impl<B: Backend> HostSwitch<B> {
    async fn describe(&self, only: Option<&LinkName>) -> anyhow::Result<HostLinks> {
        let Self(host, backend) = self;
        let seen: Vec<LinkInfo> = match only {
            Some(name) => host.netlink.link(name).await?.into_iter().collect(),
            None => host.netlink.links().await?,
        };
        if only.is_none() {
            host.far_ends.forget_all_but(&seen);
        }
        let has_bridges = seen.iter().any(|link| host.name_of(link).is_some_and(|name| name.is_bridge()));
        let routing = if has_bridges { Some(Routing::of(&host.netlink, Vec::new()).await?) } else { None };
        let mut links = HostLinks::new();
        for batch in seen.chunks(LOOKS_AT_ONCE) {
            let looks: Vec<_> = batch.iter().map(|link| host.describe(link, routing.as_ref())).collect();
            links.extend(try_join_all(looks).await?.into_iter().flatten());
            // A host may have thousands, and other tasks share this thread.
            tokio::task::yield_now().await;
        }
        backend.describe(host, only, &seen, &mut links).await.map(|()| links)
    }

    /// The bridge, made if need be, and up. Its MTU follows its ports by itself.
    async fn bridge(&self, name: &LinkName) -> anyhow::Result<LinkInfo> {
        let Self(host, backend) = self;
        backend.add_bridge(host, name).await?;
        let bridge = host.require(name).await?;
        if !bridge.up {
            bridge_sysctls(name, &BTreeSet::new()).write()?;
            host.netlink.set(LinkUnspec::new_with_index(bridge.index).up()).await?;
        }
        Ok(bridge)
    }

    /// An address that clashes is left off and reported, and does not hold up the others.
    async fn set_bridge(&self, name: &LinkName, wanted: &BTreeSet<IpNet>) -> anyhow::Result<()> {
        let LinkInfo { index, mac, mtu, .. } = self.bridge(name).await?;
        if mtu < u16::from(Mtu::SMALLEST).into() {
            // The kernel has taken IPv6 off the bridge, and refuses such addresses until the MTU is back.
            self.1.mend(&self.0, name).await?;
        }
        let netlink = &self.0.netlink;
        let present = netlink.addresses().await?.remove(&index).unwrap_or_default();
        let mut addresses = wanted.clone();
        let mut result = Ok(());
        for address in wanted.difference(&present) {
            if let Err(clash) = self.0.check_no_clash(name, *address).await {
                addresses.remove(address);
                result = Err(clash);
            }
        }
        // Other hosts are told this MAC, so no other bridge may have it.
        if !wanted.is_empty() && mac != name.gateway_mac() {
            netlink.set(LinkUnspec::new_with_index(index).address(name.gateway_mac().0.into())).await?;
        }
        bridge_sysctls(name, &addresses).restore()?;
        netlink.set_addresses(index, &addresses).await?;
        result
    }

    async fn mend(&self, name: &LinkName, mtu: Option<u32>) -> anyhow::Result<()> {
        let Self(host, backend) = self;
        let Some(link) = host.link(name).await? else { return Ok(()) };
        if let Some(mtu) = mtu.filter(|mtu| *mtu != link.mtu) {
            host.netlink.set(LinkUnspec::new_with_index(link.index).mtu(mtu)).await?;
        }
        if name.is_bridge() {
            let routing = Routing::of(&host.netlink, Vec::new()).await?;
            bridge_sysctls(name, &routing.addresses_on(link.index)).restore()?;
            routing.restore_kernel_routes(&host.netlink, &link).await?;
        } else {
            Sysctls::for_tenant_link(name.as_str()).restore()?;
        }
        backend.mend(host, name).await
    }

    async fn wire(&self, plug: &Plug, up: bool) -> anyhow::Result<()> {
        let Some(link) = self.0.link(&plug.link).await? else { return Ok(()) };
        self.bridge(&plug.bridge).await?;
        // Plugged first and raised second: the carrier tells the other end that traffic can flow.
        self.1.plug(&self.0, plug, up).await?;
        let change = LinkUnspec::new_with_index(link.index);
        Ok(self.0.netlink.set(if up { change.up() } else { change.down() }).await?)
    }
}

impl<B: Backend> Switch for HostSwitch<B> {
    fn remembered(&self) -> Option<Wiring> {
        if self.0.outdated_mark().exists() {
            tracing::info!("the saved wiring is outdated, so the links stay as they are until a controller answers");
            return None;
        }
        self.0.remembered()
    }

    async fn run(&self, task: &SwitchTask) -> anyhow::Result<HostLinks> {
        let Self(host, backend) = self;
        match task {
            SwitchTask::Look(_) => {}
            SwitchTask::Survey => {
                host.raise_shield().await;
                backend.repair(host).await?;
            }
            SwitchTask::SetBridge(name, addresses) => self.set_bridge(name, addresses).await?,
            SwitchTask::DeleteBridgeIfEmpty(name) => backend.delete_bridge_if_empty(host, name).await?,
            SwitchTask::Wire { plug, up } => self.wire(plug, *up).await?,
            SwitchTask::WireIfUnclaimed { plug, addresses } => {
                address_probe::check_unclaimed(plug.bridge.clone(), addresses.clone()).await?;
                self.wire(plug, true).await?;
            }
            SwitchTask::Fit(link, site) => host.fit(link, site).await?,
            SwitchTask::Unfit(link, owner) => host.unfit(link, *owner).await?,
            SwitchTask::SetExit { link, bridge, exit } => {
                self.bridge(bridge).await?;
                backend.set_exit(host, link, bridge, exit).await?;
            }
            SwitchTask::DeleteExit(link) => backend.delete_exit(host, link).await?,
            SwitchTask::Mend { link, drift, mtu } => {
                tracing::info!("mending {} on {link}", in_words(drift));
                self.mend(link, *mtu).await?;
            }
            SwitchTask::SetFence(fence) => return backend.set_fence(host, fence).await.map(|()| HostLinks::new()),
            SwitchTask::MarkOutdated(is_outdated) => {
                return host.mark_outdated(*is_outdated).map(|()| HostLinks::new());
            }
            SwitchTask::Remember(wiring) => {
                let file = host.wiring_file.clone();
                let text = wiring.to_json();
                return tokio::task::spawn_blocking(move || write_durably(&file, &text))
                    .await?
                    .map(|()| HostLinks::new());
            }
        }
        self.describe(task.subject()).await
    }
}
