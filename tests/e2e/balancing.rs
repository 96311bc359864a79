//! Each protocol, algorithm and kind of persistence, proven by where requests go.

use crate::support::*;

fn two_backends() -> (Service, Backend, Backend) {
    (Service::start(), Backend::start("a"), Backend::start("b"))
}

fn assert_all_to_one(spread: &str) {
    assert!(!spread.contains(' '), "{spread}");
}

#[test]
fn listeners_share_a_pool_over_http_and_tcp() {
    isolated(|| {
        let (service, a, b) = two_backends();
        let lb = service.simple(json!({}), json!({}), &[&a, &b]);
        let fields =
            json!({ "loadbalancer_id": lb.id, "protocol": "TCP", "protocol_port": 81, "default_pool_id": lb.pool });
        service.create("listeners", with(fields, json!({ "timeout_member_data": 9000 })));
        service.settle(&lb);
        assert_eq!(spread(&lb.url(), 10), "a=5 b=5");
        assert_eq!(spread(&lb.url_at(81), 10), "a=5 b=5");
    });
}

#[test]
fn https_passes_through_to_the_members_own_certificate() {
    isolated(|| {
        let service = Service::start();
        let _member = Daemon::tls("secure", 8443);
        let pool = json!({ "protocol": "HTTPS", "members": [{ "address": "10.77.0.1", "protocol_port": 8443 }] });
        let lb = service.simple(json!({ "protocol": "HTTPS", "protocol_port": 443 }), pool, &[]);
        let answer = curl(&format!("--insecure --verbose https://{} 2>&1", lb.vip));
        assert!(answer.contains("CN=secure") && answer.ends_with("secure"), "{answer}");
    });
}

#[test]
fn least_connections_avoids_the_busy_member() {
    isolated(|| {
        let (service, a, b) = two_backends();
        let lb = service.simple(
            json!({ "protocol": "TCP" }),
            json!({ "protocol": "TCP", "lb_algorithm": "LEAST_CONNECTIONS" }),
            &[&a, &b],
        );
        // A client keeps its connection open for as long as it lives.
        let ask = |client: &ureq::Agent| client.get(lb.url()).call().unwrap().body_mut().read_to_string().unwrap();
        let (mut held, mut answers): (Vec<_>, Vec<_>) =
            (0..4).map(|_| client()).map(|client| (client.clone(), ask(&client))).unzip();
        assert_eq!(tally(answers.iter().cloned()), "a=2 b=2");
        held.retain(|_| answers.remove(0) == "a");
        until("haproxy has seen them close", || {
            service.show(&format!("{}/stats", lb.path()))["active_connections"] == 2
        });
        let next = [client(), client()];
        assert_eq!(tally(next.iter().map(ask)), "b=2");
    });
}

#[test]
fn source_ip_hashing_keeps_each_client_on_one_member_across_a_reload() {
    isolated(|| {
        let (service, a, b) = two_backends();
        let lb = service.simple(json!({}), json!({ "lb_algorithm": "SOURCE_IP" }), &[&a, &b]);
        plug_machine("client", &service.network, "10.77.0.2/16");
        let sources: Vec<String> =
            (1..=40).map(|last| format!("10.77.{last}.0")).filter(|ip| *ip != lb.vip.to_string()).collect();
        sources.iter().for_each(|ip| drop(sh(&format!("ip -n client address add {ip}/16 dev eth0"))));
        let ask = |ip: &String| within("client", || curl(&format!("--interface {ip} {}", lb.url())));
        let before: Vec<String> = sources.iter().map(ask).collect();
        assert!(before.contains(&"a".into()) && before.contains(&"b".into()), "{before:?}");
        service.change(&lb, &lb.listener_path(), json!({ "connection_limit": 99 }));
        assert_eq!(sources.iter().map(ask).collect::<Vec<_>>(), before);
    });
}

