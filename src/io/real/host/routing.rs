//! Comparing a namespace's routes with its addresses, and its routing rules with the kernel's defaults.
//!
//! The kernel makes routes for each address as it is added. It does not make them again when somebody deletes them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};
use lbaasd_core::drift::Drift;
use lbaasd_core::protocol::{LinkName, Route};
use nix::errno::Errno;
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use rtnetlink::packet_route::address::{AddressAttribute, AddressFlags, AddressMessage, AddressScope};
use rtnetlink::packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType};
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage};

use super::netlink::{LinkInfo, Netlink, RouteInfo, address_of, route_info};

const MAIN: u8 = RouteHeader::RT_TABLE_MAIN;
const LOCAL: u8 = 255;
const DEFAULT: u8 = 253;
/// The priority and the table of each rule that a namespace starts with.
const DEFAULT_RULES: [(AddressFamily, &[(u32, u8)]); 2] = [
    (AddressFamily::Inet, &[(0, LOCAL), (32_766, MAIN), (32_767, DEFAULT)]),
    (AddressFamily::Inet6, &[(0, LOCAL), (32_766, MAIN)]),
];
/// Without a route for it, a link hears no neighbour solicitation.
const MULTICAST: IpNet = IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xff00, 0, 0, 0, 0, 0, 0, 0), 8));
const IPV6_KERNEL_METRIC: u32 = 256;

/// Some links of a namespace, with the addresses and routes of all.
pub struct Routing {
    pub links: Vec<LinkInfo>,
    addresses: Vec<AddressMessage>,
    routes: Vec<(RouteInfo, RouteMessage)>,
}

/// A route that the kernel makes for an address.
struct KernelRoute {
    kind: RouteType,
    destination: IpNet,
    link: u32,
    source: IpAddr,
}

impl Routing {
    pub async fn read(netlink: &Netlink) -> io::Result<Self> {
        Self::of(netlink, netlink.links().await?).await
    }

    pub async fn of(netlink: &Netlink, links: Vec<LinkInfo>) -> io::Result<Self> {
        // Addresses first, so that one which is added meanwhile does not seem to lack its routes.
        let addresses = netlink.address_messages().await?;
        let routes = netlink.route_messages().await?.into_iter();
        let routes = routes.filter(|route| [MAIN, LOCAL].contains(&route.header.table));
        Ok(Self { links, addresses, routes: routes.filter_map(|route| Some((route_info(&route)?, route))).collect() })
    }

    /// Without the link-local ones that the kernel makes.
    pub fn addresses_on(&self, link: u32) -> BTreeSet<IpNet> {
        let on_link = self.addresses.iter().filter(|address| address.header.index == link);
        on_link.filter(|address| address.header.scope == AddressScope::Universe).filter_map(address_of).collect()
    }

    pub fn has_address(&self, link: u32, address: IpNet) -> bool {
        self.addresses.iter().any(|it| it.header.index == link && address_of(it) == Some(address))
    }

    /// The routes of the kind that lbaasd adds: static, through a gateway, over a link of ours.
    pub fn own_routes(&self) -> BTreeSet<Route> {
        self.routes.iter().filter_map(|(route, _)| self.as_own(route)).collect()
    }

    /// Where the main table leads over anything but this link.
    pub fn routed_elsewhere(&self, link: u32) -> BTreeSet<IpNet> {
        let others = self.routes.iter().filter(|(route, all)| all.header.table == MAIN && route.link != Some(link));
        others.map(|(route, _)| route.destination).collect()
    }

    pub fn has_foreign_routes(&self) -> bool {
        self.foreign().next().is_some()
    }

    pub async fn delete_foreign_routes(&self, netlink: &Netlink) -> io::Result<()> {
        for route in self.foreign() {
            delete(netlink, route).await?;
        }
        Ok(())
    }

    /// How the link's routes differ from those that the kernel makes for its addresses.
    pub fn kernel_route_drift(&self, link: &LinkInfo) -> Option<Drift> {
        if !self.missing(link).is_empty() {
            return Some(Drift::MissingRoutes);
        }
        self.left_over(link).next().map(|_| Drift::ForeignRoutes)
    }

    pub async fn restore_kernel_routes(&self, netlink: &Netlink, link: &LinkInfo) -> io::Result<()> {
        for route in self.left_over(link) {
            delete(netlink, route).await?;
        }
        for route in self.missing(link) {
            // It replaces nothing, as another link may have the same range.
            unless(Errno::EEXIST, netlink.change(RouteNetlinkMessage::NewRoute(route.message()), NLM_F_CREATE).await)?;
        }
        Ok(())
    }

    fn as_own(&self, route: &RouteInfo) -> Option<Route> {
        let via = route.via.filter(|_| route.is_static)?;
        let link = self.links.iter().find(|link| Some(link.index) == route.link)?;
        Some(Route { destination: route.destination, via, link: LinkName::recognise(&link.name)? })
    }

    fn foreign(&self) -> impl Iterator<Item = &RouteMessage> {
        let added = self.routes.iter().filter(|(_, message)| message.header.protocol != RouteProtocol::Kernel);
        added.filter(|(route, _)| self.as_own(route).is_none()).map(|(_, message)| message)
    }

    fn left_over(&self, link: &LinkInfo) -> impl Iterator<Item = &RouteMessage> {
        let on_link = self.routes.iter().filter(|(route, _)| route.link == Some(link.index));
        on_link.filter(|(route, message)| self.is_left_over(route, message)).map(|(_, message)| message)
    }

