//! A load balancer and its children, field by field.

use axum::http::StatusCode;
use lbaasd_core::api::{ListenerSettings, NewMember, PoolSettings, list_of, schema_of};
use lbaasd_core::model::*;
use lbaasd_core::plugin::{Action, Serves, Serving, Tracked};
use lbaasd_core::state::Stored;
use serde_json::{Value, json};

use crate::io::http::call::{Call, time_text};
use crate::io::http::collection::{Collection, Column, columns, creates, creates_under, updates};
use crate::io::http::error::{ApiError, WriteReply};
use crate::io::http::routes::Routes;

const NULL: Value = Value::Null;

pub fn routes() -> Routes {
    Collection { add_to_created: super::trees::add_parts_unless_narrowed, ..load_balancers() }
        .routes("/loadbalancers")
        .merge(listeners().routes("/listeners"))
        .merge(pools().routes("/pools"))
        .merge(members().routes("/pools/{parent}/members"))
        .put("/pools/{parent}/members", "Set all of a pool's members", set_members)
        .taking("members", || list_of(schema_of::<NewMember>()))
        .asking(["additive_only"])
        .merge(monitors().routes("/healthmonitors"))
}

/// Each family of APIs sees only what it has made.
pub fn readable<R: Owned + Tracked>(call: &Call, record: &R) -> Result<(), Refusal> {
    let access = call.caller.needs_to_see(&record.common().project_id);
    // Neutron does not admit that another project's resource exists.
    if record.family(&call.snapshot) != call.dialect.family() || access.is_err() && call.dialect != Dialect::Octavia {
        return Err(Refusal::not_found::<R>(record.id()));
    }
    access
}

/// What every resource of a load balancer's tree has.
pub fn tracked<R: Stored + Owned + Tracked>(
    singular: &'static str,
    plural: &'static str,
    own: Vec<Column<R>>,
) -> Collection<R> {
    let mut all = columns![call, record: R {
        "id" => record.id(),
        "name" => record.common().name,
        "project_id" => record.common().project_id,
        "tenant_id" => record.common().project_id,
        "admin_state_up" => record.common().admin_state_up,
        "tags" => record.common().tags,
        "created_at" => time_text(record.common().created_at, ""),
        "updated_at" => time_text(record.common().updated_at.unwrap_or(record.common().created_at), ""),
        "provisioning_status" => record.status(&call.snapshot).provisioning,
        "status_reason" => record.status(&call.snapshot).reason,
        "operating_status" => record.operating_status(&call.snapshot),
    } filters {
        "loadbalancer_id" => record.load_balancer(&call.snapshot),
        "load_balancer_id" => record.load_balancer(&call.snapshot),
        "enabled" => record.common().admin_state_up,
    }];
    all.extend(own);
    Collection {
        readable,
        parent: |call| check_project_filter(call).map(|()| None),
        narrow: within_reach,
        etag: |call, record| Some(call.records().get(record.load_balancer(&call.snapshot)?)?.generation),
        ..Collection::new(singular, plural, all)
    }
}

/// The same for a resource that clients pass through, which also has a `serving_status`.
fn serving<R: Stored + Owned + Tracked + Serves>(
    singular: &'static str,
    plural: &'static str,
    mut own: Vec<Column<R>>,
) -> Collection<R> {
    fn judge(call: &Call, record: &impl Serves) -> Serving {
        record.serving(&call.snapshot, call.request.api.clock.now().wall)
    }
    own.extend(columns![call, record: R {
        "serving_status" => judge(call, record).status,
        "serving_status_reason" => judge(call, record).reason(),
    }]);
    tracked(singular, plural, own)
}

/// A tenant's records. A child that is being deleted is found through its load balancer alone.
fn within_reach(call: &Call) -> Option<Vec<Key>> {
    let project = Some(Key::Project(call.caller.project.clone())).filter(|_| !call.caller.sees_every_project())?;
    let deleted = call.records().by_key::<LoadBalancer>(project.clone()).map(|it| Key::Deleted(it.id));
    Some(deleted.chain([project]).collect())
}

/// Asking for another project's resources is forbidden, and not merely fruitless.
fn check_project_filter(call: &Call) -> Result<(), ApiError> {
    let foreign = call.dialect == Dialect::Octavia
        && call.query_values("project_id").any(|project| project != &*call.caller.project);
    if foreign && !call.caller.sees_every_project() { Err(Refusal::Forbidden.into()) } else { Ok(()) }
}

