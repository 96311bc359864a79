use super::*;

fn rule(kind: &str, comparison: &str, value: &str) -> Value {
    json!({ "type": kind, "compare_type": comparison, "value": value })
}

/// A listener with these policies, and the pools `pool` and `other`.
fn site(listener: Value, pool: Value, policies: Value) -> ProxySpec {
    let mut tree = tree(with(listener, json!({ "l7policies": policies })), pool);
    let mut other = tree["listeners"][0]["default_pool"].clone();
    other["name"] = "other".into();
    tree["pools"] = json!([other]);
    spec(tree)
}

fn split(first: u32, second: u32) -> Value {
    let pools =
        json!([{ "pool": { "name": "pool" }, "weight": first }, { "pool": { "name": "other" }, "weight": second }]);
    json!({ "action": "REDIRECT_TO_POOLS", "redirect_pools": pools, "rules": [rule("HOST_NAME", "ENDS_WITH", ".shop.example")] })
}

#[test]
fn routes_and_the_settings_of_http_match_their_snapshots() {
    let edits = json!({ "set": { "X-Env": "100% it's" }, "add": { "Via": "lb" }, "remove": ["X-Debug"] });
    let under = |prefix| json!([rule("PATH", "PATH_PREFIX", prefix)]);
    let query = with(rule("QUERY", "EQUAL_TO", "2"), json!({ "key": "v" }));
    let policies = json!([
        with(split(95, 5), json!({ "rate_limit": 10, "request_headers": edits, "response_headers": edits })),
        { "action": "REDIRECT_TO_POOL", "redirect_pool": { "name": "other" }, "rewrite": { "host": "api.internal", "path_prefix": "/" }, "rules": under("/api/") },
        { "action": "REDIRECT", "redirect": { "scheme": "https", "path_prefix": "/new", "status": 308 }, "rules": under("/api/old") },
        { "action": "RESPOND", "respond": { "body": "pong" }, "rules": [rule("HOST_NAME", "EQUAL_TO", "A.example"), rule("PATH", "EQUAL_TO", "/ping")] },
        { "action": "REJECT", "rules": [rule("METHOD", "EQUAL_TO", "PUT,POST"), query, rule("SOURCE_ADDRESS", "EQUAL_TO", "192.0.2.0/24"), under("/a")[0]] },
        { "action": "RESPOND", "respond": { "status": 204 }, "rules": [rule("SOURCE_ADDRESS", "EQUAL_TO", "0.0.0.0/0,::/0")] },
    ]);
    let listener = json!({
        "request_headers": edits, "response_headers": edits, "forwarded_for": "APPEND", "compression": true,
        "error_pages": { "503": { "body": "sorry" } }, "max_header_size": 32_768, "timeout_tunnel": 600_000,
    });
    let pool =
        with(monitored("HTTP", json!({})), json!({ "retry": { "attempts": 2, "statuses": [502, 503] }, "h2c": true }));
    let by_name = json!([split(1, 1), { "action": "REJECT", "rules": [rule("HOST_NAME", "CONTAINS", "test")] }]);
    let mut acme = tree(json!({}), json!({}));
    let https = json!({ "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "acme": ["a.example", "b.example"] });
    acme["listeners"].as_array_mut().unwrap().push(https);
    let member = |port: u16| json!({ "address": "192.0.2.9", "protocol_port": port });
    let with_a_backup = |kind: &str| {
        let members = json!([member(1), with(member(2), json!({ "backup": true }))]);
        spec(tree(json!({}), json!({ "session_persistence": { "type": kind }, "members": members })))
    };
    let cases = [
        ("source_ip_with_a_backup", with_a_backup("SOURCE_IP")),
        ("http_cookie_with_a_backup", with_a_backup("HTTP_COOKIE")),
        ("acme", spec(acme)),
        ("routes", site(json!({}), json!({}), policies)),
        ("http_settings", spec(tree(listener, pool))),
        ("routes_by_sni", site(json!({ "protocol": "HTTPS" }), json!({ "protocol": "HTTPS" }), by_name)),
    ];
    for (name, spec) in cases {
        assert_snapshot(&format!("haproxy_{name}"), &haproxy::render(&spec).unwrap().with_its_maps());
    }
}

#[test]
fn only_new_weights_change_a_policy_without_a_reload() {
    let with_policy = |policy: Value| site(json!({}), json!({}), json!([policy]));
    let before = with_policy(split(95, 5));
    let changes = runtime_changes(&before, &with_policy(split(0, 7))).unwrap();
    let [update] = &changes.weights[..] else { panic!("{changes:?}") };
    assert!(update.line().ends_with("-actions.map 1:weights 0/7"), "{}", update.line());
    let other_host = json!({ "rules": [rule("HOST_NAME", "ENDS_WITH", ".other.example")] });
    assert_eq!(runtime_changes(&before, &with_policy(with(split(95, 5), other_host))), None);
    let limited = |limit: u32| with_policy(with(split(95, 5), json!({ "rate_limit": limit })));
    assert_eq!(runtime_changes(&limited(1), &limited(2)), None);
}

#[test]
fn policies_on_hosts_and_paths_add_no_rule_to_a_frontend() {
    let frontend_lines = |count: usize| {
        let policy = |number| {
            let rules = [
                rule("HOST_NAME", "EQUAL_TO", &format!("h{number}.example")),
                rule("PATH", "PATH_PREFIX", &format!("/p{number}")),
            ];
            let own = json!({ "set": { "X-Route": format!("r{number}") } });
            with(split(1, 1), json!({ "rules": rules, "rewrite": { "path_prefix": "/" }, "request_headers": own }))
        };
        haproxy::render(&site(json!({}), json!({}), (0..count).map(policy).collect())).unwrap().text.lines().count()
    };
    assert_eq!(frontend_lines(500), frontend_lines(1));
}
