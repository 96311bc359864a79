//! LBaaS v1, under `/lb`.

use axum::http::StatusCode;
use lbaasd_core::plugin::{Action, Status, Tracked, V1Action};

use super::*;
use crate::io::http::collection::{creates, updates};
use crate::io::http::error::{Reply, WriteReply};
use crate::io::http::octavia::{self, children};

pub fn routes() -> Routes {
    let agent = async |call: Call| hosting_agent(&call, pools().find(&call)?.life.load_balancer);
    let pools_there = async |call: Call| hosted(&call, &pools(), |it| call.records().ids(Key::under(it.id)));
    pools()
        .routes("/lb/pools")
        .merge(vips().routes("/lb/vips"))
        .merge(members().routes("/lb/members"))
        .merge(monitors().routes("/lb/health_monitors"))
        .post("/lb/pools/{id}/health_monitors", "Attach a monitor", associate)
        .delete("/lb/pools/{id}/health_monitors/{monitor}", "Detach a monitor", dissociate)
        .get("/lb/pools/{id}/stats", "Show its traffic", statistics)
        .get("/lb/pools/{id}/loadbalancer-agent", "Show its agent", agent)
        .get("/agents/{id}/loadbalancer-pools", "List an agent's pools", pools_there)
}

/// v1's name for each field that has another in the core.
const RENAMED: [(&str, &str); 3] =
    [("lb_method", "lb_algorithm"), ("subnet_id", "vip_subnet_id"), ("address", "vip_address")];

pub fn reword(refusal: Refusal) -> Refusal {
    let own_name =
        |field: String| RENAMED.iter().find(|(_, core)| *core == field).map_or(field, |(own, _)| (*own).into());
    let as_vip = |kind| if kind == Listener::KIND { Kind("vip") } else { kind };
    match refusal {
        Refusal::Invalid { field, rule } => Refusal::Invalid { field: own_name(field), rule },
        Refusal::AddressOutside { field, subnet_is_named } => {
            Refusal::AddressOutside { field: own_name(field), subnet_is_named }
        }
        Refusal::NotFound { kind, id } => Refusal::NotFound { kind: as_vip(kind), id },
        Refusal::InUse { kind, id, user_kind, user } => Refusal::InUse { kind, id, user_kind: as_vip(user_kind), user },
        Refusal::ProtocolMismatch { listener, pool } => Class::Invalid.named(
            "ProtocolMismatch",
            format!("A VIP with 'protocol' {listener} cannot have a pool with 'protocol' {pool}."),
        ),
        other => other,
    }
}

fn with_status<R: Record + Tracked>(mut collection: Collection<R>) -> Collection<R> {
    fn word<R: Record + Tracked>(call: &Call, record: &R) -> &'static str {
        match record.status(&call.snapshot).provisioning {
            ProvisioningStatus::Active
                if R::KIND == Member::KIND && record.operating_status(&call.snapshot) == OperatingStatus::Error =>
            {
                "INACTIVE"
            }
            other => other.as_str(),
        }
    }
    collection.columns.extend(columns![call, record: R {
        "status" => word(call, record),
        "status_description" => record.status(&call.snapshot).reason,
    }]);
    collection
}

fn associations<'a>(call: &'a Call, pool: &Pool) -> impl Iterator<Item = &'a PoolMonitor> {
    call.records().alive_under(pool.id)
}

fn association_view(call: &Call, association: &PoolMonitor, name: &str, id: uuid::Uuid) -> Value {
    let Status { provisioning, reason } = call.snapshot.association_status(association);
    json!({ name: id, "status": provisioning, "status_description": reason })
}

fn pools() -> Collection<Pool> {
    let mut pools = with_status(showing(octavia::pools(), &["name", "description", "protocol"]));
    pools.columns.extend(columns![call, pool: Pool {
        "subnet_id" => pool.v1.as_ref().map(|v1| v1.subnet),
        "lb_method" => pool.options.algorithm,
        "provider" => call.records().get(pool.life.load_balancer).map(|parent| parent.provider),
        "vip_id" => call.records().vip_of(pool.id).map(Listener::id),
        "members" => children(call, pool.id).into_iter().map(Member::id).collect::<Vec<_>>(),
        "health_monitors" => associations(call, pool).map(|it| it.monitor).collect::<Vec<_>>(),
        "health_monitors_status" => associations(call, pool).map(|it| association_view(call, it, "monitor_id", it.monitor.uuid())).collect::<Vec<_>>(),
    }]);
    Collection {
        translate: |call, fields, is_new| {
            let fields = accepting(
                call,
                fields,
                is_new,
                &["name", "description", "lb_method", "health_monitors"],
                &["subnet_id", "protocol", "provider"],
            )?;
            let mut fields = one_of(one_of(fields, "protocol", PROTOCOLS)?, "lb_method", ALGORITHMS)?;
            fields.rename("lb_method", "lb_algorithm");
            Ok(fields)
        },
        create: creates(|request| Action::V1(V1Action::CreatePool(request))),
        update: updates(|id, changes| Action::V1(V1Action::UpdatePool(id, changes))),
        delete: Some(|_, id| Ok(Action::V1(V1Action::DeletePool(id)))),
        ..pools
    }
}

