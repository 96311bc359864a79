//! Getting a token, with a password, an application credential or another token, and giving it up.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lbaasd_core::model::{Access, ApplicationCredential, Id, Key, PasswordHash, Project, User};
use lbaasd_core::plugin::Action;
use lbaasd_core::state::{Records, Stored};
use lbaasd_core::throttle::Attempt;
use lbaasd_core::time::Timestamp;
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
    application_credential: Option<CredentialMethod>,
    token: Option<Reference>,
}

/// By its id, or by its name and its user.
#[derive(Deserialize)]
struct CredentialMethod {
    id: Option<String>,
    name: Option<String>,
    user: Option<Reference>,
    secret: Option<String>,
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

    /// What failed sign-ins are counted under, if it names no user.
    fn account(&self) -> String {
        match &self.id {
            Some(id) => format!("id {id:.64}"),
            None => format!("{} {:.255}", self.is_in_our_domain(), self.name.as_deref().unwrap_or_default()),
        }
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
    let auth: Auth = serde_json::from_value(request.fields_under("auth")?.into()).map_err(malformed)?;
    let snapshot = request.api.snapshot()?;
    let records = &snapshot.records;
    let Identity { password, application_credential, token } = auth.identity;
    let claims = match (password, application_credential) {
        (Some(method), _) => scoped(by_password(&request, records, method.user).await?, &auth.scope, records)?,
        // A credential has its own project.
        (None, Some(_)) if !auth.scope.is_null() => return Err(ApiError::unauthorized()),
        (None, Some(method)) => by_credential(&request, records, method).await?,
        (None, None) => scoped(by_token(&request, records, token)?, &auth.scope, records)?,
    };
    let body = token_view(&request, records, &claims).ok_or_else(ApiError::unauthorized)?;
    Ok((StatusCode::CREATED, [(SUBJECT_TOKEN, request.api.tokens.issue(&claims))], body).into_response())
}

async fn by_password(request: &RequestContext, records: &Records, reference: Reference) -> Result<Claims, ApiError> {
    let user: Option<&User> = reference.find(records);
    let account = user.map_or_else(|| reference.account(), |user| plain_id(user.id));
    check_secret(request, account, reference.password, user.and_then(|user| user.password.clone())).await?;
    Ok(new_claims(request, user.ok_or_else(ApiError::unauthorized)?))
}

async fn by_credential(
    request: &RequestContext,
    records: &Records,
    method: CredentialMethod,
) -> Result<Claims, ApiError> {
    let CredentialMethod { id, name, user, secret } = method;
    let by_name = || {
        let user: &User = user.as_ref()?.find(records)?;
        records.under::<ApplicationCredential, _>(user.id).find(|it| Some(&*it.name) == name.as_deref())
    };
    let credential = id.as_ref().map_or_else(by_name, |id| records.get(Id::parse(id)?));
    let unknown = || {
        let user = user.as_ref().map(Reference::account).unwrap_or_default();
        format!("credential {:.255} {user}", id.as_ref().or(name.as_ref()).map_or("", String::as_str))
    };
    let account = credential.map_or_else(unknown, |credential| plain_id(credential.id));
    check_secret(request, account, secret, credential.map(|credential| credential.secret.clone())).await?;
    let credential = credential.ok_or_else(ApiError::unauthorized)?;
    let claims = new_claims(request, records.require(credential.user)?);
    // A sign-in is revoked by the microsecond at which it expires, so no two may share the credential's.
    let spread = claims.issued_at.0.rem_euclid(1_000_000);
    let end = credential.expires_at.map(|end| Timestamp(end.0.saturating_sub(spread)));
    let expires_at = end.map_or(claims.expires_at, |end| end.min(claims.expires_at));
    if expires_at <= claims.issued_at {
        return Err(ApiError::unauthorized());
    }
    Ok(Claims { project: Some(credential.project), credential: Some(credential.id), expires_at, ..claims })
}

/// The new token keeps the old one's times. Otherwise a token could renew itself for ever, or outlive its revocation.
fn by_token(request: &RequestContext, records: &Records, token: Option<Reference>) -> Result<Claims, ApiError> {
    let claims = token.and_then(|token| request.api.check_token(&token.id?, records));
    let claims = claims.ok_or_else(ApiError::unauthorized)?;
    Ok(Claims { stamp: Some(records.require(claims.user)?.token_stamp()), ..claims })
}

/// An account that does not exist is counted, and takes as long, just as it would if it did.
async fn check_secret(
    request: &RequestContext,
    account: String,
    given: Option<String>,
    known: Option<PasswordHash>,
) -> Result<(), ApiError> {
    let attempt = Attempt { account, from: request.peer.client() };
    request.api.sign_ins.check(&request.api.clock, attempt, given.unwrap_or_default(), known).await
}

fn new_claims(request: &RequestContext, user: &User) -> Claims {
    let now = request.api.clock.now().wall;
    Claims {
        user: user.id,
        project: None,
        issued_at: now,
        expires_at: now + request.api.tokens.lifetime,
        stamp: Some(user.token_stamp()),
        credential: None,
    }
}

/// For the project that `scope` names, or else the user's default.
fn scoped(claims: Claims, scope: &Value, records: &Records) -> Result<Claims, ApiError> {
    let user = records.require(claims.user)?;
    let project = match scope {
        Value::Null if claims.credential.is_some() => claims.project,
        Value::Null => user.default_project.filter(|project| records.caller(user.id, *project).is_some()),
        Value::String(_) => None,
        scope => {
            let project =
                Reference::deserialize(&scope["project"]).ok().and_then(|project| project.find::<Project>(records));
            Some(project.ok_or_else(ApiError::unauthorized)?.id)
        }
    };
    if claims.credential.is_some() && project != claims.project {
        return Err(ApiError::unauthorized());
    }
    Ok(Claims { project, ..claims })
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
        claims.caller(records)?;
        let mut roles = Vec::from_iter(records.roles_in(user.id, id));
        if let Some(credential) = claims.credential.and_then(|credential| records.get(credential)) {
            roles = records.roles_of(credential);
            token["methods"] = json!(["application_credential"]);
            token["application_credential"] = json!({ "id": plain_id(credential.id), "name": credential.name, "restricted": !credential.unrestricted });
        }
        token["project"] = json!({ "id": plain_id(id), "name": records.get(id)?.name, "domain": domain });
        token["roles"] = roles.iter().map(|role| json!({ "id": plain_id(role.id), "name": role.name })).collect();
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
