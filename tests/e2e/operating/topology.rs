//! Changing a topology and a flavor under traffic, and working on hosts.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::support::commands::*;
use crate::support::*;

fn file(member: &Backend, settings: &str) -> String {
    format!(
        "load_balancers:\n- {{name: web, address: 10.77.0.80, {settings} \
         listeners: [{{port: 80, protocol: tcp, pool: app}}], pools: [{{name: app, members: ['{}']}}]}}\n",
        member.address
    )
}

#[track_caller]
fn ask_again(connection: &mut TcpStream) {
    connection.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    connection.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
    let mut answer = Vec::new();
    while !answer.ends_with(b"member") {
        let mut byte = [0];
        connection.read_exact(&mut byte).unwrap();
        answer.extend(byte);
    }
}

#[test]
fn a_topology_and_a_flavor_change_in_place_and_keep_their_connections() {
    isolated(|| {
        let (cluster, member) = (Cluster::start(), Backend::start("member"));
        let single = apply(&cluster, &file(&member, ""));
        let web = Balancer::from(&single);
        let first_host = cluster.copies(&web);
        let mut connection = TcpStream::connect((web.vip, 80)).unwrap();
        let load = Load::start(&web.url());

        let pair = apply(&cluster, &file(&member, "topology: active_standby,"));
        assert_eq!((&pair["id"], &pair["active_host"]), (&single["id"], &single["active_host"]));
        assert_eq!((cluster.copies(&web).len(), cluster.vip_holders(&web)), (2, first_host.clone()));
        assert!(succeed(&cluster, "export").contains("topology: ACTIVE_STANDBY"));
        ask_again(&mut connection);

        let data = json!({ "max_connections": 777 }).to_string();
        let profile = json!({ "name": "small", "provider_name": "haproxy", "flavor_data": data });
        let profile = cluster.create("flavorprofiles", profile);
        cluster.create("flavors", json!({ "name": "small", "flavor_profile_id": profile["id"] }));
        assert_eq!(apply(&cluster, &file(&member, "flavor: small,"))["topology"], "ACTIVE_STANDBY");
        assert!(text(&cluster.show(&format!("{}/configuration", web.path()))["haproxy"]).contains("maxconn 777"));

        let mut of_the_pair = TcpStream::connect((web.vip, 80)).unwrap();
        ask_again(&mut of_the_pair);

        assert_eq!(apply(&cluster, &file(&member, "topology: single,"))["id"], single["id"]);
        assert_eq!(cluster.copies(&web), first_host);
        ask_again(&mut connection);
        ask_again(&mut of_the_pair);
        assert_eq!(cluster.show_all("/network/v2.0/ports?device_owner=Octavia").len(), 2, "the VIP's and its own");

        apply(&cluster, &file(&member, "topology: active_standby,"));
        ask_again(&mut of_the_pair);
        apply(&cluster, &file(&member, "topology: single,"));
        load.assert_none_failed();

        succeed(&cluster, &format!("drain {}", text(&single["active_host"])));
        until("the old copy has gone", || !cluster.copies(&web).contains(&first_host[0]));
        assert_eq!(spread(&web.url(), 4), "member=4");
    });
}

#[test]
fn hosts_are_listed_drained_filled_again_and_removed() {
    isolated(|| {
        let (mut cluster, member) = (Cluster::start(), Backend::start("member"));
        let singles = cluster.singles(&member);
        let states = |cluster: &Cluster| {
            let listed: Value = serde_json::from_str(&succeed(cluster, "hosts --json")).unwrap();
            let hosts = listed["hosts"].as_array().unwrap().iter().filter(|host| host["state"] != "network only");
            let words =
                hosts.map(|it| format!("{} {} {}", text(&it["name"]), text(&it["state"]), it["load_balancers"]));
            Vec::from_iter(words).join(", ")
        };
        assert_eq!(states(&cluster), "a up 1, b up 1, c up 1");
        succeed(&cluster, "drain c");
        assert!(states(&cluster).ends_with("c drained 0"));
        let events = succeed(&cluster, &format!("explain {}", singles[2].id));
        assert!(events.contains("It was moved from c to "), "{events}");

        succeed(&cluster, "drain c --undo");
        until("the old copy has gone", || cluster.copies(&singles[2]).len() == 1);
        until("a copy is moved back", || succeed(&cluster, "rebalance").contains(" to c."));
        assert_eq!(states(&cluster), "a up 1, b up 1, c up 1");
        assert!(singles.iter().all(|single| fetch(&single.url()).is_ok()));

        fail(&cluster, "hosts --remove c --yes", 1, "still runs lbaasd");
        cluster.hosts[2].power_off();
        until("it is down", || cluster.agents("host=c&alive=true").is_empty());
        assert!(states(&cluster).contains("c down"));
        fail(&cluster, "hosts --remove c", 2, "give --yes");
        succeed(&cluster, "hosts --remove c --yes");
        assert!(!states(&cluster).contains('c'));
    });
}