fn vips() -> Collection<Listener> {
    let mut vips = with_status(showing(
        octavia::listeners(),
        &["name", "description", "protocol", "protocol_port", "connection_limit"],
    ));
    vips.columns.extend(columns![call, listener: Listener {
        "pool_id" => listener.default_pool,
        "subnet_id" => listener.vip.map(|vip| vip.subnet),
        "address" => listener.vip.map(|vip| vip.address),
        "port_id" => listener.vip.map(|vip| vip.port),
        "session_persistence" => listener.default_pool.and_then(|pool| persistence(call.records().get(pool)?)),
    }]);
    Collection {
        singular: "vip",
        plural: "vips",
        translate: |call, fields, is_new| {
            let changeable = &["name", "description", "pool_id", "session_persistence", "connection_limit"];
            let mut fields =
                accepting(call, fields, is_new, changeable, &["subnet_id", "address", "protocol", "protocol_port"])?;
            if is_new && !fields.has("subnet_id") {
                return Err(fields.invalid("subnet_id", "is required"));
            }
            for (own, core) in RENAMED {
                fields.rename(own, core);
            }
            one_of(fields, "protocol", PROTOCOLS)
        },
        create: creates(|request| Action::V1(V1Action::CreateVip(request))),
        update: updates(|id, changes| Action::V1(V1Action::UpdateVip(id, changes))),
        delete: Some(|_, id| Ok(Action::V1(V1Action::DeleteVip(id)))),
        ..vips
    }
}

fn members() -> Collection<Member> {
    Collection {
        parent: |_| Ok(None),
        translate: |call, fields, is_new| {
            accepting(call, fields, is_new, &["pool_id", "weight"], &["address", "protocol_port"])
        },
        create: creates(|request| Action::V1(V1Action::CreateMember(request))),
        update: updates(|id, changes| Action::V1(V1Action::UpdateMember(id, changes))),
        ..with_status(showing(octavia::members(), &["pool_id", "address", "protocol_port", "weight"]))
    }
}

fn monitors() -> Collection<Monitor> {
    const CHANGEABLE: &[&str] = &["delay", "timeout", "max_retries", "http_method", "url_path", "expected_codes"];
    let mut monitors = showing(octavia::monitors(), &[CHANGEABLE, &["type"]].concat());
    monitors.columns.extend(columns![call, monitor: Monitor {
        "pools" => call.records().pools_of(monitor.id).map(|it| association_view(call, it, "pool_id", it.pool.uuid())).collect::<Vec<_>>(),
    }]);
    Collection {
        singular: "health_monitor",
        plural: "health_monitors",
        translate: |call, fields, is_new| {
            one_of(accepting(call, fields, is_new, CHANGEABLE, &["type"])?, "type", MONITOR_TYPES)
        },
        create: creates(|request| Action::V1(V1Action::CreateMonitor(request))),
        update: updates(|id, changes| Action::V1(V1Action::UpdateMonitor(id, changes))),
        delete: Some(|_, id| Ok(Action::V1(V1Action::DeleteMonitor(id)))),
        ..monitors
    }
}

async fn associate(mut call: Call) -> WriteReply {
    let monitor =
        accepting(&call, call.request.fields_under("health_monitor")?, true, &["id"], &["id"])?.required("id")?;
    let action = Action::V1(V1Action::Associate(pools().find(&call)?.id, monitor));
    call.execute(action, |_, _| Ok((StatusCode::CREATED, Json(json!({ "health_monitor": {} }))))).await
}

async fn dissociate(mut call: Call) -> WriteReply {
    let pool = pools().find(&call)?.id;
    let monitor = call.named_in_path::<Monitor>("monitor")?.id;
    call.execute_with_status(Action::V1(V1Action::Dissociate(pool, monitor)), StatusCode::NO_CONTENT).await
}

async fn statistics(call: Call) -> Reply {
    Ok(Json(json!({ "stats": call.snapshot.v1_pool_statistics(pools().find(&call)?) })))
}