/// Oldest first.
pub fn children<R: Stored + Owned, P>(call: &Call, parent: Id<P>) -> Vec<&R> {
    let mut children: Vec<&R> = call.records().under(parent).collect();
    children.sort_by_key(|child| child.common().created_at);
    children
}

pub fn links<R: Stored + Owned, P>(call: &Call, parent: Id<P>) -> Vec<Value> {
    children::<R, P>(call, parent).iter().map(|child| link(child.id())).collect()
}

fn link<R>(id: Id<R>) -> Value {
    json!({ "id": id })
}

pub fn load_balancers() -> Collection<LoadBalancer> {
    fn additional_vips(load_balancer: &LoadBalancer) -> Vec<Value> {
        let view = |vip: &Vip| json!({ "subnet_id": vip.subnet, "ip_address": vip.address, "port_id": vip.port });
        load_balancer.vips.iter().skip(1).map(view).collect()
    }
    fn hosts<'a>(call: &'a Call, load_balancer: &LoadBalancer) -> Vec<&'a HostName> {
        load_balancer.placements.iter().filter_map(|copy| call.records().host_of(copy.agent?)).collect()
    }
    fn active_host<'a>(call: &'a Call, load_balancer: &LoadBalancer) -> Option<&'a HostName> {
        let has_one = load_balancer.topology != Topology::ActiveActive;
        call.records().host_of(call.snapshot.active_agent(load_balancer).filter(|_| has_one)?)
    }
    fn vip_subnet<'a>(call: &'a Call, load_balancer: &LoadBalancer) -> Option<&'a Subnet> {
        call.records().get(load_balancer.vips.first()?.subnet)
    }
    let columns = columns![call, load_balancer: LoadBalancer {
        "description" => load_balancer.common.description,
        "provider" => load_balancer.provider,
        "vip_address" => load_balancer.vips.first().map(|vip| vip.address),
        "vip_port_id" => load_balancer.vips.first().map(|vip| vip.port),
        "vip_subnet_id" => load_balancer.vips.first().map(|vip| vip.subnet),
        "vip_network_id" => load_balancer.vips.first().map(|vip| vip.network),
        "additional_vips" => additional_vips(load_balancer),
        "vip_qos_policy_id" => NULL,
        "vip_sg_ids" => load_balancer.security_groups,
        "vip_vnic_type" => "normal",
        "flavor_id" => load_balancer.flavor,
        "topology" => load_balancer.wanted_topology(),
        "copies" => load_balancer.copies,
        "generation" => load_balancer.generation.0,
        "hosts" => hosts(call, load_balancer),
        "active_host" => active_host(call, load_balancer),
        "project_name" => call.records().project_name(&load_balancer.common.project_id),
        "vip_subnet_name" => vip_subnet(call, load_balancer).map(|subnet| &subnet.common.name),
        "traffic" => call.snapshot.rates(load_balancer.id, None),
        "availability_zone" => load_balancer.zone.and_then(|zone| call.records().get(zone)).map(|zone| &zone.name),
        "listeners" => links::<Listener, _>(call, load_balancer.id),
        "pools" => links::<Pool, _>(call, load_balancer.id),
    }];
    Collection {
        create: creates(Action::CreateLoadBalancer),
        update: updates(Action::UpdateLoadBalancer),
        delete: Some(|call, id| Ok(Action::DeleteLoadBalancer { id, cascade: call.query_flag("cascade")? })),
        ..serving("loadbalancer", "loadbalancers", columns)
    }
}

pub fn listeners() -> Collection<Listener> {
    let mut columns = columns![call, listener: Listener {
        "description" => listener.common.description,
        "loadbalancers" => [link(listener.life.load_balancer)],
        "protocol" => listener.protocol,
        "protocol_port" => listener.port,
        "default_pool_id" => listener.default_pool,
        "l7policies" => links::<Policy, _>(call, listener.id),
        "acme" => listener.acme.as_ref().map(|acme| &acme.hosts),
        "acme_status" => call.snapshot.acme_progress(listener),
        "traffic" => call.snapshot.rates(listener.life.load_balancer, Some(listener.id)),
    }];
    columns.extend(ListenerSettings::all().into_iter().map(Column::from));
    Collection {
        create: creates(Action::CreateListener),
        update: updates(Action::UpdateListener),
        delete: Some(|_, id| Ok(Action::DeleteListener(id))),
        ..serving("listener", "listeners", columns)
    }
}

