//! The simulation, as far as it fits in a few minutes. `scripts/sim` runs more of it.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use lbaasd::sim::{self, Bug, Catch, Fault, Intent, Scenario, Situation, Step};
use proptest::prelude::*;
use proptest::test_runner::{FileFailurePersistence, RngSeed};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// With the seeds of the planted faults, these reach every situation but the rarest, which has a test of its own.
const SEEDS: [u64; 5] = [70, 121, 124, 163, 172];

fn catches() -> BTreeMap<Bug, Catch> {
    sim::read_catches(concat!(env!("CARGO_MANIFEST_DIR"), "/sim-tests/planted.toml").as_ref()).unwrap()
}

#[test]
fn the_fixed_seeds_pass_and_reach_every_situation() {
    let mut unreached = BTreeSet::from_iter(Situation::ALL.iter().filter(|it| **it != Situation::SplitPairHealed));
    for seed in BTreeSet::from_iter(catches().values().map(|it| it.seed).chain(SEEDS)) {
        let summary = sim::run_seed(seed);
        assert_eq!(summary.result, Ok(()), "scripts/sim --seed {seed} --trace");
        unreached.retain(|situation| !summary.reached.contains_key(situation));
    }
    assert_eq!(unreached, BTreeSet::new(), "add seeds that reach these");
}

/// The test above shows that each of these seeds passes with nothing planted.
#[test]
fn every_planted_fault_is_caught_by_its_rule() {
    let survives = |(bug, it): &(Bug, Catch)| sim::first_catch(*bug, it.rule, it.seed..it.seed + 1).is_err();
    let survivors = Vec::from_iter(catches().into_iter().filter(survives).map(|(bug, _)| bug));
    assert_eq!(survivors, [], "`scripts/planted-faults NAME...` looks for other seeds");
}

/// Each host is cut off for longer than a pair waits, and shorter than the controller does.
#[test]
fn a_pair_that_is_split_heals() {
    let heals = |knob: u16| {
        let create =
            [Step::Call { intent: Intent::CreatePair, pick: 0, knob, over_http: true }, Step::Wait { ms: 2_000 }];
        let split = |pick| [Step::Fault { fault: Fault::IsolateHost, pick, ms: 2_000 }, Step::Wait { ms: 6_000 }];
        let steps = [create; 5].into_iter().chain((0..3).map(split)).flatten().collect();
        let summary = sim::run(&Scenario { steps, ..Scenario::quiet(knob.into(), 3) });
        assert_eq!(summary.result, Ok(()));
        summary.reached.contains_key(&Situation::SplitPairHealed)
    };
    assert!((0..12).any(heals));
}

#[test]
fn every_regression_passes() {
    let files: Vec<_> =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/sim-tests/regressions")).unwrap().collect();
    assert!(!files.is_empty());
    for file in files.into_iter().map(|entry| entry.unwrap().path()) {
        let scenario: Scenario = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        assert_eq!(sim::run(&scenario).result, Ok(()), "scripts/sim --replay {} --trace", file.display());
    }
}

#[test]
fn a_trace_is_the_same_from_one_process_to_the_next() {
    let trace = |seed: &str| {
        let output = Command::new(env!("CARGO_BIN_EXE_lbaas-sim")).args(["--seed", seed, "--trace"]).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let traces = ["1", "2", "3"].map(|seed| {
        let first = trace(seed);
        assert!(first.lines().count() > 100 && first.ends_with("1 passed, 0 failed\n"), "seed {seed}");
        assert!(first == trace(seed), "seed {seed} gave two different traces");
        first
    });
    assert_ne!(traces[0], traces[1]);
}

#[test]
fn a_seed_runs_the_same_whatever_runs_beside_it() {
    let (first, second) = (sim::run_seeds(1150..1156, |_| true), sim::run_seeds(1150..1156, |_| true));
    assert_eq!((first.simulated, first.reached), (second.simulated, second.reached));
}

#[test]
fn hosts_that_all_call_again_are_sent_only_what_has_changed() {
    let storm = sim::reconnect(40).unwrap();
    assert_eq!((storm.changed, storm.counts["order"].0, storm.counts["inventory"].0), (4, 4, 40));
}

/// Up to a few partitions, crashes and pauses, to go between two calls.
fn trouble() -> impl Strategy<Value = Vec<Step>> {
    let faults = prop::sample::select(vec![
        Fault::Partition,
        Fault::PartitionFromHost,
        Fault::CrashAgent,
        Fault::CrashController,
    ]);
    let step = prop_oneof![
        (0..2_000u32).prop_map(|ms| Step::Wait { ms }),
        (faults, any::<u8>(), 20..40_000u32).prop_map(|(fault, pick, ms)| Step::Fault { fault, pick, ms }),
    ];
    prop::collection::vec(step, 0..4)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: Some(Box::new(FileFailurePersistence::Direct("sim-tests/regressions.txt"))),
        ..ProptestConfig::default()
    })]

    /// A run fails if an acknowledged write is lost, or a host does not end up with what the API says.
    #[test]
    fn create_pool_reaches_the_host_under_partitions_and_crashes(
        seed: u64,
        hosts in 1..=3usize,
        controllers in 1..=3usize,
        knob: u16,
        troubles in prop::array::uniform5(trouble()),
    ) {
        let flow = [Intent::CreateLoadBalancer, Intent::CreateListener, Intent::CreatePool, Intent::CreateMember, Intent::CreateMonitor];
        let call = |intent| Step::Call { intent, pick: 0, knob, over_http: true };
        let steps = flow.into_iter().zip(troubles).flat_map(|(intent, trouble)| trouble.into_iter().chain([call(intent)])).collect();
        let summary = sim::run(&Scenario { controllers, steps, ..Scenario::quiet(seed, hosts) });
        prop_assert_eq!((summary.result, summary.calls), (Ok(()), 5));
    }
}
