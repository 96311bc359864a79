//! Values for the fields that most runs leave alone. `coverage.rs` fails for a field that is missing here.

use serde_json::{Value, json};

use super::{Workload, member_address};
use crate::io::sim::model::{Kind, Settings, monitors_for, object, pools_for, reads_http, transport};
use crate::io::sim::request::KEY;
use crate::io::sim::site::FAR_RANGE;

impl Workload<'_> {
    /// Gives a new resource any protocol or type, and some other settings.
    pub(super) fn vary_new(&mut self, kind: Kind, body: &mut Settings) {
        let fixed = match kind {
            Kind::Listener if self.protocol == "TCP" => {
                self.protocol = self.spoken(&["TCP", "TCP", "HTTPS", "SCTP"]);
                json!({ "protocol": self.protocol })
            }
            Kind::Pool if self.among([true, false]) => json!({ "protocol": self.one_of(pools_for(self.protocol)) }),
            Kind::Member if body["subnet_id"] == json!(self.fixtures.far_subnet) => {
                json!({ "address": FAR_RANGE.hosts().nth(self.among([50, 51])) })
            }
            Kind::Member => json!({ "protocol_port": self.among([8000, 8001]) }),
            Kind::Monitor => json!({ "type": self.spoken(monitors_for(self.protocol)) }),
            _ => Value::Null,
        };
        body.extend(object(fixed));
        for _ in 0..self.among([0, 1, 3]) {
            let settings = self.any_settings(kind, body);
            body.extend(object(settings));
        }
    }

    /// One of the protocols, that clients and members speak.
    fn spoken(&mut self, protocols: &[&'static str]) -> &'static str {
        let mut protocols = protocols.to_vec();
        protocols.retain(|protocol| *protocol != "SCTP" || !self.fixtures.has_real_peers);
        self.one_of(&protocols)
    }

    /// A few fields that are valid together, whatever else has been set on a resource that was made with `fixed`.
    pub(super) fn any_settings(&mut self, kind: Kind, fixed: &Settings) -> Value {
        let text = |field: &str| fixed.get(field).and_then(Value::as_str).unwrap_or_default();
        let mut options = match kind {
            Kind::LoadBalancer => Vec::new(),
            Kind::Listener => self.listener_settings(text("protocol")),
            Kind::Pool => self.pool_settings(text("protocol")),
            Kind::Member => vec![json!({
                "monitor_address": self.among([None, Some(member_address(7))]),
                "monitor_port": self.among([None, Some(9000)]),
            })],
            Kind::Monitor => self.monitor_settings(text("type")),
            Kind::Policy => vec![self.policy_action(), self.policy_action()],
            Kind::Rule => vec![self.rule_condition(), self.rule_condition()],
            Kind::Catalog(_) => return json!({}),
        };
        let mut labels = json!({ "tags": [self.among(["old", "new"])] });
        if kind.defaults().contains_key("description") {
            labels["description"] = json!(self.among([None, Some("for the shop")]));
        }
        options.push(labels);
        self.one_of(&options)
    }

    fn listener_settings(&mut self, protocol: &str) -> Vec<Value> {
        let ranges = [&["198.51.100.0/24"][..], &["203.0.113.0/24"], &["198.51.100.0/24", "203.0.113.0/24"]];
        let mut options = vec![
            json!({ "allowed_cidrs": self.among([None, Some(ranges[0]), Some(ranges[1]), Some(ranges[2])]) }),
            json!({
                "rate_limit": self.among([None, Some(500)]),
                "timeout_client_data": self.among([None, Some(11_000)]),
                "timeout_member_connect": self.among([None, Some(12_000)]),
                "timeout_member_data": self.among([None, Some(13_000)]),
                "timeout_tcp_inspect": self.among([None, Some(14)]),
            }),
        ];
        if transport(protocol) == "tcp" {
            options.push(json!({ "access_log": self.among([true, false]) }));
        }
        if reads_http(protocol) {
            options.push(json!({ "insert_headers": { self.among(["X-Forwarded-For", "X-Forwarded-Port"]): "true" } }));
        }
        if protocol == "TERMINATED_HTTPS" {
            let secret = &self.fixtures.certificate;
            let (authority, revocations) = self.trust();
            let mode = if authority.is_null() { "NONE" } else { self.among(["OPTIONAL", "MANDATORY"]) };
            let max_age = self.among([None, Some(600), Some(3600)]);
            options.push(self.handshake());
            options.push(json!({
                "sni_container_refs": Vec::from_iter(self.among([None, Some(secret)])),
                "client_authentication": mode,
                "client_ca_tls_container_ref": authority,
                "client_crl_container_ref": revocations,
            }));
            options.push(json!({
                "hsts_max_age": max_age,
                "hsts_include_subdomains": max_age.is_some() && self.among([true, false]),
                "hsts_preload": max_age.is_some() && self.among([true, false]),
            }));
        }
        options
    }

    fn pool_settings(&mut self, protocol: &str) -> Vec<Value> {
        let persistence = |kind: &str, cookie: Option<&str>, timeout: Option<u32>, mask: Option<&str>| {
            let persistence = json!({
                "type": kind, "cookie_name": cookie, "persistence_timeout": timeout, "persistence_granularity": mask,
            });
            json!({ "session_persistence": persistence })
        };
        let mut options = vec![json!({
            "lb_algorithm": self.among(["ROUND_ROBIN", "SOURCE_IP_PORT"]),
            "drain_timeout": self.among([None, Some(3)]),
            "session_persistence": null,
        })];
        if transport(protocol) != "tcp" {
            options.push(persistence(
                "SOURCE_IP",
                None,
                self.among([None, Some(90)]),
                self.among([None, Some("255.0.0.0")]),
            ));
            return options;
        }
        let kind = self.among(["SOURCE_IP", "HTTP_COOKIE", "APP_COOKIE"]);
        options.push(persistence(kind, (kind == "APP_COOKIE").then_some("basket"), None, None));
        options.push(json!({ "slow_start": self.among([None, Some(20)]) }));
        let mut tls = object(self.handshake());
        let (authority, revocations) = self.trust();
        tls.extend(object(json!({
            "tls_enabled": true,
            "tls_container_ref": self.among([None, Some(&self.fixtures.certificate)]),
            "ca_tls_container_ref": authority,
            "crl_container_ref": revocations,
        })));
        if self.among([true, false, false]) {
            for value in tls.values_mut() {
                *value = Value::Null;
            }
        }
        options.push(tls.into());
        options
    }

    fn handshake(&mut self) -> Value {
        json!({
            "tls_ciphers": self.among([None, Some("ECDHE-ECDSA-AES128-GCM-SHA256")]),
            "tls_versions": self.among([None, Some(["TLSv1.2"])]),
            "alpn_protocols": self.among([None, Some(["http/1.1"])]),
        })
    }

    /// An authority and a revocation list, which needs one.
    fn trust(&mut self) -> (Value, Value) {
        let count = if self.fixtures.has_real_peers { 0 } else { self.among([0, 1, 2]) };
        let secret = &self.fixtures.certificate;
        (json!((count >= 1).then_some(secret)), json!((count >= 2).then_some(secret)))
    }

    fn monitor_settings(&mut self, kind: &str) -> Vec<Value> {
        let mut options = vec![json!({
            "timeout": self.among([1, 2]),
            "max_retries": self.among([1, 2]),
            "max_retries_down": self.among([None, Some(1), Some(2)]),
        })];
        if kind.starts_with("HTTP") {
            let (version, domain) = self.among([(None, None), (Some(1.0), None), (Some(1.1), Some("shop.example"))]);
            options.push(json!({
                "http_method": self.among([None, Some("HEAD")]),
                "url_path": self.among([None, Some("/health")]),
                "expected_codes": self.among([None, Some("200-204")]),
                "http_version": version,
                "domain_name": domain,
            }));
        }
        options
    }

    fn policy_action(&mut self) -> Value {
        let (url, code) = (self.among(["https://a.example", "https://b.example"]), self.among([None, Some(301)]));
        self.one_of(&[
            json!({ "action": "REJECT" }),
            json!({ "action": "REDIRECT_TO_URL", "redirect_url": url, "redirect_http_code": code }),
            json!({ "action": "REDIRECT_PREFIX", "redirect_prefix": url, "redirect_http_code": code }),
        ])
    }

    fn rule_condition(&mut self) -> Value {
        let kind = self.among(["HOST_NAME", "PATH", "FILE_TYPE", "HEADER", "COOKIE"]);
        let comparison = match kind {
            "FILE_TYPE" => self.among(["EQUAL_TO", "REGEX"]),
            _ => self.among(["EQUAL_TO", "STARTS_WITH", "ENDS_WITH", "CONTAINS", "REGEX"]),
        };
        let key = ["HEADER", "COOKIE"].contains(&kind).then(|| self.among([KEY, KEY, "absent"]));
        json!({ "type": kind, "compare_type": comparison, "key": key })
    }
}
