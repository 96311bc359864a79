//! What each part of a file may set. The API's own types judge the values, and give each its one spelling.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use lbaasd_core::model::{
    Algorithm, AlpnProtocols, CheckKind, Ciphers, ClientAuthentication, Comparison, ConnectionLimit, Description,
    ExpectedCodes, FromField, HostName, HstsSeconds, HttpMethod, HttpVersion, InsertHeaders, ListenerOptions,
    ListenerProtocol, MemberAddress, Milliseconds, Name, PersistenceKind, PolicyAction, PoolProtocol, PortNumber,
    RateLimit, RedirectCode, RedirectUrl, Retries, RuleValue, Seconds, Subject, TlsVersions, Token, UrlPath, Weight,
    object,
};
use serde::Serialize;
use serde_json::{Map, Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    LoadBalancer,
    Listener,
    Policy,
    Rule,
    Pool,
    Member,
    Monitor,
}

/// Things that a file may call by name, and that the API knows by id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Catalog {
    Subnets,
    Flavors,
}

/// What a new value does to a part that is there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Updates,
    /// It tells the part from its siblings, or cannot be changed, so another value is another part.
    Replaces,
    /// It stays as it was made, also when the file leaves it out.
    IsRefused,
}

type Reader = fn(Value) -> Result<Value, String>;

pub struct Setting {
    pub name: &'static str,
    /// The API's name for it.
    pub field: &'static str,
    pub read: Reader,
    pub default: Value,
    /// The API needs a value, so the file or the default must give one.
    pub is_required: bool,
    pub change: Change,
    pub catalog: Option<Catalog>,
}

fn setting(name: &'static str, read: Reader) -> Setting {
    Setting {
        name,
        field: name,
        read,
        default: Value::Null,
        is_required: false,
        change: Change::Updates,
        catalog: None,
    }
}

fn typed<T: FromField + Serialize + Default>(name: &'static str) -> Setting {
    setting(name, exact::<T>).or(T::default())
}

fn switch(name: &'static str) -> Setting {
    setting(name, flag).or(false)
}

impl Setting {
    fn sent_as(self, field: &'static str) -> Self {
        Self { field, ..self }
    }

    fn or(self, default: impl Serialize) -> Self {
        Self { default: json!(default), ..self }
    }

    fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    fn identifying(self) -> Self {
        Self { change: Change::Replaces, ..self }
    }

    fn fixed(self) -> Self {
        Self { change: Change::IsRefused, ..self }
    }

    fn among(self, catalog: Catalog) -> Self {
        Self { catalog: Some(catalog), ..self }
    }
}

impl Kind {
    pub fn noun(self) -> &'static str {
        self.names()[0]
    }

    /// Where a file has those of this kind.
    pub fn key(self) -> &'static str {
        self.names()[1]
    }

    /// Where a request has them.
    pub fn field(self) -> &'static str {
        self.names()[2]
    }

    fn names(self) -> [&'static str; 3] {
        match self {
            Self::LoadBalancer => ["load balancer", "load_balancers", "loadbalancers"],
            Self::Listener => ["listener", "listeners", "listeners"],
            Self::Policy => ["policy", "policies", "l7policies"],
            Self::Rule => ["rule", "rules", "rules"],
            Self::Pool => ["pool", "pools", "pools"],
            Self::Member => ["member", "members", "members"],
            Self::Monitor => ["monitor", "monitor", "healthmonitor"],
        }
    }

    pub fn children(self) -> &'static [Self] {
        match self {
            Self::LoadBalancer => &[Self::Listener, Self::Pool],
            Self::Listener => &[Self::Policy],
            Self::Policy => &[Self::Rule],
            Self::Pool => &[Self::Monitor, Self::Member],
            Self::Rule | Self::Member | Self::Monitor => &[],
        }
    }

    pub fn setting(self, name: &str) -> Option<&'static Setting> {
        self.settings().iter().find(|setting| setting.name == name)
    }

    /// In the order in which they are written.
    pub fn settings(self) -> &'static [Setting] {
        static ALL: LazyLock<[Vec<Setting>; 7]> = LazyLock::new(|| {
            let common = || [setting("tags", texts), setting("enabled", flag).sent_as("admin_state_up").or(true)];
            [load_balancer(), listener(), policy(), rule(), pool(), member(), monitor()]
                .map(|own| own.into_iter().chain(common()).collect())
        });
        &ALL[self as usize]
    }
}

