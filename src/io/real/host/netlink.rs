//! Links, addresses and routes of one network namespace, through rtnetlink.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use ipnet::IpNet;
use lbaasd_core::dataplane::Link;
use lbaasd_core::model::Mac;
use lbaasd_core::protocol::LinkName;
use nix::errno::Errno;
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope, CacheInfo};
use rtnetlink::packet_route::link::{
    AfSpecInet, AfSpecInet6, AfSpecUnspec, InfoData, InfoKind, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo as Detail,
    LinkMessage,
};
use rtnetlink::packet_route::neighbour_table::{NeighbourTableAttribute, NeighbourTableMessage};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteProtocol,
};
use rtnetlink::packet_route::rule::RuleMessage;
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage};
use rtnetlink::{Handle, LinkMessageBuilder, RouteMessageBuilder};
use tokio::sync::Mutex;

/// With the pauses between them, these take about two seconds.
const MOST_DUMP_TRIES: u32 = 30;
const KEEPS_CHANGING: &str = "the network keeps changing while the kernel lists it";
const DUMP_PAUSE_STEP: Duration = Duration::from_millis(5);
/// What a route gets that is added without a metric.
const IPV6_DEFAULT_METRIC: u32 = 1024;

/// Stays in the namespace in which it was made. The socket closes with the last clone.
#[derive(Clone)]
pub struct Netlink(pub Handle, Arc<Mutex<()>>);

#[derive(Clone, Debug)]
pub struct LinkInfo {
    pub index: u32,
    pub name: String,
    pub mac: Mac,
    pub mtu: u32,
    pub group: u32,
    pub controller: Option<u32>,
    pub up: bool,
    /// It has a carrier, and the kernel has acted on that.
    pub running: bool,
    pub uses_arp: bool,
    /// It has the values of `Sysctls::for_tenant_link`. They come with a link, and cost far more to read from `/proc`.
    pub is_hardened: bool,
    pub is_bridge: bool,
    /// It is a network card, or a bond or a VLAN of some.
    pub is_hardware: bool,
    pub alias: String,
    pub vxlan: Vec<InfoVxlan>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteInfo {
    pub destination: IpNet,
    pub via: Option<IpAddr>,
    pub link: Option<u32>,
    /// Added as lbaasd adds its own: static, in the main table, and with no metric or other option.
    pub is_static: bool,
}

impl Netlink {
    pub fn connect() -> io::Result<Self> {
        let (mut connection, handle, _) = rtnetlink::new_connection()?;
        // The message that ends a dump may be the only one to say that it was interrupted.
        connection.set_forward_done(true);
        tokio::spawn(connection);
        Ok(Self(handle, Arc::default()))
    }

    /// Every listing goes through here. The kernel sends one in parts, and may skip entries when something changes
    /// between two. It then marks the listing as interrupted, and it is asked for again.
    pub async fn dump(&self, question: RouteNetlinkMessage) -> io::Result<Vec<RouteNetlinkMessage>> {
        // A socket serves one dump at a time.
        let _turn = self.1.lock().await;
        for tries in 1..=MOST_DUMP_TRIES {
            match self.dump_once(question.clone()).await {
                // The socket is busy while the dump of a task that was dropped runs out.
                Err(error) if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::ResourceBusy) => {
                    tokio::time::sleep(DUMP_PAUSE_STEP * tries).await;
                }
                result => return result,
            }
        }
        Err(io::Error::other(KEEPS_CHANGING))
    }

    async fn dump_once(&self, question: RouteNetlinkMessage) -> io::Result<Vec<RouteNetlinkMessage>> {
        let mut request = NetlinkMessage::from(question);
        request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
        let mut replies = self.0.clone().request(request).map_err(plain)?;
        let mut entries = Vec::new();
        let mut is_interrupted = false;
        while let Some(reply) = replies.next().await {
            is_interrupted |= reply.header.flags & NLM_F_DUMP_INTR != 0;
            match reply.payload {
                NetlinkPayload::InnerMessage(entry) => entries.push(entry),
                NetlinkPayload::Error(error) => return Err(error.to_io()),
                NetlinkPayload::Done(done) if done.code < 0 => return Err(io::Error::from_raw_os_error(-done.code)),
                NetlinkPayload::Done(_) if !is_interrupted => return Ok(entries),
                _ => {}
            }
        }
        Err(io::ErrorKind::Interrupted.into())
    }

    /// Sends a request that adds or deletes something, and waits for the kernel's verdict.
    pub async fn change(&self, message: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
        let mut request = NetlinkMessage::from(message);
        request.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
        match self.0.clone().request(request).map_err(plain)?.next().await.map(|reply| reply.payload) {
            Some(NetlinkPayload::Error(error)) if error.code.is_some() => Err(error.to_io()),
            _ => Ok(()),
        }
    }

