//! What each part of a file may set. The API's own types judge the values, and give each its one spelling.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use lbaasd_core::api::{self, ListenerSettings, PolicySettings, PoolSettings};
use lbaasd_core::model::{
    Algorithm, AlpnProtocols, CheckKind, Ciphers, Comparison, Copies, Description, ExpectedCodes, FromField, HostName,
    HttpMethod, HttpVersion, ListenerProtocol, MemberAddress, MemberName, Mtu, Name, PhysicalName, PolicyAction,
    PoolProtocol, PortNumber, RedirectCode, RedirectUrl, Retries, RuleValue, Seconds, SecretUrl, Subject, TlsVersions,
    Token, Topology, UrlPath, VlanId, Weight,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::values::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    LoadBalancer,
    Listener,
    Policy,
    Rule,
    Pool,
    Member,
    Monitor,
    /// With its one subnet.
    Network,
    Project,
    /// Of a project.
    User,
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
    /// Likewise, but it stays as it is when the file leaves it out.
    UpdatesIfGiven,
    /// It tells the part from its siblings, or cannot be changed, so another value is another part.
    Replaces,
    /// It stays as it was made, also when the file leaves it out.
    IsRefused,
}

/// Checks a value, and gives it its one spelling. The error is the rule that it breaks.
type Reader = dyn Fn(Value) -> Result<Value, String> + Send + Sync;

pub struct Setting {
    pub name: &'static str,
    /// The API's name for it.
    pub field: &'static str,
    pub read: Box<Reader>,
    pub default: Value,
    /// The API needs a value, so the file or the default must give one.
    pub is_required: bool,
    pub change: Change,
    pub catalog: Option<Catalog>,
}

fn setting(name: &'static str, read: impl Fn(Value) -> Result<Value, String> + Send + Sync + 'static) -> Setting {
    Setting {
        name,
        field: name,
        read: Box::new(read),
        default: Value::Null,
        is_required: false,
        change: Change::Updates,
        catalog: None,
    }
}

fn typed<T: FromField + Serialize + Default + 'static>(name: &'static str) -> Setting {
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

    fn kept_unless_given(self) -> Self {
        Self { change: Change::UpdatesIfGiven, ..self }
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
            Self::Network => ["network", "networks", "networks"],
            Self::Project => ["project", "projects", "projects"],
            Self::User => ["user", "users", "users"],
        }
    }

    pub fn children(self) -> &'static [Self] {
        match self {
            Self::LoadBalancer => &[Self::Listener, Self::Pool],
            Self::Listener => &[Self::Policy],
            Self::Policy => &[Self::Rule],
            Self::Pool => &[Self::Monitor, Self::Member],
            Self::Project => &[Self::User],
            Self::Rule | Self::Member | Self::Monitor | Self::Network | Self::User => &[],
        }
    }

    pub fn setting(self, name: &str) -> Option<&'static Setting> {
        self.settings().iter().find(|setting| setting.name == name)
    }

    /// In the order in which they are written.
    pub fn settings(self) -> &'static [Setting] {
        static ALL: LazyLock<Vec<Vec<Setting>>> = LazyLock::new(|| {
            let common = || [setting("tags", texts), setting("enabled", flag).sent_as("admin_state_up").or(true)];
            let parts = [load_balancer(), listener(), policy(), rule(), pool(), member(), monitor()];
            let parts = parts.into_iter().map(|own| own.into_iter().chain(common()).collect());
            parts.chain([network(), project(), user()]).collect()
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
        setting("flavor", text::<Name>).sent_as("flavor_id").among(Catalog::Flavors).kept_unless_given(),
        setting("topology", word::<Topology>).kept_unless_given(),
        setting("copies", exact::<Copies>).kept_unless_given(),
        setting("availability_zone", text::<Name>).fixed(),
        setting("security_groups", |value| texts(value).map(sorted)).sent_as("vip_sg_ids"),
    ]
}

fn listener() -> Vec<Setting> {
    let mut settings = vec![
        name(),
        description(),
        port(),
        setting("protocol", word::<ListenerProtocol>).or("HTTP").required().identifying(),
        setting("pool", text::<Name>).sent_as("default_pool_id"),
        setting("acme", acme_hosts),
    ];
    settings.extend(ListenerSettings::all().into_iter().map(of_api));
    settings
}

fn policy() -> Vec<Setting> {
    let mut settings = vec![
        name(),
        description(),
        setting("action", word::<PolicyAction>).required(),
        setting("pool", text::<Name>).sent_as("redirect_pool_id"),
        setting("pools", pool_weights).sent_as("redirect_pools"),
        setting("redirect", redirect),
        setting("respond", fixed_response),
        setting("redirect_url", exact::<RedirectUrl>),
        setting("redirect_prefix", exact::<RedirectUrl>),
        typed::<RedirectCode>("redirect_http_code"),
    ];
    settings.extend(PolicySettings::all().into_iter().map(of_api));
    settings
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
    let mut settings = vec![
        name().required().identifying(),
        description(),
        setting("protocol", word::<PoolProtocol>).or("HTTP").required().identifying(),
        setting("member_names", |value| exact::<Vec<MemberName>>(value).map(sorted)),
    ];
    settings.extend(PoolSettings::all().into_iter().map(of_api));
    settings
}

/// A file takes the settings of a listener, a policy or a pool as the API does, but for those that are named here.
fn of_api<R: 'static>(field: api::Setting<R>) -> Setting {
    let name = field.name;
    match name {
        "default_tls_container_ref" => setting("certificate", text::<SecretUrl>).sent_as(name),
        "lb_algorithm" => setting("algorithm", word::<Algorithm>).sent_as(name).or("ROUND_ROBIN").required(),
        "allowed_cidrs" => setting(name, |value| exact::<Vec<IpNet>>(listed(value).into())),
        "insert_headers" => setting(name, headers),
        "request_headers" | "response_headers" => setting(name, header_edits),
        "sni_container_refs" => setting(name, texts),
        "session_persistence" => setting(name, persistence),
        // The API shows the defaults of these only once TLS is on.
        "tls_ciphers" => setting(name, ciphers).or(Ciphers::default()),
        "tls_versions" => typed::<TlsVersions>(name),
        "alpn_protocols" => typed::<AlpnProtocols>(name),
        _ => {
            let spelling = Spelling::for_schema(&(field.request_schema)());
            setting(name, move |value| spelling.read(value, field.normalize)).or((field.initial)())
        }
    }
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

fn network() -> Vec<Setting> {
    vec![
        name().required().identifying(),
        setting("physical", text::<PhysicalName>).sent_as("provider:physical_network").fixed(),
        setting("vlan", exact::<VlanId>).sent_as("provider:segmentation_id").fixed(),
        setting("subnet", exact::<IpNet>).sent_as("cidr").required().fixed(),
        setting("gateway", gateway).sent_as("gateway_ip").kept_unless_given(),
        setting("range", address_range).kept_unless_given(),
        setting("bgp", bgp),
        switch("shared"),
        setting("mtu", exact::<Mtu>).kept_unless_given(),
    ]
}

fn project() -> Vec<Setting> {
    vec![name().required().identifying(), description(), setting("quotas", quotas).kept_unless_given()]
}

fn user() -> Vec<Setting> {
    vec![name().required().identifying(), setting("role", roles).sent_as("roles").or("member")]
}
