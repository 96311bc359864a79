//! The hosts, their two networks, and what the workload expects to find.
//!
//! One network is on tunnels and the other is a LAN. The VIPs are on one of them, and some members on the other.
//! The run's own machine is the gateway of both, and has the clients and the members.

use std::net::IpAddr;
use std::path::Path;

use lbaasd::sim::remote::{
    FAR_RANGE, Fixtures, SECOND_VIP_RANGE, VIP_RANGE, ZONES, certificate_with_key, member_addresses,
};

use crate::api::Leader;
use crate::controllers::ControlPlane;
use crate::members;
use crate::plan::Plan;
use crate::support::*;

const HOSTS: [&str; 5] = ["a", "b", "c", "d", "e"];
const NETWORKS: &str = "/network/v2.0/networks";
const SUBNETS: &str = "/network/v2.0/subnets";
/// In seconds. It is the only setting that is not the default, so that a run need not wait long for a repair.
pub const RESYNC_INTERVAL: u64 = 5;

pub struct Site {
    pub hosts: Vec<Host>,
    pub controllers: ControlPlane,
    pub is_on_lan: bool,
}

impl Site {
    pub fn start(plan: &Plan) -> Self {
        let (tunnelled, physical) = if plan.is_on_lan { (FAR_RANGE, VIP_RANGE) } else { (VIP_RANGE, FAR_RANGE) };
        let controllers = ControlPlane::start(plan.has_two_controllers, &tunnelled.to_string());
        sh(&format!("ip address add {}/{} dev office", physical.hosts().next().unwrap(), physical.prefix_len()));
        let install = |index: usize| {
            let (name, zone) = (HOSTS[index], ZONES[index % ZONES.len()]);
            let config = format!(
                "availability_zone = '{zone}'\nbridge_mappings = 'office:br-office-lan'\nresync_interval = {RESYNC_INTERVAL}\n"
            );
            let (number, folder) = (11 + u8::try_from(index).unwrap(), controllers.folder().join(name));
            let host = Host::new(name, number, Switch::Bridge, folder, controllers.addresses());
            host.install(&config, &controllers.state_dir().join("join-token"))
        };
        Self { hosts: (0..plan.hosts).map(install).collect(), controllers, is_on_lan: plan.is_on_lan }
    }

    /// Each host has two, and the gateway has one.
    pub fn has_all_agents(&self, api: &Api) -> bool {
        api.show_all(&format!("{AGENTS}?alive=true")).len() == self.hosts.len() * 2 + 1
    }

    pub fn furnish(&self, leader: &mut Leader) -> Fixtures {
        let api = leader.admin().clone();
        let tunnelled = api.show_all(&format!("{SUBNETS}?name=default")).remove(0);
        api.update(&format!("{NETWORKS}/{}", text(&tunnelled["network_id"])), json!({ "shared": true }));
        let office = json!({ "provider:network_type": "flat", "provider:physical_network": "office", "shared": true });
        let range = if self.is_on_lan { VIP_RANGE } else { FAR_RANGE };
        let physical = api.create(SUBNETS, json!({ "network_id": api.create(NETWORKS, office)["id"], "cidr": range }));
        let (near, far) = if self.is_on_lan { (physical, tunnelled) } else { (tunnelled, physical) };
        // The members there have higher addresses.
        let pool = json!({ "start": FAR_RANGE.hosts().nth(1), "end": FAR_RANGE.hosts().nth(45) });
        api.update(&format!("{SUBNETS}/{}", text(&far["id"])), json!({ "allocation_pools": [pool] }));
        let second = api.create(SUBNETS, json!({ "network_id": near["network_id"], "cidr": SECOND_VIP_RANGE }));

        let (tenant_project, tenant) = add_tenant(&api);
        let secret = json!({ "payload": certificate_with_key(0).unwrap(), "payload_content_type": "text/plain" });
        let secret = tenant.expect(201, "POST", "/key-manager/v1/secrets", secret);
        leader.tenant_token = tenant.token;
        Fixtures {
            vip_subnet: text(&near["id"]),
            second_vip_subnet: text(&second["id"]),
            far_subnet: text(&far["id"]),
            far_network: text(&far["network_id"]),
            tenant_project,
            certificate: id_of(&text(&secret["secret_ref"])).into(),
            has_real_peers: true,
        }
    }

    /// On tunnels, the members of the far network need a port. They get one in a namespace beside the gateway.
    pub fn start_members(&self, api: &Api, fixtures: &Fixtures) {
        let (far, near): (Vec<IpAddr>, _) = member_addresses().into_iter().partition(|it| FAR_RANGE.contains(it));
        let own = if self.is_on_lan { near } else { member_addresses() };
        own.iter().for_each(|address| drop(sh(&format!("ip address add {address}/32 dev lo"))));
        members::start(&own);
        if !self.is_on_lan {
            return;
        }
        let gateway = api.show_all(AGENTS).into_iter().find(|agent| !HOSTS.iter().any(|host| agent["host"] == *host));
        let fixed_ips: Value =
            far.iter().map(|it| json!({ "subnet_id": fixtures.far_subnet, "ip_address": it })).collect();
        let port = json!({
            "network_id": fixtures.far_network, "fixed_ips": fixed_ips, "binding:host_id": gateway.unwrap()["host"],
            "port_security_enabled": false,
        });
        let (port, state) = (text(&api.create("/network/v2.0/ports", port)["id"]), self.controllers.state_dir());
        sh(&format!("ip netns add far; {} port attach --state-dir {} {port} far", program(), state.display()));
        within("far", || members::start(&far));
    }
}

/// What is left of load balancers on any host.
pub fn leak_on(hosts: &[Host]) -> Option<String> {
    let look = "ip netns; ls state/orders; ls /proc/sys/net/ipv4/conf | grep ^tap; pgrep -l 'haproxy|keepalived'";
    let left = |host: &Host| Some((host.name, host.sh(&format!("set +e; {look}; true")))).filter(|it| !it.1.is_empty());
    hosts.iter().find_map(left).map(|(host, left)| format!("{host} still has {left:?}"))
}

pub fn save_logs(from: &Path, to: &Path) {
    let (from, to) = (from.display(), to.display());
    sh(&format!("mkdir -p {to}; cd {from}; find . -maxdepth 2 -name '*log' -exec cp --parents -t {to} {{}} +"));
}

/// Returns a new project's id, and the API as a member of it.
fn add_tenant(api: &Api) -> (String, Api) {
    let project = api.add("/identity/v3/projects", json!({ "name": "tenant" }));
    let user = api.create("/identity/v3/users", json!({ "name": "tenant", "password": "open-sesame" }));
    let role = text(&api.get("/identity/v3/roles?name=member")["roles"][0]["id"]);
    api.expect(204, "PUT", &format!("{project}/users/{}/roles/{role}", text(&user["id"])), Value::Null);
    (id_of(&project).into(), api.clone().signed_in("tenant", "open-sesame", "tenant").unwrap())
}