    pub async fn links(&self) -> io::Result<Vec<LinkInfo>> {
        let entries = self.dump(RouteNetlinkMessage::GetLink(LinkMessage::default())).await?;
        let link =
            |entry| if let RouteNetlinkMessage::NewLink(link) = entry { Some(LinkInfo::from(&link)) } else { None };
        Ok(entries.into_iter().filter_map(link).collect())
    }

    /// Asking also makes the kernel act on a change of carrier that it would put off for a second.
    pub async fn link(&self, name: &LinkName) -> io::Result<Option<LinkInfo>> {
        self.link_named(name.as_str()).await
    }

    pub async fn link_named(&self, name: &str) -> io::Result<Option<LinkInfo>> {
        one_link(self.0.link().get().match_name(name)).await
    }

    pub async fn link_at(&self, index: u32) -> io::Result<Option<LinkInfo>> {
        one_link(self.0.link().get().match_index(index)).await
    }

    /// A link of ours. One that only has our name belongs to somebody else, and is an error.
    pub async fn own_link(&self, name: &LinkName, group: u32) -> io::Result<Option<LinkInfo>> {
        match self.link(name).await? {
            Some(link) if link.group != group => {
                Err(io::Error::other(format!("{name} exists, and was not made from this state folder")))
            }
            link => Ok(link),
        }
    }

    pub async fn add<T>(&self, link: LinkMessageBuilder<T>) -> io::Result<()> {
        self.0.link().add(link.build()).execute().await.map_err(plain)
    }

    pub async fn set<T>(&self, link: LinkMessageBuilder<T>) -> io::Result<()> {
        self.0.link().set(link.build()).execute().await.map_err(plain)
    }

    pub async fn delete(&self, index: u32) -> io::Result<()> {
        unless_gone(self.0.link().del(index).execute().await).map(drop)
    }

    /// Each link's addresses, without the link-local ones that the kernel makes.
    pub async fn addresses(&self) -> io::Result<BTreeMap<u32, BTreeSet<IpNet>>> {
        let mut addresses: BTreeMap<u32, BTreeSet<IpNet>> = BTreeMap::new();
        for (address, message) in self.global_addresses().await? {
            addresses.entry(message.header.index).or_default().insert(address);
        }
        Ok(addresses)
    }

    pub async fn delete_addresses(&self, is_unwanted: impl Fn(u32, IpNet) -> bool) -> io::Result<()> {
        // Last first, since an IPv4 address takes the later ones of its subnet with it.
        for (address, message) in self.global_addresses().await?.into_iter().rev() {
            if is_unwanted(message.header.index, address) {
                self.0.address().del(message).execute().await.map_err(plain)?;
            }
        }
        Ok(())
    }

    pub async fn set_addresses(&self, index: u32, wanted: &BTreeSet<IpNet>) -> io::Result<()> {
        self.delete_addresses(|link, address| link == index && !wanted.contains(&address)).await?;
        self.add_addresses(index, wanted).await
    }

    pub async fn add_addresses(&self, index: u32, wanted: &BTreeSet<IpNet>) -> io::Result<()> {
        for address in wanted {
            let mut request = self.0.address().add(index, address.addr(), address.prefix_len()).replace();
            if address.addr().is_ipv6() {
                // While duplicate detection runs, nothing can bind the address.
                request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
            }
            if address.addr().is_ipv6() && address.prefix_len() == address.max_prefix_len() {
                // A VIP beside the link's own address. It is deprecated, so that no connection to a member comes from it.
                let mut lifetimes = CacheInfo::default();
                (lifetimes.ifa_preferred, lifetimes.ifa_valid) = (0, u32::MAX);
                request.message_mut().attributes.push(AddressAttribute::CacheInfo(lifetimes));
            }
            if address.addr().is_loopback() {
                request.message_mut().header.scope = AddressScope::Host;
            }
            request.execute().await.map_err(plain)?;
        }
        Ok(())
    }

    /// The main table, both families.
    pub async fn routes(&self) -> io::Result<Vec<RouteInfo>> {
        Ok(self
            .route_messages()
            .await?
            .iter()
            .filter(|route| route.header.table == RouteHeader::RT_TABLE_MAIN)
            .filter_map(route_info)
            .collect())
    }

    /// Makes these the only static routes.
    pub async fn set_routes(&self, wanted: &[RouteInfo]) -> io::Result<()> {
        for route in wanted {
            self.0.route().add(route_message(route)?).replace().execute().await.map_err(plain)?;
        }
        for route in self.routes().await?.iter().filter(|route| route.is_static && !wanted.contains(route)) {
            self.0.route().del(route_message(route)?).execute().await.map_err(plain)?;
        }
        Ok(())
    }

