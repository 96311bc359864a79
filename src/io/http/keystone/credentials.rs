//! A user's application credentials. Unlike in Keystone, an administrator may also make one for another user.

use axum::http::StatusCode;
use lbaasd_core::model::*;
use lbaasd_core::plugin::Action;
use serde_json::{Value, json};

use super::directory::hash;
use super::plain_id;
use crate::io::http::call::{Call, time_text};
use crate::io::http::collection::{Collection, columns};
use crate::io::http::error::{ApiError, WriteReply};
use crate::io::http::routes::Routes;

pub fn routes() -> Routes {
    credentials().routes("/users/{parent}/application_credentials").post(
        "/users/{parent}/application_credentials",
        "Create an application credential",
        create,
    )
}

fn credentials() -> Collection<ApplicationCredential> {
    fn roles(call: &Call, credential: &ApplicationCredential) -> Vec<Value> {
        let view = |role: &Role| json!({ "id": plain_id(role.id), "name": role.name, "domain_id": null });
        call.records().roles_of(credential).into_iter().map(view).collect()
    }
    let columns = columns![call, credential: ApplicationCredential {
        "id" => plain_id(credential.id),
        "name" => credential.name,
        "description" => credential.description,
        "user_id" => plain_id(credential.user),
        "project_id" => plain_id(credential.project),
        "project_name" => call.records().get(credential.project).map(|project| &project.name),
        "roles" => roles(call, credential),
        "expires_at" => credential.expires_at.map(|time| time_text(time, ".000000")),
        "unrestricted" => credential.unrestricted,
        "system" => Value::Null,
    }];
    Collection {
        readable: |_, _| Ok(()),
        parent: |call| Ok(Some(Key::under(owner(call)?))),
        age: |credential| credential.created_at.0,
        delete: Some(|call, id| check_is_unrestricted(call).map(|()| Action::DeleteCredential(id))),
        ..Collection::new("application_credential", "application_credentials", columns)
    }
}

/// The user in the path, who must be the caller unless that is an administrator.
fn owner(call: &Call) -> Result<Id<User>, ApiError> {
    let is_own = Id::parse(call.path_value("parent")).is_some_and(|user| Some(user) == call.user);
    call.caller.needs(if is_own { Access::Nothing } else { Access::Administer })?;
    Ok(call.named_in_path::<User>("parent")?.id)
}

/// Otherwise a credential could outlive its own expiry or revocation, through another that it has made, or a password.
pub fn check_is_unrestricted(call: &Call) -> Result<(), ApiError> {
    match call.credential.map(|id| call.records().require(id)).transpose()? {
        Some(credential) if !credential.unrestricted => Err(Refusal::RestrictedToken.into()),
        _ => Ok(()),
    }
}

async fn create(mut call: Call) -> WriteReply {
    let user = owner(&call)?;
    check_is_unrestricted(&call)?;
    let mut fields = call.request.fields_under("application_credential")?;
    let secret = match fields.optional::<Name>("secret")? {
        Some(given) if !given.is_empty() => given.to_string(),
        _ => hex::encode(call.request.api.draw(Rng::seed)),
    };
    let action = Action::CreateCredential(user, call.parse(&fields), hash(&call, secret.clone()).await?);
    call.execute(action, |call, id| {
        let view = credentials().view(call, call.records().require(Id::new(id))?).with("secret", Value::from(secret));
        Ok((StatusCode::CREATED, view.wrapped_in("application_credential").text()))
    })
    .await
}
