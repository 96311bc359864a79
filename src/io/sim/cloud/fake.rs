//! The little of Keystone, Neutron and Barbican that lbaasd uses, with their refusals and very short pages.

use std::collections::{BTreeMap, BTreeSet};

use axum::http::{Request, Response};
use bytes::Bytes;
use lbaasd_core::model::{Mac, PortId};
use lbaasd_core::secrets::sample::certificate_with_key;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use uuid::Uuid;

const PAGE: usize = 2;
const SERVICE: &str = "service";

/// Each network has one subnet, whose id is the network's. A tenant's token is its project's name.
pub const OWN: Uuid = Uuid::from_u128(1);
pub const SECOND: Uuid = Uuid::from_u128(2);
pub const SHARED: Uuid = Uuid::from_u128(3);
pub const EXTERNAL: Uuid = Uuid::from_u128(4);
/// These three are alpha's, as are the first two networks.
pub const BROUGHT: Uuid = Uuid::from_u128(5 << 100);
pub const GROUP: Uuid = Uuid::from_u128(6);
pub const SECRET: Uuid = Uuid::from_u128(7);
/// A port of beta's that passes for one of alpha's load balancer.
pub const FORGED: Uuid = Uuid::from_u128(8);

/// The `device_id` of a port that its tenant has taken from a load balancer.
pub const OTHER_DEVICE: &str = "server";

/// The chance that the cloud gets round to a port that is bound and plugged in.
const WIRED_IN_A_TICK: f64 = 0.2;

pub struct FakeCloud {
    origin: String,
    /// By collection, and then by id.
    things: BTreeMap<&'static str, BTreeMap<String, Value>>,
    last_number: u128,
    /// Only the service token with this number is valid.
    pub service_token: u32,
    /// No port can be bound to these.
    pub hosts_without_agent: BTreeSet<String>,
    /// Each host and port that was plugged in there at the last tick.
    plugged: BTreeSet<(String, String)>,
    /// Ports that were plugged in before their binding. Neutron has missed OVN's report, and shows them as DOWN.
    missed: BTreeSet<String>,
}

type Answer = (u16, Value);

fn refusal(status: u16, kind: &str) -> Answer {
    (status, json!({ "NeutronError": { "type": kind, "message": kind, "detail": "" } }))
}

impl FakeCloud {
    pub fn new(origin: &str) -> Self {
        let kinds = ["networks", "subnets", "ports", "security-groups", "security-group-rules"];
        let mut cloud = Self {
            origin: origin.into(),
            things: kinds.map(|kind| (kind, BTreeMap::new())).into(),
            last_number: 10,
            service_token: 0,
            hosts_without_agent: BTreeSet::new(),
            plugged: BTreeSet::new(),
            missed: BTreeSet::new(),
        };
        for (id, project) in [(OWN, "alpha"), (SECOND, "alpha"), (SHARED, "admin"), (EXTERNAL, "admin")] {
            let address = |last| format!("10.0.{}.{last}", id.as_u128());
            cloud.put("networks", json!({ "id": id, "project_id": project, "shared": id == SHARED, "router:external": id == EXTERNAL, "mtu": 1400 }));
            let pools = json!([{ "start": address(2), "end": address(99) }]);
            cloud.put("subnets", json!({ "id": id, "project_id": project, "network_id": id, "cidr": address(0) + "/24", "gateway_ip": address(1), "allocation_pools": pools }));
        }
        cloud.put("security-groups", json!({ "id": GROUP, "name": "own", "project_id": "alpha" }));
        let admit_all = json!({ "id": GROUP, "security_group_id": GROUP, "direction": "ingress", "ethertype": "IPv4" });
        cloud.put("security-group-rules", admit_all);
        cloud.put("ports", Self::brought_port());
        cloud
    }

    pub fn brought_port() -> Value {
        json!({
            "id": BROUGHT, "project_id": "alpha", "network_id": OWN, "mac_address": "fa:16:3e:00:00:05", "security_groups": [GROUP],
            "fixed_ips": [{ "subnet_id": OWN, "ip_address": "10.0.1.200" }], "device_id": "", "device_owner": "", "binding:host_id": "",
            "admin_state_up": true,
        })
    }

    /// As OVN does: a port that is bound to a host, and plugged in there, turns ACTIVE after a while.
    pub fn wire(&mut self, plugged: BTreeSet<(String, String)>, dice: &mut ChaCha8Rng) {
        for (id, port) in self.things.entry("ports").or_default() {
            let place = (port["binding:host_id"].as_str().unwrap_or_default().into(), id.clone());
            let is_up = port["binding:vif_type"] == "ovs" && port["admin_state_up"] == true && plugged.contains(&place);
            if !is_up {
                self.missed.remove(id);
            }
            let is_active =
                is_up && !self.missed.contains(id) && (port["status"] == "ACTIVE" || dice.random_bool(WIRED_IN_A_TICK));
            port["status"] = json!(if is_active { "ACTIVE" } else { "DOWN" });
        }
        self.plugged = plugged;
    }

