//! What must come true once the faults stop.

use std::collections::BTreeSet;

use super::service;
use crate::core::model::{Id, Leftover, Record};
use crate::core::protocol::LinkName;
use crate::io::sim::audit::{Audit, Shown};
use crate::io::sim::disk::Backup;
use crate::io::sim::model::{Kind, Model};
use crate::io::sim::nodes::AgentNode;
use crate::io::sim::situations::{Situation, reach_if};

/// The first thing that has not come to rest, in words.
pub fn unsettled(audit: &Audit, model: &Model, hosts: &[AgentNode], stored: &Backup) -> Option<String> {
    if let Some((name, shown)) = audit.shown.iter().find(|(_, shown)| shown.status() != "ACTIVE") {
        return Some(format!("{name} is {}. {}", shown.status(), shown.text("status_reason")));
    }
    if let Some([_, _, leftover]) = stored.iter().find(|[kind, ..]| kind == Leftover::KIND.0) {
        return Some(format!("a leftover remains: {leftover}"));
    }
    let mut unclaimed: Vec<_> = hosts.iter().flat_map(|node| node.host.lock().traces()).collect();
    for (name, shown) in audit.of_kind(Kind::LoadBalancer) {
        let (id, vip) = shown.balancer()?;
        let (expected, served) = (service::expected(model, name), service::served(hosts, id, vip));
        if served != [expected.clone()] {
            return Some(format!("{name} should serve {expected:?}, and serves {served:?}"));
        }
        if !hosts.iter().any(|node| node.host.lock().kernel.inspect(id).namespace) {
            return Some(format!("{name} has no namespace"));
        }
        unclaimed.iter().position(|held| *held == id).map(|position| unclaimed.remove(position));
    }
    let extra = unclaimed.first().map(|id| format!("a host holds {id} without being asked to"));
    extra
        .or_else(|| unsettled_ports(audit, hosts))
        .or_else(|| audit.shown.values().find_map(|shown| wrong_health(audit, shown, hosts)))
}

fn unsettled_ports(audit: &Audit, hosts: &[AgentNode]) -> Option<String> {
    if let Some(port) = audit.ports.iter().find(|port| port["status"] != "ACTIVE") {
        return Some(format!("a port is down: {port}"));
    }
    let ports: BTreeSet<LinkName> =
        audit.ports.iter().filter_map(|port| Id::parse(port["id"].as_str()?)).map(LinkName::of_port).collect();
    let links = hosts.iter().flat_map(|node| node.host.lock().kernel.host_links.keys().cloned().collect::<Vec<_>>());
    let links: BTreeSet<LinkName> = links.filter(|name| !name.is_bridge()).collect();
    let far_members = audit.of_kind(Kind::Member).filter(|(_, member)| is_far(audit, member));
    let needed = audit.of_kind(Kind::LoadBalancer).count()
        + far_members.map(|(_, member)| &member.root).collect::<BTreeSet<_>>().len();
    (ports != links || ports.len() != needed)
        .then(|| format!("{needed} ports are needed; the API has {ports:?}, and hosts {links:?}"))
}

fn is_far(audit: &Audit, member: &Shown) -> bool {
    !["", audit.shown[&member.root].text("vip_subnet_id")].contains(&member.text("subnet_id"))
}

/// ERROR is for members that are checked and sick, and for nothing else but what they are in.
fn wrong_health(audit: &Audit, shown: &Shown, hosts: &[AgentNode]) -> Option<String> {
    let status = shown.text("operating_status");
    let is_sick = || {
        shown.text("address").parse().is_ok_and(|address| hosts[0].host.lock().proxies.sick_members.contains(&address))
    };
    let has_sick_member = || {
        audit
            .of_kind(Kind::Member)
            .any(|(_, member)| member.root == shown.root && member.text("operating_status") == "ERROR")
    };
    let right = match (shown.kind, status) {
        (Kind::Member, "ERROR") => is_sick(),
        (Kind::Member, "ONLINE") => !is_sick(),
        (_, "ERROR" | "DEGRADED") => has_sick_member(),
        _ => true,
    };
    reach_if(right && shown.kind == Kind::Member && status == "ERROR", Situation::MemberShownDown);
    (!right).then(|| format!("{} shows as {status}", shown.text("name")))
}

/// What is still there after everything was deleted.
pub fn leak(hosts: &[AgentNode], stored: &Backup) -> Option<String> {
    const FIXTURES: [&str; 9] =
        ["epoch", "agent", "quota", "network", "subnet", "project", "user", "role", "role_assignment"];
    let record = stored
        .iter()
        .find(|[kind, ..]| !FIXTURES.contains(&kind.as_str()))
        .map(|[kind, _, json]| format!("the store has {kind} {json}"));
    let on_host = |node: &AgentNode| {
        let host = node.host.lock();
        // Only the gateway's bridge, which has the host's address, stays.
        let link =
            host.kernel.host_links.iter().find(|(_, link)| link.addresses.is_empty()).map(|(name, _)| name.to_string());
        link.or(host.traces().first().map(ToString::to_string)).map(|what| format!("{} has {what}", node.name))
    };
    record.or_else(|| hosts.iter().find_map(on_host))
}
