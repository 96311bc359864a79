//! The pools that a route's backends stand for.

use std::collections::{BTreeMap, BTreeSet};

use super::grants;
use super::objects::BackendRef;
use crate::kubernetes::cluster::Kind;
use crate::kubernetes::conditions::Problem;
use crate::kubernetes::members::MemberRules;
use crate::kubernetes::objects::Key;
use crate::kubernetes::wanted::WantedPool;
use crate::model::{PoolProtocol, Transport};

/// Those of one Gateway.
pub struct Pools<'a> {
    rules: MemberRules<'a>,
    pub by_name: BTreeMap<String, WantedPool>,
    /// Every Service that a route names, also one that does not exist yet.
    pub services: BTreeSet<Key>,
}

impl<'a> Pools<'a> {
    pub fn new(rules: MemberRules<'a>) -> Self {
        Self { rules, by_name: BTreeMap::new(), services: BTreeSet::new() }
    }

    /// The name of the pool for a backend of a route of that kind, in that namespace.
    pub fn resolve(&mut self, backend: &BackendRef, kind: Kind, namespace: &str) -> Result<String, Problem> {
        let cluster = self.rules.cluster;
        let key = backend.to.key(namespace);
        if !backend.to.is_to("", Kind::Service.as_str()) {
            return Err(Problem::new("InvalidKind", format!("The backend {key} must be a Service.")));
        }
        grants::check(cluster, (kind, namespace), (Kind::Service, &key))?;
        self.services.insert(key.clone());
        let not_found = |message| Problem::new("BackendNotFound", message);
        let service = cluster.services.get(&key).ok_or_else(|| not_found(format!("There is no Service {key}.")))?;
        if service.spec.kind == "ExternalName" {
            return Err(not_found(format!("The Service {key} is an ExternalName, which has no endpoints.")));
        }
        let port =
            service.spec.ports.iter().find(|it| Some(it.port) == backend.to.port && it.transport() == Transport::Tcp);
        let number = backend.to.port.map(|port| port.to_string()).unwrap_or_default();
        let port = port.ok_or_else(|| not_found(format!("The Service {key} has no TCP port {number}.")))?;
        let h2c = match (kind, port.app_protocol.as_deref()) {
            (Kind::TlsRoute, _) => false,
            (_, Some(protocol @ ("kubernetes.io/wss" | "https" | "HTTPS"))) => {
                let message =
                    format!("The Service {key} has the appProtocol {protocol}, but backends are reached without TLS.");
                return Err(Problem::new("UnsupportedProtocol", message));
            }
            (_, protocol) => kind == Kind::GrpcRoute || protocol == Some("kubernetes.io/h2c"),
        };
        let protocol = protocol_for(kind);
        let name = format!("{key}:{number} {}", if h2c { "H2C" } else { protocol.as_str() });
        let pool = || WantedPool { h2c, ..self.rules.pool(name.clone(), protocol, service, port) };
        self.by_name.entry(name.clone()).or_insert_with(pool);
        Ok(name)
    }

    /// A pool with no members, for the share of requests that belongs to backends which cannot be used.
    pub fn for_invalid_backends(&mut self, kind: Kind) -> String {
        let protocol = protocol_for(kind);
        let name = format!("invalid backends {protocol}");
        self.by_name.insert(name.clone(), WantedPool::empty(name.clone(), protocol));
        name
    }
}

fn protocol_for(kind: Kind) -> PoolProtocol {
    if kind == Kind::TlsRoute { PoolProtocol::Https } else { PoolProtocol::Http }
}
