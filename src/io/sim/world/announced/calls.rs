//! The calls of a run on an announced network. Each is made from what the API shows, so none is refused.

use lbaasd_core::model::LoadBalancerId;
use serde_json::{Value, json};

use crate::io::sim::api::{Fixtures, ReadApi};
use crate::io::sim::audit::LBAAS;
use crate::io::sim::cluster::api_client::ApiClient;
use crate::io::sim::rules::Checked;
use crate::io::sim::scenario::AnnouncedIntent;
use crate::io::sim::site::VIP_RANGE;
use crate::io::sim::workload::{Call, member_address};
use crate::io::sim::world::World;

const NETWORKING: &str = "/network/v2.0";
const MOST_LOAD_BALANCERS: usize = 3;

fn call(method: &'static str, path: String, body: Value) -> Option<Call> {
    Some(Call { method, path, body, ..Call::default() })
}

impl World<'_> {
    /// A call may be lost to a fault, so each is made until it shows.
    pub(super) fn make_announced_network(&mut self) -> Checked<()> {
        loop {
            self.run_until(|world| world.clients.is_idle() && world.client().is_some())?;
            let Some(client) = self.client() else { continue };
            let named = |plural: &str, name: &str| client.network_list(&format!("{plural}?name={name}")).pop();
            let (plural, body) = match (named("networks", "public"), named("subnets", "public")) {
                (_, Some(_)) => return Ok(()),
                (Some(network), None) => {
                    let subnet = json!({ "name": "public", "network_id": network["id"], "cidr": "203.0.113.0/28" });
                    ("subnets", json!({ "subnet": subnet }))
                }
                (None, None) => {
                    let over = named("networks", "lan").unwrap_or_default()["id"].take();
                    let peers = json!([{ "address": VIP_RANGE.hosts().next(), "asn": 65_000, "bfd": true }]);
                    let bgp = json!({ "over": over, "asn": 65_001, "peers": peers });
                    ("networks", json!({ "network": { "name": "public", "bgp": bgp } }))
                }
            };
            self.call(true, |_| call("POST", format!("{NETWORKING}/{plural}"), body))?;
        }
    }

    pub(in crate::io::sim::world) fn act_on_announced(&mut self, intent: AnnouncedIntent, knob: usize) -> Checked<()> {
        let node = self.hosts[knob % self.hosts.len()].clone();
        match intent {
            AnnouncedIntent::KillBird => node.host.lock().bird.kill(),
            AnnouncedIntent::ToggleSession => node.host.lock().bird.is_refused_by_the_router ^= true,
            AnnouncedIntent::ToggleHost => {
                let disabled = self.a_disabled_host().filter(|_| !knob.is_multiple_of(3));
                return self.set_host_enabled(disabled.as_ref().unwrap_or(&node.name), disabled.is_some());
            }
            _ => {
                self.run_until(|world| world.clients.is_idle() && world.client().is_some())?;
                let wanted = self.client().and_then(|client| call_for(&client, intent, knob));
                return self.call(true, |_| wanted);
            }
        }
        tracing::info!("fault: {intent:?} on {}", node.name);
        Ok(())
    }

    pub(super) fn make_single_with_the_refused_limit(&mut self, id: LoadBalancerId) -> Checked<()> {
        let Some(tree) = self.tree(id) else { return Ok(()) };
        let listener = json!({ "forwarding": "PROXY", "last_port": null, "connection_limit": super::REFUSED_LIMIT });
        let single = json!({ "topology": "SINGLE", "admin_state_up": true });
        for (path, body) in [
            (format!("listeners/{}", text(&tree["listeners"][0]["id"])), json!({ "listener": listener })),
            (format!("loadbalancers/{id}"), json!({ "loadbalancer": single })),
        ] {
            self.run_until(|world| world.clients.is_idle())?;
            self.call(true, |_| call("PUT", format!("{LBAAS}/{path}"), body))?;
        }
        self.run_until(|world| world.clients.is_idle())
    }

    pub(super) fn a_disabled_host(&self) -> Option<String> {
        Some(self.client()?.agents("admin_state_up=false").pop()?["host"].as_str()?.into())
    }

    pub(super) fn set_host_enabled(&mut self, host: &str, enabled: bool) -> Checked<()> {
        self.run_until(|world| world.clients.is_idle() && world.client().is_some())?;
        let agent = self.client().and_then(|client| client.agents(&format!("host={host}")).pop());
        let path = agent.map(|agent| format!("{NETWORKING}/agents/{}", text(&agent["id"])));
        self.call(true, |_| call("PUT", path?, json!({ "agent": { "admin_state_up": enabled } })))
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn call_for(client: &ApiClient, intent: AnnouncedIntent, knob: usize) -> Option<Call> {
    let snapshot = client.controller.snapshot()?;
    let all = snapshot.records.all::<lbaasd_core::model::LoadBalancer>().filter(|it| !it.deleted);
    let all = Vec::from_iter(all);
    if all.is_empty() || intent == AnnouncedIntent::Create && all.len() < MOST_LOAD_BALANCERS {
        return create(client, knob);
    }
    let chosen = all[knob / 64 % all.len()];
    let path = format!("{LBAAS}/loadbalancers/{}", chosen.id);
    let tree = client.get(&format!("{path}/tree"), "loadbalancer").ok()?;
    match intent {
        AnnouncedIntent::SetForwarding => {
            let listener = format!("{LBAAS}/listeners/{}", text(&tree["listeners"][0]["id"]));
            call("PUT", listener, json!({ "listener": forwarding(knob) }))
        }
        AnnouncedIntent::SetMembers => {
            let path = format!("{LBAAS}/pools/{}/members", text(&tree["pools"][0]["id"]));
            call("PUT", path, json!({ "members": members(&client.fixtures, knob) }))
        }
        AnnouncedIntent::Toggle => {
            call("PUT", path, json!({ "loadbalancer": { "admin_state_up": !chosen.common.admin_state_up } }))
        }
        AnnouncedIntent::FailOver => call("PUT", format!("{path}/failover"), Value::Null),
        AnnouncedIntent::Delete => call("DELETE", format!("{path}?cascade=true"), Value::Null),
        _ => call("PUT", path, json!({ "loadbalancer": topology(knob) })),
    }
}

fn create(client: &ApiClient, knob: usize) -> Option<Call> {
    let pool = json!({
        "name": "app", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "members": members(&client.fixtures, knob / 8),
        "session_persistence": knob.is_multiple_of(5).then(|| json!({ "type": "SOURCE_IP" })),
        "healthmonitor": { "type": "TCP", "delay": 2, "timeout": 1, "max_retries": 1 },
    });
    let mut listener = forwarding(knob / 4);
    (listener["protocol"], listener["protocol_port"], listener["default_pool"]) = (json!("TCP"), json!(80), pool);
    let mut fields = topology(knob);
    fields["vip_subnet_id"] = client.network_list("subnets?name=public").pop()?["id"].take();
    fields["listeners"] = json!([listener]);
    call("POST", format!("{LBAAS}/loadbalancers"), json!({ "loadbalancer": fields }))
}

fn topology(knob: usize) -> Value {
    match knob % 4 {
        0 => json!({ "topology": "SINGLE" }),
        more => json!({ "topology": "ACTIVE_ACTIVE", "copies": more + 1 }),
    }
}

fn forwarding(knob: usize) -> Value {
    let (forwarding, last_port) =
        [("PROXY", None), ("PROXY", None), ("NAT", None), ("NAT", Some(82)), ("DIRECT", Some(81))][knob % 5];
    let connection_limit = if forwarding == "PROXY" && !knob.is_multiple_of(3) { super::REFUSED_LIMIT } else { -1 };
    json!({ "forwarding": forwarding, "last_port": last_port, "connection_limit": connection_limit })
}

/// On the LAN, or on a subnet in which each copy then needs a port.
fn members(fixtures: &Fixtures, knob: usize) -> Value {
    let near = |number| json!({ "address": VIP_RANGE.hosts().nth(number), "protocol_port": 80, "monitor_address": member_address(1) });
    let far = crate::io::sim::site::FAR_RANGE.hosts().next_back();
    let far = json!({ "address": far, "protocol_port": 80, "subnet_id": fixtures.far_subnet });
    [near(60 + knob % 2)].into_iter().chain(knob.is_multiple_of(3).then_some(far)).collect()
}
