//! What somebody changes by hand is put back by the next resync, and nothing else is touched.

use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use nix::sys::signal::SIGKILL;
use similar::TextDiff;

use crate::support::*;
use crate::switches::network;

const OFTEN: &str = "resync_interval = 0.2\n";
const SUBNETS: &str = "/network/v2.0/subnets";

/// Prints a namespace's links, addresses, routes and routing rules, and the sysctls that lbaasd sets.
/// Link-local addresses are the kernel's business, and broadcast routes carry no traffic of ours.
const NETWORK_STATE: &str = "(ip -oneline link | grep -E ' (lo|tap|lb)' | sed 's/ state [A-Z]*//'
    ip -oneline address | grep -v fe80 | sed 's/valid_lft.*//; s/ brd [0-9.]*//'
    ip route show table all | grep -v -E 'fe80|broadcast|anycast|127.0.0' | sed 's/ metric [0-9]*//'
    ip rule; ip -6 rule; cd /proc/sys/net
    grep . ipv4/ip_forward ipv4/ping_group_range ipv6/conf/all/forwarding ipv4/conf/all/arp_ignore || true
    grep -s . ipv4/conf/tap*/forwarding ipv4/conf/tap*/rp_filter ipv4/conf/lb*/rp_filter ipv6/conf/lb*/disable_ipv6 || true
    ) | sort";
const RULES: &str = "nft --stateless list ruleset | grep -v -E 'content_|^$' | sort";

/// Does each damage in turn, and waits until `look` prints what it did before and traffic flows.
fn assert_each_is_mended(run: impl Fn(&str) -> String, look: &str, damages: &[&str], serves: impl Fn() -> bool) {
    until("it serves", &serves);
    let intact = eventually("it has come to rest", || {
        let first = run(look);
        std::thread::sleep(Duration::from_millis(300));
        (run(look) == first).then_some(first)
    });
    for damage in damages {
        println!("{damage}");
        run(&format!("port=$(ls /proc/sys/net/ipv4/conf | grep ^tap | head -1); {damage}"));
        let mut last = String::new();
        until(&format!("`{damage}` is undone"), || {
            let state = run(look);
            if state != intact && state != last {
                println!("{}", TextDiff::from_lines(&intact, &state).unified_diff().context_radius(0));
            }
            last = state;
            last == intact
        });
        until(&format!("it serves after `{damage}`"), &serves);
    }
}

fn inside(namespace: &str) -> impl Fn(&str) -> String {
    move |script| within(namespace, || sh(script))
}

fn serves(address: IpAddr) -> bool {
    answers(address, Duration::from_millis(500))
}

fn answers_udp(vip: IpAddr) -> bool {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    socket.send_to(b"ping", (vip, 53)).is_ok() && socket.recv(&mut [0; 16]).is_ok()
}

/// It also answers at `fd77::80`.
fn dual_stack(service: &Service, member: &Backend) -> Balancer {
    let six = service.create(SUBNETS, json!({ "network_id": service.network, "cidr": "fd77::/64" }));
    let vips = json!({ "additional_vips": [{ "subnet_id": six["id"], "ip_address": "fd77::80" }] });
    service.load_balancer(with(tree(json!({}), json!({}), &[member]), vips))
}

fn group_that_admits_http(api: &Api) -> Value {
    let group = api.create("/network/v2.0/security-groups", json!({}))["id"].take();
    let rule = json!({ "security_group_id": group, "direction": "ingress", "protocol": "tcp", "port_range_min": 80, "port_range_max": 80 });
    api.create("/network/v2.0/security-group-rules", rule);
    group
}

#[test]
fn a_load_balancers_addresses_routes_and_sysctls_are_mended_under_the_same_haproxy() {
    isolated(|| {
        let (service, member) = (Service::start_with(OFTEN, &[]), Backend::start("a"));
        let lb = dual_stack(&service, &member);
        let haproxy = haproxy_pids(&lb.id);
        let damages = [
            "ip -6 route add local fd77::80 dev $port table local proto kernel metric 256",
            "ip route flush table main",
            "ip -6 route flush table main",
            "ip route flush table local; ip -6 route flush table local",
            "ip route del 10.77.0.0/16",
            "ip route replace default via 10.77.0.9",
            "ip route change default via 10.77.0.1 proto static mtu 600",
            "ip route add blackhole 10.77.0.1; ip -6 route add unreachable fd77::1",
            "ip route add 10.77.0.0/24 dev lo proto static",
            "ip rule add blackhole; ip -6 rule add prohibit",
            "ip rule flush",
            "ip link set lo down",
            "ip -4 address flush dev lo; ip address add 10.77.0.1/32 dev lo",
            "ip address add 10.77.0.1/32 dev $port",
            "ip address add 10.77.0.1/16 dev $port; ip address add fd77::1/64 dev $port nodad",
            "ip address flush dev $port",
            "ip link set $port down",
            "ip link set $port arp off",
            "ip link set $port mtu 1000",
            "cd /proc/sys/net; echo 8 > ipv4/conf/all/arp_ignore; echo 1 0 > ipv4/ping_group_range",
            "cd /proc/sys/net; echo 1 > ipv4/ip_forward; echo 1 > ipv6/conf/all/forwarding",
            "echo 1 > /proc/sys/net/ipv6/conf/$port/disable_ipv6",
        ];
        let both = || serves(lb.vip) && serves("fd77::80".parse().unwrap());
        assert_each_is_mended(inside(&lb.namespace()), NETWORK_STATE, &damages, both);
        assert_eq!(haproxy_pids(&lb.id), haproxy);
    });
}

