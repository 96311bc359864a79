//! Running the commands that are clients of the API, in the service's own folder.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};

use super::*;

/// The exit code, standard output and standard error.
pub fn run(service: &Service, words: &str) -> (i32, String, String) {
    let mut command = lbaasd();
    command.current_dir(service.folder.path()).env("OS_CLIENT_CONFIG_FILE", service.state_dir().join("clouds.yaml"));
    let output = command.args(words.split(' ')).args(["--cloud", "lbaasd"]).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    println!("$ lbaasd {words}\n{out}{errors}");
    (output.status.code().unwrap(), out, errors)
}

/// Runs a command at a terminal. When it asks, `meanwhile` runs, and then the answer is yes. Returns the exit code.
pub fn run_and_agree(service: &Service, words: &str, meanwhile: impl FnOnce()) -> i32 {
    let mut command = Command::new("script");
    command.current_dir(service.folder.path()).env("OS_CLIENT_CONFIG_FILE", service.state_dir().join("clouds.yaml"));
    command.args(["-qec", &format!("{} {words} --cloud lbaasd", program()), "/dev/null"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut screen, mut shown) = (BufReader::new(child.stdout.take().unwrap()), Vec::new());
    while !shown.ends_with(b"[y/N]") {
        assert!(screen.read_until(b']', &mut shown).unwrap() > 0, "it did not ask: {}", shown.escape_ascii());
    }
    meanwhile();
    child.stdin.as_mut().unwrap().write_all(b"y\n").unwrap();
    screen.read_to_end(&mut shown).unwrap();
    println!("$ lbaasd {words}\n{}", String::from_utf8_lossy(&shown));
    child.wait().unwrap().code().unwrap()
}

#[track_caller]
pub fn succeed(service: &Service, words: &str) -> String {
    let (code, out, errors) = run(service, words);
    assert_eq!(code, 0, "{errors}");
    out
}

#[track_caller]
pub fn fail(service: &Service, words: &str, expected: i32, said: &str) {
    let (code, out, errors) = run(service, words);
    assert!(code == expected && (out + &errors).contains(said), "{code}: {errors}");
}

pub fn save(service: &Service, text: &str) {
    fs::write(service.folder.path().join("lb.yaml"), text).unwrap();
}

/// Applies a file, checks that doing so again changes nothing, and returns the tree of its load balancer `web`.
#[track_caller]
pub fn apply(service: &Service, text: &str) -> Value {
    save(service, text);
    succeed(service, "apply -f lb.yaml");
    assert!(succeed(service, "apply -f lb.yaml").starts_with("Nothing to change."));
    serde_json::from_str(&succeed(service, "status web --json")).unwrap()
}
