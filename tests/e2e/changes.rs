//! Changing and deleting a load balancer while it serves.

use crate::support::*;

#[test]
fn reloads_under_traffic_fail_no_request() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        let load = Load::start(&lb.url());
        for round in 0..15 {
            let before = haproxy_pids(&lb.id);
            service.change(&lb, &lb.listener_path(), json!({ "connection_limit": 1000 + round }));
            assert!(haproxy_pids(&lb.id).iter().any(|pid| !before.contains(pid)), "no reload happened");
            let member = service.add(&lb.members(), b.member());
            service.settle(&lb);
            service.delete(&member);
            service.settle(&lb);
        }
        load.assert_none_failed();
        until("the old processes have ended", || haproxy_pids(&lb.id).len() == 1);
    });
}

#[test]
fn member_changes_and_renames_need_no_reload_and_the_file_follows() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let lb = service.simple(json!({}), json!({ "healthmonitor": monitor("TCP", json!({})) }), &[&a]);
        let (pids, member_a) = (haproxy_pids(&lb.id), service.member_path(&lb, &a));
        let member_b = service.add(&lb.members(), b.member());
        service.update(&member_b, json!({ "weight": 4 }));
        service.change(&lb, &lb.path(), json!({ "name": "renamed", "tags": ["x"] }));
        service.await_operating(&member_b, "ONLINE");
        service.change(&lb, &member_a, json!({ "weight": 0 }));
        assert_eq!(service.show(&member_a)["operating_status"], "DRAINING");
        assert_eq!(spread(&lb.url(), 5), "b=5");
        service.delete(&member_a);
        service.settle(&lb);
        assert_eq!(haproxy_pids(&lb.id), pids);

        let file = std::fs::read_to_string(service.state_dir().join(format!("proxies/{}/haproxy.cfg", lb.id))).unwrap();
        assert!(
            file.contains(id_of(&member_b)) && file.contains("weight 4") && !file.contains(id_of(&member_a)),
            "{file}"
        );
    });
}

#[test]
fn a_member_that_is_disabled_or_deleted_under_a_request_finishes_it_without_a_reload() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        let mut slow = std::net::TcpStream::connect((lb.vip, 80)).unwrap();
        std::io::Write::write_all(&mut slow, b"GET /slow HTTP/1.0\r\n\r\n").unwrap();
        assert_eq!(fetch(&lb.url()).unwrap(), "a");
        let (pids, member) = (haproxy_pids(&lb.id), service.member_path(&lb, &a));
        for (enabled, answer) in [(false, Err("status 503".into())), (true, Ok("a".into()))] {
            service.change(&lb, &member, json!({ "admin_state_up": enabled }));
            assert_eq!(fetch(&lb.url()), answer);
        }
        service.expect(202, "PUT", &lb.members(), json!({ "members": [b.member()] }));
        service.settle(&lb);
        assert_eq!(spread(&lb.url(), 3), "b=3");
        assert!(std::io::read_to_string(slow).unwrap().ends_with("\r\n\r\na"));
        assert_eq!(haproxy_pids(&lb.id), pids);
        let folder = service.state_dir().join(format!("proxies/{}", lb.id));
        std::env::set_current_dir(folder).unwrap();
        until("haproxy has let go of it", || {
            let mut admin = std::os::unix::net::UnixStream::connect("admin.sock").unwrap();
            std::io::Write::write_all(&mut admin, b"show servers state\n").unwrap();
            !std::io::read_to_string(admin).unwrap().contains(id_of(&member))
        });
    });
}

