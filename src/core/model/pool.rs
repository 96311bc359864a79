use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::*;

pub type PoolId = Id<Pool>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pool {
    pub id: PoolId,
    pub common: Common,
    pub life: Lifecycle,
    pub protocol: PoolProtocol,
    pub options: PoolOptions,
    pub keyring: Keyring,
    pub v1: Option<Box<V1Pool>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<FollowedName>,
}

/// A v1 pool is alone on a load balancer. A VIP moves by two pools changing places.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct V1Pool {
    pub subnet: SubnetId,
    /// What it had carried when it came to this load balancer, and what that one had.
    pub brought: Counters,
    pub found: Counters,
}

impl V1Pool {
    pub fn carried(&self, of_load_balancer: Counters) -> Counters {
        of_load_balancer.zip(self.found, u64::saturating_sub).zip(self.brought, u64::saturating_add)
    }
}

choice!(PoolProtocol { Http = "HTTP", Https = "HTTPS", Tcp = "TCP", Proxy = "PROXY", ProxyV2 = "PROXYV2", Udp = "UDP", Sctp = "SCTP" });

impl PoolProtocol {
    pub fn transport(self) -> Transport {
        match self {
            Self::Udp => Transport::Udp,
            Self::Sctp => Transport::Sctp,
            _ => Transport::Tcp,
        }
    }
}

choice!(Algorithm {
    RoundRobin = "ROUND_ROBIN",
    LeastConnections = "LEAST_CONNECTIONS",
    SourceIp = "SOURCE_IP",
    SourceIpPort = "SOURCE_IP_PORT",
});

/// The settings that go to the host as they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PoolOptions {
    pub algorithm: Algorithm,
    pub persistence: Option<Persistence>,
    pub tls: PoolTls,
    /// How long a deleted member keeps its connections and its sessions.
    pub drain_timeout: Option<Seconds>,
    /// How long a member that comes up takes to reach its full weight.
    pub slow_start: Option<Seconds>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    /// Its members speak HTTP/2 without TLS, as gRPC servers often do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub h2c: bool,
}

impl PoolOptions {
    pub fn new(algorithm: Algorithm) -> Self {
        Self {
            algorithm,
            persistence: None,
            tls: PoolTls::default(),
            drain_timeout: None,
            slow_start: None,
            retry: None,
            h2c: false,
        }
    }

    /// Whether the kernel chooses a member by a hash, and not in turns.
    pub fn is_hashed(&self, forwarding: Forwarding) -> bool {
        forwarding == Forwarding::Direct
            || self.persistence.is_some()
            || matches!(self.algorithm, Algorithm::SourceIp | Algorithm::SourceIpPort)
    }
}

choice!(PersistenceKind { SourceIp = "SOURCE_IP", HttpCookie = "HTTP_COOKIE", AppCookie = "APP_COOKIE" });

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Persistence {
    pub kind: PersistenceKind,
    pub cookie_name: Option<Token>,
    pub timeout: Option<Seconds>,
    /// A netmask: clients within one such network share a member.
    pub granularity: Option<IpAddr>,
}

impl Persistence {
    /// The error is the rule that it breaks on a pool with this transport.
    pub fn check(&self, transport: Transport) -> Result<(), &'static str> {
        let is_tcp = transport == Transport::Tcp;
        if !is_tcp && self.kind != PersistenceKind::SourceIp {
            return Err("of a UDP or SCTP pool must be of type SOURCE_IP");
        }
        if is_tcp && (self.timeout.is_some() || self.granularity.is_some()) {
            return Err("takes a timeout or a granularity only on a UDP or SCTP pool");
        }
        if self.kind == PersistenceKind::AppCookie && self.cookie_name.is_none() {
            return Err("of type APP_COOKIE needs a 'cookie_name'");
        }
        if self.kind != PersistenceKind::AppCookie && self.cookie_name.is_some() {
            return Err("takes a 'cookie_name' only with type APP_COOKIE");
        }
        if self.granularity.is_some_and(|mask| ipnet::ip_mask_to_prefix(mask).is_err()) {
            return Err("needs a netmask as its granularity");
        }
        Ok(())
    }
}

impl Record for Pool {
    const KIND: Kind = Kind("pool");

    fn id(&self) -> PoolId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let maintained = self.names.first().map(|_| Key::Maintained);
        self.life
            .keys(self.v1.iter().map(|v1| Key::under(v1.subnet)).chain(maintained).chain([self.common.project_key()]))
    }
}

accessors!(Pool: common, life in Pool(id));
