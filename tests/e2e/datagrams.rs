//! UDP and SCTP, which nftables carries, and the checks that the agent makes itself.

use std::net::UdpSocket;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::support::*;

impl Responder {
    /// A raw socket that answers an INIT with an INIT ACK, which works on kernels without SCTP.
    fn sctp(port: u16) -> Self {
        let answer = move |packet: &[u8]| {
            let init = packet
                .get(20..)
                .filter(|sctp| sctp.len() >= 32 && sctp[2..4] == port.to_be_bytes() && sctp[12] == 1)?;
            Some(sctp_packet(port, u16::from_be_bytes([init[0], init[1]]), &init[16..20], 2))
        };
        Self::on(([10, 77, 0, 1], port).into(), raw_sctp(), answer)
    }
}

/// One flow. Each has a port of its own, as the kernel remembers a flow after its socket has gone.
struct Flow(UdpSocket);

impl Flow {
    fn to(vip: impl Into<std::net::IpAddr>) -> Self {
        static NEXT_PORT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(10_000);
        let vip = vip.into();
        let socket =
            UdpSocket::bind((if vip.is_ipv4() { "0.0.0.0" } else { "::" }, NEXT_PORT.fetch_add(1, Ordering::Relaxed)))
                .unwrap();
        socket.connect((vip, 53)).unwrap();
        Self(socket)
    }

    fn ask_within(&self, patience: Duration) -> String {
        let mut reply = [0; 64];
        self.0.set_read_timeout(Some(patience)).unwrap();
        self.0
            .send(b"ping")
            .and_then(|_| self.0.recv(&mut reply))
            .map_or("none".into(), |length| String::from_utf8_lossy(&reply[..length]).into())
    }

    fn ask(&self) -> String {
        self.ask_within(Duration::from_secs(20))
    }

    fn is_dropped(&self) -> bool {
        self.ask_within(Duration::from_millis(300)) == "none"
    }
}

fn new_flows(lb: &Balancer, count: usize) -> String {
    tally((0..count).map(|_| Flow::to(lb.vip).ask()))
}

fn two_members(pool: Value) -> (Service, Balancer, Responder, Responder) {
    let (service, a, b) = (Service::start(), Responder::udp("a"), Responder::udp("b"));
    let lb =
        service.load_balancer(udp_tree(pool, &[a.member(json!({ "name": "a" })), b.member(json!({ "name": "b" }))]));
    (service, lb, a, b)
}

fn member_named(service: &Service, lb: &Balancer, name: &str) -> String {
    format!("{}/{}", lb.members(), text(&service.get(&format!("{}?name={name}", lb.members()))["members"][0]["id"]))
}

#[test]
fn flows_follow_the_weights_and_are_counted_across_changes() {
    isolated(|| {
        let (service, lb, _a, _b) = two_members(json!({}));
        assert_eq!((new_flows(&lb, 10), haproxy_pids("")), ("a=5 b=5".into(), vec![]));
        let member_a = member_named(&service, &lb, "a");
        service.change(&lb, &member_a, json!({ "weight": 3 }));
        assert_eq!(new_flows(&lb, 20), "a=15 b=5");

        // With their IP and UDP headers.
        let expected = json!({ "total_connections": 30, "active_connections": 30, "bytes_in": 30 * 32, "bytes_out": 30 * 29, "request_errors": 0 });
        until("they are counted", || service.show(&format!("{}/stats", lb.listener_path())) == expected);
        assert_eq!(service.show(&format!("{member_a}/stats"))["bytes_in"], 20 * 32);

        service.delete(&lb.listener_path());
        service.settle(&lb);
        assert_eq!(
            sh(&format!(
                "ip netns exec {} sh -c 'nft list ruleset; cat /proc/sys/net/ipv4/ip_forward'",
                lb.namespace()
            )),
            "0"
        );
    });
}

#[test]
fn live_flows_leave_a_removed_member_and_the_others_stay() {
    isolated(|| {
        let (service, lb, _a, _b) = two_members(json!({}));
        let flows: Vec<Flow> = (0..6).map(|_| Flow::to(lb.vip)).collect();
        let before: Vec<String> = flows.iter().map(Flow::ask).collect();
        let c = Responder::udp("c");
        service.create(&lb.members(), c.member(json!({ "weight": 200 })));
        service.delete(&member_named(&service, &lb, "a"));
        service.settle(&lb);
        for (flow, before) in flows.iter().zip(before) {
            let now = flow.ask();
            assert!(if before == "a" { now == "b" || now == "c" } else { now == "b" }, "from {before} to {now}");
        }
    });
}

