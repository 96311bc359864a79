//! The other protocols that haproxy carries, flavors and zones, and what lbaasd adds to Octavia.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::*;

#[test]
fn proxy_and_proxy_v2_tell_the_member_who_the_client_is() {
    isolated(|| {
        let service = Service::start();
        let _member = Daemon::haproxy(8000, "accept-proxy", "%[src] to %[dst]");
        for (listener, pool, signature) in [("HTTP", "PROXY", b"PROXY "), ("TCP", "PROXYV2", b"\r\n\r\n\0\r")] {
            let fields = json!({ "protocol": pool, "members": [host_member(8000)], "healthmonitor": monitor("HTTP", json!({})) });
            let lb = service.simple(json!({ "protocol": listener }), fields, &[]);
            service.await_operating(
                &format!("{}/{}", lb.members(), text(&service.show(&lb.pool_path())["members"][0]["id"])),
                "ONLINE",
            );
            assert_eq!(fetch(&lb.url()).unwrap(), format!("10.77.0.1 to {}", lb.vip));

            let (raw, mut first) = (TcpListener::bind("10.77.0.1:0").unwrap(), [0; 6]);
            service.expect(
                202,
                "PUT",
                &lb.members(),
                json!({ "members": [host_member(raw.local_addr().unwrap().port())] }),
            );
            raw.accept().unwrap().0.read_exact(&mut first).unwrap();
            assert_eq!(&first, signature);
        }
    });
}

#[test]
fn a_prometheus_listener_serves_the_load_balancers_metrics() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        service
            .create("listeners", json!({ "loadbalancer_id": lb.id, "protocol": "PROMETHEUS", "protocol_port": 9100 }));
        service.settle(&lb);
        spread(&lb.url(), 3);
        let metrics = fetch(&format!("{}/metrics", lb.url_at(9100))).unwrap();
        assert!(
            metrics.contains(&format!("haproxy_frontend_http_requests_total{{proxy=\"{}\"}} 3", lb.listener)),
            "{metrics}"
        );
        assert_eq!(fetch(&lb.url_at(9100)).unwrap_err(), "status 404");
    });
}

/// Reads up to the empty line.
fn head(stream: &mut BufReader<TcpStream>) -> String {
    stream.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_websocket_carries_frames_both_ways_across_a_reload() {
    isolated(|| {
        let service = Service::start();
        let member = eventually("the member's address is usable", || TcpListener::bind("10.77.0.1:8000").ok());
        let lb = service.simple(json!({}), json!({ "members": [host_member(8000)] }), &[]);
        let mut client = BufReader::new(TcpStream::connect((lb.vip, 80)).unwrap());
        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket";
        // The key and its answer are the example in RFC 6455.
        write!(
            client.get_mut(),
            "GET / HTTP/1.1\r\nHost: x\r\n{upgrade}\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
        )
        .unwrap();
        let mut server = BufReader::new(member.accept().unwrap().0);
        assert!(head(&mut server).contains("upgrade: websocket"));
        write!(
            server.get_mut(),
            "HTTP/1.1 101 Switching\r\n{upgrade}\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n"
        )
        .unwrap();
        assert!(head(&mut client).starts_with("HTTP/1.1 101"));

        service.change(&lb, &lb.listener_path(), json!({ "connection_limit": 9 }));
        let (mut from_client, mut from_server) = ([0; 8], [0; 4]);
        client.get_mut().write_all(b"\x81\x82\0\0\0\0hi").and_then(|()| server.read_exact(&mut from_client)).unwrap();
        server.get_mut().write_all(b"\x81\x02ho").and_then(|()| client.read_exact(&mut from_server)).unwrap();
        assert_eq!((&from_client, &from_server), (b"\x81\x82\0\0\0\0hi", b"\x81\x02ho"));
    });
}

#[test]
fn source_ip_port_spreads_connections_and_keeps_each_on_one_member() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let lb = service.simple(json!({}), json!({ "lb_algorithm": "SOURCE_IP_PORT" }), &[&a, &b]);
        let four_on_one_connection = |_| curl(&format!("{0} {0} {0} {0}", lb.url()));
        let answers: std::collections::BTreeSet<String> = (0..40).map(four_on_one_connection).collect();
        assert_eq!(Vec::from_iter(answers), ["aaaa", "bbbb"]);
    });
}

