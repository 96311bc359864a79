//! What must come true once the faults stop.

use std::collections::BTreeSet;

use lbaasd_core::model::{Drain, Id, Leftover, Record};
use lbaasd_core::protocol::{LinkName, Owner};
use serde_json::Value;

use super::service;
use crate::io::sim::audit::{Audit, Shown};
use crate::io::sim::cluster::nodes::AgentNode;
use crate::io::sim::fakes::disk::Backup;
use crate::io::sim::model::{Kind, Model};
use crate::io::sim::site::{FIXED_SECRET, vip_bridge};
use crate::io::sim::situations::{Situation, reach_if};

/// The first thing that has not come to rest, in words.
pub fn unsettled(audit: &Audit, model: &Model, hosts: &[AgentNode], stored: &Backup) -> Option<String> {
    if let Some((name, shown)) = audit.shown.iter().find(|(_, shown)| shown.status() != "ACTIVE") {
        return Some(format!("{name} is {}. {}", shown.status(), shown.text("status_reason")));
    }
    if let Some([_, _, leftover]) =
        stored.iter().find(|[kind, ..]| [Leftover::KIND.0, Drain::KIND.0].contains(&kind.as_str()))
    {
        return Some(format!("something is still on its way out: {leftover}"));
    }
    let mut unclaimed: Vec<_> = hosts.iter().flat_map(|node| node.host.lock().traces()).collect();
    for (name, shown) in audit.of_kind(Kind::LoadBalancer) {
        let (id, vip) = shown.balancer()?;
        let expected = service::expected(model, name);
        for vip in shown.additional_vips().chain([vip]) {
            let served = service::served(hosts, id, vip);
            if served != vec![expected.clone(); model.copies(name)] {
                return Some(format!("{name} should serve {expected:?} on {vip}, and serves {served:?}"));
            }
            let view = hosts[0].fabric.view();
            let reached = view.holders(view.router(&vip_bridge()), vip);
            if !reached.iter().map(|(_, owner)| *owner).eq([id.into()]) {
                return Some(format!("the gateway's packets for {name} at {vip} go to {reached:?}"));
            }
        }
        let zone = &model.terms(name, "availability_zone")["compute_zone"];
        if let Some(node) =
            hosts.iter().find(|node| node.host.lock().traces().contains(&id) && !zone.is_null() && zone != node.zone)
        {
            return Some(format!("{name} is on {}, outside the zone {zone}", node.name));
        }
        if hosts.iter().filter(|node| node.host.lock().kernel.inspect(id).namespace).count() < model.copies(name) {
            return Some(format!("{name} lacks a namespace"));
        }
        for _ in 0..model.copies(name) {
            unclaimed.iter().position(|held| *held == id).map(|position| unclaimed.remove(position));
        }
    }
    for id in &audit.of_v1 {
        unclaimed.iter().position(|held| held == id).map(|position| unclaimed.remove(position));
    }
    let extra = unclaimed.first().map(|id| format!("a host holds {id} without being asked to"));
    extra
        .or_else(|| unsettled_ports(audit, model, hosts))
        .or_else(|| {
            hosts
                .iter()
                .find(|node| !node.host.lock().kernel.fence.is_empty())
                .map(|node| format!("{} has a fence", node.name))
        })
        .or_else(|| audit.shown.values().find_map(|shown| wrong_health(audit, shown, hosts)))
}

fn unsettled_ports(audit: &Audit, model: &Model, hosts: &[AgentNode]) -> Option<String> {
    // The VIP port of a pair only keeps the address, and is bound nowhere. That stays so when it turns into a single.
    let only_keeps_the_vip = |port: &serde_json::Value| {
        let holder = audit.of_kind(Kind::LoadBalancer).find(|(_, it)| it.view["vip_port_id"] == port["id"]);
        let has_own_port = |id: &str| audit.ports.iter().any(|it| it["name"] == format!("octavia-lb-vrrp-{id}"));
        holder.is_some_and(|(name, it)| model.copies(name) > 1 || has_own_port(it.text("id")))
    };
    let held =
        audit.ports.iter().filter(|port| port["device_id"].as_str().is_some_and(|device| device.starts_with("lb-")));
    let bound = held.filter(|port| !only_keeps_the_vip(port));
    if let Some(port) = bound.clone().find(|port| port["status"] != "ACTIVE") {
        return Some(format!("a port is down: {port}"));
    }
    let ports: BTreeSet<LinkName> =
        bound.filter_map(|port| Id::parse(port["id"].as_str()?)).map(LinkName::of_port).collect();
    let links = hosts.iter().flat_map(|node| node.host.lock().kernel.host_links.clone());
    let links = links.filter(|(_, link)| !link.fitted.is_some_and(|fitted| matches!(fitted.0, Owner::Router(_))));
    let links: BTreeSet<LinkName> =
        links.map(|(name, _)| name).filter(|name| !name.is_bridge() && !name.is_exit()).collect();
    let far_members = audit.of_kind(Kind::Member).filter(|(_, member)| is_far(audit, member));
    let with_far_port: BTreeSet<_> = far_members.map(|(_, member)| &member.root).collect();
    let needed: usize = audit
        .of_kind(Kind::LoadBalancer)
        .map(|(name, _)| name)
        .chain(with_far_port)
        .map(|name| model.copies(name))
        .sum();
    let of_v1 = |port: &&Value| audit.of_v1.iter().any(|id| port["device_id"] == format!("lb-{id}"));
    let needed = needed + audit.ports.iter().filter(of_v1).count();
    (ports != links || ports.len() != needed)
        .then(|| format!("{needed} ports are needed; the API has {ports:?}, and hosts {links:?}"))
}

