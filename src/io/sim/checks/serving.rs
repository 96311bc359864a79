//! `serving_status`, held to what the hosts do and to the explanation.

use lbaasd_core::model::{Id, ProtocolVersion};

use crate::io::sim::api::ReadApi;
use crate::io::sim::audit::{Audit, LBAAS, Shown};
use crate::io::sim::cluster::api_client::ApiClient;
use crate::io::sim::cluster::nodes::AgentNode;
use crate::io::sim::model::{Kind, Model};

/// For a system that is at rest, and whose members fail no client.
pub fn wrong_serving_status(client: &ApiClient, audit: &Audit, model: &Model, hosts: &[AgentNode]) -> Option<String> {
    for (name, shown) in audit.of_kind(Kind::LoadBalancer) {
        let explanation = match client.get(&format!("{LBAAS}/loadbalancers/{}/explanation", shown.id), "explanation") {
            Ok(explanation) => explanation,
            Err(error) => return Some(error.to_string()),
        };
        let status = status_of(audit, shown, hosts);
        let listeners = audit.of_kind(Kind::Listener).filter(|(_, listener)| listener.root == *name);
        let serves_some = listeners.into_iter().any(|(_, listener)| listener.text("serving_status") != "NOT_SERVING");
        if (status == "SERVING") != (explanation["serving"] == true) || (status != "NOT_SERVING") != serves_some {
            return Some(format!("{name} is {status}, against its listeners or its explanation: {explanation}"));
        }
    }
    for (name, listener) in audit.of_kind(Kind::Listener) {
        let has_policies = audit.of_kind(Kind::Policy).any(|(_, policy)| policy.parent.as_ref() == Some(name));
        let load_balancer = &audit.shown[&listener.root];
        // No rule of the workload opens the IPv6 address that an additional VIP has.
        let has_a_closed_vip = model.is_filtered(&listener.root) && load_balancer.additional_vips().next().is_some();
        let allowed: &[&str] = match (has_a_member(audit, listener, hosts), has_policies) {
            _ if !model.opens(&listener.root, name) => &["NOT_SERVING"],
            _ if model.refuses_every_client(name) => &["NOT_SERVING"],
            // The default pool then gets no clients.
            _ if model.catch_all(name).is_some() => continue,
            (true, _) if has_a_closed_vip => &["PARTIAL"],
            (true, false) => &["SERVING"],
            (true, true) => &["SERVING", "PARTIAL"],
            (false, false) => &["NOT_SERVING"],
            (false, true) => continue,
        };
        if !allowed.contains(&status_of(audit, listener, hosts)) {
            return Some(format!("{name} is {}, not one of {allowed:?}", listener.text("serving_status")));
        }
    }
    None
}

/// An agent of the first protocol counts no errors, so at best its load balancers are UNKNOWN.
fn status_of<'a>(audit: &Audit, shown: &'a Shown, hosts: &[AgentNode]) -> &'a str {
    let id = audit.shown[&shown.root].balancer().map(|(id, _)| id);
    let mut old = hosts.iter().filter(|node| node.protocol == ProtocolVersion::V1);
    match shown.text("serving_status") {
        "UNKNOWN" if old.any(|node| id.is_some_and(|id| node.host.lock().traces().contains(&id))) => "SERVING",
        status => status,
    }
}

fn has_a_member(audit: &Audit, listener: &Shown, hosts: &[AgentNode]) -> bool {
    let Some((id, vip)) = audit.shown[&listener.root].balancer() else { return false };
    hosts.iter().any(|node| {
        let host = node.host.lock();
        let mut listeners = host.service(id, vip).into_iter().flatten();
        listeners.any(|(own, spec)| Some(own) == Id::parse(&listener.id) && !host.members_behind(spec, own).is_empty())
    })
}
