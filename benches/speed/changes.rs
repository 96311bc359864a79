//! Changes to a load balancer that serves: what they break, what they reload, and what they cost.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::Duration;

use crate::Run;
use crate::client::*;
use crate::measure::{in_turns, median, poll, timed};
use crate::member::{Members, member, members};
use crate::report::{Target, time};
use crate::support::*;
use crate::wrk::Wrk;

pub fn run(run: &Run) {
    let service = Service::start();
    let api = connect(&service);
    // wrk must not run out of ports, which would count as failed requests.
    std::fs::write("/proc/sys/net/ipv4/tcp_tw_reuse", "1").unwrap();
    let large = run.size(5000, 50);
    let _members = Members::start(large + 1);
    under_load(run, &service, &api);
    large_pool(run, &service, &api, large);
    health(run, &service, &api);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Add,
    Reweight,
    Renew,
    Remove,
    Timeout,
    Algorithm,
}

/// A load balancer with HTTP and HTTPS in front of one pool.
struct Site<'a> {
    api: &'a Api,
    balancer: Balancer,
    secure_listener: String,
    secret: String,
    renewed_file: String,
    /// The oldest is the next to go, so that the removed member always has traffic.
    members: Vec<String>,
    /// How often each kind of change was made, so that the next differs from the last.
    made: [usize; 6],
}

impl<'a> Site<'a> {
    fn start(service: &Service, api: &'a Api) -> Self {
        let pki = Pki::new();
        let secret = pki.issue("site").store(api, "site.p12");
        let renewed_file = pki.issue("site").sh("cat site.pem");
        let pool =
            json!({ "members": members(2), "healthmonitor": monitor("HTTP", json!({ "delay": 5, "timeout": 5 })) });
        let balancer = service.simple(json!({}), pool, &[]);
        let listener = json!({
            "loadbalancer_id": balancer.id, "default_pool_id": balancer.pool,
            "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": secret,
        });
        let (_, secure_listener) = to_active(api, &balancer, || api.add("listeners", listener));
        Self {
            api,
            members: member_paths(api, &balancer),
            balancer,
            secure_listener,
            secret,
            renewed_file,
            made: [0; 6],
        }
    }

    fn change(&mut self, change: Change) {
        self.made[change as usize] += 1;
        let (api, balancer, turn) = (self.api, &self.balancer, self.made[change as usize]);
        let update = |path: &str, field: &str, value: Value| drop(api.update(path, json!({ field: value })));
        to_active(api, balancer, || match change {
            Change::Add => self.members.push(api.add(&balancer.members(), member(2 + turn % 8))),
            Change::Remove => api.delete(&self.members.remove(0)),
            Change::Reweight => update(&self.members[1], "weight", json!(2 + turn % 5)),
            // By turns from a secret, and from a file as `apply` sends it.
            Change::Renew if turn % 2 == 1 => update(&self.secure_listener, "certificates", json!([self.renewed_file])),
            Change::Renew => update(&self.secure_listener, "default_tls_container_ref", json!(self.secret)),
            Change::Timeout => update(&balancer.listener_path(), "timeout_client_data", json!(50_000 + turn)),
            Change::Algorithm => {
                update(&balancer.pool_path(), "lb_algorithm", json!(["ROUND_ROBIN", "LEAST_CONNECTIONS"][turn % 2]))
            }
        });
    }

    /// Reports the requests that fail during `work`, on both listeners.
    fn loaded(&mut self, run: &Run, changes: usize, what: &str, work: impl FnOnce(&mut Self)) {
        let loads = [("kept alive", "Connection: keep-alive"), ("new connections", "Connection: close")].map(
            |(name, header)| {
                let start = |scheme| {
                    Wrk::start(
                        &format!("{scheme}://{}/", self.balancer.vip),
                        &["-c4", "-d2h", "--timeout", "5s", "-H", header],
                    )
                };
                (name, ["http", "https"].map(start))
            },
        );
        sleep(Duration::from_millis(500));
        work(self);
        for (name, outcomes) in loads.map(|(name, loads)| (name, loads.map(Wrk::interrupt))) {
            let [failed, requests] =
                outcomes.iter().fold([0, 0], |sum, one| [sum[0] + one.failed, sum[1] + one.requests]);
            // Too thin a load would pass by missing the moments that matter.
            let enough = outcomes.iter().all(|outcome| outcome.requests >= 5 * changes as u64);
            let found = format!("{failed} of {requests} failed{}", if enough { "" } else { ": too few" });
            run.report.check(&format!("{changes} {what} under wrk, {name}"), &found, "0 failed", failed == 0 && enough);
            outcomes.iter().filter(|outcome| outcome.failed > 0).for_each(|outcome| eprint!("{}", outcome.said));
        }
    }
}

