//! One suite for both switches, across hosts.

use std::net::{IpAddr, TcpListener, UdpSocket};
use std::time::{Duration, Instant};

use crate::support::*;

macro_rules! on_both {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            use super::*;

            #[test]
            fn on_linux_bridges() {
                isolated(|| $case(Cluster::on(Switch::Bridge)));
            }

            #[test]
            fn on_open_vswitch() {
                isolated(|| $case(Cluster::on(Switch::Ovs)));
            }
        }
    )+};
}

on_both![
    tenants_with_one_range_cannot_reach_each_other,
    a_client_on_a_physical_network_reaches_a_vip_also_after_a_move,
    a_vip_answers_through_a_floating_ip_also_after_its_host_dies,
    each_host_routes_for_itself_between_subnets_and_to_the_outside,
    a_rule_takes_effect_and_is_withdrawn_within_a_second,
    groups_filter_by_remote_group_on_both_ip_versions_and_stop_spoofing,
];

const NETWORKS: &str = "/network/v2.0/networks";
const SUBNETS: &str = "/network/v2.0/subnets";
const RULES: &str = "/network/v2.0/security-group-rules";

/// The ids of a new network, and of its subnet.
pub fn network(api: &Api, fields: Value, cidr: &str) -> (Value, Value) {
    let network = api.create(NETWORKS, fields)["id"].take();
    let subnet = api.create(SUBNETS, json!({ "network_id": network, "cidr": cidr }))["id"].take();
    (network, subnet)
}

fn open() -> Value {
    json!({ "port_security_enabled": false })
}

fn router(cluster: &Cluster, outside: &Value, subnets: &[&Value]) -> String {
    let router = cluster.add("/network/v2.0/routers", json!({ "external_gateway_info": { "network_id": outside } }));
    for subnet in subnets {
        cluster.expect(200, "PUT", &format!("{router}/add_router_interface"), json!({ "subnet_id": subnet }));
    }
    router
}

fn at(network: &Value, address: &str) -> Value {
    json!({ "network_id": network, "fixed_ips": [{ "ip_address": address }] })
}

fn group(api: &Api) -> Value {
    api.create("/network/v2.0/security-groups", json!({}))["id"].take()
}

fn allow_http(api: &Api, group: &Value, more: Value) -> String {
    let rule = json!({ "security_group_id": group, "direction": "ingress", "protocol": "tcp", "port_range_min": 80, "port_range_max": 80 });
    api.add(RULES, with(rule, more))
}

fn tenants_with_one_range_cannot_reach_each_other(cluster: Cluster) {
    let [(blue, subnet), (red, _)] = [(); 2].map(|()| network(&cluster, open(), "192.0.2.0/24"));
    // They even share a MAC.
    let twin = |network| with(at(network, "192.0.2.20"), json!({ "mac_address": "02:00:00:00:00:20" }));
    let servers = [(1, twin(&blue)), (0, twin(&red)), (0, at(&red, "192.0.2.30")), (2, at(&red, "192.0.2.31"))];
    let servers = servers.map(|(host, port)| cluster.machine(host, port));
    let backends: Vec<Backend> =
        servers.iter().zip(["blue", "red", "red", "red"]).map(|(server, name)| server.serve(name)).collect();
    let client = cluster.machine(0, at(&blue, "192.0.2.10"));
    let vip = json!({ "vip_subnet_id": subnet, "vip_address": "192.0.2.80" });
    let lb = cluster.load_balancer(with(tree(json!({}), json!({}), &[&backends[0]]), vip));

    assert_eq!(client.run(|| [spread("http://192.0.2.20", 4), spread(&lb.url(), 4)]), ["blue=4"; 2]);
    assert_eq!(servers[3].run(|| spread("http://192.0.2.20", 4)), "red=4");
    assert!(servers[3].reaches(servers[2].address));
    let crossings = [(&client, servers[2].address), (&client, servers[3].address), (&servers[2], lb.vip)];
    assert_eq!(crossings.map(|(from, to)| from.reaches(to)), [false; 3]);

    cluster.delete(&servers[3].port);
    until("a deleted port's link is gone", || {
        servers[3].run(link_names) == ["lo"] && !cluster.hosts[2].sh("ip netns").contains("qport")
    });
}

