//! All that an agent needs to run one load balancer.
//!
//! Agents keep specs on disk, so new fields need defaults. Unknown fields are refused: an old
//! agent must not skip a new restriction in silence. So a new field is left out while it has its
//! default, and raises [`Spec::protocol`] when it has not. A field that only the agent fills in
//! needs no new protocol, as no controller ever sends it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{BgpRoutes, Grown};
use crate::model::*;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub driver: Driver,
    /// The port on which the VIPs answer comes first.
    pub ports: Vec<PortSpec>,
    pub routes: BTreeSet<Route>,
    pub proxy: ProxySpec,
    /// The VIPs, where the first port is the copy's own. In a pair, keepalived gives them to one copy at a time.
    pub shared_vips: Vec<FixedIp>,
    /// It is being made ready for a move, and gets no traffic yet.
    pub staged: bool,
    /// For an access log. An agent that is too old for them is given the spec without them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_labels: Option<LogLabels>,
    /// What the host announces while this copy can serve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bgp_routes: Option<BgpRoutes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogLabels {
    pub project: ProjectId,
    pub name: Name,
}

impl Spec {
    /// The oldest protocol whose agents can read it.
    pub fn protocol(&self) -> ProtocolVersion {
        if self.proxy.size.cpu_cap.is_some() {
            return ProtocolVersion::V6;
        }
        let needs_fifth_protocol =
            |it: &ListenerSpec| it.options.forwarding.is_some() || it.options.last_port.is_some();
        if self.proxy.siblings.is_some()
            || self.proxy.listeners.values().map(Box::as_ref).any(needs_fifth_protocol)
            || self.proxy.pools.values().any(|it| it.forwarding.is_some())
        {
            return ProtocolVersion::V5;
        }
        if !self.static_vips().is_empty() {
            return ProtocolVersion::V4;
        }
        let is_new_pool = |pool: &PoolSpec| pool.options.retry.is_some() || pool.options.h2c;
        let is_new = self.proxy.listeners.values().any(|listener| listener.needs_third_protocol())
            || self.proxy.pools.values().map(Box::as_ref).any(is_new_pool);
        if is_new { ProtocolVersion::V3 } else { ProtocolVersion::V1 }
    }

    /// The VIPs that the agent itself adds to the copy's own port, since no keepalived does.
    pub fn static_vips(&self) -> BTreeSet<IpAddr> {
        self.shared_vips.iter().filter(|_| self.proxy.pair.is_none()).map(|vip| vip.ip_address).collect()
    }

    /// Of a pair: the network on which its copies share the VIPs.
    pub fn shared_network(&self) -> Option<NetworkId> {
        self.proxy.pair.and(self.ports.first()).map(|port| port.network)
    }

