//! A quiet load balancer's latency while another project's four are flooded.
//!
//! Its client and its member stand for other machines, so they run at the highest priority, idle or not.

use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use crate::Run;
use crate::connections::ask;
use crate::measure::{in_turns, quantile, timed};
use crate::member::{self, Members, members};
use crate::report::{Target, rate, time};
use crate::support::*;
use crate::wrk::Wrk;

pub fn run(run: &Run) {
    assert!(std::env::var_os(CGROUPS).is_some(), "this needs cgroups of version 1, and root");
    let (service, _members) = (Service::start(), Members::start(1));
    let address = member::address(1);
    let sections = format!("frontend quiet\n bind {address}\n http-request return status 200\n");
    let _quiet_member = member::haproxy("quiet", &["nice", "-n", "-20"], &sections, address);
    let quiet = service.simple(json!({}), json!({ "members": [member::member(1)] }), &[]);
    let project = service.create("/identity/v3/projects", json!({ "name": "noisy" }));
    let fields = with(tree(json!({}), json!({ "members": members(1) }), &[]), json!({ "project_id": project["id"] }));
    let noisy = [(); 4].map(|()| service.load_balancer(fields.clone()));

    let mut flood_rate = 0.0;
    let samples = in_turns(run.size(5, 1), [&noisy[..], &[]], |flooded, _| {
        let floods = Vec::from_iter(flooded.iter().map(|it| Wrk::start(&it.url(), &["-c64", "-d30s"])));
        sleep(Duration::from_millis(500));
        let latencies =
            std::thread::scope(|scope| scope.spawn(|| ask_gently(&quiet, run.size(1_000, 50))).join().unwrap());
        flood_rate = f64::max(flood_rate, floods.into_iter().map(|flood| flood.interrupt().rate).sum());
        latencies
    });
    let [medians, tails] = [0.5, 0.99].map(|share| samples.each_ref().map(|side| quantile(&side.concat(), share)));
    run.report.ratio("A quiet one's 99th percentile beside a flood, against idle", time, tails, Target::AtMost(3.0));
    let [flooded, idle] = medians.map(time);
    run.report.note(&format!("medians {flooded} and {idle}; the flood was up to {}", rate(flood_rate)));
}

fn ask_gently(balancer: &Balancer, count: usize) -> Vec<f64> {
    rustix::process::setpriority_process(Some(rustix::thread::gettid()), -20).unwrap();
    let connection = TcpStream::connect((balancer.vip, 80)).unwrap();
    let sample = |_| {
        sleep(Duration::from_millis(3));
        timed(|| assert!(ask(&connection))).0
    };
    (0..count).map(sample).collect()
}
