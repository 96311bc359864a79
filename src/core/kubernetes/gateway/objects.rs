//! The Gateway API's objects, with only the fields that are read. One that is left out has the API's own default.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kubernetes::conditions::Condition;
use crate::kubernetes::objects::{Key, Labels};
use crate::model::PortNumber;

pub const GROUP: &str = "gateway.networking.k8s.io";

/// A field of which only its presence counts.
pub type Unread = Option<IgnoredAny>;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GatewayClass {
    pub spec: GatewayClassSpec,
    pub status: GatewayClassStatus,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayClassSpec {
    pub controller_name: String,
    pub parameters_ref: Unread,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayClassStatus {
    pub conditions: Vec<Condition>,
    pub supported_features: Value,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Gateway {
    pub spec: GatewaySpec,
    pub status: GatewayStatus,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewaySpec {
    pub gateway_class_name: String,
    pub listeners: Vec<Listener>,
    pub addresses: Vec<Address>,
    pub infrastructure: Infrastructure,
    pub tls: GatewayTls,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Infrastructure {
    pub annotations: Labels,
    pub parameters_ref: Unread,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct GatewayTls {
    /// It asks for clients' certificates to be checked.
    pub frontend: Unread,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub value: String,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    pub name: String,
    pub hostname: Option<String>,
    pub port: PortNumber,
    pub protocol: String,
    #[serde(default)]
    pub tls: ListenerTls,
    #[serde(default)]
    pub allowed_routes: AllowedRoutes,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerTls {
    pub mode: String,
    pub certificate_refs: Vec<ObjectRef>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllowedRoutes {
    pub namespaces: RouteNamespaces,
    pub kinds: Vec<RouteKind>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RouteNamespaces {
    pub from: String,
    pub selector: Option<Selector>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Selector {
    pub fn selects(&self, labels: &Labels) -> bool {
        let is_met = |Requirement { key, operator, values }: &Requirement| match operator.as_str() {
            "In" => labels.get(key).is_some_and(|value| values.contains(value)),
            "NotIn" => labels.get(key).is_none_or(|value| !values.contains(value)),
            "Exists" => labels.contains_key(key),
            "DoesNotExist" => !labels.contains_key(key),
            _ => false,
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteKind {
    pub group: Option<String>,
    pub kind: String,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GatewayStatus {
    pub addresses: Vec<Address>,
    pub conditions: Vec<Condition>,
    pub listeners: Vec<ListenerStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerStatus {
    pub name: String,
    pub supported_kinds: Vec<RouteKind>,
    pub attached_routes: usize,
    pub conditions: Vec<Condition>,
}

/// Names a parent, a backend or a certificate. Each of those has its own default kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<PortNumber>,
}

impl ObjectRef {
    /// Whether it is to that kind, which is also its default.
    pub fn is_to(&self, group: &str, kind: &str) -> bool {
        self.group.as_deref().is_none_or(|own| own == group) && self.kind.as_deref().is_none_or(|own| own == kind)
    }

    pub fn key(&self, own_namespace: &str) -> Key {
        Key::new(self.namespace.as_deref().unwrap_or(own_namespace), &self.name)
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ReferenceGrant {
    pub spec: ReferenceGrantSpec,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ReferenceGrantSpec {
    pub from: Vec<Grantee>,
    pub to: Vec<Granted>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Grantee {
    pub group: String,
    pub kind: String,
    pub namespace: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Granted {
    pub group: String,
    pub kind: String,
    pub name: Option<String>,
}

/// An HTTPRoute, a GRPCRoute or a TLSRoute. The last two have a part of the first one's fields.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Route {
    pub spec: RouteSpec,
    pub status: RouteStatus,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteSpec {
    pub parent_refs: Vec<ObjectRef>,
    pub hostnames: Vec<String>,
    pub rules: Vec<Rule>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub matches: Vec<Match>,
    pub filters: Vec<Filter>,
    pub backend_refs: Vec<BackendRef>,
    pub timeouts: Unread,
    pub retry: Unread,
    pub session_persistence: Unread,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Match {
    pub path: Option<ValueMatch>,
    pub method: Option<Method>,
    pub headers: Vec<ValueMatch>,
    pub query_params: Vec<ValueMatch>,
}

/// Of a path, which has no name, or of a header or a query parameter.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ValueMatch {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub name: String,
    pub value: String,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Method {
    Http(String),
    Grpc {
        #[serde(rename = "type")]
        kind: Option<String>,
        service: Option<String>,
        method: Option<String>,
    },
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Filter {
    #[serde(rename = "type")]
    pub kind: String,
    pub request_header_modifier: HeaderFilter,
    pub response_header_modifier: HeaderFilter,
    pub request_redirect: UrlFilter,
    pub url_rewrite: UrlFilter,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HeaderFilter {
    pub set: Vec<Header>,
    pub add: Vec<Header>,
    pub remove: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Header {
    pub name: String,
    pub value: String,
}

/// A redirect, or with only `hostname` and `path` a rewrite.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UrlFilter {
    pub scheme: Option<String>,
    pub hostname: Option<String>,
    pub path: PathModifier,
    pub port: Option<PortNumber>,
    pub status_code: Option<u16>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PathModifier {
    pub replace_full_path: Option<String>,
    pub replace_prefix_match: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct BackendRef {
    #[serde(flatten)]
    pub to: ObjectRef,
    pub weight: Option<u32>,
    #[serde(default)]
    pub filters: Vec<IgnoredAny>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RouteStatus {
    pub parents: Vec<ParentStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ParentStatus {
    pub parent_ref: ObjectRef,
    pub controller_name: String,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}