#[test]
fn persistence_survives_a_reload() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let lb = service.simple(
            json!({}),
            json!({ "session_persistence": { "type": "APP_COOKIE", "cookie_name": "sid" } }),
            &[&a, &b],
        );
        assert_eq!(spread(&format!("{}/login", lb.url()), 2), "a=1 b=1");
        // haproxy hands its tables over only once it has given up waiting to be handed some.
        std::thread::sleep(std::time::Duration::from_secs(12));
        for limit in [8, 9] {
            service.change(&lb, &lb.listener_path(), json!({ "connection_limit": limit }));
            until("the old process has handed over and ended", || haproxy_pids(&lb.id).len() == 1);
            for name in ["a", "b"] {
                assert_eq!(
                    tally((0..4).map(|_| curl(&format!("--cookie sid=of-{name} {}", lb.url())))),
                    format!("{name}=4")
                );
            }
        }
    });
}

#[test]
fn a_timeout_and_a_connection_limit_are_enforced() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({ "timeout_member_data": 200 }), json!({}), &[&a]);
        assert_eq!(fetch(&format!("{}/slow", lb.url())).unwrap_err(), "status 504");
        service.change(&lb, &lb.listener_path(), json!({ "timeout_member_data": null, "connection_limit": 1 }));
        let holder = TcpStream::connect((lb.vip, 80)).unwrap();
        assert_eq!(sh(&format!("curl --silent --max-time 0.5 {} || echo waiting", lb.url())), "waiting");
        drop(holder);
        assert_eq!(fetch(&lb.url()).unwrap(), "a");
    });
}

#[test]
fn a_removed_member_keeps_its_connections_until_the_drain_timeout_and_gets_no_new_ones() {
    isolated(|| {
        let (service, b) = (Service::start(), Backend::start("b"));
        let member = TcpListener::bind("10.77.0.1:8000").unwrap();
        let lb = service.simple(
            json!({ "protocol": "TCP" }),
            json!({ "protocol": "TCP", "drain_timeout": 5, "members": [host_member(8000)] }),
            &[],
        );
        let connect = || (TcpStream::connect((lb.vip, 80)).unwrap(), member.accept().unwrap().0);
        let before_a_reload = connect();
        service.change(&lb, &lb.listener_path(), json!({ "connection_limit": 99 }));
        let (mut connections, pids) = ([before_a_reload, connect()], haproxy_pids(&lb.id));
        service.expect(202, "PUT", &lb.members(), json!({ "members": [b.member()] }));
        service.settle(&lb);
        connections.iter_mut().for_each(|(_, server)| server.write_all(b"finished").unwrap());
        assert_eq!(spread(&lb.url(), 4), "b=4");

        // The member never closes, so only the timeout ends this.
        for (client, _server) in connections {
            client.set_read_timeout(Some(std::time::Duration::from_secs(40))).unwrap();
            assert_eq!(std::io::read_to_string(client).unwrap(), "finished");
        }
        service.settle(&lb);
        assert!(haproxy_pids(&lb.id).iter().all(|pid| pids.contains(pid)), "it took a reload");
    });
}

#[test]
fn a_new_member_starts_slowly() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let heavy = |backend: &Backend| with(backend.member(), json!({ "weight": 100 }));
        let lb = service.simple(json!({}), json!({ "slow_start": 3600, "members": [heavy(&a)] }), &[]);
        service.create(&lb.members(), heavy(&b));
        service.settle(&lb);
        let to_newcomer = (0..50).filter(|_| fetch(&lb.url()).unwrap() == "b").count();
        assert!(to_newcomer <= 5, "{to_newcomer}");
    });
}

#[test]
fn a_client_over_its_rate_is_turned_away_and_others_are_not() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        sh("ip address add 203.0.113.5/32 dev lo");
        for protocol in ["HTTP", "TCP"] {
            let lb = service.simple(
                json!({ "protocol": protocol, "rate_limit": 3 }),
                json!({ "protocol": protocol }),
                &[&a],
            );
            assert_eq!(spread(&lb.url(), 3), "a=3");
            let refusal = (0..500).find_map(|_| fetch(&lb.url()).err()).unwrap();
            assert_eq!(refusal == "status 429", protocol == "HTTP", "{refusal}");
            assert_eq!(curl(&format!("--interface 203.0.113.5 {}", lb.url())), "a");
        }
    });
}

