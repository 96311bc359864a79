//! What the commands read from the API's replies. Fields that an older controller lacks have defaults.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::time::Duration;

use lbaasd_core::model::{Progress, ProvisioningStatus, Rates};
use lbaasd_core::plugin::ServingStatus;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A view with the JSON that it was read from, which `--json` passes on whole.
pub struct WithJson<T> {
    view: T,
    pub json: Value,
}

impl<T> WithJson<T> {
    pub fn into_view(self) -> T {
        self.view
    }
}

impl<T> Deref for WithJson<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.view
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for WithJson<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?;
        Ok(Self { view: T::deserialize(&json).map_err(D::Error::custom)?, json })
    }
}

/// Text that is empty where the API has null.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Option<String>")]
pub struct Text(String);

impl From<Option<String>> for Text {
    fn from(text: Option<String>) -> Self {
        Self(text.unwrap_or_default())
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self)
    }
}

/// What a load balancer and each of its parts have.
#[derive(Clone, Deserialize)]
pub struct Resource {
    pub id: String,
    #[serde(default)]
    pub name: Text,
    pub provisioning_status: ProvisioningStatus,
    pub status_reason: Option<String>,
    #[serde(default)]
    pub operating_status: Text,
    pub serving_status: Option<ServingStatus>,
    pub serving_status_reason: Option<String>,
    pub stats: Option<Stats>,
    pub traffic: Option<Rates>,
}

impl Resource {
    pub fn name_or_id(&self) -> &str {
        if self.name.is_empty() { &self.id } else { &self.name }
    }

    pub fn reason(&self) -> &str {
        self.status_reason.as_deref().unwrap_or_default()
    }

    pub fn is_pending(&self) -> bool {
        use ProvisioningStatus::*;
        matches!(self.provisioning_status, PendingCreate | PendingUpdate | PendingDelete)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Stats {
    pub active_connections: Option<u64>,
    pub total_connections: Option<u64>,
    pub bytes_in: Option<u64>,
    pub bytes_out: Option<u64>,
    pub responses: Option<Responses>,
    pub last_check: Text,
    pub latency_ms: Option<f64>,
    pub drained: Option<bool>,
}

#[derive(Clone, Deserialize)]
pub struct Responses {
    #[serde(rename = "5xx")]
    pub server_errors: u64,
}

#[derive(Deserialize)]
pub struct LoadBalancer {
    #[serde(flatten)]
    pub resource: Resource,
    #[serde(default)]
    pub project_id: Text,
    #[serde(default)]
    pub vip_address: Text,
    #[serde(default)]
    pub generation: u64,
    project_name: Option<String>,
    pub vip_subnet_name: Option<String>,
    #[serde(default)]
    pub hosts: Vec<String>,
    pub active_host: Option<String>,
}

impl LoadBalancer {
    /// By its name, where that is known.
    pub fn project(&self) -> &str {
        self.project_name.as_deref().unwrap_or(&self.project_id)
    }

    /// Of a pair, the active one comes first, and is marked.
    pub fn hosts_in_words(&self) -> String {
        let is_active = |host: &&String| self.hosts.len() > 1 && Some(*host) == self.active_host.as_ref();
        let active = self.hosts.iter().filter(is_active).map(|host| format!("{host} (active)"));
        Vec::from_iter(active.chain(self.hosts.iter().filter(|host| !is_active(host)).cloned())).join(", ")
    }
}

/// A load balancer with all its parts.
#[derive(Deserialize)]
pub struct Tree {
    #[serde(flatten)]
    pub load_balancer: LoadBalancer,
    pub listeners: Vec<ListenerTree>,
    pub pools: Vec<Pool>,
}

impl Tree {
    /// That of its certificates from ACME, and of its members' names.
    pub fn outside_work(&self) -> impl Iterator<Item = &Progress> {
        let orders = self.listeners.iter().flat_map(|it| &it.listener.acme_status);
        orders.chain(self.pools.iter().flat_map(|pool| &pool.member_name_statuses).flatten())
    }

    pub fn waits_for_outside_work(&self) -> bool {
        self.outside_work().any(|progress| *progress == Progress::Pending)
    }

    /// The load balancer, or a part that its host refused while the rest went on.
    pub fn worst(&self) -> &Resource {
        let own = &self.load_balancer.resource;
        if own.provisioning_status != ProvisioningStatus::Active {
            return own;
        }
        let mut parts =
            self.listeners.iter().map(|it| &it.listener.resource).chain(self.pools.iter().map(|it| &it.resource));
        parts.find(|part| part.provisioning_status == ProvisioningStatus::Error).unwrap_or(own)
    }
}

#[derive(Deserialize)]
pub struct Listener {
    #[serde(flatten)]
    pub resource: Resource,
    pub protocol: String,
    pub protocol_port: u16,
    last_port: Option<u16>,
    pub forwarding: Option<String>,
    pub default_pool_id: Option<String>,
    #[serde(default)]
    pub access_log: bool,
    pub acme_status: Option<Progress>,
}

impl Listener {
    /// Listeners seldom have names.
    pub fn label(&self) -> String {
        let range = self.last_port.map(|last| format!("-{last}")).unwrap_or_default();
        format!("{}:{}{range}", self.protocol, self.protocol_port)
    }
}

#[derive(Deserialize)]
pub struct ListenerTree {
    #[serde(flatten)]
    pub listener: Listener,
    pub l7policies: Vec<Policy>,
}

#[derive(Deserialize)]
pub struct Policy {
    #[serde(flatten)]
    pub resource: Resource,
    pub action: String,
    pub redirect_pool_id: Option<String>,
    pub redirect_pools: Option<Vec<WeightedPool>>,
}

#[derive(Deserialize)]
pub struct WeightedPool {
    pub pool_id: String,
    pub weight: u32,
}

#[derive(Deserialize)]
pub struct Pool {
    #[serde(flatten)]
    pub resource: Resource,
    pub healthmonitor: Option<Monitor>,
    #[serde(default)]
    pub members: Vec<Member>,
    pub member_name_statuses: Option<Vec<Progress>>,
    #[serde(default)]
    pub session_persistence: Value,
}

#[derive(Deserialize)]
pub struct Monitor {
    #[serde(flatten)]
    pub resource: Resource,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub url_path: Text,
    #[serde(default)]
    delay: u32,
    #[serde(default)]
    timeout: u32,
    #[serde(default)]
    max_retries_down: u32,
}

impl Monitor {
    /// How long a member that has broken may still pass for healthy.
    pub fn time_to_notice(&self) -> Duration {
        Duration::from_secs(u64::from(self.delay) + u64::from(self.timeout)) * self.max_retries_down
    }
}

#[derive(Deserialize)]
pub struct Member {
    #[serde(flatten)]
    pub resource: Resource,
    address: String,
    protocol_port: u16,
    pub resolved_from: Option<String>,
    pub weight: u16,
    pub resume_weight: Option<u16>,
    pub admin_state_up: Option<bool>,
}

impl Member {
    pub fn socket(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.address.parse::<IpAddr>().ok()?, self.protocol_port))
    }
}

