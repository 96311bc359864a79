use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::{ArgGroup, Parser};
use lbaasd::sim::{self, Bug, Scenario, Situation, Tally, Violation};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// The system's allocator takes a quarter of a run's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// With fewer seeds than this, a rare situation may be missed by chance.
const SEEDS_THAT_REACH_EVERYTHING: u64 = 2_000;
/// Each planted fault must be caught within these.
const SEEDS_THAT_CATCH: Range<u64> = 0..200;
const CATCHES: &str = "sim-tests/planted.toml";

/// Runs lbaasd's deterministic simulation. See docs/simulation.md.
#[derive(Parser)]
#[command(group = ArgGroup::new("what").required(true))]
struct Cli {
    /// Run the seeds from A up to, and without, B
    #[arg(long, value_name = "A..B", value_parser = sim::parse_seeds, group = "what")]
    seeds: Option<Range<u64>>,
    /// Run one seed
    #[arg(long, value_name = "N", group = "what")]
    seed: Option<u64>,
    /// Run a scenario that a failure was shrunk to
    #[arg(long, value_name = "FILE", group = "what")]
    replay: Option<PathBuf>,
    /// Look for the first seed that catches each of these planted faults, or each of them all
    #[arg(long, value_name = "NAME", value_parser = bug, num_args = 0.., group = "what")]
    catch: Option<Vec<Bug>>,
    /// Switch a planted fault on
    #[arg(long, value_name = "NAME", value_parser = bug, conflicts_with = "catch")]
    plant: Option<Bug>,
    /// Cut this many hosts off, let them call again together, and count the messages
    #[arg(long, value_name = "HOSTS", group = "what")]
    reconnect: Option<u16>,
    /// Serve the real API and store, with this many hosts that apply every order at once
    #[arg(long, value_name = "HOSTS", group = "what", requires = "state_dir")]
    fake_hosts: Option<u16>,
    /// Where --fake-hosts keeps its store
    #[arg(long, value_name = "DIR", requires = "fake_hosts")]
    state_dir: Option<String>,
    /// Where --fake-hosts serves the API
    #[arg(long, value_name = "ADDR:PORT", requires = "fake_hosts")]
    listen: Option<String>,
    /// Print all that happens, on standard output
    #[arg(long, conflicts_with = "seeds")]
    trace: bool,
    /// Stop at the first seed that fails, and do not shrink it
    #[arg(long, requires = "seeds")]
    first_failure: bool,
    /// Make only the second runs, which are inside OpenStack or on an announced network
    #[arg(long, requires = "seeds")]
    second_runs: bool,
    /// Where a shrunk failure is kept
    #[arg(long, value_name = "DIR", default_value = "sim-tests/regressions")]
    keep_in: PathBuf,
}

fn bug(name: &str) -> Result<Bug, String> {
    serde_json::from_value(name.into()).map_err(|_| format!("expected a name from {CATCHES}"))
}

