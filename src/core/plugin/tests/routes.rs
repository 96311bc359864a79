//! The rules for what goes beyond Octavia's HTTP, and what the statuses make of it.

use serde_json::{Value, json};

use crate::model::*;
use crate::plugin::{Action, Serves, ServingStatus};
use crate::secrets::sample::certificate_with_key;
use crate::testing::*;
use crate::time::Timestamp;

fn for_everyone(policy: Value) -> Value {
    with(
        policy,
        json!({ "rules": [{ "type": "SOURCE_ADDRESS", "compare_type": "EQUAL_TO", "value": Condition::ANY_SOURCE }] }),
    )
}

/// With an empty pool, `spare`, beside the listener's own.
fn with_policies(listener: Value, policies: Value) -> Value {
    let protocol = if listener["protocol"] == "HTTPS" { "HTTPS" } else { "HTTP" };
    let spare = json!({ "name": "spare", "protocol": protocol, "lb_algorithm": "ROUND_ROBIN" });
    with(
        tree(with(listener, json!({ "l7policies": policies })), json!({ "protocol": protocol })),
        json!({ "pools": [spare] }),
    )
}

fn split(own: u32, spare: u32) -> Value {
    let pools =
        json!([{ "pool": { "name": "pool" }, "weight": own }, { "pool": { "name": "spare" }, "weight": spare }]);
    for_everyone(json!({ "action": "REDIRECT_TO_POOLS", "redirect_pools": pools }))
}

#[test]
fn what_could_not_work_is_refused_with_its_field() {
    let policy = |fields| with_policies(json!({}), json!([for_everyone(fields)]));
    let passed_through = |policy| with_policies(json!({ "protocol": "HTTPS" }), json!([policy]));
    let rule = |kind, comparison, value| json!({ "action": "REJECT", "rules": [{ "type": kind, "compare_type": comparison, "value": value }] });
    let with_rule = |policy: Value| with_policies(json!({}), json!([policy]));
    let listener = |fields| tree(fields, json!({}));
    let tls = |fields| {
        listener(with(
            json!({ "protocol": "TERMINATED_HTTPS", "certificates": [certificate_with_key(1).unwrap()] }),
            fields,
        ))
    };
    let cases = [
        (with_rule(split(0, 0)), "redirect_pools' must have a pool whose weight is not 0"),
        (policy(json!({ "action": "REDIRECT", "redirect": { "scheme": "http" } })), "without end"),
        (policy(json!({ "action": "REDIRECT", "redirect": { "status": 301 } })), "must have a 'scheme'"),
        (policy(json!({ "action": "RESPOND" })), "respond' is required"),
        (policy(json!({ "action": "RESPOND", "respond": { "status": 204, "body": "x" } })), "cannot be sent with"),
        (policy(json!({ "action": "REJECT", "rewrite": { "path": "/" } })), "rewrite' has no meaning"),
        (policy(json!({ "action": "REJECT", "response_headers": { "remove": ["Content-Length"] } })), "cannot change"),
        (with_rule(rule("HOST_NAME", "PATH_PREFIX", "/a")), "cannot be PATH_PREFIX"),
        (with_rule(rule("PATH", "PATH_PREFIX", "a")), "must start with '/'"),
        (with_rule(rule("SOURCE_ADDRESS", "EQUAL_TO", "lan.example")), "must be a CIDR"),
        (passed_through(rule("PATH", "EQUAL_TO", "/a")), "type' must be HOST_NAME or SOURCE_ADDRESS"),
        (passed_through(for_everyone(json!({ "action": "RESPOND", "respond": {} }))), "action' cannot be RESPOND"),
        (passed_through(with(split(1, 1), json!({ "rate_limit": 5 }))), "rate_limit' needs a listener that reads HTTP"),
        (listener(json!({ "protocol": "TCP", "compression": true })), "compression' needs a listener that reads HTTP"),
        (listener(json!({ "request_headers": { "set": { "A": "b\r\nC: d" } } })), "control characters"),
        (listener(json!({ "error_pages": { "503": { "body": "a".repeat(65_537) } } })), "at most 65536 bytes"),
        (tree(json!({}), json!({ "retry": { "attempts": 1, "statuses": [418] } })), "must be among"),
        (tree(json!({}), json!({ "h2c": true, "tls_enabled": true })), "h2c' is HTTP/2 without TLS"),
        (tls(json!({ "certificates": ["nonsense"] })), "certificates' has an item, at 0, that holds no certificate"),
        (tls(json!({ "tls_ciphers": "ECDHE-RSA-AES128-GCM-SHA256" })), "no cipher that works with TLSv1.2"),
        (tls(json!({ "tls_versions": ["TLSv1.1", "TLSv1.2"] })), "no cipher that works with TLSv1.1"),
    ];
    let mut rig = Rig::with_agent();
    for (tree, phrase) in cases {
        let tree = with(tree, json!({ "vip_subnet_id": rig.subnet }));
        let refusal = rig.run::<LoadBalancer>(Action::CreateLoadBalancer(request(tree))).unwrap_err().to_string();
        assert!(refusal.contains(phrase), "{refusal}");
    }
}

