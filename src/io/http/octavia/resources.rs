//! A load balancer and its children, field by field.

use axum::http::StatusCode;
use lbaasd_core::model::*;
use lbaasd_core::plugin::{Action, Serves, Serving, Tracked};
use lbaasd_core::state::Stored;
use serde_json::{Value, json};

use super::forms;
use crate::io::http::call::{Call, time_text};
use crate::io::http::collection::{Collection, Column, columns};
use crate::io::http::error::ApiError;
use crate::io::http::routes::Routes;

const NULL: Value = Value::Null;

pub fn routes() -> Routes {
    load_balancers()
        .routes("/loadbalancers")
        .merge(listeners().routes("/listeners"))
        .merge(pools().routes("/pools"))
        .merge(members().routes("/pools/{parent}/members"))
        .put("/pools/{parent}/members", "Set all of a pool's members", set_members)
        .taking("members", forms::members)
        .asking(["additive_only"])
        .merge(monitors().routes("/healthmonitors"))
}

/// Each family of APIs sees only what it has made.
pub fn readable<R: Owned + Tracked>(call: &Call, record: &R) -> Result<(), Refusal> {
    let access = call.caller.needs_in(&record.common().project_id, Access::Read);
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
        age: |record| record.common().created_at.0,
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
        record.serving(&call.snapshot, call.visit.api.clock.now().wall)
    }
    own.extend(columns![call, record: R {
        "serving_status" => judge(call, record).status,
        "serving_status_reason" => judge(call, record).reason(),
    }]);
    tracked(singular, plural, own)
}

/// A tenant's records. A child that is being deleted is found through its load balancer alone.
fn within_reach(call: &Call) -> Option<Vec<Key>> {
    let project = Some(Key::Project(call.caller.project.clone())).filter(|_| !call.caller.is_admin())?;
    let deleted = call.records().by_key::<LoadBalancer>(project.clone()).map(|it| Key::Deleted(it.id));
    Some(deleted.chain([project]).collect())
}

/// Asking for another project's resources is forbidden, and not merely fruitless.
fn check_project_filter(call: &Call) -> Result<(), ApiError> {
    let foreign = call.dialect == Dialect::Octavia
        && call.query_values("project_id").any(|project| project != &*call.caller.project);
    Ok(call.caller.needs(if foreign { Access::Administer } else { Access::Nothing })?)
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
        "availability_zone" => load_balancer.zone.and_then(|zone| call.records().get(zone)).map(|zone| &zone.name),
        "listeners" => links::<Listener, _>(call, load_balancer.id),
        "pools" => links::<Pool, _>(call, load_balancer.id),
    }];
    Collection {
        create: Some(|_, fields| Ok(Action::CreateLoadBalancer(fields))),
        update: Some(Action::UpdateLoadBalancer),
        delete: Some(|call, id| Ok(Action::DeleteLoadBalancer { id, cascade: call.query_flag("cascade")? })),
        forms: forms::LOAD_BALANCER,
        ..serving("loadbalancer", "loadbalancers", columns)
    }
}

fn url(secret: &Option<SecretRef>) -> Option<&Name> {
    secret.as_ref().map(|secret| &secret.url)
}

pub fn listeners() -> Collection<Listener> {
    fn tls(listener: &Listener) -> Option<&ListenerTls> {
        listener.options.tls.as_ref()
    }
    let columns = columns![call, listener: Listener {
        "description" => listener.common.description,
        "loadbalancers" => [link(listener.life.load_balancer)],
        "protocol" => listener.protocol,
        "protocol_port" => listener.port,
        "default_pool_id" => listener.default_pool,
        "connection_limit" => listener.options.connection_limit,
        "timeout_client_data" => listener.options.timeout_client_data,
        "timeout_member_connect" => listener.options.timeout_member_connect,
        "timeout_member_data" => listener.options.timeout_member_data,
        "timeout_tcp_inspect" => listener.options.timeout_tcp_inspect,
        "insert_headers" => listener.options.insert_headers,
        "allowed_cidrs" => Some(&listener.options.allowed_cidrs).filter(|ranges| !ranges.is_empty()),
        "rate_limit" => listener.options.rate_limit,
        "access_log" => listener.options.access_log,
        "l7policies" => links::<Policy, _>(call, listener.id),
        "default_tls_container_ref" => tls(listener).map(|tls| &tls.certificate.url),
        "sni_container_refs" => tls(listener).iter().flat_map(|tls| &tls.sni_certificates).map(|secret| &secret.url).collect::<Vec<_>>(),
        "client_authentication" => tls(listener).map(|tls| tls.client_authentication).unwrap_or_default(),
        "client_ca_tls_container_ref" => tls(listener).and_then(|tls| url(&tls.client_trust.authority)),
        "client_crl_container_ref" => tls(listener).and_then(|tls| url(&tls.client_trust.revocations)),
        "tls_ciphers" => tls(listener).map(|tls| &tls.handshake.ciphers),
        "tls_versions" => tls(listener).map(|tls| &tls.handshake.versions),
        "alpn_protocols" => tls(listener).map(|tls| &tls.handshake.alpn),
        "hsts_max_age" => tls(listener).and_then(|tls| tls.hsts.max_age),
        "hsts_include_subdomains" => tls(listener).is_some_and(|tls| tls.hsts.include_subdomains),
        "hsts_preload" => tls(listener).is_some_and(|tls| tls.hsts.preload),
    }];
    Collection {
        create: Some(|_, fields| Ok(Action::CreateListener(fields))),
        update: Some(Action::UpdateListener),
        delete: Some(|_, id| Ok(Action::DeleteListener(id))),
        forms: forms::LISTENER,
        ..serving("listener", "listeners", columns)
    }
}

