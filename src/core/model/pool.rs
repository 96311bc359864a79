use serde::{Deserialize, Serialize};

use super::{Common, Fields, Id, Key, Kind, Lifecycle, Record, Refusal, Token, accessors};

pub type PoolId = Id<Pool>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pool {
    pub id: PoolId,
    pub common: Common,
    pub life: Lifecycle,
    pub protocol: PoolProtocol,
    pub options: PoolOptions,
}

choice!(PoolProtocol { Http = "HTTP", Https = "HTTPS", Tcp = "TCP" });

choice!(Algorithm {
    RoundRobin = "ROUND_ROBIN",
    LeastConnections = "LEAST_CONNECTIONS",
    SourceIp = "SOURCE_IP",
});

/// The settings that go to the host as they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PoolOptions {
    pub algorithm: Algorithm,
    pub persistence: Option<Persistence>,
}

impl PoolOptions {
    pub fn new(algorithm: Algorithm) -> Self {
        Self { algorithm, persistence: None }
    }
}

choice!(PersistenceKind { SourceIp = "SOURCE_IP", HttpCookie = "HTTP_COOKIE", AppCookie = "APP_COOKIE" });

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Persistence {
    pub kind: PersistenceKind,
    pub cookie_name: Option<Token>,
}

impl Persistence {
    fn read(mut fields: Fields) -> Result<Self, Refusal> {
        let persistence = Self { kind: fields.required("type")?, cookie_name: fields.optional("cookie_name")? };
        for name in ["persistence_timeout", "persistence_granularity"] {
            fields.unsupported(name, "it applies to UDP and SCTP pools")?;
        }
        fields.finish()?;
        match (persistence.kind == PersistenceKind::AppCookie, &persistence.cookie_name) {
            (true, None) => Err(Refusal::BadPersistence("of type APP_COOKIE needs a 'cookie_name'")),
            (false, Some(_)) => Err(Refusal::BadPersistence("takes a 'cookie_name' only with type APP_COOKIE")),
            _ => Ok(persistence),
        }
    }
}

impl Pool {
    pub fn read_algorithm(fields: &mut Fields) -> Result<Algorithm, Refusal> {
        fields.unsupported_values("lb_algorithm", &["SOURCE_IP_PORT"], "SOURCE_IP_PORT is not offered")?;
        fields.required("lb_algorithm")
    }

    pub fn edit(&mut self, fields: &mut Fields) -> Result<(), Refusal> {
        self.common.edit(fields)?;
        if fields.mentions("lb_algorithm") {
            self.options.algorithm = Self::read_algorithm(fields)?;
        }
        if fields.mentions("session_persistence") {
            self.options.persistence = fields.nested("session_persistence")?.map(Persistence::read).transpose()?;
        }
        let tls_fields = [
            "tls_enabled",
            "tls_container_ref",
            "ca_tls_container_ref",
            "crl_container_ref",
            "tls_ciphers",
            "tls_versions",
            "alpn_protocols",
        ];
        tls_fields.iter().try_for_each(|name| fields.unsupported(name, "pools do not encrypt traffic to members"))
    }
}

impl Record for Pool {
    const KIND: Kind = Kind("pool");

    fn id(&self) -> PoolId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        self.life.keys([self.common.project_key()])
    }
}

accessors!(Pool: common, life);
