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
    pub v1: Option<V1Pool>,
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
}

impl PoolOptions {
    pub fn new(algorithm: Algorithm) -> Self {
        Self { algorithm, persistence: None, tls: PoolTls::default(), drain_timeout: None, slow_start: None }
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
    fn read(mut fields: Fields, transport: Transport) -> Result<Self, Refusal> {
        fields.blank_as_null("cookie_name");
        let persistence = Self {
            kind: fields.required("type")?,
            cookie_name: fields.optional("cookie_name")?,
            timeout: fields.optional("persistence_timeout")?,
            granularity: fields.optional("persistence_granularity")?,
        };
        fields.finish()?;
        let (kind, has_name) = (persistence.kind, persistence.cookie_name.is_some());
        let is_tuned = persistence.timeout.is_some() || persistence.granularity.is_some();
        let rules = [
            (
                transport != Transport::Tcp && kind != PersistenceKind::SourceIp,
                "of a UDP or SCTP pool must be of type SOURCE_IP",
            ),
            (transport == Transport::Tcp && is_tuned, "takes a timeout or a granularity only on a UDP or SCTP pool"),
            (kind == PersistenceKind::AppCookie && !has_name, "of type APP_COOKIE needs a 'cookie_name'"),
            (kind != PersistenceKind::AppCookie && has_name, "takes a 'cookie_name' only with type APP_COOKIE"),
            (
                persistence.granularity.is_some_and(|mask| ipnet::ip_mask_to_prefix(mask).is_err()),
                "needs a netmask as its granularity",
            ),
        ];
        rules
            .into_iter()
            .find(|(broken, _)| *broken)
            .map_or(Ok(persistence), |(_, rule)| Err(Refusal::BadPersistence(rule)))
    }
}

impl Pool {
    pub fn edit(&mut self, fields: &mut Fields) -> Result<(), Refusal> {
        self.common.edit(fields)?;
        let (options, transport) = (&mut self.options, self.protocol.transport());
        fields.edit_required("lb_algorithm", &mut options.algorithm)?;
        if fields.mentions("session_persistence") {
            let persistence = fields.nested("session_persistence")?;
            options.persistence = persistence.map(|fields| Persistence::read(fields, transport)).transpose()?;
        }
        if transport != Transport::Tcp {
            fields.out_of_place(&["slow_start", "tls_enabled"], "has no meaning on a UDP or SCTP pool")?;
        }
        fields.edit("drain_timeout", &mut options.drain_timeout)?;
        fields.edit("slow_start", &mut options.slow_start)?;
        fields.edit("tls_enabled", &mut options.tls.enabled)?;
        options.tls.handshake.edit(fields)
    }
}

impl Record for Pool {
    const KIND: Kind = Kind("pool");

    fn id(&self) -> PoolId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        self.life.keys(self.v1.iter().map(|v1| Key::under(v1.subnet)).chain([self.common.project_key()]))
    }
}

accessors!(Pool: common, life in Pool(id));