#[test]
fn persistence_survives_a_change_and_the_hashes_keep_to_their_keys() {
    isolated(|| {
        let persistence =
            json!({ "type": "SOURCE_IP", "persistence_timeout": 300, "persistence_granularity": "255.255.255.0" });
        let (service, lb, _a, _b) = two_members(json!({ "session_persistence": persistence }));
        let chosen = Flow::to(lb.vip).ask();
        // Even a member that takes no new clients keeps those that it has.
        service.change(&lb, &member_named(&service, &lb, &chosen), json!({ "weight": 0 }));
        assert_eq!(new_flows(&lb, 8), format!("{chosen}=8"));

        service.update(&member_named(&service, &lb, &chosen), json!({ "weight": 1 }));
        service.change(&lb, &lb.pool_path(), json!({ "session_persistence": null, "lb_algorithm": "SOURCE_IP" }));
        assert!(!new_flows(&lb, 8).contains(' '));
        service.change(&lb, &lb.pool_path(), json!({ "lb_algorithm": "SOURCE_IP_PORT" }));
        assert!(new_flows(&lb, 40).contains(' '));
    });
}

#[test]
fn tcp_and_udp_share_a_port_and_each_family_reaches_its_own_members() {
    isolated(|| {
        let (service, web) = (Service::start(), Backend::start("web"));
        let six =
            service.create("/network/v2.0/subnets", json!({ "network_id": service.network, "cidr": "fd77::/64" }));
        let members = [Responder::udp("four"), Responder::udp_at("six", "[fd77::1]:0")];
        let vips = json!({ "additional_vips": [{ "subnet_id": six["id"], "ip_address": "fd77::80" }] });
        let lb = service.load_balancer(with(
            tree(json!({ "protocol": "TCP", "protocol_port": 53 }), json!({ "protocol": "TCP" }), &[&web]),
            vips,
        ));
        let early = Flow::to(lb.vip);
        assert_eq!(early.ask(), "none");

        let listener = |protocol| json!({ "loadbalancer_id": lb.id, "protocol": protocol, "protocol_port": 53 });
        let udp = service.create("listeners", listener("UDP"));
        let members_json = members.each_ref().map(|member| member.member(json!({})));
        service.create("pools", json!({ "listener_id": udp["id"], "protocol": "UDP", "lb_algorithm": "ROUND_ROBIN", "members": members_json }));
        service.refusal(409, "POST", "listeners", listener("HTTP"));
        service.settle(&lb);
        let over_ipv6 = Flow::to("fd77::80".parse::<std::net::IpAddr>().unwrap()).ask();
        assert_eq!([fetch(&lb.url_at(53)).unwrap(), early.ask(), over_ipv6], ["web", "four", "six"]);
    });
}

#[test]
fn sources_open_flows_and_the_rate_of_new_ones_are_limited() {
    isolated(|| {
        let (service, lb, _a, _b) = two_members(json!({}));
        let open = Flow::to(lb.vip);
        assert_ne!(open.ask(), "none");
        service.change(&lb, &lb.listener_path(), json!({ "allowed_cidrs": ["192.0.2.0/24"] }));
        assert!(open.is_dropped());

        service.change(
            &lb,
            &lb.listener_path(),
            json!({ "allowed_cidrs": ["10.77.0.0/24", "10.0.0.0/8"], "connection_limit": 2 }),
        );
        assert_eq!(new_flows(&lb, 2), "a=1 b=1");
        service.change(&lb, &member_named(&service, &lb, "a"), json!({ "weight": 2 }));
        assert!(Flow::to(lb.vip).is_dropped() && open.ask() != "none");

        service.change(&lb, &lb.listener_path(), json!({ "connection_limit": -1, "rate_limit": 1 }));
        let burst: Vec<Flow> = (0..40).map(|_| Flow::to(lb.vip)).inspect(|flow| drop(flow.0.send(b"first"))).collect();
        assert!(burst.iter().rev().any(Flow::is_dropped));
    });
}

