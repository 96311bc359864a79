//! `src/core` reaches for nothing outside. Clippy checks single items; this checks whole modules.
#![allow(clippy::unwrap_used)]

mod layering;

use std::fs;
use std::path::{Path, PathBuf};

const FORBIDDEN: [&str; 16] = [
    "tokio",
    "turmoil",
    "rusqlite",
    "nix",
    "rustix",
    "rtnetlink",
    "axum",
    "tracing",
    "getrandom",
    "std::fs",
    "std::io",
    "std::env",
    "std::os",
    "std::process",
    "std::thread",
    "std::sync::mpsc",
];

fn offences(source: &str) -> Vec<&'static str> {
    let code = source.lines().filter_map(|line| line.split("//").next()).collect::<Vec<_>>().join("\n");
    let mut paths: Vec<String> =
        code.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).map(String::from).collect();
    // `use std::{fs, io};` names its modules inside braces.
    for group in code.split("std::{").skip(1).filter_map(|rest| rest.split(';').next()) {
        paths.extend(group.split([',', '{', '}']).map(|item| format!("std::{}", item.trim())));
    }
    let names = |path: &String, module: &str| path == module || path.starts_with(&format!("{module}::"));
    FORBIDDEN.into_iter().filter(|module| paths.iter().any(|path| names(path, module))).collect()
}

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn the_core_names_nothing_impure() {
    let files = sources(&source_folder().join("core"));
    assert!(files.len() > 20);
    for file in files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "rs")) {
        assert_eq!(offences(&fs::read_to_string(file).unwrap()), [""; 0], "{}", file.display());
    }
}

#[test]
fn the_check_sees_each_way_of_naming_a_module() {
    assert_eq!(offences("use std::{fmt, fs::File};"), ["std::fs"]);
    assert_eq!(offences("let x = std::env::args(); tokio::spawn(x);"), ["tokio", "std::env"]);
    assert_eq!(offences("let unix = 1; // tokio"), [""; 0]);
}
