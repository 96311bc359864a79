//! What `/proc` says that processes use.

use std::collections::BTreeSet;
use std::fs;

/// The fields of `stat` that follow the name, which may hold spaces.
fn stat(pid: i32) -> Option<Vec<String>> {
    let line = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(line.rsplit_once(')')?.1.split_whitespace().map(String::from).collect())
}

/// These processes with all their descendants.
pub fn family(pids: &[i32]) -> BTreeSet<i32> {
    let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let parents: Vec<(i32, i32)> = all.filter_map(|pid| Some((pid, stat(pid)?[1].parse().ok()?))).collect();
    let (mut found, mut waiting) = (BTreeSet::new(), pids.to_vec());
    while let Some(pid) = waiting.pop() {
        assert!(parents.iter().any(|(known, _)| *known == pid), "there is no process {pid}");
        if found.insert(pid) {
            waiting.extend(parents.iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| child));
        }
    }
    found
}

fn bytes(pid: i32, file: &str, field: &str) -> f64 {
    let path = format!("/proc/{pid}/{file}");
    let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"));
    let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
}

/// Of these processes and their descendants.
pub fn pss(pids: &[i32]) -> f64 {
    let is_alive = |pid: &i32| stat(*pid).is_some_and(|fields| fields[0] != "Z");
    family(pids).into_iter().filter(is_alive).map(|pid| bytes(pid, "smaps_rollup", "Pss:")).sum()
}

pub fn threads(pid: i32) -> usize {
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().count()
}

pub fn peak_rss(pid: i32) -> f64 {
    bytes(pid, "status", "VmHWM:")
}

/// Seconds on a CPU, to the nanosecond, but only of the threads that still live. That suits haproxy.
pub fn thread_cpu(pids: &[i32]) -> f64 {
    let threads = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap());
    let lines = threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap());
    lines.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}

/// Seconds on a CPU, in hundredths, with the threads and children that have ended. That suits lbaasd.
pub fn total_cpu(pid: i32) -> f64 {
    stat(pid).unwrap()[11..15].iter().map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}
