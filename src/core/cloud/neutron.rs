//! From what Neutron shows and what a claim wants, to the requests that close the gap.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use serde_json::{Value, json};

use super::PortRequest;
use super::PortViews;
use crate::model::*;
use crate::state::Records;

const OWNER: &str = "Octavia";

/// Followed by an intent's number, it is the description of every port that lbaasd made, and may delete.
const MARK: &str = "Made by lbaasd for request ";

/// The `device_id` of its ports, and the name of its group.
pub fn label(id: LoadBalancerId) -> String {
    format!("lb-{id}")
}

pub fn is_ours_or_free(port: &Value, id: LoadBalancerId) -> bool {
    ["", &label(id)].contains(&port["device_id"].as_str().unwrap_or_default())
}

/// The body that has Neutron make a port.
pub fn new_port(port_request: &PortRequest) -> Value {
    let fixed_ip = |(subnet, address): &(SubnetId, Option<_>)| match *address {
        Some(ip_address) => json!(FixedIp { subnet_id: *subnet, ip_address }),
        None => json!({ "subnet_id": subnet }),
    };
    json!({
        "name": port_request.name,
        "description": format!("{MARK}{}", port_request.intent),
        "project_id": port_request.project,
        "network_id": port_request.network,
        "fixed_ips": port_request.addresses.iter().map(fixed_ip).collect::<Vec<_>>(),
        "device_id": label(port_request.load_balancer),
        "device_owner": OWNER,
    })
}

pub struct RuleChanges<'a> {
    /// The bodies of new rules. They come first, so that a port that is open before and after is never closed.
    pub missing: Vec<Value>,
    pub unwanted: Vec<&'a Value>,
}

/// For a load balancer's own security group.
pub fn rule_changes<'a>(group: &'a Value, wanted: &BTreeSet<NeutronRule>) -> RuleChanges<'a> {
    let mut missing = wanted.clone();
    let mut unwanted = Vec::new();
    let rules = group["security_group_rules"].as_array().into_iter().flatten();
    for rule in rules.filter(|rule| rule["direction"] == "ingress") {
        match serde_json::from_value::<NeutronRule>(rule.clone()) {
            Ok(opening) if rule["remote_group_id"].is_null() && wanted.contains(&opening) => {
                missing.remove(&opening);
            }
            _ => unwanted.push(rule),
        }
    }
    let body = |opening: NeutronRule| {
        let mut rule = json!(opening);
        rule["security_group_id"] = group["id"].clone();
        rule["direction"] = "ingress".into();
        rule
    };
    RuleChanges { missing: missing.into_iter().map(body).collect(), unwanted }
}

/// The addresses that these ports have.
pub fn addresses_of<'a>(ports: impl Iterator<Item = &'a Value>) -> BTreeSet<String> {
    ports.flat_map(|port| gist(&port["fixed_ips"])).collect()
}

/// The fields of a wanted port that have to change, if any do.
///
/// Only the addresses in `held` become address pairs. One that the load balancer has lost may be another tenant's by now.
/// Each change is one update of the port, in this order.
pub fn port_changes(
    port: &Value,
    claim: &Claim,
    settings: &PortSettings,
    own_group: SecurityGroupId,
    held: &BTreeSet<String>,
) -> Vec<Value> {
    let mut wanted = binding_fields(port, claim.load_balancer, settings);
    if takes_security_groups(port) {
        wanted["security_groups"] = json!(settings.groups.iter().chain([&own_group]).collect::<Vec<_>>());
        let pairs = settings.address_pairs.iter().filter(|address| held.contains(&address.to_string()));
        wanted["allowed_address_pairs"] = pairs.map(|address| json!({ "ip_address": address })).collect();
    }
    if let Some(fields) = wanted.as_object_mut() {
        fields.retain(|name, value| gist(value) != gist(&port[name]));
    }
    if wanted != json!({}) {
        return vec![wanted];
    }
    match port["id"].as_str().and_then(PortId::parse).and_then(|id| claim.problems.get(&id)) {
        // Any update has Neutron try the binding again.
        Some(PortProblem::BindingFailed) => vec![json!({ "binding:host_id": settings.host })],
        // Neutron can miss OVN's report that a port is up. Only this has it reported again.
        Some(PortProblem::Down) if port["status"] != "ACTIVE" && !planted!(DownPortIsLeftAlone) => {
            [false, true].map(|is_up| json!({ "admin_state_up": is_up })).into()
        }
        _ => Vec::new(),
    }
}

fn binding_fields(port: &Value, load_balancer: LoadBalancerId, settings: &PortSettings) -> Value {
    let mut fields = json!({
        // OVN's routers would send a pair's VIP to the MAC of that address's own port, which no host has.
        "admin_state_up": settings.host.is_some() || planted!(UnboundPortIsEnabled),
        "device_id": label(load_balancer),
        "device_owner": OWNER,
    });
    // With OVN, the unbound port of a pair's VIP may name the host of the active copy.
    if settings.host.is_some() || port["binding:vif_type"] != "unbound" {
        fields["binding:host_id"] = json!(settings.host.as_deref().unwrap_or_default());
    }
    fields
}