#[test]
fn a_udp_member_that_refuses_its_check_loses_its_flows_also_across_a_restart() {
    isolated(|| {
        let (mut service, lb, _a, b) =
            two_members(json!({ "healthmonitor": monitor("UDP-CONNECT", json!({ "delay": 3 })) }));
        let (member_b, address) = (member_named(&service, &lb, "b"), b.address.to_string());
        service.await_operating(&member_b, "ONLINE");
        let flows = [Flow::to(lb.vip), Flow::to(lb.vip)];
        assert_eq!(tally(flows.iter().map(Flow::ask)), "a=1 b=1");
        drop(b);
        service.await_operating(&member_b, "ERROR");
        until("its flow has moved", || flows.iter().all(|flow| flow.ask() == "a"));
        assert!(text(&service.show(&format!("{member_b}/stats"))["last_check"]).contains("refused"));

        let rules = || sh(&format!("ip netns exec {} nft --handle --stateless list ruleset", lb.namespace()));
        until("the rules are complete", || rules().contains("loaded_"));
        let before = rules();
        service.stop(nix::sys::signal::SIGKILL);
        service.launch(&[]);
        service.change(&lb, &lb.path(), json!({}));
        assert_eq!((rules(), new_flows(&lb, 4)), (before, "a=4".into()));

        let _b = Responder::udp_at("b", &address);
        until("it is back", || new_flows(&lb, 2) == "a=1 b=1");
    });
}

#[test]
fn udp_members_can_be_checked_over_tcp_and_http() {
    isolated(|| {
        let (service, a, web) = (Service::start(), Responder::udp("a"), Backend::start("web"));
        let members = [a.member(json!({ "name": "a", "monitor_port": web.address.port() }))];
        let checks =
            [monitor("HTTP", json!({ "url_path": "/health", "expected_codes": "200-204" })), monitor("TCP", json!({}))];
        let [http, tcp] = checks.map(|check| {
            member_named(&service, &service.load_balancer(udp_tree(json!({ "healthmonitor": check }), &members)), "a")
        });
        service.await_operating(&http, "ONLINE");
        web.set_healthy(false);
        service.await_operating(&http, "ERROR");
        service.await_operating(&tcp, "ONLINE");
        drop(web);
        service.await_operating(&tcp, "ERROR");
    });
}

#[test]
fn a_member_that_stops_answering_pings_gets_no_traffic_and_causes_no_reload() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        plug_machine("machine", &service.network, "10.77.0.2/16");
        let b = Backend::on("b", within("machine", || std::net::TcpListener::bind("10.77.0.2:80").unwrap()));
        let tree = tree(json!({}), json!({ "healthmonitor": monitor("PING", json!({})) }), &[&a, &b]);
        let lb = service.load_balancer(with(tree, json!({ "vip_address": "10.77.0.80" })));
        let (member_b, pids) = (service.member_path(&lb, &b), haproxy_pids(&lb.id));
        service.await_operating(&member_b, "ONLINE");
        for (ignore, status, expected) in [(1, "ERROR", "a=4"), (0, "ONLINE", "a=2 b=2")] {
            sh(&format!("ip netns exec machine sh -c 'echo {ignore} > /proc/sys/net/ipv4/icmp_echo_ignore_all'"));
            service.await_operating(&member_b, status);
            service.change(&lb, &lb.path(), json!({}));
            assert_eq!((spread(&lb.url(), 4), haproxy_pids(&lb.id)), (expected.into(), pids.clone()));
        }
    });
}

#[test]
fn an_sctp_init_reaches_the_member_that_passes_its_check() {
    isolated(|| {
        let (service, member) = (Service::start(), Responder::sctp(9000));
        let members = [member.member(json!({ "name": "live" })), with(host_member(9001), json!({ "name": "dead" }))];
        let pool = json!({ "protocol": "SCTP", "members": members, "healthmonitor": monitor("SCTP", json!({})) });
        let lb = service.simple(json!({ "protocol": "SCTP", "protocol_port": 3868 }), pool, &[]);
        sh(DROP_SCTP_ABORTS);
        service.await_operating(&member_named(&service, &lb, "live"), "ONLINE");
        service.await_operating(&member_named(&service, &lb, "dead"), "ERROR");
        service.change(&lb, &lb.path(), json!({}));

        [5000, 5001].into_iter().for_each(|port| await_sctp_answer(lb.vip, port));
    });
}
