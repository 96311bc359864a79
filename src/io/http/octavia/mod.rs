//! Octavia's API, version 2.

mod administration;
mod amphorae;
mod diagnosis;
mod l7;
mod offers;
mod resources;
mod status;
mod trees;

use std::sync::{Arc, LazyLock};

pub use administration::{default_quota, list_quotas, project_in_path, project_quota, reset_quota};
use axum::Json;
pub use l7::{policies, rules};
pub use resources::{children, listeners, load_balancers, members, monitors, pools};
use serde_json::{Value, json};
pub use status::{load_balancer_statistics, tree};

use super::call::RequestContext;
use super::error::{ApiError, Cause};
use super::routes::{Routes, wrapped};
use lbaasd_core::api::either;

/// Clients turn features on by the newest version.
const NEWEST_MINOR_VERSION: u32 = 29;

pub fn routes() -> Routes {
    let lbaas = [
        l7::routes(),
        diagnosis::routes(),
        status::routes(),
        trees::routes(),
        offers::routes(),
        administration::routes(),
    ]
    .into_iter()
    .fold(resources::routes(), Routes::merge);
    // Inside OpenStack the catalog's network service is Neutron, so `lbaasd drain` finds the agents here.
    let agents = super::neutron::agents::agents().routes("/octavia/agents");
    let version = amphorae::routes().merge(agents).merge(lbaas.under("/lbaas"));
    let [refused, misrouted] = ["faultstring", "description"].map(|name| wrapped(name, json!({ "type": "string" })));
    let described = version.clone();
    let refusal = either(refused, misrouted);
    let document =
        Arc::new(LazyLock::new(move || described.document("lbaasd's load balancer API", "/load-balancer/v2", refusal)));
    Routes::default()
        .get("/", "List the API's versions", versions)
        // With or without `.json`, as any path.
        .get("/openapi", "Show this document", async move |()| Json(Value::clone(&document)))
        .merge(version.clone().under("/v2"))
        .merge(version.under("/v2.0"))
}

pub fn error_body(error: &ApiError) -> Value {
    match error.cause {
        Cause::Routing => {
            json!({ "code": error.status.as_u16(), "title": error.title(), "description": error.message })
        }
        _ => {
            let side = if error.status.is_server_error() { "Server" } else { "Client" };
            json!({ "faultcode": side, "faultstring": error.message, "debuginfo": null })
        }
    }
}

async fn versions(request: RequestContext) -> Json<Value> {
    let version = |minor| {
        json!({
            "id": format!("v2.{minor}"),
            "status": if minor == NEWEST_MINOR_VERSION { "CURRENT" } else { "SUPPORTED" },
            "updated": "2026-12-25T00:00:00Z",
            "links": [{ "rel": "self", "href": format!("{}/load-balancer/v2", request.origin()) }],
        })
    };
    Json(json!({ "versions": (0..=NEWEST_MINOR_VERSION).map(version).collect::<Vec<_>>() }))
}
