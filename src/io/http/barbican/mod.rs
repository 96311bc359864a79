//! Barbican's API for secrets and containers. Its bodies have no wrapper, and its lists go by offset.

use std::sync::Arc;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use lbaasd_core::api::{NewContainer, NewSecret, Request};
use lbaasd_core::model::*;
use lbaasd_core::plugin::Action;
use lbaasd_core::state::Stored;
use serde_json::{Value, json};

use super::call::{Call, RequestContext, time_text};
use super::error::ApiError;
use super::listing::LARGEST_PAGE;
use super::routes::Routes;

const DEFAULT_PAGE: usize = 10;

type Reply = Result<Response, ApiError>;

pub fn routes() -> Routes {
    let versions = async |request: RequestContext| {
        (StatusCode::MULTIPLE_CHOICES, Json(json!({ "versions": [version(&request)] })))
    };
    Routes::default()
        .get("/", "List the API's versions", versions)
        .get("/v1", "Show this version", async |request: RequestContext| Json(json!({ "version": version(&request) })))
        .merge(kept::<Secret>())
        .get("/v1/secrets/{id}", "Show one, or its payload", show_secret)
        .put("/v1/secrets/{id}", "Give it its payload", set_payload)
        .get("/v1/secrets/{id}/payload", "Show its payload", payload)
        .merge(kept::<Container>())
        .get("/v1/containers/{id}", "Show one", show::<Container>)
}

fn kept<R: BarbicanResource>() -> Routes {
    let all = format!("/v1/{}s", R::KIND);
    let routes = Routes::default().get(&all, "List the project's", list::<R>).post(&all, "Create one", create::<R>);
    routes.delete(&format!("{all}/{{id}}"), "Delete one", delete::<R>)
}

pub fn error_body(error: &ApiError) -> Value {
    json!({ "code": error.status.as_u16(), "title": error.title(), "description": error.message })
}

fn version(request: &RequestContext) -> Value {
    let links = json!([{ "rel": "self", "href": format!("{}/key-manager/v1/", request.origin()) }]);
    json!({ "id": "v1", "status": "CURRENT", "min_version": "1.0", "max_version": "1.1", "links": links })
}

trait BarbicanResource: Stored + Owned {
    type New: Request;
    const CREATE: fn(Arc<Self::New>) -> Action;
    const DELETE: fn(Id<Self>) -> Action;

    /// The client takes any key that it does not know for an error.
    fn own_view(&self, call: &Call) -> Value;
}

impl BarbicanResource for Secret {
    type New = NewSecret;
    const CREATE: fn(Arc<NewSecret>) -> Action = Action::CreateSecret;
    const DELETE: fn(Id<Self>) -> Action = Action::DeleteSecret;

    fn own_view(&self, _: &Call) -> Value {
        let mut view = json!({
            "secret_type": self.secret_type, "algorithm": self.algorithm, "bit_length": self.bit_length, "mode": self.mode, "expiration": null,
        });
        if let Some(payload) = &self.payload {
            view["content_types"] = json!({ "default": payload.content_type() });
        }
        view
    }
}

impl BarbicanResource for Container {
    type New = NewContainer;
    const CREATE: fn(Arc<NewContainer>) -> Action = Action::CreateContainer;
    const DELETE: fn(Id<Self>) -> Action = Action::DeleteContainer;

    fn own_view(&self, call: &Call) -> Value {
        let entries: Vec<Value> = self
            .entries
            .iter()
            .map(|(name, secret)| json!({ "name": name, "secret_ref": url(call, *secret) }))
            .collect();
        json!({ "type": self.kind, "secret_refs": entries, "consumers": [] })
    }
}

fn url<R: Record>(call: &Call, id: Id<R>) -> String {
    format!("{}/key-manager/v1/{}s/{id}", call.request.origin(), R::KIND)
}

fn view<R: BarbicanResource>(call: &Call, record: &R) -> Value {
    let mut view = record.own_view(call);
    let common = record.common();
    view[format!("{}_ref", R::KIND)] = url(call, record.id()).into();
    view["name"] = json!(Some(&common.name).filter(|name| !name.is_empty()));
    view["status"] = "ACTIVE".into();
    view["created"] = time_text(common.created_at, "").into();
    view["updated"] = time_text(common.updated_at.unwrap_or(common.created_at), "").into();
    view
}

