//! Load balancers on three hosts, and what they survive. All settings are the defaults.

use std::net::UdpSocket;
use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP};

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

#[track_caller]
fn assert_dark_under(darkness: Darkness, limit: Duration) {
    let longest = darkness.longest();
    assert!(longest < limit, "dark for {longest:?}");
}

#[test]
fn load_balancers_spread_evenly_and_reach_members_on_other_hosts_with_full_size_packets() {
    isolated(|| {
        let cluster = Cluster::start();
        let machine = cluster.machine(2, json!({ "network_id": cluster.network, "port_security_enabled": false }));
        let (member, address) = (machine.serve("far"), machine.address);
        let datagrams = machine.run(|| UdpSocket::bind((address, 53)).unwrap());
        let mut fields = tree(json!({}), json!({}), &[&member]);
        let pool =
            json!({ "name": "udp", "protocol": "UDP", "members": [{ "address": address, "protocol_port": 53 }] });
        let udp = tree(json!({ "protocol": "UDP", "protocol_port": 53 }), pool, &[])["listeners"][0].take();
        fields["listeners"].as_array_mut().unwrap().push(udp);

        let mut hosts = Vec::new();
        for _ in 0..6 {
            let lb = cluster.load_balancer(fields.clone());
            hosts.extend(cluster.copies(&lb));
            assert_eq!(fetch(&lb.url()).unwrap(), "far");

            // With its IP and UDP headers, this fills the network's MTU.
            let (client, mut packet) = (UdpSocket::bind("0.0.0.0:0").unwrap(), [0; 2000]);
            [&client, &datagrams].iter().for_each(|socket| socket.set_read_timeout(Some(SECOND * 20)).unwrap());
            client.send_to(&[7; 1422], (lb.vip, 53)).unwrap();
            let (length, from) = datagrams.recv_from(&mut packet).unwrap();
            datagrams.send_to(&packet[..length], from).unwrap();
            assert_eq!((length, client.recv(&mut packet).unwrap()), (1422, 1422));
            assert_eq!(cluster.show(&format!("/network/v2.0/ports/{}", lb.port))["status"], "ACTIVE");
        }
        assert_eq!(hosts, [0, 1, 2, 0, 1, 2]);
        let fragments = "awk '/^Ip: [0-9]/ { print $20 }' /proc/net/snmp";
        assert_eq!(cluster.hosts.each_ref().map(|host| host.sh(fragments)), ["0"; 3]);
        assert!(cluster.hosts[0].sh("ip -details link show type vxlan").contains("nolearning"));
    });
}

#[test]
fn after_a_power_loss_singles_answer_within_ten_seconds_pairs_within_one_and_the_rest_lose_nothing() {
    isolated(|| {
        let (mut cluster, member) = (Cluster::start(), Backend::start("member"));
        let (singles, pair) = (cluster.singles(&member), cluster.pair(tree(json!({}), json!({}), &[&member])));
        assert_eq!(cluster.copies(&pair), [0, 2], "one copy in each zone");
        assert_eq!(cluster.show(&format!("/network/v2.0/ports/{}", pair.port))["status"], "ACTIVE");
        let victim = cluster.host_of(&pair);
        let (single, others) = (&singles[victim], (0..3).filter(|host| *host != victim).collect::<Vec<_>>());
        let mac = |cluster: &Cluster, host: usize| {
            cluster.hosts[host]
                .sh(&format!("ip netns exec {} sh -c 'cat /sys/class/net/tap*/address'", single.namespace()))
        };
        let old_mac = mac(&cluster, victim);
        cluster.warm_up();

        let loads: Vec<Load> = others.iter().map(|host| Load::start(&singles[*host].url())).collect();
        let (of_single, of_pair) = (Darkness::watch(single.vip), Darkness::watch(pair.vip));
        cluster.hosts[victim].power_off();
        assert_dark_under(of_single, SECOND * 10);
        until("the lost copy is replaced", || cluster.copies(&pair) == others);
        [single, &pair].iter().for_each(|lb| cluster.settle(lb));
        assert_dark_under(of_pair, SECOND);
        loads.into_iter().for_each(Load::assert_none_failed);
        assert_eq!(mac(&cluster, cluster.host_of(single)), old_mac);
        cluster.await_operating(&pair.path(), "ONLINE");

        let load = Load::start(&single.url());
        cluster.hosts[victim].power_on();
        until("it has dropped what was moved", || cluster.hosts[victim].sh("ls state/orders; ip netns").is_empty());
        load.assert_none_failed();
    });
}

