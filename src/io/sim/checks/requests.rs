//! Requests from the gateway, whose outcome on the fake network is held to the model's.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lbaasd_core::model::{LoadBalancerId, ProtocolVersion};

use crate::io::sim::api::ReadApi;
use crate::io::sim::audit::Audit;
use crate::io::sim::cluster::api_client::ApiClient;
use crate::io::sim::cluster::nodes::AgentNode;
use crate::io::sim::model::{Kind, Model};
use crate::io::sim::request::Outcome;
use crate::io::sim::site::vip_bridge;
use crate::io::sim::situations::{Situation, reach, reach_if};

/// A load balancer's name, id and VIP.
type Subject<'a> = (&'a str, LoadBalancerId, IpAddr);

/// At rest, every outcome is exactly the model's, for the members that are sick now.
pub fn wrong_outcome(audit: &Audit, model: &Model, hosts: &[AgentNode]) -> Option<String> {
    let sick = hosts[0].host.lock().proxies.sick_members.clone();
    audit.of_kind(Kind::LoadBalancer).find_map(|(name, shown)| {
        let (id, vip) = shown.balancer()?;
        let mut found = disagreements(model, (name, id, vip), hosts, Some(&sick), |expected, found| {
            note(expected);
            expected == found
        });
        found.pop().map(|(_, how)| how)
    })
}

/// Amid faults a request may fail, and a member's health may be out of date. But no copy that the gateway
/// reaches may serve a request in a way that the model rules out.
pub fn forbidden_outcome(model: &Model, subject: Subject, hosts: &[AgentNode], client: &ApiClient) -> Option<String> {
    // An L2 agent of the first protocol does not say when it has loaded a filter.
    if model.is_filtered(subject.0) && hosts.iter().any(|node| node.protocol == ProtocolVersion::V1) {
        return None;
    }
    let found = disagreements(model, subject, hosts, None, |expected, found| match (expected, found) {
        (_, Outcome::Refused) => true,
        (Outcome::Members(allowed), Outcome::Members(found)) => found.keys().all(|it| allowed.contains_key(it)),
        _ => expected == found,
    });
    // A host whose agent is down may have been taken for dead, and the gateway may not have heard of that.
    let is_alive = |host: &str| client.agents(&format!("host={host}")).iter().any(|agent| agent["alive"] == true);
    found.into_iter().find(|(host, _)| is_alive(&hosts[*host].name)).map(|(_, how)| how)
}

/// For each host at which the gateway reaches a copy, the first request whose outcome is wrong there.
fn disagreements(
    model: &Model,
    (name, id, vip): Subject,
    hosts: &[AgentNode],
    sick: Option<&BTreeSet<IpAddr>>,
    agree: impl Fn(&Outcome, &Outcome) -> bool,
) -> Vec<(usize, String)> {
    let view = hosts[0].fabric.view();
    let holders = view.holders(view.router(&vip_bridge()), vip);
    let requests = model.requests(name, vip);
    let first_on = |host: usize| {
        requests.iter().find_map(|request| {
            let expected = model.outcome(name, request, sick);
            let found = view.0[host].outcome(id, request);
            let how = || format!("{name} on {} gives {request:?} {found:?}, not {expected:?}", hosts[host].name);
            (!agree(&expected, &found)).then(|| (host, how()))
        })
    };
    holders.into_iter().filter(|(_, owner)| *owner == id.into()).filter_map(|(host, _)| first_on(host)).collect()
}

fn note(outcome: &Outcome) {
    match outcome {
        Outcome::Refused => {}
        Outcome::Rejected => reach(Situation::RequestRejected),
        Outcome::Redirected { .. } => reach(Situation::RequestRedirected),
        Outcome::Answered { .. } => reach(Situation::RequestAnsweredByAPolicy),
        Outcome::Members(members) => {
            for hop in members.values().flatten() {
                reach_if(hop.via.is_none(), Situation::MemberReachedOnItsSubnet);
                reach_if(hop.via.is_some() && hop.destination.prefix_len() > 0, Situation::HostRouteTaken);
            }
        }
    }
}