pub fn pools() -> Collection<Pool> {
    fn persistence(persistence: &Persistence) -> Value {
        json!({
            "type": persistence.kind,
            "cookie_name": persistence.cookie_name,
            "persistence_timeout": persistence.timeout,
            "persistence_granularity": persistence.granularity,
        })
    }
    fn listeners(call: &Call, pool: &Pool) -> Vec<Value> {
        call.records().listeners_of(pool.id).iter().map(|listener| link(listener.id)).collect()
    }
    /// The defaults show only once they apply.
    fn handshake(pool: &Pool) -> Option<&Handshake> {
        let tls = &pool.options.tls;
        Some(&tls.handshake).filter(|handshake| tls.enabled || **handshake != Handshake::default())
    }
    let columns = columns![call, pool: Pool {
        "description" => pool.common.description,
        "loadbalancers" => [link(pool.life.load_balancer)],
        "listeners" => listeners(call, pool),
        "members" => links::<Member, _>(call, pool.id),
        "healthmonitor_id" => call.records().shown_monitor(pool.id).map(|monitor| monitor.id),
        "protocol" => pool.protocol,
        "lb_algorithm" => pool.options.algorithm,
        "session_persistence" => pool.options.persistence.as_ref().map(persistence),
        "drain_timeout" => pool.options.drain_timeout,
        "slow_start" => pool.options.slow_start,
        "tls_enabled" => pool.options.tls.enabled,
        "tls_container_ref" => url(&pool.options.tls.certificate),
        "ca_tls_container_ref" => url(&pool.options.tls.trust.authority),
        "crl_container_ref" => url(&pool.options.tls.trust.revocations),
        "tls_ciphers" => handshake(pool).map(|handshake| &handshake.ciphers),
        "tls_versions" => handshake(pool).map(|handshake| &handshake.versions),
        "alpn_protocols" => handshake(pool).map(|handshake| &handshake.alpn),
    } filters {
        "listener_id" => listeners(call, pool),
    }];
    Collection {
        create: Some(|_, fields| Ok(Action::CreatePool(fields))),
        update: Some(Action::UpdatePool),
        delete: Some(|_, id| Ok(Action::DeletePool(id))),
        forms: forms::POOL,
        ..serving("pool", "pools", columns)
    }
}

pub fn members() -> Collection<Member> {
    let columns = columns![call, member: Member {
        "address" => member.address_text,
        "protocol_port" => member.server.port,
        "subnet_id" => member.subnet,
        "weight" => member.server.weight,
        "backup" => member.server.backup,
        "monitor_address" => member.monitor_address_text,
        "monitor_port" => member.server.monitor_port,
        "vnic_type" => "normal",
    } filters {
        "pool_id" => member.pool,
    }];
    Collection {
        parent: |call| Ok(Some(Key::under(parent_in_path::<Pool>(call)?))),
        create: Some(|call, fields| Ok(Action::CreateMember(call.named_in_path::<Pool>("parent")?.id, fields))),
        update: Some(Action::UpdateMember),
        delete: Some(|_, id| Ok(Action::DeleteMember(id))),
        forms: forms::MEMBER,
        ..serving("member", "members", columns)
    }
}

pub fn parent_in_path<R: Stored + Owned + Tracked>(call: &Call) -> Result<Id<R>, ApiError> {
    let parent: &R = call.named_in_path("parent").map_err(|missing| ApiError::from(missing).in_routing())?;
    readable(call, parent)?;
    Ok(parent.id())
}

async fn set_members(mut call: Call) -> Result<StatusCode, ApiError> {
    let (pool, additive_only) = (parent_in_path(&call)?, call.query_flag("additive_only")?);
    call.execute(Action::SetMembers { pool, fields: call.visit.body()?, additive_only }).await?;
    Ok(StatusCode::ACCEPTED)
}

pub fn monitors() -> Collection<Monitor> {
    fn pools(call: &Call, monitor: &Monitor) -> Vec<Value> {
        call.records().under::<Association, _>(monitor.id).map(|association| link(association.pool)).collect()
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
        create: Some(|_, fields| Ok(Action::CreateMonitor(fields))),
        update: Some(Action::UpdateMonitor),
        delete: Some(|_, id| Ok(Action::DeleteMonitor(id))),
        forms: forms::MONITOR,
        ..tracked("healthmonitor", "healthmonitors", columns)
    }
}
