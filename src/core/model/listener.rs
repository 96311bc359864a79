use std::collections::BTreeMap;
use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::*;

pub type ListenerId = Id<Listener>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listener {
    pub id: ListenerId,
    pub common: Common,
    pub life: Lifecycle,
    pub protocol: ListenerProtocol,
    pub port: PortNumber,
    pub default_pool: Option<PoolId>,
    pub options: ListenerOptions,
    pub keyring: Keyring,
    /// A v1 VIP is a listener with an address. It still shows that while it is being deleted.
    pub vip: Option<Vip>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acme: Option<Box<Acme>>,
}

choice!(ListenerProtocol {
    Http = "HTTP", Https = "HTTPS", Tcp = "TCP", TerminatedHttps = "TERMINATED_HTTPS", Prometheus = "PROMETHEUS",
    Udp = "UDP", Sctp = "SCTP",
});

choice!(
    /// Each has port numbers of its own.
    Transport { Tcp = "tcp", Udp = "udp", Sctp = "sctp" }
);

/// What carries a listener's traffic to its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Haproxy,
    /// By nftables rules.
    Kernel,
}

choice!(
    /// How a client's traffic gets to a member.
    Forwarding {
        /// haproxy takes the client's connection, and makes one of its own.
        Proxy = "PROXY",
        /// The kernel translates both addresses of each packet, so the member answers through the load balancer.
        Nat = "NAT",
        /// Direct server return: the member gets the client's own packets, and answers it from the VIP.
        Direct = "DIRECT",
    }
);

impl Forwarding {
    pub fn engine(self) -> Engine {
        if self == Self::Proxy { Engine::Haproxy } else { Engine::Kernel }
    }
}

impl Transport {
    pub fn usual_forwarding(self) -> Forwarding {
        if self == Self::Tcp { Forwarding::Proxy } else { Forwarding::Nat }
    }
}

/// The ports on which a listener takes clients. It displays as nftables writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PortRange {
    pub first: PortNumber,
    pub last: PortNumber,
}

impl PortRange {
    pub fn is_single(self) -> bool {
        self.first == self.last
    }

    pub fn contains(self, port: u16) -> bool {
        (self.first.into()..=self.last.into()).contains(&port)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_single() { self.first.fmt(f) } else { write!(f, "{}-{}", self.first, self.last) }
    }
}

impl ListenerProtocol {
    /// Whether the load balancer passes on requests, rather than bytes.
    pub fn reads_http(self) -> bool {
        matches!(self, Self::Http | Self::TerminatedHttps)
    }

    /// Whether it passes TLS on without ending it.
    pub fn passes_tls_through(self) -> bool {
        self == Self::Https
    }

    /// That of the URLs that lead to a listener that reads HTTP.
    pub fn scheme(self) -> Scheme {
        if self == Self::TerminatedHttps { Scheme::Https } else { Scheme::Http }
    }

    pub fn transport(self) -> Transport {
        match self {
            Self::Udp => Transport::Udp,
            Self::Sctp => Transport::Sctp,
            _ => Transport::Tcp,
        }
    }

    pub fn check_pool(self, pool: PoolProtocol) -> Result<(), Refusal> {
        let fits = match self {
            Self::Http | Self::TerminatedHttps => {
                matches!(pool, PoolProtocol::Http | PoolProtocol::Proxy | PoolProtocol::ProxyV2)
            }
            Self::Https if pool == PoolProtocol::Http => false,
            Self::Prometheus => false,
            _ => self.transport() == pool.transport(),
        };
        if fits { Ok(()) } else { Err(Refusal::ProtocolMismatch { listener: self, pool }) }
    }
}

/// The settings that go to the host as they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListenerOptions {
    pub connection_limit: ConnectionLimit,
    pub timeout_client_data: Milliseconds,
    pub timeout_member_connect: Milliseconds,
    pub timeout_member_data: Milliseconds,
    pub timeout_tcp_inspect: Milliseconds,
    pub insert_headers: InsertHeaders,
    /// Empty allows everyone.
    pub allowed_cidrs: Vec<IpNet>,
    pub rate_limit: Option<RateLimit>,
    pub tls: Option<ListenerTls>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub access_log: bool,
    /// For a connection that carries a WebSocket or plain bytes. Without it, the timeouts for data hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_tunnel: Option<Milliseconds>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub http: HttpOptions,
    /// Without it, the usual one for the listener's transport.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forwarding: Option<Forwarding>,
    /// The end of a range that begins at the listener's own port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_port: Option<PortNumber>,
}

impl ListenerOptions {
    pub fn forwarding_for(&self, protocol: ListenerProtocol) -> Forwarding {
        self.forwarding.unwrap_or(protocol.transport().usual_forwarding())
    }

    pub fn ports_from(&self, first: PortNumber) -> PortRange {
        PortRange { first, last: self.last_port.unwrap_or(first) }
    }
}

bounded!(
    /// For each client address and second: requests where HTTP is read, and otherwise connections.
    RateLimit(u32): 1..=1_000_000
);

bounded!(
    /// -1 leaves only the limit of the whole load balancer.
    ConnectionLimit(i32): -1..=1_000_000, default -1
);
bounded!(
    /// Up to 24 days, which is what haproxy's timers hold. Zero is no timeout.
    Milliseconds(u32): 0..=2_073_600_000
);

