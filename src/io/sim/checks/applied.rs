//! A spec that a host has applied, under the API's names for its fields.
//!
//! Every struct is taken apart without `..`, so a new field of a spec does not compile until it is compared.

use lbaasd_core::model::*;
use lbaasd_core::protocol::{ListenerSpec, PolicySpec, PoolSpec, ProxySpec};
use serde_json::{Value, json};

use super::service::{Port, port, with_parts};
use crate::io::sim::model::rule_name;

pub fn listener(id: ListenerId, spec: &ProxySpec) -> (Port, Value) {
    // The first five decide where a request goes, and `checks/requests.rs` follows it.
    let ProxySpec { placement: _, vips: _, pair: _, siblings: _, down: _, grown: _, size, listeners, pools } = spec;
    let ProxySize { threads, connections, memory, cpu_cap } = size;
    // The workload orders no certificates. `plugin/tests/acme.rs` does, over months.
    let ListenerSpec { protocol, port: number, default_pool, options, policies, challenges: _ } = &*listeners[&id];
    let ListenerOptions {
        connection_limit,
        timeout_client_data,
        timeout_member_connect,
        timeout_member_data,
        timeout_tcp_inspect,
        insert_headers,
        allowed_cidrs,
        rate_limit,
        tls,
        access_log,
        timeout_tunnel,
        // `world/announced/router.rs` compares these two.
        forwarding: _,
        last_port: _,
        http:
            HttpOptions { request_headers, response_headers, forwarded_for, error_pages, compression, max_header_size },
    } = options;
    let pool_at = |id: Option<PoolId>| id.and_then(|id| pools.get(&id)).map(|spec| pool(spec));
    let policies: Vec<Value> = policies.iter().map(|it| policy(it, |id| pool_at(Some(id)))).collect();
    let own = json!({
        "protocol": protocol,
        "protocol_port": number,
        "connection_limit": connection_limit,
        "timeout_client_data": timeout_client_data,
        "timeout_member_connect": timeout_member_connect,
        "timeout_member_data": timeout_member_data,
        "timeout_tcp_inspect": timeout_tcp_inspect,
        "insert_headers": insert_headers,
        "allowed_cidrs": (!allowed_cidrs.is_empty()).then_some(allowed_cidrs),
        "rate_limit": rate_limit,
        "access_log": access_log,
        "timeout_tunnel": timeout_tunnel,
        "request_headers": request_headers,
        "response_headers": response_headers,
        "forwarded_for": forwarded_for,
        "error_pages": error_pages,
        "compression": compression,
        "max_header_size": max_header_size,
        "flavor": [threads, connections, memory, cpu_cap],
        "pool": pool_at(*default_pool),
        "policies": policies,
    });
    let own = tls.iter().flat_map(listener_tls).fold(own, with_parts);
    (port(number, protocol.transport().as_str()), own)
}

fn listener_tls(tls: &ListenerTls) -> [Value; 2] {
    let ListenerTls { certificate, sni_certificates, client_authentication, client_trust, handshake: shake, hsts } =
        tls;
    let Trust { authority, revocations } = client_trust;
    let Hsts { max_age, include_subdomains, preload } = hsts;
    let own = json!({
        "default_tls_container_ref": certificate.url,
        "sni_container_refs": Vec::from_iter(sni_certificates.iter().map(|secret| &secret.url)),
        "client_authentication": client_authentication,
        "client_ca_tls_container_ref": url(authority),
        "client_crl_container_ref": url(revocations),
        "hsts_max_age": max_age,
        "hsts_include_subdomains": include_subdomains,
        "hsts_preload": preload,
    });
    [own, handshake(shake)]
}

fn handshake(Handshake { ciphers, versions, alpn }: &Handshake) -> Value {
    json!({ "tls_ciphers": ciphers, "tls_versions": versions, "alpn_protocols": alpn })
}

fn url(secret: &Option<SecretRef>) -> Option<&SecretUrl> {
    secret.as_ref().map(|secret| &secret.url)
}

