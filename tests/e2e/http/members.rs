//! How members are spoken to.

use std::net::TcpListener;
use std::time::Duration;

use super::*;

fn read_head(stream: &mut impl Read) -> String {
    let mut head = Vec::new();
    let mut byte = [0];
    while !head.ends_with(b"\r\n\r\n") && stream.read_exact(&mut byte).is_ok() {
        head.extend(byte);
    }
    String::from_utf8_lossy(&head).into()
}

const UPGRADE: &str = "GET /socket HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

/// Answers any other request with 200. After an upgrade it sends back what it receives.
fn start_websocket_member(port: u16) {
    let listener = TcpListener::bind(("10.77.0.1", port)).unwrap();
    let serve = |mut stream: TcpStream| {
        if !read_head(&mut stream).contains("websocket") {
            return stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
        let accept = "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
        write!(stream, "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n{accept}\r\n\r\n")?;
        std::io::copy(&mut &stream, &mut &stream).map(drop)
    };
    std::thread::spawn(move || listener.incoming().for_each(|stream| drop(std::thread::spawn(move || serve(stream?)))));
}

#[test]
fn only_a_request_that_is_safe_to_repeat_is_sent_to_a_second_member() {
    isolated(|| {
        let site = Site::start();
        site.members[1].set_healthy(false);
        let members = [0, 1].map(|index| site.members[index].address);
        let pool = json!({ "name": "both", "members": members, "retry": { "attempts": 2, "statuses": [500] } });
        site.apply_with(json!([{ "port": 80, "pool": "both" }]), json!([pool]));
        let statuses =
            |method: &str| tally((0..6).map(|_| ask(&format!("{method} /health"), "Content-Length: 0").gist()));
        assert_eq!(["GET", "PUT", "POST"].map(statuses), ["204=6", "204=6", "204=3 500=3"]);
    });
}

#[test]
fn a_websocket_outlasts_the_timeouts_for_data_by_the_one_for_tunnels() {
    isolated(|| {
        let site = Site::start();
        start_websocket_member(8100);
        let hasty = |port: u16| json!({ "port": port, "pool": "ws", "timeout_client_data": 1_000, "timeout_member_data": 1_000 });
        let listeners = json!([with(hasty(80), json!({ "timeout_tunnel": 60_000 })), hasty(81)]);
        site.apply_with(listeners, json!([{ "name": "ws", "members": ["10.77.0.1:8100"] }]));
        let [mut patient, mut other] = [80, 81].map(|port| {
            let mut stream = TcpStream::connect((VIP, port)).unwrap();
            stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
            stream.write_all(UPGRADE.as_bytes()).unwrap();
            assert!(read_head(&mut stream).contains(" 101 "));
            stream
        });
        assert_eq!(other.read(&mut [0]).unwrap(), 0, "the younger one is closed");
        patient.write_all(b"still\r\n\r\n").unwrap();
        assert_eq!(read_head(&mut patient), "still\r\n\r\n");
    });
}

#[test]
fn a_websocket_reaches_a_member_that_offers_http_2_for_all_else() {
    isolated(|| {
        let (site, pki) = (Site::start(), Pki::new());
        start_websocket_member(8100);
        let front = format!(
            "global\n h2-workaround-bogus-websocket-clients\ndefaults\n mode http\n timeout client 9s\n timeout server 9s\n \
             timeout connect 9s\nlisten l\n bind 10.77.0.1:8101 ssl crt {} alpn h2,http/1.1\n server s 10.77.0.1:8100\n",
            pki.issue("m").path("m.pem")
        );
        std::fs::write("/run/front.cfg", front).unwrap();
        let _front = Daemon::start(
            std::process::Command::new("haproxy").args(["-db", "-n", "100", "-f", "/run/front.cfg"]),
            8101,
        );
        let pool = json!({ "name": "ws", "tls_enabled": true, "members": ["10.77.0.1:8101"] });
        site.apply_with(json!([{ "port": 80, "pool": "ws" }]), json!([pool]));
        let mut stream = TcpStream::connect((VIP, 80)).unwrap();
        for (request, status) in [("GET / HTTP/1.1\r\nHost: x\r\n\r\n", " 200 "), (UPGRADE, " 101 ")] {
            stream.write_all(request.as_bytes()).unwrap();
            let head = read_head(&mut stream);
            assert!(head.contains(status), "{head}");
        }
    });
}

#[test]
fn a_member_that_is_added_without_a_reload_keeps_its_connections_alive() {
    isolated(|| {
        let site = Site::start();
        let _member = Daemon::haproxy(8101, "", "%[src_port] ");
        for members in [json!([]), json!(["10.77.0.1:8101"])] {
            site.apply_with(json!([{ "port": 80, "pool": "late" }]), json!([{ "name": "late", "members": members }]));
        }
        let ports = tally(curl(&[VIP; 9].join(" ")).split_whitespace().map(String::from));
        assert!(ports.ends_with("=9"), "{ports}");
    });
}

#[test]
fn an_h2c_member_is_checked_and_its_trailers_arrive() {
    isolated(|| {
        let site = Site::start();
        site.write("index.html", "well");
        let mut server = std::process::Command::new("nghttpd");
        server
            .args(["--no-tls", "--echo-upload", "--trailer=grpc-status: 5", "8100"])
            .current_dir(&site.service.folder);
        let _member = Daemon::start(&mut server, 8100);
        let monitor = json!({ "type": "http", "url_path": "/index.html", "delay": 1, "timeout": 1, "max_retries": 1 });
        let pool = |members: Value| json!([{ "name": "grpc", "h2c": true, "monitor": monitor, "members": members }]);
        let listeners = json!([{ "port": 80, "pool": "grpc" }]);
        site.apply_with(listeners.clone(), pool(json!([])));
        site.apply_with(listeners, pool(json!(["10.77.0.1:8100"])));
        until("the member is ONLINE", || succeed(&site.service, "status web").contains("It answered 200."));
        let call = "nghttp -v -H 'content-type: application/grpc' -H 'te: trailers' -d /run/message";
        let exchange = sh(&format!("printf hello > /run/message; {call} http://{VIP}/pkg.Echo/Say"));
        assert!(exchange.split_once("hello").is_some_and(|(_, after)| after.contains("grpc-status: 5")), "{exchange}");
    });
}

#[test]
fn a_member_with_a_verified_certificate_is_checked_as_clients_reach_it() {
    isolated(|| {
        let (site, pki) = (Site::start(), Pki::new());
        let _member = Daemon::haproxy(8101, &format!("ssl crt {} alpn h2,http/1.1", pki.issue("m").path("m.pem")), "m");
        let monitor = json!({ "type": "https", "delay": 1, "timeout": 1, "max_retries": 1 });
        let authority = pki.store(&site.service, "ca.crt");
        let pool = json!({ "name": "tls", "tls_enabled": true, "ca_tls_container_ref": authority, "monitor": monitor });
        for members in [json!([]), json!(["10.77.0.1:8101"])] {
            site.apply_with(
                json!([{ "port": 80, "pool": "tls" }]),
                json!([with(pool.clone(), json!({ "members": members }))]),
            );
        }
        until("the member is ONLINE", || succeed(&site.service, "status web").contains("It answered 200."));
        assert_eq!(ask("GET /", "Host: shop.example").gist(), "m");
    });
}

#[test]
fn sessions_whose_long_cookies_begin_alike_each_keep_their_member() {
    isolated(|| {
        let site = Site::start();
        let start = "j".repeat(200);
        let answer = |name: &str| format!("{name}' hdr set-cookie 'sid={start}{name}");
        let _members = [Daemon::haproxy(8101, "", &answer("one")), Daemon::haproxy(8102, "", &answer("two"))];
        let persistence = json!({ "type": "app_cookie", "cookie_name": "sid" });
        let pool = json!({ "name": "jwt", "session_persistence": persistence, "members": ["10.77.0.1:8101", "10.77.0.1:8102"] });
        site.apply_with(json!([{ "port": 80, "pool": "jwt" }]), json!([pool]));
        assert_eq!(spread(&format!("http://{VIP}"), 2), "one=1 two=1");
        for name in ["one", "one", "two", "two", "one"] {
            assert_eq!(ask("GET /", &format!("Cookie: sid={start}{name}")).gist(), name);
        }
    });
}

#[test]
fn a_file_with_no_protocol_leaves_a_tcp_listener_its_http_pool() {
    isolated(|| {
        let site = Site::start();
        let listeners = json!([{ "port": 80, "protocol": "tcp", "pool": "old" }]);
        site.apply_with(listeners.clone(), json!([{ "name": "old", "protocol": "http" }]));
        save(&site.service, &site.file(listeners, json!([{ "name": "old" }])));
        assert!(succeed(&site.service, "apply -f lb.yaml").starts_with("Nothing to change."));
    });
}

#[test]
fn the_proxy_header_tells_of_the_clients_tls() {
    isolated(|| {
        let (site, pki) = (Site::start(), Pki::new());
        let member = TcpListener::bind("10.77.0.1:8100").unwrap();
        let listener = json!({ "port": 443, "pool": "p", "certificates": [pki.issue("a").path("a.pem")] });
        site.apply_with(
            json!([listener]),
            json!([{ "name": "p", "protocol": "proxyv2", "members": ["10.77.0.1:8100"] }]),
        );
        let client = std::thread::spawn(|| sh(&format!("curl -sk -m 20 https://{VIP} || true")));
        let (mut stream, mut start) = (member.accept().unwrap().0, [0; 16]);
        stream.read_exact(&mut start).unwrap();
        let mut rest = vec![0; u16::from_be_bytes([start[14], start[15]]).into()];
        stream.read_exact(&mut rest).unwrap();
        assert!(String::from_utf8_lossy(&rest).contains("TLSv1.3"), "{rest:?}");
        drop(stream);
        client.join().unwrap();
    });
}
