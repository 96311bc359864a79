//! Calls that use what goes beyond Octavia's HTTP. Agents of the first protocol cannot run these.

use lbaasd_core::model::{PemText, SecretBytes};
use lbaasd_core::secrets::sample::certificate_with_key;
use serde_json::{Value, json};

use super::calls::{Call, post};
use super::{Intent, Target, Workload};
use crate::io::sim::model::{Edit, Kind, Name, object, reads_http, transport};
use crate::io::sim::request::{CLIENTS, KEY};

impl<'a> Workload<'a> {
    pub(super) fn create_route(&mut self) -> Option<Call> {
        let takes_policies = |(_, it): &Target| reads_http(it.text("protocol")) || it.text("protocol") == "HTTPS";
        let listeners = Vec::from_iter(self.audit.of_kind(Kind::Listener).filter(takes_policies));
        let (listener, shown) = *listeners.get(self.pick % listeners.len().max(1))?;
        self.protocol = shown.text("protocol");
        let (policy, mut body, _) = self.new_resource(Kind::Policy, Some(listener));
        let (rule, ..) = self.new_resource(Kind::Rule, Some(&policy));
        let mut modelled = body.clone();
        let (sent, known) = self.route_action(&shown.root);
        for (all, more) in [(&mut body, sent), (&mut modelled, known)] {
            all.as_object_mut()?.extend(object(more));
        }
        let condition = self.route_condition(&rule);
        body["listener_id"] = json!(shown.id);
        body["rules"] = json!([condition]);
        let edits = vec![
            Edit::Add {
                name: policy.clone(),
                kind: Kind::Policy,
                parent: Some(listener.clone()),
                settings: object(modelled),
            },
            Edit::Add { name: rule, kind: Kind::Rule, parent: Some(policy), settings: object(condition) },
        ];
        Some(post(Kind::Policy, "", body, edits, self.root_id(shown)))
    }

    /// Mostly only new weights, which a running haproxy takes.
    pub(super) fn change_route(&mut self) -> Option<Call> {
        let split = self.audit.of_kind(Kind::Policy).find(|(_, policy)| policy.view["redirect_pools"].is_array());
        let (target, sent, modelled) = match split.filter(|_| self.among([true, true, false])) {
            Some(target) => {
                let (sent, modelled) = self.weighted_pools(target.1.target_pools());
                (
                    target,
                    json!({ "redirect_pools": sent, "action": "REDIRECT_TO_POOLS" }),
                    json!({ "redirect_pools": modelled, "action": "REDIRECT_TO_POOLS" }),
                )
            }
            None => {
                let Some(target) = self.choose(|kind| kind == Kind::Policy) else {
                    return self.try_call(Intent::CreateRoute);
                };
                self.protocol = self.audit.shown[target.1.parent.as_ref()?].text("protocol");
                let (sent, modelled) = self.route_action(&target.1.root);
                (target, sent, modelled)
            }
        };
        Some(Call { edits: vec![Edit::Set(target.0.clone(), object(modelled))], ..self.update(target, sent) })
    }

    pub(super) fn change_http_settings(&mut self) -> Option<Call> {
        let target @ (name, shown) = self.choose(|kind| matches!(kind, Kind::Listener | Kind::Pool))?;
        let protocol = shown.text("protocol");
        let changes = match shown.kind {
            _ if transport(protocol) != "tcp" => json!({}),
            Kind::Listener if protocol == "TERMINATED_HTTPS" && self.among([true, false]) => {
                let pem = certificate_with_key(self.among([1, 2, 3])).ok()?;
                let reference = PemText(SecretBytes::new(pem.clone())).reference();
                let modelled = json!({ "default_tls_container_ref": reference, "sni_container_refs": [] });
                let edits = vec![Edit::Set(name.clone(), object(modelled))];
                return Some(Call { edits, ..self.update(target, json!({ "certificates": [pem] })) });
            }
            Kind::Listener if reads_http(protocol) => json!({
                "request_headers": self.header_edits(),
                "response_headers": self.header_edits(),
                "forwarded_for": self.among([None, Some("REPLACE"), Some("APPEND")]),
                "error_pages": self.among([true, false]).then(|| json!({ "503": { "body": "sorry", "content_type": "text/html" } })),
                "compression": self.among([true, false]),
                "max_header_size": self.among([None, Some(32_768)]),
            }),
            Kind::Listener => json!({ "timeout_tunnel": self.among([None, Some(600_000)]) }),
            _ if protocol == "HTTP" => json!({
                "retry": self.among([true, false]).then(|| json!({ "attempts": 2, "statuses": [503] })),
                "h2c": self.among([true, false]),
            }),
            _ => json!({ "retry": self.among([true, false]).then(|| json!({ "attempts": 1 })) }),
        };
        Some(self.update(target, changes))
    }

