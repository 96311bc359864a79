//! The control plane on fake hosts: what a call costs as load balancers grow in number.

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use crate::client::*;
use crate::measure::{in_turns, median, poll_gently, quantile, share_out, timed};
use crate::process::pss;
use crate::report::{Target, memory, time};
use crate::support::*;
use crate::{Run, overload, plot};

const PER_NETWORK: usize = 20;
const MEMBERS: usize = 10;

type Call = fn(&Api, &Tenant) -> f64;
const CALLS: [(&str, Call); 3] = [("add a member", write), ("create", create), ("read", get)];

pub fn run(run: &Run) {
    let (base, sizes) = run.size((100, [1000, 10_000, 100_000]), (20, [40, 100, 200]));
    let (mut small, mut large) = (Plane::start(1, 9801), Plane::start(101, 9802));
    small.grow(base);
    let mut curves = CALLS.map(|(name, _)| (name, vec![(base as f64, 1.0)]));
    for size in sizes {
        large.grow(size);
        let sides = [&large, &small].map(|plane| (plane, plane.sign_in()));
        for ((name, call), (_, curve)) in CALLS.into_iter().zip(&mut curves) {
            let times = in_turns(run.size(301, 11), sides.each_ref(), |(plane, api), _| call(api, plane.any()));
            let (medians, tails) = (times.each_ref().map(median), times.map(|times| time(quantile(&times, 0.99))));
            let (what, ratio) =
                (format!("With {size} load balancers, against {base}: {name}"), medians[0] / medians[1]);
            curve.push((size as f64, ratio));
            let tails = format!("99th percentile {} against {}", tails[0], tails[1]);
            if Some(&size) == sizes.last() {
                run.report.ratio(&what, time, medians, Target::AtMost(2.0));
                run.report.note(&tails);
            } else {
                run.report.note(&format!(
                    "{what}: {} against {}, ratio {ratio:.2}; {tails}",
                    time(medians[0]),
                    time(medians[1])
                ));
            }
        }
        let [ours, baseline] = [&large, &small].map(|plane| memory(pss(&[plane.pid()])));
        run.report.note(&format!("Memory with {size} (PSS, with the fake hosts): {ours}, against {baseline}"));
    }
    if let Some(file) = &run.plot {
        fs::write(file, plot::draw(&curves)).unwrap_or_else(|error| panic!("cannot write {}: {error}", file.display()));
    }
    overload::run(run, &large);
    drop((small, large));

    let agents = run.size("1000", "20");
    let status = simulator().args(["--reconnect", agents]).status().unwrap();
    run.report.check(
        &format!("{agents} agents reconnect at once"),
        &status.to_string(),
        "they converge",
        status.success(),
    );
}

fn simulator() -> Command {
    Command::new(env!("CARGO_BIN_EXE_lbaas-sim"))
}

/// A load balancer, and where it lives.
pub struct Tenant {
    pub balancer: Balancer,
    subnet: String,
    network: usize,
}

/// The real `serve`, with fake hosts.
pub struct Plane {
    process: Daemon,
    folder: tempfile::TempDir,
    origin: String,
    pub tenants: Vec<Tenant>,
}

