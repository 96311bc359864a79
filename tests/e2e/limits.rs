//! What docs/limits.md states: past a limit, the refusal names it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::support::*;
use crate::tenants::user;

/// Has sent `request` to the API, from 127.0.0.`host`.
fn connect(host: u8, request: &str) -> TcpStream {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, host], 0)).into()).unwrap();
    socket.connect(&SocketAddr::from(([127, 0, 0, 1], 9876)).into()).unwrap();
    let mut stream = TcpStream::from(socket);
    stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

/// All that comes before the other end hangs up, which it must.
#[track_caller]
fn rest_of(mut stream: &TcpStream) -> String {
    let mut said = Vec::new();
    let end = stream.read_to_end(&mut said).map_err(|error| error.kind());
    assert!(matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
    String::from_utf8_lossy(&said).into()
}

const HEALTH: &str = "GET /healthcheck HTTP/1.1\r\nconnection: close\r\n\r\n";

#[test]
fn a_request_past_a_limit_is_refused_by_name_within_a_cap_on_memory() {
    isolated(|| {
        let service = Service::start();
        let lb = service.simple(json!({}), json!({}), &[]);
        // Allocating more than this would end the process.
        let used: u64 = sh(&format!("awk '/VmData/ {{print $2}}' /proc/{}/status", service.pid())).parse().unwrap();
        sh(&format!("prlimit --pid {} --data={}", service.pid(), (used << 10) + (200 << 20)));

        let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
        let listener = |field: &str, value: String| format!(r#"{{"listener": {{"{field}": {value}}}}}"#);
        for (path, body, status, limit) in [
            (lb.listener_path(), " ".repeat((8 << 20) + 1), 413, "at most 8388608 bytes"),
            (lb.listener_path(), "[".repeat(8 << 20), 400, "at most 32 deep"),
            (lb.listener_path(), list("0", 4_000_000), 400, "at most 500000 values"),
            (lb.listener_path(), list(r#"{"":0}"#, 1_000_000), 400, "at most 100000 objects and lists"),
            (lb.listener_path(), listener("tags", list(r#""a""#, 1_001)), 400, "'tags' must list at most 1000"),
            (lb.listener_path(), listener("allowed_cidrs", list(r#""192.0.2.0/24""#, 10_001)), 400, "at most 10000"),
            (
                lb.members(),
                format!(r#"{{"members": {}}}"#, list(r#"{"":0}"#, 99_000)),
                400,
                "'members' must list at most 10000",
            ),
        ] {
            let reply = service.send("PUT", &path, &[], body).unwrap();
            assert!(reply.status == status && text(&reply.body["faultstring"]).contains(limit), "{limit}: {reply:?}");
        }
        let versions = service.send("GET", "/load-balancer", &[("host", &"a".repeat(60_000))], String::new()).unwrap();
        assert_eq!(versions.body["versions"][0]["links"][0]["href"], "http://localhost/load-balancer/v2");
        let long_head = format!("GET /healthcheck HTTP/1.1\r\na: {}", "a".repeat(64 << 10));
        assert!(rest_of(&connect(1, &long_head)).starts_with("HTTP/1.1 431 Request Header Fields Too Large"));
        service.change(
            &lb,
            &lb.listener_path(),
            json!({ "tags": Vec::from_iter((0..1_000).map(|it| it.to_string())) }),
        );
    });
}

#[test]
fn a_full_api_refuses_the_client_that_fills_it_and_serves_the_others() {
    isolated(|| {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
        let mut service = Service::start();
        service.api.client = client();
        let held = Vec::from_iter((0..1_024).map(|_| connect(2, "")));
        assert!(rest_of(&connect(2, HEALTH)).contains("at most 1024 connections"));
        service.simple(json!({}), json!({}), &[]);
        drop(held);
        until("there is room again", || rest_of(&connect(2, HEALTH)).starts_with("HTTP/1.1 200"));
    });
}

#[test]
fn slow_clients_are_cut_off() {
    isolated(|| {
        let service = Service::start();
        let silent = connect(2, "");
        let half_a_head = connect(2, "GET /healthcheck HTTP/1.1\r\n");
        let idle = connect(2, "GET /healthcheck HTTP/1.1\r\n\r\n");
        let half_a_body = connect(2, "POST /identity/v3/auth/tokens HTTP/1.1\r\ncontent-length: 9\r\n\r\n{");
        let _not_reading = connect(3, &"GET /load-balancer/openapi HTTP/1.1\r\n\r\n".repeat(100));
        let is_open = |host| sh(&format!("ss -Htn state established dst 127.0.0.{host}")).contains(":9876");
        assert!(is_open(3));
        service.get("loadbalancers");

        assert_eq!([&silent, &half_a_head].map(rest_of), ["", ""]);
        assert!(rest_of(&idle).starts_with("HTTP/1.1 200"));
        assert!(rest_of(&half_a_body).contains("The body must arrive within 30 s"));
        until("the one that takes no reply is gone", || !is_open(3));
    });
}

#[test]
fn a_key_that_takes_for_ever_to_open_holds_up_only_its_own_project() {
    isolated(|| {
        let (service, pki) = (Service::start(), Pki::new());
        let tenant = user(&service, "blue", "member");
        pki.issue("site").sh(
            r"printf '%s\n' asn1=SEQUENCE:key [key] how=SEQUENCE:how data=OCTETSTRING:0123456789abcdef \
                [how] id=OID:PBE-SHA1-3DES cost=SEQUENCE:cost [cost] salt=OCTETSTRING:saltsalt rounds=INT:2000000000 >key.conf
              openssl asn1parse -genconf key.conf -noout -out key.der
              (cat site.crt; echo -----BEGIN ENCRYPTED PRIVATE KEY-----; base64 -w64 key.der
               echo -----END ENCRYPTED PRIVATE KEY-----) >slow.pem",
        );
        let network = tenant.create("/network/v2.0/networks", json!({}));
        let subnet =
            tenant.create("/network/v2.0/subnets", json!({ "network_id": network["id"], "cidr": "192.0.2.0/24" }));
        let https = |api: &Api, file| json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": pki.store(api, file) });
        let slow = with(tree(https(&tenant, "slow.pem"), json!({}), &[]), json!({ "vip_subnet_id": subnet["id"] }));
        let refusal = tenant.refusal(400, "POST", "loadbalancers", slow);
        assert!(refusal.contains("within 10 s"), "{refusal}");

        // It is still being read, at the lowest priority.
        let readers = format!("cat /proc/{}/task/*/stat | awk '/certificates/ {{print $19}}'", service.pid());
        assert_eq!(sh(&readers), "19");
        service.simple(https(&service, "site.pem"), json!({}), &[]);
        tenant.create("loadbalancers", json!({ "vip_subnet_id": subnet["id"] }));
    });
}
