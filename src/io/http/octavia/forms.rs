//! What each request may hold, for the OpenAPI document. The rules decide: `tests/e2e/openapi.rs` holds this to them.

use std::net::IpAddr;

use ipnet::IpNet;
use lbaasd_core::model::*;
use serde_json::{Value, json};

use crate::io::http::form::{Form, Forms, either, list_of};

type AnyId = Id<()>;

pub const LOAD_BALANCER: Forms = [|| new_load_balancer().into(), || load_balancer().into()];
pub const LISTENER: Forms = [|| new_listener(false).required::<AnyId>("loadbalancer_id").into(), || listener().into()];
pub const POOL: Forms = [|| lone_pool().into(), || pool().into()];
pub const MEMBER: Forms = [|| new_member().into(), || member().into()];
pub const MONITOR: Forms = [|| new_monitor().required::<AnyId>("pool_id").into(), || monitor().into()];
pub const POLICY: Forms = [|| new_policy(false).required::<AnyId>("listener_id").into(), || policy().into()];
pub const RULE: Forms = [|| new_rule().into(), || rule().into()];
pub const AGENT: Forms =
    [|| Value::Null, || Form::new().not_null::<bool>("admin_state_up").optional::<Description>("description").into()];

fn tagged() -> Form {
    Form::new().optional::<Tags>("tags").optional::<bool>("admin_state_up")
}

fn named() -> Form {
    tagged().optional::<Name>("name")
}

fn described() -> Form {
    named().optional::<Description>("description")
}

fn owned(form: Form) -> Form {
    form.optional::<ProjectId>("project_id").optional::<ProjectId>("tenant_id")
}

fn with_handshake(form: Form) -> Form {
    form.optional::<Ciphers>("tls_ciphers")
        .optional::<TlsVersions>("tls_versions")
        .optional::<AlpnProtocols>("alpn_protocols")
}

/// Names a pool that the same request defines.
fn pool_by_name() -> Form {
    Form::new().required::<Name>("name")
}

/// A new load balancer's pools may also be defined where they are used.
fn with_pool(form: Form, name: &str, in_new_tree: bool) -> Form {
    if in_new_tree { form.nested(name, either(new_pool().required::<Name>("name"), pool_by_name())) } else { form }
}

fn load_balancer() -> Form {
    described().optional::<Vec<AnyId>>("vip_sg_ids").field("vip_qos_policy_id", json!({ "type": "null" }))
}

fn new_load_balancer() -> Form {
    let vip = Form::new().required::<AnyId>("subnet_id").optional::<IpAddr>("ip_address");
    owned(load_balancer())
        .optional::<AnyId>("vip_subnet_id")
        .optional::<AnyId>("vip_network_id")
        .optional::<AnyId>("vip_port_id")
        .optional::<IpAddr>("vip_address")
        .nested("additional_vips", list_of(vip))
        .optional::<Provider>("provider")
        .optional::<AnyId>("flavor_id")
        .optional::<Name>("availability_zone")
        .nested("listeners", list_of(new_listener(true)))
        .nested("pools", list_of(new_pool().required::<Name>("name")))
}

fn listener() -> Form {
    with_handshake(described())
        .optional::<AnyId>("default_pool_id")
        .optional::<ConnectionLimit>("connection_limit")
        .optional::<Milliseconds>("timeout_client_data")
        .optional::<Milliseconds>("timeout_member_connect")
        .optional::<Milliseconds>("timeout_member_data")
        .optional::<Milliseconds>("timeout_tcp_inspect")
        .optional::<Vec<IpNet>>("allowed_cidrs")
        .optional::<InsertHeaders>("insert_headers")
        .optional::<bool>("access_log")
        .optional::<RateLimit>("rate_limit")
        .optional::<Name>("default_tls_container_ref")
        .optional::<Vec<Name>>("sni_container_refs")
        .optional::<ClientAuthentication>("client_authentication")
        .optional::<Name>("client_ca_tls_container_ref")
        .optional::<Name>("client_crl_container_ref")
        .optional::<HstsSeconds>("hsts_max_age")
        .optional::<bool>("hsts_include_subdomains")
        .optional::<bool>("hsts_preload")
}

fn new_listener(in_new_tree: bool) -> Form {
    with_pool(owned(listener()), "default_pool", in_new_tree)
        .required::<ListenerProtocol>("protocol")
        .required::<PortNumber>("protocol_port")
        .nested("l7policies", list_of(new_policy(in_new_tree)))
}

fn pool() -> Form {
    let persistence = Form::new()
        .required::<PersistenceKind>("type")
        .optional::<Token>("cookie_name")
        .optional::<Seconds>("persistence_timeout")
        .optional::<IpAddr>("persistence_granularity");
    with_handshake(described())
        .not_null::<Algorithm>("lb_algorithm")
        .nested("session_persistence", persistence)
        .optional::<Seconds>("drain_timeout")
        .optional::<Seconds>("slow_start")
        .optional::<bool>("tls_enabled")
        .optional::<Name>("tls_container_ref")
        .optional::<Name>("ca_tls_container_ref")
        .optional::<Name>("crl_container_ref")
}

