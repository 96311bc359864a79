//! Three hosts whose cores are saturated for ten minutes, during five of which one agent is also stopped.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::Run;
use crate::support::*;

const BUSY_LOOPS_ON_EACH_CORE: usize = 4;

pub fn run(run: &Run) {
    let half = Duration::from_secs(run.size(300, 15));
    let (mut cluster, member) = (Cluster::start(), Backend::start("member"));
    let on_office = Backend::at("member", "192.168.5.1:0".parse().unwrap());
    let physical = with(tree(json!({}), json!({}), &[&on_office]), json!({ "vip_subnet_id": cluster.office().1 }));
    let mut all = Vec::from(cluster.singles(&member));
    all.push(cluster.load_balancer(physical.clone()));
    all.push(cluster.pair(physical));
    cluster.warm_up();
    // A copy that moves gets a new id, also if it comes back.
    let copies =
        |cluster: &Cluster| cluster.get("/load-balancer/v2/octavia/amphorae?fields=id,host,role")["amphorae"].take();
    let before = copies(&cluster);
    let load = |longest| {
        let asks = all.iter().flat_map(|balancer| [true, false].map(|keep_alive| asking(&balancer.url(), keep_alive)));
        Load::of(asks.collect(), Duration::from_millis(20), longest)
    };

    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() * BUSY_LOOPS_ON_EACH_CORE {
            let (is_over, started) = (&is_over, std::time::Instant::now());
            scope.spawn(move || while !is_over.load(Ordering::Relaxed) && started.elapsed() < half * 3 {});
        }
        for (name, stops_agent) in [("saturated", false), ("saturated, with an agent stopped", true)] {
            let load = load(half * 2);
            if stops_agent {
                cluster.hosts[0].stop_agent("TERM");
            }
            std::thread::sleep(half);
            let requests = load.requests();
            let failed = load.failures().len();
            let found = format!("{failed} of {requests} in {} s", half.as_secs());
            run.report.check(&format!("Requests failed: {name}"), &found, "none", failed == 0);
        }
        let after = copies(&cluster);
        let moved = before.as_array().unwrap().iter().filter(|copy| !after.as_array().unwrap().contains(copy)).count();
        let found = format!("{moved}, at a load of {}", sh("cut -d' ' -f2 /proc/loadavg"));
        run.report.check("Copies that moved, or changed their role", &found, "none", moved == 0);
        is_over.store(true, Ordering::Relaxed);
    });
}
