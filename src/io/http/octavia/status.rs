//! The status tree and the statistics.

use axum::Json;
use lbaasd_core::model::*;
use lbaasd_core::plugin::{Statistics, Tracked};
use lbaasd_core::state::Stored;
use serde_json::{Value, json};

use super::resources::{children, parent_in_path, readable};
use crate::io::http::call::Call;
use crate::io::http::error::{ApiError, JsonTextReply, Reply};
use crate::io::http::routes::Routes;
use crate::io::http::view::{List, View};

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
pub async fn whole<T: Send + 'static>(
    call: Call,
    read: fn(&Call, &LoadBalancer) -> Result<T, ApiError>,
) -> Result<T, ApiError> {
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

pub async fn tree(call: Call) -> JsonTextReply {
    whole(call, statuses).await
}

/// `pools` at the top lists every pool, since Terraform also polls here for one without a listener.
fn statuses(call: &Call, load_balancer: &LoadBalancer) -> JsonTextReply {
    let listeners = List::of(children(call, load_balancer.id), |listener| listener_node(call, listener));
    let mut root = node(call, load_balancer).with("listeners", listeners);
    let pools = children(call, load_balancer.id);
    // Tempest counts the keys of an empty tree, so what is ours appears only when it has a value.
    if !pools.is_empty() {
        root = root.with("pools", List::of(pools, |pool| pool_node(call, pool)));
    }
    Ok(root.wrapped_in("loadbalancer").wrapped_in("statuses").text())
}

fn listener_node<'a>(call: &'a Call, listener: &Listener) -> View<'a> {
    let policies: Vec<&Policy> = children(call, listener.id);
    let mut pools: Vec<&Pool> = children(call, listener.life.load_balancer);
    pools.retain(|pool| {
        listener.default_pool == Some(pool.id)
            || policies.iter().any(|policy| policy.verdict.pools().any(|id| id == pool.id))
    });
    node(call, listener)
        .with("pools", List::of(pools, |pool| pool_node(call, pool)))
        .with("l7policies", List::of(policies, |policy| policy_node(call, policy)))
}

fn policy_node<'a>(call: &'a Call, policy: &Policy) -> View<'a> {
    let rule_node = |rule: &Rule| node(call, rule).with("type", json!(rule.condition.subject));
    node(call, policy)
        .with("action", json!(policy.verdict.action()))
        .with("rules", List::of(children(call, policy.id), rule_node))
}

fn pool_node<'a>(call: &'a Call, pool: &Pool) -> View<'a> {
    let member_node = |member: &Member| {
        node(call, member)
            .with("address", json!(member.server.address))
            .with("protocol_port", json!(member.server.port))
    };
    let monitor = call.records().shown_monitor(pool.id);
    let monitor_node = || monitor.map(|monitor| node(call, monitor).with("type", json!(monitor.check.kind)));
    node(call, pool)
        .with("members", List::of(children(call, pool.id), member_node))
        // Octavia's name for it, and the one that gophercloud reads.
        .with("health_monitor", monitor_node())
        .with("healthmonitor", monitor_node())
}

fn node<'a, R: Owned + Tracked>(call: &Call, record: &R) -> View<'a> {
    let status = record.status(&call.snapshot);
    let node = View::default()
        .with("id", json!(record.id()))
        .with("name", json!(record.common().name))
        .with("provisioning_status", json!(status.provisioning))
        .with("operating_status", json!(record.operating_status(&call.snapshot)));
    match status.reason {
        Some(reason) => node.with("status_reason", json!(reason)),
        None => node,
    }
}