#[test]
fn a_dual_stack_pair_fails_over_without_a_controller_and_keeps_its_sessions() {
    isolated(|| {
        let (mut cluster, a, b) = (Cluster::start(), Backend::start("a"), Backend::start("b"));
        let subnet = json!({ "network_id": cluster.network, "cidr": "fd77::/64", "ip_version": 6 });
        let subnet = cluster.create("/network/v2.0/subnets", subnet)["id"].take();
        let sticky = json!({ "session_persistence": { "type": "APP_COOKIE", "cookie_name": "sid" } });
        let vips = json!({ "additional_vips": [{ "subnet_id": subnet, "ip_address": "fd77::80" }] });
        let pair = cluster.pair(with(tree(json!({}), sticky, &[&a, &b]), vips));
        let (active, copies) = (cluster.host_of(&pair), cluster.copies(&pair));
        let standby = &cluster.hosts[copies[0] + copies[1] - active];
        let roles = cluster.get("/load-balancer/v2/octavia/amphorae?role=BACKUP&fields=host");
        assert_eq!(roles["amphorae"], json!([{ "host": standby.name }]));

        let name = fetch(&format!("{}/login", pair.url())).unwrap();
        let socket = standby.folder.join(format!("state/proxies/{}", pair.id));
        until("the standby has the session", || ask_haproxy(&socket, "show table").contains("used:1"));
        let darkness = [pair.vip, "fd77::80".parse().unwrap()].map(Darkness::watch);
        cluster.service.stop(SIGKILL);
        cluster.hosts[active].power_off();
        darkness.into_iter().for_each(|darkness| assert_dark_under(darkness, SECOND));
        let answers = (0..4).map(|_| curl(&format!("--cookie sid=of-{name} {}", pair.url())));
        assert_eq!(tally(answers), format!("{name}=4"));
    });
}

/// A socket's path is short, so it is opened through its folder's descriptor.
fn ask_haproxy(folder: &std::path::Path, command: &str) -> String {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    let folder = std::fs::File::open(folder).unwrap();
    let mut socket =
        std::os::unix::net::UnixStream::connect(format!("/proc/self/fd/{}/admin.sock", folder.as_raw_fd())).unwrap();
    writeln!(socket, "{command}").unwrap();
    std::io::read_to_string(socket).unwrap()
}

#[test]
fn a_partitioned_host_is_fenced_and_gives_up_what_was_moved_when_it_comes_back() {
    isolated(|| {
        let (cluster, member) = (Cluster::start(), Backend::start("member"));
        let [lb, ..] = cluster.singles(&member);
        cluster.warm_up();
        // Only its link to the controller breaks, so its copy goes on sending into the network.
        let cut = "add table ip cut; add chain ip cut out { type filter hook output priority 0; }; add rule ip cut out tcp dport 9877 drop";
        cluster.hosts[0].sh(&format!("nft '{cut}'"));
        // Nor does its agent hear that it was replaced.
        cluster.hosts[0].sh("kill -STOP $(cat /run/agent.pid)");
        cluster.expect(202, "PUT", &format!("{}/failover", lb.path()), Value::Null);
        until("it has moved", || cluster.host_of(&lb) == 1);
        cluster.settle(&lb);
        assert_eq!(cluster.copies(&lb), [0, 1]);
        until("the old host is fenced", || sh("nft list ruleset").contains("172.16.0.11"));

        let (load, listener) = (Load::start(&lb.url()), UdpSocket::bind("10.77.0.1:53").unwrap());
        for host in &cluster.hosts[..2] {
            let socket =
                within(host.namespace(&lb.namespace()).to_str().unwrap(), || UdpSocket::bind("0.0.0.0:0").unwrap());
            socket.set_broadcast(true).unwrap();
            socket.send_to(host.name.as_bytes(), "10.77.0.1:53").unwrap();
        }
        let mut heard = [0];
        listener.set_read_timeout(Some(SECOND * 20)).unwrap();
        assert_eq!((listener.recv(&mut heard).unwrap(), &heard), (1, b"b"));

        cluster.hosts[0].sh("nft delete table ip cut; kill -CONT $(cat /run/agent.pid)");
        until("the old copy is gone", || cluster.copies(&lb) == [1]);
        until("the fence is gone", || !sh("nft list ruleset").contains("fence"));
        load.assert_none_failed();
    });
}

