//! Listeners that forward by `nat` or `direct`, on networks that are not announced.

use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};
use std::time::Duration;

use crate::support::commands::*;
use crate::support::*;

const VIP: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 77, 0, 80));
const MOMENT: Duration = Duration::from_millis(500);

fn file(listener: &str, pool: &str) -> String {
    format!(
        "load_balancers:\n- {{name: web, address: {VIP}, listeners: [{{pool: app, {listener}}}], pools: [{{name: app, {pool}}}]}}"
    )
}

fn await_open_connections(service: &Service, path: &str, count: usize) -> Value {
    let statistics = || service.show(&format!("{path}/stats"));
    eventually("the connections are counted", || Some(statistics()).filter(|it| it["active_connections"] == count))
}

#[test]
fn tcp_by_nat_has_weights_backups_draining_and_statistics_and_no_haproxy() {
    isolated(|| {
        let service = Service::start();
        for (port, name) in [(8001, "one"), (8002, "two"), (8003, "spare")] {
            greet_on(port, name);
        }
        let nat = "port: 5432, protocol: tcp, forwarding: nat";
        let members = "members: [{address: 10.77.0.1, port: 8001, weight: 3}, '10.77.0.1:8002', \
                       {address: 10.77.0.1, port: 8003, backup: true}]";
        let web = Balancer::from(&apply(&service, &file(nat, members)));
        assert!(haproxy_pids(&web.id).is_empty());
        assert!(succeed(&service, "export").contains("forwarding: NAT"));

        let mut open = Conversation::many((VIP, 5432), 8);
        assert_eq!(members_of(&open), "one=6 two=2");
        await_open_connections(&service, &web.listener_path(), 8);
        until("they are saved", || service.show(&format!("{}/stats", web.path()))["total_connections"] == 8);

        // On a busy machine, its time is up before the host has the new weight.
        assert_eq!(run(&service, "member drain web 10.77.0.1:8001 --timeout 1").0, 5);
        service.settle(&web);
        fail(&service, "member drain web 10.77.0.1:8001 --timeout 1", 5, "6");
        assert_eq!(members_of(&Conversation::many((VIP, 5432), 4)), "two=4");
        assert_eq!(broken(&mut open), 0);
        open.retain(|it| it.member == "two");
        succeed(&service, "member drain web 10.77.0.1:8001");

        // Nothing listens on the port of these checks.
        let failing = "monitor: {type: tcp, delay: 1, timeout: 1}, \
            members: [{address: 10.77.0.1, port: 8002, monitor_port: 9}, {address: 10.77.0.1, port: 8003, backup: true}]";
        apply(&service, &file(nat, failing));
        until("the backup takes over", || Conversation::open((VIP, 5432)).unwrap().member == "spare");
        assert_eq!(broken(&mut open), 0, "a member that fails its check keeps its connections");

        apply(&service, &file(&format!("{nat}, allowed_cidrs: 192.0.2.0/24"), members));
        assert!(Conversation::open_within((VIP, 5432), MOMENT).is_err());
        apply(&service, &file("port: 5432, protocol: tcp", members));
        assert!(Conversation::open((VIP, 5432)).is_ok() && haproxy_pids(&web.id).len() == 1);
    });
}

#[test]
fn a_member_that_refuses_connections_by_nat_is_not_called_serving() {
    isolated(|| {
        let service = Service::start();
        let web = apply(&service, &file("port: 80, protocol: tcp, forwarding: nat", "members: ['10.77.0.1:9']"));
        until("the status says so", || {
            assert!(Conversation::open((VIP, 80)).is_err());
            service.show(&Balancer::from(&web).path())["serving_status"] == "NOT_SERVING"
        });
        assert!(run(&service, "explain web").1.contains("refused or did not take"));
    });
}

