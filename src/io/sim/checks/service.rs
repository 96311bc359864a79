//! What a load balancer serves, in one form for the model and for a host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};

use crate::core::model::LoadBalancerId;
use crate::core::protocol::{PoolSpec, ProxySpec};
use crate::io::sim::model::{Kind, Model, Name, Resource};
use crate::io::sim::nodes::AgentNode;

/// For each port, the listener's settings and where its requests go.
pub type Service = BTreeMap<u16, Value>;

pub fn port_of(listener: &Value) -> u16 {
    listener.as_u64().and_then(|port| port.try_into().ok()).unwrap_or_default()
}

pub fn expected(model: &Model, name: &str) -> Service {
    let pool = |reference: &Value| {
        let (name, pool) = model.0.get_key_value(reference.as_str()?).filter(|(_, pool)| pool.is_enabled())?;
        let members = enabled(model, name, Kind::Member)
            .map(|member| format!("{} {}", member.get("address"), member.get("weight")));
        let delay = enabled(model, name, Kind::Monitor).next().map(|monitor| monitor.get("delay"));
        Some(json!([pool.get("lb_algorithm"), delay, members.collect::<BTreeSet<_>>()]))
    };
    let listeners =
        enabled(model, name, Kind::Listener).filter(|_| model.0.get(name).is_some_and(Resource::is_enabled));
    listeners
        .map(|listener| {
            (
                port_of(listener.get("protocol_port")),
                json!([listener.get("connection_limit"), pool(listener.get("default_pool_id"))]),
            )
        })
        .collect()
}

fn enabled<'a>(model: &'a Model, parent: &'a str, kind: Kind) -> impl Iterator<Item = &'a Resource> {
    model.children(parent, kind).map(|(_, child): (&Name, _)| child).filter(|child| child.is_enabled())
}

/// What each host on which the load balancer can be reached serves for it.
pub fn served(hosts: &[AgentNode], id: LoadBalancerId, vip: IpAddr) -> Vec<Service> {
    hosts.iter().filter_map(|node| Some(node.host.lock().service(id, vip)?.map(of_spec).unwrap_or_default())).collect()
}

fn of_spec(spec: &ProxySpec) -> Service {
    let pool = |pool: &PoolSpec| {
        let members = pool.members.values().map(|server| format!("\"{}\" {}", server.address.ip(), server.weight));
        json!([pool.options.algorithm, pool.check.as_ref().map(|check| check.delay), members.collect::<BTreeSet<_>>()])
    };
    let listeners = spec.listeners.values();
    listeners
        .map(|listener| {
            (
                listener.port.into(),
                json!([
                    listener.options.connection_limit,
                    listener.default_pool.and_then(|id| spec.pools.get(&id)).map(pool)
                ]),
            )
        })
        .collect()
}
