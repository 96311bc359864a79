//! Links, addresses and routes of one network namespace, through rtnetlink.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use futures::{StreamExt, TryStreamExt};
use ipnet::IpNet;
use nix::errno::Errno;
use rtnetlink::packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope};
use rtnetlink::packet_route::link::{
    InfoData, InfoKind, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo as Detail, LinkMessage,
};
use rtnetlink::packet_route::neighbour_table::{NeighbourTableAttribute, NeighbourTableMessage};
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol};
use rtnetlink::{Handle, LinkMessageBuilder, RouteMessageBuilder};

use crate::core::model::Mac;
use crate::core::protocol::LinkName;

/// Stays in the namespace in which it was made. The socket closes with the last clone.
#[derive(Clone)]
pub struct Netlink(pub(super) Handle);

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
    /// Added by a program, and not by the kernel for an address.
    pub is_static: bool,
}

impl Netlink {
    pub fn connect() -> io::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    pub async fn links(&self) -> io::Result<Vec<LinkInfo>> {
        self.0.link().get().execute().map_ok(|link| LinkInfo::from(&link)).try_collect().await.map_err(plain)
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
        for (address, message) in self.address_messages().await? {
            addresses.entry(message.header.index).or_default().insert(address);
        }
        Ok(addresses)
    }

    pub async fn set_addresses(&self, index: u32, wanted: &BTreeSet<IpNet>) -> io::Result<()> {
        for (address, message) in self.address_messages().await? {
            if message.header.index == index && !wanted.contains(&address) {
                self.0.address().del(message).execute().await.map_err(plain)?;
            }
        }
        for address in wanted {
            let mut request = self.0.address().add(index, address.addr(), address.prefix_len()).replace();
            if address.addr().is_ipv6() {
                // While duplicate detection runs, nothing can bind the address.
                request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
            }
            request.execute().await.map_err(plain)?;
        }
        Ok(())
    }

    /// The main table, both families.
    pub async fn routes(&self) -> io::Result<Vec<RouteInfo>> {
        let messages: Vec<RouteMessage> =
            self.0.route().get(RouteMessage::default()).execute().try_collect().await.map_err(plain)?;
        Ok(messages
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

    /// Like [`Self::set_routes`] for one link. Another link's route to the same destination wins.
    pub async fn set_routes_over(&self, link: u32, wanted: &[RouteInfo]) -> io::Result<()> {
        let present = self.routes().await?;
        for route in
            present.iter().filter(|route| route.is_static && route.link == Some(link) && !wanted.contains(route))
        {
            self.0.route().del(route_message(route)?).execute().await.map_err(plain)?;
        }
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
        let mut request = NetlinkMessage::from(RouteNetlinkMessage::GetNeighbourTable(table));
        request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
        let replies: Vec<_> = self.0.request(request).map_err(plain)?.collect().await;
        let attributes = replies.into_iter().flat_map(|reply| match reply.payload {
            NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewNeighbourTable(table)) => table.attributes,
            _ => Vec::new(),
        });
        Ok(attributes
            .filter_map(|it| if let NeighbourTableAttribute::Threshold3(most) = it { Some(most) } else { None })
            .next())
    }

    async fn address_messages(&self) -> io::Result<Vec<(IpNet, AddressMessage)>> {
        let messages: Vec<AddressMessage> = self.0.address().get().execute().try_collect().await.map_err(plain)?;
        let read = |message: AddressMessage| {
            let address = message.attributes.iter().find_map(|attribute| match attribute {
                AddressAttribute::Address(address) => IpNet::new(*address, message.header.prefix_len).ok(),
                _ => None,
            });
            Some((address?, message))
        };
        Ok(messages
            .into_iter()
            .filter(|message| message.header.scope == AddressScope::Universe)
            .filter_map(read)
            .collect())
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
            up: flags.contains(LinkFlags::Up),
            running: flags.contains(LinkFlags::Running | LinkFlags::LowerUp),
        };
        for attribute in &message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name.clone_from(name),
                LinkAttribute::Address(bytes) => link.mac = Mac(bytes.as_slice().try_into().unwrap_or_default()),
                LinkAttribute::IfAlias(alias) => link.alias.clone_from(alias),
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

async fn one_link(request: rtnetlink::LinkGetRequest) -> io::Result<Option<LinkInfo>> {
    Ok(unless_gone(request.execute().try_next().await)?.flatten().as_ref().map(LinkInfo::from))
}

fn route_info(message: &RouteMessage) -> Option<RouteInfo> {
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
    let (mut via, mut link) = (None, None);
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address)?,
            RouteAttribute::Gateway(address) => via = ip(address),
            RouteAttribute::Oif(index) => link = Some(*index),
            _ => {}
        }
    }
    let destination = IpNet::new(destination, message.header.destination_prefix_length).ok()?;
    Some(RouteInfo { destination, via, link, is_static: message.header.protocol == RouteProtocol::Static })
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

pub(super) fn plain(error: rtnetlink::Error) -> io::Error {
    match error {
        rtnetlink::Error::NetlinkError(message) => message.to_io(),
        other => io::Error::other(other),
    }
}
