//! Placements, shown as Octavia's amphorae, and failover.

use axum::Json;
use axum::http::StatusCode;
use lbaasd_core::dataplane::keepalived::{Priority, VrrpRole};
use lbaasd_core::model::*;
use lbaasd_core::plugin::{Action, Tracked};
use lbaasd_core::protocol::{LinkName, Pair};
use serde_json::{Value, json};

use crate::io::http::call::{Call, time_text};
use crate::io::http::collection::{Column, columns};
use crate::io::http::error::{ApiError, JsonTextReply, WriteReply};
use crate::io::http::listing;
use crate::io::http::routes::{Routes, wrapped};

struct Amphora {
    placement: Placement,
    parent: LoadBalancer,
}

pub fn routes() -> Routes {
    // An agent has no settings of Octavia's to be sent anew, and checks its host by itself.
    let configure = async |call: Call| find(&call).map(|_| StatusCode::ACCEPTED).map_err(ApiError::from);
    Routes::default()
        .put("/lbaas/loadbalancers/{id}/failover", "Move it to another host", fail_over_load_balancer)
        .put("/octavia/rebalance", "Move copies to hosts that have fewer", rebalance)
        .answering(|| wrapped("moves", json!({ "type": "array", "items": { "type": "object" } })))
        .get("/octavia/amphorae", "List the copies of load balancers", list)
        .get("/octavia/amphorae/{id}", "Show one copy", show)
        .get("/octavia/amphorae/{id}/stats", "Show a copy's traffic", statistics)
        .put("/octavia/amphorae/{id}/failover", "Move a copy to another host", fail_over)
        .put("/octavia/amphorae/{id}/config", "Does nothing", configure)
}

fn all_columns() -> Vec<Column<Amphora>> {
    fn host<'a>(call: &'a Call, amphora: &Amphora) -> Option<&'a AgentProfile> {
        Some(&call.records().get(amphora.placement.agent?)?.profile)
    }
    fn status(call: &Call, amphora: &Amphora) -> &'static str {
        let is_out = amphora.placement.agent.is_some()
            && !call.snapshot.copy_state(&amphora.parent, &amphora.placement).serves();
        match amphora.parent.status(&call.snapshot).provisioning {
            _ if is_out || amphora.placement.lost => "ERROR",
            ProvisioningStatus::Active | ProvisioningStatus::PendingUpdate => "ALLOCATED",
            other => other.as_str(),
        }
    }
    fn role(call: &Call, amphora: &Amphora) -> &'static str {
        match call.snapshot.active_agent(&amphora.parent) {
            _ if amphora.parent.topology == Topology::ActiveActive => "IN_CLUSTER",
            _ if !amphora.parent.is_pair() => "STANDALONE",
            active if active.is_some() && active == amphora.placement.agent => "MASTER",
            _ => "BACKUP",
        }
    }
    fn pair(call: &Call, amphora: &Amphora) -> Option<Pair> {
        call.records().pair(&amphora.parent, &amphora.placement)
    }
    /// The usual one for its role. Its agent lowers that for a while after a cut.
    fn priority(call: &Call, amphora: &Amphora) -> Option<u8> {
        let role = if role(call, amphora) == "MASTER" { VrrpRole::Active } else { VrrpRole::Standby };
        Some(Priority { role, ..Priority::default() }.number(pair(call, amphora)?))
    }
    columns![call, amphora: Amphora {
        "id" => amphora.placement.id,
        "loadbalancer_id" => amphora.parent.id,
        "status" => status(call, amphora),
        "role" => role(call, amphora),
        "compute_id" => amphora.placement.agent,
        "host" => host(call, amphora).map(|profile| &profile.host),
        "cached_zone" => host(call, amphora).map(|profile| &profile.availability_zone),
        "ha_ip" => amphora.parent.vips.first().map(|vip| vip.address),
        "ha_port_id" => amphora.parent.vips.first().map(|vip| vip.port),
        "vrrp_ip" => call.records().own_address(&amphora.parent, &amphora.placement),
        "vrrp_port_id" => amphora.placement.ports.first().map(|own| own.port),
        "vrrp_interface" => amphora.placement.ports.first().map(|own| LinkName::of_port(own.port)),
        "created_at" => time_text(amphora.placement.created_at, ""),
        "updated_at" => time_text(amphora.placement.created_at, ""),
        "cert_busy" => false,
        "cert_expiration" => Value::Null,
        "lb_network_ip" => Value::Null,
        "vrrp_id" => pair(call, amphora).map(|_| 1),
        "vrrp_priority" => priority(call, amphora),
        "image_id" => Value::Null,
        "compute_flavor" => Value::Null,
    } filters {
        "load_balancer_id" => amphora.parent.id,
    }]
}

