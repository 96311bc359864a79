//! Requests a second against the proxies that operators run today, each in a namespace on the same bridge.

use std::fs;
use std::net::{IpAddr, TcpStream};
use std::process::{Command, Stdio};

use crate::Run;
use crate::measure::median;
use crate::member::{self, Members, members};
use crate::process::threads;
use crate::report::{Target, rate, time};
use crate::support::*;
use crate::wrk::Wrk;

const NGINX: [u8; 4] = [10, 77, 9, 1];
const CADDY: [u8; 4] = [10, 77, 9, 2];
const HAPROXY: [u8; 4] = [10, 77, 9, 3];

pub fn run(run: &Run) {
    let (service, _members, pki) = (Service::start(), Members::start(1), Pki::new());
    let certificate = pki.issue("site").store(&service, "site.p12");
    let balancer = service.simple(json!({}), json!({ "members": members(1) }), &[]);
    let https =
        json!({ "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": certificate });
    service.add("listeners", with(https, json!({ "loadbalancer_id": balancer.id, "default_pool_id": balancer.pool })));
    service.settle(&balancer);
    let pem = pki.path("site.pem");
    let _peers = [nginx(&service, &pem), caddy(&service, &pem), hand_tuned(&service, &pem)];

    // Runs in turns are too short to make it grow, and an operator's load would.
    Wrk::start(&balancer.url(), &["-c32", run.size("-d20s", "-d1s")]).finish();
    let newest = haproxy_pids(&balancer.id).into_iter().max().unwrap();
    run.report.note(&format!("after steady load, lbaasd's haproxy has {} thread(s)", threads(newest)));

    let sides = [
        ("lbaasd", balancer.vip),
        ("nginx", NGINX.into()),
        ("Caddy", CADDY.into()),
        ("a hand-tuned haproxy", HAPROXY.into()),
    ];
    for scheme in ["http", "https"] {
        let mut samples = sides.map(|_| (Vec::new(), Vec::new()));
        for round in 0..run.size(15, 1) {
            for side in (0..sides.len()).map(|turn| (turn + round) % sides.len()) {
                let url = format!("{scheme}://{}/", sides[side].1);
                let outcome = Wrk::start(&url, &["-c32", "-d1s", "--latency"]).finish();
                assert!(outcome.failed == 0 && outcome.requests > 0, "{}", outcome.said);
                samples[side].0.push(outcome.rate);
                samples[side].1.push(outcome.percentile_99());
            }
        }
        let medians = samples.map(|(rates, tails)| (median(rates), median(tails)));
        let what = format!("Requests a second, {}, against nginx", scheme.to_uppercase());
        run.report.ratio(&what, rate, [medians[0].0, medians[1].0], Target::AtLeast(1.0));
        for ((name, _), (requests, tail)) in sides.into_iter().zip(medians) {
            run.report.note(&format!("{name}: {}, 99th percentile {}", rate(requests), time(tail)));
        }
    }
}

fn plug(service: &Service, name: &str, address: [u8; 4]) {
    plug_machine(name, &service.network, &format!("{}/16", IpAddr::from(address)));
}

fn start(service: &Service, name: &str, address: [u8; 4], config: &str, arguments: &[&str]) -> Daemon {
    plug(service, name, address);
    let file = format!("/run/{name}.conf");
    fs::write(&file, config).unwrap();
    let mut command = Command::new("ip");
    command.args(["netns", "exec", name, name]).args(arguments).arg(file).stderr(Stdio::null());
    let mut daemon = Daemon(command.envs(["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|it| (it, "/run"))).spawn().unwrap());
    until(&format!("{name} listens"), || {
        assert_eq!(daemon.0.try_wait().unwrap(), None, "{name} has stopped");
        TcpStream::connect((IpAddr::from(address), 443)).is_ok()
    });
    daemon
}

/// A worker for each core, no log, and connections that are kept alive on both sides.
fn nginx(service: &Service, pem: &str) -> Daemon {
    let member = member::address(0);
    let config = format!(
        "daemon off; user root; worker_processes auto; pid /run/nginx.pid; error_log stderr;
         events {{ worker_connections 4096; }}
         http {{
             access_log off; keepalive_requests 1000000;
             upstream member {{ server {member}; keepalive 64; keepalive_requests 1000000; }}
             server {{
                 listen 80 reuseport; listen 443 ssl reuseport;
                 ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate {pem}; ssl_certificate_key {pem};
                 location / {{ proxy_pass http://member; proxy_http_version 1.1; proxy_set_header Connection ''; }}
             }}
         }}"
    );
    start(service, "nginx", NGINX, &config, &["-e", "stderr", "-c"])
}

fn caddy(service: &Service, pem: &str) -> Daemon {
    let upstreams = [json!({ "dial": member::address(0) })];
    let routes = [json!({ "handle": [{ "handler": "reverse_proxy", "upstreams": upstreams }] })];
    let plain = json!({ "listen": [":80"], "routes": routes, "automatic_https": { "disable": true } });
    let policy = json!({ "certificate_selection": { "any_tag": ["site"] } });
    let secure = with(plain.clone(), json!({ "listen": [":443"], "tls_connection_policies": [policy] }));
    let certificates = json!({ "load_files": [{ "certificate": pem, "key": pem, "tags": ["site"] }] });
    let apps =
        json!({ "http": { "servers": { "plain": plain, "secure": secure } }, "tls": { "certificates": certificates } });
    let config = json!({ "admin": { "disabled": true }, "apps": apps });
    start(service, "caddy", CADDY, &config.to_string(), &["run", "--config"])
}

fn hand_tuned(service: &Service, pem: &str) -> Daemon {
    plug(service, "tuned", HAPROXY);
    let sections = format!("listen site\n bind :80\n bind :443 ssl crt {pem}\n server member {}\n", member::address(0));
    member::haproxy("tuned", &["ip", "netns", "exec", "tuned"], &sections, (HAPROXY, 443).into())
}
