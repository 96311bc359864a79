//! Faults that users of other load-balancer services have met. Those about TLS, UDP, IPv6 and
//! health are with their subjects.

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP};

use crate::support::*;

fn base() -> (Service, Balancer, Backend, Backend) {
    let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
    let lb = service.simple(json!({}), json!({}), &[&a, &b]);
    (service, lb, a, b)
}

fn path_rule() -> Value {
    json!({ "type": "PATH", "compare_type": "STARTS_WITH", "value": "/x" })
}

#[test]
fn a_refused_call_keeps_no_lock() {
    isolated(|| {
        let (service, lb, ..) = base();
        let policy = service.add("l7policies", json!({ "listener_id": lb.listener, "action": "REJECT" }));
        service.settle(&lb);
        let everything =
            || [format!("{}/status", lb.path()), lb.pool_path(), policy.clone()].map(|path| service.get(&path));
        let before = everything();
        service.refusal(400, "PUT", &lb.pool_path(), json!({ "name": "new", "lb_algorithm": "RANDOM" }));
        let reason = service.refusal(
            400,
            "POST",
            &format!("{policy}/rules"),
            with(path_rule(), json!({ "compare_type": "REGEX", "value": r"(a)\1" })),
        );
        assert!(reason.contains("'value' is not a regular expression"), "{reason}");
        assert_eq!(everything(), before);
        assert_eq!(service.update(&lb.pool_path(), json!({ "name": "new" }))["name"], "new");
    });
}

#[test]
fn nothing_is_pending_under_a_load_balancer_that_is_active() {
    isolated(|| {
        let (service, lb, ..) = base();
        let check = || {
            let tree = || service.show(&format!("{}/status", lb.path()))["loadbalancer"].clone();
            let tree =
                eventually("it is ACTIVE", || Some(tree()).filter(|tree| tree["provisioning_status"] == "ACTIVE"));
            assert!(!tree.to_string().contains("PENDING"), "{tree}");
        };
        let policy = service.add("l7policies", json!({ "listener_id": lb.listener, "action": "REJECT" }));
        for (collection, fields) in [
            ("healthmonitors".into(), monitor("TCP", json!({ "pool_id": lb.pool }))),
            (format!("{policy}/rules"), path_rule()),
        ] {
            let path = service.add(&collection, fields);
            check();
            service.update(&path, json!({ "admin_state_up": false }));
            check();
            service.delete(&path);
            check();
        }
    });
}

#[test]
fn an_accepted_change_completes_after_a_crash_and_after_a_store_outage() {
    isolated(|| {
        let (mut service, lb, _a, _b) = base();
        let (c, d) = (Backend::start("c"), Backend::start("d"));
        service.create(&lb.members(), c.member());
        service.stop(SIGKILL);
        service.launch(&[]);
        service.settle(&lb);
        assert_eq!(spread(&lb.url(), 6), "a=2 b=2 c=2");

        let outage = rusqlite::Connection::open(service.state_dir().join("lbaasd.db")).unwrap();
        service.create(&lb.members(), d.member());
        outage.execute_batch("BEGIN IMMEDIATE").unwrap();
        service.refusal(503, "PUT", &lb.path(), json!({ "name": "lost" }));
        drop(outage);
        service.settle(&lb);
        assert_eq!((spread(&lb.url(), 8), &service.show(&lb.path())["name"]), ("a=2 b=2 c=2 d=2".into(), &json!("")));
        service.delete(&format!("{}?cascade=true", lb.path()));
        service.await_gone(&lb.path());
    });
}

#[test]
fn an_http_1_1_check_sends_the_host_that_the_member_wants() {
    isolated(|| {
        let service = Service::start();
        let _member =
            Daemon::haproxy(8000, "\n http-request deny unless { req.ver 1.1 } { req.hdr(host) app.example }", "fine");
        let lb = service.simple(
            json!({}),
            json!({ "healthmonitor": monitor("HTTP", json!({ "http_version": 1.1, "domain_name": "app.example" })) }),
            &[],
        );
        service.await_operating(&service.add(&lb.members(), host_member(8000)), "ONLINE");
    });
}