    /// Deletes the static routes over one link, but for these.
    pub async fn keep_routes_over(&self, link: u32, wanted: &[RouteInfo]) -> io::Result<()> {
        let present = self.routes().await?;
        for route in
            present.iter().filter(|route| route.is_static && route.link == Some(link) && !wanted.contains(route))
        {
            self.0.route().del(route_message(route)?).execute().await.map_err(plain)?;
        }
        Ok(())
    }

    /// Another link's route to the same destination wins.
    pub async fn add_routes_over(&self, link: u32, wanted: &[RouteInfo]) -> io::Result<()> {
        let present = self.routes().await?;
        for route in wanted {
            if !present
                .iter()
                .any(|other| other == route || other.destination == route.destination && other.link != Some(link))
            {
                self.0.route().add(route_message(route)?).replace().execute().await.map_err(plain)?;
            }
        }
        Ok(())
    }

    /// The size of IPv4's neighbour table. Its sysctl exists in the first namespace alone.
    pub async fn most_neighbours(&mut self) -> io::Result<Option<u32>> {
        let mut table = NeighbourTableMessage::default();
        table.header.family = AddressFamily::Inet;
        let entries = self.dump(RouteNetlinkMessage::GetNeighbourTable(table)).await?;
        let attributes = entries.into_iter().flat_map(|entry| match entry {
            RouteNetlinkMessage::NewNeighbourTable(table) => table.attributes,
            _ => Vec::new(),
        });
        Ok(attributes
            .filter_map(|it| if let NeighbourTableAttribute::Threshold3(most) = it { Some(most) } else { None })
            .next())
    }

    /// The kernel removes an address a moment before it counts the change, so a listing that skipped an entry may
    /// not be marked as interrupted. It still holds the removed address, and so differs from the next listing.
    pub async fn address_messages(&self) -> io::Result<Vec<AddressMessage>> {
        let identity = |message: &AddressMessage| (message.header.index, address_of(message));
        let mut previous = self.list_addresses().await?;
        for _ in 0..MOST_DUMP_TRIES {
            let next = self.list_addresses().await?;
            if next.iter().map(identity).eq(previous.iter().map(identity)) {
                return Ok(next);
            }
            previous = next;
        }
        Err(io::Error::other(KEEPS_CHANGING))
    }

    async fn list_addresses(&self) -> io::Result<Vec<AddressMessage>> {
        let entries = self.dump(RouteNetlinkMessage::GetAddress(AddressMessage::default())).await?;
        let address = |entry| if let RouteNetlinkMessage::NewAddress(address) = entry { Some(address) } else { None };
        Ok(entries.into_iter().filter_map(address).collect())
    }

    /// Of all tables. What the kernel has learnt about a path, such as its MTU, is left out.
    pub async fn route_messages(&self) -> io::Result<Vec<RouteMessage>> {
        let entries = self.dump(RouteNetlinkMessage::GetRoute(RouteMessage::default())).await?;
        let route = |entry| if let RouteNetlinkMessage::NewRoute(route) = entry { Some(route) } else { None };
        Ok(entries.into_iter().filter_map(route).filter(|it| !it.header.flags.contains(RouteFlags::Cloned)).collect())
    }

    /// A kernel without routing rules has none.
    pub async fn rule_messages(&self) -> io::Result<Vec<RuleMessage>> {
        let entries = match self.dump(RouteNetlinkMessage::GetRule(RuleMessage::default())).await {
            Err(error) if error.raw_os_error() == Some(Errno::EOPNOTSUPP as i32) => Vec::new(),
            other => other?,
        };
        let rule = |entry| if let RouteNetlinkMessage::NewRule(rule) = entry { Some(rule) } else { None };
        Ok(entries.into_iter().filter_map(rule).collect())
    }

    async fn global_addresses(&self) -> io::Result<Vec<(IpNet, AddressMessage)>> {
        let messages = self.address_messages().await?.into_iter();
        let global = messages.filter(|message| message.header.scope == AddressScope::Universe);
        Ok(global.filter_map(|message| Some((address_of(&message)?, message))).collect())
    }
}

impl LinkInfo {
    /// A link that does not use ARP is as good as down.
    pub fn with_addresses(&self, addresses: BTreeSet<IpNet>) -> Link {
        Link { mac: self.mac, mtu: self.mtu, up: self.up && self.uses_arp, carrier: self.running, addresses }
    }
}