fn a_client_on_a_physical_network_reaches_a_vip_also_after_a_move(cluster: Cluster) {
    let ((_, subnet), member) = (cluster.office(), Backend::at("member", "192.168.5.1:0".parse().unwrap()));
    let all = [(); 3].map(|()| {
        cluster.load_balancer(with(tree(json!({}), json!({}), &[&member]), json!({ "vip_subnet_id": subnet })))
    });
    assert_eq!(
        all.each_ref().map(|lb| (cluster.host_of(lb), fetch(&lb.url()).unwrap())),
        [0, 1, 0].map(|host| (host, "member".into()))
    );

    cluster.drain(0);
    for lb in &all {
        cluster.settle(lb);
        assert_eq!((cluster.host_of(lb), fetch(&lb.url()).unwrap()), (1, "member".into()));
    }
    cluster.update(&cluster.agent(1), json!({ "admin_state_up": false }));
    let waiting = cluster.create("loadbalancers", json!({ "vip_subnet_id": subnet }));
    assert!(
        text(&waiting["status_reason"]).contains("c has no bridge mapping for the physical network office"),
        "{waiting}"
    );
}

fn a_vip_answers_through_a_floating_ip_also_after_its_host_dies(mut cluster: Cluster) {
    let ((outside, _), (inside, subnet)) = (cluster.office(), network(&cluster, open(), "192.0.2.0/24"));
    router(&cluster, &outside, &[&subnet]);
    let server = cluster.machine(1, at(&inside, "192.0.2.20"));
    let member = server.serve("member");
    let lb = cluster.load_balancer(with(tree(json!({}), json!({}), &[&member]), json!({ "vip_subnet_id": subnet })));
    let floating =
        cluster.add("/network/v2.0/floatingips", json!({ "floating_network_id": outside, "port_id": lb.port }));
    let address: IpAddr = text(&cluster.show(&floating)["floating_ip_address"]).parse().unwrap();
    cluster.warm_up();
    let darkness = Darkness::watch(address);
    assert!(server.reaches(address), "from inside, on another host");

    assert_eq!(cluster.host_of(&lb), 0);
    cluster.hosts[0].power_off();
    let longest = darkness.longest();
    assert!(longest < Duration::from_secs(10), "dark for {longest:?}");
    assert_eq!((cluster.host_of(&lb), cluster.show(&floating)["status"].take()), (1, json!("ACTIVE")));
    assert!(server.reaches(address), "from inside, on the same host");

    cluster.update(&floating, json!({ "port_id": null }));
    until("it leads nowhere", || !answers(address, Duration::from_secs(1)));
}

fn each_host_routes_for_itself_between_subnets_and_to_the_outside(mut cluster: Cluster) {
    let (outside, _) = cluster.office();
    let [(left, left4), (right, right4)] =
        ["192.0.2.0/24", "198.51.100.0/24"].map(|cidr| network(&cluster, open(), cidr));
    let [left6, right6] = [(&left, "fd01::/64"), (&right, "fd02::/64")]
        .map(|(network, cidr)| cluster.create(SUBNETS, json!({ "network_id": network, "cidr": cidr }))["id"].take());
    let router = router(&cluster, &outside, &[&left4, &right4, &left6, &right6]);
    let machines = [(0, &left), (1, &right), (2, &right)]
        .map(|(host, network)| cluster.machine(host, json!({ "network_id": network })));
    let _servers = machines.each_ref().map(|machine| machine.serve("machine"));
    let six = |machine: &Machine| text(&cluster.show(&machine.port)["fixed_ips"][1]["ip_address"]).parse().unwrap();
    let far = [machines[1].address, machines[2].address, six(&machines[1]), six(&machines[2])];
    assert_eq!(far.map(|address| machines[0].reaches(address)), [true; 4]);

    let listener = TcpListener::bind("192.168.5.1:80").unwrap();
    let seen_from = |machine: &Machine| {
        let _stream = machine.run(|| {
            std::net::TcpStream::connect_timeout(&listener.local_addr().unwrap(), Duration::from_secs(20)).unwrap()
        });
        json!(listener.accept().unwrap().1.ip())
    };
    let mut seen = [&machines[0], &machines[1]].map(seen_from);
    let own = cluster.show(&router)["external_gateway_info"]["external_fixed_ips"].take();
    let mut own = [0, 1].map(|index| own[index]["ip_address"].clone());
    [&mut seen, &mut own].into_iter().for_each(|addresses| addresses.sort_by_key(Value::to_string));
    assert_eq!(seen, own, "each host leaves by an address of its own");

    cluster.delete(&machines[2].port);
    until("the router has left that host", || !cluster.hosts[2].sh("ip netns").contains("qrouter"));
    cluster.service.stop(nix::sys::signal::SIGKILL);
    cluster.hosts[2].power_off();
    assert!(machines[1].reaches(machines[0].address));
}

