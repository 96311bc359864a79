use serde_json::{Value, json};

mod forwarding;
mod http;
mod lingering;
mod networking;
mod sizes;

use std::collections::BTreeSet;

use super::haproxy::*;
use super::keepalived::Priority;
use super::nftables::*;
use super::ovs::*;
use super::*;
use crate::model::{FlavorTerms, Id, ProcessKey, Secret, Terms};
use crate::plugin::Action;
use crate::protocol::ProxySpec;
use crate::protocol::{Health, Measurement};
use crate::secrets::sample::certificate_with_key;
use crate::testing::{Rig, fields, order_for, pair_order, request, tree, with};

fn spec(tree: Value) -> ProxySpec {
    order_for(tree).spec.clone().unwrap().proxy
}

fn monitored(kind: &str, more: Value) -> Value {
    json!({ "healthmonitor": with(json!({ "type": kind, "delay": 5, "timeout": 2, "max_retries": 2 }), more) })
}

/// `tests/snapshots.rs` has real haproxy check each of these.
#[test]
fn configurations_match_their_snapshots() {
    let persistence = |settings| tree(json!({}), json!({ "session_persistence": settings }));
    let mut shared = tree(json!({}), json!({ "session_persistence": { "type": "SOURCE_IP" } }));
    let by_name = |port, more| {
        with(json!({ "protocol": "TCP", "protocol_port": port, "default_pool": { "name": "pool" } }), more)
    };
    shared["listeners"]
        .as_array_mut()
        .unwrap()
        .extend([by_name(81, json!({})), by_name(82, json!({ "timeout_member_data": 900 }))]);
    let options = json!({
        "connection_limit": 500, "timeout_client_data": 2_073_600_000, "timeout_tcp_inspect": 100, "allowed_cidrs": ["192.0.2.0/24"],
        "insert_headers": { "X-Forwarded-For": "true", "X-Forwarded-Port": "true", "X-Forwarded-Proto": "true" },
    });
    let members = json!({ "members": [{ "address": "192.0.2.1", "protocol_port": 80, "backup": true, "monitor_address": "2001:db8::9" }] });
    let http_1_1 = json!({ "http_method": "HEAD", "url_path": "/it's#$x%20", "expected_codes": "200, 204", "http_version": 1.1, "domain_name": "app.example" });
    let cases = [
        ("http", tree(json!({}), json!({}))),
        ("no_pool", tree(json!({ "default_pool": null }), json!({}))),
        ("listener_options", tree(options, json!({}))),
        (
            "tcp_least_connections",
            tree(json!({ "protocol": "TCP" }), json!({ "protocol": "TCP", "lb_algorithm": "LEAST_CONNECTIONS" })),
        ),
        (
            "https_passthrough_source_ip",
            tree(json!({ "protocol": "HTTPS" }), json!({ "protocol": "HTTPS", "lb_algorithm": "SOURCE_IP" })),
        ),
        ("shared_pool", shared),
        ("http_cookie", persistence(json!({ "type": "HTTP_COOKIE" }))),
        ("app_cookie", persistence(json!({ "type": "APP_COOKIE", "cookie_name": "it's#$x" }))),
        ("tcp_monitor", tree(json!({}), with(monitored("TCP", json!({})), members))),
        ("http_monitor", tree(json!({}), monitored("HTTP", http_1_1))),
        ("https_monitor", tree(json!({}), monitored("HTTPS", json!({ "expected_codes": "200-204" })))),
    ];
    let mut specs: Vec<_> = cases.into_iter().map(|(name, tree)| (name, spec(tree))).collect();
    specs.push((
        "dual_stack",
        ProxySpec { vips: vec!["10.77.0.80".parse().unwrap(), "fd77::80".parse().unwrap()], ..specs[0].1.clone() },
    ));
    for (name, spec) in specs {
        assert_snapshot(&format!("haproxy_{name}"), &haproxy::render(&spec).unwrap().text);
    }
}

