//! Real haproxy, nftables, keepalived, BIRD and Open vSwitch take everything in `snapshots/`, without a warning.
#![allow(clippy::unwrap_used, clippy::expect_used)]

#[allow(dead_code, unused_imports)]
#[path = "e2e/support/mod.rs"]
mod support;

use std::fs;

use support::{Pki, isolated};

/// Each snapshot of one kind: its name, and its text without insta's header.
fn snapshots(prefix: &str) -> Vec<(String, String)> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/snapshots")).unwrap().map(Result::unwrap);
    let read = |file: fs::DirEntry| {
        let text = fs::read_to_string(file.path()).unwrap();
        (file.file_name().into_string().unwrap(), text.splitn(3, "---\n").last().unwrap().to_owned())
    };
    let found: Vec<_> =
        files.map(read).filter(|(name, _)| name.starts_with(prefix) && name.ends_with(".snap")).collect();
    assert!(found.len() >= 2);
    found
}

#[test]
fn every_haproxy_snapshot_passes_haproxy_c() {
    isolated(|| {
        let pki = Pki::new();
        pki.issue("any").revoke("any").sh("mkdir tls http; echo 1 > health.state; cat any.pem ca.crl > everything");
        for (name, text) in snapshots("haproxy_") {
            // One file stands in for every certificate, authority and revocation list.
            for path in text.split_whitespace().filter(|word| word.starts_with("tls/")) {
                pki.sh(&if path.ends_with(".list") {
                    format!("echo any.pem > {path}")
                } else {
                    format!("cp everything {path}")
                });
            }
            // Maps and bodies only have to be there.
            for path in text.split(['(', ')', ' ', '\n']).filter(|word| word.starts_with("http/") && word.len() > 32) {
                fs::write(pki.path(path), "key 1\n").unwrap();
            }
            fs::write(pki.path(&name), text).unwrap();
            pki.sh(&format!("haproxy -c -dW -f {name}"));
        }
    });
}

#[test]
fn every_nftables_snapshot_loads() {
    isolated(|| {
        for (name, text) in snapshots("nftables_") {
            fs::write(format!("/run/{name}"), &text).unwrap();
            add_link_of(&text);
            assert_eq!(support::sh(&format!("nft flush ruleset; nft -f /run/{name} 2>&1")), "");
            assert!(support::sh("nft list chains").contains("hook"), "{name}");
        }
    });
}

#[test]
fn every_keepalived_snapshot_passes_its_configuration_test() {
    isolated(|| {
        for (name, text) in snapshots("keepalived_") {
            add_link_of(&text);
            fs::write(format!("/run/{name}"), &text).unwrap();
            assert_eq!(support::sh(&format!("keepalived --config-test -f /run/{name} 2>&1")), "");
        }
    });
}

#[test]
fn every_bird_snapshot_parses() {
    isolated(|| {
        for (name, text) in snapshots("bird_") {
            fs::write(format!("/run/{name}"), &text).unwrap();
            assert_eq!(support::sh(&format!("bird -p -c /run/{name} 2>&1")), "");
        }
    });
}

fn add_link_of(text: &str) {
    if let Some(link) = text.find("tap").map(|at| &text[at..at + 14]) {
        support::sh(&format!("ip link show {link} || ip link add {link} up type veth"));
    }
}

#[test]
fn every_bundle_of_flows_is_taken_whole() {
    isolated(|| {
        support::sh(&format!(
            "{}; ovs-vsctl add-br any -- set Bridge any datapath_type=netdev fail_mode=secure",
            support::START_OVS
        ));
        for port in ["lb-to-lb-tun", "lb-in-lb-tun", "lb-to-br-lan", "lb-in-br-lan", "lb-vxlan"] {
            support::sh(&format!("ovs-vsctl add-port any {port} -- set Interface {port} type=internal"));
        }
        for (name, text) in snapshots("flows_") {
            fs::write("/run/flows", &text).unwrap();
            let flows = support::sh(
                "ovs-ofctl -O OpenFlow14 --bundle add-flows any /run/flows 2>&1; ovs-ofctl --no-stats dump-flows any",
            );
            assert_eq!(flows.lines().count(), text.lines().count() - 1, "{name}: {flows}");
        }
    });
}