/// Its `forwarding` follows from its listener's.
fn pool(PoolSpec { protocol, forwarding: _, options, checks, members }: &PoolSpec) -> Value {
    let PoolOptions { algorithm, persistence, tls, drain_timeout, slow_start, retry, h2c } = options;
    let PoolTls { enabled, certificate, trust: Trust { authority, revocations }, handshake: shake } = tls;
    let persistence = persistence.as_ref().map(|Persistence { kind, cookie_name, timeout, granularity }| {
        json!({
            "type": kind,
            "cookie_name": cookie_name,
            "persistence_timeout": timeout,
            "persistence_granularity": granularity,
        })
    });
    let mut members: Vec<&Server> = members.values().filter(|server| server.weight != Weight::ZERO).collect();
    members.sort_by_key(|server| (server.address.ip().to_string(), server.port));
    let own = json!({
        "protocol": protocol,
        "lb_algorithm": algorithm,
        "session_persistence": persistence,
        "drain_timeout": drain_timeout,
        "slow_start": slow_start,
        "retry": retry,
        "h2c": h2c,
        "tls_enabled": enabled,
        "tls_container_ref": url(certificate),
        "ca_tls_container_ref": url(authority),
        "crl_container_ref": url(revocations),
        "monitors": Vec::from_iter(checks.iter().map(monitor)),
        "members": Vec::from_iter(members.into_iter().map(member)),
    });
    if *enabled { with_parts(own, handshake(shake)) } else { own }
}

fn member(Server { address, port, weight, backup, monitor_address, monitor_port }: &Server) -> Value {
    json!({
        "address": address,
        "protocol_port": port,
        "weight": weight,
        "backup": backup,
        "monitor_address": monitor_address,
        "monitor_port": monitor_port,
    })
}

fn monitor(Check { kind, delay, timeout, max_retries, max_retries_down, http }: &Check) -> Value {
    let own = json!({
        "type": kind,
        "delay": delay,
        "timeout": timeout,
        "max_retries": max_retries,
        "max_retries_down": max_retries_down,
    });
    let http = http.iter().map(|HttpCheck { method, path, expected_codes, version, domain_name }| {
        json!({
            "http_method": method,
            "url_path": path,
            "expected_codes": expected_codes,
            "http_version": version.map(HttpVersion::number),
            "domain_name": domain_name,
        })
    });
    http.fold(own, with_parts)
}

fn policy(PolicySpec { verdict, conditions, options }: &PolicySpec, pool: impl Fn(PoolId) -> Option<Value>) -> Value {
    let rule = |Condition { subject, comparison, key, value, invert }: &Condition| {
        (
            rule_name(value),
            json!({ "type": subject, "compare_type": comparison, "key": key, "value": value, "invert": invert }),
        )
    };
    let target = match verdict {
        PolicyTarget::Reject => json!({ "action": "REJECT" }),
        PolicyTarget::Pool(id) => json!({ "action": "REDIRECT_TO_POOL", "pools": [[pool(*id), 1]] }),
        PolicyTarget::Pools(pools) => {
            let pools = pools.iter().map(|WeightedPool { pool_id, weight }| json!([pool(*pool_id), weight]));
            json!({ "action": "REDIRECT_TO_POOLS", "pools": Value::from_iter(pools) })
        }
        PolicyTarget::Redirect(redirect) => json!({ "action": "REDIRECT", "redirect": redirect }),
        PolicyTarget::Respond(response) => json!({ "action": "RESPOND", "respond": response }),
        PolicyTarget::Url(url, code) => {
            json!({ "action": "REDIRECT_TO_URL", "redirect_url": url, "redirect_http_code": code })
        }
        PolicyTarget::Prefix(url, code) => {
            json!({ "action": "REDIRECT_PREFIX", "redirect_prefix": url, "redirect_http_code": code })
        }
    };
    let PolicyOptions { rewrite, request_headers, response_headers, rate_limit } = options;
    let own = json!({
        "rules": Value::from_iter(conditions.iter().map(rule)),
        "rewrite": rewrite,
        "request_headers": request_headers,
        "response_headers": response_headers,
        "rate_limit": rate_limit,
    });
    with_parts(target, own)
}
