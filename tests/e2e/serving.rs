//! Statuses, explanations and metrics follow what haproxy and nftables count.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use nix::sys::signal::Signal;

use crate::support::*;

/// A member whose `/health` always passes, and which gives all other requests the status that is set.
fn member_answering(status: u16) -> (Value, Arc<AtomicU16>) {
    let listener = eventually("the member's address is usable", || TcpListener::bind("10.77.0.1:0").ok());
    let member = host_member(listener.local_addr().unwrap().port());
    let status = Arc::new(AtomicU16::new(status));
    let current = status.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = [0; 2048];
            if stream.read(&mut request).is_ok() {
                let status = if request.starts_with(b"GET /health") { 200 } else { current.load(Ordering::Relaxed) };
                _ = write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
            }
        }
    });
    (member, status)
}

/// Returns its `serving_status_reason`.
#[track_caller]
fn await_serving(service: &Service, path: &str, status: &str, words: &str) -> String {
    eventually(&format!("{path} is {status}, with '{words}'"), || {
        let view = service.show(path);
        let reason = view["serving_status_reason"].as_str().unwrap_or_default();
        (view["serving_status"] == status && reason.contains(words)).then(|| reason.to_owned())
    })
}

fn command(service: &Service, words: &[&str]) -> (i32, String) {
    let output = lbaasd().args(words).arg("--state-dir").arg(service.state_dir()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

/// The values of the series with this name whose labels hold all of these words.
fn series(service: &Service, name: &str, words: &[&str]) -> Vec<String> {
    let sheet = text(&service.get("/metrics"));
    let lines = sheet.lines().filter(|line| line.starts_with(&format!("lbaasd_{name}{{")));
    let lines = lines.filter(|line| words.iter().all(|word| line.contains(word)));
    lines.map(|line| line.rsplit(' ').next().unwrap().into()).collect()
}

fn hold_connections(lb: &Balancer, port: u16, count: usize) -> Vec<TcpStream> {
    (0..count).map(|_| TcpStream::connect((lb.vip, port)).unwrap()).collect()
}

/// Each from a port of its own. The sockets are returned, so that no port comes twice.
fn start_flows(lb: &Balancer, count: usize) -> Vec<UdpSocket> {
    let start = |_| {
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        socket.send_to(b"ping", (lb.vip, 53)).unwrap();
        socket
    };
    (0..count).map(start).collect()
}

#[test]
fn a_member_that_passes_its_check_and_answers_503_is_named_until_it_recovers() {
    isolated(|| {
        let service = Service::start();
        let (good, _) = member_answering(200);
        let (bad, status) = member_answering(503);
        let socket = format!("10.77.0.1:{}", bad["protocol_port"]);
        let check = monitor("HTTP", json!({ "url_path": "/health", "delay": 20, "timeout": 20 }));
        let lb = service.simple(json!({}), json!({ "members": [good, bad], "healthmonitor": check }), &[]);
        await_serving(&service, &lb.path(), "SERVING", "");
        assert_eq!((0..20).filter(|_| fetch(&lb.url()).is_err()).count(), 10);

        let words = format!("{socket} of the pool 'pool' answered 10 of 10 requests (100%) with 5xx");
        await_serving(&service, &lb.path(), "PARTIAL", &words);
        let blamed = service.show_all(&format!("{}?serving_status=NOT_SERVING", lb.members()));
        assert_eq!(blamed.len(), 1);
        assert_eq!(blamed[0]["protocol_port"], bad["protocol_port"]);
        assert_eq!(blamed[0]["operating_status"], "ONLINE");
        assert_eq!(service.show(&lb.path())["operating_status"], "DEGRADED");
        assert_eq!(service.show_all("loadbalancers?serving_status=PARTIAL").len(), 1);
        assert_eq!(service.show_all("loadbalancers?serving_status=SERVING").len(), 0);

        let (code, said) = command(&service, &["explain", &lb.id]);
        assert!(code == 4 && said.contains(&words) && said.contains("10 of 20 requests (50%)"), "{said}");
        for words_of_command in [&["status"][..], &["status", &lb.id], &["status", "--json"]] {
            let (_, said) = command(&service, words_of_command);
            assert!(said.contains("PARTIAL") && said.contains(&words), "{said}");
        }
        until("they are counted", || series(&service, "listener_responses_total", &["code=\"5xx\""]) == ["10"]);
        assert_eq!(series(&service, "member_responses_total", &["code=\"5xx\"", &socket]), ["10"]);
        assert_eq!(service.show(&format!("{}/tree", lb.path()))["stats"]["responses"]["5xx"], 10);

        status.store(200, Ordering::Relaxed);
        assert!((0..200).all(|_| fetch(&lb.url()).is_ok()));
        await_serving(&service, &lb.path(), "SERVING", "");
        assert_eq!(service.show(&lb.path())["operating_status"], "ONLINE");
        assert_eq!(command(&service, &["explain", &lb.id]).0, 0);
    });
}

#[test]
fn the_dead_only_member_of_an_unchecked_pool_is_named_for_each_protocol() {
    isolated(|| {
        let service = Service::start();
        let dead = || json!({ "members": [host_member(9)] });
        let http = service.simple(json!({}), dead(), &[]);
        let tcp = service.simple(json!({ "protocol": "TCP" }), with(dead(), json!({ "protocol": "TCP" })), &[]);
        let closed_port = service.load_balancer(udp_tree(json!({}), &[host_member(9)]));
        let no_machine =
            service.load_balancer(udp_tree(json!({}), &[json!({ "address": "10.77.9.9", "protocol_port": 9 })]));
        let _flows = [start_flows(&closed_port, 2), start_flows(&no_machine, 2)];
        std::thread::scope(|scope| {
            for lb in [&http, &tcp] {
                scope.spawn(|| fetch(&lb.url()).unwrap_err());
            }
        });

        let refused = "10.77.0.1:9 of the pool 'pool' refused or did not take 4 of 4 connection attempts (100%)";
        for (lb, words) in [
            (&http, refused),
            (&tcp, refused),
            (&closed_port, "10.77.0.1:9 of the pool 'pool' could not be reached"),
            (&no_machine, "10.77.9.9:9 of the pool 'pool' could not be reached"),
        ] {
            await_serving(&service, &lb.path(), "NOT_SERVING", words);
            assert_eq!(service.show_all(&lb.members())[0]["operating_status"], "NO_MONITOR");
            assert_eq!(service.show(&format!("{}/explanation", lb.path()))["serving"], false);
        }
    });
}

#[test]
fn a_listener_at_a_limit_is_degraded_until_there_is_room() {
    isolated(|| {
        let service = Service::start();
        let member = Backend::start("a");
        let responder = Responder::udp("b");
        let own = service.simple(json!({ "connection_limit": 2 }), json!({}), &[&member]);
        let data = json!({ "max_connections": 100 }).to_string();
        let profile =
            service.create("flavorprofiles", json!({ "name": "p", "provider_name": "haproxy", "flavor_data": data }));
        let flavor = service.create("flavors", json!({ "name": "small", "flavor_profile_id": profile["id"] }));
        let shared =
            service.load_balancer(with(tree(json!({}), json!({}), &[&member]), json!({ "flavor_id": flavor["id"] })));
        let udp = service.load_balancer(udp_tree(json!({}), &[responder.member(json!({}))]));
        service.change(&udp, &udp.listener_path(), json!({ "connection_limit": 2 }));

        let held = [hold_connections(&own, 80, 3), hold_connections(&shared, 80, 101)];
        let _flows = start_flows(&udp, 5);
        for (lb, words) in [
            (&own, "HTTP:80 is at its connection_limit of 2"),
            (&shared, "at its limit of 100 for all listeners"),
            (&udp, "UDP:53 dropped 3 packet(s)"),
        ] {
            await_serving(&service, &lb.path(), "PARTIAL", words);
            for path in [lb.listener_path(), lb.path()] {
                assert_eq!(service.show(&path)["operating_status"], "DEGRADED");
            }
        }
        assert_eq!(series(&service, "listener_up", &[]), ["1"; 3]);

        drop(held);
        for lb in [&own, &shared] {
            await_serving(&service, &lb.path(), "SERVING", "");
            assert_eq!(service.show(&lb.listener_path())["operating_status"], "ONLINE");
        }
    });
}

#[test]
fn one_whose_only_member_is_drained_answers_503_and_is_not_green_in_the_dashboard() {
    isolated(|| {
        Browser::keep_addresses_still();
        let service = Service::start();
        let member = Backend::start("a");
        let lb = service.simple(json!({}), json!({}), &[&member]);
        service.change(&lb, &service.member_path(&lb, &member), json!({ "weight": 0 }));
        assert_eq!(fetch(&lb.url()), Err("status 503".into()));
        assert_eq!(service.show(&lb.path())["operating_status"], "ONLINE");

        let browser = Browser::open();
        browser.await_focus("[name=user]");
        browser.press(&["admin", TAB, &service.password(), TAB, "admin", ENTER]);
        browser.await_text("tbody .badge.bad", "Not serving");
        browser.await_text("tbody", &format!("{} of the pool 'pool' is drained", member.address));
        browser.screenshot("not-serving-list");
        browser.click("tbody a");
        browser.await_text("#explanation", "Not serving any client");
        assert_eq!(browser.count("main .badge.good"), 0);
        browser.screenshot("not-serving");
        assert_eq!(browser.errors(), [Value::Null; 0]);
    });
}

#[test]
fn an_access_log_outlasts_resyncs_a_crash_of_haproxy_and_a_restart() {
    isolated(|| {
        let mut service = Service::start_with("resync_interval = 0.2", &[]);
        let member = Backend::start("a");
        let lb = service.simple(json!({ "access_log": true }), json!({}), &[&member]);
        let requests = |service: &Service| -> Vec<String> {
            let log = service.show(&format!("{}/access_log", lb.listener_path()));
            log["lines"].as_array().unwrap().iter().map(|line| text(&line["request"])).collect()
        };
        fetch(&format!("{}/one", lb.url())).unwrap();
        until("it is logged", || requests(&service) == ["GET /one"]);
        // Counters are saved 2 s after their reading, which leaves time for several resyncs.
        until("it is counted", || {
            assert_eq!(requests(&service), ["GET /one"]);
            service.show(&format!("{}/stats", lb.path()))["total_connections"] == 1
        });

        let crashed = haproxy_pids(&lb.id);
        signal(crashed[0], Signal::SIGKILL);
        until("haproxy is back", || haproxy_pids(&lb.id).iter().any(|pid| !crashed.contains(pid)));
        until("it serves", || fetch(&format!("{}/two", lb.url())).is_ok());
        until("both are logged", || requests(&service) == ["GET /one", "GET /two"]);

        service.stop(Signal::SIGTERM);
        service.launch(&[]);
        until("what haproxy holds is read again", || requests(&service) == ["GET /two"]);
    });
}

#[test]
fn connections_that_were_kept_over_a_reload_are_still_counted_after_a_restart() {
    isolated(|| {
        let mut service = Service::start();
        let member = Backend::start("a");
        let lb = service.simple(json!({ "protocol": "TCP" }), json!({ "protocol": "TCP" }), &[&member]);
        let paths = [lb.path(), service.member_path(&lb, &member)];
        let await_counts = |service: &Service, open: u64, total: u64| {
            for path in &paths {
                until(&format!("{path} has {open} open connections of {total}"), || {
                    let stats = service.show(&format!("{path}/stats"));
                    stats["active_connections"] == open && stats["total_connections"] == total
                });
            }
        };
        let old = hold_connections(&lb, 80, 10);
        await_counts(&service, 10, 10);
        service.change(&lb, &lb.listener_path(), json!({ "connection_limit": 99 }));

        service.stop(Signal::SIGTERM);
        let _new = hold_connections(&lb, 80, 1);
        service.launch(&[]);
        await_counts(&service, 11, 11);
        drop(old);
        await_counts(&service, 1, 11);
    });
}

#[test]
fn removing_the_last_udp_listener_leaves_the_checks_of_haproxy() {
    isolated(|| {
        let service = Service::start();
        let member = Backend::start("a");
        let lb = service.simple(json!({}), json!({ "healthmonitor": monitor("TCP", json!({})) }), &[&member]);
        let udp = service.add("listeners", json!({ "loadbalancer_id": lb.id, "protocol": "UDP", "protocol_port": 53 }));
        service.settle(&lb);
        let path = service.member_path(&lb, &member);
        service.await_operating(&path, "ONLINE");

        service.delete(&udp);
        // Observations come before the report that ends the deletion.
        service.await_gone(&udp);
        assert_eq!(service.show(&path)["operating_status"], "ONLINE");
        assert_eq!(fetch(&lb.url()).unwrap(), "a");
    });
}

#[test]
fn a_certificate_that_is_the_default_and_also_for_sni_has_one_series() {
    isolated(|| {
        let service = Service::start();
        let pki = Pki::new();
        let pem = std::fs::read_to_string(pki.issue("www").path("www.pem")).unwrap();
        let secret = json!({ "payload": pem, "payload_content_type": "text/plain" });
        let url = service.expect(201, "POST", "/key-manager/v1/secrets", secret)["secret_ref"].clone();
        let tls =
            json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": url, "sni_container_refs": [url] });
        service.simple(tls, json!({}), &[]);
        assert_eq!(series(&service, "certificate_expiry_timestamp_seconds", &[]).len(), 1);
    });
}
