use serde_json::{Value, json};

use super::*;
use crate::core::model::{Id, ProcessKey};
use crate::core::protocol::{Health, Measurement};
use crate::core::testing::{order_for, tree, with};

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
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/snapshots");
        insta::with_settings!({ snapshot_path => folder, prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(format!("haproxy_{name}"), haproxy(&spec).unwrap().text);
        });
    }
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
    let rendered = haproxy(&spec(tree(json!({}), json!({})))).unwrap();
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
        assert_eq!(measurement.health.get(&Id::new(member)).copied(), health, "{status}");
    }
}
