//! The rules of direct server return. They take a client's packet as it arrives, and hand it to a member unchanged.
//!
//! A map remembers each connection's member, so no change of members moves it. A copy that has never seen the
//! connection falls back on a consistent hash, and so finds the member that the last copy chose.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;

use super::balancing::{BUCKETS, CounterNames, Family, HashKey, buckets, flow_key, in_use};
use super::forwarding::{ObjectKind, Objects, TABLE};
use crate::dataplane::haproxy::member_number;
use crate::dataplane::{RenderError, template};
use crate::model::*;
use crate::protocol::{LinkName, ListenerSpec, PortSpec, ProxySpec};

/// Of the maps of open connections. A listener's flow key and the family follow it.
pub const OPEN_PREFIX: &str = "open_";
/// Of an empty chain for each link that the rules use.
const LINK_PREFIX: &str = "uses_";

/// Adds to `contents` what the table will hold. With no such listener there is no table.
pub fn render(spec: &ProxySpec, ports: &[PortSpec], contents: &mut Objects) -> Result<String, RenderError> {
    let members = members(spec, ports);
    let direct = spec.forwarded().filter(|(_, listener)| listener.forwarding() == Forwarding::Direct);
    let mut sides = Vec::new();
    for (id, listener) in direct {
        sides.extend(Family::all_of(spec).map(|family| Side::new(spec, *id, listener, family, &members)));
    }
    let Some(link) = ports.first().map(PortSpec::link).filter(|_| !sides.is_empty()) else { return Ok(String::new()) };

    let counters = sides.iter().map(|side| &side.counters).chain(members.values().map(|member| &member.counters));
    let counters = BTreeSet::from_iter(counters.flat_map(|names| [&names.flows, &names.original]).cloned());
    // A chain cannot change its link, so that is in its name.
    let chain = format!("arrive_{link}");
    let links = members.values().map(|member| &member.link).chain([&link]);
    let link_markers = BTreeSet::from_iter(links.map(|link| format!("{LINK_PREFIX}{link}")));
    let mut add = |kind, name: &String| contents.insert((ObjectKind::netdev(kind), name.clone()));
    for side in &sides {
        add("chain", &side.chain);
        add("chain", &side.choosing_chain);
        for map in side.closing_map.iter().chain([&side.open_map]) {
            add("map", map);
        }
    }
    for chain in members.values().map(|member| &member.chain).chain([&chain]).chain(&link_markers) {
        add("chain", chain);
    }
    for counter in &counters {
        add("counter", counter);
    }
    let members = members.values().collect();
    let rules = Rules { table: TABLE, modulus: BUCKETS, link, chain, link_markers, counters, members, sides };
    template::render(template::DIRECT, &rules)
}

/// The rules know these links by their indexes, which a new link of the same name does not have.
pub fn links_of_direct_rules(objects: &Objects) -> impl Iterator<Item = LinkName> {
    objects.iter().filter_map(|(_, name)| LinkName::recognise(name.strip_prefix(LINK_PREFIX)?))
}

#[derive(Serialize)]
struct Rules<'a> {
    table: &'static str,
    modulus: u32,
    link: LinkName,
    chain: String,
    link_markers: BTreeSet<String>,
    counters: BTreeSet<String>,
    members: Vec<&'a MemberRules>,
    sides: Vec<Side<'a>>,
}

#[derive(Serialize)]
struct MemberRules {
    chain: String,
    family: Family,
    address: IpAddr,
    link: LinkName,
    mark: u32,
    counters: CounterNames,
}

/// One listener in one family.
#[derive(Serialize)]
struct Side<'a> {
    chain: String,
    choosing_chain: String,
    open_map: String,
    /// TCP connections that their client has closed. They may still carry the member's last bytes.
    closing_map: Option<String>,
    family: Family,
    transport: Transport,
    ports: String,
    vips: Vec<IpAddr>,
    restricted: bool,
    allowed: Vec<IpNet>,
    counters: CounterNames,
    /// Those that keep the connections which they have.
    members: Vec<&'a MemberRules>,
    hash: Option<HashKey>,
    /// Each bucket with its member's mark.
    buckets: Vec<(u32, u32)>,
}

/// Each has the link of the subnet that it is in. The plugin refuses a member that is in none.
fn members(spec: &ProxySpec, ports: &[PortSpec]) -> BTreeMap<MemberId, MemberRules> {
    let pools = spec.pools.values().filter(|pool| pool.forwarding() == Forwarding::Direct);
    let mut marks = BTreeSet::new();
    let rules = |(id, server): (&MemberId, &Server)| {
        let address = server.address.ip();
        let link = ports.iter().find(|port| port.addresses.iter().any(|(_, own)| own.contains(&address)))?.link();
        let mark = member_number(*id, &mut marks);
        let counters = CounterNames::of_member(*id, mark);
        Some((
            *id,
            MemberRules { chain: format!("member_{id}"), family: Family::of(address), address, link, mark, counters },
        ))
    };
    pools.flat_map(|pool| &pool.members).filter_map(rules).collect()
}

impl<'a> Side<'a> {
    fn new(
        spec: &ProxySpec,
        id: ListenerId,
        listener: &ListenerSpec,
        family: Family,
        members: &'a BTreeMap<MemberId, MemberRules>,
    ) -> Self {
        let transport = listener.protocol.transport();
        let pool = listener.default_pool.and_then(|pool| spec.pools.get(&pool));
        // A TCP connection cannot be moved, so it stays with a member that fails its check.
        let keeps = |member: &&MemberId| transport == Transport::Tcp || !spec.down.contains(member);
        let keeping = pool.iter().flat_map(|pool| pool.members.keys()).filter(keeps).filter_map(|id| members.get(id));
        let chosen = pool.map(|pool| buckets(&in_use(spec, pool, family))).unwrap_or_default();
        let suffix = format!("{}_{}", flow_key(listener), family.nfproto);
        Self {
            chain: format!("listener_{id}_{}", family.nfproto),
            choosing_chain: format!("choose_{id}_{}", family.nfproto),
            open_map: format!("{OPEN_PREFIX}{suffix}"),
            closing_map: (transport == Transport::Tcp).then(|| format!("closing_{suffix}")),
            family,
            transport,
            ports: listener.ports().to_string(),
            vips: family.vips(spec),
            restricted: !listener.options.allowed_cidrs.is_empty(),
            allowed: family.allowed_ranges(listener),
            counters: CounterNames::of_listener(id, listener),
            members: keeping.filter(|member| member.family == family).collect(),
            hash: pool.map(|pool| HashKey::of(&pool.options, family)),
            buckets: (0..).zip(chosen).filter_map(|(bucket, id)| Some((bucket, members.get(&id)?.mark))).collect(),
        }
    }
}
