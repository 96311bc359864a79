//! What the watches have told of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Deref;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::annotations::is_read;
use super::gateway::{Gateway, GatewayClass, ReferenceGrant, Route};
use super::objects::{EndpointSlice, Key, Metadata, Namespace, Node, Secret, Service, Uid};

const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

choice!(Kind {
    Service = "Service", EndpointSlice = "EndpointSlice", Node = "Node", Namespace = "Namespace", Secret = "Secret",
    GatewayClass = "GatewayClass", Gateway = "Gateway", ReferenceGrant = "ReferenceGrant",
    HttpRoute = "HTTPRoute", GrpcRoute = "GRPCRoute", TlsRoute = "TLSRoute",
});

impl Kind {
    pub const ROUTES: [Self; 3] = [Self::HttpRoute, Self::GrpcRoute, Self::TlsRoute];

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Service | Self::Node | Self::Namespace | Self::Secret => "v1",
            Self::EndpointSlice => "discovery.k8s.io/v1",
            // Every release of the Gateway API serves this one.
            Self::ReferenceGrant => "gateway.networking.k8s.io/v1beta1",
            _ => "gateway.networking.k8s.io/v1",
        }
    }

    /// Its name in a URL.
    pub fn plural(self) -> String {
        self.as_str().to_lowercase() + if self == Self::GatewayClass { "es" } else { "s" }
    }

    /// Which of its objects are watched, if not all.
    pub fn field_selector(self) -> Option<&'static str> {
        (self == Self::Secret).then_some("type=kubernetes.io/tls")
    }
}

/// One object, and no later one of its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub kind: Kind,
    pub key: Key,
    pub uid: Uid,
}

