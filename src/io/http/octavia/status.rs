//! The status tree and the statistics.

use axum::Json;
use lbaasd_core::model::*;
use lbaasd_core::plugin::{Statistics, Tracked};
use lbaasd_core::state::Stored;
use serde_json::{Value, json};

use super::resources::{children, parent_in_path, readable};
use crate::io::http::call::Call;
use crate::io::http::error::Reply;
use crate::io::http::routes::Routes;

pub fn routes() -> Routes {
    Routes::default()
        .get("/loadbalancers/{id}/status", "Show the statuses of its whole tree", tree)
        .get("/loadbalancers/{id}/statuses", "The same as 'status'", tree)
        .get("/loadbalancers/{id}/stats", "Show its traffic", load_balancer_statistics)
        .get("/listeners/{id}/stats", "Show its traffic", listener_statistics)
        .get("/pools/{parent}/members/{id}/stats", "Show its traffic", member_statistics)
}

pub fn subject<R: Stored + Owned + Tracked>(call: &Call) -> Result<&R, Refusal> {
    call.named_in_path("id").and_then(|record| readable(call, record).map(|()| record))
}

/// Runs a read of the whole of the load balancer in the path.
pub async fn whole(call: Call, read: fn(&Call, &LoadBalancer) -> Reply) -> Reply {
    let render_cost = call.records().render_cost(subject::<LoadBalancer>(&call)?.id);
    call.request.budget.clone().scan(render_cost, move || read(&call, subject(&call)?)).await
}

pub async fn load_balancer_statistics(call: Call) -> Reply {
    Ok(Json(json!({ "stats": call.snapshot.load_balancer_statistics(subject::<LoadBalancer>(&call)?.id) })))
}

async fn listener_statistics(call: Call) -> Reply {
    Ok(Json(json!({ "stats": call.snapshot.listener_statistics(subject(&call)?) })))
}

async fn member_statistics(call: Call) -> Reply {
    let (pool, member): (_, &Member) = (parent_in_path(&call)?, subject(&call)?);
    if member.pool != pool {
        return Err(Refusal::not_found::<Member>(member.id).into());
    }
    Ok(Json(json!({ "stats": member_figures(&call, member) })))
}

/// Octavia's figures and ours, for the routes that Octavia does not have.
pub fn figures(statistics: Statistics) -> Value {
    let mut figures = json!(statistics);
    let outcomes = statistics.counters.outcomes;
    // Zeros would claim too much where HTTP is not read, or where the agent does not count responses.
    if outcomes.all_responses() > 0 {
        figures["responses"] = outcomes.responses_by_class().collect();
    }
    let latencies = statistics.counters.latencies;
    if !latencies.is_empty() {
        let buckets =
            Value::from_iter(latencies.cumulative().map(|(bound, count)| json!({ "le_ms": bound, "count": count })));
        figures["latency"] =
            json!({ "count": latencies.count(), "total_ms": latencies.total_milliseconds, "buckets": buckets });
    }
    figures
}

pub fn member_figures(call: &Call, member: &Member) -> Value {
    let mut figures = figures(call.snapshot.member_statistics(member));
    figures["last_check"] = call.snapshot.last_check(member).into();
    figures["latency_ms"] = call.snapshot.member_milliseconds(member).into();
    figures["drained"] = call.snapshot.is_drained(member).into();
    figures
}

pub async fn tree(call: Call) -> Reply {
    whole(call, statuses).await
}

/// `pools` at the top lists every pool, since Terraform also polls here for one without a listener.
fn statuses(call: &Call, load_balancer: &LoadBalancer) -> Reply {
    let listeners: Vec<Value> =
        children(call, load_balancer.id).into_iter().map(|listener| listener_node(call, listener)).collect();
    let pools: Vec<Value> = children(call, load_balancer.id).into_iter().map(|pool| pool_node(call, pool)).collect();
    let mut root = node(call, load_balancer, json!({ "listeners": listeners }));
    // Tempest counts the keys of an empty tree, so what is ours appears only when it has a value.
    if !pools.is_empty() {
        root["pools"] = pools.into();
    }
    Ok(Json(json!({ "statuses": { "loadbalancer": root } })))
}

fn listener_node(call: &Call, listener: &Listener) -> Value {
    let policies: Vec<&Policy> = children(call, listener.id);
    let is_used = |pool: &&Pool| {
        listener.default_pool == Some(pool.id)
            || policies.iter().any(|policy| policy.verdict.pools().any(|id| id == pool.id))
    };
    let pools: Vec<Value> = children(call, listener.life.load_balancer)
        .into_iter()
        .filter(is_used)
        .map(|pool| pool_node(call, pool))
        .collect();
    let policy_node = |policy: &&Policy| {
        let rules = children(call, policy.id)
            .into_iter()
            .map(|rule: &Rule| node(call, rule, json!({ "type": rule.condition.subject })));
        node(call, *policy, json!({ "action": policy.verdict.action(), "rules": rules.collect::<Vec<_>>() }))
    };
    node(call, listener, json!({ "pools": pools, "l7policies": policies.iter().map(policy_node).collect::<Vec<_>>() }))
}

fn pool_node(call: &Call, pool: &Pool) -> Value {
    let member_node = |member: &Member| {
        node(call, member, json!({ "address": member.server.address, "protocol_port": member.server.port }))
    };
    let members: Vec<Value> = children(call, pool.id).into_iter().map(member_node).collect();
    let monitor =
        call.records().shown_monitor(pool.id).map(|monitor| node(call, monitor, json!({ "type": monitor.check.kind })));
    // Octavia's name for it, and the one that gophercloud reads.
    node(call, pool, json!({ "members": members, "health_monitor": monitor, "healthmonitor": monitor }))
}

fn node<R: Owned + Tracked>(call: &Call, record: &R, mut node: Value) -> Value {
    let status = record.status(&call.snapshot);
    node["id"] = json!(record.id());
    node["name"] = json!(record.common().name);
    node["provisioning_status"] = json!(status.provisioning);
    if let Some(reason) = status.reason {
        node["status_reason"] = reason.into();
    }
    node["operating_status"] = json!(record.operating_status(&call.snapshot));
    node
}
