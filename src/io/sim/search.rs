//! Running many seeds, and shrinking the one that fails.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use lbaasd_core::planted::planted_bug;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use super::{Bug, Rule, Scenario, Situation, Summary, Violation, plant, run};

/// These seeds have a second run, inside OpenStack.
const INSIDE_A_CLOUD_EVERY: u64 = 4;
/// Those half way between have one on a network that is announced by BGP.
const ANNOUNCED_AT: u64 = 2;
const FEWEST_CALLS: u64 = 30;
const SHORTEST_RUN: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Tally {
    pub passed: u64,
    pub failed: BTreeMap<u64, Violation>,
    pub calls: u64,
    pub simulated: Duration,
    pub reached: BTreeMap<Situation, u64>,
}

impl Tally {
    pub fn never_reached(&self) -> Vec<Situation> {
        Situation::ALL.iter().copied().filter(|situation| !self.reached.contains_key(situation)).collect()
    }

    fn add(&mut self, seed: u64, summary: Summary) {
        self.calls += summary.calls;
        self.simulated += summary.simulated;
        for (situation, count) in summary.reached {
            *self.reached.entry(situation).or_default() += count;
        }
        match summary.result {
            Ok(()) => self.passed += 1,
            Err(violation) => drop(self.failed.insert(seed, violation)),
        }
    }
}

pub fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let range = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range.filter(|range| !range.is_empty()).ok_or_else(|| "expected a range such as 0..1000".into())
}

pub fn run_seed(seed: u64) -> Summary {
    let mut summary = run(&Scenario::generate(seed));
    let calls = summary.calls;
    let simulated = summary.simulated;
    let long_enough = calls >= FEWEST_CALLS && simulated >= SHORTEST_RUN;
    summary.result =
        summary.result.and(Rule::RunsLongEnough.holds(long_enough, || format!("{calls} calls in {simulated:?}")));
    if summary.result.is_ok() {
        let second = second_run(seed);
        summary.result = second.result;
        for (situation, count) in second.reached {
            *summary.reached.entry(situation).or_default() += count;
        }
    }
    summary
}

/// Half of the seeds have none.
fn second_run(seed: u64) -> Summary {
    if seed % INSIDE_A_CLOUD_EVERY == ANNOUNCED_AT {
        return run(&Scenario::generate_announced(seed));
    }
    if seed.is_multiple_of(INSIDE_A_CLOUD_EVERY) {
        return run(&Scenario::generate_in_cloud(seed));
    }
    Summary { calls: 0, simulated: Duration::ZERO, reached: BTreeMap::new(), result: Ok(()) }
}

/// Uses every core. `progress` sees the tally after each seed, and says whether to go on.
pub fn run_seeds(seeds: Range<u64>, progress: impl FnMut(&Tally) -> bool) -> Tally {
    run_with(planted_bug(), run_seed, seeds, progress)
}

/// As [`run_seeds`], with only the runs inside OpenStack and on an announced network.
pub fn run_second_runs(seeds: Range<u64>, progress: impl FnMut(&Tally) -> bool) -> Tally {
    run_with(planted_bug(), second_run, seeds, progress)
}

/// The first of the seeds in which a bug breaks the rule. Without one, the tally of them all.
pub fn first_catch(bug: Bug, rule: Rule, seeds: Range<u64>) -> Result<u64, Tally> {
    let first = |tally: &Tally| tally.failed.iter().find(|(_, it)| it.rule == rule).map(|(seed, _)| *seed);
    let run = if rule.is_about_the_cloud() || rule.is_about_bgp() { second_run } else { run_seed };
    let tally = run_with(Some(bug), run, seeds, |tally| first(tally).is_none());
    first(&tally).ok_or(tally)
}

fn run_with(
    bug: Option<Bug>,
    run: fn(u64) -> Summary,
    seeds: Range<u64>,
    mut progress: impl FnMut(&Tally) -> bool,
) -> Tally {
    let next = AtomicU64::new(seeds.start);
    let stopped = AtomicBool::new(false);
    let (sender, summaries) = mpsc::channel();
    let take_seed = || {
        Some(next.fetch_add(1, Ordering::Relaxed))
            .filter(|seed| seeds.contains(seed) && !stopped.load(Ordering::Relaxed))
    };
    let mut tally = Tally::default();
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, std::thread::available_parallelism().map_or(1, usize::from)) {
            scope.spawn(move || {
                plant(bug);
                std::iter::from_fn(take_seed).try_for_each(|seed| sender.send((seed, run(seed)))).is_ok()
            });
        }
        for (seed, summary) in summaries {
            tally.add(seed, summary);
            stopped.fetch_or(!progress(&tally), Ordering::Relaxed);
        }
    });
    tally
}

/// The smallest scenario that proptest finds to break the same rule.
pub fn shrink(mut scenario: Scenario, rule: Rule) -> Scenario {
    // Taking out one step changes the luck of the rest, so coarse cuts go first, and finer ones
    // are repeated until they gain nothing.
    for chunk in [32, 16, 8, 4, 2] {
        scenario = shrink_once(scenario, rule, chunk);
    }
    loop {
        let smaller = shrink_once(scenario.clone(), rule, 1);
        if smaller == scenario {
            return scenario;
        }
        scenario = smaller;
    }
}

/// proptest shrinks a list of "keep this" flags: for the hosts, the clients, each rate, and each
/// `chunk` of steps.
fn shrink_once(scenario: Scenario, rule: Rule, chunk: usize) -> Scenario {
    let keep = |count| proptest::collection::vec(proptest::bool::weighted(1.0), count);
    let flags =
        (keep(scenario.steps.len().div_ceil(chunk)), keep(7), keep(scenario.hosts - 1), keep(scenario.clients - 1));
    let strategy = flags.prop_map(|(steps, rates, hosts, clients)| {
        let count = |flags: Vec<bool>| 1 + flags.into_iter().filter(|kept| *kept).count();
        let steps = scenario
            .steps
            .chunks(chunk)
            .zip(steps)
            .filter(|(_, kept)| *kept)
            .flat_map(|(steps, _)| steps)
            .copied()
            .collect();
        let mut smaller = Scenario { steps, hosts: count(hosts), clients: count(clients), ..scenario };
        for (rate, kept) in smaller.rates.each_mut().into_iter().zip(rates) {
            *rate *= u32::from(kept);
        }
        smaller
    });
    let mut smallest = scenario.clone();
    let Ok(mut tree) = strategy.new_tree(&mut TestRunner::deterministic()) else { return smallest };
    while tree.simplify() {
        let candidate = tree.current();
        if candidate == smallest || run(&candidate).result.is_err_and(|violation| violation.rule == rule) {
            smallest = candidate;
        } else {
            tree.complicate();
        }
    }
    smallest
}