#[test]
fn statistics_add_up_across_reloads_and_restarts() {
    isolated(|| {
        let (mut service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        let await_total = |service: &Service, path: &str, total: u64| {
            let read = || service.show(&format!("{path}/stats"))["total_connections"].as_u64().unwrap();
            assert_eq!(
                eventually("the connections are counted", || Some(read()).filter(|count| *count >= total)),
                total
            );
        };
        spread(&lb.url(), 10);
        let fields =
            json!({ "loadbalancer_id": lb.id, "protocol": "HTTP", "protocol_port": 81, "default_pool_id": lb.pool });
        let second = service.add("listeners", fields);
        service.settle(&lb);
        spread(&lb.url(), 5);
        spread(&lb.url_at(81), 7);
        await_total(&service, &lb.path(), 22);
        await_total(&service, &second, 7);

        service.stop(nix::sys::signal::SIGKILL);
        spread(&lb.url(), 3);
        service.launch(&[]);
        assert!(service.show(&format!("{}/stats", lb.path()))["total_connections"].as_u64() >= Some(22));
        await_total(&service, &lb.listener_path(), 18);
        assert!(service.show(&format!("{}/stats", lb.path()))["bytes_out"].as_u64() > Some(25 * 20));
    });
}

#[test]
fn a_cascade_delete_leaves_no_namespace_link_process_file_or_address() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let survey =
            || (link_names(), sh("ip netns list"), sh(&format!("find {} -mindepth 2", service.state_dir().display())));
        let before = survey();
        let other = service.create("/network/v2.0/networks", json!({}));
        let other =
            service.create("/network/v2.0/subnets", json!({ "network_id": other["id"], "cidr": "192.0.2.0/24" }));
        let lb = service.simple(json!({}), json!({ "healthmonitor": monitor("TCP", json!({})) }), &[&a]);
        service.create(
            &lb.members(),
            json!({ "address": "192.0.2.1", "protocol_port": 80, "subnet_id": other["id"], "backup": true }),
        );
        service.settle(&lb);
        // An old process that a client keeps alive must go too.
        let _open = std::net::TcpStream::connect((lb.vip, 80)).unwrap();
        assert_eq!(fetch(&lb.url()).unwrap(), "a");
        service.change(&lb, &lb.listener_path(), json!({ "connection_limit": 9 }));
        assert!(haproxy_pids(&lb.id).len() >= 2 && survey() != before);

        service.expect(400, "DELETE", &lb.path(), Value::Null);
        service.delete(&format!("{}?cascade=true", lb.path()));
        service.await_gone(&lb.path());
        assert_eq!(haproxy_pids(""), [0; 0]);
        assert_eq!(service.get("/network/v2.0/ports")["ports"], json!([]));
        assert!(!link_names().iter().any(|name| name.starts_with("tap")));
        until("the second network's bridge has gone as well", || survey() == before);
        assert_eq!(service.load_balancer(json!({ "vip_address": lb.vip })).vip, lb.vip);
    });
}

#[test]
fn old_processes_are_bounded_even_across_a_restart_and_idle_ones_cost_no_busy_one_its_place() {
    isolated(|| {
        let (mut service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({ "protocol": "TCP" }), json!({ "protocol": "TCP" }), &[&a]);
        let mut limits = 1000..;
        let mut reload =
            |service: &Service| service.change(&lb, &lb.listener_path(), json!({ "connection_limit": limits.next() }));
        let is_served = |stream: &mut std::net::TcpStream| {
            use std::io::{Read, Write};
            stream
                .write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
                .and_then(|()| stream.read(&mut [0; 512]))
                .is_ok_and(|read| read > 0)
        };
        let connect = || {
            Some(std::net::TcpStream::connect((lb.vip, 80)).unwrap())
                .and_then(|mut stream| is_served(&mut stream).then_some(stream))
                .unwrap()
        };
        let mut clients = vec![connect()];
        (0..20).for_each(|_| reload(&service));
        assert!(is_served(&mut clients[0]));
        for round in 0..17 {
            clients.push(connect());
            reload(&service);
            if round == 8 {
                service.stop(nix::sys::signal::SIGTERM);
                service.launch(&[]);
            }
        }
        assert_eq!(haproxy_pids(&lb.id).len(), 17);
        assert_eq!(clients.iter_mut().map(is_served).collect::<Vec<_>>(), [vec![false; 2], vec![true; 16]].concat());
    });
}
