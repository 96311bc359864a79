//! Neutron's view of the quotas that Octavia's API also shows.

use axum::Json;
use axum::http::StatusCode;
use lbaasd_core::model::*;
use lbaasd_core::plugin::Action;
use serde_json::{Value, json};

use crate::io::http::call::Call;
use crate::io::http::error::{ApiError, WriteReply};
use crate::io::http::octavia::{default_quota, list_quotas, project_in_path, project_quota, reset_quota};
use crate::io::http::routes::Routes;

pub fn routes() -> Routes {
    let reset = |call| reset_quota(call, StatusCode::NO_CONTENT);
    // The old client asks this to learn its own project's id.
    let own = async |call: Call| Json(json!({ "tenant": { "tenant_id": call.caller.project } }));
    Routes::default()
        .get("/quotas", "List the projects' own quotas", list_quotas)
        .get("/quotas/tenant", "Show the caller's project", own)
        .get("/quotas/{project}", "Show a project's quota", async |call: Call| view(&call))
        .put("/quotas/{project}", "Change a project's quota", update)
        .delete("/quotas/{project}", "Return to the default quota", reset)
        .get("/quotas/{project}/default", "Show the default quota", default_quota)
}

async fn update(mut call: Call) -> WriteReply {
    let mut fields = call.request.fields_under("quota")?;
    if fields.mentions("vip") && fields.mentions(Limited::Listener.as_str()) {
        return Err(fields.invalid("vip", "is the same quota as 'listener': give one of them").into());
    }
    fields.rename("vip", Limited::Listener.as_str());
    let action = Action::UpdateQuota(project_in_path(&call)?, call.parse(&fields));
    call.execute(action, |call, _| view(call)).await
}

fn view(call: &Call) -> Result<Json<Value>, ApiError> {
    let Json(mut answer) = project_quota(call)?;
    answer["quota"]["vip"] = answer["quota"][Limited::Listener.as_str()].clone();
    Ok(Json(answer))
}
