//! For how long VIPs are dark when one of three hosts loses power or its uplink, and when one is drained.

use std::time::Duration;

use crate::Run;
use crate::measure::quantile;
use crate::support::*;

const ROWS: [(&str, u8); 7] = [
    ("undisturbed", 1),
    ("power loss, single", 2),
    ("power loss, pair", 1),
    ("pulled uplink, single", 2),
    ("pulled uplink, pair", 1),
    ("drain, single", 1),
    ("drain, pair", 1),
];
/// A host that was cut off is given no other's load balancers for this long.
const RECOVERY: Duration = Duration::from_secs(10);

/// A pair, and the fields of singles on the same network.
struct Subjects {
    pair: Balancer,
    fields: Value,
}

pub fn run(run: &Run) {
    let (mut cluster, member) = (Cluster::start(), Backend::start("member"));
    let on_office = Backend::at("member", "192.168.5.1:0".parse().unwrap());
    let physical = with(tree(json!({}), json!({}), &[&on_office]), json!({ "vip_subnet_id": cluster.office().1 }));
    let physical = Subjects { pair: cluster.pair(physical.clone()), fields: physical };
    cluster.warm_up();
    let rounds = 0..run.size(5, 1);
    let pulled: Vec<[Duration; 2]> = rounds.map(|_| pull_uplink(&mut cluster, &physical)).collect();
    // Only two hosts reach the physical network, so its pair could not leave one that is drained.
    remove(&cluster, &physical.pair);
    let fields = tree(json!({}), json!({}), &[&member]);
    let tunnelled = Subjects { pair: cluster.pair(fields.clone()), fields };
    let rounds: Vec<[Duration; 7]> = pulled.into_iter().map(|pulled| round(&mut cluster, &tunnelled, pulled)).collect();

    for (row, (name, limit)) in ROWS.into_iter().enumerate() {
        let times: Vec<f64> = rounds.iter().map(|round| round[row].as_secs_f64()).collect();
        let [min, median, max] = [0.0, 0.5, 1.0].map(|share| quantile(&times, share));
        let found = format!("median {median:.2} s, min {min:.2}, max {max:.2}");
        run.report.check(
            &format!("Longest dark time: {name}"),
            &found,
            &format!("under {limit} s"),
            max < limit.into(),
        );
    }
}

fn pull_uplink(cluster: &mut Cluster, subjects: &Subjects) -> [Duration; 2] {
    disturb(cluster, subjects, |cluster, host| {
        let (agent, name) = (cluster.agent(host), cluster.hosts[host].name);
        sh(&format!("ip link set office-{name} down"));
        until("only the pair's copy is left", || cluster.show(&agent)["load"] == 1);
        // Well past the target, so that the cable's return cannot be what ends the darkness.
        std::thread::sleep(Duration::from_secs(2));
        sh(&format!("ip link set office-{name} up"));
        std::thread::sleep(RECOVERY);
    })
}

fn round(cluster: &mut Cluster, subjects: &Subjects, [cut_single, cut_pair]: [Duration; 2]) -> [Duration; 7] {
    let [undisturbed, _] = disturb(cluster, subjects, |_, _| std::thread::sleep(Duration::from_secs(1)));
    let [lost_single, lost_pair] = disturb(cluster, subjects, |cluster, host| {
        let agent = cluster.agent(host);
        cluster.hosts[host].power_off();
        until("all is moved", || cluster.show(&agent)["load"] == 0);
        cluster.hosts[host].power_on();
        until("the host has let go", || cluster.hosts[host].sh("ls state/orders").is_empty());
        std::thread::sleep(RECOVERY);
    });
    let [drained_single, drained_pair] = disturb(cluster, subjects, |cluster, host| {
        cluster.drain(host);
        cluster.update(&cluster.agent(host), json!({ "admin_state_up": true }));
    });
    [undisturbed, lost_single, lost_pair, cut_single, cut_pair, drained_single, drained_pair]
}

/// Does something to the host of the pair's active copy. Returns the darkness of a single there, and of the pair.
fn disturb(cluster: &mut Cluster, subjects: &Subjects, fault: fn(&mut Cluster, usize)) -> [Duration; 2] {
    let Subjects { pair, fields } = subjects;
    cluster.await_all_agents();
    let host = eventually("one copy has the VIP", || cluster.vip_holders(pair).pop());
    let mut singles = Vec::new();
    while singles.last().is_none_or(|single| cluster.host_of(single) != host) {
        singles.push(cluster.load_balancer(fields.clone()));
    }
    let darkness = [singles.last().unwrap(), pair].map(|balancer| Darkness::watch(balancer.vip));
    fault(cluster, host);
    cluster.settle(pair);
    let longest = darkness.map(Darkness::longest);
    singles.iter().for_each(|single| remove(cluster, single));
    longest
}

fn remove(cluster: &Cluster, balancer: &Balancer) {
    cluster.delete(&format!("{}?cascade=true", balancer.path()));
    cluster.await_gone(&balancer.path());
}