#[test]
fn a_host_that_restarts_without_a_controller_serves_what_it_still_has_and_not_what_was_moved() {
    isolated(|| {
        let (mut cluster, member) = (Cluster::start(), Backend::start("member"));
        let [moved, _, kept] = cluster.singles(&member);
        cluster.warm_up();
        cluster.hosts[0].power_off();
        until("it has moved", || cluster.host_of(&moved) == 1);
        cluster.settle(&moved);
        let load = Load::start(&moved.url());
        cluster.service.stop(SIGKILL);
        cluster.hosts[2].power_off();
        [0, 2].into_iter().for_each(|host| cluster.hosts[host].power_on());

        until("the load balancer that stayed answers", || answers(kept.vip, SECOND / 10));
        until("the other's port is refused", || cluster.hosts[0].log().contains("is in use elsewhere"));
        assert!(!cluster.hosts[0].sh("ip link show up").contains("tap"));
        load.assert_none_failed();
    });
}

#[test]
fn an_agent_that_restarts_without_a_controller_does_not_follow_a_wiring_that_its_host_is_ahead_of() {
    isolated(|| {
        let (mut cluster, member) = (Cluster::start(), Backend::start("member"));
        let [lb, ..] = cluster.singles(&member);
        let marks = |host: &Host| host.sh("ls /run").matches("wiring-outdated").count();
        until("every host has saved its wiring", || cluster.hosts.iter().all(|host| marks(host) == 0));
        // A save begins with this file.
        cluster.hosts.iter().for_each(|host| _ = host.sh("mkdir state/wiring.json.new"));
        cluster.expect(202, "PUT", &format!("{}/failover", lb.path()), Value::Null);
        cluster.settle(&lb);
        let host = cluster.host_of(&lb);
        cluster.service.stop(SIGKILL);
        let host = &mut cluster.hosts[host];
        host.kill_agent();
        host.start_agent();

        until("it says so", || host.log().contains("the saved wiring is outdated"));
        // An agent turns to the file after 30 s. Nothing should happen then, so there is no condition to wait for.
        std::thread::sleep(SECOND * 32);
        assert_eq!(spread(&lb.url(), 20), "member=20");
    });
}

#[test]
fn draining_a_host_loses_no_load_balancer_and_leaves_no_vip_dark_for_a_second() {
    isolated(|| {
        let (cluster, member) = (Cluster::start(), Backend::start("member"));
        let (singles, pair) = (cluster.singles(&member), cluster.pair(tree(json!({}), json!({}), &[&member])));
        let (host, all) = (cluster.host_of(&pair), singles.iter().chain([&pair]));
        let darkness: Vec<Darkness> = all.clone().map(|lb| Darkness::watch(lb.vip)).collect();
        cluster.drain(host);
        all.clone().for_each(|lb| cluster.settle(lb));
        darkness.into_iter().for_each(|darkness| assert_dark_under(darkness, SECOND));
        assert_eq!(all.map(|lb| cluster.copies(lb).len()).collect::<Vec<_>>(), [1, 1, 1, 2]);
        assert_ne!(cluster.host_of(&cluster.simple(json!({}), json!({}), &[&member])), host);

        // With one host left, a copy of the pair has nowhere to go.
        cluster.update(&cluster.agent(1), json!({ "admin_state_up": false }));
        let reason = eventually("it says why it stays", || {
            cluster.show(&pair.path())["status_reason"]
                .as_str()
                .map(String::from)
                .filter(|reason| reason.contains("not being moved"))
        });
        assert!(reason.contains("b is disabled") && reason.contains("has a copy of it"), "{reason}");
        assert_eq!((cluster.copies(&pair).len(), fetch(&pair.url()).unwrap()), (2, "member".into()));
    });
}

