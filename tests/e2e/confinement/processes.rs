//! The rights and limits of the real processes, as the kernel tells them.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sys::signal::{SIGKILL, SIGTERM};
use rustix::thread::{CapabilitySet, Gid, Uid, set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::support::*;

/// The words after a line's label, in one of a process's files.
fn field(pid: i32, file: &str, label: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    text.lines().find_map(|line| line.strip_prefix(label)).unwrap().split_whitespace().map(String::from).collect()
}

fn capabilities(pid: i32, label: &str) -> CapabilitySet {
    CapabilitySet::from_bits_retain(u64::from_str_radix(&field(pid, "status", label)[0], 16).unwrap())
}

pub fn haproxy_of(balancer: &Balancer) -> i32 {
    eventually("one haproxy is left", || <[i32; 1]>::try_from(haproxy_pids(&balancer.id)).ok())[0]
}

fn verdict(check: &str) -> Value {
    let report: Value = serde_json::from_str(&output_of(lbaasd().args(["doctor", "--json"]))).unwrap();
    report["findings"].as_array().unwrap().iter().find(|finding| finding["check"] == check).unwrap()["verdict"].clone()
}

pub fn flavor(service: &Service, data: Value) -> Value {
    let profile = json!({ "name": "it", "provider_name": "haproxy", "flavor_data": data.to_string() });
    let profile = service.create("flavorprofiles", profile);
    json!({ "flavor_id": service.create("flavors", json!({ "name": "it", "flavor_profile_id": profile["id"] }))["id"] })
}

/// Past the harness, which would keep it quiet.
pub fn tell(lack: &str) {
    let notice = format!("\nNOT TESTED on this machine, beyond what `lbaasd doctor` says: {lack}\n");
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
}

#[test]
fn a_haproxy_is_locked_in_and_limited_also_after_a_reload_and_without_cgroups() {
    isolated(|| {
        let (service, a) = (Service::start(), Backend::start("a"));
        let lb = service.simple(json!({}), json!({}), &[&a]);
        for (connections, mebibytes) in [(4096_u64, 1024_u64), (800, 612)] {
            assert_eq!(fetch(&lb.url()).unwrap(), "a");
            let pid = haproxy_of(&lb);
            let root = fs::read_link(format!("/proc/{pid}/root")).unwrap();
            assert!(root.ends_with(format!("{}/empty", lb.id)) && fs::read_dir(root).unwrap().count() == 0);
            for descriptor in fs::read_dir(format!("/proc/{pid}/fd")).unwrap() {
                let Ok(target) = fs::read_link(descriptor.unwrap().path()) else { continue };
                // haproxy 3.0 keeps what it said at its start in a file that it has unlinked.
                let is_own_log = target.to_string_lossy().starts_with("/dev/shm/haproxy_startup_logs");
                assert!(!target.is_absolute() || target == Path::new("/dev/null") || is_own_log, "{target:?} is open");
            }
            assert_eq!(field(pid, "status", "NoNewPrivs:"), ["1"]);
            assert!(!capabilities(pid, "CapBnd:").intersects(CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN));
            let limit = if haproxy_version() < (3, 0) { "Max address space" } else { "Max data size" };
            assert_eq!(field(pid, "limits", limit)[..2], vec![(mebibytes << 20).to_string(); 2]);
            let hard: u64 = field(pid, "limits", "Max open files")[1].parse().unwrap();
            assert!((2 * connections..2 * connections + 1200).contains(&hard), "{hard}");
            service.change(&lb, &lb.listener_path(), json!({ "connection_limit": 800 }));
        }
        assert_eq!(field(service.pid(), "status", "NoNewPrivs:"), field(1, "status", "NoNewPrivs:"));
        assert_eq!((service.log().matches("get no cgroups").count(), verdict("cgroups")), (1, json!("warning")));
    });
}

#[test]
fn each_haproxy_has_a_user_that_cannot_get_at_another() {
    let has_users = fs::read_to_string("/proc/self/uid_map").unwrap().contains("4294967295");
    if !(has_users && nix::unistd::geteuid().is_root()) {
        tell("a user id for each haproxy needs the real root");
        return isolated(|| assert_eq!(verdict("users"), "warning"));
    }
    isolated(|| {
        let (service, pki) = (Service::start(), Pki::new());
        let secret = pki.issue("a").store(&service, "a.p12");
        let tls = json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": secret });
        let all = [(); 4].map(|()| service.simple(tls.clone(), json!({}), &[]));
        let users = all.each_ref().map(|lb| {
            let pid = haproxy_of(lb);
            // It changes its user after the command that started it has returned.
            until("haproxy has given up root", || field(pid, "status", "Uid:")[0] != "0");
            let user = field(pid, "status", "Uid:").remove(0);
            assert_eq!([field(pid, "status", "Uid:"), field(pid, "status", "Gid:")].concat(), vec![user.clone(); 8]);
            assert_eq!(field(pid, "status", "Groups:"), [""; 0]);
            assert!(["CapPrm:", "CapEff:", "CapAmb:"].iter().all(|set| capabilities(pid, set).is_empty()));
            user.parse::<u32>().unwrap()
        });
        assert_eq!((std::collections::BTreeSet::from(users).len(), verdict("users")), (4, json!("ok")));

        // As a haproxy that had got out of its chroot, and right up to the state folder.
        fs::set_permissions(service.folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        std::env::set_current_dir(service.folder.path()).unwrap();
        let (other, pid) = (format!("state/proxies/{}", all[1].id), haproxy_of(&all[1]));
        let key = sh(&format!("grep -rl 'PRIVATE KEY' {other}/tls"));
        let files = [key, format!("state/orders/{}.json", all[1].id), "state/key".into(), format!("/proc/{pid}/mem")];
        let socket = format!("{other}/admin.sock");
        let attempts = || {
            let signal = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None).map_err(Into::into);
            let opened = files.iter().map(|file| fs::File::open(file).map(drop));
            let outcomes = opened.chain([UnixStream::connect(&socket).map(drop), signal]);
            Vec::from_iter(outcomes.map(|outcome| outcome.map_err(|error| error.kind())))
        };
        assert_eq!(attempts(), [Ok(()); 6]);
        let as_the_first = || {
            let (user, group) = (Uid::from_raw(users[0]), Gid::from_raw(users[0]));
            set_thread_groups(&[]).and_then(|()| set_thread_res_gid(group, group, group)).unwrap();
            set_thread_res_uid(user, user, user).unwrap();
            fs::metadata("state").unwrap();
            attempts()
        };
        assert_eq!(
            std::thread::scope(|it| it.spawn(as_the_first).join().unwrap()),
            [Err(ErrorKind::PermissionDenied); 6]
        );
        // So it does not rest on the folders alone.
        for file in files[..3].iter().chain([&socket]) {
            assert_eq!(fs::metadata(file).map(|it| (it.uid(), it.mode() & 0o077)).unwrap(), (0, 0), "{file}");
        }
    });
}

#[test]
fn keepalived_keeps_only_the_capabilities_that_it_needs() {
    isolated(|| {
        let cluster = Cluster::start();
        let pair = cluster.pair(json!({}));
        let pids = sh(&format!("grep -las 'keepalived/{}/vrr[p]' /proc/[0-9]*/cmdline | cut -d/ -f3", pair.id));
        assert_ne!(pids, "");
        for pid in pids.lines().map(|pid| pid.parse().unwrap()) {
            let needed = CapabilitySet::NET_ADMIN | CapabilitySet::NET_RAW | CapabilitySet::SYS_NICE;
            assert!((needed | CapabilitySet::DAC_OVERRIDE).contains(capabilities(pid, "CapPrm:")));
            assert_eq!(field(pid, "status", "NoNewPrivs:"), ["1"]);
        }
    });
}

#[test]
fn a_cgroup_holds_all_of_a_load_balancers_processes_and_goes_with_it() {
    let give = |command: &mut _| Cgroups::round(command).ok_or_else(|| tell("cgroups need version 1, and root"));
    isolated_with(give, || {
        if std::env::var_os(CGROUPS).is_none() {
            return assert_eq!(verdict("cgroups"), "warning");
        }
        let (mut service, a) = (Service::start(), Backend::start("a"));
        let homes = CONTROLLERS.map(|controller| cgroup_of("self", controller).unwrap());
        let made = || homes.each_ref().map(|home| cgroups_in(home).iter().flat_map(|it| cgroups_in(it)).count());
        let limits_of = |lb: &Balancer, pid: i32| {
            [(0, "memory.limit_in_bytes"), (1, "pids.max")].map(|(tree, file)| {
                let own = || cgroup_of(pid, CONTROLLERS[tree]).filter(|it| it.to_string_lossy().ends_with(&lb.id));
                let cgroup = eventually("haproxy is in its cgroup", own);
                assert_eq!(cgroup.ancestors().nth(2).unwrap(), homes[tree]);
                fs::read_to_string(cgroup.join(file)).unwrap().trim().parse::<u64>().unwrap()
            })
        };
        let usual = service.simple(json!({ "protocol": "TCP" }), json!({ "protocol": "TCP" }), &[&a]);
        let small = flavor(&service, json!({ "threads": 2, "memory_mb": 256 }));
        let small = service.load_balancer(with(tree(json!({}), json!({}), &[&a]), small));
        assert_eq!(limits_of(&usual, haproxy_of(&usual)), [2048 << 20, 18]);
        assert_eq!(limits_of(&small, haproxy_of(&small)), [512 << 20, 36]);
        until("each has its cgroups", || made() == [2; 3]);
        assert_eq!(verdict("cgroups"), "ok");

        // An agent that died before it had moved a process left it where the agent was.
        service.stop(SIGKILL);
        homes.iter().for_each(|home| fs::write(home.join("cgroup.procs"), haproxy_of(&small).to_string()).unwrap());
        service.launch(&[]);
        assert_eq!(limits_of(&small, haproxy_of(&small)), [512 << 20, 36]);

        // A client keeps the old process alive.
        let mut client = std::net::TcpStream::connect((usual.vip, 80)).unwrap();
        client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").and_then(|()| client.peek(&mut [0])).unwrap();
        service.change(&usual, &usual.listener_path(), json!({ "timeout_client_data": 60_000 }));
        let both = Vec::from_iter(haproxy_pids(&usual.id).into_iter().map(|pid| limits_of(&usual, pid)));
        assert_eq!(both, [[2048 << 20, 18]; 2]);
        service.delete(&format!("{}?cascade=true", usual.path()));
        service.await_gone(&usual.path());
        assert_eq!(made(), [1; 3]);

        // From another cgroup, as from an operator's shell.
        service.stop(SIGTERM);
        let [memory, pids, cpu] = homes.each_ref().map(|home| home.join("shell").display().to_string());
        sh(&format!(
            "for it in {memory} {pids} {cpu}; do mkdir $it; echo 0 > $it/cgroup.procs; done; {} purge --state-dir {}",
            env!("CARGO_BIN_EXE_lbaasd"),
            service.state_dir().display()
        ));
        assert_eq!(
            homes.each_ref().map(|home| cgroups_in(home)),
            homes.each_ref().map(|home| vec![home.join("shell")])
        );
        assert_eq!(sh("nft list ruleset"), "");
    });
}