impl Milliseconds {
    /// For a timeout where haproxy would take zero as not set.
    pub fn or_longest(self) -> Self {
        if self.0 == 0 { Self(2_073_600_000) } else { self }
    }
}

impl ConnectionLimit {
    /// As in Octavia, zero is no limit either.
    pub fn ceiling(self) -> Option<u32> {
        u32::try_from(self.0).ok().filter(|limit| *limit > 0)
    }
}

impl Default for ListenerOptions {
    fn default() -> Self {
        Self {
            connection_limit: ConnectionLimit::default(),
            timeout_client_data: Milliseconds(50_000),
            timeout_member_connect: Milliseconds(5_000),
            timeout_member_data: Milliseconds(50_000),
            timeout_tcp_inspect: Milliseconds(0),
            insert_headers: InsertHeaders::default(),
            allowed_cidrs: Vec::new(),
            rate_limit: None,
            tls: None,
            access_log: false,
            timeout_tunnel: None,
            http: HttpOptions::default(),
            forwarding: None,
            last_port: None,
        }
    }
}

choice!(InsertedHeader {
    For = "X-Forwarded-For",
    Port = "X-Forwarded-Port",
    Proto = "X-Forwarded-Proto",
    ClientVerify = "X-SSL-Client-Verify",
    ClientHasCertificate = "X-SSL-Client-Has-Cert",
    ClientName = "X-SSL-Client-DN",
    ClientCommonName = "X-SSL-Client-CN",
    Issuer = "X-SSL-Issuer",
    ClientFingerprint = "X-SSL-Client-SHA1",
    ClientNotBefore = "X-SSL-Client-Not-Before",
    ClientNotAfter = "X-SSL-Client-Not-After",
});

/// Each header with `true` or `false`, spelt as the client spelt it so that it reads back equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InsertHeaders(BTreeMap<InsertedHeader, String>);

impl InsertHeaders {
    /// The error is the rule that they break on a listener with this protocol.
    pub fn fitting(self, protocol: ListenerProtocol) -> Result<Self, &'static str> {
        if !self.0.is_empty() && !protocol.reads_http() {
            return Err("needs a listener that reads HTTP");
        }
        let is_about_tls = |header: &InsertedHeader| *header >= InsertedHeader::ClientVerify;
        if self.0.keys().any(is_about_tls) && protocol != ListenerProtocol::TerminatedHttps {
            return Err("can have X-SSL headers only on a TERMINATED_HTTPS listener");
        }
        Ok(self)
    }

    pub fn enabled(&self) -> impl Iterator<Item = InsertedHeader> {
        self.0.iter().filter(|(_, switch)| switch.eq_ignore_ascii_case("true")).map(|(header, _)| *header)
    }
}

impl FromField for InsertHeaders {
    fn from_field(value: Value) -> Result<Self, String> {
        let Value::Object(entries) = value else { return Err("must be an object".into()) };
        let read = |(name, switch): (String, Value)| {
            let header = InsertedHeader::from_field(name.into()).map_err(|rule| format!("has a key that {rule}"))?;
            let switch = switch.as_str().map_or_else(|| switch.to_string(), str::to_owned);
            match switch.to_ascii_lowercase().as_str() {
                "true" | "false" => Ok((header, switch)),
                _ => Err(format!("must set {header} to true or false")),
            }
        };
        entries.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }
}

impl Listener {
    pub fn forwarding(&self) -> Forwarding {
        self.options.forwarding_for(self.protocol)
    }

    pub fn engine(&self) -> Engine {
        self.forwarding().engine()
    }

    pub fn ports(&self) -> PortRange {
        self.options.ports_from(self.port)
    }

    pub fn has_port_range(&self) -> bool {
        self.options.last_port.is_some()
    }

    /// Finds a load balancer's listeners that have this port and no other.
    pub fn port_key(load_balancer: LoadBalancerId, port: PortNumber) -> Key {
        Key::Number(load_balancer.uuid(), u16::from(port).into())
    }

    /// Finds those that have a range of ports. No port has the number 0.
    pub fn port_range_key(load_balancer: LoadBalancerId) -> Key {
        Key::Number(load_balancer.uuid(), 0)
    }

    pub fn drop_unused_keys(&mut self) {
        let secrets = || self.options.tls.iter().flat_map(ListenerTls::secrets);
        self.keyring.retain(|digest, _| secrets().any(|secret| secret.digest == *digest));
    }
}

impl Record for Listener {
    const KIND: Kind = Kind("listener");

    fn id(&self) -> ListenerId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let maintained = self.acme.as_ref().map(|_| Key::Maintained);
        let direct = (self.forwarding() == Forwarding::Direct).then_some(Key::Direct);
        let parent = self.life.load_balancer;
        let port = if self.has_port_range() { Self::port_range_key(parent) } else { Self::port_key(parent, self.port) };
        let keys = [self.default_pool.map(Key::under), maintained, direct, Some(port), Some(self.common.project_key())];
        self.life.keys(keys.into_iter().flatten())
    }
}

accessors!(Listener: common, life in Listener(id));