/// Whether somebody has changed a wanted port's binding, state or owner.
pub fn has_drifted(port: &Value, load_balancer: LoadBalancerId, settings: &PortSettings) -> bool {
    let wanted = binding_fields(port, load_balancer, settings);
    wanted.as_object().into_iter().flatten().any(|(name, value)| gist(value) != gist(&port[name]))
}

/// What keeps a wanted port from carrying traffic for these addresses.
pub fn problem_of(
    port: Option<&Value>,
    load_balancer: LoadBalancerId,
    settings: &PortSettings,
    addresses: &[IpAddr],
) -> Option<PortProblem> {
    let Some(port) = port else { return Some(PortProblem::Deleted) };
    if !is_ours_or_free(port, load_balancer) {
        return Some(PortProblem::Taken);
    }
    let held: BTreeSet<IpAddr> = gist(&port["fixed_ips"]).iter().filter_map(|text| text.parse().ok()).collect();
    if !addresses.iter().all(|address| held.contains(address)) {
        return Some(PortProblem::AddressRemoved);
    }
    let is_on_its_host = port["binding:host_id"] == json!(settings.host.as_ref()?);
    if is_on_its_host && port["binding:vif_type"] == "binding_failed" {
        return Some(PortProblem::BindingFailed);
    }
    (!is_on_its_host || port["status"] != "ACTIVE").then_some(PortProblem::Down)
}

/// The VIPs' port, if it has lost an address, and the update that gives that back. A new port could not have the
/// addresses that the old one keeps, nor its floating IP.
pub fn vips_to_restore(records: &Records, id: LoadBalancerId) -> Option<(PortId, Value)> {
    let (vips, claim) = (&records.get(id)?.vips, records.get(Claim::id_for(id))?);
    let port = claim.ports_to_replace().find(|port| vips.iter().any(|vip| vip.port == *port))?;
    let fixed_ips =
        Vec::from_iter(vips.iter().map(|vip| json!({ "subnet_id": vip.subnet, "ip_address": vip.address })));
    (claim.problems.get(&port) == Some(&PortProblem::AddressRemoved)).then(|| (port, json!({ "fixed_ips": fixed_ips })))
}

/// How long a new security rule takes to be in force on these ports, which Neutron does not report. Its Open vSwitch
/// agent looks for changes every 2 s. OVN is told at once.
pub fn time_for_new_rules(ports: &PortViews) -> Duration {
    let waits = |port: &Value| {
        let drivers = port["binding:vif_details"]["bound_drivers"].as_object();
        port["status"] == "ACTIVE" && drivers.is_some_and(|drivers| drivers.values().any(|it| it == "openvswitch"))
    };
    if ports.values().any(waits) { Duration::from_secs(3) } else { Duration::ZERO }
}

/// What is to become of a port that leads to a claim, but that the claim does not want.
pub enum Disposal<'a> {
    /// The caller brought it, with these security groups.
    GiveBack(&'a [SecurityGroupId]),
    Delete,
    /// It is somebody else's, and has to leave the groups that are about to be deleted. These are its others.
    KeepOnlyGroups(Vec<String>),
    Leave,
}

pub fn disposal<'a>(claim: &'a Claim, id: PortId, port: &Value, groups_to_delete: &[&str]) -> Disposal<'a> {
    let is_ours = is_ours_or_free(port, claim.load_balancer);
    let intent = port["description"].as_str().and_then(|text| text.strip_prefix(MARK)?.parse().ok());
    // Anybody can write the mark and the label on a port of their own.
    let is_made = is_ours && port["project_id"] == json!(claim.project_id);
    let (to_delete, others): (Vec<_>, Vec<_>) =
        gist(&port["security_groups"]).into_iter().partition(|group| groups_to_delete.contains(&group.as_str()));
    match claim.brought.get(&id) {
        Some(groups) if is_ours => Disposal::GiveBack(groups),
        None if is_made && intent.is_some_and(|intent| claim.disowns(id, intent)) => Disposal::Delete,
        _ if to_delete.is_empty() => Disposal::Leave,
        _ => Disposal::KeepOnlyGroups(others),
    }
}

/// The fields that give a port back to the caller who brought it.
pub fn given_back(port: &Value, groups: &[SecurityGroupId]) -> Value {
    let mut fields = json!({ "device_id": "", "device_owner": "", "binding:host_id": "", "admin_state_up": true });
    if takes_security_groups(port) {
        fields["security_groups"] = json!(groups);
    }
    fields
}

pub fn is_bound(port: &Value) -> bool {
    !gist(&port["binding:host_id"]).is_empty()
}

/// Where the network is not filtered, Neutron refuses groups and address pairs.
fn takes_security_groups(port: &Value) -> bool {
    port["port_security_enabled"] != false
}

/// A port's field without what does not matter: the order of a list, a pair's MAC, and null for empty.
fn gist(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(gist).collect(),
        Value::Object(_) => gist(&value["ip_address"]),
        Value::Bool(is_set) => [is_set.to_string()].into(),
        other => other.as_str().filter(|text| !text.is_empty()).map(String::from).into_iter().collect(),
    }
}