#[test]
fn the_rules_of_a_udp_listener_are_mended() {
    isolated(|| {
        let (service, member) = (Service::start_with(OFTEN, &[]), Responder::udp("a"));
        let lb = service.load_balancer(udp_tree(json!({}), &[member.member(json!({}))]));
        let handle = "$(nft --handle list chain inet lbaasd leave | sed -n 's/.*masquerade # handle //p')";
        let damages = [
            "nft flush chain inet lbaasd balance",
            &format!("nft delete rule inet lbaasd leave handle {handle}"),
            &format!("nft replace rule inet lbaasd leave handle {handle} drop"),
            "nft insert rule inet lbaasd pass drop",
            "nft add chain inet lbaasd admit '{ policy drop; }'",
            "nft 'delete chain inet lbaasd admit; add chain inet lbaasd admit { type filter hook input priority 5; }'",
            "nft add table inet lbaasd '{ flags dormant; }'",
            "nft flush ruleset",
            "echo 0 > /proc/sys/net/ipv4/ip_forward",
            "echo 0 > /proc/sys/net/ipv4/conf/$port/forwarding",
        ];
        let look = format!("{NETWORK_STATE}; {RULES}");
        assert_each_is_mended(inside(&lb.namespace()), &look, &damages, || answers_udp(lb.vip));
    });
}

#[test]
fn the_hosts_links_and_shield_are_mended() {
    isolated(|| {
        let (mut service, member) = (Service::start_with(OFTEN, &[]), Backend::start("a"));
        let lb = dual_stack(&service, &member);
        let bridge = format!("lbbr{:.11}", service.network);
        let damages = [
            // What a repair leaves that comes between a new IPv6 address and the kernel's own route for it.
            &format!("ip -6 route add local fd77::1 dev {bridge} table local proto kernel metric 256"),
            &format!("ip route flush dev {bridge}; ip -6 route flush dev {bridge}"),
            &format!("ip route flush table local dev {bridge}"),
            &format!("ip address flush dev {bridge}"),
            &format!("ip link set {bridge} down"),
            &format!("ip link set {bridge} address 02:00:00:00:00:09"),
            &format!("ip link set {bridge} mtu 1300"),
            // Too small for IPv6, so the address goes too.
            &format!("ip link set {bridge} mtu 500"),
            &format!(
                "cd /proc/sys/net; echo 0 > ipv4/conf/{bridge}/rp_filter; echo 1 > ipv6/conf/{bridge}/disable_ipv6"
            ),
            "echo 0 > /proc/sys/net/ipv4/conf/$port/rp_filter",
            "ip link set $port mtu 500",
            "ip link set $port nomaster",
            "nft flush ruleset",
            "nft flush chain inet $(nft list tables | cut -d' ' -f3 | grep shield) shield",
        ];
        let both = || serves(lb.vip) && serves("fd77::80".parse().unwrap());
        assert_each_is_mended(sh, &format!("{NETWORK_STATE}; {RULES}"), &damages, both);

        // What is changed while lbaasd is stopped is found when it starts.
        service.stop(SIGKILL);
        sh(&format!("ip route flush dev {bridge}; ip -n {} route flush table main", lb.namespace()));
        service.launch(&[]);
        until("it serves", both);
    });
}

