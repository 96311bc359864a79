//! Kubernetes' own objects, with only the fields that are read. A large cluster then takes little memory, and a change
//! to any other field causes no work.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::conditions::{Condition, Status};
use crate::model::{Ethertype, PortNumber, SecretBytes, Transport};
use crate::secrets::{Purpose, to_pem};

pub type IpFamily = Ethertype;
pub type Labels = BTreeMap<String, String>;

/// Tells an object from an earlier or later one of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uid(pub String);

/// The namespace is empty for a kind that has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: Uid,
    pub resource_version: String,
    pub generation: i64,
    /// Always in UTC and of one length, so it sorts as text.
    pub creation_timestamp: String,
    pub deletion_timestamp: Option<String>,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
}

impl Metadata {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn is_deleted(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Service {
    pub spec: ServiceSpec,
    pub status: ServiceStatus,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    #[serde(rename = "type")]
    pub kind: String,
    pub selector: Labels,
    pub ports: Vec<ServicePort>,
    pub ip_families: Vec<IpFamily>,
    pub ip_family_policy: String,
    pub load_balancer_class: Option<String>,
    #[serde(rename = "loadBalancerIP")]
    pub load_balancer_ip: String,
    pub load_balancer_source_ranges: Vec<String>,
    pub session_affinity: String,
    pub session_affinity_config: SessionAffinityConfig,
    pub external_traffic_policy: String,
    pub health_check_node_port: Option<PortNumber>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    protocol: String,
    pub app_protocol: Option<String>,
    pub port: PortNumber,
    pub node_port: Option<PortNumber>,
}

impl ServicePort {
    pub fn transport(&self) -> Transport {
        match self.protocol.as_str() {
            "UDP" => Transport::Udp,
            "SCTP" => Transport::Sctp,
            _ => Transport::Tcp,
        }
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SessionAffinityConfig {
    #[serde(rename = "clientIP")]
    pub client_ip: ClientIpConfig,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientIpConfig {
    pub timeout_seconds: Option<u32>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceStatus {
    pub load_balancer: LoadBalancerStatus,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct LoadBalancerStatus {
    pub ingress: Vec<Ingress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ingress {
    pub ip: Option<IpAddr>,
    pub ip_mode: Option<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct EndpointSlice {
    pub ports: Vec<EndpointPort>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct EndpointPort {
    pub name: String,
    /// The API server does not check its range.
    pub port: Option<i64>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    /// Only the first has a meaning. It may be a host's name.
    pub addresses: Vec<String>,
    conditions: EndpointConditions,
    pub node_name: Option<String>,
    pub target_ref: Named,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
struct EndpointConditions {
    ready: Option<bool>,
    serving: Option<bool>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

impl Endpoint {
    pub fn is_ready(&self) -> bool {
        self.conditions.ready.unwrap_or(true)
    }

    /// One that is terminating is never ready, but may still serve.
    pub fn is_serving(&self) -> bool {
        self.is_ready() || self.conditions.serving == Some(true)
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Taint {
    pub key: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub addresses: Vec<NodeAddress>,
    conditions: Vec<NodeCondition>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct NodeAddress {
    #[serde(rename = "type")]
    pub kind: String,
    pub address: String,
}

#[derive(Debug, PartialEq, Deserialize)]
struct NodeCondition {
    #[serde(rename = "type")]
    kind: String,
    /// The API server does not check it.
    #[serde(default)]
    status: String,
}

impl Node {
    /// It is unknown while the control plane does not hear from the node.
    pub fn readiness(&self) -> Status {
        match self.status.conditions.iter().find(|it| it.kind == "Ready").map(|it| it.status.as_str()) {
            Some("True") => Status::True,
            Some("Unknown") => Status::Unknown,
            _ => Status::False,
        }
    }
}

/// Only its labels are read.
#[derive(Debug, PartialEq, Deserialize)]
pub struct Namespace {}

/// Of the type `kubernetes.io/tls`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Secret {
    data: BTreeMap<String, SecretBytes>,
    /// Checking a key is slow, and most Secrets are never used.
    #[serde(skip)]
    pem: OnceLock<Result<SecretBytes, String>>,
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.data == other.data
    }
}

impl Secret {
    /// The certificate with its chain and key, or the rule that they break.
    pub fn pem(&self) -> &Result<SecretBytes, String> {
        self.pem.get_or_init(|| {
            let parts = Vec::from_iter(["tls.crt", "tls.key"].iter().filter_map(|name| self.data.get(*name).cloned()));
            // A locked key chooses how long it takes to try, and every other object would wait for that.
            let is_plain_pem =
                |part: &SecretBytes| str::from_utf8(part.reveal()).is_ok_and(|text| !text.contains("ENCRYPTED"));
            if !parts.iter().all(is_plain_pem) {
                return Err("is not PEM, or has a passphrase".into());
            }
            to_pem(Purpose::Identity, &parts, b"")
        })
    }
}
