//! Load balancers that the workload leaves alone, and that clients ask throughout: a single for each host, and a pair.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lbaasd::sim::remote::{MEMBER_PORTS, member_addresses};

use crate::support::*;

/// That of each, and of all their parts.
pub const NAME: &str = "steady";
const BETWEEN_REQUESTS: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Steady {
    pub balancer: Balancer,
    pub is_pair: bool,
    darkness: Arc<Mutex<DarkTime>>,
}

struct DarkTime {
    answered_at: Instant,
    longest: Duration,
}

pub fn create(api: &Api, subnet: &str, hosts: usize) -> Vec<Steady> {
    let data = json!({ "loadbalancer_topology": "ACTIVE_STANDBY" }).to_string();
    let profile =
        api.create("flavorprofiles", json!({ "name": NAME, "provider_name": "haproxy", "flavor_data": data }));
    let pair = api.create("flavors", json!({ "name": NAME, "flavor_profile_id": profile["id"] }))["id"].take();
    let member = json!({ "name": NAME, "address": member_addresses()[0], "protocol_port": MEMBER_PORTS[0] });
    let tree = tree(json!({ "name": NAME }), json!({ "name": NAME, "members": [member] }), &[]);
    let create = |flavor: Value| {
        let fields = with(tree.clone(), json!({ "name": NAME, "vip_subnet_id": subnet, "flavor_id": flavor }));
        let balancer = Balancer::from(&api.create("loadbalancers", fields));
        api.settle(&balancer);
        Steady::watch(balancer, !flavor.is_null())
    };
    std::iter::repeat_n(Value::Null, hosts).chain([pair]).map(create).collect()
}

impl Steady {
    /// Its client stops when it is dropped.
    fn watch(balancer: Balancer, is_pair: bool) -> Self {
        let vip = balancer.vip;
        until("the VIP answers", || answers(vip, PATIENCE));
        let darkness = Arc::new(Mutex::new(DarkTime { answered_at: Instant::now(), longest: Duration::ZERO }));
        let shared = Arc::downgrade(&darkness);
        std::thread::spawn(move || {
            while let Some(darkness) = shared.upgrade() {
                if answers(vip, PATIENCE) {
                    let mut darkness = darkness.lock().unwrap();
                    darkness.longest = darkness.longest.max(darkness.answered_at.elapsed());
                    darkness.answered_at = Instant::now();
                    drop(darkness);
                    std::thread::sleep(BETWEEN_REQUESTS);
                } else {
                    std::thread::sleep(BETWEEN_REQUESTS / 5);
                }
            }
        });
        Self { balancer, is_pair, darkness }
    }

    pub fn dark_for(&self) -> Duration {
        self.darkness.lock().unwrap().answered_at.elapsed()
    }

    /// The longest time without an answer, since this was last asked.
    pub fn take_longest_dark_time(&self) -> Duration {
        let longest = std::mem::take(&mut self.darkness.lock().unwrap().longest);
        longest.max(self.dark_for())
    }

    /// The id and the host of each copy. A copy that moves gets a new id.
    pub fn copies(&self, api: &Api) -> BTreeSet<(String, String)> {
        let copies = api.show_all(&format!("/load-balancer/v2/octavia/amphorae?loadbalancer_id={}", self.balancer.id));
        copies.iter().map(|copy| (text(&copy["id"]), copy["host"].as_str().unwrap_or_default().into())).collect()
    }

    /// Whether that host really has a copy of it, and whether that copy has the VIP.
    pub fn is_on(&self, host: &Host) -> Option<bool> {
        let namespace = self.balancer.namespace();
        if !host.namespace(&namespace).exists() {
            return None;
        }
        // An old copy may have been removed since.
        let addresses = host.sh(&format!("ip -n {namespace} address 2>/dev/null || true"));
        (!addresses.is_empty()).then(|| addresses.contains(&format!(" {}/", self.balancer.vip)))
    }
}
