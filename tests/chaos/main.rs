//! The real binary under seeded calls and faults, held to the simulation's model. `docs/chaos.md` describes it.
#![allow(clippy::unwrap_used, clippy::expect_used)]

#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;

mod api;
mod clients;
mod controllers;
mod faults;
mod members;
mod plan;
mod routed;
mod run;
mod site;
mod steady;
mod timeline;

use std::ops::Range;
use std::process::{ExitCode, Stdio};
use std::sync::Mutex;

use clap::Parser;

/// Runs lbaasd under seeded faults. See docs/chaos.md.
#[derive(Parser)]
#[command(bin_name = "scripts/chaos")]
struct Cli {
    /// Run the seeds from A up to, and without, B
    #[arg(long, value_name = "A..B", value_parser = lbaasd::sim::parse_seeds, default_value = "0..50")]
    seeds: Range<u64>,
    /// Run one seed
    #[arg(long, value_name = "N", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// How many seeds run at once
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Also print the timelines of the seeds that pass
    #[arg(long)]
    verbose: bool,
    /// Leave out the workload's calls and the runs with BGP, whose fields an older release lacks
    #[arg(long)]
    older_release: bool,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if support::is_isolated() {
        let passed = run::run(cli.seed.unwrap(), cli.older_release);
        return if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let seeds = Mutex::new(cli.seed.map_or(cli.seeds.clone(), |seed| seed..seed + 1));
    let next_seed = || seeds.lock().unwrap().next();
    let work = || std::iter::from_fn(next_seed).map(|seed| run_isolated(seed, &cli)).collect::<Vec<bool>>();
    let results: Vec<bool> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..cli.jobs).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let failed = results.iter().filter(|passed| !**passed).count();
    println!("{} passed, {failed} failed", results.len() - failed);
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns whether the seed passed.
fn run_isolated(seed: u64, cli: &Cli) -> bool {
    let mut command = support::reenter(&["--seed", &seed.to_string()]).unwrap();
    command.args(cli.older_release.then_some("--older-release"));
    let output = command.stdin(Stdio::null()).output().expect("chaos needs `unshare`");
    let timeline = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let passed = output.status.success();
    let shown = if passed && !cli.verbose { "" } else { &timeline };
    let plan = run::describe_seed(seed, cli.older_release);
    print!("{:<7} seed {seed}: {plan}\n{shown}", if passed { "ok" } else { "FAILED" });
    if !passed {
        println!("  replay: scripts/chaos --seed {seed}{}", if cli.older_release { " --older-release" } else { "" });
    }
    passed
}
