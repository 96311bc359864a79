//! Agents, and the zones that they are in.

use std::collections::BTreeMap;

use lbaasd_core::model::*;
use lbaasd_core::plugin::Action;
use lbaasd_core::time::Timestamp;
use serde_json::{Value, json};

use crate::io::http::call::{Call, time_text};
use crate::io::http::collection::{Collection, columns, updates};
use crate::io::http::error::{ApiError, JsonTextReply, Reply};
use crate::io::http::listing;
use crate::io::http::routes::Routes;

pub fn routes() -> Routes {
    let create = async |call: Call| -> Reply {
        call.caller.needs(Access::Administer)?;
        Err(ApiError::bad_request("An agent cannot be created. It registers itself when `lbaasd agent` starts."))
    };
    agents().routes("/agents").post("/agents", "Explain how agents are made", create).get(
        "/availability_zones",
        "List the agents' zones",
        zones,
    )
}

pub fn agents() -> Collection<Agent> {
    fn time(time: Timestamp) -> String {
        time_text(time, "").replace('T', " ")
    }
    fn by_kind(agent: &Agent, load_balancer: &'static str, l2: &'static str) -> &'static str {
        if agent.profile.kind == AgentKind::L2 { l2 } else { load_balancer }
    }
    let columns = columns![call, agent: Agent {
        "id" => agent.id,
        "agent_type" => by_kind(agent, "Loadbalancerv2 agent", if agent.profile.switch == SwitchKind::Ovs { "Open vSwitch agent" } else { "Linux bridge agent" }),
        "binary" => "lbaasd",
        "host" => agent.profile.host,
        "topic" => by_kind(agent, "n-lbaasv2_agent", "N/A"),
        "availability_zone" => agent.profile.availability_zone,
        "description" => agent.description,
        "admin_state_up" => agent.admin_state_up,
        "alive" => call.snapshot.is_alive(agent.id),
        "created_at" => time(agent.created_at),
        "started_at" => time(agent.started_at),
        "heartbeat_timestamp" => time(call.snapshot.heard_at(agent)),
        "load" => load(call, agent),
        "configurations" => configurations(call, agent),
        "resource_versions" => agent.profile.versions,
        "resources_synced" => Value::Null,
    }];
    Collection {
        parent: |call| Ok(call.caller.needs(Access::Administer).map(|()| None)?),
        age: |agent| agent.created_at.0,
        update: updates(Action::UpdateAgent),
        delete: Some(|_, id| Ok(Action::DeleteAgent(id))),
        ..Collection::new("agent", "agents", columns)
    }
}

fn load(call: &Call, agent: &Agent) -> usize {
    call.records().count::<LoadBalancer>(&Key::Agent(Some(agent.id)))
}

fn configurations(call: &Call, agent: &Agent) -> Value {
    let profile = &agent.profile;
    let missing: Vec<Capability> = Capability::ALL.into_iter().filter(|capability| !profile.has(*capability)).collect();
    match profile.kind {
        AgentKind::LoadBalancer => json!({
            "device_drivers": profile.drivers,
            "instances": load(call, agent),
            "capacity": profile.capacity,
            "ceilings": profile.ceilings,
            "ports_per_network": profile.ports_per_network,
            "bgp_sessions": bgp_sessions(call, agent),
            "capabilities": profile.capabilities,
            "missing_capabilities": missing,
        }),
        AgentKind::L2 => json!({
            "bridge_mappings": profile.bridge_mappings,
            "missing_capabilities": missing,
            "devices": call.snapshot.ports_up_on(agent.id),
            "tunnel_types": Vec::from_iter(profile.tunnel.map(|_| "vxlan")),
            "tunneling_ip": profile.tunnel.map(|tunnel| tunnel.address),
            "tunnel_mtu": profile.tunnel.map(|tunnel| tunnel.mtu),
        }),
    }
}

fn bgp_sessions(call: &Call, agent: &Agent) -> Vec<Value> {
    let sessions = call.snapshot.bgp_sessions(agent.id).into_iter().flatten();
    sessions.map(|(peer, it)| json!({ "peer": peer, "established": it.is_established, "state": it.state })).collect()
}

async fn zones(call: Call) -> JsonTextReply {
    call.caller.needs(Access::Read)?;
    let mut zones: BTreeMap<(Name, &str), bool> = BTreeMap::new();
    for agent in call.records().all::<Agent>() {
        let resource = if agent.profile.kind == AgentKind::L2 { "network" } else { "loadbalancer" };
        if let Some(zone) = agent.profile.availability_zone.clone() {
            *zones.entry((zone, resource)).or_default() |= agent.admin_state_up && call.snapshot.is_alive(agent.id);
        }
    }
    let columns = columns![call, zone: ((Name, &str), bool) {
        "name" => zone.0.0,
        "resource" => zone.0.1,
        "state" => if zone.1 { "available" } else { "unavailable" },
    }];
    let zones = Vec::from_iter(zones);
    listing::list(&call, "availability_zones", &columns, zones.iter().collect(), |((name, resource), _)| {
        format!("{name} {resource}")
    })
}