#[test]
fn the_longest_timeout_works_and_a_longer_one_is_refused() {
    isolated(|| {
        let (service, lb, _a, _b) = base();
        service.change(&lb, &lb.listener_path(), json!({ "timeout_client_data": 2_073_600_000 }));
        assert_eq!(
            (&service.show(&lb.listener_path())["provisioning_status"], spread(&lb.url(), 2)),
            (&json!("ACTIVE"), "a=1 b=1".into())
        );
        service.refusal(400, "PUT", &lb.listener_path(), json!({ "timeout_client_data": 2_073_600_001 }));
    });
}

#[test]
fn ipv6_members_are_checked_and_removed_by_batch() {
    isolated(|| {
        let service = Service::start();
        let six =
            service.create("/network/v2.0/subnets", json!({ "network_id": service.network, "cidr": "fd77::/64" }));
        let [a, b] = ["a", "b"].map(|name| Backend::at(name, "[fd77::1]:0".parse().unwrap()));
        let lb = service.load_balancer(with(
            tree(json!({}), json!({ "healthmonitor": monitor("TCP", json!({})) }), &[&a, &b]),
            json!({ "vip_subnet_id": six["id"] }),
        ));
        let (member_a, member_b) = (service.member_path(&lb, &a), service.member_path(&lb, &b));
        drop(b);
        service.await_operating(&member_b, "ERROR");
        service.expect(
            202,
            "PUT",
            &lb.members(),
            json!({ "members": [with(a.member(), json!({ "address": "FD77:0::1" }))] }),
        );
        service.await_gone(&member_b);
        assert_eq!(service.show(&member_a)["operating_status"], "ONLINE");
    });
}

#[test]
fn a_disabled_load_balancer_is_not_repaired() {
    isolated(|| {
        let service = Service::start_with("resync_interval = 0.2\nlog_level = 'debug'", &[]);
        let lb = service.simple(
            json!({}),
            json!({ "healthmonitor": monitor("TCP", json!({})), "members": [host_member(8000)] }),
            &[],
        );
        service.change(&lb, &lb.path(), json!({ "admin_state_up": false }));
        let steps = || service.log().lines().filter(|line| line.contains("done: ") && line.contains(&lb.id)).count();
        let before = steps();
        std::thread::sleep(std::time::Duration::from_secs(2));
        assert!(before > 0 && steps() == before && haproxy_pids("").is_empty());
    });
}

