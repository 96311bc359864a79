//! A load balancer's size follows its load, and its project's share of the host is its own.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SIGKILL;

use super::processes::{flavor, haproxy_of, tell};
use crate::support::*;

fn is_answered(mut client: TcpStream) -> bool {
    let mut answer = String::new();
    client.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| client.read_to_string(&mut answer)).is_ok()
        && answer.ends_with("\r\na")
}

#[test]
fn the_limit_of_connections_rises_before_it_is_reached_and_no_client_is_dropped() {
    isolated(|| {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        assert!(most >= 12_000, "this needs a hard `nofile` limit of 12,000, and has {most}");
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
        let (mut service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({ "timeout_client_data": 600_000 }), json!({}), &[&a]);
        let connect = |count| Vec::from_iter((0..count).map(|_| TcpStream::connect((lb.vip, 80)).unwrap()));

        let early = connect(2_100);
        let history = || service.get(&format!("{}/events", lb.path())).to_string();
        until("the history tells of its growth", || history().contains("has many clients, and now takes"));
        let processes = haproxy_pids(&lb.id);
        let late = connect(4_200);
        assert_eq!(fetch(&lb.url()).unwrap(), "a");
        let open = || service.get(&format!("{}/stats", lb.path()))["stats"]["active_connections"].take();
        until("all are counted", || open() == early.len() + late.len());

        service.stop(SIGKILL);
        service.launch(&[]);
        service.change(&lb, &service.member_path(&lb, &a), json!({ "weight": 2 }));
        assert_eq!((processes.len(), haproxy_pids(&lb.id)), (2, processes));
        assert!(early.into_iter().chain(late).step_by(20).all(is_answered));
    });
}

#[test]
fn a_quiet_proxy_has_a_short_time_slice_and_a_busy_one_the_kernels_own() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let certificate = Pki::new().issue("site").store(&service, "site.p12");
        let tls = json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": certificate });
        let lb = service.load_balancer(with(tree(tls, json!({}), &[&a]), flavor(&service, json!({ "threads": 2 }))));
        let Some(default) = time_slices("self").pop() else {
            return tell("the kernel shows no time slices in /proc/self/sched");
        };
        let slices = || time_slices(&haproxy_of(&lb).to_string());
        until("both threads have the short slice", || slices() == [100_000; 2]);
        let _client = TcpStream::connect((lb.vip, 80)).unwrap();
        until("handshakes make it busy", || {
            sh(&format!("openssl s_time -connect {}:80 -new -time 1", lb.vip));
            slices() == [default; 2]
        });
    });
}

/// Of each thread, in nanoseconds. Empty if the kernel has none to show.
fn time_slices(pid: &str) -> Vec<u64> {
    let of_thread = |thread: fs::DirEntry| {
        let text = fs::read_to_string(thread.path().join("sched")).ok()?;
        text.lines().find(|line| line.starts_with("se.slice"))?.split_whitespace().last()?.parse().ok()
    };
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().filter_map(of_thread).collect()
}

#[test]
fn each_project_has_an_equal_weight_and_a_flavor_caps_cpu_time() {
    let give = |command: &mut _| Cgroups::round(command).ok_or_else(|| tell("cgroups need version 1, and root"));
    isolated_with(give, || {
        if std::env::var_os(CGROUPS).is_none() {
            return;
        }
        let (service, a, pki) = (Service::start(), Backend::start("a"), Pki::new());
        let certificate = pki.issue("a").store(&service, "a.p12");
        let tls = json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": certificate });
        let capped =
            service.load_balancer(with(tree(tls, json!({}), &[&a]), flavor(&service, json!({ "cpu_percent": 5 }))));
        let own = service.simple(json!({}), json!({}), &[&a]);
        let project = service.create("/identity/v3/projects", json!({ "name": "other" }));
        let other =
            service.load_balancer(with(tree(json!({}), json!({}), &[&a]), json!({ "project_id": project["id"] })));
        let cgroups = [&capped, &own, &other].map(|lb| {
            let own = || cgroup_of(haproxy_of(lb), "cpu").filter(|it| it.to_string_lossy().ends_with(&lb.id));
            eventually("haproxy is in its cgroup", own)
        });
        let read = |cgroup: &std::path::Path, file| fs::read_to_string(cgroup.join(file)).unwrap().trim().to_owned();
        let projects = cgroups.each_ref().map(|cgroup| cgroup.parent().unwrap());
        assert!(projects[0] == projects[1] && projects[1] != projects[2], "{projects:?}");
        assert_eq!(projects.map(|project| read(project, "cpu.shares")), ["1024"; 3]);
        assert_eq!(cgroups.each_ref().map(|cgroup| read(cgroup, "cpu.cfs_quota_us")), ["5000", "-1", "-1"]);
        until("handshakes use up its CPU time", || {
            sh(&format!("openssl s_time -connect {}:80 -new -time 1", capped.vip));
            !read(&cgroups[0], "cpu.stat").contains("nr_throttled 0")
        });

        service.delete(&format!("{}?cascade=true", other.path()));
        service.await_gone(&other.path());
        assert!(!projects[2].exists() && projects[1].exists());
    });
}

#[test]
fn a_cap_on_cpu_time_keeps_a_load_balancer_off_a_host_that_cannot_enforce_it() {
    isolated(|| {
        let service = Service::start();
        let fields = with(flavor(&service, json!({ "cpu_percent": 50 })), json!({ "vip_subnet_id": service.subnet }));
        let path = service.add("loadbalancers", fields);
        until("it says why", || service.show(&path)["status_reason"].to_string().contains("lacks cpu_cgroups"));
    });
}