fn new_pool() -> Form {
    owned(pool())
        .required::<PoolProtocol>("protocol")
        .required::<Algorithm>("lb_algorithm")
        .nested("members", members())
        .nested("healthmonitor", new_monitor())
}

fn lone_pool() -> Form {
    new_pool()
        .optional::<AnyId>("loadbalancer_id")
        .optional::<AnyId>("listener_id")
        .nested("listeners", list_of(Form::new().required::<AnyId>("id")))
}

fn member() -> Form {
    named()
        .optional::<Weight>("weight")
        .optional::<bool>("backup")
        .optional::<IpAddr>("monitor_address")
        .optional::<PortNumber>("monitor_port")
}

fn new_member() -> Form {
    owned(member())
        .required::<IpAddr>("address")
        .required::<PortNumber>("protocol_port")
        .optional::<AnyId>("subnet_id")
        .field("request_sriov", json!({ "enum": [false, null] }))
}

pub fn members() -> Value {
    list_of(new_member())
}

fn monitor() -> Form {
    named()
        .not_null::<Seconds>("delay")
        .not_null::<Seconds>("timeout")
        .not_null::<Retries>("max_retries")
        .optional::<Retries>("max_retries_down")
        .optional::<HttpMethod>("http_method")
        .optional::<UrlPath>("url_path")
        .optional::<ExpectedCodes>("expected_codes")
        .optional::<HttpVersion>("http_version")
        .optional::<HostName>("domain_name")
}

fn new_monitor() -> Form {
    owned(monitor())
        .required::<CheckKind>("type")
        .required::<Seconds>("delay")
        .required::<Seconds>("timeout")
        .required::<Retries>("max_retries")
}

fn policy() -> Form {
    described()
        .optional::<PolicyAction>("action")
        .optional::<Position>("position")
        .optional::<AnyId>("redirect_pool_id")
        .optional::<RedirectUrl>("redirect_url")
        .optional::<RedirectUrl>("redirect_prefix")
        .optional::<RedirectCode>("redirect_http_code")
}

fn new_policy(in_new_tree: bool) -> Form {
    with_pool(owned(policy()), "redirect_pool", in_new_tree)
        .required::<PolicyAction>("action")
        .nested("rules", list_of(new_rule()))
}

fn rule() -> Form {
    tagged()
        .not_null::<Subject>("type")
        .not_null::<Comparison>("compare_type")
        .not_null::<RuleValue>("value")
        .optional::<Token>("key")
        .optional::<bool>("invert")
}

fn new_rule() -> Form {
    owned(rule()).required::<Subject>("type").required::<Comparison>("compare_type").required::<RuleValue>("value")
}

/// An entry with an `id` is changed, and one without is made.
pub fn tree() -> Value {
    let entry = |changed: Form, new: Form| either(changed.required::<AnyId>("id"), new);
    let to_pool = |form: Form, name| form.nested(name, pool_by_name());
    let rules = list_of(entry(rule(), new_rule()));
    let added_policy = || to_pool(new_policy(false), "redirect_pool");
    let policies = list_of(entry(to_pool(policy(), "redirect_pool").nested("rules", rules), added_policy()));
    let listeners = entry(
        to_pool(listener(), "default_pool").nested("l7policies", policies),
        to_pool(new_listener(false), "default_pool").nested("l7policies", list_of(added_policy())),
    );
    let changed_pool = pool()
        .nested("members", list_of(entry(member(), new_member())))
        .nested("healthmonitor", entry(monitor(), new_monitor()));
    load_balancer()
        .nested("listeners", list_of(listeners))
        .nested("pools", list_of(entry(changed_pool, new_pool())))
        .into()
}

pub fn quota() -> Value {
    let names = Limited::ALL.into_iter().flat_map(|limited| limited.alias().into_iter().chain([limited.as_str()]));
    names.fold(Form::new(), Form::optional::<Limit>).into()
}

pub fn profile<T: Terms>() -> Forms {
    fn form<T: Terms>() -> Form {
        Form::new()
            .not_null::<Name>("name")
            .not_null::<Provider>("provider_name")
            .not_null::<String>(&format!("{}_data", T::NOUN))
    }
    let new = || {
        let form = form::<T>().required::<Name>("name").required::<Provider>("provider_name");
        form.required::<String>(&format!("{}_data", T::NOUN)).into()
    };
    [new, || form::<T>().into()]
}

pub fn offer<T: Terms>() -> Forms {
    fn form() -> Form {
        Form::new().not_null::<Name>("name").optional::<Description>("description").optional::<bool>("enabled")
    }
    [|| form().required::<Name>("name").required::<AnyId>(&format!("{}_profile_id", T::NOUN)).into(), || form().into()]
}
