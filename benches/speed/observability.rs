//! What the latency histogram and full access logs cost.

use std::process::Command;

use crate::Run;
use crate::measure::{in_turns, median};
use crate::member::{Members, members};
use crate::report::{Target, rate};
use crate::support::*;
use crate::wrk::Wrk;

const LOG: &str = "/run/access.json";

pub fn run(run: &Run) {
    let (service, _members) = (Service::start_with(&format!("access_log_to = '{LOG}'"), &[]), Members::start(1));
    let create = |listener| service.simple(listener, json!({ "members": members(1) }), &[]);
    let (plain, logged) = (create(json!({})), create(json!({ "access_log": true })));
    let _without = without_the_histogram(&service, &plain);

    let mut logged_requests = 0;
    let mut lines = 0;
    let mut compare = |what: &str, urls: [String; 2], target| {
        let samples = in_turns(run.size(41, 1), urls.each_ref(), |url, _| {
            let outcome = Wrk::start(url, &["-c32", "-d1s"]).finish();
            assert!(outcome.failed == 0 && outcome.requests > 0, "{}", outcome.said);
            if **url == logged.url() {
                logged_requests += outcome.requests;
            } else {
                // By now the run before has been written out.
                lines += std::fs::read_to_string(LOG).unwrap_or_default().lines().count() as u64;
                drop(std::fs::remove_file(LOG));
            }
            outcome.rate
        });
        run.report.ratio(&format!("Requests a second, {what}"), rate, samples.map(median), Target::AtLeast(target));
    };
    compare("with the latency histogram", [plain.url(), plain.url_at(8080)], 0.95);
    compare("with full access logs", [logged.url(), plain.url()], 0.8);

    // Logs that are thrown away would cost little.
    std::thread::sleep(std::time::Duration::from_secs(1));
    lines += std::fs::read_to_string(LOG).unwrap_or_default().lines().count() as u64;
    let share = lines as f64 / logged_requests as f64;
    run.report.check("Lines in that log, for each request", &format!("{share:.4}"), "at least 0.99", share >= 0.99);
}

/// Runs its own configuration on port 8080 of its VIP, less the lines that time responses and those for its agent.
fn without_the_histogram(service: &Service, balancer: &Balancer) -> Daemon {
    let own = text(&service.show(&format!("{}/configuration", balancer.path()))["haproxy"]);
    assert!(own.contains("txn.began"));
    let is_kept =
        |line: &&str| ["txn.began", "txn.took", "stats socket", "server-state"].iter().all(|it| !line.contains(it));
    let config = Vec::from_iter(own.lines().filter(is_kept)).join("\n") + "\n";
    let config = config.replace(&format!("{}:80", balancer.vip), &format!("{}:8080", balancer.vip));
    std::fs::write("/run/without.cfg", config).unwrap();
    // In a session of its own, as ours is, since the scheduler shares the CPU out by sessions.
    let mut command = Command::new("ip");
    command.args(["netns", "exec", &balancer.namespace(), "setsid", "haproxy", "-db", "-f", "/run/without.cfg"]);
    let daemon = Daemon(command.spawn().unwrap());
    until("it listens", || fetch(&balancer.url_at(8080)).is_ok());
    daemon
}
