//! How soon an independent router drops the route of a host that has lost power.

use std::time::Duration;

use crate::Run;
use crate::measure::{poll_gently, quantile, timed};
use crate::support::*;

pub fn run(run: &Run) {
    let mut site = Routed::furnished(true);
    let member = json!({ "address": "192.168.5.21", "protocol_port": 80 });
    let whole = tree(json!({ "protocol": "TCP" }), json!({ "protocol": "TCP", "members": [member] }), &[]);
    let place = json!({ "vip_subnet_id": site.subnet_id("public"), "topology": "ACTIVE_ACTIVE", "copies": 3 });
    let vip = site.load_balancer(with(whole, place)).vip;
    let round = |round: usize| {
        await_next_hops(vip, 3);
        // BFD begins at one packet a second, and speeds up once its session is up.
        std::thread::sleep(Duration::from_secs(3));
        let (host, name) = (round % 3, site.hosts[round % 3].name);
        // The clock starts before the host falls silent, and ending its processes is no part of the time.
        let (time, ()) = timed(|| {
            sh(&format!("ip link set office-{name} nomaster; ip link set to-{name} nomaster"));
            poll_gently("its route is gone", Duration::from_millis(5), || next_hops(vip).len() == 2);
        });
        site.cluster.hosts[host].power_off();
        site.cluster.hosts[host].power_on();
        site.put_on_the_lan(host);
        time
    };
    let times: Vec<f64> = (0..run.size(9, 2)).map(round).collect();
    let [min, median, max] = [0.0, 0.5, 1.0].map(|share| quantile(&times, share));
    let found = format!("median {median:.2} s, min {min:.2}, max {max:.2}");
    run.report.check("From a host's power loss until FRR drops its route", &found, "under 0.5 s", max < 0.5);
}