#[test]
fn nothing_is_touched_while_nothing_is_wrong_even_across_a_restart() {
    isolated(|| {
        let (mut service, web, dns) = (Service::start_with(OFTEN, &[]), Backend::start("a"), Responder::udp("a"));
        let lb = dual_stack(&service, &web);
        service.change(&lb, &lb.path(), json!({ "vip_sg_ids": [group_that_admits_http(&service)] }));
        let sticky = json!({ "session_persistence": { "type": "SOURCE_IP" } });
        let udp = service.load_balancer(udp_tree(sticky, &[dns.member(json!({}))]));
        let rules = |lb: &Balancer| {
            // Newer versions say how many elements traffic has put in a set.
            inside(&lb.namespace())("nft --handle --stateless --terse list ruleset").replace("\t# count 1", "")
        };
        until("the filter is there", || rules(&lb).contains("dport 80") && serves(lb.vip));
        let before = [rules(&lb), rules(&udp)];
        let logged = service.log().len();

        let load = Load::start(&lb.url());
        for _ in 0..2 {
            // The second is mended by a later resync than the first, so a whole one has passed.
            for _ in 0..2 {
                assert!(answers_udp(udp.vip));
                sh("nft flush ruleset");
                until("a resync has come", || sh("nft list tables").contains("shield"));
            }
            service.stop(SIGKILL);
            service.launch(&[]);
        }
        load.assert_none_failed();
        assert_eq!([rules(&lb), rules(&udp)], before);
        let log = service.log();
        let mended: Vec<&str> =
            log[logged..].lines().filter(|line| line.contains("mending") && !line.contains("shield")).collect();
        assert_eq!(mended, [""; 0]);
    });
}

/// Each host's agent resyncs often.
fn cluster(switch: Switch) -> Cluster {
    let mut cluster = Cluster::on(switch);
    for host in &mut cluster.hosts {
        host.stop_agent("TERM");
        host.sh(&format!("echo '{OFTEN}' >> config.toml"));
        host.start_agent();
    }
    cluster.await_all_agents();
    cluster
}

fn in_namespace_on<'a>(host: &'a Host, name: &str) -> impl Fn(&str) -> String + use<'a> {
    let namespace = host.namespace(name).display().to_string();
    move |script| within(&namespace, || sh(script))
}