pub fn pools() -> Collection<Pool> {
    fn listeners(call: &Call, pool: &Pool) -> Vec<Value> {
        call.records().listeners_of(pool.id).iter().map(|listener| link(listener.id)).collect()
    }
    fn member_names(pool: &Pool) -> Option<Vec<&MemberName>> {
        (!pool.names.is_empty()).then(|| pool.names.iter().map(|it| &it.name).collect())
    }
    fn lookups(pool: &Pool) -> Option<Vec<&Progress>> {
        (!pool.names.is_empty()).then(|| pool.names.iter().map(|it| &it.lookup).collect())
    }
    let mut columns = columns![call, pool: Pool {
        "description" => pool.common.description,
        "loadbalancers" => [link(pool.life.load_balancer)],
        "listeners" => listeners(call, pool),
        "members" => links::<Member, _>(call, pool.id),
        "healthmonitor_id" => call.records().shown_monitor(pool.id).map(|monitor| monitor.id),
        "protocol" => pool.protocol,
        "member_names" => member_names(pool),
        "member_name_statuses" => lookups(pool),
    } filters {
        "listener_id" => listeners(call, pool),
    }];
    columns.extend(PoolSettings::all().into_iter().map(Column::from));
    Collection {
        create: creates(Action::CreatePool),
        update: updates(Action::UpdatePool),
        delete: Some(|_, id| Ok(Action::DeletePool(id))),
        ..serving("pool", "pools", columns)
    }
}

pub fn members() -> Collection<Member> {
    let columns = columns![call, member: Member {
        "address" => member.address_text.to_string(),
        "protocol_port" => member.server.port,
        "subnet_id" => member.subnet,
        "weight" => member.server.weight,
        "resume_weight" => member.resume_weight,
        "backup" => member.server.backup,
        "monitor_address" => member.monitor_address_text.as_deref(),
        "monitor_port" => member.server.monitor_port,
        "resolved_from" => member.resolved_from.as_deref().map(NameQuery::to_string),
        "vnic_type" => "normal",
    } filters {
        "pool_id" => member.pool,
    }];
    Collection {
        parent: |call| Ok(Some(Key::under(parent_in_path::<Pool>(call)?))),
        create: creates_under(Action::CreateMember),
        update: updates(Action::UpdateMember),
        delete: Some(|_, id| Ok(Action::DeleteMember(id))),
        ..serving("member", "members", columns)
    }
}

pub fn parent_in_path<R: Stored + Owned + Tracked>(call: &Call) -> Result<Id<R>, ApiError> {
    let parent: &R = call.named_in_path("parent").map_err(|missing| ApiError::from(missing).in_routing())?;
    readable(call, parent)?;
    Ok(parent.id())
}

async fn set_members(mut call: Call) -> WriteReply {
    let pool = parent_in_path(&call)?;
    let additive_only = call.query_flag("additive_only")?;
    call.execute_with_status(
        Action::SetMembers { pool, request: call.parse(&call.request.body()?), additive_only },
        StatusCode::ACCEPTED,
    )
    .await
}

pub fn monitors() -> Collection<Monitor> {
    fn pools(call: &Call, monitor: &Monitor) -> Vec<Value> {
        call.records().under::<PoolMonitor, _>(monitor.id).map(|association| link(association.pool)).collect()
    }
    let columns = columns![call, monitor: Monitor {
        "pools" => pools(call, monitor),
        "type" => monitor.check.kind,
        "delay" => monitor.check.delay,
        "timeout" => monitor.check.timeout,
        "max_retries" => monitor.check.max_retries,
        "max_retries_down" => monitor.check.max_retries_down,
        "http_method" => monitor.check.http.as_ref().map(|http| http.method),
        "url_path" => monitor.check.http.as_ref().map(|http| &http.path),
        "expected_codes" => monitor.check.http.as_ref().map(|http| &http.expected_codes),
        "http_version" => monitor.check.http.as_ref().and_then(|http| http.version).map(HttpVersion::number),
        "domain_name" => monitor.check.http.as_ref().map(|http| &http.domain_name),
    } filters {
        "pool_id" => pools(call, monitor),
    }];
    Collection {
        create: creates(Action::CreateMonitor),
        update: updates(Action::UpdateMonitor),
        delete: Some(|_, id| Ok(Action::DeleteMonitor(id))),
        ..tracked("healthmonitor", "healthmonitors", columns)
    }
}
