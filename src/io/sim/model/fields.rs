//! The fields that the model follows, their defaults, and which protocols go together.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{Entry, Kind, Name, Resource, Settings, object};

const DEFAULT_CIPHERS: &str = "TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_GCM_SHA256:\
    ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-RSA-AES256-GCM-SHA384:ECDHE-ECDSA-CHACHA20-POLY1305:ECDHE-RSA-CHACHA20-POLY1305:\
    ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES128-GCM-SHA256";

impl Kind {
    /// The kinds that make up a load balancer.
    pub const PARTS: [Self; 7] =
        [Self::LoadBalancer, Self::Listener, Self::Pool, Self::Member, Self::Monitor, Self::Policy, Self::Rule];

    /// Every field that the model follows, as the API shows it when no call has set it.
    pub fn defaults(self) -> &'static Settings {
        static ALL: LazyLock<BTreeMap<Kind, Settings>> = LazyLock::new(|| {
            let kinds = Kind::PARTS.into_iter().chain(Entry::ALL.iter().copied().map(Kind::Catalog));
            kinds.map(|kind| (kind, kind.make_defaults())).collect()
        });
        &ALL[&self]
    }

    fn make_defaults(self) -> Settings {
        let mut settings = object(match self {
            Self::Catalog(entry) => return entry.defaults(),
            Self::LoadBalancer => json!({
                "description": "", "project_id": "admin", "flavor_id": null, "availability_zone": null,
                "additional_vips": [], "vip_sg_ids": [], "topology": "SINGLE",
            }),
            Self::Listener => json!({
                "description": "", "protocol": null, "protocol_port": null, "default_pool_id": null,
                "connection_limit": -1, "rate_limit": null, "allowed_cidrs": null, "insert_headers": {},
                "access_log": false, "timeout_client_data": 50_000, "timeout_member_connect": 5_000,
                "timeout_member_data": 50_000, "timeout_tcp_inspect": 0,
                "default_tls_container_ref": null, "sni_container_refs": [], "client_authentication": "NONE",
                "client_ca_tls_container_ref": null, "client_crl_container_ref": null,
                "tls_ciphers": null, "tls_versions": null, "alpn_protocols": null,
                "hsts_max_age": null, "hsts_include_subdomains": false, "hsts_preload": false,
                "timeout_tunnel": null, "request_headers": null, "response_headers": null, "forwarded_for": null,
                "error_pages": null, "compression": false, "max_header_size": null,
            }),
            Self::Pool => json!({
                "description": "", "protocol": null, "lb_algorithm": null, "session_persistence": null,
                "drain_timeout": null, "slow_start": null, "retry": null, "h2c": false,
                "tls_enabled": false, "tls_container_ref": null, "ca_tls_container_ref": null, "crl_container_ref": null,
                "tls_ciphers": null, "tls_versions": null, "alpn_protocols": null,
            }),
            Self::Member => json!({
                "address": null, "protocol_port": null, "subnet_id": null, "weight": 1, "backup": false,
                "monitor_address": null, "monitor_port": null,
            }),
            Self::Monitor => json!({
                "type": null, "delay": null, "timeout": null, "max_retries": null, "max_retries_down": 3,
                "http_method": null, "url_path": null, "expected_codes": null, "http_version": null, "domain_name": null,
            }),
            Self::Policy => json!({
                "description": "", "position": u32::MAX, "action": null, "redirect_pool_id": null, "redirect_url": null,
                "redirect_prefix": null, "redirect_http_code": null, "redirect_pools": null, "redirect": null, "respond": null,
                "rewrite": null, "request_headers": null, "response_headers": null, "rate_limit": null,
            }),
            Self::Rule => json!({ "type": null, "compare_type": null, "key": null, "value": null, "invert": false }),
        });
        settings.extend(object(json!({ "admin_state_up": true, "tags": [] })));
        settings
    }
}

