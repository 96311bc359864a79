//! For how long no controller serves when the leader, or PostgreSQL, is lost.

use std::time::{Duration, Instant};

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};

use crate::Run;
use crate::measure::quantile;
use crate::support::*;

const ROWS: [&str; 4] =
    ["kill -9 of the leader", "a paused leader", "SIGTERM to the leader", "a restart of PostgreSQL"];
const LIMIT: f64 = 10.0;

pub fn run(run: &Run) {
    // A network of its own, as the cluster before it has left its bridges behind.
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    sh("ip link set lo up");
    let mut all = Controllers::start();
    let rounds: Vec<[Duration; 4]> = (0..run.size(5, 1)).map(|_| round(&mut all)).collect();
    for (row, name) in ROWS.into_iter().enumerate() {
        let times: Vec<f64> = rounds.iter().map(|round| round[row].as_secs_f64()).collect();
        let [min, median, max] = [0.0, 0.5, 1.0].map(|share| quantile(&times, share));
        let found = format!("median {median:.2} s, min {min:.2}, max {max:.2}");
        run.report.check(&format!("Until a write, after {name}"), &found, &format!("under {LIMIT} s"), max < LIMIT);
    }
}

fn round(all: &mut Controllers) -> [Duration; 4] {
    let write = |all: &Controllers, index: usize| {
        all.apis[index].call("POST", "/network/v2.0/networks", json!({ "network": {} })).status == 201
    };
    let [killed, paused, stopped] = [SIGKILL, SIGSTOP, SIGTERM].map(|signal| {
        let started = Instant::now();
        let (old, _) = all.depose(signal);
        until("a write is stored", || write(all, 1 - old));
        let took = started.elapsed();
        if signal == SIGSTOP {
            all.signal(old, SIGCONT)
        } else {
            all.launch(old)
        }
        took
    });
    let started = Instant::now();
    all.postgres.control("restart -m fast");
    until("a write is stored", || (0..2).any(|index| write(all, index)));
    [killed, paused, stopped, started.elapsed()]
}
