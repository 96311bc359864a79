//! Making, changing and deleting every kind of thing under traffic, while nothing may grow.
//! `scripts/soak` runs it for half an hour.

use std::fs;
use std::time::{Duration, Instant};

use crate::support::*;

const FEWEST_CYCLES: usize = 8;
/// Each with its unit, and how far it may rise.
const VITALS: [(&str, u64); 6] = [
    ("lbaasd's memory, KiB", 2048),
    ("lbaasd's descriptors", 2),
    ("lbaasd's threads", 4),
    ("haproxy's memory, KiB", 1024),
    ("haproxy's descriptors", 4),
    ("stored records, KiB", 32),
];

#[test]
fn memory_descriptors_and_processes_stay_flat() {
    isolated(|| {
        let length = Duration::from_secs(number_from("LBAASD_CHURN_SECONDS", 0));
        let mut site = Installation::single("");
        let fleet = Fleet::start(&site);
        let (census, load) = (site.census(), fleet.load_for(length + Duration::from_secs(300)));
        let (started, mut samples) = (Instant::now(), Vec::new());
        while samples.len() < FEWEST_CYCLES || started.elapsed() < length {
            site.service.api = Api::sign_in("admin", &site.password(), "admin").unwrap();
            cycle(&site, &fleet, samples.len());
            // Processes, and all else that can be listed, must be exactly as they were.
            site.await_census(&census);
            std::thread::sleep(length.min(Duration::from_secs(2)));
            samples.push(vitals(&site, &fleet));
        }
        println!("{} cycles and {} requests in {:.0?}", samples.len(), load.requests(), started.elapsed());
        let mut risen = Vec::new();
        for (index, (name, allowance)) in VITALS.into_iter().enumerate() {
            let series: Vec<u64> = samples.iter().map(|sample| sample[index]).collect();
            let ranges: Vec<_> = quarters(&series).map(|(low, high)| format!("{low}-{high}")).into();
            println!("{name}, by quarter: {}", ranges.join(", "));
            risen.extend(rises(&series, allowance).then_some(name));
        }
        load.assert_none_failed();
        assert!(risen.is_empty(), "these rose: {risen:?}");
    });
}

/// The lowest and the highest of each.
fn quarters(series: &[u64]) -> [(u64, u64); 4] {
    [0, 1, 2, 3].map(|index| {
        let quarter = &series[series.len() * index / 4..series.len() * (index + 1) / 4];
        (*quarter.iter().min().unwrap(), *quarter.iter().max().unwrap())
    })
}

/// The first quarter is for warming up. Something rises if all of the last lies above all of the second.
fn rises(series: &[u64], allowance: u64) -> bool {
    let [_, (_, early), _, (late, _)] = quarters(series);
    late > early + allowance
}

#[test]
fn a_steady_leak_rises_and_a_warm_up_or_a_spike_does_not() {
    assert!(rises(&[1, 2, 3, 4, 5, 6, 7, 8], 2));
    assert!(!rises(&[1, 2, 9, 9, 9, 9, 50, 9], 0));
}

/// In the order of [`VITALS`]. The haproxy is one that is changed in every cycle and never reloaded.
fn vitals(site: &Installation, fleet: &Fleet) -> [u64; 6] {
    let status = |pid: i32, field: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        value.trim_end_matches("kB").trim().parse().unwrap()
    };
    // The fewest of several looks, as a request under way holds some.
    let descriptors = |pid: i32| {
        let count = |_| {
            std::thread::sleep(Duration::from_millis(10));
            fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64
        };
        (0..5).map(count).min().unwrap()
    };
    let (own, proxy) = (site.pid(), fleet.pids()[1][0]);
    let stored = site.query("SELECT '' || (sum(length(json)) / 1024) FROM records")[0].parse().unwrap();
    let memory = |pid| status(pid, "RssAnon:");
    [memory(own), descriptors(own), status(own, "Threads:"), memory(proxy), descriptors(proxy), stored]
}

fn cycle(site: &Installation, fleet: &Fleet, number: usize) {
    let mut made = Vec::new();
    let mut add = |collection: &str, fields: Value| {
        let path = site.add(collection, fields);
        made.push(path.clone());
        id_of(&path).to_owned()
    };
    let neutron = |collection: &str| format!("/network/v2.0/{collection}");
    add("/identity/v3/projects", json!({ "name": format!("project-{number}") }));
    add("/identity/v3/users", json!({ "name": format!("user-{number}"), "password": "secret" }));
    let profile = add("flavorprofiles", json!({ "name": "it", "provider_name": "haproxy", "flavor_data": "{}" }));
    let flavor = add("flavors", json!({ "name": "it", "flavor_profile_id": profile }));
    let group = add(&neutron("security-groups"), json!({}));
    add(&neutron("security-group-rules"), json!({ "security_group_id": group, "direction": "ingress" }));
    let network = add(&neutron("networks"), json!({}));
    let subnet = add(&neutron("subnets"), json!({ "network_id": network, "cidr": "192.0.2.0/24" }));
    add(&neutron("ports"), json!({ "network_id": network }));
    let router = neutron(&format!("routers/{}", add(&neutron("routers"), json!({}))));
    let pool = json!({ "subnet_id": site.subnet, "protocol": "HTTP", "lb_method": "ROUND_ROBIN" });
    let pool = add(&neutron("lb/pools"), pool);
    add(&neutron("lb/members"), with(fleet.spare(Kind::Http), json!({ "pool_id": pool })));
    let vip = json!({ "pool_id": pool, "subnet_id": site.subnet, "protocol": "HTTP", "protocol_port": 80 });
    let vip = site.show(&neutron(&format!("lb/vips/{}", add(&neutron("lb/vips"), vip))));
    Kind::Http.await_answer(text(&vip["address"]).parse().unwrap());
    site.expect(200, "PUT", &format!("{router}/add_router_interface"), json!({ "subnet_id": subnet }));

    let kind = Kind::ALL[number % 3];
    let lb = site.load_balancer(with(fleet.tree(kind), json!({ "flavor_id": flavor })));
    kind.await_answer(lb.vip);
    site.create(&lb.members(), json!({ "address": "192.0.2.200", "protocol_port": 80, "subnet_id": subnet }));
    site.update(&neutron(&format!("ports/{}", lb.port)), json!({ "security_groups": [group] }));
    site.change(&lb, &lb.pool_path(), json!({ "lb_algorithm": "SOURCE_IP" }));
    site.delete(&format!("{}?cascade=true", lb.path()));

    // Of those that stay, the first is reloaded and the second is given a new certificate.
    let [http, tls, _] = &fleet.balancers[..] else { unreachable!() };
    let rule = json!({ "type": "PATH", "compare_type": "STARTS_WITH", "value": format!("/{number}") });
    let policy = site.add("l7policies", json!({ "listener_id": http.listener, "action": "REJECT", "rules": [rule] }));
    site.settle(http);
    site.delete(&policy);
    let (first, renewed) = (site.show(&tls.listener_path()), fleet.pki.issue("new").store(site, "new.p12"));
    for secret in [json!(renewed), first["default_tls_container_ref"].clone()] {
        site.change(tls, &tls.listener_path(), json!({ "default_tls_container_ref": secret }));
    }
    site.delete(&renewed.replace(ORIGIN, ""));
    fleet.assert_in_hand(site);

    site.await_gone(&lb.path());
    site.expect(200, "PUT", &format!("{router}/remove_router_interface"), json!({ "subnet_id": subnet }));
    for path in made.iter().rev() {
        site.delete(path);
        site.await_gone(path);
    }
}
