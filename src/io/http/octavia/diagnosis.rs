//! For somebody who has been woken at night: why, what has happened, and who has been asking.

use axum::Json;
use lbaasd_core::model::*;
use lbaasd_core::plugin::Severity;
use lbaasd_core::protocol::AccessLine;
use lbaasd_core::time::Timestamp;
use serde_json::{Value, json};

use super::status::{subject, whole};
use crate::io::http::call::{Call, time_text};
use crate::io::http::error::{ApiError, Reply};
use crate::io::http::routes::Routes;

pub fn routes() -> Routes {
    Routes::default()
        .get("/loadbalancers/{id}/explanation", "Say why it does not serve", |call| whole(call, explanation))
        .get("/loadbalancers/{id}/events", "List what has happened to it", events)
        .get("/loadbalancers/{id}/configuration", "Show what its host is given", |call| whole(call, configuration))
        .get("/listeners/{id}/access_log", "List its latest requests", access_log)
}

fn exact_time(time: Timestamp) -> String {
    time_text(time, &format!(".{:03}Z", time.0.rem_euclid(1_000_000) / 1_000))
}

fn explanation(call: &Call, load_balancer: &LoadBalancer) -> Reply {
    let remarks = call.snapshot.explain(load_balancer, call.request.api.clock.now().wall);
    let is_serving = remarks.iter().all(|remark| remark.severity != Severity::Problem);
    Ok(Json(json!({ "explanation": { "serving": is_serving, "remarks": remarks } })))
}

async fn events(call: Call) -> Reply {
    let view = |it: &HistoryEntry| json!({ "time": exact_time(it.at), "kind": it.kind, "user": it.author, "generation": it.generation, "text": it.words });
    let history = call.snapshot.history(subject::<LoadBalancer>(&call)?.id);
    Ok(Json(json!({ "events": history.into_iter().map(view).collect::<Vec<_>>() })))
}

fn configuration(call: &Call, load_balancer: &LoadBalancer) -> Reply {
    let texts = call.records().configuration(load_balancer.id);
    let [haproxy, nftables] = texts.map_err(|error| ApiError::bad_request(error.to_string()))?;
    Ok(Json(json!({ "configuration": { "haproxy": haproxy, "nftables": nftables } })))
}

async fn access_log(call: Call) -> Reply {
    let listener: &Listener = subject(&call)?;
    let view = |line: &AccessLine| {
        json!({
            "time": exact_time(line.at), "client": line.client, "request": line.request, "status": line.status,
            "member_id": line.member, "member": line.member.and_then(|id| call.records().get(id)).map(|it| it.server.socket()),
            "bytes_out": line.bytes_out, "milliseconds": line.milliseconds, "ending": line.ending,
        })
    };
    let lines: Vec<Value> = call.snapshot.access_log(listener).map(view).collect();
    Ok(Json(json!({ "access_log": { "enabled": listener.options.access_log, "lines": lines } })))
}