fn amphorae_of(parent: &LoadBalancer) -> impl Iterator<Item = Amphora> {
    parent.placements.iter().map(|placement| Amphora { placement: placement.clone(), parent: parent.clone() })
}

fn find(call: &Call) -> Result<Amphora, Refusal> {
    call.caller.needs(Access::Administer)?;
    let text = call.path_value("id");
    let found = Id::parse(text)
        .and_then(|id| amphorae_of(call.records().find(Key::under(id))?).find(|amphora| amphora.placement.id == id));
    found.ok_or_else(|| Refusal::NotFound { kind: Kind("amphora"), id: text.into() })
}

async fn list(call: Call) -> JsonTextReply {
    call.caller.needs(Access::Administer)?;
    call.request.budget.clone().scan(call.records().count_all::<LoadBalancer>(), move || page(&call)).await
}

fn page(call: &Call) -> JsonTextReply {
    let mut amphorae: Vec<Amphora> = call.records().all().flat_map(amphorae_of).collect();
    amphorae.sort_by_key(|amphora| amphora.placement.created_at);
    listing::list(call, "amphorae", &all_columns(), amphorae.iter().collect(), |amphora| {
        amphora.placement.id.to_string()
    })
}

async fn show(call: Call) -> JsonTextReply {
    Ok(listing::view(&call, &all_columns(), &find(&call)?).wrapped_in("amphora").text())
}

async fn statistics(call: Call) -> Result<Json<Value>, ApiError> {
    let Amphora { placement, parent } = find(&call)?;
    let entry = |listener: &Listener| {
        let mut entry = json!(call.snapshot.listener_statistics(listener));
        (entry["id"], entry["loadbalancer_id"], entry["listener_id"]) =
            (json!(placement.id), json!(parent.id), json!(listener.id));
        entry
    };
    Ok(Json(json!({ "amphora_stats": call.records().under(parent.id).map(entry).collect::<Vec<_>>() })))
}

async fn fail_over(mut call: Call) -> WriteReply {
    let Amphora { placement, parent } = find(&call)?;
    call.execute_with_status(Action::FailOver(parent.id, Some(placement.id)), StatusCode::ACCEPTED).await
}

async fn fail_over_load_balancer(mut call: Call) -> WriteReply {
    call.execute_with_status(Action::FailOver(call.named_in_path::<LoadBalancer>("id")?.id, None), StatusCode::ACCEPTED)
        .await
}

/// Answers with all the moves that are under way.
async fn rebalance(mut call: Call) -> WriteReply {
    call.execute(Action::Rebalance, |call, _| {
        let records = call.records();
        let view = |parent: &LoadBalancer, copy: &Placement| {
            let [from, to] = [copy.agent?, copy.successor?].map(|agent| records.host_of(agent));
            Some(json!({ "loadbalancer_id": parent.id, "name": parent.common.name, "from": from, "to": to }))
        };
        let copies = records.all::<LoadBalancer>().flat_map(|it| it.placements.iter().map(move |copy| (it, copy)));
        let moves = Value::from_iter(copies.filter_map(|(parent, copy)| view(parent, copy)));
        Ok((StatusCode::ACCEPTED, Json(json!({ "moves": moves }))))
    })
    .await
}
