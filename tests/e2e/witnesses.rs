//! Traffic decides what moves: a silent agent is not a dead host, and a live agent is not a VIP that answers.
//! All settings are the defaults.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use nix::sys::signal::SIGKILL;

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);
const CUT_FROM_CONTROLLER: &str = "nft 'add table ip cut
    add chain ip cut out { type filter hook output priority 0; }; add rule ip cut out tcp dport 9877 drop'";

/// The fields of a load balancer on the physical network, which only the first two hosts reach, and its member.
fn on_office(cluster: &Cluster) -> (Value, Backend) {
    let member = Backend::at("member", "192.168.5.1:0".parse().unwrap());
    (with(tree(json!({}), json!({}), &[&member]), json!({ "vip_subnet_id": cluster.office().1 })), member)
}

fn await_reason(api: &Api, balancer: &Balancer, words: &str) -> Value {
    eventually(&format!("the reason has '{words}'"), || {
        let view = api.show(&balancer.path());
        view["status_reason"].as_str().is_some_and(|reason| reason.contains(words)).then_some(view)
    })
}

fn statuses(view: &Value) -> String {
    format!("{} {}", text(&view["provisioning_status"]), text(&view["operating_status"]))
}

/// Kept-alive connections, which a VIP that changes hands would cut.
struct Connections(Vec<TcpStream>);

impl Connections {
    fn open(vip: IpAddr) -> Self {
        let mut all = Self((0..20).map(|_| TcpStream::connect((vip, 80)).unwrap()).collect());
        assert_eq!(all.answered(), 20);
        all
    }

    fn answered(&mut self) -> usize {
        let ask = |stream: &mut TcpStream| {
            stream.set_read_timeout(Some(SECOND * 10))?;
            stream.write_all(b"HEAD / HTTP/1.1\r\nhost: x\r\n\r\n")?;
            stream.read(&mut [0; 1024])
        };
        self.0.iter_mut().map(ask).filter(|read| matches!(read, Ok(1..))).count()
    }
}

#[test]
fn a_stopped_agent_moves_nothing_and_fails_no_request_until_a_proxy_there_dies() {
    isolated(|| {
        let mut cluster = Cluster::start();
        let machine = cluster.machine(0, json!({ "network_id": cluster.network, "port_security_enabled": false }));
        let beside_it = machine.serve("beside");
        let [tunnelled, ..] = cluster.singles(&beside_it);
        let (fields, _member) = on_office(&cluster);
        let physical = cluster.load_balancer(fields);
        assert_eq!(cluster.host_of(&physical), 0);
        cluster.warm_up();

        let loads = [&tunnelled, &physical].map(|balancer| Load::start(&balancer.url()));
        cluster.hosts[0].stop_agent("TERM");
        for balancer in [&tunnelled, &physical] {
            let view = await_reason(&cluster, balancer, "Its host, a, runs, but the agent there is not answering.");
            assert_eq!(statuses(&view), "ACTIVE ONLINE");
        }
        // Longer than it takes to find a copy lost.
        std::thread::sleep(SECOND * 5);
        loads.into_iter().for_each(Load::assert_none_failed);
        assert_eq!([&tunnelled, &physical].map(|balancer| cluster.copies(balancer)), [[0], [0]]);

        for balancer in [&tunnelled, &physical] {
            cluster.hosts[0].sh(&format!("kill -9 $(cat state/proxies/{}/haproxy.pid)", balancer.id));
            until("it has moved", || cluster.host_of(balancer) != 0);
        }
        // The old copy's address is still on the physical network, where nothing can fence it.
        let view = await_reason(&cluster, &physical, "Its old copy on a still answers");
        assert_eq!(statuses(&view), "ACTIVE DEGRADED");
        cluster.update(&physical.listener_path(), json!({ "allowed_cidrs": ["192.168.5.1/32"] }));
        until("the change is not ACTIVE", || cluster.show(&physical.path())["provisioning_status"] == "ERROR");

        cluster.hosts[0].start_agent();
        until("all is well", || statuses(&cluster.show(&physical.path())) == "ACTIVE ONLINE");
        until("both answer", || answers(physical.vip, SECOND) && answers(tunnelled.vip, SECOND));
    });
}