#[test]
fn routers_guests_and_filters_are_mended() {
    isolated(|| {
        let cluster = cluster(Switch::Bridge);
        let flat =
            json!({ "provider:network_type": "flat", "provider:physical_network": "office", "router:external": true });
        let (outside, _) = network(&cluster, flat, "192.168.5.0/24");
        let (private, subnet) = network(&cluster, json!({}), "192.0.2.0/24");
        let router =
            cluster.add("/network/v2.0/routers", json!({ "external_gateway_info": { "network_id": outside } }));
        cluster.expect(200, "PUT", &format!("{router}/add_router_interface"), json!({ "subnet_id": subnet }));
        let group = group_that_admits_http(&cluster);
        let guest = cluster.machine(0, json!({ "network_id": private, "security_groups": [group] }));
        let member = guest.serve("guest");
        let floating = json!({ "floating_network_id": outside, "port_id": id_of(&guest.port) });
        let floating: IpAddr =
            text(&cluster.create("/network/v2.0/floatingips", floating)["floating_ip_address"]).parse().unwrap();
        let host = &cluster.hosts[0];
        let look = format!("{NETWORK_STATE}; {RULES}");

        let damages = [
            "nft flush ruleset",
            "nft flush table inet $(nft list tables inet | cut -d' ' -f3)",
            "ip route flush table main",
            "ip route add blackhole 192.0.2.0/25; ip route replace default via 192.168.5.9",
            &format!("ip address flush to {floating}/32"),
            "ip address add 192.168.5.1/32 dev $port",
            "echo 0 > /proc/sys/net/ipv4/ip_forward",
            "ip link set $port down",
        ];
        let in_router = in_namespace_on(host, &format!("qrouter-{}", id_of(&router)));
        assert_each_is_mended(in_router, &look, &damages, || serves(floating));

        // These are the user's, and stay.
        guest.run(|| {
            sh("port=$(ls /proc/sys/net/ipv4/conf | grep ^tap); ip address add 198.51.100.7/32 dev $port
            ip route add 203.0.113.0/24 dev lo")
        });
        let damages = [
            "nft flush ruleset",
            "nft flush chain netdev lbaasd_$port spoofing",
            "nft insert rule inet lbaasd_$port of_ingress accept",
            "ip route flush dev $port",
            &format!("ip address del {}/24 dev $port", guest.address),
        ];
        assert_each_is_mended(|script| guest.run(|| sh(script)), &look, &damages, || serves(floating));

        let damages = [
            "ip link set $(ls /proc/sys/net/ipv4/conf | grep lbpo) mtu 500",
            "cd /proc/sys/net/ipv4/conf/lbpo*; echo 0 > rp_filter",
        ];
        assert_each_is_mended(|script| host.sh(script), NETWORK_STATE, &damages, || serves(floating));

        let fields = json!({ "vip_subnet_id": subnet, "vip_sg_ids": [group] });
        let lb = cluster.load_balancer(with(tree(json!({}), json!({}), &[&member]), fields));
        let in_lb = in_namespace_on(&cluster.hosts[cluster.host_of(&lb)], &lb.namespace());
        let damages = ["nft flush ruleset", "nft flush chain inet lbaasd_$port of_ingress"];
        assert_each_is_mended(in_lb, RULES, &damages, || guest.reaches(lb.vip));
    });
}

#[test]
fn a_pair_gets_a_deleted_vip_back_and_keeps_it_while_foreign_addresses_are_removed() {
    isolated(|| {
        let (cluster, member) = (cluster(Switch::Bridge), Backend::start("a"));
        let pair = cluster.pair(tree(json!({}), json!({}), &[&member]));
        let copies = cluster.copies(&pair).into_iter();
        let copies: Vec<_> = copies.map(|host| in_namespace_on(&cluster.hosts[host], &pair.namespace())).collect();
        let vip = format!("{}/32", pair.vip);
        let active = || eventually("a copy has the VIP", || copies.iter().find(|run| run("ip address").contains(&vip)));

        active()(&format!("ip address flush to {vip}"));
        until("it serves", || serves(pair.vip));

        let active = active();
        let addresses = "ip -4 -oneline address | sort";
        let damages = ["ip address add 198.51.100.7/32 dev $port", "ip address add 198.51.100.7/24 dev $port"];
        assert_each_is_mended(active, addresses, &damages, || serves(pair.vip));
    });
}

#[test]
fn tunnels_and_fences_are_mended_without_a_controller() {
    isolated(|| {
        let (mut cluster, member) = (cluster(Switch::Bridge), Backend::start("a"));
        let [lb, lost, _] = cluster.singles(&member);
        cluster.warm_up();
        cluster.hosts[1].power_off();
        until("it has moved", || cluster.host_of(&lost) != 1);
        until("its old host is fenced", || cluster.hosts[0].sh("nft list ruleset").contains("@th,176"));
        let tunnel = format!("lbvx{:.11}", cluster.network);
        // A controller that has just started has no entry removed, so this also waits until that is over.
        let add_peer = format!("bridge fdb append 00:00:00:00:00:00 dev {tunnel} dst 172.16.0.99");
        cluster.hosts[0].sh(&add_peer);
        until("the foreign peer has gone", || !cluster.hosts[0].sh("bridge fdb").contains("172.16.0.99"));
        cluster.service.stop(SIGKILL);

        let look = format!(
            "bridge fdb show dev {tunnel} | grep -E 'dst|sticky' | sort; ip link show {tunnel} | grep -o 'mtu [0-9]*'; {RULES}"
        );
        let each_entry = format!("bridge fdb show dev {tunnel} | grep dst | while read mac _ to _; do");
        let damages = [
            &format!("{each_entry} bridge fdb del $mac dev {tunnel} dst $to; done"),
            &format!(
                "{each_entry} test $mac = 00:00:00:00:00:00 || bridge fdb replace $mac dev {tunnel} dst 172.16.0.99; done"
            ),
            &add_peer,
            &format!("ip link set {tunnel} mtu 500"),
            "nft flush ruleset",
            "nft flush chain inet $(nft list tables | cut -d' ' -f3 | grep -v shield) fence",
        ];
        assert_each_is_mended(|script| cluster.hosts[0].sh(script), &look, &damages, || serves(lb.vip));
    });
}

#[test]
fn open_vswitchs_flows_and_ports_are_mended() {
    isolated(|| {
        sh(START_OVS);
        let service = Service::start_with(&format!("{OFTEN}{}", Switch::Ovs.settings()), &[]);
        let member = Backend::start("a");
        let lb = service.simple(json!({}), json!({}), &[&member]);
        let look = "for bridge in lb-int lb-tun; do ovs-ofctl -O OpenFlow14 --names --no-stats dump-flows $bridge; done | sort";
        let damages = [
            "ovs-ofctl del-flows lb-int table=1",
            "ovs-ofctl -O OpenFlow14 mod-flows lb-int table=0,actions=drop",
            "ovs-ofctl add-flow lb-int priority=100,actions=drop; ovs-ofctl add-flow lb-tun priority=100,actions=drop",
            "ovs-vsctl set Port $port tag=99",
            "ovs-vsctl del-port $port",
            "ip route flush 10.77.0.0/16",
        ];
        assert_each_is_mended(sh, look, &damages, || serves(lb.vip));
    });
}
