//! Load balancers that are stuck or flooded, beside one that is being changed.

use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGSTOP};

use crate::support::*;

/// More than the agent works on at once.
const STUCK: usize = 40;
const MOST_REQUESTS: usize = 200_000;

#[test]
fn a_change_overtakes_those_that_wait_for_stuck_proxies() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let sound = service.simple(json!({}), json!({}), &[&a]);
        let stuck = [(); STUCK].map(|()| service.simple(json!({}), json!({}), &[]));
        let pids = Vec::from_iter(stuck.iter().flat_map(|lb| haproxy_pids(&lb.id)));
        pids.iter().for_each(|pid| signal(*pid, SIGSTOP));
        std::thread::scope(|scope| {
            for lb in &stuck {
                let (api, member) = (service.api.clone(), b.member());
                scope.spawn(move || api.add(&lb.members(), member));
            }
        });
        service.change(&sound, &sound.listener_path(), json!({ "connection_limit": 99 }));

        // Had it waited for one of them, that one would have been given up first.
        let log = service.log();
        let applied = log.lines().rfind(|line| line.contains("applied") && line.contains(&sound.id)).unwrap();
        let (before, _) = log.split_once(applied).unwrap();
        assert!(!before.contains("not applied") && !before.contains("haproxy has stopped"), "{before}");
        assert_eq!(fetch(&sound.url()).unwrap(), "a");
        assert_eq!(service.get(&format!("{AGENTS}?alive=false"))["agents"], json!([]));

        // The agent may have replaced some by now.
        pids.iter().for_each(|pid| _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(*pid), SIGCONT));
        for lb in &stuck {
            until("its own change is made", || fetch(&lb.url()).is_ok_and(|answer| answer == "b"));
        }
    });
}

#[test]
fn changes_go_on_while_a_load_balancer_is_flooded() {
    isolated(|| {
        let (service, a, b) = (Service::start(), Backend::start("a"), Backend::start("b"));
        let flooded = service.simple(json!({ "connection_limit": 50, "access_log": true }), json!({}), &[&a]);
        let open = || service.get(&format!("{}/stats", flooded.path()))["stats"]["active_connections"].clone();
        let address = SocketAddr::new(flooded.vip, 80);
        // Slow clients take all its room but one place, for which the rest fight.
        let slow = [(); 49].map(|()| TcpStream::connect(address).unwrap());
        let (is_over, sent) = (AtomicBool::new(false), AtomicUsize::new(0));
        let flood = || {
            while !is_over.load(Relaxed) && sent.fetch_add(1, Relaxed) < MOST_REQUESTS {
                answers(flooded.vip, Duration::from_millis(100));
            }
        };
        std::thread::scope(|scope| {
            (0..16).for_each(|_| _ = scope.spawn(flood));
            until("the agent has read that it is full", || open().as_u64() >= Some(slow.len() as u64));
            let sound = service.simple(json!({}), json!({}), &[&b]);
            service.change(&sound, &sound.listener_path(), json!({ "connection_limit": 99 }));
            assert_eq!(fetch(&sound.url()).unwrap(), "b");
            service.change(&flooded, &service.member_path(&flooded, &a), json!({ "weight": 2 }));
            is_over.store(true, Relaxed);
        });
        assert!(sent.into_inner() < MOST_REQUESTS, "the flood ended first");
    });
}