#[test]
fn copies_without_an_agent_are_probed_over_ipv6_and_through_open_vswitch() {
    isolated(|| {
        let (mut cluster, member) = (Cluster::on(Switch::Ovs), Backend::start("member"));
        let subnet = json!({ "network_id": cluster.network, "cidr": "fd77::/64", "ip_version": 6 });
        let subnet = cluster.create("/network/v2.0/subnets", subnet)["id"].take();
        let member6 = Backend::at("member", "[fd77::1]:0".parse().unwrap());
        let six =
            cluster.load_balancer(with(tree(json!({}), json!({}), &[&member6]), json!({ "vip_subnet_id": subnet })));
        let [four, ..] = cluster.singles(&member);
        assert_eq!([&four, &six].map(|balancer| cluster.host_of(balancer)), [0, 0]);
        cluster.warm_up();

        cluster.hosts[0].kill_agent();
        await_reason(&cluster, &six, "Its host, a, runs");
        std::thread::sleep(SECOND * 3);
        assert_eq!([&four, &six].map(|balancer| cluster.copies(balancer)), [[0], [0]]);
        cluster.hosts[0].sh(&format!("kill -9 $(cat state/proxies/{}/haproxy.pid)", six.id));
        cluster.hosts[0].sh(&format!("ip -n {} link set tap{:.11} down", four.namespace(), four.port));
        until("both answer again", || answers(six.vip, SECOND) && answers(four.vip, SECOND));
    });
}

#[test]
fn a_pairs_change_is_not_active_while_the_copy_of_a_stopped_agent_lacks_it() {
    isolated(|| {
        let mut cluster = Cluster::start();
        let (fields, _member) = on_office(&cluster);
        let pair = cluster.pair(fields);
        let active = cluster.host_of(&pair);
        cluster.warm_up();
        cluster.hosts[active].stop_agent("TERM");
        await_reason(&cluster, &pair, "runs, but the agent there is not answering");

        cluster.update(&pair.listener_path(), json!({ "allowed_cidrs": ["203.0.113.0/24"] }));
        let order = format!("cat state/orders/{}.json", pair.id);
        until("the standby has the change", || cluster.hosts[1 - active].sh(&order).contains("203.0.113.0"));
        std::thread::sleep(SECOND * 3);
        assert_eq!(spread(&pair.url(), 20), "member=20");
        assert_eq!(
            (statuses(&cluster.show(&pair.path())), cluster.host_of(&pair)),
            ("PENDING_UPDATE ONLINE".into(), active)
        );

        cluster.hosts[active].start_agent();
        cluster.settle(&pair);
        assert!(!answers(pair.vip, SECOND));
    });
}

fn a_pulled_cable_moves_a_single_and_degrades_a_pair(switch: Switch) {
    let cluster = Cluster::on(switch);
    let (fields, _member) = on_office(&cluster);
    let (single, pair) = (cluster.load_balancer(fields.clone()), cluster.pair(fields));
    assert_eq!(cluster.host_of(&single), 0);
    sh("ip link set office-a down");
    until("the single has moved", || cluster.host_of(&single) == 1);
    until("both answer", || answers(single.vip, SECOND) && answers(pair.vip, SECOND));
    let words = "a, is cut off from the physical network office: eth1, the uplink of br-office-lan, has no carrier";
    assert_eq!(statuses(&await_reason(&cluster, &pair, words)), "ACTIVE DEGRADED");
    let explained = cluster.get(&format!("{}/explanation", pair.path())).to_string();
    assert!(explained.contains("eth1"), "{explained}");

    // Whichever was active before, the copy that has the clients now keeps them.
    let mut connections = Connections::open(pair.vip);
    sh("ip link set office-a up");
    cluster.await_operating(&pair.path(), "ONLINE");
    until("one copy has the VIP", || cluster.vip_holders(&pair) == [1]);
    until("the VIP answers", || answers(pair.vip, SECOND));
    assert_eq!(connections.answered(), 20);
}

#[test]
fn a_pulled_cable_on_linux_bridges() {
    isolated(|| a_pulled_cable_moves_a_single_and_degrades_a_pair(Switch::Bridge));
}

#[test]
fn a_pulled_cable_on_open_vswitch() {
    isolated(|| a_pulled_cable_moves_a_single_and_degrades_a_pair(Switch::Ovs));
}

#[test]
fn a_host_that_is_cut_off_and_keeps_its_carrier_is_found_by_its_witnesses() {
    isolated(|| {
        let cluster = Cluster::start();
        let (fields, _member) = on_office(&cluster);
        let single = cluster.load_balancer(fields.clone());
        cluster.warm_up();
        sh("ip link set office-a nomaster");
        until("it has moved", || cluster.host_of(&single) == 1);
        until("it answers", || answers(single.vip, SECOND));
        // With no copy left there to probe, the host's own probes still tell.
        assert_eq!(cluster.host_of(&cluster.load_balancer(fields)), 1);

        // When the last host is cut off too, nobody can tell that from a gateway that is down.
        sh("ip link set office-b nomaster");
        let view = eventually("it is in doubt", || {
            Some(cluster.show(&single.path())).filter(|view| view["serving_status"] == "UNKNOWN")
        });
        assert!(text(&view["serving_status_reason"]).contains("no longer answers b"), "{view}");
        sh("ip link set office-b master office");
        until("it is SERVING again", || cluster.show(&single.path())["serving_status"] == "SERVING");
    });
}

