//! UDP and SCTP listeners as nftables rules.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::Serialize;

use crate::dataplane::haproxy::member_number;
use crate::dataplane::{RenderError, template};
use crate::model::*;
use crate::protocol::{Digest, ListenerSpec, ProxySpec};

pub const TABLE: &str = "lbaasd";
const BASE_CHAINS: [&str; 6] = ["admit", "balance", "unreachable", "pass", "leave", "no_redirects"];
const DOWN_PREFIX: &str = "down_";
const LOADED_PREFIX: &str = "loaded_";
/// Of an empty chain that is named for the table's content, as it was read back from the kernel when it was loaded.
const CONTENT_PREFIX: &str = "content_";
/// As in Octavia.
const DEFAULT_PERSISTENCE_SECONDS: u32 = 360;

/// A chain, set or counter of our table: its kind and its name.
pub type Objects = BTreeSet<(String, String)>;

#[derive(Debug)]
pub struct Ruleset {
    pub text: String,
    pub spec: ProxySpec,
    contents: Objects,
    /// An empty chain that is named for the text. It is added last, so it says that all is done.
    marker: String,
}

/// `None` when the spec has no UDP or SCTP listener.
pub fn forwarding(spec: &ProxySpec) -> Result<Option<Ruleset>, RenderError> {
    let rules = Rules::of(spec);
    if rules.listeners.is_empty() {
        return Ok(None);
    }
    let text = template::render(template::FORWARDING, &rules)?;
    let chains = rules
        .listeners
        .iter()
        .map(|listener| &*listener.chain)
        .chain(rules.members.iter().map(|member| &*member.chain));
    let chains = chains.chain(rules.down.iter().map(String::as_str)).chain(BASE_CHAINS).map(|name| ("chain", name));
    let others =
        rules.sets.iter().map(|set| ("set", &*set.name)).chain(rules.counters.iter().map(|name| ("counter", &**name)));
    let limited = rules.listeners.iter().filter(|listener| listener.max_flows.is_some());
    let others = others.chain(limited.map(|listener| ("set", &*listener.flow_set)));
    let contents = chains.chain(others).map(|(kind, name)| (kind.into(), name.into())).collect();
    Ok(Some(Ruleset { marker: format!("{LOADED_PREFIX}{}", Digest::of(&text)), text, spec: spec.clone(), contents }))
}

/// Each has an empty chain that says so, for an agent that starts later.
pub fn members_left_out(objects: &Objects) -> impl Iterator<Item = MemberId> {
    objects.iter().filter_map(|(_, name)| Id::parse(name.strip_prefix(DOWN_PREFIX)?))
}

/// Whether a chain is one of those that are added after the rules, and so no part of their content.
pub fn is_marker(chain: &str) -> bool {
    chain.starts_with(LOADED_PREFIX) || chain.starts_with(CONTENT_PREFIX)
}

/// Whether a table whose content is now `content` was changed after it was loaded.
pub fn has_drifted(objects: &Objects, content: Option<Digest>) -> bool {
    content_when_loaded(objects).is_some_and(|loaded| content.is_none_or(|content| content.to_string() != loaded))
}

/// A table's objects, to be compared with [`Ruleset::objects`]. It counts as loaded only while its content is
/// known to be unchanged.
pub fn verified(mut objects: Objects, content: Option<Digest>) -> Objects {
    let is_intact = content_when_loaded(&objects).is_some() && !has_drifted(&objects, content);
    objects.retain(|(_, name)| !is_marker(name) || is_intact && name.starts_with(LOADED_PREFIX));
    objects
}

fn content_when_loaded(objects: &Objects) -> Option<&str> {
    objects.iter().find_map(|(_, name)| name.strip_prefix(CONTENT_PREFIX))
}

impl Ruleset {
    /// What the table holds once this is loaded.
    pub fn objects(&self) -> Objects {
        self.contents.iter().cloned().chain([("chain".into(), self.marker.clone())]).collect()
    }

    /// One transaction that replaces the rules, and keeps the counters and sets that are still used.
    pub fn script(&self, present: &Objects) -> String {
        self.script_deleting(present.difference(&self.contents))
    }

    /// Also makes every chain anew, since somebody may have changed one's hook or policy.
    pub fn rebuilding_script(&self, present: &Objects) -> String {
        self.script_deleting(present.iter().filter(|object| object.0 == "chain" || !self.contents.contains(object)))
    }

    fn script_deleting<'a>(&self, objects: impl Iterator<Item = &'a (String, String)>) -> String {
        let deletions: String = objects.map(|(kind, name)| format!("delete {kind} inet {TABLE} {name}\n")).collect();
        format!("add table inet {TABLE}\nflush table inet {TABLE}\n{deletions}{}", self.text)
    }

    pub fn marking_script(&self, content: Option<Digest>) -> String {
        let mut script = format!("add chain inet {TABLE} {}\n", self.marker);
        if let Some(content) = content {
            script += &format!("add chain inet {TABLE} {CONTENT_PREFIX}{content}\n");
        }
        script
    }

    /// Whether a flow to one of our listeners goes somewhere that these rules would not send it.
    pub fn disowns(&self, flow: &super::Flow) -> bool {
        let is_its_listener = |listener: &&ListenerSpec| {
            (listener.protocol.transport(), listener.port.into()) == (flow.transport, flow.to.port())
        };
        let listener =
            self.spec.listeners.values().find(is_its_listener).filter(|_| self.spec.vips.contains(&flow.to.ip()));
        listener.is_some_and(|listener| {
            let pool = listener.default_pool.and_then(|pool| self.spec.pools.get(&pool));
            !pool.is_some_and(|pool| self.spec.members_up(pool).any(|(_, server)| server.socket() == flow.reaches))
        })
    }
}