    pub fn held(&self) -> Vec<HeldPort> {
        let held = |port: &PortSpec| {
            let fixed = |(subnet_id, address): &(SubnetId, IpNet)| FixedIp {
                subnet_id: *subnet_id,
                ip_address: address.addr(),
            };
            let PortSpec { id, network, mac, mtu, enabled, .. } = *port;
            HeldPort {
                id,
                network,
                mac,
                mtu,
                enabled,
                staged: self.staged,
                fixed_ips: port.addresses.iter().map(fixed).collect(),
            }
        };
        let mut ports: Vec<HeldPort> = self.ports.iter().map(held).collect();
        if let Some(first) = ports.first_mut() {
            first.fixed_ips.extend(&self.shared_vips);
        }
        ports
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortSpec {
    pub id: PortId,
    pub network: NetworkId,
    pub mac: Mac,
    pub mtu: Mtu,
    /// Each address with its subnet's prefix length.
    pub addresses: Vec<(SubnetId, IpNet)>,
    /// A disabled port is left unwired, so nobody waits for its carrier.
    pub enabled: bool,
}

impl PortSpec {
    pub fn link(&self) -> LinkName {
        LinkName::of_port(self.id)
    }

    pub fn address_set(&self) -> BTreeSet<IpNet> {
        self.addresses.iter().map(|(_, address)| *address).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub destination: IpNet,
    pub via: IpAddr,
    pub link: LinkName,
}

/// What should carry traffic. Whatever is disabled, deleted or unused is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProxySpec {
    /// A new one asks for a new process.
    pub placement: Id<Placement>,
    pub size: ProxySize,
    pub vips: Vec<IpAddr>,
    pub pair: Option<Pair>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub siblings: Option<Siblings>,
    /// These and the pools are boxed, as a map keeps room for eleven and most have one.
    pub listeners: BTreeMap<ListenerId, Box<ListenerSpec>>,
    /// A listener may name one that is not here, and then has nowhere to send its clients.
    pub pools: BTreeMap<PoolId, Box<PoolSpec>>,
    /// Filled in by the agent: the members that fail the checks which it makes itself.
    pub down: BTreeSet<MemberId>,
    /// Filled in by the agent: what of `size` comes from the load, and not from a flavor.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grown: Grown,
}

/// The addresses on which the two copies of a pair talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pair {
    pub own: IpAddr,
    pub other: IpAddr,
}

/// The addresses on which the copies of an announced load balancer share their sessions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Siblings {
    pub own: IpAddr,
    pub others: BTreeSet<IpAddr>,
}

impl ProxySpec {
    pub fn needs_process(&self) -> bool {
        self.proxied().next().is_some()
    }

    pub fn has_access_log(&self) -> bool {
        self.proxied().any(|(_, listener)| listener.options.access_log)
    }

    /// The listeners that haproxy carries.
    pub fn proxied(&self) -> impl Iterator<Item = (&ListenerId, &ListenerSpec)> {
        self.carried_by(Engine::Haproxy)
    }

    /// The listeners that nftables carries.
    pub fn forwarded(&self) -> impl Iterator<Item = (&ListenerId, &ListenerSpec)> {
        self.carried_by(Engine::Kernel)
    }

    fn carried_by(&self, engine: Engine) -> impl Iterator<Item = (&ListenerId, &ListenerSpec)> {
        let all = self.listeners.iter().map(|(id, listener)| (id, listener.as_ref()));
        all.filter(move |(_, listener)| listener.engine() == engine && !self.vips.is_empty())
    }

    pub fn members_up<'a>(&'a self, pool: &'a PoolSpec) -> impl Iterator<Item = (&'a MemberId, &'a Server)> + Clone {
        pool.members.iter().filter(|(member, _)| !self.down.contains(member))
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> {
        self.listeners.keys().copied().map(Part::Listener).chain(self.pools.keys().copied().map(Part::Pool))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListenerSpec {
    pub protocol: ListenerProtocol,
    pub port: PortNumber,
    pub default_pool: Option<PoolId>,
    pub options: ListenerOptions,
    /// In the order in which they are tried.
    pub policies: Vec<PolicySpec>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub challenges: Option<AcmeChallenges>,
}

/// The answer to an ACME challenge follows from its token, so a listener needs to hear of no order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AcmeChallenges {
    /// Those for other hosts go to the members, which may get certificates of their own.
    pub hosts: BTreeSet<DomainName>,
    pub thumbprint: String,
}

impl ListenerSpec {
    pub fn forwarding(&self) -> Forwarding {
        self.options.forwarding_for(self.protocol)
    }

    pub fn engine(&self) -> Engine {
        self.forwarding().engine()
    }

    pub fn ports(&self) -> PortRange {
        self.options.ports_from(self.port)
    }

    pub fn pools(&self) -> impl Iterator<Item = PoolId> {
        self.default_pool.into_iter().chain(self.policies.iter().flat_map(|policy| policy.verdict.pools()))
    }