fn main() -> anyhow::Result<ExitCode> {
    let cli = Cli::parse();
    if let Some(hosts) = cli.reconnect {
        print!("{}", sim::reconnect(hosts)?);
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(hosts) = cli.fake_hosts {
        sim::run_with_fake_hosts(hosts, cli.state_dir.as_deref(), cli.listen.as_deref())?;
        return Ok(ExitCode::SUCCESS);
    }
    if cli.trace {
        sim::trace_to_stdout();
    }
    sim::plant(cli.plant);
    let (passed, failed) = match (cli.seeds.clone(), cli.seed, &cli.replay) {
        _ if let Some(bugs) = &cli.catch => catch(if bugs.is_empty() { Bug::ALL } else { bugs })?,
        (Some(seeds), ..) => search(&cli, seeds)?,
        (_, seed, file) => {
            let summary = match file {
                Some(file) => {
                    let scenario = std::fs::read(file)
                        .map_err(anyhow::Error::from)
                        .and_then(|json| Ok(serde_json::from_slice(&json)?));
                    sim::run(&scenario.with_context(|| format!("cannot read the scenario {}", file.display()))?)
                }
                None => sim::run_seed(seed.unwrap_or_default()),
            };
            if let Err(violation) = &summary.result {
                println!("{violation}");
                seed.filter(|_| !cli.trace && cli.plant.is_none())
                    .map(|seed| keep(&cli, seed, violation))
                    .transpose()?;
            }
            (summary.result.is_ok().into(), summary.result.is_err().into())
        }
    };
    println!("{passed} passed, {failed} failed");
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn search(cli: &Cli, seeds: Range<u64>) -> anyhow::Result<(u64, usize)> {
    let (total, mut shown_at) = (seeds.end - seeds.start, Instant::now());
    let progress = |tally: &Tally| {
        if shown_at.elapsed() > Duration::from_secs(5) {
            let failed: Vec<_> = tally.failed.keys().take(10).collect();
            eprintln!("{} of {total} seeds run; failed: {failed:?}", tally.passed + tally.failed.len() as u64);
            shown_at = Instant::now();
        }
        !cli.first_failure || tally.failed.is_empty()
    };
    let tally = if cli.second_runs { sim::run_second_runs(seeds, progress) } else { sim::run_seeds(seeds, progress) };
    report(&tally)?;
    for (seed, violation) in &tally.failed {
        println!("seed {seed} broke {violation}\n  replay: scripts/sim --seed {seed} --trace");
    }
    if let Some((seed, violation)) = tally.failed.first_key_value().filter(|_| !cli.first_failure) {
        keep(cli, *seed, violation)?;
    }
    let reaches_everything = tally.passed >= SEEDS_THAT_REACH_EVERYTHING && !cli.second_runs;
    let missed = if reaches_everything { tally.never_reached() } else { Vec::new() };
    missed.iter().for_each(|situation| println!("never reached: {situation:?}"));
    Ok((tally.passed, tally.failed.len() + missed.len()))
}

/// Prints each catch as its line in the file. One counts only if its seed passes without the bug.
fn catch(bugs: &[Bug]) -> anyhow::Result<(u64, usize)> {
    let catches = sim::read_catches(CATCHES.as_ref())?;
    let (mut clean_runs, mut caught) = (BTreeMap::new(), 0);
    for bug in bugs {
        let rule = catches[bug].rule;
        match sim::first_catch(*bug, rule, SEEDS_THAT_CATCH) {
            Ok(seed) => match clean_runs.entry(seed).or_insert_with(|| sim::run_seed(seed).result) {
                Ok(()) => {
                    println!(r#"{bug:?} = {{ rule = "{rule:?}", seed = {seed} }}"#);
                    caught += 1;
                }
                Err(violation) => println!("# {bug:?}: seed {seed} also fails without it: {violation}"),
            },
            Err(tally) => {
                let others: BTreeMap<_, _> = tally.failed.iter().rev().map(|(seed, it)| (it.rule, *seed)).collect();
                println!("# {bug:?}: {rule:?} held in {SEEDS_THAT_CATCH:?}. Other rules first broke in: {others:?}");
            }
        }
    }
    Ok((caught as u64, bugs.len() - caught))
}

fn report(tally: &Tally) -> anyhow::Result<()> {
    for situation in Situation::ALL {
        println!("{:>10}  {situation:?}", tally.reached.get(situation).copied().unwrap_or_default());
    }
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    let (cpu, simulated) =
        ((usage.user_time() + usage.system_time()).num_milliseconds() as f64 / 1000.0, tally.simulated.as_secs_f64());
    println!(
        "{} API calls; {simulated:.0} simulated seconds in {cpu:.1} CPU seconds: {:.0} a second",
        tally.calls,
        simulated / cpu
    );
    Ok(())
}

fn keep(cli: &Cli, seed: u64, violation: &Violation) -> anyhow::Result<()> {
    eprintln!("shrinking seed {seed}");
    let generate = match violation.rule {
        rule if rule.is_about_the_cloud() => Scenario::generate_in_cloud,
        rule if rule.is_about_bgp() => Scenario::generate_announced,
        _ => Scenario::generate,
    };
    let scenario = sim::shrink(generate(seed), violation.rule);
    let file = cli.keep_in.join(format!("seed-{seed}.json"));
    std::fs::create_dir_all(&cli.keep_in)
        .and_then(|()| std::fs::write(&file, scenario.to_json()))
        .with_context(|| format!("cannot write {}", file.display()))?;
    println!(
        "seed {seed} shrinks to {} steps that break {:?}:\n{}",
        scenario.steps.len(),
        violation.rule,
        scenario.to_json()
    );
    println!("  replay: scripts/sim --replay {} --trace", file.display());
    Ok(())
}
