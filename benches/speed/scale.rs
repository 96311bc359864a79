//! The control plane on fake hosts: what a call costs as load balancers grow in number.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::measure::{in_turns, median, poll_gently, quantile};
use crate::plane::{self, Plane, Tenant};
use crate::process::pss;
use crate::report::{Target, memory, time};
use crate::support::*;
use crate::{Run, loading, overload, plot};

type Call = fn(&Api, &Tenant) -> f64;
const CALLS: [(&str, Call); 3] = [("add a member", plane::write), ("create", plane::create), ("read", plane::get)];

pub fn run(run: &Run) {
    let (base, sizes) = run.size((100, [1000, 10_000, 100_000]), (20, [40, 100, 200]));
    let (mut small, mut large) = (Plane::start(1, 9801), Plane::start(101, 9802));
    small.grow(base);
    let empty = pss(&[large.pid()]);
    let mut curves = CALLS.map(|(name, _)| (name, vec![(base as f64, 1.0)]));
    for size in sizes {
        large.grow(size);
        poll_gently("all show traffic", Duration::from_secs(1), || large.share_with_traffic() == 1.0);
        for ((name, call), (_, curve)) in CALLS.into_iter().zip(&mut curves) {
            let medians = sample([&large, &small], run.size(301, 11), call).map(median);
            let what = format!("With {size} load balancers, against {base}: {name}");
            let ratio = medians[0] / medians[1];
            curve.push((size as f64, ratio));
            if Some(&size) == sizes.last() {
                run.report.ratio(&what, time, medians, Target::AtMost(2.0));
            } else {
                run.report.note(&format!(
                    "{what}: {} against {}, ratio {ratio:.2}",
                    time(medians[0]),
                    time(medians[1])
                ));
            }
        }
    }
    let tails = tails_of_writes(run, [&large, &small]);
    run.report.ratio("The same: a write's 99th percentile", time, tails, Target::AtMost(2.0));
    small.grow(sizes[0]);
    let pages = sample([&large, &small], run.size(301, 11), plane::page).map(median);
    run.report.ratio(
        &format!("A page of an administrator's list, against {}", sizes[0]),
        time,
        pages,
        Target::AtMost(2.0),
    );
    check_memory(run, &large, empty);
    if let Some(file) = &run.plot {
        fs::write(file, plot::draw(&curves)).unwrap_or_else(|error| panic!("cannot write {}: {error}", file.display()));
    }
    overload::run(run, &large);
    drop(small);
    loading::run(run, &large.stop());
    drop(large);

    let agents = run.size("1000", "20");
    let status = Command::new(env!("CARGO_BIN_EXE_lbaas-sim")).args(["--reconnect", agents]).status().unwrap();
    run.report.check(
        &format!("{agents} agents reconnect at once"),
        &status.to_string(),
        "they converge",
        status.success(),
    );
}

pub fn sample(planes: [&Plane; 2], rounds: usize, call: Call) -> [Vec<f64>; 2] {
    let sides = planes.map(|plane| (plane, plane.sign_in()));
    in_turns(rounds, sides.each_ref(), |(plane, api), _| call(api, plane.any()))
}

/// The writes are spread over more than a resync, at moments that do not depend on the controller's own work.
pub fn tails_of_writes(run: &Run, planes: [&Plane; 2]) -> [f64; 2] {
    let after_a_pause = |api: &Api, tenant: &Tenant| {
        sleep(Duration::from_micros((getrandom::u32().unwrap() % 16_000).into()));
        plane::write(api, tenant)
    };
    sample(planes, run.size(2_001, 11), after_a_pause).map(|times| quantile(&times, 0.99))
}

/// `empty` is what the process took before it had any load balancer.
pub fn check_memory(run: &Run, plane: &Plane, empty: f64) {
    let all = pss(&[plane.pid()]);
    let each = (all - empty) / plane.tenants.len() as f64 / 1024.0;
    run.report.check("The controller's memory for each (PSS)", &format!("{each:.1} KiB"), "at most 8 KiB", each <= 8.0);
    run.report.note(&format!("{} in all, with the fake hosts", memory(all)));
}
