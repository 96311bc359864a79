use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Common, Fields, FromField, Id, Key, Kind, Lifecycle, PoolId, PoolProtocol, PortNumber, Record, Refusal, accessors,
};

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
}

choice!(ListenerProtocol { Http = "HTTP", Https = "HTTPS", Tcp = "TCP" });

impl ListenerProtocol {
    /// Whether the load balancer sees requests, rather than a stream of bytes.
    pub fn reads_http(self) -> bool {
        self == Self::Http
    }

    pub fn check_pool(self, pool: PoolProtocol) -> Result<(), Refusal> {
        let fits = match self {
            Self::Http => pool == PoolProtocol::Http,
            Self::Https => pool != PoolProtocol::Http,
            Self::Tcp => true,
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
}

bounded!(
    /// -1 leaves only the limit of the whole load balancer.
    ConnectionLimit(i32): -1..=1_000_000, default -1
);
bounded!(
    /// Up to 24 days, which is what haproxy's timers hold. Zero is no timeout.
    Milliseconds(u32): 0..=2_073_600_000
);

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
        }
    }
}

choice!(InsertedHeader {
    For = "X-Forwarded-For",
    Port = "X-Forwarded-Port",
    Proto = "X-Forwarded-Proto",
});

/// Each header with `true` or `false`, spelt as the client spelt it so that it reads back equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InsertHeaders(BTreeMap<InsertedHeader, String>);

impl InsertHeaders {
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
    pub fn edit(&mut self, fields: &mut Fields) -> Result<(), Refusal> {
        self.common.edit(fields)?;
        let (options, defaults) = (&mut self.options, ListenerOptions::default());
        fields.edit("connection_limit", &mut options.connection_limit)?;
        fields.edit_or("timeout_client_data", &mut options.timeout_client_data, defaults.timeout_client_data)?;
        fields.edit_or(
            "timeout_member_connect",
            &mut options.timeout_member_connect,
            defaults.timeout_member_connect,
        )?;
        fields.edit_or("timeout_member_data", &mut options.timeout_member_data, defaults.timeout_member_data)?;
        fields.edit_or("timeout_tcp_inspect", &mut options.timeout_tcp_inspect, defaults.timeout_tcp_inspect)?;
        fields.edit("allowed_cidrs", &mut options.allowed_cidrs)?;
        fields.edit("insert_headers", &mut options.insert_headers)?;
        if !options.insert_headers.0.is_empty() && !self.protocol.reads_http() {
            return Err(fields.invalid("insert_headers", "needs a listener that reads HTTP"));
        }
        if fields.optional::<super::Name>("client_authentication")?.is_some_and(|mode| &*mode != "NONE") {
            return Err(fields.invalid("client_authentication", "needs a listener that terminates TLS"));
        }
        let tls_fields = [
            "default_tls_container_ref",
            "sni_container_refs",
            "client_ca_tls_container_ref",
            "client_crl_container_ref",
            "tls_ciphers",
            "tls_versions",
            "alpn_protocols",
            "hsts_max_age",
            "hsts_include_subdomains",
            "hsts_preload",
        ];
        tls_fields.iter().try_for_each(|name| fields.unsupported(name, "listeners do not terminate TLS"))
    }
}

impl Record for Listener {
    const KIND: Kind = Kind("listener");

    fn id(&self) -> ListenerId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        self.life.keys(self.default_pool.map(Key::under).into_iter().chain([self.common.project_key()]))
    }
}

accessors!(Listener: common, life);
