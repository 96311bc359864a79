//! VIPs that are announced by BGP to an FRR router, and active-active load balancers on them.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::time::Duration;

use crate::support::commands::*;
use crate::support::*;

const VIP: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 80));
const VIP6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0xf, 0, 0, 0, 0, 0x80));
const THREE_COPIES: &str = "topology: active_active, copies: 3";

fn file(settings: &str, listener: &str, pool: &str) -> String {
    format!(
        "load_balancers:\n- {{name: web, subnet: public, address: {VIP}, {settings}, \
         listeners: [{{port: 80, pool: app, {listener}}}], pools: [{{name: app, {pool}}}]}}\n"
    )
}

fn conversations(vip: IpAddr, count: usize) -> Vec<Conversation> {
    as_client(|| Conversation::many((vip, 80), count))
}

fn greeters(numbers: std::ops::Range<u8>, vips: &[IpAddr]) {
    for number in numbers {
        within(&lan_machine(number, vips), || greet_on(80, &format!("m{number}")));
    }
}

#[test]
fn three_copies_share_one_clients_connections_and_a_dead_host_takes_only_its_own() {
    isolated(|| {
        let mut site = Routed::furnished(true);
        greeters(21..22, &[]);
        let web = Balancer::from(&apply(&site, &file(THREE_COPIES, "protocol: tcp", "members: ['192.168.5.21:80']")));
        let group = ResilientGroup::follow(VIP);
        group.await_size(3);

        let (copies, mut open) = (site.copies_of(&web), conversations(VIP, 150));
        for (host, address) in &copies {
            let carried = open.iter().filter(|it| it.seen_from == *address).count();
            assert!(carried >= 20, "the copy on host {host} carries {carried} of 150");
        }
        until("the copies' figures are added up", || {
            let statistics = site.show(&format!("{}/stats", web.path()));
            statistics["active_connections"] == 150 && statistics["total_connections"] == 150
        });
        let on_a_host = site.hosts[0].sh("ip route; ip -6 route");
        assert!(!on_a_host.contains("203.0.113") && !on_a_host.contains("default"), "{on_a_host}");

        let (lost, lost_address) = copies[1];
        site.cluster.hosts[lost].power_off();
        group.await_size(2);
        assert_eq!(broken(open.iter_mut().filter(|it| it.seen_from != lost_address)), 0);
        conversations(VIP, 30);
        site.await_operating(&web.path(), "DEGRADED");
        apply(&site, &file(THREE_COPIES, "protocol: tcp", "members: [{address: 192.168.5.21, port: 80, weight: 2}]"));

        site.cluster.hosts[lost].power_on();
        site.put_on_the_lan(lost);
        group.await_size(3);
        site.await_operating(&web.path(), "ONLINE");
    });
}

#[test]
fn sessions_are_shown_outlive_the_agent_and_come_back_after_bird_dies() {
    isolated(|| {
        let mut site = Routed::furnished(false);
        greeters(21..22, &[]);
        let web =
            Balancer::from(&apply(&site, &file("topology: single", "protocol: tcp", "members: ['192.168.5.21:80']")));
        await_next_hops(VIP, 1);
        let (index, _) = site.copies_of(&web)[0];
        let name = site.hosts[index].name;
        let words = |text: String| Vec::from_iter(text.split_whitespace()).join(" ");
        assert!(words(succeed(&site, "hosts")).contains(&format!("{name} 192.168.5.1 Established")));
        let metrics = text(&site.get("/metrics"));
        assert!(metrics.contains(&format!("lbaasd_bgp_session_up{{host=\"{name}\",peer=\"fd05::1\"}} 1")), "{metrics}");
        let doctor = site.hosts[index].sh(&format!("{} doctor --state-dir state", program()));
        assert!(words(doctor).contains("ok bgp 192.168.5.1 Established"));

        // The router counts every update and withdrawal that it gets from this host.
        let neighbour = format!("192.168.5.1{}", index + 1);
        let updates = || {
            let shown: Value =
                serde_json::from_str(&sh(&format!("vtysh -c 'show bgp neighbors {neighbour} json'"))).unwrap();
            (
                shown[&neighbour]["messageStats"]["updatesRecv"].as_u64().unwrap(),
                shown[&neighbour]["connectionsDropped"].clone(),
            )
        };
        let before = updates();
        site.cluster.hosts[index].kill_agent();
        conversations(VIP, 3);
        site.cluster.hosts[index].start_agent();
        site.change(&web, &web.path(), json!({ "description": "the agent is back" }));
        assert_eq!(updates(), before);

        for host in [0, 1, 2].into_iter().filter(|host| *host != index) {
            site.drain(host);
        }
        let host = &site.hosts[index];
        host.sh("kill -KILL $(cat state/bird/bird.pid)");
        until("the router has heard a new BIRD", || {
            next_hops(VIP).len() == 1 && host.log().matches("started BIRD").count() == 2
        });
        until("it serves again", || as_client(|| Conversation::open((VIP, 80)).is_ok()));

        sh("vtysh -c configure -c 'router bgp 65000' -c 'neighbor hosts shutdown'");
        until("the status says so", || site.show(&web.path())["serving_status"] == "NOT_SERVING");
        assert!(
            run(&site, "explain web").1.contains(&format!("Its host, {name}, has no BGP session with 192.168.5.1"))
        );

        succeed(&site, "delete web --yes");
        site.delete(&format!(
            "/network/v2.0/networks/{}",
            text(&site.show_all("/network/v2.0/networks?name=public")[0]["id"])
        ));
        until("BIRD has gone", || host.sh("pgrep -x bird || true; ls state/bird 2>/dev/null || true").is_empty());
    });
}