#[test]
fn counters_carry_over_a_failover_and_sum_over_listeners() {
    isolated(|| {
        let (service, lb, a, _b) = base();
        let listener =
            service.create("listeners", json!({ "loadbalancer_id": lb.id, "protocol": "HTTP", "protocol_port": 81 }));
        service.create("pools", json!({ "listener_id": listener["id"], "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "members": [a.member()] }));
        service.settle(&lb);
        let send = || (spread(&lb.url(), 50), spread(&lb.url_at(81), 10));
        send();
        let before = haproxy_pids(&lb.id);
        service.expect(202, "PUT", &format!("{}/failover", lb.path()), Value::Null);
        service.settle(&lb);
        assert!(haproxy_pids(&lb.id).iter().any(|pid| !before.contains(pid)));
        send();
        let paths = [lb.listener_path(), format!("listeners/{}", text(&listener["id"])), lb.path()];
        until("all are counted", || {
            paths.each_ref().map(|path| service.show(&format!("{path}/stats"))["total_connections"].clone())
                == [100, 20, 120]
        });
    });
}

#[test]
fn a_batch_may_be_unchanged_or_empty_but_not_null_or_repeated() {
    isolated(|| {
        let (service, lb, a, b) = base();
        let ids = || service.get(&format!("{}?fields=id", lb.members()))["members"].clone();
        let (both, heavier) = (ids(), with(b.member(), json!({ "weight": 3 })));
        for (members, status, left) in [
            (json!([a.member(), a.member()]), 400, &both),
            (json!([a.member(), b.member()]), 202, &both),
            (json!([a.member(), heavier]), 202, &both),
            (json!([]), 202, &json!([])),
            (json!([]), 202, &json!([])),
            (Value::Null, 400, &json!([])),
        ] {
            service.expect(status, "PUT", &lb.members(), json!({ "members": members }));
            service.settle(&lb);
            assert_eq!(&ids(), left, "{members}");
        }
    });
}

#[test]
fn a_paused_control_plane_fails_no_request_and_only_a_killed_haproxy_restarts() {
    isolated(|| {
        let (service, a) =
            (Service::start_with("heartbeat_interval = 0.2\nagent_down_after = 1", &[]), Backend::start("a"));
        let all: Vec<Balancer> = (0..20).map(|_| service.simple(json!({}), json!({}), &[&a])).collect();
        let pids = || all.iter().map(|lb| haproxy_pids(&lb.id)).collect::<Vec<_>>();
        let (before, load) = (pids(), Load::start(&all[1].url()));
        signal(service.pid(), SIGSTOP);
        std::thread::sleep(std::time::Duration::from_secs(3));
        all.iter().for_each(|lb| assert_eq!(fetch(&lb.url()).unwrap(), "a"));
        signal(service.pid(), SIGCONT);
        all.iter().for_each(|lb| service.await_operating(&lb.path(), "ONLINE"));

        signal(before[0][0], SIGKILL);
        until("it is back", || pids()[0] != before[0] && fetch(&all[0].url()).is_ok());
        assert_eq!(pids()[1..], before[1..]);
        load.assert_none_failed();
    });
}

#[test]
fn big_batches_and_parallel_writes_all_apply() {
    isolated(|| {
        let (service, lb, ..) = base();
        for count in [160, 1000] {
            service.expect(
                202,
                "PUT",
                &lb.members(),
                json!({ "members": (1..=count).map(host_member).collect::<Vec<_>>() }),
            );
            service.settle(&lb);
            let file =
                std::fs::read_to_string(service.state_dir().join(format!("proxies/{}/haproxy.cfg", lb.id))).unwrap();
            assert_eq!(file.matches("\n    server ").count(), usize::from(count));
        }
        let listener = |port: u16| json!({ "loadbalancer_id": lb.id, "protocol": "TCP", "protocol_port": port });
        let api = &service.api;
        std::thread::scope(|scope| {
            (81..=90).map(listener).for_each(|fields| drop(scope.spawn(move || api.create("listeners", fields))))
        });
        service.settle(&lb);
        assert!((81..=90).all(|port| std::net::TcpStream::connect((lb.vip, port)).is_ok()));
    });
}

#[test]
fn long_lived_connections_do_not_let_old_processes_pile_up() {
    isolated(|| {
        let (service, pki, a) = (Service::start(), Pki::new(), Backend::start("a"));
        let listener = json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": pki.issue("a").store(&service, "a.p12") });
        let lb = service.simple(listener, json!({}), &[&a]);
        let (member, mut open) = (service.member_path(&lb, &a), Vec::new());
        let mut churn = |rounds: u16, path: &str, field: &str| {
            for round in 1..=rounds {
                open.push(std::net::TcpStream::connect((lb.vip, 80)).unwrap());
                service.change(&lb, path, json!({ field: 100 + round }));
            }
            haproxy_pids(&lb.id).len()
        };
        assert_eq!(churn(100, &member, "weight"), 1);
        let processes = churn(30, &lb.listener_path(), "connection_limit");
        assert!((2..=17).contains(&processes), "{processes}");
    });
}
