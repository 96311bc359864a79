//! A private machine for each test.

use std::env;
use std::process::{Command, Stdio};

const INSIDE: &str = "LBAASD_TEST_INSIDE";
/// The cgroups that a run is to be in. Without any it sees none, as those that it made would outlive it.
pub const CGROUPS: &str = "LBAASD_TEST_CGROUPS";

/// Runs the calling test again in new network, mount and PID namespaces. They have no way out,
/// and whatever the test starts ends with them.
pub fn isolated(test: impl FnOnce()) {
    isolated_with(|_| (), test);
}

/// `prepare` runs outside, and what it returns is kept until the test has ended.
pub fn isolated_with<T>(prepare: impl FnOnce(&mut Command) -> T, test: impl FnOnce()) {
    let name = std::thread::current().name().unwrap().to_owned();
    let Some(mut again) = reenter(&["--exact", &name, "--nocapture"]) else { return test() };
    let _prepared = prepare(&mut again);
    let output = again.stdin(Stdio::null()).output().expect("the end-to-end tests need `unshare`");
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    print!("{said}");
}

pub fn is_isolated() -> bool {
    env::var_os(INSIDE).is_some()
}

/// The command that runs this program in isolation, or `None` when this is that run.
pub fn reenter(arguments: &[&str]) -> Option<Command> {
    if is_isolated() {
        return None;
    }
    // The shell stays as process 1, where it reaps the daemons that end.
    let script = format!(
        r#"for cgroup in ${CGROUPS}; do echo 0 > $cgroup/cgroup.procs || exit; done
        test -n "${CGROUPS}" || test ! -d /sys/fs/cgroup || mount -t tmpfs tmpfs /sys/fs/cgroup || exit
        mount -t tmpfs tmpfs /run && ip link set lo up && "$@"; exit $?"#
    );
    let mut command = Command::new("unshare");
    command.args((!nix::unistd::geteuid().is_root()).then_some("--map-root-user"));
    command.args(["--net", "--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-c", &script, "sh"]);
    command.arg(env::current_exe().unwrap()).args(arguments);
    command.env(INSIDE, "1").env("PATH", env::var("PATH").unwrap() + ":/usr/sbin:/sbin");
    for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(proxy).env_remove(proxy.to_uppercase());
    }
    Some(command)
}

/// Starts Open vSwitch with its files in the private `/run`. Its bridges must use the userspace datapath.
pub const START_OVS: &str = "(mkdir -p /run/openvswitch; cd /run/openvswitch
    test -e conf.db || ovsdb-tool create conf.db
    ovsdb-server $PWD/conf.db --remote=punix:db.sock --pidfile --detach
    ovs-vsctl --no-wait init
    ovs-vswitchd --pidfile --detach) >>/run/ovs.log 2>&1";
