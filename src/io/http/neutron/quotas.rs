//! Neutron's view of the quotas that Octavia's API also shows.

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::core::model::*;
use crate::core::plugin::Action;
use crate::io::http::Api;
use crate::io::http::call::Call;
use crate::io::http::error::ApiError;
use crate::io::http::octavia::{default_quota, list_quotas, project_in_path, reset_quota, show_quota};

pub fn routes() -> Router<Api> {
    let reset = async |call| reset_quota(call).await.map(|_| StatusCode::NO_CONTENT);
    // The old client asks this to learn its own project's id.
    let own = async |call: Call| Json(json!({ "tenant": { "tenant_id": call.caller.project } }));
    Router::new()
        .route("/quotas", get(list_quotas))
        .route("/quotas/tenant", get(own))
        .route("/quotas/{project}", get(show).put(update).delete(reset))
        .route("/quotas/{project}/default", get(default_quota))
}

async fn update(mut call: Call) -> Result<Json<Value>, ApiError> {
    let mut fields = call.visit.wrapped("quota")?;
    if fields.mentions("vip") && fields.mentions(Limited::Listener.as_str()) {
        return Err(fields.invalid("vip", "is the same quota as 'listener': give one of them").into());
    }
    fields.rename("vip", Limited::Listener.as_str());
    call.execute(Action::UpdateQuota(project_in_path(&call)?, fields)).await?;
    show(call).await
}

async fn show(call: Call) -> Result<Json<Value>, ApiError> {
    let Json(mut answer) = show_quota(call).await?;
    answer["quota"]["vip"] = answer["quota"][Limited::Listener.as_str()].clone();
    Ok(Json(answer))
}