#[test]
fn each_member_has_statistics_and_its_last_check_in_words() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let check = monitor("HTTP", json!({ "url_path": "/health", "expected_codes": "204" }));
        let lb = service.simple(json!({}), json!({ "healthmonitor": check }), &[&a, &b]);
        let statistics = |backend| service.show(&format!("{}/stats", service.member_path(&lb, backend)));
        spread(&lb.url(), 6);
        b.set_healthy(false);
        until("the check is described", || {
            statistics(&b)["last_check"] == "It answered 500, which is not an expected status."
        });
        until("the requests are counted", || statistics(&a)["total_connections"] == 3);
        assert_eq!(statistics(&a)["last_check"], "It answered 204.");
    });
}

#[test]
fn a_dry_run_shows_the_diff_and_whether_it_would_reload_and_changes_nothing() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        let (member, before) = (service.member_path(&lb, &a), service.get(&format!("{}/status", lb.path())));
        for (method, path, body, reload, line) in [
            ("PUT", format!("{member}?"), json!({ "member": { "weight": 7 } }), false, "weight 7\n"),
            (
                "PUT",
                format!("{}?", lb.pool_path()),
                json!({ "pool": { "lb_algorithm": "LEAST_CONNECTIONS" } }),
                true,
                "+    balance leastconn\n",
            ),
            ("DELETE", format!("{}?cascade=true&", lb.path()), Value::Null, false, "-global\n"),
        ] {
            let change =
                service.expect(200, method, &format!("{path}dry_run=true"), body)["dry_run"]["changes"][0].clone();
            assert!(
                change["reload"] == reload
                    && text(&change["diff"]).contains(line)
                    && change["loadbalancer_id"] == lb.id,
                "{change}"
            );
        }
        service.expect(400, "PUT", &format!("{member}?dry_run=true"), json!({ "member": { "weight": 999 } }));
        assert_eq!(
            (service.get(&format!("{}/status", lb.path())), &service.show(&member)["weight"]),
            (before, &json!(1))
        );
    });
}

#[test]
fn a_flavor_sizes_the_process_and_a_zone_chooses_the_host() {
    isolated(|| {
        let (service, a) = (Service::start_with("availability_zone = 'east'", &[]), Backend::start("a"));
        let data = json!({ "threads": 2, "max_connections": 777, "memory_mb": 256 }).to_string();
        let profile =
            service.create("flavorprofiles", json!({ "name": "big", "provider_name": "haproxy", "flavor_data": data }));
        let flavor = service.create("flavors", json!({ "name": "big", "flavor_profile_id": profile["id"] }));
        for zone in ["east", "west"] {
            let profile = json!({ "name": zone, "provider_name": "haproxy", "availability_zone_data": json!({ "compute_zone": zone }).to_string() });
            let profile = service.expect(
                201,
                "POST",
                "availabilityzoneprofiles",
                json!({ "availability_zone_profile": profile }),
            );
            let zone =
                json!({ "name": zone, "availability_zone_profile_id": profile["availability_zone_profile"]["id"] });
            service.expect(201, "POST", "availabilityzones", json!({ "availability_zone": zone }));
        }
        let lb = service.load_balancer(with(
            tree(json!({}), json!({}), &[&a]),
            json!({ "flavor_id": flavor["id"], "availability_zone": "east" }),
        ));
        assert_eq!(fetch(&lb.url()).unwrap(), "a");
        std::env::set_current_dir(service.state_dir().join("proxies").join(&lb.id)).unwrap();
        let mut admin = std::os::unix::net::UnixStream::connect("admin.sock").unwrap();
        let info = admin.write_all(b"show info\n").and_then(|()| std::io::read_to_string(admin)).unwrap();
        assert!(
            ["Nbthread: 2\n", "Maxconn: 777\n", "Memmax_MB: 256\n"].iter().all(|line| info.contains(line)),
            "{info}"
        );

        let elsewhere =
            service.create("loadbalancers", json!({ "vip_subnet_id": service.subnet, "availability_zone": "west" }));
        assert!(text(&elsewhere["status_reason"]).ends_with("is in another availability zone."), "{elsewhere}");
    });
}
