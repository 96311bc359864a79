//! An operator's and a team's everyday jobs, done with lbaasd's own commands.

mod controllers;
mod files;
mod guide;
mod logs;
mod members;
mod prometheus;
mod tokens;
mod topology;

use std::process::Stdio;

use crate::support::*;

/// Runs a command of lbaasd with nothing but these variables. Returns its exit code, and all that it has said.
fn run_with(variables: &str, words: &str) -> (i32, String) {
    let mut shell = std::process::Command::new("sh");
    shell.env_clear().args(["-c", &format!("{variables}\nexec {} {words} 2>&1", program())]);
    let output = shell.stdin(Stdio::null()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}