    /// An action with its settings, for the API and for the model.
    fn route_action(&mut self, load_balancer: &Name) -> (Value, Value) {
        let pools =
            Vec::from_iter(self.parts_of(load_balancer, Kind::Pool).into_iter().map(|(_, pool)| pool.id.as_str()));
        let is_http = reads_http(self.protocol);
        let mut action = match self.among(["pools", "pools", "pools", "redirect", "respond"]) {
            "pools" if !pools.is_empty() => json!({ "action": "REDIRECT_TO_POOLS" }),
            _ if !is_http => json!({ "action": "REJECT" }),
            "redirect" => {
                json!({ "action": "REDIRECT", "redirect": { "host": self.among(["a.example", "b.example"]) } })
            }
            _ => json!({ "action": "RESPOND", "respond": { "status": self.among([200, 503]), "body": "fixed" } }),
        };
        let is_split = action["action"] == "REDIRECT_TO_POOLS";
        if is_http {
            action["response_headers"] = self.header_edits();
            action["rate_limit"] = json!(self.among([None, Some(500)]));
        }
        if is_http && is_split {
            action["request_headers"] = self.header_edits();
            action["rewrite"] =
                json!(self.among([None, Some("/"), Some("/v2")]).map(|it| json!({ "path_prefix": it })));
        }
        let mut modelled = action.clone();
        if is_split {
            (action["redirect_pools"], modelled["redirect_pools"]) = self.weighted_pools(pools.into_iter().take(2));
        }
        (action, modelled)
    }

    /// By their ids, and by their names. The first always has a weight.
    fn weighted_pools<'id>(&mut self, ids: impl Iterator<Item = &'id str>) -> (Value, Value) {
        let mut sent = Vec::new();
        let mut modelled = Vec::new();
        for id in ids {
            let weight = self.among([0, 1, 5]) + u32::from(sent.is_empty());
            sent.push(json!({ "pool_id": id, "weight": weight }));
            modelled.push(json!({ "pool_id": self.audit.name_of(id).map_or(id, String::as_str), "weight": weight }));
        }
        (sent.into(), modelled.into())
    }

    fn route_condition(&mut self, name: &str) -> Value {
        let mark = format!("2001:db8::{}/128", name.trim_start_matches("rule-"));
        let rule = |kind, comparison, key: Option<&str>, value: String| json!({ "type": kind, "compare_type": comparison, "key": key, "value": value });
        let mut options = vec![
            rule("HOST_NAME", "EQUAL_TO", None, name.into()),
            rule("SOURCE_ADDRESS", "EQUAL_TO", None, format!("{}/32,{mark}", CLIENTS[1])),
            rule("SOURCE_ADDRESS", "EQUAL_TO", None, format!("0.0.0.0/0,::/0,{mark}")),
        ];
        if reads_http(self.protocol) {
            options.extend([
                rule("PATH", "PATH_PREFIX", None, format!("/{name}")),
                rule("QUERY", "EQUAL_TO", Some(KEY), name.into()),
                rule("METHOD", "EQUAL_TO", None, format!("{},{name}", self.among(["GET", "POST"]))),
            ]);
        }
        self.one_of(&options)
    }

    fn header_edits(&mut self) -> Value {
        self.one_of(&[
            Value::Null,
            json!({ "set": { "X-Env": "prod" } }),
            json!({ "remove": ["X-Debug"], "add": { "Via": "lb" } }),
        ])
    }
}
