//! A host that loses all but its state folder. `cluster` has one that comes back without a controller.

use nix::sys::signal::SIGKILL;

use crate::support::*;

fn every_load_balancer_returns(mut site: Installation, reboot: impl Fn(&mut Installation)) {
    let fleet = Fleet::start(&site);
    let census = site.census();
    // Only orders are synced, so after a loss of power the other files may have nothing in them.
    for loss in ["true", "find proxies -type f | xargs truncate -s 0"] {
        let pids = fleet.pids().concat();
        site.stop_agent(SIGKILL);
        site.sh(loss);
        reboot(&mut site);
        fleet.await_answers();
        assert!(fleet.pids().concat().iter().all(|pid| !pids.contains(pid)));
        fleet.await_active(&site);
        fleet.balancers.iter().for_each(|lb| site.await_operating(&lb.path(), "ONLINE"));
        site.await_census(&census);
    }
    fleet.assert_in_hand(&site);
}

#[test]
fn of_serve_brings_every_load_balancer_back() {
    isolated(|| {
        every_load_balancer_returns(Installation::single(""), |site| {
            haproxy_pids("").into_iter().for_each(|pid| signal(pid, SIGKILL));
            link_names()
                .iter()
                .filter(|name| *name != "lo")
                .for_each(|name| drop(sh(&format!("ip link delete {name}"))));
            sh("umount --lazy /run; mount -t tmpfs tmpfs /run");
            until("nothing is left", || haproxy_pids("").is_empty() && sh("ip netns").is_empty());
            site.launch();
        })
    });
}

#[test]
fn of_an_agents_host_brings_every_load_balancer_back() {
    isolated(|| {
        every_load_balancer_returns(Installation::remote(""), |site| {
            let host = site.host.as_mut().unwrap();
            host.power_off();
            until("nothing is left", || haproxy_pids("").is_empty());
            host.power_on();
        })
    });
}