#[test]
fn source_ip_persistence_holds_for_each_family_of_a_dual_stack_load_balancer() {
    isolated(|| {
        let (service, a, b) = two_backends();
        let six =
            service.create("/network/v2.0/subnets", json!({ "network_id": service.network, "cidr": "fd77::/64" }));
        let tree = tree(json!({}), json!({ "session_persistence": { "type": "SOURCE_IP" } }), &[&a, &b]);
        let lb = service.load_balancer(with(
            tree,
            json!({ "additional_vips": [{ "subnet_id": six["id"], "ip_address": "fd77::80" }] }),
        ));
        assert_all_to_one(&spread(&lb.url(), 20));
        assert_all_to_one(&spread("http://[fd77::80]", 20));
    });
}

#[test]
fn an_inserted_cookie_sticks_also_to_a_member_added_at_run_time() {
    isolated(|| {
        let (service, a, b) = two_backends();
        let lb = service.simple(json!({}), json!({ "session_persistence": { "type": "HTTP_COOKIE" } }), &[&a]);
        service.create(&lb.members(), b.member());
        service.settle(&lb);
        let sticks = |_| {
            let first = client().get(lb.url()).call().unwrap();
            let cookie = first.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
            tally((0..4).map(|_| curl(&format!("--cookie {cookie} {}", lb.url()))))
        };
        assert_eq!(tally((0..2).map(sticks)), "a=4=1 b=4=1");
    });
}

#[test]
fn an_application_cookie_sticks_to_the_member_that_set_it() {
    isolated(|| {
        let (service, a, b) = two_backends();
        let lb = service.simple(
            json!({}),
            json!({ "session_persistence": { "type": "APP_COOKIE", "cookie_name": "sid" } }),
            &[&a, &b],
        );
        assert_eq!(spread(&format!("{}/login", lb.url()), 2), "a=1 b=1");
        for name in ["a", "b"] {
            assert_eq!(
                tally((0..6).map(|_| curl(&format!("--cookie sid=of-{name} {}", lb.url())))),
                format!("{name}=6")
            );
        }
    });
}

#[test]
fn headers_are_inserted_and_sources_are_filtered_by_family() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let six =
            service.create("/network/v2.0/subnets", json!({ "network_id": service.network, "cidr": "fd77::/64" }));
        let headers = json!({ "X-Forwarded-For": "true", "X-Forwarded-Port": "True", "X-Forwarded-Proto": "false" });
        let tree = tree(
            json!({ "insert_headers": headers, "allowed_cidrs": ["10.77.0.1", "192.0.2.0/255.255.255.0", "fd78::/64"] }),
            json!({}),
            &[&a],
        );
        let lb = service.load_balancer(with(
            tree,
            json!({ "additional_vips": [{ "subnet_id": six["id"], "ip_address": "fd77::80" }] }),
        ));
        let seen = fetch(&format!("{}/echo", lb.url())).unwrap();
        assert!(seen.contains("x-forwarded-for: 10.77.0.1\n") && seen.contains("x-forwarded-port: 80\n"), "{seen}");
        assert!(!seen.contains("x-forwarded-proto"), "{seen}");
        assert!(fetch("http://[fd77::80]").is_err());

        service.update(&lb.listener_path(), json!({ "allowed_cidrs": ["192.0.2.0/24", "fd77::/64"] }));
        service.settle(&lb);
        assert!(fetch(&lb.url()).is_err());
        assert_eq!(fetch("http://[fd77::80]").unwrap(), "a");
    });
}

#[test]
fn haproxy_runs_as_a_user_of_its_own_in_an_empty_root() {
    isolated(|| {
        let service = Service::start();
        let users = [(); 2].map(|()| {
            let pid = haproxy_pids(&service.simple(json!({}), json!({}), &[]).id)[0];
            assert_eq!(sh(&format!("ls -A /proc/{pid}/root/")), "");
            sh(&format!("awk '/^(Uid|CapEff):/ {{ print $2 }}' /proc/{pid}/status"))
        });
        // Without root, the only user that a namespace has is the ordinary one outside it.
        match sh("cat /proc/self/uid_map").split_whitespace().collect::<Vec<_>>()[..] {
            ["0", outside, "1"] => assert_ne!(outside, "0"),
            _ => {
                assert!(
                    users.iter().all(|user| !user.starts_with("0\n") && user.ends_with("\n0000000000000000")),
                    "{users:?}"
                );
                assert!(users[0] != users[1] || users[0].starts_with("65534"), "{users:?}");
            }
        }
    });
}
