//! A state folder that cannot be written: a clear error, traffic untouched, and recovery when the cause goes.

use nix::sys::signal::{SIGKILL, SIGTERM};

use crate::startup::assert_refused;
use crate::support::*;

/// Moves the stopped agent's state folder onto a small disk, under the same path.
const SMALL_DISK: &str =
    r#"cp -a . /run/copy; mount -t tmpfs -o size=8m,mode=700 tmpfs "$PWD"; cp -a /run/copy/. "$PWD""#;
const FILL: &str = "! cat /dev/zero >> filler";
/// Files that are open stay writable. Linux makes no mount read-only under them, short of a fault in the device.
const READ_ONLY: &str = r#"mount --bind "$PWD" "$PWD"; mount -o remount,bind,ro "$PWD""#;
const WRITABLE: &str = r#"mount -o remount,bind,rw "$PWD""#;

fn on_a_small_disk(mut site: Installation) -> (Installation, Fleet) {
    site.stop_agent(SIGTERM);
    site.sh(SMALL_DISK);
    site.start_agent();
    let fleet = Fleet::start(&site);
    (site, fleet)
}

/// Gives each a member that its host cannot save, and returns their paths.
fn assert_changes_wait(site: &Installation, fleet: &Fleet, cause: &str) -> Vec<String> {
    let members = fleet.each().map(|(kind, lb)| site.add(&lb.members(), fleet.spare(kind))).collect();
    for (kind, lb) in fleet.each() {
        until("the cause is shown", || {
            let view = site.show(&lb.path());
            view["provisioning_status"] == "ERROR" && text(&view["status_reason"]).contains(cause)
        });
        assert_eq!(tally((0..4).map(|_| kind.await_answer(lb.vip))), "a=4");
    }
    members
}

fn assert_changes_arrive(site: &Installation, fleet: &Fleet, members: &[String]) {
    fleet.await_active(site);
    for ((kind, lb), member) in fleet.each().zip(members) {
        until("the new member answers", || kind.await_answer(lb.vip) == "b");
        site.delete(member);
        site.await_gone(member);
    }
}

#[test]
fn a_controller_on_a_full_disk_refuses_writes_and_loses_none() {
    isolated(|| {
        let (mut site, fleet) = on_a_small_disk(Installation::single(""));
        let (pids, load, path) = (fleet.pids(), fleet.load(), fleet.balancers[0].path());
        site.sh(FILL);
        // The log may still have room in it.
        let mut acknowledged = String::new();
        let refusal = (0..2000).map(|number| number.to_string()).find_map(|name| {
            let reply = site.call("PUT", &path, json!({ "loadbalancer": { "name": name } }));
            acknowledged = if reply.status == 200 { name } else { return Some(reply) };
            None
        });
        let refusal = refusal.unwrap();
        assert!(refusal.status == 503 && text(&refusal.body["faultstring"]).contains("changed nothing"), "{refusal:?}");
        assert!(site.log().contains("disk is full"));
        assert_eq!(site.show(&path)["name"], acknowledged);
        site.sh("rm filler");
        fleet.assert_in_hand(&site);

        // A stop gives the log's room back, so a start needs some.
        site.stop_agent(SIGTERM);
        site.sh(FILL);
        assert_refused(&mut site.agent_command(), &["lbaasd.db", "disk is full"]);
        site.sh("rm filler");
        site.start_agent();
        assert_eq!(site.show(&path)["name"], acknowledged);
        fleet.assert_in_hand(&site);
        assert_eq!(fleet.pids(), pids);
        load.assert_none_failed();
    });
}

#[test]
fn an_agent_on_a_full_disk_says_so_starts_and_restarts_a_haproxy() {
    isolated(|| {
        let (mut site, fleet) = on_a_small_disk(Installation::remote("apply_timeout = 3"));
        let (census, pids, load) = (site.census(), fleet.pids(), fleet.load());
        site.sh(FILL);
        let members = assert_changes_wait(&site, &fleet, "No space left on device");
        site.stop_agent(SIGKILL);
        site.start_agent();
        until("it has tried again", || {
            site.agent_log().rsplit("running the agents").next().unwrap().contains("No space left on device")
        });
        assert_eq!(fleet.pids(), pids);
        load.assert_none_failed();

        pids.iter().flatten().for_each(|pid| signal(*pid, SIGKILL));
        until("both are restarted", || {
            fleet.pids().concat().iter().filter(|pid| !pids.concat().contains(pid)).count() == 2
        });
        fleet.await_answers();

        let load = fleet.load();
        site.sh("rm filler");
        assert_changes_arrive(&site, &fleet, &members);
        site.await_census(&census);
        load.assert_none_failed();
    });
}

fn read_only_while_running_and_at_a_start(mut site: Installation) {
    let fleet = Fleet::start(&site);
    let (pids, load) = (fleet.pids(), fleet.load());
    site.sh(READ_ONLY);
    let members = assert_changes_wait(&site, &fleet, "Read-only file system");
    site.sh(WRITABLE);
    assert_changes_arrive(&site, &fleet, &members);

    site.stop_agent(SIGTERM);
    site.sh(READ_ONLY);
    assert_refused(&mut site.agent_command(), &["state folder", "make it writable", "Read-only file system"]);
    site.sh(WRITABLE);
    site.start_agent();
    fleet.assert_in_hand(&site);
    assert_eq!(fleet.pids(), pids);
    load.assert_none_failed();
}

#[test]
fn a_read_only_state_folder_holds_up_the_changes_of_serve() {
    isolated(|| read_only_while_running_and_at_a_start(Installation::single("apply_timeout = 3")));
}

#[test]
fn a_read_only_state_folder_holds_up_the_changes_of_an_agent() {
    isolated(|| read_only_while_running_and_at_a_start(Installation::remote("apply_timeout = 3")));
}