#[derive(Serialize)]
struct Rules {
    table: &'static str,
    counters: Vec<String>,
    down: Vec<String>,
    sets: Vec<Set>,
    members: Vec<MemberRules>,
    listeners: Vec<ListenerRules>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
struct Family {
    header: &'static str,
    nfproto: &'static str,
}

impl Family {
    const ALL: [Self; 2] = [Self { header: "ip", nfproto: "ipv4" }, Self { header: "ip6", nfproto: "ipv6" }];

    fn of(address: IpAddr) -> Self {
        Self::ALL[usize::from(address.is_ipv6())]
    }
}

#[derive(Serialize)]
struct Set {
    name: String,
    family: Family,
    timeout: u32,
}

/// Each name says whose it is, and by what the owner's flows are known: `read_forwarding` has
/// nothing else to go by.
#[derive(Clone, Serialize)]
struct CounterNames {
    flows: String,
    original: String,
    reply: String,
    /// For a listener the packets dropped at its limit, and for a member the ICMP errors.
    errors: String,
}

impl CounterNames {
    fn new<R: Record>(id: Id<R>, flow_key: &str) -> Self {
        let [flows, original, reply, errors] =
            ["flows", "in", "out", "errors"].map(|what| format!("{}_{id}_{flow_key}_{what}", R::KIND));
        Self { flows, original, reply, errors }
    }
}

#[derive(Clone, Serialize)]
struct MemberRules {
    chain: String,
    family: Family,
    transport: Transport,
    socket: SocketAddr,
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
    port: PortNumber,
    algorithm: Option<Algorithm>,
    restricted: bool,
    rate_limit: Option<RateLimit>,
    max_flows: Option<u32>,
    /// A count in a rule would start again with every change.
    flow_set: String,
    counters: CounterNames,
    sides: Vec<Side>,
}

/// Addresses cannot be translated between families, so each family is balanced by itself.
#[derive(Serialize)]
struct Side {
    family: Family,
    vips: Vec<IpAddr>,
    allowed: Vec<IpNet>,
    rate_set: String,
    members: Vec<MemberRules>,
    total_weight: u32,
    slots: Vec<(String, String)>,
}

impl Rules {
    fn of(spec: &ProxySpec) -> Self {
        let mut members = BTreeMap::new();
        let mut marks = BTreeSet::new();
        for pool in spec.pools.values().filter(|pool| pool.engine() == Engine::Kernel) {
            for (id, server) in spec.members_up(pool) {
                let mark = member_number(*id, &mut marks);
                let address = server.address.ip();
                let rules = MemberRules {
                    chain: format!("member_{id}"),
                    family: Family::of(address),
                    transport: pool.protocol.transport(),
                    socket: server.socket(),
                    mark,
                    counters: CounterNames::new(*id, &format!("mark{mark}")),
                    sticky: pool.options.persistence.as_ref().map(|persistence| sticky(*id, address, persistence)),
                };
                members.insert(*id, rules);
            }
        }
        let listeners: Vec<_> =
            spec.forwarded().map(|(id, listener)| listener_rules(spec, *id, listener, &members)).collect();
        let members: Vec<MemberRules> = members.into_values().collect();
        let counters =
            listeners.iter().map(|listener| &listener.counters).chain(members.iter().map(|member| &member.counters));
        let counters =
            counters.flat_map(|names| [&names.flows, &names.original, &names.reply, &names.errors]).cloned().collect();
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
        Self { table: TABLE, counters, down, sets, members, listeners }
    }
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
    let transport = listener.protocol.transport();
    let pool = listener.default_pool.and_then(|pool| spec.pools.get(&pool));
    let side = |family: Family| {
        let servers =
            pool.into_iter().flat_map(|pool| &pool.members).filter_map(|(id, server)| Some((server, members.get(id)?)));
        let mut servers: Vec<_> = servers.filter(|(_, member)| member.family == family).collect();
        if servers.iter().any(|(server, _)| !server.backup && server.weight != Weight::ZERO) {
            servers.retain(|(server, _)| !server.backup);
        }
        let mut total_weight = 0;
        let mut slots = Vec::new();
        for (server, member) in servers.iter().filter(|(server, _)| server.weight != Weight::ZERO) {
            let first = total_weight;
            let last = total_weight + u32::from(u16::from(server.weight)) - 1;
            slots.push((
                if first == last { first.to_string() } else { format!("{first}-{last}") },
                member.chain.clone(),
            ));
            total_weight = last + 1;
        }
        Side {
            family,
            vips: spec.vips.iter().copied().filter(|vip| Family::of(*vip) == family).collect(),
            allowed: options.allowed_cidrs.iter().copied().filter(|range| Family::of(range.addr()) == family).collect(),
            rate_set: format!("rates_{id}_{}_{}", family.nfproto, options.rate_limit.map_or(0, u32::from)),
            members: servers.into_iter().map(|(_, member)| member.clone()).collect(),
            total_weight,
            slots,
        }
    };
    ListenerRules {
        chain: format!("listener_{id}"),
        transport,
        port: listener.port,
        algorithm: pool.map(|pool| pool.options.algorithm),
        restricted: !options.allowed_cidrs.is_empty(),
        rate_limit: options.rate_limit,
        max_flows: options.connection_limit.ceiling(),
        flow_set: format!("flows_{id}_{}", options.connection_limit),
        counters: CounterNames::new(id, &format!("{transport}{}", listener.port)),
        sides: Family::ALL.into_iter().map(side).filter(|side| !side.vips.is_empty()).collect(),
    }
}