fn a_rule_takes_effect_and_is_withdrawn_within_a_second(cluster: Cluster) {
    let (member, group) = (Backend::start("member"), group(&cluster));
    let lb = cluster.simple(json!({}), json!({}), &[&member]);
    assert_eq!(fetch(&lb.url()).unwrap(), "member");
    let is_open = || answers(lb.vip, Duration::from_millis(100));
    cluster.change(&lb, &lb.path(), json!({ "vip_sg_ids": [group] }));
    until("the caller's empty group closes it", || !answers(lb.vip, Duration::from_secs(1)));

    let open_and_close = || {
        let started = Instant::now();
        let rule = allow_http(&cluster, &group, json!({ "remote_ip_prefix": "10.77.0.1/32" }));
        until("the rule opens it", is_open);
        let (opened, mut kept) = (started.elapsed(), std::net::TcpStream::connect((lb.vip, 80)).unwrap());
        let started = Instant::now();
        cluster.delete(&rule);
        until("it is closed again", || !is_open());
        let closed = started.elapsed();
        println!("{opened:?} to open, {closed:?} to close");

        // On a busy machine, a slow answer looks like none.
        until("it stays closed", || !answers(lb.vip, Duration::from_secs(1)));
        std::io::Write::write_all(&mut kept, b"GET / HTTP/1.0\r\n\r\n").unwrap();
        kept.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        std::io::Read::read(&mut kept, &mut [0]).unwrap_err();
        opened.max(closed)
    };
    // The tests that run beside it can hold up any one round.
    assert!((0..3).any(|_| open_and_close() < Duration::from_secs(1)));

    cluster.change(&lb, &lb.path(), json!({ "vip_sg_ids": [] }));
    until("its own group opens it", is_open);
}

fn groups_filter_by_remote_group_on_both_ip_versions_and_stop_spoofing(cluster: Cluster) {
    let ((inside, subnet), [front, back]) =
        (network(&cluster, json!({}), "192.0.2.0/24"), [(); 2].map(|()| group(&cluster)));
    cluster.create(SUBNETS, json!({ "network_id": inside, "cidr": "fd01::/64" }));
    allow_http(&cluster, &front, json!({}));
    for ethertype in ["IPv4", "IPv6"] {
        allow_http(&cluster, &back, json!({ "ethertype": ethertype, "remote_group_id": front }));
    }
    let port = |groups: &[&Value]| json!({ "network_id": inside, "security_groups": groups });
    let (server, client) = (cluster.machine(2, port(&[&back])), cluster.machine(1, port(&[])));
    let (member, six) =
        (server.serve("member"), text(&cluster.show(&server.port)["fixed_ips"][1]["ip_address"]).parse().unwrap());
    let pair = cluster
        .pair(with(tree(json!({}), json!({}), &[&member]), json!({ "vip_subnet_id": subnet, "vip_sg_ids": [front] })));

    assert!(!client.reaches(pair.vip), "with no group it may send nothing");
    cluster.update(&client.port, json!({ "security_groups": [back] }));
    until("it gets through the load balancer", || client.reaches(pair.vip));
    assert_eq!([server.address, six].map(|address| client.reaches(address)), [false; 2]);
    cluster.update(&client.port, json!({ "security_groups": [front] }));
    until("it is heard as a member of the other group", || client.reaches(server.address) && client.reaches(six));

    let listener = cluster.machine(0, with(port(&[]), open()));
    let socket = listener.run(|| UdpSocket::bind("0.0.0.0:53").unwrap());
    socket.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    let is_heard_from = |source: &str| {
        let send = format!("ip address replace {source}/32 dev lo");
        client.run(|| drop((sh(&send), UdpSocket::bind((source, 0)).unwrap().send_to(b"x", (listener.address, 53)))));
        socket.recv(&mut [0]).is_ok()
    };
    until("its own address is heard", || is_heard_from(&client.address.to_string()));
    assert!(!is_heard_from("203.0.113.9"));
    cluster.update(&client.port, json!({ "allowed_address_pairs": [{ "ip_address": "203.0.113.0/24" }] }));
    until("an allowed address is heard", || is_heard_from("203.0.113.9"));
}
