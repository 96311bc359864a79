//! Health monitors, and the statuses that follow from them.

use crate::support::*;

#[test]
fn a_stopped_backend_goes_to_error_degrades_its_pool_and_gets_no_traffic() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let lb = service.simple(json!({}), json!({ "healthmonitor": monitor("TCP", json!({})) }), &[&a, &b]);
        let (member_a, member_b, pool) = (service.member_path(&lb, &a), service.member_path(&lb, &b), lb.pool_path());
        service.await_operating(&member_b, "ONLINE");

        let address = b.address;
        drop(b);
        service.await_operating(&member_b, "ERROR");
        for (path, status) in [(&member_a, "ONLINE"), (&pool, "DEGRADED"), (&lb.path(), "DEGRADED")] {
            assert_eq!(service.show(path)["operating_status"], status, "{path}");
        }
        assert_eq!(spread(&lb.url(), 10), "a=10");

        drop(a);
        service.await_operating(&pool, "ERROR");
        let _b = Backend::at("b", address);
        service.await_operating(&member_b, "ONLINE");
        assert_eq!(spread(&lb.url(), 4), "b=4");
    });
}

/// A member that still answers shows that it is the check, and not a retry, that keeps it idle.
#[test]
fn a_member_that_fails_its_http_check_gets_no_traffic_even_across_a_reload() {
    isolated(|| {
        let (service, a, b, c) = (Service::start(), Backend::start("a"), Backend::start("b"), Backend::start("c"));
        let check = monitor("HTTP", json!({ "url_path": "/health", "expected_codes": "200-204" }));
        let lb = service.simple(json!({}), json!({ "healthmonitor": check }), &[&a, &b]);
        let member_b = service.member_path(&lb, &b);
        service.await_operating(&member_b, "ONLINE");
        b.set_healthy(false);
        service.await_operating(&member_b, "ERROR");

        let load = Load::start(&lb.url());
        let monitor = text(&service.show(&lb.pool_path())["healthmonitor_id"]);
        service.create(&lb.members(), c.member());
        for delay in [60, 61] {
            service.change(&lb, &format!("healthmonitors/{monitor}"), json!({ "delay": delay }));
            assert!(!spread(&lb.url(), 12).contains('b'));
            assert_eq!(service.show(&member_b)["operating_status"], "ERROR");
        }
        load.assert_none_failed();

        service.delete(&format!("healthmonitors/{monitor}"));
        service.settle(&lb);
        assert_eq!(service.show(&member_b)["operating_status"], "NO_MONITOR");
        assert_eq!(spread(&lb.url(), 9), "a=3 b=3 c=3");
    });
}

#[test]
fn a_check_sends_its_domain_name_to_the_monitor_port() {
    isolated(|| {
        let (service, a, probe) = (Service::start(), Backend::start("a"), Backend::start("probe"));
        a.set_healthy(false);
        let lb = service.simple(json!({}), json!({}), &[]);
        let member = service.add(
            &lb.members(),
            with(a.member(), json!({ "monitor_address": "10.77.0.1", "monitor_port": probe.address.port() })),
        );
        let fields =
            json!({ "pool_id": lb.pool, "url_path": "/health", "expected_codes": "202, 204", "http_version": 1.1 });
        let monitor = service.add("healthmonitors", monitor("HTTP", fields));
        service.await_operating(&member, "ONLINE");
        service.update(&monitor, json!({ "domain_name": "wrong.example" }));
        service.await_operating(&member, "ERROR");
    });
}

#[test]
fn an_https_check_passes_only_a_member_that_speaks_tls() {
    isolated(|| {
        let (service, plain, _secure) = (Service::start(), Backend::start("plain"), Daemon::tls("secure", 8443));
        let pool = json!({ "protocol": "HTTPS", "healthmonitor": monitor("HTTPS", json!({})) });
        let lb = service.simple(json!({ "protocol": "HTTPS" }), pool, &[&plain]);
        let secure = service.add(&lb.members(), json!({ "address": "10.77.0.1", "protocol_port": 8443 }));
        service.await_operating(&secure, "ONLINE");
        service.await_operating(&service.member_path(&lb, &plain), "ERROR");
    });
}

#[test]
fn a_backup_member_serves_only_while_the_others_are_down() {
    isolated(|| {
        let (service, a, spare) = (Service::start(), Backend::start("a"), Backend::start("spare"));
        let check = monitor("HTTP", json!({ "url_path": "/health", "expected_codes": "204" }));
        let lb = service.simple(json!({}), json!({ "healthmonitor": check }), &[&a]);
        service.create(&lb.members(), with(spare.member(), json!({ "backup": true })));
        service.settle(&lb);
        assert_eq!(spread(&lb.url(), 4), "a=4");
        a.set_healthy(false);
        service.await_operating(&service.member_path(&lb, &a), "ERROR");
        assert_eq!(spread(&lb.url(), 4), "spare=4");
    });
}

#[test]
fn what_is_disabled_is_offline_and_carries_nothing_until_it_is_enabled() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        let levels = [
            (service.member_path(&lb, &a), "NO_MONITOR", 1),
            (lb.pool_path(), "ONLINE", 1),
            (lb.listener_path(), "ONLINE", 0),
            (lb.path(), "ONLINE", 0),
        ];
        for (path, enabled_status, processes) in levels {
            service.change(&lb, &path, json!({ "admin_state_up": false }));
            assert_eq!(service.show(&path)["operating_status"], "OFFLINE", "{path}");
            assert!(fetch(&lb.url()).is_err(), "{path}");
            assert_eq!(haproxy_pids(&lb.id).len().min(1), processes, "{path}");

            service.change(&lb, &path, json!({ "admin_state_up": true }));
            assert_eq!(service.show(&path)["operating_status"], enabled_status, "{path}");
            assert_eq!(fetch(&lb.url()).unwrap(), "a", "{path}");
        }
    });
}

#[test]
fn a_pool_with_more_members_than_the_agent_pings_at_once_is_checked_whole() {
    isolated(|| {
        let service = Service::start();
        let members = Vec::from_iter((1..=600).map(host_member));
        let pool = json!({ "members": members, "healthmonitor": monitor("PING", json!({ "delay": 2 })) });
        let lb = service.simple(json!({}), pool, &[]);
        let online = format!("{}?operating_status=ONLINE&fields=id", lb.members());
        until("all are ONLINE", || service.get(&online)["members"].as_array().unwrap().len() == 600);
    });
}