#[test]
fn a_range_of_ports_reaches_the_member_on_the_port_that_the_client_asked_for() {
    isolated(|| {
        let service = Service::start();
        for (port, name) in [(7000, "first"), (7002, "last"), (7003, "beyond")] {
            greet_on(port, name);
        }
        let members = "members: ['10.77.0.1:7000']";
        let web = Balancer::from(&apply(&service, &file("port: 7000-7002, protocol: tcp, forwarding: nat", members)));
        let open = [7000, 7002].map(|port| Conversation::open((VIP, port)).unwrap());
        assert_eq!(members_of(&open), "first=1 last=1");
        assert!(Conversation::open((VIP, 7003)).is_err());
        await_open_connections(&service, &web.listener_path(), 2);

        let within_it = json!({ "loadbalancer_id": web.id, "protocol": "TCP", "protocol_port": 7001 });
        assert!(service.refusal(409, "POST", "listeners", within_it).contains("7001"));
        apply(&service, &file("port: 7000, last_port: 7003, protocol: tcp, forwarding: nat", members));
        assert_eq!(Conversation::open((VIP, 7003)).unwrap().member, "beyond");
        let rules = service.show_all("/network/v2.0/security-group-rules?port_range_min=7000");
        assert_eq!(Vec::from_iter(rules.iter().map(|rule| &rule["port_range_max"])), [7003]);

        save(&service, &file("port: 7000-7003, protocol: tcp", members));
        fail(
            &service,
            "apply -f lb.yaml",
            2,
            "line 2: 'last_port' makes a range of ports, which needs a 'forwarding' of NAT or DIRECT",
        );
    });
}

#[test]
fn a_member_with_port_security_may_answer_from_the_vip_on_the_listeners_port_and_no_more() {
    isolated(|| {
        let cluster = Cluster::start();
        let group = cluster.create("/network/v2.0/security-groups", json!({ "name": "open" }))["id"].take();
        let rule = json!({ "security_group_id": group, "direction": "ingress" });
        cluster.create("/network/v2.0/security-group-rules", rule);
        let member = cluster.machine(2, json!({ "network_id": cluster.network, "security_groups": [group] }));
        let echo = member.run(|| {
            hold_vips(&[VIP]);
            greet_on(80, "member");
            UdpSocket::bind((VIP, 53)).unwrap()
        });
        let _echo = Responder::on((VIP, 53).into(), echo, |_| Some("pong".into()));
        let members = |port| {
            format!(
                "monitor: {{type: tcp, delay: 1, timeout: 1}}, members: [{{address: {}, port: {port}, monitor_port: 80}}]",
                member.address
            )
        };

        // It starts on the VIP's own port, and gets another for its checks.
        apply(&cluster, &file("port: 80, protocol: tcp", &members(80)));
        let web = Balancer::from(&apply(&cluster, &file("port: 80, protocol: tcp, forwarding: direct", &members(80))));
        let mut open = eventually("the member answers", || Conversation::open_within((VIP, 80), MOMENT).ok());
        assert_eq!(open.seen_from.to_string(), "10.77.0.1");
        assert_eq!(open.say("big").unwrap().len(), BIG_ANSWER);
        until("its check passes", || cluster.show_all(&web.members())[0]["operating_status"] == "ONLINE");

        let outside = TcpListener::bind("10.77.0.1:0").unwrap();
        let from_the_vip = || {
            let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
            socket.bind(&std::net::SocketAddr::new(VIP, 81).into()).unwrap();
            socket.connect_timeout(&outside.local_addr().unwrap().into(), MOMENT)
        };
        assert!(member.run(from_the_vip).is_err());
        assert_eq!(sh("ss -Htn state syn-recv"), "", "its SYN must not even arrive");

        // The rules know the link by its index.
        let host = &cluster.hosts[cluster.host_of(&web)];
        host.sh(&format!("ip link delete $(ip netns exec {} ls /sys/class/net | grep tap)", web.namespace()));
        cluster.change(&web, &web.path(), json!({ "description": "mended" }));
        until("it forwards again", || Conversation::open_within((VIP, 80), MOMENT).is_ok());

        apply(&cluster, &file("port: 53, protocol: udp, forwarding: direct", &members(53)));
        let client = UdpSocket::bind("0.0.0.0:0").unwrap();
        client.connect((VIP, 53)).and_then(|()| client.set_read_timeout(Some(MOMENT))).unwrap();
        until("UDP is answered", || client.send(b"ping").and_then(|_| client.recv(&mut [0; 8])).is_ok());
        let rules = member.run(|| sh("nft list ruleset netdev"));
        assert!(rules.contains(&format!("ip saddr {VIP} udp sport 53")) && !rules.contains("tcp sport"), "{rules}");
        succeed(&cluster, "delete web --yes");
        until("the member may no longer", || !member.run(|| sh("nft list ruleset")).contains(&format!("{VIP} ")));
    });
}