#[test]
fn a_status_goes_by_where_requests_can_end_up() {
    let respond = |status: u16| for_everyone(json!({ "action": "RESPOND", "respond": { "status": status } }));
    let cases = [
        (json!([respond(503)]), ServingStatus::NotServing, "refuses every client, by the l7 policy at position 1"),
        (json!([respond(200), split(1, 1)]), ServingStatus::Serving, "takes every request, so those after it get none"),
        (json!([split(1, 0)]), ServingStatus::Serving, "'spare' gets no clients"),
        (json!([split(9, 1)]), ServingStatus::Partial, "'spare' has no members"),
        (json!([{ "action": "REJECT" }]), ServingStatus::Serving, "so it matches no request"),
    ];
    for (policies, status, phrase) in cases {
        let mut rig = Rig::with_agent();
        let id = rig.load_balancer(with_policies(json!({}), policies));
        rig.apply_all();
        let (snapshot, it) = (rig.plugin.snapshot(), rig.records().get(id).unwrap());
        let remarks = snapshot.explain(it, Timestamp(0));
        let has_a_problem = remarks.iter().any(|remark| remark.severity == crate::plugin::Severity::Problem);
        assert!(remarks.iter().any(|remark| remark.text.contains(phrase)), "{phrase}: {remarks:?}");
        assert_eq!(
            (it.serving(snapshot, Timestamp(0)).status, has_a_problem),
            (status, status.is_problem()),
            "{phrase}"
        );
    }
}

#[test]
fn only_a_load_balancer_that_uses_an_addition_needs_a_new_agent() {
    let protocol = |tree| order_for(tree).spec.as_ref().unwrap().protocol();
    let on_host =
        json!([{ "action": "REJECT", "rules": [{ "type": "HOST_NAME", "compare_type": "EQUAL_TO", "value": "a" }] }]);
    let from_pem = json!({ "protocol": "TERMINATED_HTTPS", "certificates": [certificate_with_key(1).unwrap()] });
    assert_eq!(protocol(with_policies(from_pem, on_host.clone())), ProtocolVersion::V1);
    for tree in [
        with_policies(json!({ "protocol": "HTTPS" }), on_host),
        with_policies(json!({}), json!([for_everyone(json!({ "action": "REJECT" }))])),
        tree(json!({ "compression": true }), json!({})),
        tree(json!({ "timeout_tunnel": 5 }), json!({})),
        tree(json!({}), json!({ "h2c": true })),
        tree(json!({}), json!({ "retry": { "attempts": 1 } })),
    ] {
        assert_eq!(protocol(tree.clone()), ProtocolVersion::V3, "{tree}");
    }
}
