//! TCP by `nat`: its speed, its memory and its creation, against haproxy and against nftables written by hand.

use std::net::IpAddr;
use std::time::Duration;

use crate::measure::{in_turns, median, timed};
use crate::member::{self, Members, members};
use crate::process::pss;
use crate::report::{MIB, Target, memory, rate, time};
use crate::support::*;
use crate::wrk::Wrk;
use crate::{Run, client, floor};

pub fn run(run: &Run) {
    let (service, _members) = (Service::start(), Members::start(1));
    floor::prepare(&service);
    speed(run, &service);
    creation(run, &service);
    cost(run, &service);
}

fn fields(service: &Service, forwarding: &str, vip: IpAddr) -> Value {
    let listener = json!({ "protocol": "TCP", "forwarding": forwarding });
    let whole = tree(listener, json!({ "protocol": "TCP", "members": members(1) }), &[]);
    with(whole, json!({ "vip_subnet_id": service.subnet, "vip_address": vip }))
}

fn speed(run: &Run, service: &Service) {
    let [nat, proxy] = [("NAT", 0), ("PROXY", 1)]
        .map(|(forwarding, number)| service.load_balancer(fields(service, forwarding, floor::vip(1, number))).vip);
    let (by_hand, member) = (floor::vip(1, 2), member::address(0));
    plug_machine("hand", &service.network, &format!("{by_hand}/16"));
    let rules = format!(
        "table ip hand {{
            chain in {{ type nat hook prerouting priority -100; tcp dport 80 dnat to {member}; }}
            chain out {{ type nat hook postrouting priority 100; masquerade; }}
        }}"
    );
    within("hand", || {
        sh(&format!("cd /proc/sys/net/ipv4; echo 0 | tee conf/*/send_redirects; echo 1 > ip_forward; nft '{rules}'"))
    });
    let rounds = run.size(41, 1);
    for (name, baseline, least) in [("haproxy", proxy, 1.2), ("nftables by hand", by_hand, 0.95)] {
        let rates = in_turns(rounds, [nat, baseline], |vip, _| {
            let outcome = Wrk::start(&format!("http://{vip}/"), &["-c32", "-d1s"]).finish();
            assert!(outcome.failed == 0 && outcome.requests > 0, "{}", outcome.said);
            outcome.rate
        });
        let what = format!("Requests a second by nat, against {name}");
        run.report.ratio(&what, rate, rates.map(median), Target::AtLeast(least));
    }
    run.report.note(&format!("{rounds} runs of 1 s each, on 32 kept-alive connections"));
}

fn creation(run: &Run, service: &Service) {
    let api = client::connect(service);
    let times = in_turns(run.size(41, 5), [("NAT", 2), ("PROXY", 3)], |(forwarding, block), round| {
        let vip = floor::vip(*block, round);
        let (time, path) = timed(|| {
            let path = api.add("loadbalancers", fields(service, forwarding, vip));
            floor::await_200(vip);
            path
        });
        client::remove(&api, &path);
        floor::let_the_kernel_tidy();
        time
    });
    let what = "POST to the first HTTP 200 by nat, against haproxy";
    run.report.ratio(what, time, times.map(median), Target::AtMost(0.6));
}

fn cost(run: &Run, service: &Service) {
    let count = run.size(400, 16);
    let used = || {
        // The kernel frees what ended processes and removed namespaces had in the background.
        std::thread::sleep(Duration::from_secs(run.size(10, 1)));
        [kernel_memory(), pss(&[service.pid()])]
    };
    let before = used();
    for number in 0..count {
        floor::await_200(service.load_balancer(fields(service, "NAT", floor::vip(4, number))).vip);
    }
    let after = used();
    let [kernel, own] = [0, 1].map(|part| (after[part] - before[part]) / count as f64);
    let is_met = kernel > 0.0 && kernel + own <= 0.5 * MIB;
    run.report.check("Memory of one with nat, the kernel's included", &memory(kernel + own), "at most 0.5 MiB", is_met);
    run.report.note(&format!("the kernel {}, lbaasd {}; the mean of {count}", memory(kernel), memory(own)));
}

/// That of the whole machine, which therefore has to be otherwise idle.
fn kernel_memory() -> f64 {
    let fields = ["Slab:", "Percpu:", "VmallocUsed:", "PageTables:"];
    let listed = std::fs::read_to_string("/proc/meminfo").unwrap();
    let values = listed.lines().filter_map(|line| fields.iter().find_map(|field| line.strip_prefix(field)));
    values.map(|value| value.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0).sum()
}
