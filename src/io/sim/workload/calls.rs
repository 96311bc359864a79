//! A call, and the command that does the same as its HTTP request.

use std::sync::Arc;

use lbaasd_core::api::{self, Request};
use lbaasd_core::model::Id;
use lbaasd_core::plugin::Action;
use serde_json::{Value, json};

use crate::io::sim::audit::LBAAS;
use crate::io::sim::model::{Edit, Entry, Kind, object};

/// One write: as HTTP, as a command, and as what the model makes of it.
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub method: &'static str,
    pub path: String,
    pub body: Value,
    /// Without one, it can only go over HTTP.
    pub action: Option<Action>,
    pub by_tenant: bool,
    /// With one `Idempotency-Key`, as by a client that has lost the first answer.
    pub is_sent_twice: bool,
    pub edits: Vec<Edit>,
    /// The load balancer that it works on.
    pub subject: Option<String>,
    /// It gives that load balancer leave to stop answering on some port.
    pub may_stop_traffic: bool,
}

pub fn purge(orphan: &Value) -> Call {
    let id = orphan["id"].as_str().unwrap_or_default();
    Call {
        method: "DELETE",
        path: format!("{LBAAS}/orphans/{id}"),
        body: Value::Null,
        action: Some(Action::PurgeOrphan(parse(id))),
        edits: vec![Edit::MayFail(404)],
        subject: orphan["loadbalancer_id"].as_str().map(String::from),
        may_stop_traffic: true,
        ..Call::default()
    }
}

pub fn post(kind: Kind, parent_id: &str, body: Value, edits: Vec<Edit>, subject: Option<String>) -> Call {
    let action = create_action(kind, parent_id, &body);
    let body = if kind == Kind::Catalog(Entry::Secret) { body } else { json!({ kind.singular(): body }) };
    Call { method: "POST", path: kind.path(parent_id), body, action, edits, subject, ..Call::default() }
}

fn create_action(kind: Kind, parent_id: &str, body: &Value) -> Option<Action> {
    Some(match kind {
        Kind::LoadBalancer => Action::CreateLoadBalancer(request(body)),
        Kind::Listener => Action::CreateListener(request(body)),
        Kind::Pool => Action::CreatePool(request(body)),
        Kind::Member => Action::CreateMember(parse(parent_id), request(body)),
        Kind::Monitor => Action::CreateMonitor(request(body)),
        Kind::Policy => Action::CreatePolicy(request(body)),
        Kind::Rule => Action::CreateRule(parse(parent_id), request(body)),
        Kind::Catalog(_) => return None,
    })
}

pub fn update_action(kind: Kind, id: &str, body: &Value) -> Option<Action> {
    Some(match kind {
        Kind::LoadBalancer => Action::UpdateLoadBalancer(parse(id), request(body)),
        Kind::Listener => Action::UpdateListener(parse(id), request(body)),
        Kind::Pool => Action::UpdatePool(parse(id), request(body)),
        Kind::Member => Action::UpdateMember(parse(id), request(body)),
        Kind::Monitor => Action::UpdateMonitor(parse(id), request(body)),
        Kind::Policy => Action::UpdatePolicy(parse(id), request(body)),
        Kind::Rule => Action::UpdateRule(parse(id), request(body)),
        Kind::Catalog(_) => return None,
    })
}

pub fn delete_action(kind: Kind, id: &str, cascade: bool) -> Option<Action> {
    Some(match kind {
        Kind::LoadBalancer => Action::DeleteLoadBalancer { id: parse(id), cascade },
        Kind::Listener => Action::DeleteListener(parse(id)),
        Kind::Pool => Action::DeletePool(parse(id)),
        Kind::Member => Action::DeleteMember(parse(id)),
        Kind::Monitor => Action::DeleteMonitor(parse(id)),
        Kind::Policy => Action::DeletePolicy(parse(id)),
        Kind::Rule => Action::DeleteRule(parse(id)),
        Kind::Catalog(_) => return None,
    })
}

pub fn request<T: Request>(body: &Value) -> Arc<T> {
    api::parse(&object(body.clone()).into())
}

pub fn parse<R>(id: &str) -> Id<R> {
    Id::new(id.parse().unwrap_or_default())
}
