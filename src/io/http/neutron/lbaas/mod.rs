//! neutron-lbaas's two APIs. They take Octavia's collections, and change which fields show, which
//! are accepted, and how a refusal is worded.

mod v1;
mod v2;

use axum::response::Response;
use axum::{Extension, Json, middleware};
use lbaasd_core::model::*;
use lbaasd_core::state::Stored;
use serde_json::{Value, json};

use super::agents::agents;
use crate::io::http::call::Call;
use crate::io::http::collection::{Collection, columns};
use crate::io::http::error::{ApiError, Cause, JsonTextReply};
use crate::io::http::listing;
use crate::io::http::routes::Routes;

pub fn routes() -> Routes {
    speaking(Dialect::NeutronV1, v1::routes(), v1::reword)
        .merge(speaking(Dialect::NeutronV2, v2::routes(), v2::reword))
        .get("/service-providers", "List providers", providers)
}

fn speaking(dialect: Dialect, routes: Routes, reword: fn(Refusal) -> Refusal) -> Routes {
    let translate = move |mut response: Response| async move {
        if let Some(error) = response.extensions_mut().get_mut::<ApiError>()
            && let Cause::Refused(refusal) = &error.cause
        {
            *error = match Refusal::clone(refusal) {
                refusal @ Refusal::OverQuota { .. } => Class::Conflict.named("OverQuota", refusal.to_string()),
                refusal @ Refusal::DuplicateMember { .. } => Class::Conflict.named("MemberExists", refusal.to_string()),
                refusal @ Refusal::BeingDeleted { .. } => Class::Conflict.named("StateInvalid", refusal.to_string()),
                other => reword(other),
            }
            .into();
        }
        response
    };
    routes.layered(|router| router.layer(middleware::map_response(translate)).layer(Extension(dialect)))
}

/// Keeps the fields that every resource has, and these. The rest still serve as filters.
fn showing<R>(mut collection: Collection<R>, names: &[&str]) -> Collection<R> {
    const COMMON: [&str; 4] = ["id", "tenant_id", "project_id", "admin_state_up"];
    for column in &mut collection.columns {
        column.shown = COMMON.contains(&column.name) || names.contains(&column.name);
    }
    collection
}

/// Refuses any field but `changeable` and, for a new resource, `fixed`.
fn accepting(
    call: &Call,
    fields: Fields,
    is_new: bool,
    changeable: &[&str],
    fixed: &[&str],
) -> Result<Fields, Refusal> {
    let mut accepted = [changeable, &["admin_state_up"]].concat();
    if is_new {
        accepted.extend(fixed);
        accepted.extend(["tenant_id", "project_id"]);
    }
    let mut fields = fields.only(&accepted)?;
    for name in ["tenant_id", "project_id"] {
        if fields.peek::<ProjectId>(name)?.is_some_and(|project| project != call.caller.project)
            && !call.caller.is_admin()
        {
            return Err(fields.invalid(name, "must be your own project, unless you are an administrator"));
        }
    }
    // Old clients send these whatever they mean.
    let defaults = [
        ("session_persistence", json!({})),
        ("http_method", json!("GET")),
        ("url_path", json!("/")),
        ("expected_codes", json!("200")),
    ];
    for (name, default) in defaults {
        fields.null_if(name, default);
    }
    Ok(fields)
}

/// Refuses a value that only Octavia's API has.
fn one_of(fields: Fields, name: &str, values: &[&str]) -> Result<Fields, Refusal> {
    match fields.peek::<String>(name)? {
        Some(value) if !values.contains(&value.as_str()) => {
            Err(fields.invalid(name, format!("must be one of {}", values.join(", "))))
        }
        _ => Ok(fields),
    }
}

const ALGORITHMS: &[&str] = &["ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP"];
const PROTOCOLS: &[&str] = &["TCP", "HTTP", "HTTPS"];
const MONITOR_TYPES: &[&str] = &["PING", "TCP", "HTTP", "HTTPS"];

fn persistence(pool: &Pool) -> Option<Value> {
    pool.options
        .persistence
        .as_ref()
        .map(|persistence| json!({ "type": persistence.kind, "cookie_name": persistence.cookie_name }))
}

/// Those of a collection that the agent in the path hosts.
fn hosted<R: Stored>(
    call: &Call,
    collection: &Collection<R>,
    of: impl Fn(&LoadBalancer) -> Vec<Id<R>>,
) -> JsonTextReply {
    let mut load_balancers: Vec<&LoadBalancer> =
        call.records().by_key(Key::Agent(Some(agents().find(call)?.id))).collect();
    load_balancers.sort_by_key(|load_balancer| load_balancer.common.created_at);
    let all = load_balancers.into_iter().flat_map(of).filter_map(|id| call.records().get(id));
    let own = all.filter(|record| (collection.readable)(call, record).is_ok()).collect();
    listing::list(call, collection.plural, &collection.columns, own, |record| record.id().to_string())
}

fn hosting_agent(call: &Call, id: LoadBalancerId) -> JsonTextReply {
    call.caller.needs(Access::Administer)?;
    let agent = call.snapshot.active_agent(call.records().require(id)?).and_then(|agent| call.records().get(agent));
    Ok(agents().wrapped(call, agent.ok_or_else(|| Refusal::not_found::<Agent>(format!("of the load balancer {id}")))?))
}

async fn providers(call: Call) -> JsonTextReply {
    call.caller.needs(Access::Read)?;
    let all: Vec<_> = ["LOADBALANCER", "LOADBALANCERV2"]
        .into_iter()
        .flat_map(|service| Provider::ALL.map(|provider| (service, provider)))
        .collect();
    let columns = columns![call, offer: (&'static str, Provider) {
        "service_type" => offer.0,
        "name" => offer.1,
        "default" => offer.1 == Provider::default(),
    }];
    listing::list(&call, "service_providers", &columns, all.iter().collect(), |(service, provider)| {
        format!("{service} {provider}")
    })
}
