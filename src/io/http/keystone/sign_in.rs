//! Getting a token, with a password or with another token, and giving it up.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lbaasd_core::model::{Access, Id, Key, Project, User};
use lbaasd_core::plugin::Action;
use lbaasd_core::state::{Records, Stored};
use lbaasd_core::throttle::Attempt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{DOMAIN, REGION, plain_id};
use crate::io::http::call::{Call, RequestContext, time_text};
use crate::io::http::error::{ApiError, WriteReply};
use crate::io::http::tokens::Claims;

const SUBJECT_TOKEN: &str = "x-subject-token";
/// Each service's type, name and path.
const CATALOG: [(&str, &str, &str); 4] = [
    ("key-manager", "barbican", "/key-manager"),
    ("identity", "keystone", "/identity/v3"),
    ("load-balancer", "octavia", "/load-balancer"),
    ("network", "neutron", "/network"),
];

#[derive(Deserialize)]
struct Auth {
    identity: Identity,
    #[serde(default)]
    scope: Value,
}

#[derive(Deserialize)]
struct Identity {
    password: Option<PasswordMethod>,
    token: Option<Reference>,
}

#[derive(Deserialize)]
struct PasswordMethod {
    user: Reference,
}

/// A user, project, domain or token, by id or by name.
#[derive(Deserialize)]
struct Reference {
    id: Option<String>,
    name: Option<String>,
    domain: Option<Box<Reference>>,
    password: Option<String>,
}

impl Reference {
    fn is_in_our_domain(&self) -> bool {
        let mut names = self.domain.iter().flat_map(|domain| [&domain.id, &domain.name]).flatten();
        names.all(|text| text.eq_ignore_ascii_case(DOMAIN.0))
    }

    fn find<'a, R: Stored>(&self, records: &'a Records) -> Option<&'a R> {
        match (&self.id, &self.name) {
            (Some(id), _) => records.get(Id::parse(id)?),
            (None, Some(name)) if self.is_in_our_domain() => records.find(Key::Name(name.clone())),
            _ => None,
        }
    }
}

pub async fn sign_in(request: RequestContext) -> Result<Response, ApiError> {
    // serde's own message may quote the value, which may be the password.
    let malformed = |_| {
        ApiError::bad_request(
            "'auth' must hold an 'identity' with a 'password' or a 'token', and optionally a 'scope'.",
        )
    };
    let auth: Auth = serde_json::from_value(request.wrapped("auth")?.into()).map_err(malformed)?;
    let snapshot = request.api.snapshot()?;
    let now = request.api.clock.now().wall;
    let records = &snapshot.records;
    let (user, issued_at, expires_at): (Option<&User>, _, _) = match (auth.identity.password, auth.identity.token) {
        (Some(PasswordMethod { user: reference }), _) => {
            let user: Option<&User> = reference.find(records);
            // One that does not exist is counted just as it would be if it did.
            let unknown = || match (&reference.id, &reference.name) {
                (Some(id), _) => format!("id {id:.64}"),
                (None, name) => {
                    format!("{} {:.255}", reference.is_in_our_domain(), name.as_deref().unwrap_or_default())
                }
            };
            let account = user.map_or_else(unknown, |user| plain_id(user.id));
            let attempt = Attempt { account, from: request.peer.client() };
            let known = user.and_then(|user| user.password.clone());
            request
                .api
                .sign_ins
                .check(&request.api.clock, attempt, reference.password.unwrap_or_default(), known)
                .await?;
            (user, now, now + request.api.tokens.lifetime)
        }
        (None, token) => {
            let claims = token
                .and_then(|token| request.api.check_token(&token.id?, records))
                .ok_or_else(ApiError::unauthorized)?;
            // Otherwise a token could renew itself for ever, or outlive its revocation.
            (records.get(claims.user), claims.issued_at, claims.expires_at)
        }
    };
    let user = user.ok_or_else(ApiError::unauthorized)?;
    let project = match &auth.scope {
        Value::Null => user.default_project.filter(|project| records.caller(user.id, *project).is_some()),
        Value::String(_) => None,
        scope => {
            let project =
                Reference::deserialize(&scope["project"]).ok().and_then(|project| project.find::<Project>(records));
            Some(project.ok_or_else(ApiError::unauthorized)?.id)
        }
    };
    let claims = Claims { user: user.id, project, issued_at, expires_at, stamp: Some(user.token_stamp()) };
    let body = token_view(&request, records, &claims).ok_or_else(ApiError::unauthorized)?;
    Ok((StatusCode::CREATED, [(SUBJECT_TOKEN, request.api.tokens.issue(&claims))], body).into_response())
}

pub async fn describe_token(call: Call) -> Result<Response, ApiError> {
    let (token, claims) = subject(&call)?;
    let view = token_view(&call.request, call.records(), &claims).ok_or_else(no_such_token)?;
    Ok(([(SUBJECT_TOKEN, token.to_owned())], view).into_response())
}

pub async fn revoke_token(mut call: Call) -> WriteReply {
    let (_, Claims { user, expires_at, .. }) = subject(&call)?;
    call.execute_with_status(Action::RevokeSignIn { user, expires_at }, StatusCode::NO_CONTENT).await
}

/// The token that a request is about: one of the caller's own, unless that is an administrator.
fn subject(call: &Call) -> Result<(&str, Claims), ApiError> {
    let token = call.request.header(SUBJECT_TOKEN).ok_or_else(no_such_token)?;
    let claims = call.request.api.check_token(token, call.records()).ok_or_else(no_such_token)?;
    call.caller.needs(if Some(claims.user) == call.user { Access::Nothing } else { Access::Administer })?;
    Ok((token, claims))
}

fn no_such_token() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "The token in 'X-Subject-Token' is not valid.")
}

/// Nothing, when the user is disabled or has no role in the project.
fn token_view(request: &RequestContext, records: &Records, claims: &Claims) -> Option<Json<Value>> {
    let user = records.get(claims.user).filter(|user| user.enabled)?;
    let domain = json!({ "id": DOMAIN.0, "name": DOMAIN.1 });
    let mut token = json!({
        "methods": ["password"],
        "user": { "id": plain_id(user.id), "name": user.name, "domain": domain, "password_expires_at": null },
        "audit_ids": [],
        "issued_at": time_text(claims.issued_at, ".000000Z"),
        "expires_at": time_text(claims.expires_at, ".000000Z"),
    });
    if let Some(id) = claims.project {
        records.caller(user.id, id)?;
        token["project"] = json!({ "id": plain_id(id), "name": records.get(id)?.name, "domain": domain });
        token["roles"] =
            records.roles_in(user.id, id).map(|role| json!({ "id": plain_id(role.id), "name": role.name })).collect();
        token["catalog"] = CATALOG.into_iter().map(|service| catalog_entry(request, service)).collect();
    }
    Some(Json(json!({ "token": token })))
}

fn catalog_entry(request: &RequestContext, (kind, name, path): (&str, &str, &str)) -> Value {
    let endpoint = |interface| {
        let url = format!("{}{path}", request.origin());
        json!({ "id": format!("{name}-{interface}"), "interface": interface, "region": REGION, "region_id": REGION, "url": url })
    };
    json!({ "id": name, "type": kind, "name": name, "endpoints": (["public", "internal", "admin"].map(endpoint)) })
}