#[test]
fn a_copy_that_was_replaced_stops_by_itself_when_it_hears_of_that_on_a_physical_network() {
    isolated(|| {
        let cluster = Cluster::start();
        let (fields, _member) = on_office(&cluster);
        let single = cluster.load_balancer(fields);
        cluster.warm_up();
        cluster.hosts[0].sh(CUT_FROM_CONTROLLER);
        cluster.hosts[0].set_plugged(false);
        await_reason(&cluster, &single, "Its host, a, runs");
        assert_eq!((cluster.copies(&single), spread(&single.url(), 5)), (vec![0], "member=5".into()));

        sh("ip link set office-a nomaster");
        until("it has moved", || cluster.host_of(&single) == 1);
        cluster.settle(&single);
        assert_eq!(cluster.copies(&single), [0, 1]);
        sh("ip link set office-a master office");
        until("the old copy is gone", || cluster.copies(&single) == [1]);
        until("it answers", || answers(single.vip, SECOND));
        Load::start(&single.url()).assert_none_failed();
        cluster.change(&single, &single.path(), json!({ "name": "changed" }));
        assert_eq!(cluster.agents("host=a&alive=true"), [Value::Null; 0]);
    });
}

#[test]
fn a_standby_that_was_cut_off_for_a_second_does_not_take_the_vip_from_the_active_copy() {
    isolated(|| {
        let mut cluster = Cluster::start();
        let (fields, _member) = on_office(&cluster);
        let pair = cluster.pair(fields);
        cluster.warm_up();
        // No controller is needed for this, and either copy may be the active one.
        cluster.service.stop(SIGKILL);
        for _ in 0..2 {
            let [active] = cluster.vip_holders(&pair)[..] else { panic!("the pair has no single master") };
            let (own, other) = (cluster.hosts[active].name, cluster.hosts[1 - active].name);
            let priority = |host: usize| -> u8 {
                let read =
                    format!("awk '$1 == \"priority\" {{ print $2 }}' state/keepalived/{}/keepalived.conf", pair.id);
                cluster.hosts[host].sh(&read).parse().unwrap()
            };
            let is_active = |host| priority(host) >= 170;
            let is_connected_standby = |host| (130..170).contains(&priority(host));
            until("each knows its role", || is_active(active) && is_connected_standby(1 - active));
            let mut connections = Connections::open(pair.vip);
            sh(&format!("ip link set office-{other} nomaster"));
            until("both have the VIP", || cluster.vip_holders(&pair).len() == 2);
            std::thread::sleep(SECOND / 2);
            sh(&format!("ip link set office-{other} master office"));
            until("one has it", || cluster.vip_holders(&pair).len() == 1);
            assert_eq!((cluster.vip_holders(&pair), connections.answered()), (vec![active], 20));

            until("the standby is connected again", || is_connected_standby(1 - active));
            sh(&format!("ip link set office-{own} nomaster"));
            until("the other has taken over", || is_active(1 - active));
            // A cut that ends before its host has noticed it leaves the VIP where it was.
            until("the first knows that it is cut off", || priority(active) < 130);
            std::thread::sleep(SECOND / 2);
            sh(&format!("ip link set office-{own} master office"));
            until("one has it", || cluster.vip_holders(&pair).len() == 1);
            assert_eq!(cluster.vip_holders(&pair), [1 - active], "with priorities {:?}", [0, 1].map(priority));
            until("the VIP answers", || answers(pair.vip, SECOND));
        }
    });
}

#[test]
fn a_new_leader_moves_a_dead_hosts_load_balancer_although_another_host_died_before() {
    isolated(|| {
        let mut all = Controllers::start();
        let third = Host::new("c", 13, Switch::Bridge, all.path("c"), "172.16.0.1:9877,172.16.0.1:9887");
        all.hosts.push(third.install("", &all.path("1/join-token")));
        until("all agents are alive", || all.agents_alive() == 7);
        let member = Backend::start("member");
        let balancer = all.simple(&member);
        all.hosts[2].power_off();
        until("its agents are down", || all.agents_alive() == 5);

        // The gateway's own agent dies with the leader, so the new copy is asked from its own host.
        all.signal(0, SIGKILL);
        all.hosts[0].power_off();
        until("the other controller serves", || all.health(1) == Some(200));
        let namespace = all.hosts[1].namespace(&balancer.namespace());
        until("the last host has it", || namespace.exists());
        all.launch(0);
        until("it answers", || answers(balancer.vip, SECOND));
    });
}