fn name() -> Setting {
    setting("name", text::<Name>)
}

fn description() -> Setting {
    setting("description", text::<Description>)
}

fn port() -> Setting {
    setting("port", exact::<PortNumber>).sent_as("protocol_port").required().identifying()
}

fn load_balancer() -> Vec<Setting> {
    vec![
        name().required().identifying(),
        description(),
        setting("subnet", text::<Name>).sent_as("vip_subnet_id").among(Catalog::Subnets).fixed(),
        setting("address", exact::<IpAddr>).sent_as("vip_address").fixed(),
        setting("additional_vips", additional_vips).fixed(),
        setting("flavor", text::<Name>).sent_as("flavor_id").among(Catalog::Flavors).fixed(),
        setting("availability_zone", text::<Name>).fixed(),
        setting("security_groups", |value| texts(value).map(sorted)).sent_as("vip_sg_ids"),
    ]
}

fn listener() -> Vec<Setting> {
    let defaults = ListenerOptions::default();
    vec![
        name(),
        description(),
        port(),
        setting("protocol", word::<ListenerProtocol>).or("HTTP").required().identifying(),
        setting("pool", text::<Name>).sent_as("default_pool_id"),
        switch("access_log"),
        typed::<ConnectionLimit>("connection_limit"),
        setting("rate_limit", exact::<RateLimit>),
        setting("allowed_cidrs", |value| exact::<Vec<IpNet>>(listed(value).into())),
        setting("insert_headers", headers),
        setting("timeout_client_data", exact::<Milliseconds>).or(defaults.timeout_client_data),
        setting("timeout_member_connect", exact::<Milliseconds>).or(defaults.timeout_member_connect),
        setting("timeout_member_data", exact::<Milliseconds>).or(defaults.timeout_member_data),
        setting("timeout_tcp_inspect", exact::<Milliseconds>).or(defaults.timeout_tcp_inspect),
        setting("certificate", text::<Name>).sent_as("default_tls_container_ref"),
        setting("sni_container_refs", texts),
        setting("client_authentication", word::<ClientAuthentication>).or(ClientAuthentication::default()),
        setting("client_ca_tls_container_ref", text::<Name>),
        setting("client_crl_container_ref", text::<Name>),
        typed::<Ciphers>("tls_ciphers"),
        typed::<TlsVersions>("tls_versions"),
        typed::<AlpnProtocols>("alpn_protocols"),
        setting("hsts_max_age", exact::<HstsSeconds>),
        switch("hsts_include_subdomains"),
        switch("hsts_preload"),
    ]
}

fn policy() -> Vec<Setting> {
    vec![
        name(),
        description(),
        setting("action", word::<PolicyAction>).required(),
        setting("pool", text::<Name>).sent_as("redirect_pool_id"),
        setting("redirect_url", exact::<RedirectUrl>),
        setting("redirect_prefix", exact::<RedirectUrl>),
        typed::<RedirectCode>("redirect_http_code"),
    ]
}

fn rule() -> Vec<Setting> {
    vec![
        setting("type", word::<Subject>).required().identifying(),
        setting("key", text::<Token>).identifying(),
        setting("compare_type", word::<Comparison>).or("EQUAL_TO").required().identifying(),
        setting("value", text::<RuleValue>).required().identifying(),
        switch("invert"),
    ]
}

fn pool() -> Vec<Setting> {
    vec![
        name().required().identifying(),
        description(),
        setting("protocol", word::<PoolProtocol>).or("HTTP").required().identifying(),
        setting("algorithm", word::<Algorithm>).sent_as("lb_algorithm").or("ROUND_ROBIN").required(),
        setting("session_persistence", persistence),
        setting("drain_timeout", exact::<Seconds>),
        setting("slow_start", exact::<Seconds>),
        switch("tls_enabled"),
        setting("tls_container_ref", text::<Name>),
        setting("ca_tls_container_ref", text::<Name>),
        setting("crl_container_ref", text::<Name>),
        typed::<Ciphers>("tls_ciphers"),
        typed::<TlsVersions>("tls_versions"),
        typed::<AlpnProtocols>("alpn_protocols"),
    ]
}

fn member() -> Vec<Setting> {
    vec![
        name(),
        setting("address", exact::<MemberAddress>).required().identifying(),
        port(),
        setting("subnet", text::<Name>).sent_as("subnet_id").among(Catalog::Subnets).identifying(),
        typed::<Weight>("weight"),
        switch("backup"),
        setting("monitor_address", exact::<MemberAddress>),
        setting("monitor_port", exact::<PortNumber>),
    ]
}

