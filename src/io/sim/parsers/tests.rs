use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner, contextualize_config};

use super::*;

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for more, and for others.
const CASES: u32 = 300;

fn parser(name: &str) -> &'static Parser {
    PARSERS.iter().find(|parser| parser.name == name).unwrap()
}

/// How many of the inputs meant anything.
fn run(parser: &Parser, inputs: impl Strategy<Value = Vec<u8>>) -> u32 {
    let config = Config { cases: CASES, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let meant = Cell::new(0);
    let inputs = inputs.prop_map(bytes::Bytes::from);
    let result = TestRunner::new(contextualize_config(config)).run(&inputs, |bytes| {
        meant.set(meant.get() + u32::from((parser.check)(&bytes)));
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{}: {error}", parser.name));
    meant.get()
}

#[test]
fn every_parser_takes_its_samples() {
    for parser in PARSERS {
        for sample in (parser.samples)() {
            assert!((parser.check)(sample.as_bytes()), "{}: {sample}", parser.name);
        }
    }
}

#[test]
fn every_parser_stands_changed_samples() {
    for parser in PARSERS {
        let inputs = (proptest::sample::select((parser.samples)()), vec(any::<u32>(), 1..4));
        let change = |(sample, choices): (String, Vec<u32>)| {
            choices.into_iter().fold(sample.into_bytes(), |bytes, choice| mutate(&bytes, choice))
        };
        let meant = run(parser, inputs.prop_map(change));
        assert!(meant > CASES / 20, "{}: only {meant} inputs got past its first check", parser.name);
    }
}

#[test]
fn every_parser_stands_any_bytes() {
    for parser in PARSERS {
        run(parser, vec(prop_oneof![any::<u8>(), b' '..=b'~', Just(0), Just(b'\n')], 0..100));
    }
}

/// Each is a change to a sample.
#[test]
fn what_was_found_stays_mended() {
    let finds = [
        ("to-agent", "\"secs\":1,", "\"secs\":0,"),
        ("statistics", "L7STS", "\u{1b}[2J"),
        ("statistics", "503", &"5".repeat(100)),
        ("server-state", " - 8000", " -\t1\t1 8000"),
        ("server-state", " - 8000", "  8000"),
        ("list-query", "page_reverse", "page%5Freverse"),
    ];
    for (name, right, wrong) in finds {
        let samples = Vec::from_iter((parser(name).samples)().into_iter().filter(|sample| sample.contains(right)));
        assert!(!samples.is_empty(), "no sample of {name} has {right}");
        for sample in &samples {
            (parser(name).check)(sample.replace(right, wrong).as_bytes());
        }
    }
}
