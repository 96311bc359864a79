//! A controller with fake hosts, on which every load balancer has ten members and reports traffic.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::client::*;
use crate::measure::{poll_gently, share_out, timed};
use crate::report::time;
use crate::support::*;

const PER_NETWORK: usize = 20;
const MEMBERS: usize = 10;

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
    pub fn start(hosts: usize, port: u16) -> Self {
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

    /// The share of its load balancers that show counters, from a sample.
    pub fn share_with_traffic(&self) -> f64 {
        const SAMPLE: usize = 200;
        let api = self.sign_in();
        let shows = |_: &usize| api.get(&format!("{}/stats", self.any().balancer.path()))["stats"]["bytes_in"] != 0;
        (0..SAMPLE).filter(shows).count() as f64 / SAMPLE as f64
    }

    /// Ends the controller, and returns its database.
    pub fn stop(&mut self) -> PathBuf {
        self.process.0.kill().and_then(|()| self.process.0.wait()).unwrap();
        self.folder.path().join("state/lbaasd.db")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    pub fn any(&self) -> &Tenant {
        &self.tenants[getrandom::u32().unwrap() as usize % self.tenants.len()]
    }

    pub fn grow(&mut self, size: usize) {
        let (api, first) = (self.sign_in(), self.tenants.len() / PER_NETWORK);
        let (elapsed, networks) = timed(|| {
            share_out(&connections(&api, 32), size / PER_NETWORK - first, |api, job| {
                let reached = (first + job) * PER_NETWORK;
                if job > 0 && reached.is_multiple_of(20_000) {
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
    format!("10.{}.{}.{host}", 100 + network / 256 % 150, network % 256)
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

pub fn write(api: &Api, tenant: &Tenant) -> f64 {
    let balancer = &tenant.balancer;
    let (_, (time, path)) =
        to_active(api, balancer, || timed(|| api.add(&balancer.members(), member(tenant, MEMBERS))));
    to_active(api, balancer, || api.delete(&path));
    time
}

pub fn create(api: &Api, tenant: &Tenant) -> f64 {
    let fields = whole(&tenant.subnet, tenant.network);
    let (time, created) = timed(|| api.create("loadbalancers", fields));
    let balancer = Balancer::from(&created);
    api.settle(&balancer);
    remove(api, &balancer.path());
    time
}

pub fn get(api: &Api, tenant: &Tenant) -> f64 {
    read(api, &tenant.balancer.path()).0
}

/// A page of an administrator's list, from somewhere in it. Both directions are read, as one may be at the list's end.
pub fn page(api: &Api, tenant: &Tenant) -> f64 {
    let path = format!("loadbalancers?limit=20&marker={}", tenant.balancer.id);
    read(api, &path).0 + read(api, &format!("{path}&page_reverse=true")).0
}
