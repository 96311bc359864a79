//! A million load balancers under one controller.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::measure::median;
use crate::plane::{self, Plane};
use crate::process::pss;
use crate::report::{memory, time};
use crate::scale::{check_memory, sample, tails_of_writes};
use crate::support::*;
use crate::{Run, client, loading};

/// A controller saves the counters of a million in about 17 minutes.
const TIME_FOR_ALL_COUNTERS: Duration = Duration::from_secs(30 * 60);

pub fn run(run: &Run) {
    let (mut small, mut large) = (Plane::start(1, 9801), Plane::start(101, 9802));
    small.grow(100);
    let empty = pss(&[large.pid()]);
    // In stages, since one would outlast its token.
    for stage in 1..=10 {
        large.grow(stage * run.size(100_000, 20));
        eprintln!("      it takes {}", memory(pss(&[large.pid()])));
    }
    await_counters(run, &large);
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
    compare("Create", sample([&large, &small], rounds, plane::create).map(median));
    compare("Read", sample([&large, &small], rounds, plane::get).map(median));
    compare("List a page", sample([&large, &small], rounds, plane::page).map(median));
    let filtered = |api: &Api, _: &plane::Tenant| client::read(api, "loadbalancers?name=nobody").0;
    compare("List with a filter", sample([&large, &small], 3, filtered).map(median));
    check_memory(run, &large, empty);
    let dead = large.log().matches("is down").count();
    run.report.check("Hosts that looked dead", &dead.to_string(), "none", dead == 0);
    restart(run, &mut large);
}

fn await_counters(run: &Run, plane: &Plane) {
    let started = Instant::now();
    let mut share = plane.share_with_traffic();
    while share < 1.0 && started.elapsed() < TIME_FOR_ALL_COUNTERS {
        sleep(Duration::from_secs(5));
        share = plane.share_with_traffic();
    }
    let found = format!("{:.0}% after {}", share * 100.0, time(started.elapsed().as_secs_f64()));
    run.report.check("Those of a sample that show their counters", &found, "all", share == 1.0);
}

/// It has no hosts this time, as the fake ones have ended with their process.
fn restart(run: &Run, plane: &mut Plane) {
    let database = plane.stop();
    let mut command = Command::new(program());
    command.args(["serve", "--no-agent", "--state-dir"]).arg(database.parent().unwrap());
    let took = loading::await_service(&mut Daemon(command.spawn().unwrap()));
    let size = memory(database.metadata().unwrap().len() as f64);
    run.report.note(&format!("After kill -9, it serves again in {}, from a database of {size}", time(took)));
}
