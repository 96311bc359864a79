//! Projects, users, roles and their assignments, in the one domain.

use axum::Json;
use axum::http::StatusCode;
use lbaasd_core::model::*;
use lbaasd_core::plugin::Action;
use serde_json::{Value, json};

use super::credentials::check_is_unrestricted;
use super::{DOMAIN, hash_password, plain_id};
use crate::io::http::call::Call;
use crate::io::http::collection::{Collection, columns, creates};
use crate::io::http::error::{ApiError, JsonTextReply, Reply, WriteReply};
use crate::io::http::listing;
use crate::io::http::routes::Routes;

pub fn routes() -> Routes {
    let grant = |granted| move |call: Call| set_role(call, granted);
    let create_user = |call: Call| save_user(call, None);
    projects()
        .routes("/projects")
        .patch("/projects/{id}", "Change a project", update_project)
        .put("/projects/{id}/users/{user}/roles/{role}", "Grant a role", grant(true))
        .delete("/projects/{id}/users/{user}/roles/{role}", "Take a role away", grant(false))
        .merge(users().routes("/users"))
        .post("/users", "Create a user", create_user)
        .patch("/users/{id}", "Change a user", update_user)
        .merge(roles().routes("/roles"))
        .get("/role_assignments", "List who has which role", assignments)
        .get("/domains", "List the one domain", domains)
        .get("/domains/{id}", "Show it", domain)
}

fn projects() -> Collection<Project> {
    let columns = columns![call, project: Project {
        "id" => plain_id(project.id),
        "name" => project.name,
        "description" => project.description,
        "enabled" => project.enabled,
        "domain_id" => DOMAIN.0,
        "parent_id" => DOMAIN.0,
        "is_domain" => false,
    }];
    Collection {
        readable: |call, project| call.caller.needs_in(&project.project_id(), Access::Nothing),
        create: creates(Action::CreateProject),
        delete: Some(|_, id| Ok(Action::DeleteProject(id))),
        ..Collection::new("project", "projects", columns)
    }
}

async fn update_project(mut call: Call) -> WriteReply {
    let id = projects().find(&call)?.id;
    let action = Action::UpdateProject(id, call.parse_body("project")?);
    call.execute(action, |call, _| Ok(projects().wrapped(call, call.records().require(id)?))).await
}

fn users() -> Collection<User> {
    let columns = columns![call, user: User {
        "id" => plain_id(user.id),
        "name" => user.name,
        "description" => user.description,
        "email" => user.email,
        "enabled" => user.enabled,
        "default_project_id" => user.default_project.map(plain_id),
        "domain_id" => DOMAIN.0,
    }];
    Collection {
        readable: |call, user| {
            call.caller.needs(if Some(user.id) == call.user { Access::Nothing } else { Access::Administer })
        },
        delete: Some(|_, id| Ok(Action::DeleteUser(id))),
        ..Collection::new("user", "users", columns)
    }
}

async fn update_user(call: Call) -> WriteReply {
    let id = users().find(&call)?.id;
    save_user(call, Some(id)).await
}

async fn save_user(mut call: Call, id: Option<Id<User>>) -> WriteReply {
    call.caller.needs(Access::Administer)?;
    let mut fields = call.request.fields_under("user")?;
    let password = match fields.optional::<Name>("password")? {
        Some(password) if password.is_empty() => return Err(fields.invalid("password", "must not be empty").into()),
        Some(password) => {
            check_is_unrestricted(&call)?;
            Some(hash(&call, password.to_string()).await?)
        }
        None => None,
    };
    let (action, status) = match id {
        Some(id) => (Action::UpdateUser(id, call.parse(&fields), password), StatusCode::OK),
        None => (Action::CreateUser(call.parse(&fields), password), StatusCode::CREATED),
    };
    call.execute(action, |call, id| Ok((status, users().wrapped(call, call.records().require(Id::new(id))?)))).await
}

pub async fn hash(call: &Call, password: String) -> Result<PasswordHash, ApiError> {
    let hash = hash_password(password, call.request.api.draw(Rng::seed)).await;
    hash.map_err(|error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))
}

fn roles() -> Collection<Role> {
    let columns =
        columns![call, role: Role { "id" => plain_id(role.id), "name" => role.name, "domain_id" => Value::Null }];
    Collection {
        create: creates(Action::CreateRole),
        delete: Some(|_, id| Ok(Action::DeleteRole(id))),
        ..Collection::new("role", "roles", columns)
    }
}

async fn set_role(mut call: Call, granted: bool) -> WriteReply {
    call.caller.needs(Access::Administer)?;
    let user = call.named_in_path::<User>("user")?.id;
    let project = call.named_in_path::<Project>("id")?.id;
    call.execute_with_status(
        Action::SetRole { user, project, role: call.named_in_path::<Role>("role")?.id, granted },
        StatusCode::NO_CONTENT,
    )
    .await
}

async fn assignments(mut call: Call) -> JsonTextReply {
    fn named<R>(id: Id<R>, name: Option<&Name>) -> Value {
        json!({ "id": plain_id(id), "name": name, "domain": { "id": DOMAIN.0, "name": DOMAIN.1 } })
    }
    call.caller.needs(Access::Administer)?;
    // Names are always included, and with no groups every assignment is effective.
    call.query.retain(|(name, _)| name != "include_names" && name != "effective");
    let columns = columns![call, assignment: Assignment {
        "role" => json!({ "id": plain_id(assignment.role), "name": call.records().get(assignment.role).map(|role| &role.name) }),
        "user" => named(assignment.user, call.records().get(assignment.user).map(|user| &user.name)),
        "scope" => json!({ "project": named(assignment.project, call.records().get(assignment.project).map(|project| &project.name)) }),
    } filters {
        "role.id" => plain_id(assignment.role),
        "user.id" => plain_id(assignment.user),
        "scope.project.id" => plain_id(assignment.project),
    }];
    listing::list(&call, "role_assignments", &columns, call.records().all().collect(), |assignment| {
        assignment.id.to_string()
    })
}

fn domain_view() -> Value {
    json!({ "id": DOMAIN.0, "name": DOMAIN.1, "enabled": true, "description": "The only domain" })
}

async fn domains(call: Call) -> Json<Value> {
    let wanted = call.query_values("name").all(|name| name.eq_ignore_ascii_case(DOMAIN.1));
    Json(json!({ "domains": Vec::from_iter(wanted.then(domain_view)) }))
}

async fn domain(call: Call) -> Reply {
    let found = (call.path_value("id") == DOMAIN.0).then(|| Json(json!({ "domain": domain_view() })));
    found.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "The domain was not found."))
}
