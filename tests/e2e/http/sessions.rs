//! Session persistence, where it meets backups and reloads.

use super::*;

/// A client with an address and a cookie jar of its own.
fn visit(client: u8) -> String {
    within("clients", || curl(&format!("--interface 10.77.1.{client} -b /run/jar{client} -c /run/jar{client} {VIP}")))
}

fn plug_clients(site: &Site) {
    plug_machine("clients", &site.service.network, "10.77.1.1/16");
    for client in 2..=10 {
        sh(&format!("ip -n clients address add 10.77.1.{client}/16 dev eth0"));
    }
}

/// Where each of ten clients goes. Backwards too, so that a round robin cannot pass for persistence.
#[track_caller]
fn places() -> Vec<String> {
    let places = Vec::from_iter((1..=10).map(visit));
    assert!((1..=10).rev().map(visit).eq(places.iter().rev().cloned()), "they do not stay at {places:?}");
    places
}

fn clients_keep_their_backup_and_then_return(persistence: &str) {
    let site = Site::start();
    plug_clients(&site);
    let member = |index: usize| json!({ "address": "10.77.0.1", "port": site.members[index].address.port(), "backup": index > 0 });
    let monitor = json!({
        "type": "http", "url_path": "/health", "expected_codes": "204",
        "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 1,
    });
    let members = [0, 1, 2].map(member);
    let pool = json!({ "name": "all", "session_persistence": persistence, "monitor": monitor, "members": members });
    site.apply_with(json!([{ "port": 80, "pool": "all" }]), json!([pool]));
    for (is_healthy, expected) in [(false, "b=5 c=5"), (true, "a=10")] {
        site.members[0].set_healthy(is_healthy);
        until("haproxy has noticed", || (ask("GET /", "").gist() == "a") == is_healthy);
        assert_eq!(tally(places().into_iter()), expected);
    }
}

#[test]
fn clients_by_their_address_keep_their_backup_until_a_primary_is_back() {
    isolated(|| clients_keep_their_backup_and_then_return("source_ip"));
}

#[test]
fn clients_by_their_cookie_keep_their_backup_until_a_primary_is_back() {
    isolated(|| clients_keep_their_backup_and_then_return("http_cookie"));
}

#[test]
fn sessions_outlast_a_reload_right_after_persistence_is_switched_on() {
    isolated(|| {
        let site = Site::start();
        plug_clients(&site);
        let members = site.members.each_ref().map(|member| member.address);
        let lb =
            site.apply_with(json!([{ "port": 80, "pool": "all" }]), json!([{ "name": "all", "members": members }]));
        let pool = format!("pools/{}", text(&site.service.show_all("pools?name=all")[0]["id"]));
        site.service.change(&lb, &pool, json!({ "session_persistence": { "type": "SOURCE_IP" } }));
        let before = places();
        site.service.change(&lb, &lb.listener_path(), json!({ "connection_limit": 99 }));
        // The old process ends once it has passed its sessions on.
        settled_pids(&lb);
        let after = Vec::from_iter((1..=10).rev().map(visit));
        assert!(after.iter().rev().eq(&before), "{before:?} became {after:?}, backwards");
    });
}
