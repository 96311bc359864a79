//! Keystone's API: version discovery, sign-in with a catalog, and the directory.

mod credentials;
mod directory;
mod passwords;
mod sign_in;

use axum::Json;
use axum::http::StatusCode;
pub use passwords::{SignIns, hash_password};
use serde_json::{Value, json};

use super::call::RequestContext;
use super::error::ApiError;
use super::routes::Routes;
use lbaasd_core::model::DOMAIN_ID;
use lbaasd_core::model::Id;

pub const REGION: &str = "RegionOne";
/// The one domain: its id and its name.
const DOMAIN: (&str, &str) = (DOMAIN_ID, "Default");

pub fn routes() -> Routes {
    let versions = async |request: RequestContext| {
        (StatusCode::MULTIPLE_CHOICES, Json(json!({ "versions": { "values": [version(&request)] } })))
    };
    Routes::default()
        .get("/", "List the API's versions", versions)
        .get("/v3", "Show this version", async |request: RequestContext| Json(json!({ "version": version(&request) })))
        .post("/v3/auth/tokens", "Sign in", sign_in::sign_in)
        .get("/v3/auth/tokens", "Describe a token", sign_in::describe_token)
        .delete("/v3/auth/tokens", "Revoke a token", sign_in::revoke_token)
        .merge(directory::routes().merge(credentials::routes()).under("/v3"))
}

pub fn error_body(error: &ApiError) -> Value {
    json!({ "error": { "code": error.status.as_u16(), "title": error.title(), "message": error.message } })
}

fn version(request: &RequestContext) -> Value {
    json!({
        "id": "v3.14",
        "status": "stable",
        "updated": "2020-04-07T00:00:00Z",
        "links": [{ "rel": "self", "href": format!("{}/identity/v3/", request.origin()) }],
    })
}

/// Keystone writes ids without dashes.
fn plain_id<R>(id: Id<R>) -> String {
    id.uuid().simple().to_string()
}
