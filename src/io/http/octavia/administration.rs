//! Quotas, and the orphans that wait for an administrator.

use axum::Json;
use axum::http::StatusCode;
use lbaasd_core::api::{QuotaChanges, schema_of};
use lbaasd_core::model::*;
use lbaasd_core::plugin::Action;
use serde_json::{Value, json};

use crate::io::http::call::{Call, time_text};
use crate::io::http::collection::{Collection, columns};
use crate::io::http::error::{Reply, WriteReply};
use crate::io::http::routes::{Routes, wrapped};

pub fn routes() -> Routes {
    Routes::default()
        .get("/quotas", "List the projects' own quotas", list_quotas)
        .get("/quotas/defaults", "Show the default quota", default_quota)
        .get("/quotas/{project}", "Show a project's quota", async |call: Call| project_quota(&call))
        .put("/quotas/{project}", "Change a project's quota", update_quota)
        .taking("quota", schema_of::<QuotaChanges>)
        .answering(|| wrapped("quota", json!({ "type": "object" })))
        .delete("/quotas/{project}", "Return to the default quota", |call| reset_quota(call, StatusCode::ACCEPTED))
        .with_status(202)
        .get("/quotas/{project}/default", "Show the default quota", default_quota)
        .merge(orphans().routes("/orphans"))
}

fn orphans() -> Collection<Leftover> {
    let columns = columns![call, orphan: Leftover {
        "id" => orphan.id,
        "loadbalancer_id" => orphan.load_balancer,
        "host" => orphan.host,
        "fixed_ips" => orphan.fixed_ips().collect::<Vec<_>>(),
        "created_at" => time_text(orphan.created_at, ""),
    }];
    Collection {
        readable: |_, leftover| {
            if leftover.is_orphan() { Ok(()) } else { Err(Refusal::not_found::<Leftover>(leftover.id)) }
        },
        parent: |call| Ok(call.caller.needs(Access::Administer).map(|()| None)?),
        age: |orphan| orphan.created_at.0,
        delete: Some(|_, id| Ok(Action::PurgeOrphan(id))),
        ..Collection::new("orphan", "orphans", columns)
    }
}

pub fn project_in_path(call: &Call) -> Result<ProjectId, Refusal> {
    let project =
        call.path_value("project").parse().map_err(|rule| Refusal::Invalid { field: "project_id".into(), rule })?;
    call.caller.needs_to_see_quota(&project)?;
    Ok(project)
}

fn quota_view(project: Option<&ProjectId>, limits: &Quotas) -> Value {
    let mut view = project.map_or_else(|| json!({}), |project| json!({ "project_id": project, "tenant_id": project }));
    for limited in Limited::ALL {
        for name in limited.alias().map(String::from).into_iter().chain([limited.to_string()]) {
            view[name] = json!(limits.get(&limited).copied().unwrap_or_default());
        }
    }
    view
}

fn quota_in_force(call: &Call, project: &ProjectId) -> Value {
    quota_view(Some(project), &call.records().limits(project, &call.snapshot.settings.default_limits))
}

pub async fn list_quotas(call: Call) -> Reply {
    call.caller.needs_to_see_quota(&call.caller.project)?;
    let asked_for = |project: &ProjectId| call.query_values("project_id").all(|wanted| wanted == &**project);
    let projects = call.records().all::<Quota>().map(|quota| &quota.project_id);
    let projects = projects.filter(|project| asked_for(project) && call.caller.needs_to_see_quota(project).is_ok());
    Ok(Json(
        json!({ "quotas": projects.map(|project| quota_in_force(&call, project)).collect::<Vec<_>>(), "quotas_links": [] }),
    ))
}

pub async fn default_quota(call: Call) -> Reply {
    call.caller.needs_to_see_quota(&call.caller.project)?;
    let project = (!call.path_value("project").is_empty()).then(|| project_in_path(&call)).transpose()?;
    let limits = call.records().default_limits(&call.snapshot.settings.default_limits);
    Ok(Json(json!({ "quota": quota_view(project.as_ref(), &limits) })))
}

pub fn project_quota(call: &Call) -> Reply {
    Ok(Json(json!({ "quota": quota_in_force(call, &project_in_path(call)?) })))
}

async fn update_quota(mut call: Call) -> WriteReply {
    let action = Action::UpdateQuota(project_in_path(&call)?, call.parse_body("quota")?);
    call.execute(action, |call, _| Ok((StatusCode::ACCEPTED, project_quota(call)?))).await
}

pub async fn reset_quota(mut call: Call, status: StatusCode) -> WriteReply {
    call.execute_with_status(Action::ResetQuota(project_in_path(&call)?), status).await
}
