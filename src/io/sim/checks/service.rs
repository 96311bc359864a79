//! What a load balancer serves, in one form for the model and for a host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};

use crate::core::model::{LoadBalancerId, PoolId, Transport, Weight};
use crate::core::protocol::{ListenerSpec, PolicySpec, ProxySpec};
use crate::io::sim::audit::Shown;
use crate::io::sim::model::{Kind, Model, Name, Resource, Settings};
use crate::io::sim::nodes::AgentNode;

/// For each port, the listener's settings and where its requests go. A member with no weight gets
/// none, whether it is draining or set so.
pub type Service = BTreeMap<Port, Value>;

/// Such as `80/udp`.
pub type Port = String;

fn port(number: impl std::fmt::Display, is_udp: bool) -> Port {
    format!("{number}/{}", if is_udp { "udp" } else { "tcp" })
}

pub fn port_of(listener: &Settings) -> Port {
    port(&listener["protocol_port"], listener["protocol"] == "UDP")
}

pub fn expected(model: &Model, name: &str) -> Service {
    let pool = |reference: &Value| {
        let (name, pool) = model.resources.get_key_value(reference.as_str()?).filter(|(_, pool)| pool.is_enabled())?;
        let members =
            enabled(model, name, Kind::Member).map(|(_, member)| member).filter(|member| member.get("weight") != 0);
        let members: BTreeSet<_> = members
            .map(|member| format!("{} {} {}", member.get("address"), member.get("weight"), member.get("backup")))
            .collect();
        let delay = enabled(model, name, Kind::Monitor).next().map(|(_, monitor)| monitor.get("delay"));
        Some(json!([pool.get("lb_algorithm"), delay, members]))
    };
    let policy = |(name, policy): (&Name, &Resource)| {
        let rules: BTreeMap<_, _> =
            enabled(model, name, Kind::Rule).map(|(value, rule)| (value, rule.get("invert"))).collect();
        (!rules.is_empty())
            .then(|| (policy.get("position").as_u64(), json!([rules, pool(policy.get("redirect_pool_id"))])))
    };
    let threads = model.terms(name, "flavor_id")["threads"].as_u64().unwrap_or(1);
    let listener = |(name, listener): (&Name, &Resource)| {
        let own = json!([listener.get("connection_limit"), listener.get("default_tls_container_ref"), threads]);
        let policies: Vec<Value> =
            enabled(model, name, Kind::Policy).filter_map(policy).collect::<BTreeMap<_, _>>().into_values().collect();
        (port_of(&listener.settings), json!([own, pool(listener.get("default_pool_id")), policies]))
    };
    enabled(model, name, Kind::Listener)
        .filter(|_| model.resources.get(name).is_some_and(Resource::is_enabled))
        .map(listener)
        .collect()
}

fn enabled<'a>(model: &'a Model, parent: &'a str, kind: Kind) -> impl Iterator<Item = (&'a Name, &'a Resource)> {
    model.children(parent, kind).filter(|(_, child)| child.is_enabled())
}

/// What each host on which the load balancer can be reached serves for it.
pub fn served(hosts: &[AgentNode], id: LoadBalancerId, vip: IpAddr) -> Vec<Service> {
    let on = |node: &AgentNode| {
        Some(
            node.host
                .lock()
                .service(id, vip)?
                .iter()
                .map(|(id, spec)| of_listener(&spec.listeners[id], spec))
                .collect(),
        )
    };
    hosts.iter().filter_map(on).collect()
}

/// Whether a host that can be reached lacks a port that the model has.
pub fn is_any_copy_behind(model: &Model, name: &str, shown: &Shown, hosts: &[AgentNode]) -> bool {
    let expected = expected(model, name);
    let copies = shown.balancer().map(|(id, vip)| served(hosts, id, vip)).unwrap_or_default();
    copies.iter().any(|copy| !copy.keys().eq(expected.keys()))
}

fn of_listener(listener: &ListenerSpec, spec: &ProxySpec) -> (Port, Value) {
    let pool = |id: Option<PoolId>| {
        let pool = spec.pools.get(&id?)?;
        let members = pool.members.values().filter(|server| server.weight != Weight::ZERO);
        let members: BTreeSet<_> =
            members.map(|server| format!("\"{}\" {} {}", server.address.ip(), server.weight, server.backup)).collect();
        Some(json!([pool.options.algorithm, pool.checks.first().map(|check| check.delay), members]))
    };
    let policy = |policy: &PolicySpec| {
        let rules: BTreeMap<_, _> =
            policy.conditions.iter().map(|rule| (rule.value.to_string(), rule.invert)).collect();
        json!([rules, pool(policy.verdict.pool())])
    };
    let policies: Vec<Value> = listener.policies.iter().map(policy).collect();
    let is_udp = listener.protocol.transport() == Transport::Udp;
    let certificate = listener.options.tls.as_ref().map(|tls| &tls.certificate.url);
    let own = json!([listener.options.connection_limit, certificate, spec.size.threads]);
    (port(listener.port, is_udp), json!([own, pool(listener.default_pool), policies]))
}
