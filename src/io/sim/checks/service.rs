//! What a load balancer serves, in one form for the model and for a host.

use std::collections::BTreeMap;
use std::net::IpAddr;

use lbaasd_core::model::{ListenerId, LoadBalancerId, Threads};
use lbaasd_core::protocol::ProxySpec;
use serde_json::{Value, json};

use super::applied;
use crate::io::sim::audit::Shown;
use crate::io::sim::cluster::nodes::AgentNode;
use crate::io::sim::model::{Kind, Model, Name, Resource, Settings, object, target_pools, transport};

/// For each port, the settings of its listener and of all that lies behind that. A member with no weight is left out,
/// whether it is draining or set so.
pub type Service = BTreeMap<Port, Value>;

/// Such as `80/udp`.
pub type Port = String;

/// Every other field that the model follows must reach the host as it is.
const NOT_FOR_HOSTS: [&str; 8] = [
    "description",
    "tags",
    "admin_state_up",
    "position",
    "subnet_id",
    "default_pool_id",
    "redirect_pool_id",
    "redirect_pools",
];

pub(super) fn port(number: impl std::fmt::Display, transport: &str) -> Port {
    format!("{number}/{transport}")
}

pub fn port_of(listener: &Settings) -> Port {
    port(&listener["protocol_port"], transport(listener["protocol"].as_str().unwrap_or_default()))
}

pub(super) fn with_parts(own: Value, parts: Value) -> Value {
    let mut own = object(own);
    own.extend(object(parts));
    own.into()
}

pub fn expected(model: &Model, name: &str) -> Service {
    let pool = |name: &str| {
        let pool = model.resources.get(name).filter(|pool| pool.is_enabled())?;
        let mut members: Vec<&Resource> = model.weighted_members(name).collect();
        members.sort_by_key(|member| (member.text("address"), member.get("protocol_port").as_u64()));
        let members: Vec<Value> = members.into_iter().map(for_hosts).collect();
        let monitors: Vec<Value> = model.enabled(name, Kind::Monitor).map(|(_, it)| for_hosts(it)).collect();
        Some(with_parts(for_hosts(pool), json!({ "members": members, "monitors": monitors })))
    };
    let policy = |(name, policy): (&Name, &Resource)| {
        let rules = model.enabled(name, Kind::Rule).map(|(name, rule)| (name.clone(), for_hosts(rule)));
        let pools = target_pools(&policy.settings).map(|(name, weight)| json!([pool(name), weight]));
        let parts = json!({ "rules": Value::from_iter(rules), "pools": Value::from_iter(pools) });
        with_parts(for_hosts(policy), parts)
    };
    let terms = model.terms(name, "flavor_id");
    let threads = terms["threads"].as_u64().unwrap_or(1);
    let flavor = json!([threads, terms["max_connections"], terms["memory_mb"], terms["cpu_percent"]]);
    let listener = |(name, listener): (&Name, &Resource)| {
        let policies: Vec<Value> = model.policies_in_force(name).into_iter().map(policy).collect();
        let parts = json!({ "flavor": flavor, "pool": pool(listener.text("default_pool_id")), "policies": policies });
        let mut service = with_parts(for_hosts(listener), parts);
        drop_what_is_unset(&mut service);
        (port_of(&listener.settings), service)
    };
    model.open_listeners(name).map(listener).collect()
}

fn for_hosts(resource: &Resource) -> Value {
    let settings = resource.settings.iter().filter(|(field, _)| !NOT_FOR_HOSTS.contains(&field.as_str()));
    settings.map(|(field, value)| (field.clone(), value.clone())).collect()
}

/// The API shows every field, and a spec only those that apply.
fn drop_what_is_unset(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, value| {
            drop_what_is_unset(value);
            !(value.is_null() || *value == false || *value == "NONE" || value.as_array().is_some_and(Vec::is_empty))
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_what_is_unset),
        _ => {}
    }
}

/// What each host on which the load balancer can be reached serves for it.
pub fn served(hosts: &[AgentNode], id: LoadBalancerId, vip: IpAddr) -> Vec<Service> {
    let on = |node: &AgentNode| {
        let host = node.host.lock();
        let listener = |(listener, spec): (ListenerId, &ProxySpec)| match host.proxies.had_surge.contains(&id) {
            true => applied::listener(listener, &without_growth(spec)),
            false => applied::listener(listener, spec),
        };
        let mut service: Service = host.service(id, vip)?.into_iter().map(listener).collect();
        service.values_mut().for_each(drop_what_is_unset);
        Some(service)
    };
    hosts.iter().filter_map(on).collect()
}

/// The workload's flavors all name their threads, and never one of the sizes to which a proxy grows.
/// `world/trials/sizing.rs` checks when it has those.
fn without_growth(spec: &ProxySpec) -> ProxySpec {
    let mut spec = spec.clone();
    if [2, 4].contains(&u8::from(spec.size.threads)) {
        spec.size.threads = Threads::default();
    }
    spec.size.connections.take_if(|limit| u32::from(*limit) == 50_000);
    spec
}

/// Whether a host that can be reached lacks a port that the model has.
pub fn is_any_copy_behind(model: &Model, name: &str, shown: &Shown, hosts: &[AgentNode]) -> bool {
    let expected = expected(model, name);
    let copies = shown.balancer().map(|(id, vip)| served(hosts, id, vip)).unwrap_or_default();
    copies.iter().any(|copy| !copy.keys().eq(expected.keys()))
}
