//! The kernel's path for TCP, direct server return, and BIRD.

use serde_json::{Value, json};

use super::assert_snapshot;
use crate::dataplane::{bird, nftables};
use crate::model::{Id, Listener};
use crate::protocol::Measurement;
use crate::testing::{order_for, tree, with};

fn rules(protocol: &str, listener: Value, pool: Value) -> String {
    let member = |address| json!({ "address": address, "protocol_port": 80 });
    let pool = with(json!({ "protocol": protocol, "members": [member("10.77.0.8"), member("10.77.0.9")] }), pool);
    let mut spec = order_for(tree(with(json!({ "protocol": protocol }), listener), pool)).spec.clone().unwrap();
    // One member moves to IPv6.
    let subnet = spec.ports[0].addresses[0].0;
    spec.ports[0].addresses.push((subnet, "fd77::7/64".parse().unwrap()));
    spec.proxy.vips.push("fd77::80".parse().unwrap());
    let server = spec.proxy.pools.values_mut().flat_map(|pool| pool.members.values_mut()).next().unwrap();
    server.address = serde_json::from_value(json!("fd77::9")).unwrap();
    let text = nftables::forwarding(&spec.proxy, &spec.ports).unwrap().unwrap().text;
    // Of the thousands of buckets, the first two are kept.
    let shorten = |line: &str| match line.split_once(", 3 : ") {
        Some((start, _)) => format!("{start} }}\n"),
        None => format!("{line}\n"),
    };
    let is_late_bucket =
        |line: &str| line.trim().split(" : goto").next().unwrap().parse().is_ok_and(|it: u32| (2..4096).contains(&it));
    text.lines().filter(|line| !is_late_bucket(line)).map(shorten).collect()
}

/// `tests/snapshots.rs` has real nftables load each of these.
#[test]
fn rules_match_their_snapshots() {
    let (nat, direct) = (json!({ "forwarding": "NAT", "last_port": 89 }), json!({ "forwarding": "DIRECT" }));
    assert_snapshot("nftables_tcp_range", &rules("TCP", nat, json!({ "lb_algorithm": "SOURCE_IP_PORT" })));
    let restricted = with(direct.clone(), json!({ "allowed_cidrs": ["192.0.2.0/24"] }));
    assert_snapshot("nftables_tcp_direct", &rules("TCP", restricted, json!({})));
    let persistence = json!({ "type": "SOURCE_IP", "persistence_granularity": "255.255.255.0" });
    assert_snapshot("nftables_udp_direct", &rules("UDP", direct, json!({ "session_persistence": persistence })));
}

#[test]
fn only_established_connections_count_as_open() {
    let id = uuid::Uuid::max();
    let table = json!({ "table": { "family": "inet", "name": "lbaasd", "handle": 1 } });
    let name = format!("listener_{id}_tcp80-89_flows");
    let counter = json!({ "counter": { "family": "inet", "table": "lbaasd", "name": name, "packets": 3 } });
    let flow = |state, port| {
        format!(
            "tcp      6 99 {state} src=192.0.2.1 dst=10.77.0.80 sport=5 dport={port} src=10.77.0.9 dst=10.77.0.80 sport=80 dport=5 mark=7\n"
        )
    };
    let (mut open, mut measurement) = (nftables::OpenFlows::default(), Measurement::default());
    open.add_tracked(
        &[flow("ESTABLISHED", 80), flow("ESTABLISHED", 89), flow("TIME_WAIT", 80), flow("ESTABLISHED", 90)].concat(),
    );
    nftables::read_forwarding(&json!({ "nftables": [table, counter] }), &open, 1, &mut measurement);
    assert_eq!(measurement.listeners.active, [(Id::<Listener>::new(id), 2)].into());
}

/// `tests/snapshots.rs` has the real BIRD parse these.
#[test]
fn birds_configurations_match_their_snapshots() {
    let peering = |peer, segment, range| json!({ "asn": 65001, "peer": peer, "segment": segment, "ranges": [range] });
    let guarded = json!({ "address": "192.168.5.1", "asn": 65000, "bfd": true, "password": "it's#$x{}" });
    let peerings = json!({
        "192.168.5.1": peering(guarded, "192.168.5.0/24", "203.0.113.0/24"),
        "fd05::1": peering(json!({ "address": "fd05::1", "asn": 4_200_000_000u32 }), "fd05::/64", "2001:db8::/64"),
    });
    let routes = json!({
        uuid::Uuid::nil().to_string(): { "next_hops": { "203.0.113.80": "192.168.5.200", "2001:db8::80": "fd05::200" }, "failed_pools": 0 },
        uuid::Uuid::max().to_string(): { "next_hops": { "203.0.113.81": "192.168.5.201" }, "failed_pools": 1 },
    });
    for (name, routes) in [("bird_routes", routes), ("bird_no_routes", json!({}))] {
        let all = serde_json::from_value(json!({ "peerings": peerings, "routes": routes })).unwrap();
        assert_snapshot(name, &bird::render([172, 16, 0, 11].into(), &all).unwrap());
    }
}

#[test]
fn birds_replies_are_read() {
    let reply = "2002-Name       Proto      Table      State  Since         Info\n\
        1002-device1    Device     ---        up     1798769566  \n \
        peer:192.168.5.1 BGP        ---        up     1798769567  Established   \n \
        peer:fd05::1 BGP        ---        start  1798769567  Idle          Received: Bad peer AS\n";
    let sessions = json!({
        "192.168.5.1": { "is_established": true, "state": "Established" },
        "fd05::1": { "is_established": false, "state": "Idle: Received: Bad peer AS" },
    });
    assert_eq!(json!(bird::read_sessions(reply)), sessions);
    assert!(!reply.lines().any(bird::ends_reply) && bird::ends_reply("0000 "));
    assert_eq!(["0003 Reconfigured", "8002 syntax error"].map(bird::complaint), [None, Some("syntax error")]);
}