#[test]
fn a_failover_moves_a_load_balancer_and_its_statistics_carry_over() {
    isolated(|| {
        let (cluster, member) = (Cluster::start(), Backend::start("member"));
        let lb = cluster.simple(json!({}), json!({}), &[&member]);
        spread(&lb.url(), 50);
        cluster.expect(202, "PUT", &format!("{}/failover", lb.path()), Value::Null);
        cluster.settle(&lb);
        assert_eq!(spread(&lb.url(), 50), "member=50");
        until("it is on the next host alone", || cluster.copies(&lb) == [1]);
        until("all are counted", || cluster.show(&format!("{}/stats", lb.path()))["total_connections"] == 100);
    });
}

#[test]
fn a_paused_controller_and_an_agent_restarted_without_one_fail_no_request_and_move_nothing() {
    isolated(|| {
        let (mut cluster, member) = (Cluster::start(), Backend::start("member"));
        let mut all: Vec<Balancer> = (0..19).map(|_| cluster.simple(json!({}), json!({}), &[&member])).collect();
        all.push(cluster.pair(tree(json!({}), json!({}), &[&member])));
        let state = |cluster: &Cluster| {
            let processes = cluster.hosts.each_ref().map(|host| host.sh("cat state/*/*/*.pid"));
            (cluster.get("/load-balancer/v2/octavia/amphorae?fields=id,host,role"), processes)
        };
        cluster.warm_up();
        let before = state(&cluster);
        let loads = [0, 1, 19].map(|index| Load::start(&all[index].url()));

        signal(cluster.pid(), SIGSTOP);
        std::thread::sleep(SECOND * 7);
        cluster.hosts[0].kill_agent();
        cluster.hosts[0].start_agent();
        std::thread::sleep(SECOND * 8);
        signal(cluster.pid(), SIGCONT);
        // Longer than the controller waits for its agents, and than its pause.
        std::thread::sleep(SECOND * 12);
        cluster.await_all_agents();
        loads.into_iter().for_each(Load::assert_none_failed);
        assert_eq!(state(&cluster), before);

        cluster.service.stop(SIGKILL);
        cluster.hosts[0].kill_agent();
        cluster.hosts[0].start_agent();
        cluster.hosts[0].sh(&format!("kill -9 $(cat state/proxies/{}/haproxy.pid)", all[0].id));
        until("every one answers", || all.iter().all(|lb| answers(lb.vip, SECOND)));
    });
}

#[test]
fn tunnels_follow_a_hosts_address_and_bound_the_mtu() {
    isolated(|| {
        let (cluster, member) = (Cluster::start(), Backend::start("member"));
        let lb = cluster.simple(json!({}), json!({}), &[&member]);
        cluster.hosts[0].sh("ip address flush dev eth0; ip address add 172.16.0.21/24 dev eth0");
        until("its tunnels end there", || {
            cluster.agents("host=a&topic=N/A")[0]["configurations"]["tunneling_ip"] == "172.16.0.21"
        });
        until("it answers again", || answers(lb.vip, SECOND));
        let network = format!("/network/v2.0/networks/{}", cluster.network);
        let refusal = cluster.expect(400, "PUT", &network, json!({ "network": { "mtu": 1500 } }));
        assert!(refusal.to_string().contains("at most 1450"), "{refusal}");
    });
}
