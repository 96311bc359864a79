//! Real haproxy takes every configuration in `snapshots/`, without a warning.
#![allow(clippy::unwrap_used, clippy::expect_used)]

use std::fs;
use std::process::Command;

#[test]
fn every_haproxy_snapshot_passes_haproxy_c() {
    let files =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/snapshots")).unwrap().map(|entry| entry.unwrap().path());
    let snapshots: Vec<_> =
        files.filter(|file| file.file_name().unwrap().to_string_lossy().starts_with("haproxy_")).collect();
    assert!(snapshots.len() >= 10);
    for snapshot in snapshots {
        let folder = tempfile::tempdir().unwrap();
        let text = fs::read_to_string(&snapshot).unwrap();
        fs::write(folder.path().join("haproxy.cfg"), text.splitn(3, "---\n").last().unwrap()).unwrap();
        fs::write(folder.path().join("health.state"), "1\n").unwrap();
        let mut check = Command::new("haproxy");
        check.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin").current_dir(&folder).args([
            "-c",
            "-dW",
            "-f",
            "haproxy.cfg",
        ]);
        let output = check.output().expect("haproxy is missing: scripts/test installs it");
        assert!(output.status.success(), "{}: {}", snapshot.display(), String::from_utf8_lossy(&output.stderr));
    }
}