fn monitor() -> Vec<Setting> {
    vec![
        name(),
        setting("type", word::<CheckKind>).required().identifying(),
        setting("delay", exact::<Seconds>).or(5).required(),
        setting("timeout", exact::<Seconds>).or(3).required(),
        setting("max_retries", exact::<Retries>).or(2).required(),
        typed::<Retries>("max_retries_down"),
        setting("http_method", word::<HttpMethod>).or(HttpMethod::default()),
        typed::<UrlPath>("url_path"),
        setting("expected_codes", text::<ExpectedCodes>).or(ExpectedCodes::default()),
        setting("http_version", exact::<HttpVersion>),
        setting("domain_name", text::<HostName>),
    ]
}

fn exact<T: FromField + Serialize>(value: Value) -> Result<Value, String> {
    T::from_field(value).map(|value| json!(value))
}

/// A choice, in any letter case, and with '-' or '_'.
fn word<T: FromField + Serialize>(value: Value) -> Result<Value, String> {
    let word = value.as_str().unwrap_or_default().trim().to_uppercase();
    exact::<T>(word.replace(['-', ' '], "_").into()).or_else(|_| exact::<T>(word.replace('_', "-").into()))
}

/// Text that YAML may have taken for something else.
fn text<T: FromField + Serialize>(value: Value) -> Result<Value, String> {
    match value {
        // Its last zeros are lost by now.
        Value::Number(number) if number.is_f64() => Err("must be put in quotes".into()),
        Value::Number(_) | Value::Bool(_) => exact::<T>(value.to_string().into()),
        _ => exact::<T>(value),
    }
}

fn flag(value: Value) -> Result<Value, String> {
    match value.as_str().map(str::to_lowercase).as_deref() {
        Some("yes" | "on") => Ok(true.into()),
        Some("no" | "off") => Ok(false.into()),
        _ => exact::<bool>(value),
    }
}

/// One item may stand for a list of one.
fn listed(value: Value) -> Vec<Value> {
    if let Value::Array(items) = value { items } else { vec![value] }
}

fn texts(value: Value) -> Result<Value, String> {
    let mut seen = BTreeSet::new();
    listed(value).into_iter().filter(|item| seen.insert(item.to_string())).map(text::<Name>).collect()
}

fn sorted(list: Value) -> Value {
    let mut items = listed(list);
    items.sort_by_key(Value::to_string);
    items.into()
}

/// The API's object, or a list of the headers that are wanted.
fn headers(value: Value) -> Result<Value, String> {
    let switches: Map<String, Value> = match value {
        Value::Object(switches) => switches,
        names => listed(names).iter().map(|name| (name.as_str().unwrap_or_default().into(), true.into())).collect(),
    };
    let headers = InsertHeaders::from_field(switches.into())?;
    Ok(headers.enabled().map(|header| (header.as_str(), true)).collect())
}

/// The API's object, or only its type.
fn persistence(value: Value) -> Result<Value, String> {
    let mut value = if value.is_object() { value } else { json!({ "type": value }) };
    value["type"] =
        word::<PersistenceKind>(value["type"].take()).map_err(|rule| format!("has a 'type' that {rule}"))?;
    object(value, |fields| {
        Ok(without_nulls(json!({
            "type": fields.required::<PersistenceKind>("type")?,
            "cookie_name": fields.optional::<Token>("cookie_name")?,
            "persistence_timeout": fields.optional::<Seconds>("persistence_timeout")?,
            "persistence_granularity": fields.optional::<IpAddr>("persistence_granularity")?,
        })))
    })
}

fn additional_vips(value: Value) -> Result<Value, String> {
    let read = |vip| {
        object(vip, |fields| {
            // The API shows it, but does not take it.
            fields.optional::<String>("port_id")?;
            let (subnet, address) = (fields.required::<Name>("subnet_id")?, fields.optional::<IpAddr>("ip_address")?);
            Ok(without_nulls(json!({ "subnet_id": subnet, "ip_address": address })))
        })
    };
    listed(value).into_iter().map(read).collect()
}

fn without_nulls(mut value: Value) -> Value {
    value.as_object_mut().into_iter().for_each(|entries| entries.retain(|_, value| !value.is_null()));
    value
}