/// A rule has no name, so its value holds one: as a word, or as the last group of an address that no client has.
pub fn rule_name(value: &str) -> Name {
    let last = value.rsplit(',').next().unwrap_or_default();
    match last.strip_prefix("2001:db8::") {
        Some(number) => format!("rule-{}", number.trim_end_matches("/128")),
        None => last.trim_start_matches('/').into(),
    }
}

/// The pools that a policy leads to, each with its weight.
pub fn target_pools(policy: &Settings) -> impl Iterator<Item = (&str, u64)> {
    let single = policy.get("redirect_pool_id").and_then(Value::as_str).map(|pool| (pool, 1));
    let weighted = policy.get("redirect_pools").and_then(Value::as_array).into_iter().flatten();
    single.into_iter().chain(weighted.filter_map(|it| it["pool_id"].as_str().zip(it["weight"].as_u64())))
}

/// `tcp`, `udp` or `sctp`, for the protocol of a listener or a pool.
pub fn transport(protocol: &str) -> &'static str {
    match protocol {
        "UDP" => "udp",
        "SCTP" => "sctp",
        _ => "tcp",
    }
}

pub fn reads_http(protocol: &str) -> bool {
    ["HTTP", "TERMINATED_HTTPS"].contains(&protocol)
}

/// The protocols of the pools that a listener can use.
pub fn pools_for(listener: &str) -> &'static [&'static str] {
    match listener {
        "HTTP" | "TERMINATED_HTTPS" => &["HTTP", "PROXY", "PROXYV2"],
        "HTTPS" => &["HTTPS", "TCP", "PROXY", "PROXYV2"],
        "TCP" => &["TCP", "HTTP", "HTTPS", "PROXY", "PROXYV2"],
        "UDP" => &["UDP"],
        _ => &["SCTP"],
    }
}

/// The types of monitor that a pool can have.
pub fn monitors_for(pool: &str) -> &'static [&'static str] {
    match transport(pool) {
        "tcp" => &["TCP", "HTTP", "HTTPS", "TLS-HELLO", "PING"],
        _ => &["TCP", "HTTP", "UDP-CONNECT", "SCTP"],
    }
}

impl Resource {
    /// Fills in the defaults that depend on another field, and drops the targets that a policy's action does not use.
    pub(super) fn apply_implied(&mut self) {
        let implied = match self.kind {
            _ if self.text("protocol") == "TERMINATED_HTTPS" || self.get("tls_enabled") == true => json!({
                "tls_ciphers": DEFAULT_CIPHERS,
                "tls_versions": ["TLSv1.2", "TLSv1.3"],
                "alpn_protocols": ["h2", "http/1.1", "http/1.0"],
            }),
            Kind::Monitor if self.text("type").starts_with("HTTP") => {
                json!({ "http_method": "GET", "url_path": "/", "expected_codes": "200" })
            }
            Kind::Policy => {
                let used: &[&str] = match self.text("action") {
                    "REDIRECT_TO_POOL" => &["redirect_pool_id", "rewrite", "request_headers"],
                    "REDIRECT_TO_POOLS" => &["redirect_pools", "rewrite", "request_headers"],
                    "REDIRECT" => &["redirect"],
                    "RESPOND" => &["respond"],
                    "REDIRECT_TO_URL" => &["redirect_url", "redirect_http_code"],
                    "REDIRECT_PREFIX" => &["redirect_prefix", "redirect_http_code"],
                    _ => &[],
                };
                for (field, value) in &mut self.settings {
                    let is_of_an_action = field.starts_with("redirect")
                        || ["respond", "rewrite", "request_headers"].contains(&field.as_str());
                    if is_of_an_action && !used.contains(&field.as_str()) {
                        *value = Value::Null;
                    }
                }
                json!({ "redirect_http_code": used.contains(&"redirect_http_code").then_some(302) })
            }
            _ => return,
        };
        for (field, value) in object(implied) {
            if self.get(&field).is_null() {
                self.settings.insert(field, value);
            }
        }
    }
}
