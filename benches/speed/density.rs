//! Many monitored load balancers on one host: creating them, keeping them, and restarting over them.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::client::*;
use crate::measure::{median, poll_gently, share_out, timed};
use crate::member::{self, Members, members};
use crate::process::{pss, thread_cpu, total_cpu};
use crate::report::{MIB, Target, cores, memory, time};
use crate::support::*;
use crate::{Run, floor};

/// The clients share their cores with what they measure.
const PAUSE: Duration = Duration::from_millis(20);

pub fn run(run: &Run) {
    let (mut service, _members, report) = (Service::start(), Members::start(2), &run.report);
    let count = run.size(1000, 16);
    floor::prepare(&service);
    let floors: Vec<f64> =
        (0..run.size(41, 5)).map(|round| floor::by_hand(&service, member::address(0), round)).collect();

    let clients = connections(&service, 8);
    let (creation, balancers) =
        timed(|| share_out(&clients, count, |api, number| create(api, &service.subnet, number)));
    let what = format!("{count} until all serve, against as many floors");
    report.ratio(&what, time, [creation, count as f64 * median(floors)], Target::AtMost(0.6));

    poll_gently("all are ONLINE", PAUSE, || all_well(&service, &balancers));
    let proxies = haproxy_pids("");
    assert_eq!(proxies.len(), count, "each load balancer has one haproxy");
    // Long enough for two resyncs.
    let idle = Duration::from_secs(run.size(62, 3));
    let [own_cpu, watched_cpu] = shares(idle, || [total_cpu(service.pid()), thread_cpu(&proxies)]);

    let (own, theirs) = (pss(&[service.pid()]), pss(&proxies));
    let each = (own + theirs) / count as f64;
    report.check("Memory of haproxy and lbaasd (PSS), for each", &memory(each), "at most 2.9 MiB", each <= 2.9 * MIB);
    report.note(&format!("in all: lbaasd {}, the haproxies {}", memory(own), memory(theirs)));

    // Not a new member, whose first check would be timed too.
    let last = balancers.last().unwrap();
    let changed = member_paths(&service, last).remove(0);

    // Answering lbaasd costs the haproxies CPU, which must not count in its favour.
    assert!(service.stop(Signal::SIGTERM).success());
    let [alone_cpu] = shares(Duration::from_secs(run.size(20, 5)), || [thread_cpu(&proxies)]);
    report.ratio("Idle CPU, against the haproxies' on their own", cores, [own_cpu, alone_cpu], Target::TimesLess(3.0));
    report.note(&format!("the haproxies while lbaasd ran: {}", cores(watched_cpu)));

    let (restart, ()) = timed(|| {
        service.launch(&[]);
        to_active(&service, last, || service.update(&changed, json!({ "weight": 2 })));
        poll_gently("all are ONLINE again", PAUSE, || all_well(&service, &balancers));
    });
    report.ratio("Restart until ready, against creating them", time, [restart, creation], Target::TimesLess(10.0));
    // A reload that comes late is still a reload, so this waits for a resync.
    sleep(Duration::from_secs(run.size(35, 2)));
    let after = haproxy_pids("");
    let kept = after.iter().filter(|pid| proxies.contains(pid)).count();
    let found = format!("{kept} of {count} kept, {} new", after.len() - kept);
    report.check("haproxy processes after the restart", &found, "no reload", kept == count && after.len() == count);
}

fn create(api: &Api, subnet: &str, number: usize) -> Balancer {
    let checks = monitor("HTTP", json!({ "delay": 5, "timeout": 5, "max_retries_down": 3 }));
    let whole = tree(json!({}), json!({ "members": members(2), "healthmonitor": checks }), &[]);
    let place = json!({ "vip_subnet_id": subnet, "vip_address": floor::vip(2, number) });
    let balancer = Balancer::from(&create_patiently(api, "loadbalancers", with(whole, place)));
    // Asking the VIP before it exists would flood the bridge with ARP.
    poll_gently("the load balancer is ACTIVE", PAUSE, || is_active(api, &balancer));
    until("the VIP answers", || answers(balancer.vip, Duration::from_secs(1)));
    balancer
}

/// How much of a core each of some CPU clocks takes up, over a time.
fn shares<const N: usize>(span: Duration, clocks: impl Fn() -> [f64; N]) -> [f64; N] {
    let (elapsed, before) = timed(|| {
        let before = clocks();
        sleep(span);
        before
    });
    let after = clocks();
    std::array::from_fn(|clock| (after[clock] - before[clock]) / elapsed)
}

/// Every load balancer is ACTIVE and ONLINE, and so are the members of the first and last few.
fn all_well(api: &Api, balancers: &[Balancer]) -> bool {
    let well = |collection: &str| {
        let found = api.get(&format!("{collection}?fields=provisioning_status&fields=operating_status"));
        let is_well = |view: &&Value| view["provisioning_status"] == "ACTIVE" && view["operating_status"] == "ONLINE";
        let views = found[id_of(collection)].as_array().unwrap();
        Some(views.iter().filter(is_well).count()).filter(|well| *well == views.len())
    };
    let mut sample = balancers.iter().rev().take(4).chain(balancers.iter().take(4));
    sample.all(|balancer| well(&balancer.members()) >= Some(2)) && well("loadbalancers") == Some(balancers.len())
}
