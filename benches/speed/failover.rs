//! For how long VIPs are dark when one of three hosts loses power, and when one is drained.

use std::time::Duration;

use crate::Run;
use crate::measure::quantile;
use crate::support::*;

const ROWS: [(&str, u8); 5] =
    [("undisturbed", 1), ("power loss, single", 10), ("power loss, pair", 1), ("drain, single", 1), ("drain, pair", 1)];

pub fn run(run: &Run) {
    let (mut cluster, member) = (Cluster::start(), Backend::start("member"));
    let pair = cluster.pair(tree(json!({}), json!({}), &[&member]));
    cluster.warm_up();
    let rounds: Vec<[Duration; 5]> = (0..run.size(5, 1)).map(|_| round(&mut cluster, &pair, &member)).collect();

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

fn round(cluster: &mut Cluster, pair: &Balancer, member: &Backend) -> [Duration; 5] {
    let [undisturbed, _] = disturb(cluster, pair, member, |_, _| std::thread::sleep(Duration::from_secs(1)));
    let [lost_single, lost_pair] = disturb(cluster, pair, member, |cluster, host| {
        let agent = cluster.agent(host);
        cluster.hosts[host].power_off();
        until("all is moved", || cluster.show(&agent)["load"] == 0);
        cluster.hosts[host].power_on();
        until("the host has let go", || cluster.hosts[host].sh("ls state/orders").is_empty());
    });
    let [drained_single, drained_pair] = disturb(cluster, pair, member, |cluster, host| {
        cluster.drain(host);
        cluster.update(&cluster.agent(host), json!({ "admin_state_up": true }));
    });
    [undisturbed, lost_single, lost_pair, drained_single, drained_pair]
}

/// Does something to the host of the pair's active copy. Returns the darkness of a single there, and of the pair.
fn disturb(cluster: &mut Cluster, pair: &Balancer, member: &Backend, fault: fn(&mut Cluster, usize)) -> [Duration; 2] {
    cluster.await_all_agents();
    let holds_vip = |host: &usize| {
        cluster.hosts[*host].sh(&format!("ip -n {} address", pair.namespace())).contains(&format!("{}/32", pair.vip))
    };
    let host = eventually("one copy has the VIP", || cluster.copies(pair).into_iter().find(holds_vip));
    let mut singles = Vec::new();
    while singles.last().is_none_or(|single| cluster.host_of(single) != host) {
        singles.push(cluster.simple(json!({}), json!({}), &[member]));
    }
    let darkness = [singles.last().unwrap(), pair].map(|balancer| Darkness::watch(balancer.vip));
    fault(cluster, host);
    cluster.settle(pair);
    let longest = darkness.map(Darkness::longest);
    for single in singles {
        cluster.delete(&format!("{}?cascade=true", single.path()));
        cluster.await_gone(&single.path());
    }
    longest
}