#[derive(Deserialize)]
pub struct Agent {
    pub id: String,
    pub host: String,
    pub agent_type: String,
    /// How many load balancers it holds.
    pub load: Option<u64>,
    pub alive: bool,
    pub admin_state_up: bool,
    pub availability_zone: Option<String>,
    #[serde(default)]
    pub configurations: AgentConfigurations,
    #[serde(default)]
    pub resource_versions: BTreeMap<String, String>,
}

impl Agent {
    pub fn runs_load_balancers(&self) -> bool {
        self.agent_type == "Loadbalancerv2 agent"
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AgentConfigurations {
    pub capacity: Option<u64>,
    pub missing_capabilities: Vec<String>,
    pub bridge_mappings: BTreeMap<String, String>,
    pub tunneling_ip: Option<String>,
    pub bgp_sessions: Vec<BgpSession>,
}

#[derive(Deserialize, serde::Serialize)]
pub struct BgpSession {
    pub peer: IpAddr,
    pub established: bool,
    pub state: String,
}

#[derive(Deserialize)]
pub struct Orphan {
    pub id: String,
    pub loadbalancer_id: String,
    pub host: String,
    pub fixed_ips: Vec<FixedIp>,
    pub created_at: String,
}

#[derive(Deserialize)]
pub struct FixedIp {
    pub ip_address: IpAddr,
}

#[derive(Deserialize)]
pub struct Move {
    pub loadbalancer_id: String,
    pub name: Text,
    pub from: String,
    pub to: String,
}

#[derive(Deserialize)]
pub struct DryRun {
    #[serde(default)]
    pub invalid_certificates: Vec<InvalidCertificate>,
}

#[derive(Deserialize)]
pub struct InvalidCertificate {
    pub protocol_port: u16,
    #[serde(rename = "ref")]
    pub reference: String,
    pub not_before: String,
    pub not_after: String,
}

#[derive(Deserialize)]
pub struct Explanation {
    pub serving: bool,
    pub remarks: Vec<Remark>,
}

#[derive(Deserialize)]
pub struct Remark {
    pub severity: String,
    pub text: String,
}

#[derive(Deserialize)]
pub struct Event {
    pub time: String,
    #[serde(default)]
    pub user: Text,
    pub text: String,
}

#[derive(Deserialize)]
pub struct AccessLog {
    /// `--json` passes them on as they are.
    pub lines: Vec<Value>,
}