impl Reference {
    pub fn new(kind: Kind, metadata: &Metadata) -> Self {
        Self { kind, key: metadata.key(), uid: metadata.uid.clone() }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

#[derive(Debug)]
pub struct Object<T> {
    pub metadata: Metadata,
    body: T,
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}

pub type Table<T> = BTreeMap<Key, Object<T>>;

/// A table of any kind.
trait AnyTable {
    /// Returns whether more than the resource version has changed.
    fn put(&mut self, metadata: Metadata, json: Value) -> serde_json::Result<bool>;
    fn delete(&mut self, key: &Key);
    fn metadata(&self, key: &Key) -> Option<&Metadata>;
    fn all_metadata(&self) -> Vec<&Metadata>;
}

impl<T: DeserializeOwned + PartialEq> AnyTable for Table<T> {
    fn put(&mut self, metadata: Metadata, json: Value) -> serde_json::Result<bool> {
        let new = Object { body: T::deserialize(&json)?, metadata };
        let is_same = self.remove(&new.metadata.key()).is_some_and(|mut old| {
            old.metadata.resource_version.clone_from(&new.metadata.resource_version);
            old.metadata == new.metadata && old.body == new.body
        });
        self.insert(new.metadata.key(), new);
        Ok(!is_same)
    }

    fn delete(&mut self, key: &Key) {
        self.remove(key);
    }

    fn metadata(&self, key: &Key) -> Option<&Metadata> {
        self.get(key).map(|object| &object.metadata)
    }

    fn all_metadata(&self) -> Vec<&Metadata> {
        self.values().map(|object| &object.metadata).collect()
    }
}

#[derive(Default)]
pub struct Cluster {
    pub services: Table<Service>,
    slices: Table<EndpointSlice>,
    /// The keys of each Service's slices.
    slices_by_service: BTreeMap<Key, BTreeSet<Key>>,
    pub nodes: Table<Node>,
    pub namespaces: Table<Namespace>,
    pub secrets: Table<Secret>,
    pub classes: Table<GatewayClass>,
    pub gateways: Table<Gateway>,
    pub grants: Table<ReferenceGrant>,
    pub http_routes: Table<Route>,
    pub grpc_routes: Table<Route>,
    pub tls_routes: Table<Route>,
}

/// A kind's table, borrowed by `&` or by `&mut`.
macro_rules! table {
    ($cluster:ident, $kind:ident, $($borrow:tt)+) => {
        match $kind {
            Kind::Service => $($borrow)+ $cluster.services,
            Kind::EndpointSlice => $($borrow)+ $cluster.slices,
            Kind::Node => $($borrow)+ $cluster.nodes,
            Kind::Namespace => $($borrow)+ $cluster.namespaces,
            Kind::Secret => $($borrow)+ $cluster.secrets,
            Kind::GatewayClass => $($borrow)+ $cluster.classes,
            Kind::Gateway => $($borrow)+ $cluster.gateways,
            Kind::ReferenceGrant => $($borrow)+ $cluster.grants,
            Kind::HttpRoute => $($borrow)+ $cluster.http_routes,
            Kind::GrpcRoute => $($borrow)+ $cluster.grpc_routes,
            Kind::TlsRoute => $($borrow)+ $cluster.tls_routes,
        }
    };
}

impl Cluster {
    fn table(&self, kind: Kind) -> &dyn AnyTable {
        table!(self, kind, &)
    }

    fn table_mut(&mut self, kind: Kind) -> &mut dyn AnyTable {
        table!(self, kind, &mut)
    }

    /// Returns whether anything that is read has changed. An object that cannot be read stays as it was.
    pub fn put(&mut self, kind: Kind, mut json: Value) -> serde_json::Result<bool> {
        drop_nulls(&mut json);
        let mut metadata = Metadata::deserialize(&json["metadata"])?;
        metadata.annotations.retain(|name, _| is_read(name));
        let key = metadata.key();
        self.unindex(kind, &key);
        let outcome = self.table_mut(kind).put(metadata, json);
        if let Some(service) = self.service_of_slice(kind, &key) {
            self.slices_by_service.entry(service).or_default().insert(key);
        }
        outcome
    }

    pub fn delete(&mut self, kind: Kind, key: &Key) {
        self.unindex(kind, key);
        self.table_mut(kind).delete(key);
    }

    fn unindex(&mut self, kind: Kind, key: &Key) {
        let Some(service) = self.service_of_slice(kind, key) else { return };
        let slices = self.slices_by_service.entry(service.clone()).or_default();
        slices.remove(key);
        if slices.is_empty() {
            self.slices_by_service.remove(&service);
        }
    }

    /// `None` for any other kind.
    pub fn service_of_slice(&self, kind: Kind, key: &Key) -> Option<Key> {
        let slice = self.slices.get(key).filter(|_| kind == Kind::EndpointSlice)?;
        Some(Key::new(&key.namespace, slice.metadata.labels.get(SERVICE_NAME_LABEL)?))
    }

    pub fn slices_of(&self, service: &Key) -> impl Iterator<Item = &EndpointSlice> + use<'_> {
        self.slices_by_service.get(service).into_iter().flatten().filter_map(|key| Some(&self.slices.get(key)?.body))
    }

    /// The object that has that name now.
    pub fn reference(&self, kind: Kind, key: &Key) -> Option<Reference> {
        self.table(kind).metadata(key).map(|metadata| Reference::new(kind, metadata))
    }

    pub fn references(&self, kind: Kind) -> Vec<Reference> {
        self.table(kind).all_metadata().into_iter().map(|metadata| Reference::new(kind, metadata)).collect()
    }

    pub fn metadata(&self, object: &Reference) -> Option<&Metadata> {
        self.table(object.kind).metadata(&object.key).filter(|metadata| metadata.uid == object.uid)
    }

    pub fn routes(&self, kind: Kind) -> &Table<Route> {
        match kind {
            Kind::GrpcRoute => &self.grpc_routes,
            Kind::TlsRoute => &self.tls_routes,
            _ => &self.http_routes,
        }
    }
}

pub fn key_of(json: &Value) -> Key {
    let text = |name| json["metadata"][name].as_str().unwrap_or_default();
    Key::new(text("namespace"), text("name"))
}

/// Kubernetes writes null for some empty lists, and means the same as leaving them out.
pub fn drop_nulls(json: &mut Value) {
    match json {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
