//! What the Gateway API's own suite does not ask of a Gateway.

use serde_json::{Value, json};

use crate::kubernetes::cluster::{Reference, key_of};
use crate::kubernetes::gateway::Evaluation;
use crate::kubernetes::sample::*;
use crate::kubernetes::{Kind, Wanted};
use crate::time::Timestamp;

fn http() -> Objects {
    gateway_with(json!([{ "name": "http", "port": 80, "protocol": "HTTP" }]))
}

fn to(backend: &str) -> Value {
    json!([{ "name": backend, "port": 80 }])
}

fn wanted(objects: &Objects) -> Wanted {
    load_balancers(objects, &subnets()).remove(0).0
}

/// The patch of the last object, which is a route.
fn route_patch(objects: &Objects) -> Option<Value> {
    let (cluster, (kind, json)) = (cluster_of(objects), objects.last().unwrap());
    let route: Reference = cluster.reference(*kind, &key_of(json)).unwrap();
    let patch = Evaluation::new(&cluster, &settings(), &[]).patch_of_class_or_route(&cluster, &route, Timestamp(0))?;
    Some(patch.body["status"].clone())
}

/// As `TYPE STATUS REASON: MESSAGE`.
fn route_conditions(objects: &Objects) -> Vec<String> {
    let show =
        |it: &Value| format!("{} {} {}: {}", it["type"], it["status"], it["reason"], it["message"]).replace('"', "");
    route_patch(objects).unwrap()["parents"][0]["conditions"].as_array().unwrap().iter().map(show).collect()
}

#[test]
fn a_rule_that_cannot_be_followed_fails_its_own_requests_and_says_why() {
    let guarded = json!({ "matches": [{ "path": { "value": "/admin" } }], "filters": [{ "type": "ExternalAuth" }], "backendRefs": to("a") });
    let mut objects = http();
    objects.push(route(
        Kind::HttpRoute,
        "shop/r",
        0,
        json!({ "rules": [{ "backendRefs": to("a"), "timeouts": {} }, guarded] }),
    ));
    let first = json!(wanted(&objects).listeners[0].policies[0]);
    assert_eq!((&first["rules"][0]["value"], &first["respond"]["status"]), (&json!("/admin"), &json!(500)));
    let expected = [
        "Accepted True Accepted: The 'timeouts' of rule 1 is not offered, and has no effect.",
        "ResolvedRefs True ResolvedRefs: ",
        "PartiallyInvalid True UnsupportedValue: Dropped Rule 2: The filter ExternalAuth is not offered.",
    ];
    assert_eq!(route_conditions(&objects), expected);
}

#[test]
fn a_route_that_does_not_fit_leaves_the_older_ones_served() {
    let large = |name, age| {
        let hostnames = Vec::from_iter((0..16).map(|number| format!("{number}.example")));
        route(
            Kind::HttpRoute,
            name,
            age,
            json!({ "hostnames": hostnames, "rules": vec![json!({ "backendRefs": to("a") }); 16] }),
        )
    };
    let mut objects = http();
    objects.extend([large("shop/old", 1), large("shop/new", 0)]);
    assert_eq!(wanted(&objects).listeners[0].policies.len(), 16 * 16 + 1);
    assert!(
        route_conditions(&objects)[0].starts_with("Accepted False NoResources: The Gateway has room for 436 matches")
    );
}

#[test]
fn many_changes_of_headers_do_not_fit_either() {
    let names = Vec::from_iter((0..16).map(|number| format!("n{number}")));
    let headers = Vec::from_iter(names.iter().map(|name| json!({ "name": name, "value": "v" })));
    let edits = json!({ "type": "RequestHeaderModifier", "requestHeaderModifier": { "set": headers, "add": headers, "remove": names } });
    let rules = vec![json!({ "filters": [edits], "backendRefs": to("a") }); 14];
    let mut objects = http();
    objects.push(route(Kind::HttpRoute, "shop/r", 0, json!({ "hostnames": names, "rules": rules })));
    assert!(route_conditions(&objects)[0].contains("room for 10000 changes of headers"));
}

