//! Ways to look at, and add to, the machine that a test runs on.

use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The output of a shell command that must succeed.
#[track_caller]
pub fn sh(script: &str) -> String {
    output_of(Command::new("sh").args(["-ec", script]))
}

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// The living haproxy processes whose command line mentions `id`.
pub fn haproxy_pids(id: &str) -> Vec<i32> {
    let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_ours = |line: String| line.contains("haproxy.pid") && line.contains(id);
    pids.filter(|pid: &i32| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(is_ours)).collect()
}

pub fn signal(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).unwrap();
}

/// The name and digest of every file in a folder. SQLite's `-shm` is only an index, which any reader makes anew.
pub fn fingerprint(folder: &std::path::Path) -> String {
    sh(&format!("cd {}; find . -type f ! -name '*-shm' -size +0 | sort | xargs sha256sum", folder.display()))
}

pub fn link_names() -> Vec<String> {
    let links: Vec<super::Value> = serde_json::from_str(&sh("ip -json link")).unwrap();
    links.iter().map(|link| super::text(&link["ifname"])).collect()
}

/// A machine in a namespace of its own, plugged into the bridge of a network.
pub fn plug_machine(name: &str, network_id: &str, address: &str) {
    sh(&format!(
        "ip netns add {name}
         ip link add {name} master lbbr{network_id:.11} mtu 1450 up type veth peer name eth0 mtu 1450 netns {name}
         ip -n {name} address add {address} dev eth0
         ip -n {name} link set lo up
         ip -n {name} link set eth0 up
         ip link show {name}; ip -n {name} link show eth0"
    ));
}

/// Runs `work` on a thread inside a namespace, given by name or by path. Sockets that it opens stay there.
pub fn within<T: Send>(namespace: &str, work: impl FnOnce() -> T + Send) -> T {
    let file = fs::File::open(std::path::Path::new("/run/netns").join(namespace)).unwrap();
    let enter = || nix::sched::setns(file, nix::sched::CloneFlags::CLONE_NEWNET).map(|()| work()).unwrap();
    std::thread::scope(|scope| scope.spawn(enter).join().unwrap())
}

/// The path of something that `scripts/test` installs.
pub fn tool(name: &str) -> String {
    let path = format!("{}/../tools/{name}", env!("CARGO_TARGET_TMPDIR"));
    assert!(fs::exists(&path).unwrap(), "{name} is missing: scripts/test installs it");
    path
}

/// Of the haproxy on the PATH, which `scripts/check-versions` changes.
pub fn haproxy_version() -> (u32, u32) {
    let banner = sh("haproxy -v");
    let mut numbers = banner.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
    (numbers.next().unwrap(), numbers.next().unwrap())
}