impl From<&LinkMessage> for LinkInfo {
    fn from(message: &LinkMessage) -> Self {
        let flags = message.header.flags;
        let mut link = Self {
            index: message.header.index,
            name: String::new(),
            mac: Mac([0; 6]),
            mtu: 0,
            group: 0,
            controller: None,
            is_bridge: false,
            is_hardware: true,
            alias: String::new(),
            vxlan: Vec::new(),
            is_hardened: true,
            uses_arp: !flags.contains(LinkFlags::Noarp),
            up: flags.contains(LinkFlags::Up),
            running: flags.contains(LinkFlags::Running | LinkFlags::LowerUp),
        };
        for attribute in &message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name.clone_from(name),
                LinkAttribute::Address(bytes) => link.mac = Mac(bytes.as_slice().try_into().unwrap_or_default()),
                LinkAttribute::IfAlias(alias) => link.alias.clone_from(alias),
                LinkAttribute::AfSpecUnspec(families) => link.is_hardened = families.iter().all(is_hardened),
                LinkAttribute::Mtu(mtu) => link.mtu = *mtu,
                LinkAttribute::Group(group) => link.group = *group,
                LinkAttribute::LinkInfo(details) => {
                    link.is_bridge = details.contains(&Detail::Kind(InfoKind::Bridge));
                    link.is_hardware = details.iter().all(|detail| match detail {
                        Detail::Kind(kind) => matches!(kind, InfoKind::Bond | InfoKind::Vlan),
                        _ => true,
                    });
                    for detail in details {
                        if let Detail::Data(InfoData::Vxlan(settings)) = detail {
                            link.vxlan.clone_from(settings);
                        }
                    }
                }
                LinkAttribute::Controller(index) => link.controller = Some(*index),
                _ => {}
            }
        }
        link
    }
}

fn is_hardened(family: &AfSpecUnspec) -> bool {
    match family {
        AfSpecUnspec::Inet(parts) => parts.iter().all(|part| match part {
            AfSpecInet::DevConf(settings) => settings.rp_filter == 1 && settings.arp_ignore == 1,
            _ => true,
        }),
        AfSpecUnspec::Inet6(parts) => parts.iter().all(|part| match part {
            AfSpecInet6::DevConf(settings) => settings.disable_ipv6 == 1,
            _ => true,
        }),
        _ => true,
    }
}

async fn one_link(request: rtnetlink::LinkGetRequest) -> io::Result<Option<LinkInfo>> {
    Ok(unless_gone(request.execute().try_next().await)?.flatten().as_ref().map(LinkInfo::from))
}

pub fn address_of(message: &AddressMessage) -> Option<IpNet> {
    message.attributes.iter().find_map(|attribute| match attribute {
        AddressAttribute::Address(address) => IpNet::new(*address, message.header.prefix_len).ok(),
        _ => None,
    })
}

pub fn route_info(message: &RouteMessage) -> Option<RouteInfo> {
    let ip = |address: &RouteAddress| match address {
        RouteAddress::Inet(v4) => Some(IpAddr::V4(*v4)),
        RouteAddress::Inet6(v6) => Some(IpAddr::V6(*v6)),
        _ => None,
    };
    let mut destination: IpAddr = match message.header.address_family {
        AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
        AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    let mut via = None;
    let mut link = None;
    let mut is_static =
        message.header.protocol == RouteProtocol::Static && message.header.table == RouteHeader::RT_TABLE_MAIN;
    let default_metric = if destination.is_ipv4() { 0 } else { IPV6_DEFAULT_METRIC };
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address)?,
            RouteAttribute::Gateway(address) => via = ip(address),
            RouteAttribute::Oif(index) => link = Some(*index),
            RouteAttribute::Priority(metric) => is_static &= *metric == default_metric,
            RouteAttribute::Metrics(_) | RouteAttribute::PrefSource(_) => is_static = false,
            _ => {}
        }
    }
    let destination = IpNet::new(destination, message.header.destination_prefix_length).ok()?;
    Some(RouteInfo { destination, via, link, is_static })
}

fn route_message(route: &RouteInfo) -> io::Result<RouteMessage> {
    let builder = RouteMessageBuilder::<IpAddr>::new()
        .destination_prefix(route.destination.addr(), route.destination.prefix_len());
    let builder =
        builder.and_then(|builder| route.via.into_iter().try_fold(builder, RouteMessageBuilder::<IpAddr>::gateway));
    Ok(route.link.into_iter().fold(builder.map_err(io::Error::other)?, RouteMessageBuilder::output_interface).build())
}

fn unless_gone<T>(result: Result<T, rtnetlink::Error>) -> io::Result<Option<T>> {
    match result.map_err(plain) {
        Err(error) if error.raw_os_error() == Some(Errno::ENODEV as i32) => Ok(None),
        other => other.map(Some),
    }
}

pub fn plain(error: rtnetlink::Error) -> io::Error {
    match error {
        rtnetlink::Error::NetlinkError(message) => message.to_io(),
        other => io::Error::other(other),
    }
}
