//! The rules of listeners whose packets are translated, and masqueraded so that replies return the same way.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::Serialize;

use super::balancing::{BUCKETS, CounterNames, Family, HashKey, buckets, in_use};
use super::forwarding::{DOWN_PREFIX, ObjectKind, Objects, TABLE};
use crate::dataplane::haproxy::member_number;
use crate::dataplane::{RenderError, template};
use crate::model::*;
use crate::protocol::{ListenerSpec, ProxySpec};

const BASE_CHAINS: [&str; 6] = ["admit", "balance", "unreachable", "pass", "leave", "no_redirects"];
/// As in Octavia.
const DEFAULT_PERSISTENCE_SECONDS: u32 = 360;

/// Adds to `contents` what the table will hold.
pub fn render(spec: &ProxySpec, contents: &mut Objects) -> Result<String, RenderError> {
    let rules = Rules::of(spec);
    let mut add = |kind, name: &str| contents.insert((ObjectKind::inet(kind), name.into()));
    for listener in &rules.listeners {
        add("chain", &listener.chain);
        if listener.max_flows.is_some() {
            add("set", &listener.flow_set);
        }
    }
    let chains = rules.members.iter().map(|member| &member.chain).chain(&rules.down);
    for chain in chains.map(String::as_str).chain(BASE_CHAINS) {
        add("chain", chain);
    }
    for set in &rules.sets {
        add("set", &set.name);
    }
    for counter in &rules.counters {
        add("counter", counter);
    }
    template::render(template::NAT, &rules)
}

#[derive(Serialize)]
struct Rules {
    table: &'static str,
    counters: Vec<String>,
    down: Vec<String>,
    sets: Vec<Set>,
    members: Vec<MemberRules>,
    has_tcp_members: bool,
    listeners: Vec<ListenerRules>,
}

#[derive(Serialize)]
struct Set {
    name: String,
    family: Family,
    timeout: u32,
}

#[derive(Clone, Serialize)]
struct MemberRules {
    chain: String,
    family: Family,
    transport: Transport,
    address: IpAddr,
    socket: SocketAddr,
    /// Those of its pool's listeners. A client of one of these reaches the member on the port that it asked for.
    ranges: Vec<String>,
    mark: u32,
    counters: CounterNames,
    sticky: Option<Sticky>,
}

/// The clients of one member. A set for each, so that its clients are freed when it goes.
#[derive(Clone, Serialize)]
struct Sticky {
    set: String,
    mask: IpAddr,
    timeout: u32,
}

#[derive(Serialize)]
struct ListenerRules {
    chain: String,
    transport: Transport,
    ports: String,
    restricted: bool,
    rate_limit: Option<RateLimit>,
    max_flows: Option<u32>,
    /// A count in a rule would start again with every change.
    flow_set: String,
    counters: CounterNames,
    sides: Vec<Side>,
}

#[derive(Serialize)]
struct Side {
    family: Family,
    vips: Vec<IpAddr>,
    allowed: Vec<IpNet>,
    rate_set: String,
    members: Vec<MemberRules>,
    choice: Choice,
}

/// How a new flow gets a number, and the member's chain for each number or range of them.
#[derive(Default, Serialize)]
struct Choice {
    /// Without it, flows are numbered in turn.
    hash: Option<HashKey>,
    modulus: u32,
    slots: Vec<(String, String)>,
}

impl Rules {
    fn of(spec: &ProxySpec) -> Self {
        let translated = || spec.forwarded().filter(|(_, listener)| listener.forwarding() == Forwarding::Nat);
        let mut members = BTreeMap::new();
        let mut marks = BTreeSet::new();
        for (pool_id, pool) in spec.pools.iter().filter(|(_, pool)| pool.forwarding() == Forwarding::Nat) {
            let ranges = translated().filter(|(_, it)| it.default_pool == Some(*pool_id) && !it.ports().is_single());
            let ranges = Vec::from_iter(ranges.map(|(_, listener)| listener.ports().to_string()));
            for (id, server) in spec.members_up(pool) {
                let mark = member_number(*id, &mut marks);
                let address = server.address.ip();
                let rules = MemberRules {
                    chain: member_chain(*id),
                    family: Family::of(address),
                    transport: pool.protocol.transport(),
                    address,
                    socket: server.socket(),
                    ranges: ranges.clone(),
                    mark,
                    counters: CounterNames::of_member(*id, mark),
                    sticky: pool.options.persistence.as_ref().map(|persistence| sticky(*id, address, persistence)),
                };
                members.insert(*id, rules);
            }
        }
        let listeners =
            Vec::from_iter(translated().map(|(id, listener)| listener_rules(spec, *id, listener, &members)));
        let members: Vec<MemberRules> = members.into_values().collect();
        let of_tcp = || members.iter().filter(|member| member.transport == Transport::Tcp);
        let counters =
            listeners.iter().map(|listener| &listener.counters).chain(members.iter().map(|member| &member.counters));
        let counters = counters.flat_map(|names| [&names.flows, &names.original, &names.reply, &names.errors]);
        let counters = counters.chain(of_tcp().map(|member| &member.counters.refused)).cloned().collect();
        let sticky_sets = members.iter().filter_map(|member| {
            member.sticky.as_ref().map(|sticky| Set {
                name: sticky.set.clone(),
                family: member.family,
                timeout: sticky.timeout,
            })
        });
        let limited =
            listeners.iter().filter(|listener| listener.rate_limit.is_some()).flat_map(|listener| &listener.sides);
        let sets = sticky_sets
            .chain(limited.map(|side| Set { name: side.rate_set.clone(), family: side.family, timeout: 10 }))
            .collect();
        let down = spec.down.iter().map(|member| format!("{DOWN_PREFIX}{member}")).collect();
        let has_tcp_members = of_tcp().next().is_some();
        Self { table: TABLE, counters, down, sets, members, has_tcp_members, listeners }
    }
}

