//! Requests a second through a VIP, against a hand-tuned haproxy on other ports of the same VIP.

use crate::Run;
use crate::measure::{in_turns, median};
use crate::member::{self, Members, members};
use crate::process::thread_cpu;
use crate::report::{Target, rate, time};
use crate::support::*;
use crate::wrk::Wrk;

/// Each with its scheme, the listener's port and the hand-tuned port.
const KINDS: [(&str, &str, u16, u16); 3] =
    [("HTTP", "http", 80, 8080), ("TERMINATED_HTTPS", "https", 443, 8443), ("TCP", "http", 81, 8081)];

pub fn run(run: &Run) {
    let (service, _members, pki) = (Service::start(), Members::start(1), Pki::new());
    let certificate = pki.issue("site").store(&service, "site.p12");
    let (mut listeners, mut sections) = (Vec::new(), String::new());
    for (protocol, scheme, port, _) in KINDS {
        let tls = if scheme == "https" { json!({ "default_tls_container_ref": certificate }) } else { json!({}) };
        let carried = if protocol == "TCP" { "TCP" } else { "HTTP" };
        let pool = json!({ "name": protocol, "protocol": carried, "members": members(1) });
        listeners.push(
            tree(with(tls, json!({ "protocol": protocol, "protocol_port": port })), pool, &[])["listeners"][0].take(),
        );
    }
    let balancer = service.load_balancer(json!({ "listeners": listeners }));
    let (vip, ours) = (balancer.vip, haproxy_pids(&balancer.id));

    for (protocol, scheme, _, port) in KINDS {
        let tls = if scheme == "https" { format!("ssl crt {}", pki.path("site.pem")) } else { String::new() };
        let mode = if protocol == "TCP" { "mode tcp\n http-reuse never" } else { "mode http" };
        sections +=
            &format!("listen {protocol}\n {mode}\n bind {vip}:{port} {tls}\n server member {}\n", member::address(0));
    }
    let by_hand =
        member::haproxy("tuned", &["ip", "netns", "exec", &balancer.namespace()], &sections, (vip, KINDS[2].3).into());
    let tuned = vec![by_hand.0.id().try_into().unwrap()];

    // Runs differ by a fifth for reasons of their own, so it takes many to settle a median.
    let rounds = run.size(61, 1);
    for (protocol, scheme, port, tuned_port) in KINDS {
        let samples = in_turns(rounds, [(port, &ours), (tuned_port, &tuned)], |(port, pids), _| {
            let before = thread_cpu(pids);
            let outcome = Wrk::start(&format!("{scheme}://{vip}:{port}/"), &["-c32", "-d1s"]).finish();
            assert!(outcome.failed == 0 && outcome.requests > 0, "{}", outcome.said);
            [outcome.rate, (thread_cpu(pids) - before) / outcome.requests as f64]
        });
        let [rates, costs] = [0, 1].map(|figure| {
            samples.each_ref().map(|side| median(side.iter().map(|sample| sample[figure]).collect::<Vec<_>>()))
        });
        run.report.ratio(
            &format!("Requests a second, {protocol}, against hand-tuned"),
            rate,
            rates,
            Target::AtLeast(0.95),
        );
        let [ours, tuned] = costs.map(time);
        run.report.note(&format!("haproxy's CPU for a request: {ours}, hand-tuned {tuned}; {rounds} runs of 1 s each"));
    }
}
