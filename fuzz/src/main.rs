//! libFuzzer over the parser that `LBAASD_PARSER` names. One program serves them all, as linking takes long.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};

use lbaasd::sim::parsers::{PARSERS, Parser, mutate};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static PARSER: LazyLock<&Parser> = LazyLock::new(|| {
    let name = env::var("LBAASD_PARSER").unwrap_or_default();
    PARSERS.iter().find(|parser| parser.name == name).expect("LBAASD_PARSER names no parser")
});

/// With `LBAASD_CORPUS`, it only puts each parser's samples in a folder of that name there.
fn write_samples() {
    let Some(corpus) = env::var_os("LBAASD_CORPUS") else { return };
    for parser in PARSERS {
        let folder = Path::new(&corpus).join(parser.name);
        fs::create_dir_all(&folder).unwrap();
        for (number, sample) in (parser.samples)().iter().enumerate() {
            fs::write(folder.join(format!("sample-{number}")), sample).unwrap();
        }
    }
    process::exit(0);
}

fuzz_target!(init: write_samples(), |bytes: &[u8]| {
    (PARSER.check)(bytes);
});

fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, choice: u32| {
    if choice % 2 == 0 {
        return fuzzer_mutate(bytes, size, most);
    }
    let changed = mutate(&bytes[..size], choice);
    let size = changed.len().min(most);
    bytes[..size].copy_from_slice(&changed[..size]);
    size
});