fn under_load(run: &Run, service: &Service, api: &Api) {
    use Change::*;
    let mut site = Site::start(service, api);
    let count = run.size(1000, 24);
    site.loaded(run, count, "mixed changes", |site| {
        let mix = [Add, Timeout, Reweight, Remove, Add, Renew, Algorithm, Remove];
        mix.into_iter().cycle().take(count).for_each(|change| site.change(change));
    });

    let (count, mut reloads) = (run.size(200, 8), BTreeMap::new());
    site.loaded(run, count, "light changes", |site| {
        // Old workers come to an end meanwhile, so only a new process tells of a reload.
        let mut seen = BTreeSet::from_iter(haproxy_pids(&site.balancer.id));
        assert!(!seen.is_empty(), "no haproxy was found");
        for change in [Add, Reweight, Renew, Remove].into_iter().cycle().take(count) {
            site.change(change);
            // These are so quick that the load would otherwise be too thin.
            sleep(Duration::from_millis(10));
            let before = seen.len();
            seen.extend(haproxy_pids(&site.balancer.id));
            *reloads.entry(change).or_insert(0) += usize::from(seen.len() > before);
        }
    });
    let what = "Light: add, reweight, remove a member; renew a certificate";
    let total: usize = reloads.values().sum();
    run.report.check(what, &format!("{total} of {count} reloaded"), "no reload", total == 0);
    if total > 0 {
        run.report.note(&format!("reloads by kind: {reloads:?}"));
    }
    remove(api, &site.balancer.path());
}

fn large_pool(run: &Run, service: &Service, api: &Api, large: usize) {
    let pools = [large, 5].map(|size| {
        let checks = monitor("HTTP", json!({ "delay": 60, "timeout": 30 }));
        let balancer = service.simple(json!({}), json!({ "healthmonitor": checks }), &[]);
        set_members(api, &balancer, members(size));
        poll("the pool is ONLINE", || api.show(&balancer.pool_path())["operating_status"] == "ONLINE");
        let paths = member_paths(api, &balancer);
        assert_eq!(paths.len(), size);
        (balancer, paths)
    });
    let rounds = run.size(101, 5);
    let adding = in_turns(rounds, pools.each_ref(), |(balancer, _), _| add_member(api, balancer, member(large)));
    let weighing = in_turns(rounds, pools.each_ref(), |(balancer, paths), round| {
        to_active(api, balancer, || api.update(&paths[round * 49 % paths.len()], json!({ "weight": 2 + round }))).0
    });
    for (verb, times) in [("Add", adding), ("Reweight", weighing)] {
        let what = format!("{verb} a member in a pool of {large}, against one of 5");
        run.report.ratio(&what, time, times.map(median), Target::AtMost(10.0));
    }
    pools.iter().for_each(|(balancer, _)| remove(api, &balancer.path()));
}

fn health(run: &Run, service: &Service, api: &Api) {
    let (steady, failing) = (Backend::start("steady"), Backend::start("failing"));
    let checks = monitor("HTTP", json!({ "url_path": "/health", "expected_codes": "200,204" }));
    let balancer = service.simple(json!({}), json!({ "healthmonitor": checks }), &[&steady, &failing]);
    let path = api.member_path(&balancer, &failing);
    let notice = || {
        api.await_operating(&path, "ONLINE");
        let (events, mark) = (health_events(service, &balancer), format!("/{} is DOWN", id_of(&path)));
        failing.set_healthy(false);
        let mut said = Vec::new();
        let lines = BufReader::new(&events).lines().map_while(Result::ok);
        let found = lines.inspect(|line| said.push(line.clone())).any(|line| line.contains(&mark));
        assert!(found, "haproxy did not mark the member down, and said: {said:?}");
        let (time, ()) = timed(|| poll("the member is in ERROR", || api.show(&path)["operating_status"] == "ERROR"));
        // Any input ends the watch, which frees one of the socket's few places.
        writeln!(&events).unwrap();
        failing.set_healthy(true);
        api.await_operating(&path, "ONLINE");
        time
    };
    let change = || add_member(api, &balancer, member(0));
    let times = in_turns(run.size(21, 3), [&notice as &dyn Fn() -> f64, &change], |side, _| side());
    run.report.ratio(
        "Member down until the API shows it, against one change",
        time,
        times.map(median),
        Target::AtMost(3.0),
    );
}

/// A connection on which haproxy tells of each change of health from now on.
fn health_events(service: &Service, balancer: &Balancer) -> UnixStream {
    // The whole path is too long for a socket's address.
    let folder = File::open(service.state_dir().join("proxies").join(&balancer.id)).unwrap();
    let mut events = UnixStream::connect(format!("/proc/self/fd/{}/admin.sock", folder.as_raw_fd())).unwrap();
    events.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    events.write_all(b"show events health -w -n\n").unwrap();
    // It does not confirm that the watch has begun.
    sleep(Duration::from_millis(50));
    events
}
