//! One error type for every API. Each dialect gives it its own shape on the way out.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, middleware};
use lbaasd_core::model::{Class, Refusal};
use serde_json::Value;

use super::Api;
use super::view::JsonText;
use crate::io::cloud::CloudError;
use crate::io::controller::CommandError;

pub type Reply = Result<Json<Value>, ApiError>;
/// Of a request that shows records.
pub type JsonTextReply = Result<JsonText, ApiError>;
/// Of a request that changes something, which may also be a dry run.
pub type WriteReply = Result<Response, ApiError>;

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
    pub cause: Cause,
}

#[derive(Clone, Debug)]
pub enum Cause {
    Refused(Box<Refusal>),
    /// The request names no resource or operation, which Octavia answers in another shape.
    Routing,
    /// It may be tried again after so many seconds.
    TooOften(u64),
    Other,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), cause: Cause::Other }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn unauthorized() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "The request you have made requires authentication.")
    }

    pub fn in_routing(self) -> Self {
        Self { cause: Cause::Routing, ..self }
    }

    pub fn title(&self) -> &'static str {
        self.status.canonical_reason().unwrap_or_default()
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.class() {
            Class::Invalid => StatusCode::BAD_REQUEST,
            Class::Forbidden => StatusCode::FORBIDDEN,
            Class::NotFound => StatusCode::NOT_FOUND,
            Class::Conflict => StatusCode::CONFLICT,
            Class::Stale => StatusCode::PRECONDITION_FAILED,
            Class::Unsupported => StatusCode::NOT_IMPLEMENTED,
        };
        Self { status, message: refusal.to_string(), cause: Cause::Refused(Box::new(refusal)) }
    }
}

impl From<CommandError> for ApiError {
    fn from(error: CommandError) -> Self {
        match error {
            CommandError::Refused(refusal) => refusal.into(),
            unavailable => Self::new(StatusCode::SERVICE_UNAVAILABLE, unavailable.to_string()),
        }
    }
}

impl From<CloudError> for ApiError {
    fn from(error: CloudError) -> Self {
        match error {
            CloudError::Unauthorized => Self::unauthorized(),
            CloudError::ServiceError(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
            CloudError::Command(error) => error.into(),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        response.extensions_mut().insert(self);
        response
    }
}

/// Gives every error of a router, also an unknown path or method, the body of its dialect.
pub fn shaped(router: Router<Api>, body: fn(&ApiError) -> Value) -> Router<Api> {
    let no_path = async || ApiError::new(StatusCode::NOT_FOUND, "The resource could not be found.").in_routing();
    let no_method =
        async || ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "The resource does not offer this method.").in_routing();
    let shape = move |mut response: Response| async move {
        let Some(error) = response.extensions_mut().remove::<ApiError>() else { return response };
        tracing::debug!("{}", error.message.escape_debug());
        let retry = match error.cause {
            Cause::TooOften(seconds) => Some(seconds),
            _ => (error.status == StatusCode::SERVICE_UNAVAILABLE).then_some(1),
        };
        let retry = retry.map(|seconds| [(header::RETRY_AFTER, seconds.to_string())]);
        (error.status, retry, Json(body(&error))).into_response()
    };
    router.fallback(no_path).method_not_allowed_fallback(no_method).layer(middleware::map_response(shape))
}