    fn needs_third_protocol(&self) -> bool {
        let is_new_policy = |policy: &PolicySpec| {
            self.protocol.passes_tls_through()
                || matches!(
                    policy.verdict,
                    PolicyTarget::Pools(_) | PolicyTarget::Redirect(_) | PolicyTarget::Respond(_)
                )
                || !is_default(&policy.options)
                || policy.conditions.iter().any(Condition::is_addition)
        };
        self.challenges.is_some()
            || self.options.timeout_tunnel.is_some()
            || !is_default(&self.options.http)
            || self.policies.iter().any(is_new_policy)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicySpec {
    pub verdict: PolicyTarget,
    pub conditions: Vec<Condition>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: PolicyOptions,
}

impl PolicySpec {
    /// What a new `path_prefix` replaces: the longest that a rule asks for, or else nothing.
    pub fn matched_prefix(&self) -> &str {
        let prefixes = self.conditions.iter().filter(|rule| !rule.invert).filter_map(Condition::path_prefix);
        prefixes.max_by_key(|prefix| prefix.len()).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PoolSpec {
    pub protocol: PoolProtocol,
    /// That of its listeners, if the kernel carries them. Without it, the usual one for its transport.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forwarding: Option<Forwarding>,
    pub options: PoolOptions,
    /// A member is up while all of them pass.
    pub checks: Vec<Check>,
    pub members: BTreeMap<MemberId, Server>,
}

impl PoolSpec {
    pub fn forwarding(&self) -> Forwarding {
        self.forwarding.unwrap_or(self.protocol.transport().usual_forwarding())
    }

    pub fn engine(&self) -> Engine {
        self.forwarding().engine()
    }

    /// haproxy makes one check at the most. It cannot ping, and never sees the kernel's pools.
    pub fn proxy_check(&self) -> Option<&Check> {
        self.checks.first().filter(|check| check.kind != CheckKind::Ping && self.engine() == Engine::Haproxy)
    }

    /// The rest, which the agent makes.
    pub fn agent_checks(&self) -> &[Check] {
        &self.checks[usize::from(self.proxy_check().is_some())..]
    }
}

/// The name of a network interface that lbaasd makes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LinkName(String);

impl LinkName {
    const PORT_PREFIX: &str = "tap";
    const BRIDGE_PREFIX: &str = "lbbr";
    const TUNNEL_PREFIX: &str = "lbvx";
    const PHYSICAL_PREFIX: &str = "lbph";

    /// Both ends of a port's veth have this name: one in the namespace, one on the host.
    pub fn of_port(id: PortId) -> Self {
        Self(format!("{}{:.11}", Self::PORT_PREFIX, id.to_string()))
    }

    pub fn of_network(id: NetworkId) -> Self {
        Self(format!("{}{:.11}", Self::BRIDGE_PREFIX, id.to_string()))
    }

    pub fn of_tunnel(id: NetworkId) -> Self {
        Self(format!("{}{:.11}", Self::TUNNEL_PREFIX, id.to_string()))
    }

    pub fn of_physical(id: NetworkId) -> Self {
        Self(format!("{}{:.11}", Self::PHYSICAL_PREFIX, id.to_string()))
    }

    /// The MAC that a bridge has on the host that is its network's gateway.
    pub fn gateway_mac(&self) -> Mac {
        super::Digest::of(self).mac()
    }

    /// The name, if it has the form of one of ours.
    pub fn recognise(name: &str) -> Option<Self> {
        let id = [Self::PORT_PREFIX, Self::BRIDGE_PREFIX, Self::TUNNEL_PREFIX, Self::PHYSICAL_PREFIX]
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix))?;
        (id.len() == 11).then(|| Self(name.into()))
    }

    pub fn is_bridge(&self) -> bool {
        self.0.starts_with(Self::BRIDGE_PREFIX)
    }

    /// Whether it is a network's way out of the host.
    pub fn is_exit(&self) -> bool {
        self.0.starts_with(Self::TUNNEL_PREFIX) || self.0.starts_with(Self::PHYSICAL_PREFIX)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for LinkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Schema for LinkName {
    fn schema() -> serde_json::Value {
        String::schema()
    }
}