impl Plane {
    fn start(hosts: usize, port: u16) -> Self {
        let (folder, address) =
            (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), format!("127.0.0.1:{port}"));
        // This program has lbaasd's allocator, which `lbaas-sim` has not.
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--fake-hosts", &hosts.to_string(), &address]).arg(folder.path().join("state"));
        let process = Daemon(command.stderr(File::create(folder.path().join("log")).unwrap()).spawn().unwrap());
        let mut plane = Self { process, folder, origin: format!("http://{address}"), tenants: Vec::new() };
        until("the controller serves", || {
            assert_eq!(plane.process.0.try_wait().unwrap(), None, "the controller stopped");
            fetch(&format!("{}/healthcheck", plane.origin)).is_ok()
        });
        let api = plane.sign_in();
        until("the fake hosts are alive", || {
            let found = api.get(&format!("{AGENTS}?agent_type=Loadbalancerv2+agent&alive=true"));
            found["agents"].as_array().unwrap().len() == hosts
        });
        plane
    }

    /// Each stage does so anew, as the run may outlast a token.
    pub fn sign_in(&self) -> Api {
        let password = admin_password(&self.folder.path().join("state"));
        connect(&Api::at(&self.origin)).signed_in("admin", &password, "admin").unwrap()
    }

    pub fn pid(&self) -> i32 {
        self.process.0.id().try_into().unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn any(&self) -> &Tenant {
        &self.tenants[getrandom::u32().unwrap() as usize % self.tenants.len()]
    }

    fn grow(&mut self, size: usize) {
        let (api, first) = (self.sign_in(), self.tenants.len() / PER_NETWORK);
        let (elapsed, networks) = timed(|| {
            share_out(&connections(&api, 32), size / PER_NETWORK - first, |api, job| {
                let reached = (first + job) * PER_NETWORK;
                if job > 0 && reached.is_multiple_of(5000) {
                    eprintln!("      filling: {reached} of {size}");
                }
                fill_network(api, first + job)
            })
        });
        self.tenants.extend(networks.into_iter().flatten());
        let none_is = |status| {
            api.get(&format!("loadbalancers?provisioning_status={status}&limit=1"))["loadbalancers"] == json!([])
        };
        poll_gently("all are deployed", Duration::from_millis(200), || {
            none_is("PENDING_CREATE") && none_is("PENDING_UPDATE")
        });
        assert!(none_is("ERROR"), "some load balancers are in ERROR");
        eprintln!("      filled to {size} in {}", time(elapsed));
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("the end of the log of {}:\n{}", self.origin, lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}

fn address(network: usize, host: usize) -> String {
    format!("10.{}.{}.{host}", 100 + network / 256, network % 256)
}

pub fn member(tenant: &Tenant, number: usize) -> Value {
    member_in(tenant.network, number)
}

fn member_in(network: usize, number: usize) -> Value {
    json!({ "address": address(network, 100 + number % 100), "protocol_port": 8000 + number / 100 })
}

fn whole(subnet: &str, network: usize) -> Value {
    let members: Vec<Value> = (0..MEMBERS).map(|number| member_in(network, number)).collect();
    with(tree(json!({}), json!({ "members": members }), &[]), json!({ "vip_subnet_id": subnet }))
}

fn fill_network(api: &Api, network: usize) -> Vec<Tenant> {
    let id = create_patiently(api, "/network/v2.0/networks", json!({}))["id"].take();
    // The members' addresses lie above these.
    let vips = json!([{ "start": address(network, 2), "end": address(network, 99) }]);
    let fields = json!({ "network_id": id, "cidr": format!("{}/24", address(network, 0)), "allocation_pools": vips });
    let subnet = text(&create_patiently(api, "/network/v2.0/subnets", fields)["id"]);
    let create = |_| Balancer::from(&create_patiently(api, "loadbalancers", whole(&subnet, network)));
    (0..PER_NETWORK).map(create).map(|balancer| Tenant { balancer, subnet: subnet.clone(), network }).collect()
}

fn write(api: &Api, tenant: &Tenant) -> f64 {
    let balancer = &tenant.balancer;
    let (_, (time, path)) =
        to_active(api, balancer, || timed(|| api.add(&balancer.members(), member(tenant, MEMBERS))));
    to_active(api, balancer, || api.delete(&path));
    time
}

fn create(api: &Api, tenant: &Tenant) -> f64 {
    let fields = whole(&tenant.subnet, tenant.network);
    let (time, created) = timed(|| api.create("loadbalancers", fields));
    let balancer = Balancer::from(&created);
    api.settle(&balancer);
    remove(api, &balancer.path());
    time
}

fn get(api: &Api, tenant: &Tenant) -> f64 {
    read(api, &tenant.balancer.path()).0
}
