//! The README and the reference say what the binary does.

use std::process::Command;

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_reference_is_what_the_code_generates() {
    let kept = std::fs::read_to_string(format!("{ROOT}/docs/reference.md")).unwrap();
    let is_current = output_of(lbaasd().args(["generate", "reference"])) == kept.trim();
    assert!(is_current, "run: cargo run -- generate reference > docs/reference.md");
}

#[test]
fn the_readmes_first_screen_leads_to_a_working_vip() {
    let said = output_of(Command::new(format!("{ROOT}/scripts/check-readme")).arg(lbaasd().get_program()));
    assert!(said.ends_with("The README's commands lead to a working VIP."), "{said}");
}