pub(crate) fn assert_snapshot(name: &str, text: &str) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../snapshots");
    insta::with_settings!({ snapshot_path => folder, prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

#[test]
fn other_protocols_and_additions_match_their_snapshots() {
    let check = |kind| monitored(kind, json!({}));
    let cases = [
        ("proxy", tree(json!({}), with(check("HTTP"), json!({ "protocol": "PROXY" })))),
        (
            "proxy_v2_tls_hello",
            tree(json!({ "protocol": "TCP" }), with(check("TLS-HELLO"), json!({ "protocol": "PROXYV2" }))),
        ),
        ("prometheus", tree(json!({ "protocol": "PROMETHEUS", "default_pool": null }), json!({}))),
        ("source_ip_port_ping", tree(json!({}), with(check("PING"), json!({ "lb_algorithm": "SOURCE_IP_PORT" })))),
        ("request_rate_slow_start", tree(json!({ "rate_limit": 50 }), json!({ "slow_start": 30 }))),
        ("access_log", tree(json!({ "access_log": true }), json!({}))),
        ("access_log_tcp", tree(json!({ "protocol": "TCP", "access_log": true }), json!({ "protocol": "TCP" }))),
        ("connection_rate", tree(json!({ "protocol": "TCP", "rate_limit": 50 }), json!({ "protocol": "TCP" }))),
    ];
    for (name, tree) in cases {
        assert_snapshot(&format!("haproxy_{name}"), &haproxy::render(&spec(tree)).unwrap().text);
    }
    let size =
        FlavorTerms::read(&mut fields(json!({ "threads": 2, "max_connections": 900, "memory_mb": 256 }))).unwrap().size;
    assert_snapshot(
        "haproxy_flavor",
        &haproxy::render(&ProxySpec { size, ..spec(tree(json!({}), json!({}))) }).unwrap().text,
    );
}

#[test]
fn l7_policies_match_their_snapshot() {
    let rule = |kind, comparison, key: &str, value| json!({ "type": kind, "compare_type": comparison, "key": key, "value": value });
    let policies = json!([
        { "action": "REDIRECT_TO_POOL", "redirect_pool": { "name": "pool" }, "rules": [rule("HOST_NAME", "EQUAL_TO", "", "app.example")] },
        { "action": "REJECT", "rules": [with(rule("PATH", "STARTS_WITH", "", "/it's"), json!({ "invert": true })), rule("FILE_TYPE", "REGEX", "", "jpe?g")] },
        { "action": "REDIRECT_TO_URL", "redirect_url": "https://x.example/a%20b", "rules": [rule("HEADER", "CONTAINS", "X-A", "\"a b\"")] },
        { "action": "REDIRECT_PREFIX", "redirect_prefix": "https://y.example", "redirect_http_code": 308, "rules": [rule("COOKIE", "ENDS_WITH", "c", "$#")] },
        { "action": "REJECT", "rules": [rule("FILE_TYPE", "EQUAL_TO", "", "exe")] },
        { "action": "REJECT", "rules": [
            rule("SSL_CONN_HAS_CERT", "EQUAL_TO", "", "True"), rule("SSL_VERIFY_RESULT", "EQUAL_TO", "", "0"), rule("SSL_DN_FIELD", "REGEX", "CN", "^a"),
        ] },
    ]);
    assert_snapshot(
        "haproxy_l7",
        &haproxy::render(&spec(tree(json!({ "l7policies": policies }), json!({})))).unwrap().with_its_maps(),
    );
}

#[test]
fn tls_at_both_ends_matches_its_snapshot_and_its_order_carries_the_secrets_unprintably() {
    let mut rig = Rig::with_agent();
    let [first, second] = [1, 2].map(|number| {
        let secret = json!({ "payload": certificate_with_key(number).unwrap(), "payload_content_type": "text/plain" });
        rig.run::<Secret>(Action::CreateSecret(request(secret))).unwrap()
    });
    let listener = json!({
        "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": first, "sni_container_refs": [second],
        "client_authentication": "MANDATORY", "client_ca_tls_container_ref": first, "hsts_max_age": 60, "hsts_preload": true,
        "insert_headers": { "X-SSL-Client-DN": "true", "X-Forwarded-Proto": "true" },
    });
    let pool = json!({ "tls_enabled": true, "tls_container_ref": second, "ca_tls_container_ref": first, "alpn_protocols": ["h2"], "tls_versions": ["TLSv1.3"] });
    rig.load_balancer(with(
        json!({ "vip_address": "10.77.0.80" }),
        tree(listener, with(monitored("HTTPS", json!({})), pool)),
    ));

    let order = rig.last_order();
    let mut spec = order.spec.clone().unwrap().proxy;
    assert!(haproxy::render(&spec).unwrap().secrets().all(|digest| order.secrets.contains_key(digest)));
    assert!(!format!("{order:?}").contains("PRIVATE"));
    // Whether a revocation list is valid is for the end-to-end tests. Here only its line matters.
    for trust in
        spec.listeners.values_mut().flat_map(|listener| &mut listener.options.tls).map(|tls| &mut tls.client_trust)
    {
        trust.revocations.clone_from(&trust.authority);
    }
    assert_snapshot("haproxy_tls", &haproxy::render(&spec).unwrap().text);
}

/// `tests/snapshots.rs` has real nftables load each of these.
#[test]
fn rules_match_their_snapshots() {
    let datagrams = |protocol, listener, pool| {
        spec(tree(with(json!({ "protocol": protocol }), listener), with(json!({ "protocol": protocol }), pool)))
    };
    let limits = json!({ "allowed_cidrs": ["192.0.2.0/24"], "connection_limit": 100, "rate_limit": 5 });
    let persistence =
        json!({ "type": "SOURCE_IP", "persistence_timeout": 30, "persistence_granularity": "255.255.255.0" });
    let mut dual_stack =
        datagrams("UDP", limits, json!({ "session_persistence": persistence, "lb_algorithm": "SOURCE_IP" }));
    dual_stack.vips.push("fd77::80".parse().unwrap());
    let mut all_down = datagrams("UDP", json!({}), monitored("UDP-CONNECT", json!({})));
    all_down.down = all_down.pools.values().flat_map(|pool| pool.members.keys().copied()).collect();
    let cases = [
        ("udp", datagrams("UDP", json!({}), json!({}))),
        ("udp_dual_stack_limits_persistence", dual_stack),
        ("udp_all_down", all_down),
        ("sctp_source_ip_port", datagrams("SCTP", json!({}), json!({ "lb_algorithm": "SOURCE_IP_PORT" }))),
    ];
    for (name, spec) in cases {
        assert_snapshot(&format!("nftables_{name}"), &nftables::forwarding(&spec, &[]).unwrap().unwrap().text);
    }
}

/// `tests/snapshots.rs` has the real programs check these too.
#[test]
fn a_pair_and_a_fence_match_their_snapshots() {
    let sticky = json!({ "session_persistence": { "type": "SOURCE_IP" } });
    let mut spec = pair_order(tree(json!({}), sticky)).spec.clone().unwrap();
    assert_snapshot("haproxy_pair", &haproxy::render(&spec.proxy).unwrap().text);
    assert_snapshot("keepalived_pair", &keepalived::render(&spec, Priority::default()).unwrap().unwrap().text);
    spec.proxy.vips.push("fd77::80".parse().unwrap());
    assert_snapshot("keepalived_dual_stack", &keepalived::render(&spec, Priority::default()).unwrap().unwrap().text);
    let fenced = ["192.0.2.2", "2001:db8::2"].map(|end| (end.parse().unwrap(), spec.ports[0].mac));
    assert_snapshot("nftables_fence", &fence("lbaasd", &fenced.into()).unwrap());
    assert_snapshot("nftables_shield", &shield("lbaasd_shield", Some(7)).unwrap());
}

#[test]
fn text_is_one_word_or_is_refused() {
    assert_eq!(template::word("plain-1.0").unwrap(), "plain-1.0");
    assert_eq!(template::word("").unwrap(), "''");
    assert_eq!(template::word("a 'b' #$c").unwrap(), r"'a '\''b'\'' #$c'");
    assert_eq!(template::word("a\nb"), None);
}

#[test]
fn a_complaint_is_laid_at_the_section_of_its_line_or_the_part_that_it_names() {
    let rendered = haproxy::render(&spec(tree(json!({}), json!({})))).unwrap();
    let [listener, pool] = rendered.loaded.spec.parts().collect::<Vec<_>>()[..] else { panic!() };
    let at = |word| {
        format!(
            "[ALERT]    (7) : config : parsing [haproxy.cfg:{}] : no.",
            rendered.text.lines().position(|line| line.contains(word)).unwrap() + 1
        )
    };
    assert_eq!(rendered.blame(&at("default_backend ")), Some(listener));
    assert_eq!(rendered.blame(&at("balance ")), Some(pool));
    assert_eq!(rendered.blame(&at("nbthread")), None);
    assert_eq!(
        rendered.blame(&format!("[NOTICE] (7) : version\n[ALERT] (7) : backend '{}' is wrong", pool.uuid())),
        Some(pool)
    );
}

#[test]
fn a_member_has_no_health_until_its_check_has_answered() {
    let member = uuid::Uuid::max();
    for (status, check, health) in [
        ("UP", "INI", None),
        ("no check", "", None),
        ("UP 1/3", "* L4CON", Some(Health::Up)),
        ("DOWN 1/2", "L7OK", Some(Health::Down)),
    ] {
        let mut measurement = Measurement::default();
        read_statistics(
            &format!("# pxname,svname,status,check_status\nx,{member},{status},{check}\nshort"),
            ProcessKey(1),
            true,
            &mut measurement,
        );
        assert_eq!(measurement.checks.get(&Id::new(member)).map(|check| check.health), health, "{status}");
    }
}

#[test]
fn latencies_are_read_again_only_after_a_request_or_while_a_client_may_wait() {
    let requests = |open: u64, total: u64| {
        FrontendActivity::read(&format!(
            "# pxname,svname,scur,req_tot\na,FRONTEND,{open},{total}\nb,FRONTEND,0,\np,m,9,9"
        ))
    };
    assert!(!requests(1, 0).may_have_responses_since(FrontendActivity::default()));
    assert!(!requests(1, 0).may_have_responses_since(requests(1, 0)));
    assert!(requests(0, 1).may_have_responses_since(FrontendActivity::default()));
    assert!(requests(0, 1).may_have_responses_since(requests(1, 1)));
    assert!(!requests(1, 1).may_have_responses_since(requests(0, 1)));
    assert!(requests(0, 2).may_have_responses_since(requests(0, 1)));
}

#[test]
fn only_a_checks_verdict_is_news_of_health() {
    assert!(tells_of_health("Server p/m is DOWN, reason: Layer4 connection problem, info: \"Connection refused\""));
    assert!(tells_of_health("Backup Server p/m is UP, reason: Layer7 check passed, code: 200"));
    assert!(!tells_of_health("Server p/m is going DOWN for maintenance."));
    assert!(!tells_of_health("Server p/m is UP/READY (leaving forced maintenance)."));
}

#[test]
fn thousands_of_members_are_added_without_a_reload_as_each_has_a_number_of_its_own() {
    let members: Vec<Value> =
        (1..=3_000).map(|port| json!({ "address": "192.0.2.1", "protocol_port": port })).collect();
    let large = spec(tree(json!({}), json!({ "members": members })));
    let mut empty = large.clone();
    for pool in empty.pools.values_mut() {
        pool.members.clear();
    }
    let added = runtime_changes(&empty, &large).unwrap().members;
    let numbers: BTreeSet<_> = added.iter().map(|update| update.settings.split(' ').nth(2)).collect();
    assert_eq!(numbers.len(), 3_000);
    let text = haproxy::render(&large).unwrap().text;
    assert!(
        added
            .iter()
            .step_by(100)
            .all(|update| text.contains(&format!("{} {} weight 1\n", update.member, update.settings)))
    );
}
