//! Whatever was accepted can be started again: large configurations, and flavors with little memory.

use std::fs;

use nix::sys::signal::SIGKILL;

use super::processes::flavor;
use crate::support::*;

#[track_caller]
fn kill_and_await_restart(balancer: &Balancer, url: &str) {
    for pid in haproxy_pids(&balancer.id) {
        signal(pid, SIGKILL);
    }
    until("it serves again", || fetch(url).is_ok());
}

/// The flavor's memory is too small for the pool, also with its weights divided.
#[test]
fn a_large_hashed_pool_of_heavy_members_is_restarted() {
    isolated(|| {
        let service = Service::start();
        let a = Backend::at("a", "0.0.0.0:8000".parse().unwrap());
        let pool = json!({ "lb_algorithm": "SOURCE_IP" });
        let balancer =
            service.load_balancer(with(tree(json!({}), pool, &[]), flavor(&service, json!({ "memory_mb": 64 }))));
        // The host answers for all of these addresses.
        sh("ip route add local 10.78.0.0/16 dev lo");
        let member = |index: u16| {
            let address = format!("10.78.{}.{}", index / 250, index % 250 + 1);
            json!({ "address": address, "protocol_port": a.address.port(), "weight": 256 })
        };
        for count in [1_400, 1_500] {
            let members: Vec<Value> = (0..count).map(member).collect();
            service.expect(202, "PUT", &balancer.members(), json!({ "members": members }));
            service.settle(&balancer);
        }
        kill_and_await_restart(&balancer, &balancer.url());
        assert_eq!(spread(&balancer.url(), 10), "a=10");
    });
}

#[test]
fn a_haproxy_that_is_busy_loading_gets_more_time_than_a_step_has() {
    isolated(|| {
        // While the file exists, the script uses a little processor time for 12 s, and then becomes haproxy.
        let script = r#"#!/bin/sh
            if test -e /run/slow; then
                for second in 1 2 3 4 5 6 7 8 9 10 11 12; do
                    count=0; while test $count -lt 5000; do count=$((count + 1)); done
                    /bin/sleep 1
                done
            fi
            exec HAPROXY "$@""#;
        fs::write("/run/haproxy-wrapper", script.replace("HAPROXY", &sh("command -v haproxy"))).unwrap();
        sh("chmod +x /run/haproxy-wrapper");
        let (service, a) = (Service::start_with("", &["--haproxy", "/run/haproxy-wrapper"]), Backend::start("a"));
        let balancer = service.simple(json!({}), json!({}), &[&a]);
        fs::write("/run/slow", "").unwrap();
        kill_and_await_restart(&balancer, &balancer.url());
    });
}

#[test]
fn a_flavor_with_many_threads_and_little_memory_works_or_is_refused() {
    isolated(|| {
        let (service, a, pki) = (Service::start(), Backend::start("a"), Pki::new());
        let data = json!({ "threads": 64, "memory_mb": 128 }).to_string();
        let profile = json!({ "name": "tight", "provider_name": "haproxy", "flavor_data": data });
        let reason = service.refusal(400, "POST", "flavorprofiles", profile);
        assert!(reason.contains("'memory_mb' that must be at least"), "{reason}");

        // There is no room for buffers for all these connections at once.
        let size = flavor(&service, json!({ "threads": 16, "memory_mb": 256, "max_connections": 20_000 }));
        let balancer = service.load_balancer(with(tree(json!({}), json!({}), &[&a]), size));
        let certificate = pki.issue("a").store(&service, "a.p12");
        let listener = json!({
            "loadbalancer_id": balancer.id, "protocol": "TERMINATED_HTTPS", "protocol_port": 443,
            "default_tls_container_ref": certificate, "default_pool_id": balancer.pool,
        });
        service.create("listeners", listener);
        service.settle(&balancer);
        for _ in 0..5 {
            kill_and_await_restart(&balancer, &balancer.url());
            let running = haproxy_pids(&balancer.id);
            assert_eq!(spread(&balancer.url(), 40), "a=40");
            assert_eq!(curl(&format!("--insecure https://{}", balancer.vip)), "a");
            assert!(running.contains(&haproxy_pids(&balancer.id)[0]));
        }
    });
}