    /// For tests on a real host, where the fake does not see what is plugged in.
    pub fn show_bound_ports_as(&mut self, status: &str) {
        for port in self.things.entry("ports").or_default().values_mut() {
            port["status"] = json!(if port["binding:vif_type"] == "ovs" { status } else { "DOWN" });
        }
    }

    /// What tenants can do behind lbaasd's back: delete its ports, disable them, change their `device_id`, and forge one.
    pub fn meddle(&mut self, dice: &mut ChaCha8Rng) {
        let ports = self.things.entry("ports").or_default();
        let forged =
            ports.values().find(|port| port["description"].is_string() && port["id"] != json!(FORGED)).cloned();
        ports.retain(|_, port| port["project_id"] != "alpha" || port["id"] == json!(BROUGHT) || dice.random_bool(0.8));
        for port in ports.values_mut().filter(|port| port["device_id"].as_str().is_some_and(|it| it.starts_with("lb-")))
        {
            match dice.random_range(0..10) {
                0..3 => port["device_id"] = json!(""),
                3 => port["admin_state_up"] = json!(port["admin_state_up"] == false),
                4 if port["id"] != json!(BROUGHT) => port["device_id"] = json!(OTHER_DEVICE),
                _ => {}
            }
        }
        if let Some(mut port) = forged {
            (port["id"], port["project_id"], port["security_groups"]) = (json!(FORGED), json!("beta"), json!([]));
            port["fixed_ips"] = json!([]);
            self.put("ports", port);
        }
    }

    pub fn delete_port(&mut self, id: PortId) {
        self.things.entry("ports").or_default().remove(&id.to_string());
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.things.get(kind).into_iter().flat_map(BTreeMap::values)
    }

    pub fn put(&mut self, kind: &'static str, thing: Value) {
        self.things.entry(kind).or_default().insert(thing["id"].as_str().unwrap_or_default().into(), thing);
    }

    pub fn answer(&mut self, request: &Request<Bytes>) -> Response<Bytes> {
        let header = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let method = request.method().as_str();
        let body = serde_json::from_slice::<Value>(request.body()).unwrap_or_default();
        let own_token = format!("{SERVICE}-{}", self.service_token);
        let path = Vec::from_iter(request.uri().path().split('/').skip(1));
        let project = |token| {
            if token == own_token {
                Some(SERVICE)
            } else {
                ["alpha", "beta", "admin"].into_iter().find(|it| *it == token)
            }
        };
        let (status, body) = match (method, &path[..], project(header("x-auth-token"))) {
            ("POST", ["v3", "auth", "tokens"], _) => {
                let entry = |kind| json!({ "type": kind, "endpoints": [{ "interface": "public", "url": self.origin }] });
                (201, json!({ "token": { "project": { "id": SERVICE }, "catalog": [entry("network"), entry("key-manager")] } }))
            }
            (_, _, None) => (401, Value::Null),
            ("GET", ["v3", "auth", "tokens"], _) => project(header("x-subject-token")).map_or((404, Value::Null), |project| {
                let roles = [json!({ "name": if project == "admin" { "admin" } else { "member" } })];
                (200, json!({ "token": { "project": { "id": project }, "roles": roles, "expires_at": "2099-01-01T00:00:00.000000Z" } }))
            }),
            ("GET", ["v1", "secrets", id, "payload"], Some("alpha")) if *id == SECRET.to_string() => {
                return Response::new(certificate_with_key(0).unwrap_or_default().into());
            }
            (_, ["v2.0", kind, rest @ ..], Some(project)) => match self.things.keys().copied().find(|own| own == kind) {
                Some(kind) => self.neutron(method, kind, rest.first().copied(), request.uri().query().unwrap_or_default(), project, &body),
                None => refusal(404, "HTTPNotFound"),
            },
            _ => (403, Value::Null),
        };
        Response::builder()
            .status(status)
            .header("x-subject-token", own_token)
            .body(body.to_string().into())
            .unwrap_or_default()
    }