    /// An IPv6 local route that was put back outlives its address. It also doubles the kernel's own, if it was put
    /// back in the moment that the kernel takes to route a new address. Its metric tells the two apart.
    fn is_left_over(&self, route: &RouteInfo, message: &RouteMessage) -> bool {
        let was_put_back = message.header.protocol == RouteProtocol::Kernel
            && message.header.kind == RouteType::Local
            && message.attributes.contains(&RouteAttribute::Priority(IPV6_KERNEL_METRIC));
        if !was_put_back {
            return false;
        }
        let has_address = self.addresses.iter().filter_map(address_of).any(|it| it.addr() == route.destination.addr());
        let has_twin =
            self.routes.iter().any(|(other, it)| other == route && it.header.kind == RouteType::Local && it != message);
        !has_address || has_twin
    }

    fn missing(&self, link: &LinkInfo) -> Vec<KernelRoute> {
        // A link in a VRF has its routes in another table.
        if !link.up || link.controller.is_some() {
            return Vec::new();
        }
        let mut wanted = BTreeMap::new();
        for route in self.addresses.iter().filter(|it| it.header.index == link.index).flat_map(KernelRoute::all_for) {
            wanted.entry((u8::from(route.kind), route.destination)).or_insert(route);
        }
        for (route, message) in &self.routes {
            if route.link == Some(link.index) && message.header.protocol == RouteProtocol::Kernel {
                // Older kernels call the multicast route unicast.
                let kind = if route.destination == MULTICAST { RouteType::Multicast } else { message.header.kind };
                wanted.remove(&(u8::from(kind), route.destination));
            }
        }
        wanted.into_values().collect()
    }
}

impl KernelRoute {
    fn all_for(message: &AddressMessage) -> Vec<Self> {
        let flags = message.attributes.iter().find_map(|attribute| match attribute {
            AddressAttribute::Flags(flags) => Some(*flags),
            _ => None,
        });
        let flags = flags.unwrap_or(AddressFlags::empty());
        let Some(address) = address_of(message) else { return Vec::new() };
        if flags.contains(AddressFlags::Tentative) || message.header.scope == AddressScope::Link {
            return Vec::new();
        }
        // The two differ for an address that has a peer.
        let own = message.attributes.iter().find_map(|attribute| match attribute {
            AddressAttribute::Local(own) => Some(*own),
            _ => None,
        });
        let source = own.unwrap_or(address.addr());
        let route = |kind, destination| Self { kind, destination, link: message.header.index, source };
        let mut routes = vec![route(RouteType::Local, source.into())];
        if message.header.scope == AddressScope::Universe {
            if address.prefix_len() < address.max_prefix_len() && !flags.contains(AddressFlags::Noprefixroute) {
                routes.push(route(RouteType::Unicast, address.trunc()));
            }
            if address.addr().is_ipv6() {
                routes.push(route(RouteType::Multicast, MULTICAST));
            }
        }
        routes
    }

    /// As the kernel would make it, so that the kernel also deletes it with its address. But see `is_left_over`.
    fn message(&self) -> RouteMessage {
        let mut message = RouteMessage::default();
        message.header.destination_prefix_length = self.destination.prefix_len();
        message.header.table = if self.kind == RouteType::Unicast { MAIN } else { LOCAL };
        message.header.protocol = RouteProtocol::Kernel;
        message.header.kind = self.kind;
        message.attributes.push(RouteAttribute::Destination(self.destination.addr().into()));
        message.attributes.push(RouteAttribute::Oif(self.link));
        if self.source.is_ipv4() {
            message.header.address_family = AddressFamily::Inet;
            message.header.scope = if self.kind == RouteType::Local { RouteScope::Host } else { RouteScope::Link };
            message.attributes.push(RouteAttribute::PrefSource(self.source.into()));
        } else {
            message.header.address_family = AddressFamily::Inet6;
            message.attributes.push(RouteAttribute::Priority(IPV6_KERNEL_METRIC));
        }
        message
    }
}

/// The requests that would leave a namespace with the kernel's own routing rules.
pub async fn rule_corrections(netlink: &Netlink) -> io::Result<Vec<(RouteNetlinkMessage, u16)>> {
    let all = netlink.rule_messages().await?;
    let mut corrections = Vec::new();
    for (family, defaults) in DEFAULT_RULES {
        let (own, foreign): (Vec<&RuleMessage>, Vec<&RuleMessage>) = all
            .iter()
            .filter(|rule| rule.header.family == family)
            .partition(|rule| rule.attributes.contains(&RuleAttribute::Protocol(RouteProtocol::Kernel)));
        // A kernel may be built without rules for a family.
        if own.is_empty() && foreign.is_empty() {
            continue;
        }
        for &(priority, table) in defaults {
            if own.iter().all(|rule| rule.header.table != table) {
                let mut rule = RuleMessage::default();
                rule.header.family = family;
                rule.header.table = table;
                rule.header.action = RuleAction::ToTable;
                rule.attributes =
                    vec![RuleAttribute::Priority(priority), RuleAttribute::Protocol(RouteProtocol::Kernel)];
                corrections.push((RouteNetlinkMessage::NewRule(rule), NLM_F_CREATE | NLM_F_EXCL));
            }
        }
        corrections.extend(foreign.into_iter().map(|rule| (RouteNetlinkMessage::DelRule(rule.clone()), 0)));
    }
    Ok(corrections)
}

async fn delete(netlink: &Netlink, route: &RouteMessage) -> io::Result<()> {
    unless(Errno::ESRCH, netlink.change(RouteNetlinkMessage::DelRoute(route.clone()), 0).await)
}

fn unless(harmless: Errno, result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.raw_os_error() == Some(harmless as i32) => Ok(()),
        other => other,
    }
}
