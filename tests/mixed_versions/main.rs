//! A released lbaasd against the present build, under traffic. `scripts/check-upgrade` runs these.
#![allow(clippy::unwrap_used, clippy::expect_used)]

#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;
#[path = "../e2e/upgrades/views.rs"]
mod views;

mod clusters;
mod one_host;
mod workload;

const NEW: &str = env!("CARGO_BIN_EXE_lbaasd");

/// Has every controller and agent start as the released binary, until a test gives it another. Returns its path.
fn begin_with_the_release() -> String {
    let old = std::env::var("LBAASD_OLD").expect("LBAASD_OLD must name a released binary: run scripts/check-upgrade");
    let old = std::fs::canonicalize(old).expect("LBAASD_OLD names no file").display().to_string();
    support::PROGRAM.set(old.clone()).unwrap();
    old
}