#[test]
fn copies_come_and_go_under_traffic_and_share_their_sessions() {
    isolated(|| {
        let site = Routed::furnished(false);
        greeters(21..25, &[]);
        let pool = "session_persistence: source_ip, members: ['192.168.5.21:80', '192.168.5.22:80', '192.168.5.23:80']";
        let web = Balancer::from(&apply(&site, &file("topology: single", "protocol: tcp", pool)));
        await_next_hops(VIP, 1);
        // By itself, each copy would give its first clients the first two members.
        let drained = (21..23).fold(pool.to_owned(), |pool, number| {
            let address = format!("192.168.5.{number}");
            pool.replace(&format!("'{address}:80'"), &format!("{{address: {address}, port: 80, weight: 0}}"))
        });
        apply(&site, &file("topology: single", "protocol: tcp", &drained));
        assert_eq!(members_of(&conversations(VIP, 1)), "m23=1");

        // The load has an address of its own, since a client that comes in the moment of a reload can lose its member.
        sh("ip netns add load; ip link add load up type veth peer name eth0 netns load; ip address add 192.0.2.1/24 dev load
            ip -n load address add 192.0.2.2/24 dev eth0; ip -n load link set eth0 up; ip -n load route add default via 192.0.2.1");
        // A connection that is under way when the router chooses anew may break. None may find nobody there.
        let connect = || match within("load", || TcpStream::connect_timeout(&(VIP, 80).into(), Duration::from_secs(5)))
        {
            // A reset comes only after a copy has answered the SYN.
            Err(error) if error.kind() != ErrorKind::ConnectionReset => Err(error.to_string()),
            _ => Ok(String::new()),
        };
        let load = Load::of(vec![Box::new(connect)], Duration::from_millis(5), Duration::from_secs(120));
        apply(&site, &file(THREE_COPIES, "protocol: tcp", pool));
        await_next_hops(VIP, 3);
        assert_eq!(members_of(&conversations(VIP, 30)), "m23=30");
        assert!(succeed(&site, "export").contains("copies: 3"));

        succeed(&site, "drain a");
        await_next_hops(VIP, 2);
        until("it says why a copy is missing", || site.show(&web.path()).to_string().contains("a is disabled"));
        apply(&site, &file("topology: single", "protocol: tcp", pool));
        let (host, _) = site.copies_of(&web)[0];
        succeed(&site, &format!("drain {}", site.hosts[host].name));
        load.assert_none_failed();
        assert_eq!(members_of(&conversations(VIP, 3)), "m23=3");
        until("one copy is left", || site.copies(&web).len() == 1);
        assert_eq!(site.show_all("/network/v2.0/ports?device_owner=Octavia").len(), 2);
    });
}

#[test]
fn a_copy_that_reaches_no_member_gets_no_clients_while_another_does() {
    isolated(|| {
        let site = Routed::furnished(false);
        greeters(21..22, &[]);
        let pool = "monitor: {type: tcp, delay: 1, timeout: 1, max_retries_down: 1}, members: ['192.168.5.21:80']";
        let web = Balancer::from(&apply(&site, &file("topology: active_active", "protocol: tcp", pool)));
        await_next_hops(VIP, 2);
        let [(host, cut_off), (_, other)] = site.copies_of(&web)[..] else { panic!("it should have two copies") };

        sh(&format!("ip -n m21 route add blackhole {cut_off}"));
        until("the router prefers the other", || next_hops(VIP) == [other].into());
        conversations(VIP, 10);
        let warning = format!("fails its check on {}, and passes it on other hosts", site.hosts[host].name);
        until("it is explained", || run(&site, "explain web").1.contains(&warning));
        sh(&format!("ip -n m21 route delete blackhole {cut_off}"));
        await_next_hops(VIP, 2);
    });
}

#[test]
fn a_drain_keeps_the_old_copy_and_its_clients_while_the_new_hosts_haproxy_refuses_the_listener() {
    isolated(|| {
        // Only the first host to run this haproxy can load a limit of 1001 connections.
        let folder = tempfile::tempdir().unwrap();
        let fussy = folder.path().join("haproxy");
        let script = r#"#!/bin/bash
            if [ "$1" != -v ]; then
                [ -e "$0.first" ] || echo "$PWD" > "$0.first"
                [ "$PWD" = "$(< "$0.first")" ] || /bin/sed -i 's/maxconn 1001$/unheard-of/' haproxy.cfg
            fi
            exec /usr/sbin/haproxy "$@""#;
        std::fs::write(&fussy, script).unwrap();
        sh(&format!("chmod +x {}", fussy.display()));
        let site = Routed::furnished_with(false, &format!("haproxy = '{}'", fussy.display()));
        greeters(21..22, &[]);
        let limited = |limit| {
            file(
                "topology: single",
                &format!("protocol: tcp, connection_limit: {limit}"),
                "members: ['192.168.5.21:80']",
            )
        };
        let web = Balancer::from(&apply(&site, &limited(1001)));
        await_next_hops(VIP, 1);
        let (host, old) = site.copies_of(&web)[0];

        site.update(&site.agent(host), json!({ "admin_state_up": false }));
        until("it says why the old copy stays", || {
            site.show(&web.path()).to_string().contains("cannot load the listener")
        });
        assert_eq!((next_hops(VIP), members_of(&conversations(VIP, 20))), ([old].into(), "m21=20".into()));

        apply(&site, &limited(1002));
        until("the old copy has gone", || !site.copies(&web).contains(&host));
        assert_eq!(members_of(&conversations(VIP, 3)), "m21=3");
    });
}

#[test]
fn no_copy_reaches_a_host_at_its_address_on_the_lan() {
    isolated(|| {
        let site = Routed::furnished(false);
        greeters(21..22, &[]);
        let web =
            Balancer::from(&apply(&site, &file("topology: single", "protocol: tcp", "members: ['192.168.5.21:80']")));
        let copy = site.hosts[site.copies_of(&web)[0].0].namespace(&web.namespace()).display().to_string();
        let connects = |from: &str, to: &str| {
            within(from, || TcpStream::connect_timeout(&to.parse().unwrap(), Duration::from_millis(500)).is_ok())
        };
        until("it reaches the member", || connects(&copy, "192.168.5.21:80") && connects(&copy, "[fd05::21]:80"));
        for bird in (11..14).flat_map(|host| [format!("192.168.5.{host}:179"), format!("[fd05::{host}]:179")]) {
            until("a machine on the LAN reaches BIRD", || connects("m21", &bird));
            assert!(!connects(&copy, &bird), "{bird}");
        }
    });
}

#[test]
fn a_single_from_one_file_moves_between_hosts_that_share_no_link() {
    isolated(|| {
        let mut site = Routed::start(["rack1", "elsewhere", "rack2"], "");
        sh("ip link set office-c nomaster; ip address add 192.168.6.1/24 dev office-c");
        site.hosts[2].sh("ip address flush dev br-office-lan; ip address add 192.168.6.13/24 dev br-office-lan");
        greeters(21..22, &[]);
        let networks = format!(
            r#"networks:
  - name: public
    subnet: 203.0.113.0/24
    bgp:
      over: [rack1, rack2]
      asn: 65001
      peers: [{{address: 192.168.5.1, asn: 65000, bfd: yes, password: "{BGP_PASSWORD}"}}, {{address: 192.168.6.1, asn: 65000, password: "{BGP_PASSWORD}"}}]
  - {{name: rack1, physical: rack1, subnet: 192.168.5.0/24, range: [192.168.5.100, 192.168.5.250]}}
  - {{name: rack2, physical: rack2, subnet: 192.168.6.0/24, range: [192.168.6.100, 192.168.6.250]}}
"#
        );
        let whole =
            networks + &file("topology: single", "protocol: tcp, forwarding: nat", "members: ['192.168.5.21:80']");
        save(&site, &whole);
        assert!(!succeed(&site, "apply -f lb.yaml --dry-run").contains("s3cr"));
        let web = Balancer::from(&apply(&site, &whole));
        save(&site, &succeed(&site, "export"));
        assert!(succeed(&site, "apply -f lb.yaml").starts_with("Nothing to change."));
        site.await_sessions(2);

        let rack_of_its_copy = || {
            await_next_hops(VIP, 1);
            conversations(VIP, 1)[0].seen_from.to_string()[..9].to_owned()
        };
        let (first_host, first_rack) = (site.copies_of(&web)[0].0, rack_of_its_copy());
        succeed(&site, &format!("drain {}", site.hosts[first_host].name));
        assert_ne!(rack_of_its_copy(), first_rack);
        succeed(&site, &format!("drain {} --undo", site.hosts[first_host].name));

        let (second_host, address) = site.copies_of(&web)[0];
        site.cluster.hosts[second_host].power_off();
        until("the route leads elsewhere", || next_hops(VIP).len() == 1 && next_hops(VIP) != [address].into());
        assert_eq!(rack_of_its_copy(), first_rack);

        save(&site, "networks: []\nload_balancers: []");
        succeed(&site, "apply -f lb.yaml --prune --yes");
    });
}

#[test]
fn direct_shows_the_clients_address_and_keeps_connections_through_changes_and_a_lost_copy() {
    isolated(|| {
        let mut site = Routed::furnished(true);
        greeters(21..32, &[VIP, VIP6]);
        let settings = format!(
            "{THREE_COPIES}, additional_vips: [{{subnet_id: {}, ip_address: '{VIP6}'}}]",
            site.subnet_id("public6")
        );
        let with_members = |numbers: std::ops::Range<u8>, more: &str| {
            let both = numbers.map(|number| format!("'192.168.5.{number}:80', '[fd05::{number}]:80', "));
            let pool = format!("monitor: {{type: tcp, delay: 1}}, members: [{}]", String::from_iter(both));
            file(&settings, &format!("protocol: tcp, forwarding: direct, {more}"), &pool)
        };
        let web = Balancer::from(&apply(&site, &with_members(21..31, "")));
        let mut open = Vec::new();
        for (vip, client) in [VIP, VIP6].into_iter().zip(CLIENT) {
            await_next_hops(vip, 3);
            let own = conversations(vip, 150);
            assert!(own.iter().all(|it| it.seen_from.to_string() == client));
            assert_eq!(members_of(&own).split(' ').count(), 10, "{}", members_of(&own));
            open.extend(own);
        }
        assert!(site.hosts.iter().all(|host| host.sh("pgrep -x haproxy || true").is_empty()));
        until("they are counted", || site.show(&format!("{}/stats", web.path()))["active_connections"] == 300);
        until("all checks pass", || site.show_all(&web.members()).iter().all(|it| it["operating_status"] == "ONLINE"));

        // Before a copy is lost: a connection that the router moves still counts on the copy that it has left.
        assert_eq!(run(&site, "member drain web 192.168.5.21:80 --timeout 1").0, 5);
        site.settle(&web);
        assert!(!members_of(&conversations(VIP, 100)).contains("m21"));
        assert_eq!(broken(&mut open), 0, "a member was drained");
        open.retain(|it| it.member != "m21" || it.seen_from.is_ipv6());
        succeed(&site, "member drain web 192.168.5.21:80 --timeout 45");

        apply(&site, &with_members(22..31, ""));
        open.retain(|it| it.member != "m21");
        assert_eq!(broken(&mut open), 0, "one member of ten was removed");

        // With no resilient group, the router also moves connections between the copies that are left.
        site.cluster.hosts[1].power_off();
        await_next_hops(VIP, 2);
        await_next_hops(VIP6, 2);
        assert_eq!(broken(&mut open), 0, "a copy was lost");

        apply(&site, &with_members(22..32, ""));
        assert_eq!(broken(&mut open), 0, "a member was added");
        assert!(members_of(&conversations(VIP, 150)).contains("m31"));

        // Only the router knows that the way to the client is narrow, and it tells the VIP.
        let mut narrow = [VIP, VIP6].map(|vip| conversations(vip, 1).remove(0));
        sh(
            "ip link set outside mtu 1300; for n in $(seq 22 31); do ip netns exec m$n ethtool -K eth0 tso off gso off; done",
        );
        for conversation in &mut narrow {
            assert_eq!(conversation.say("big").unwrap().len(), BIG_ANSWER);
        }

        apply(&site, &with_members(22..32, &format!("allowed_cidrs: '{}/128'", CLIENT[1])));
        conversations(VIP6, 1);
        assert!(as_client(|| Conversation::open_within((VIP, 80), Duration::from_millis(500))).is_err());
    });
}