fn is_far(audit: &Audit, member: &Shown) -> bool {
    !["", audit.shown[&member.root].text("vip_subnet_id")].contains(&member.text("subnet_id"))
}

fn wrong_health(audit: &Audit, shown: &Shown, hosts: &[AgentNode]) -> Option<String> {
    let status = shown.text("operating_status");
    let expected = expected_health(audit, shown, hosts);
    reach_if(shown.kind == Kind::Member && status == "ERROR", Situation::MemberShownDown);
    if status != expected {
        return Some(format!("{} shows as {status}, not {expected}", shown.text("name")));
    }
    // What the agent finds down, it must also leave out.
    let (id, vip) = audit.shown[&shown.root].balancer()?;
    let member = Id::parse(&shown.id).filter(|_| shown.kind == Kind::Member)?;
    let is_wrong = |node: &AgentNode| {
        node.host.lock().service(id, vip).into_iter().flatten().any(|(listener, spec)| {
            let mut pools = spec.listeners[&listener].pools().filter_map(|pool| spec.pools.get(&pool));
            pools.any(|pool| {
                !pool.agent_checks().is_empty()
                    && pool.members.contains_key(&member)
                    && spec.down.contains(&member) != (status == "ERROR")
            })
        })
    };
    hosts.iter().any(is_wrong).then(|| format!("{} is {status}, and its host acts otherwise", shown.text("name")))
}

fn expected_health(audit: &Audit, shown: &Shown, hosts: &[AgentNode]) -> &'static str {
    let is_enabled = |shown: &Shown| shown.view["admin_state_up"] == true;
    let parent = shown.parent.as_ref().map_or(shown, |parent| &audit.shown[parent]);
    let children = |of: &Shown, kind| {
        let name = audit.name_of(&of.id);
        audit.of_kind(kind).map(|(_, child)| child).filter(move |child| child.parent.as_ref() == name)
    };
    let health = |kind| {
        children(shown, kind).filter(|child| is_enabled(child)).map(|child| expected_health(audit, child, hosts))
    };
    let is_used = |pool: &Shown| {
        let leads_there = |policy: &Shown| {
            policy.target_pools().any(|id| id == pool.id)
                && is_enabled(policy)
                && children(policy, Kind::Rule).any(is_enabled)
        };
        let mut listeners = audit.of_kind(Kind::Listener).filter(|(_, listener)| is_enabled(listener));
        listeners.any(|(_, listener)| {
            listener.text("default_pool_id") == pool.id || children(listener, Kind::Policy).any(leads_there)
        })
    };
    let checked_at = || shown.view["monitor_address"].as_str().unwrap_or(shown.text("address"));
    let is_sick = || checked_at().parse().is_ok_and(|address| hosts[0].host.lock().proxies.is_sick(address));
    let is_checked = || children(parent, Kind::Monitor).any(is_enabled);
    match shown.kind {
        _ if !is_enabled(shown) || !is_enabled(&audit.shown[&shown.root]) => "OFFLINE",
        Kind::Member if !is_enabled(parent) || !is_used(parent) => "OFFLINE",
        Kind::Member if is_checked() && is_sick() => "ERROR",
        Kind::Member if shown.view["weight"] == 0 => "DRAINING",
        Kind::Member if !is_checked() => "NO_MONITOR",
        Kind::Pool if !is_used(shown) => "OFFLINE",
        Kind::Pool if health(Kind::Member).any(|status| status == "ERROR") => {
            if health(Kind::Member).all(|status| status == "ERROR") { "ERROR" } else { "DEGRADED" }
        }
        Kind::LoadBalancer => ["ERROR", "DEGRADED"]
            .into_iter()
            .find(|bad| health(Kind::Pool).any(|status| status == *bad))
            .unwrap_or("ONLINE"),
        _ => "ONLINE",
    }
}

/// What is still there after everything was deleted.
pub fn leak(hosts: &[AgentNode], stored: &Backup) -> Option<String> {
    // A receipt outlasts what it was for, by a day.
    const FIXTURES: [&str; 12] = [
        "epoch",
        "agent",
        "host_key",
        "quota",
        "default_quotas",
        "network",
        "subnet",
        "project",
        "user",
        "role",
        "role_assignment",
        "receipt",
    ];
    let default_groups: Vec<_> =
        stored.iter().filter(|[kind, _, json]| kind == "security_group" && json.contains(r#""default""#)).collect();
    let is_fixed = |json: &str| {
        json.contains(FIXED_SECRET)
            || default_groups.iter().any(|[_, id, _]| json.contains(id) && !json.contains("fixed_ips"))
    };
    let record = stored
        .iter()
        .find(|[kind, _, json]| !FIXTURES.contains(&kind.as_str()) && !is_fixed(json))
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