    fn neutron(
        &mut self,
        method: &str,
        kind: &'static str,
        id: Option<&str>,
        query: &str,
        project: &str,
        body: &Value,
    ) -> Answer {
        let plural = kind.replace('-', "_");
        let wrapper = kind.trim_end_matches('s').replace('-', "_");
        let is_visible = |thing: &&Value| {
            let is_open = [SHARED, EXTERNAL].iter().any(|open| thing["id"] == json!(open));
            [SERVICE, "admin"].contains(&project) || thing["project_id"] == project || is_open
        };
        let Some(id) = id else {
            if method == "POST" {
                return self
                    .create(kind, body[&wrapper].clone())
                    .map_or_else(|refusal| refusal, |thing| (201, json!({ wrapper: thing })));
            }
            let fits = |thing: &&Value| {
                let filters = form_urlencoded::parse(query.as_bytes());
                filters.clone().all(|(name, value)| match &*name {
                    "id" => filters.clone().any(|(name, id)| name == "id" && thing["id"] == *id),
                    "marker" => thing["id"].as_str() > Some(&value),
                    "security_groups" => thing[&*name].as_array().is_some_and(|groups| groups.contains(&json!(value))),
                    _ => thing[&*name] == *value,
                })
            };
            let page: Vec<Value> =
                self.all(kind).filter(is_visible).filter(fits).take(PAGE).map(|thing| self.view(thing)).collect();
            let next = page.get(PAGE - 1).map(|last| json!({ "rel": "next", "href": format!("http://elsewhere/?marker={}", last["id"].as_str().unwrap_or_default()) }));
            return (200, json!({ format!("{plural}_links"): Vec::from_iter(next), plural: page }));
        };
        let Some(mut thing) = self.things[kind].get(id).filter(is_visible).cloned() else {
            return refusal(404, "NotFound");
        };
        match method {
            "PUT" => {
                let groups = body[&wrapper]["security_groups"].as_array().into_iter().flatten();
                if !groups.into_iter().all(|id| self.all("security-groups").any(|group| group["id"] == *id)) {
                    return refusal(404, "SecurityGroupNotFound");
                }
                let old_host = thing["binding:host_id"].clone();
                for (name, value) in body[&wrapper].as_object().into_iter().flatten() {
                    thing[name] = value.clone();
                }
                if thing["binding:host_id"] != old_host || thing["binding:vif_type"] == "binding_failed" {
                    self.bind(&mut thing);
                }
                if thing["admin_state_up"] == false {
                    self.missed.retain(|id| thing["id"] != *id);
                }
                self.put(kind, thing.clone());
            }
            "DELETE"
                if self
                    .all("ports")
                    .flat_map(|port| port["security_groups"].as_array())
                    .flatten()
                    .any(|group| group == id) =>
            {
                return refusal(409, "SecurityGroupInUse");
            }
            "DELETE" if thing["id"] == json!(FORGED) => return refusal(409, "PortInUseAsTrunkParent"),
            "DELETE" => {
                self.things
                    .values_mut()
                    .for_each(|all| all.retain(|own, thing| own != id && thing["security_group_id"] != id));
                return (204, Value::Null);
            }
            _ => {}
        }
        (200, json!({ wrapper: self.view(&thing) }))
    }

    fn bind(&mut self, port: &mut Value) {
        let [host, id] = ["binding:host_id", "id"].map(|name| port[name].as_str().unwrap_or_default().to_owned());
        if self.plugged.contains(&(host, id.clone())) {
            self.missed.insert(id);
        }
        port["binding:vif_type"] = json!(match port["binding:host_id"].as_str().unwrap_or_default() {
            "" => "unbound",
            host if self.hosts_without_agent.contains(host) => "binding_failed",
            _ => "ovs",
        });
        port["status"] = json!("DOWN");
    }

    fn view(&self, thing: &Value) -> Value {
        let mut view = thing.clone();
        view["security_group_rules"] =
            self.all("security-group-rules").filter(|rule| rule["security_group_id"] == thing["id"]).cloned().collect();
        view
    }

    fn create(&mut self, kind: &'static str, mut thing: Value) -> Result<Value, Answer> {
        self.last_number += 1;
        let is_same =
            |other: &Value| thing.as_object().into_iter().flatten().all(|(name, value)| other[name] == *value);
        match kind {
            "security-group-rules" if self.all(kind).any(is_same) => {
                return Err(refusal(409, "SecurityGroupRuleExists"));
            }
            "security-group-rules"
                if self.all("security-groups").all(|group| group["id"] != thing["security_group_id"]) =>
            {
                return Err(refusal(404, "SecurityGroupNotFound"));
            }
            "ports" => {
                self.bind(&mut thing);
                thing["admin_state_up"] = json!(true);
                thing["mac_address"] = json!(Mac::generated(self.last_number as u64).to_string());
                for ip in thing["fixed_ips"].as_array_mut().into_iter().flatten() {
                    let taken: Vec<&Value> = self
                        .all(kind)
                        .flat_map(|port| port["fixed_ips"].as_array())
                        .flatten()
                        .map(|ip| &ip["ip_address"])
                        .collect();
                    let subnet =
                        ip["subnet_id"].as_str().and_then(|id| Uuid::parse_str(id).ok()).unwrap_or_default().as_u128();
                    let mut free = (2..100)
                        .map(|last| json!(format!("10.0.{subnet}.{last}")))
                        .filter(|address| !taken.contains(&address));
                    let address = free.find(|address| ip["ip_address"].is_null() || ip["ip_address"] == *address);
                    ip["ip_address"] = address.ok_or_else(|| refusal(409, "IpAddressAlreadyAllocated"))?;
                }
            }
            _ => thing["project_id"] = json!(SERVICE),
        }
        // A link is named for the start of its port's id.
        thing["id"] = json!(Uuid::from_u128(self.last_number << 100));
        self.put(kind, thing.clone());
        Ok(thing)
    }
}
