//! A million load balancers under one controller.

use crate::Run;
use crate::measure::median;
use crate::plane::{self, Plane};
use crate::process::pss;
use crate::report::time;
use crate::scale::{check_memory, sample, tails_of_writes};

pub fn run(run: &Run) {
    let (mut small, mut large) = (Plane::start(1, 9801), Plane::start(101, 9802));
    small.grow(100);
    let empty = pss(&[large.pid()]);
    // In stages, since one would outlast its token.
    for stage in 1..=10 {
        large.grow(stage * run.size(100_000, 20));
    }
    let compare = |what: &str, [ours, baseline]: [f64; 2]| {
        run.report.note(&format!(
            "{what}: {} against {} with 100, ratio {:.2}",
            time(ours),
            time(baseline),
            ours / baseline
        ));
    };
    let rounds = run.size(301, 11);
    compare("Add a member", sample([&large, &small], rounds, plane::write).map(median));
    compare("Its 99th percentile", tails_of_writes(run, [&large, &small]));
    compare("Read", sample([&large, &small], rounds, plane::get).map(median));
    compare("List a page", sample([&large, &small], rounds, plane::page).map(median));
    check_memory(run, &large, empty);
    run.report.note(&format!("{:.0}% of a sample show their counters so far", large.share_with_traffic() * 100.0));
    let dead = large.log().matches("is down").count();
    run.report.check("Hosts that looked dead", &dead.to_string(), "none", dead == 0);
}