#[test]
fn a_listener_without_its_certificate_keeps_its_hostname_from_other_routes() {
    let https = |name, host, secret| json!({ "name": name, "port": 443, "protocol": "HTTPS", "hostname": host, "tls": { "certificateRefs": [{ "name": secret }] } });
    let mut objects =
        gateway_with(json!([https("all", "*.example", "tls"), https("admin", "admin.example", "missing")]));
    objects.push(route(Kind::HttpRoute, "shop/r", 0, json!({ "rules": [{ "backendRefs": to("a") }] })));
    let first = json!(wanted(&objects).listeners[0].policies[0]);
    assert_eq!((&first["rules"][0]["value"], &first["respond"]["status"]), (&json!("admin.example"), &json!(404)));
}

#[test]
fn a_routes_status_keeps_other_controllers_entries_and_is_written_once() {
    let foreign =
        json!({ "parentRef": { "name": "theirs" }, "controllerName": "other.example/gateway", "conditions": [] });
    let mut objects = http();
    objects.push(route(Kind::HttpRoute, "shop/r", 0, json!({})));
    objects.last_mut().unwrap().1["status"] = json!({ "parents": [foreign] });
    let mut status = route_patch(&objects).unwrap();
    assert_eq!((&status["parents"][0], &status["parents"][1]["parentRef"]["name"]), (&foreign, &json!("edge")));
    status["parents"].as_array_mut().unwrap().reverse();
    objects.last_mut().unwrap().1["status"] = status;
    assert_eq!(route_patch(&objects), None);
}

#[test]
fn listeners_that_cannot_be_served_as_asked_open_no_port() {
    let https = |port: u16| json!({ "name": format!("s{port}"), "port": port, "protocol": "HTTPS", "tls": { "certificateRefs": [{ "name": "tls" }] } });
    let mut objects = gateway_with(json!([https(443), https(80), { "name": "http", "port": 80, "protocol": "HTTP" }]));
    let ports = |objects: &Objects| json!(Vec::from_iter(wanted(objects).listeners.iter().map(|it| it.port)));
    assert_eq!(ports(&objects), json!([443]));
    objects[1].1["spec"]["tls"] = json!({ "frontend": { "default": {} } });
    assert_eq!(ports(&objects), json!([80]), "clients' certificates would go unchecked");
}

#[test]
fn a_gateway_with_every_kind_of_route_matches_its_snapshot() {
    let mut objects = gateway_with(json!([
        { "name": "any", "port": 443, "protocol": "HTTPS", "tls": { "certificateRefs": [{ "name": "tls" }] } },
        { "name": "rpc", "port": 443, "protocol": "HTTPS", "hostname": "rpc.example", "tls": { "certificateRefs": [{ "name": "tls" }] } },
        { "name": "git", "port": 8443, "protocol": "TLS", "tls": { "mode": "Passthrough" } },
    ]));
    let rewrite = json!({ "type": "URLRewrite", "urlRewrite": { "path": { "replacePrefixMatch": "" } } });
    let split = json!([{ "name": "a", "port": 80, "weight": 9 }, { "name": "missing", "port": 80 }]);
    let rule = json!({ "matches": [{ "path": { "value": "/api/" }, "method": "GET" }], "filters": [rewrite], "backendRefs": split });
    let call = json!({ "matches": [{ "method": { "service": "shop.Cart" } }], "backendRefs": to("b") });
    objects.extend([
        route(Kind::HttpRoute, "shop/web", 0, json!({ "hostnames": ["*.shop.example"], "rules": [rule] })),
        route(
            Kind::GrpcRoute,
            "shop/rpc",
            0,
            json!({ "parentRefs": [{ "name": "edge", "sectionName": "rpc" }], "rules": [call] }),
        ),
        route(
            Kind::TlsRoute,
            "shop/git",
            0,
            json!({ "hostnames": ["git.example"], "rules": [{ "backendRefs": to("c") }] }),
        ),
    ]);
    super::assert_snapshot("kubernetes_gateway", &objects);
}