fn find<R: BarbicanResource>(call: &Call, access: Access) -> Result<&R, Refusal> {
    let record: &R = call.named_in_path("id")?;
    call.caller.needs_in(&record.common().project_id, access).map(|()| record)
}

async fn list<R: BarbicanResource>(call: Call) -> Reply {
    call.caller.needs(Access::Read)?;
    let number = |name, default| {
        let given = call.query_values(name).last().map_or(Ok(default), str::parse::<usize>);
        given.map_err(|_| ApiError::bad_request(format!("The '{name}' must be a whole number.")))
    };
    let offset = number("offset", 0)?;
    let limit = number("limit", DEFAULT_PAGE)?.min(LARGEST_PAGE);
    let mut records: Vec<&R> = call.records().by_key(Key::Project(call.caller.project.clone())).collect();
    records.sort_by_key(|record| record.common().created_at);
    let mut views: Vec<Value> = records.into_iter().map(|record| view(&call, record)).collect();
    for (filter, field) in
        [("name", "name"), ("type", "type"), ("secret_type", "secret_type"), ("alg", "algorithm"), ("mode", "mode")]
    {
        views.retain(|view| call.query_values(filter).all(|wanted| view[field] == wanted));
    }
    let mut body = json!({ "total": views.len(), format!("{}s", R::KIND): views.iter().skip(offset).take(limit).collect::<Vec<_>>() });
    if let Some(next) = offset.checked_add(limit).filter(|next| limit > 0 && *next < views.len()) {
        let filters = call.query.iter().filter(|(name, _)| name != "offset");
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(filters)
            .append_pair("offset", &next.to_string())
            .finish();
        body["next"] = format!("{}{}?{query}", call.request.origin(), call.request.uri.path()).into();
    }
    Ok(Json(body).into_response())
}

async fn create<R: BarbicanResource>(mut call: Call) -> Reply {
    let action = R::CREATE(call.parse(&call.request.body()?));
    let reply = |call: &Call, id| {
        Ok((StatusCode::CREATED, Json(json!({ format!("{}_ref", R::KIND): url(call, Id::<R>::new(id)) }))))
    };
    call.execute(action, reply).await
}

async fn show<R: BarbicanResource>(call: Call) -> Reply {
    Ok(Json(view(&call, find::<R>(&call, Access::Read)?)).into_response())
}

/// Older clients ask for the payload here, by its media type.
async fn show_secret(call: Call) -> Reply {
    match call.request.header(header::ACCEPT.as_str()) {
        Some("text/plain" | "application/octet-stream") => payload(call).await,
        _ => show::<Secret>(call).await,
    }
}

async fn delete<R: BarbicanResource>(mut call: Call) -> Reply {
    call.execute_with_status(R::DELETE(find::<R>(&call, Access::Read)?.id()), StatusCode::NO_CONTENT).await
}

async fn payload(call: Call) -> Reply {
    let secret: &Secret = find(&call, Access::Write)?;
    let payload =
        secret.payload.as_ref().ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "The secret has no payload."))?;
    let bytes = call.snapshot.settings.vault.decrypt(&payload.encrypted)?;
    Ok(([(header::CONTENT_TYPE, payload.content_type())], bytes.reveal().to_vec()).into_response())
}

async fn set_payload(mut call: Call) -> Reply {
    let request = &call.request;
    let mut fields = Fields::default();
    let is_encoded = request.header(header::CONTENT_ENCODING.as_str()) == Some("base64");
    fields.insert(
        "payload",
        if is_encoded { String::from_utf8_lossy(&request.bytes).into_owned() } else { BASE64.encode(&request.bytes) },
    );
    fields.insert("payload_content_encoding", "base64");
    fields.insert("payload_content_type", request.header(header::CONTENT_TYPE.as_str()));
    call.execute_with_status(
        Action::SetPayload(find::<Secret>(&call, Access::Read)?.id, call.parse(&fields)),
        StatusCode::NO_CONTENT,
    )
    .await
}