fn member_chain(id: MemberId) -> String {
    format!("member_{id}")
}

/// A set cannot be redefined, so its settings are in its name.
fn sticky(member: MemberId, address: IpAddr, persistence: &Persistence) -> Sticky {
    let timeout = persistence.timeout.map_or(DEFAULT_PERSISTENCE_SECONDS, u32::from);
    let mask = persistence.granularity.filter(|mask| Family::of(*mask) == Family::of(address));
    let mask = mask.unwrap_or_else(|| IpNet::from(address).netmask());
    Sticky {
        set: format!("clients_{member}_{timeout}s_{}", ipnet::ip_mask_to_prefix(mask).unwrap_or_default()),
        mask,
        timeout,
    }
}

fn listener_rules(
    spec: &ProxySpec,
    id: ListenerId,
    listener: &ListenerSpec,
    members: &BTreeMap<MemberId, MemberRules>,
) -> ListenerRules {
    let options = &listener.options;
    let pool = listener.default_pool.and_then(|pool| spec.pools.get(&pool));
    let side = |family: Family| {
        let used = pool.map(|pool| in_use(spec, pool, family)).unwrap_or_default();
        let choice = pool.map(|pool| match pool.forwarding {
            Some(forwarding) if pool.options.is_hashed(forwarding) => Choice::by_buckets(&used, &pool.options, family),
            _ => Choice::by_weights(&used, pool.options.algorithm),
        });
        Side {
            family,
            vips: family.vips(spec),
            allowed: family.allowed_ranges(listener),
            rate_set: format!("rates_{id}_{}_{}", family.nfproto, options.rate_limit.map_or(0, u32::from)),
            members: used.iter().filter_map(|(id, _)| members.get(id).cloned()).collect(),
            choice: choice.unwrap_or_default(),
        }
    };
    ListenerRules {
        chain: format!("listener_{id}"),
        transport: listener.protocol.transport(),
        ports: listener.ports().to_string(),
        restricted: !options.allowed_cidrs.is_empty(),
        rate_limit: options.rate_limit,
        max_flows: options.connection_limit.ceiling(),
        flow_set: format!("flows_{id}_{}", options.connection_limit),
        counters: CounterNames::of_listener(id, listener),
        sides: Family::all_of(spec).map(side).collect(),
    }
}

impl Choice {
    fn by_buckets(members: &[(MemberId, &Server)], options: &PoolOptions, family: Family) -> Self {
        let slots = (0..BUCKETS).zip(buckets(members)).map(|(bucket, id)| (bucket.to_string(), member_chain(id)));
        Self { hash: Some(HashKey::of(options, family)), modulus: BUCKETS, slots: slots.collect() }
    }

    /// Each member gets as many numbers as its weight. A hash over these is not consistent, and stays so that
    /// the clients of a listener that names no `forwarding` keep their members through an upgrade.
    fn by_weights(members: &[(MemberId, &Server)], algorithm: Algorithm) -> Self {
        let hash = matches!(algorithm, Algorithm::SourceIp | Algorithm::SourceIpPort)
            .then_some(HashKey { with_port: algorithm == Algorithm::SourceIpPort, mask: None });
        let mut choice = Self { hash, ..Self::default() };
        for (id, server) in members.iter().filter(|(_, server)| server.weight != Weight::ZERO) {
            let first = choice.modulus;
            choice.modulus += u32::from(u16::from(server.weight));
            let last = choice.modulus - 1;
            let numbers = if first == last { first.to_string() } else { format!("{first}-{last}") };
            choice.slots.push((numbers, member_chain(*id)));
        }
        choice
    }
}
