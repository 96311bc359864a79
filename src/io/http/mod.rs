//! The HTTP APIs, one folder a dialect. Routers translate, and decide nothing.

mod barbican;
mod budget;
mod call;
mod collection;
mod dashboard;
mod error;
mod execution;
mod keystone;
mod listing;
mod metrics;
mod neutron;
mod octavia;
mod peer;
mod pem_readers;
mod routes;
mod tokens;
mod view;

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
pub use error::ApiError;
pub use keystone::{REGION, hash_password};
pub use peer::Peer;
use serde_json::{Value, json};
#[cfg(feature = "sim")]
pub use tokens::Claims;
pub use tokens::Tokens;
use tracing::Instrument;

use self::routes::Routes;
use super::clock::Clock;
use super::cloud::Cloud;
use super::controller::Controller;
use lbaasd_core::model::{Id, Rng, Seed};
use lbaasd_core::plugin::Snapshot;
use lbaasd_core::state::Records;

/// What every request shares. It is cloned for each route, and several times for each request.
#[derive(Clone)]
pub struct Api(Arc<ApiState>);

impl Deref for Api {
    type Target = ApiState;

    fn deref(&self) -> &ApiState {
        &self.0
    }
}

#[derive(Clone)]
pub struct ApiState {
    controller: Controller,
    tokens: Tokens,
    clock: Clock,
    rng: Arc<Mutex<Rng>>,
    budget: budget::RequestBudget,
    pem_readers: pem_readers::PemReaders,
    sign_ins: keystone::SignIns,
    /// Without it, lbaasd serves identity, networks and secrets itself.
    cloud: Option<Arc<Cloud>>,
}

impl Api {
    pub fn new(controller: Controller, tokens: Tokens, clock: Clock, seed: Seed, cloud: Option<Arc<Cloud>>) -> Self {
        Self(Arc::new(ApiState {
            controller,
            tokens,
            clock,
            budget: Default::default(),
            pem_readers: Default::default(),
            sign_ins: Default::default(),
            cloud,
            rng: Arc::new(Mutex::new(Rng::new(seed))),
        }))
    }

    /// A thread of its own would make a simulation's runs differ.
    #[cfg(feature = "sim")]
    pub fn without_threads(self) -> Self {
        Self(Arc::new(ApiState { pem_readers: pem_readers::PemReaders::InPlace, ..Arc::unwrap_or_clone(self.0) }))
    }

    fn snapshot(&self) -> Result<Arc<Snapshot>, ApiError> {
        self.controller
            .snapshot()
            .ok_or_else(|| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, self.controller.why_no_snapshot()))
    }

    fn check_token(&self, token: &str, records: &Records) -> Option<tokens::Claims> {
        let claims = self.tokens.check(token, self.clock.now().wall)?;
        if let Some(credential) = claims.credential {
            records.get(credential)?;
        }
        records.get(claims.user)?.accepts_token(claims.stamp, claims.issued_at, claims.expires_at).then_some(claims)
    }

    fn draw<T>(&self, draw: impl FnOnce(&mut Rng) -> T) -> T {
        draw(&mut self.rng.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub fn router(api: Api) -> Router {
    router_over(services(api.cloud.is_none()).into(), api)
}

/// Like [`router`], for a simulation, which starts thousands of controllers. Their routes are built once.
#[cfg(feature = "sim")]
pub fn router_with_shared_routes(api: Api) -> Router {
    thread_local! {
        static STANDALONE: Router<Api> = services(true).into();
        static IN_CLOUD: Router<Api> = services(false).into();
    }
    let routes = if api.cloud.is_none() { &STANDALONE } else { &IN_CLOUD };
    router_over(routes.with(Router::clone), api)
}

fn router_over(services: Router<Api>, api: Api) -> Router {
    dashboard::in_front_of(on_a_port(services, octavia::error_body, api))
}

/// The network API alone, at the root, where Neutron has it.
pub fn network_router(api: Api) -> Router {
    on_a_port(with_health(neutron::routes(api.cloud.is_none())).into(), neutron::error_body, api)
}

/// A 503 that comes from outside the routers.
pub fn unavailable(message: String) -> Response {
    let error = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message);
    (error.status, [(header::RETRY_AFTER, "1")], Json(octavia::error_body(&error))).into_response()
}

/// Whether each controller answers for itself, also while it stands by.
pub fn is_about_this_controller(uri: &Uri) -> bool {
    tidied(uri).is_some_and(|uri| ["/healthcheck", "/metrics"].contains(&uri.path()))
}

/// Every method and path of a standalone service. No other serves more.
#[cfg(feature = "sim")]
pub fn every_route() -> Vec<(String, String)> {
    services(true).served().chain(dashboard::paths().map(|path| ("GET".into(), path.into()))).collect()
}

fn services(standalone: bool) -> Routes {
    let dialect = |prefix, routes: Routes, body| routes.layered(|router| error::shaped(router, body)).under(prefix);
    let mut services = dialect("/load-balancer", octavia::routes(), octavia::error_body as fn(&ApiError) -> Value)
        .merge(dialect("/network", neutron::routes(standalone), neutron::error_body));
    if standalone {
        services = services.merge(dialect("/identity", keystone::routes(), keystone::error_body)).merge(dialect(
            "/key-manager",
            barbican::routes(),
            barbican::error_body,
        ));
    }
    with_health(services.get("/metrics", "Show metrics, for Prometheus", metrics::scrape))
}

fn with_health(routes: Routes) -> Routes {
    let health = async |State(api): State<Api>| api.snapshot().map(|_| Json(json!({ "status": "ok" })));
    routes.get("/healthcheck", "Say whether requests can be served", health)
}

fn on_a_port(routes: Router<Api>, error_body: fn(&ApiError) -> Value, api: Api) -> Router {
    let routes = routes.layer(middleware::from_fn_with_state(api.clone(), within_budget));
    let routes = error::shaped(routes, error_body).with_state(api.clone());
    // A router's own layers run after it has matched the path, so tidying needs one outside it.
    Router::new().fallback_service(routes).layer(middleware::from_fn_with_state(api, front))
}

/// The reply to a read needs room, and a controller that still leads, even if it came from no snapshot.
async fn within_budget(State(api): State<Api>, mut request: Request, next: Next) -> Result<Response, ApiError> {
    let budget = api.budget.for_a_request();
    let is_read = request.method().is_safe();
    request.extensions_mut().insert(budget.clone());
    let response = next.run(request).await;
    if !is_read || response.status().is_server_error() {
        return Ok(response);
    }
    api.snapshot()?;
    budget.hold_reply(response).await
}

/// Tidies the path, and gives the request an id that is in its logs and its reply.
async fn front(State(api): State<Api>, mut request: Request, next: Next) -> Response {
    let id = format!("req-{}", api.draw(|rng| -> Id<()> { rng.id() }));
    if let Some(uri) = tidied(request.uri()) {
        *request.uri_mut() = uri;
    }
    let method = request.method().clone();
    let uri = request.uri().clone();
    request.extensions_mut().insert(call::FullUri(uri.clone()));
    let span = tracing::info_span!("request", %id);
    let started = tokio::time::Instant::now();
    let mut response = next.run(request).instrument(span.clone()).await;
    let path = uri.path();
    let status = response.status().as_u16();
    // A client can make up methods, and each would be a series.
    let known =
        ["GET", "POST", "PUT", "PATCH", "DELETE"].into_iter().find(|known| method == **known).unwrap_or("other");
    let meters = &api.controller.meters;
    meters.requests.with_label_values(&[known, response.status().as_str()]).inc();
    meters.request_time.with_label_values(&[known]).observe(started.elapsed().as_secs_f64());
    span.in_scope(|| match status {
        // A controller that stands by is asked this all day.
        503 if path == "/healthcheck" => tracing::debug!("{method} {path} {status}"),
        500.. => tracing::warn!("{method} {path} {status}"),
        ..400 if method.is_safe() => tracing::debug!("{method} {path} {status}"),
        _ => tracing::info!("{method} {path} {status}"),
    });
    response.headers_mut().extend(HeaderValue::try_from(id).ok().map(|id| (call::REQUEST_ID, id)));
    response
}

/// Without repeated or trailing slashes, or the `.json` that old clients add.
fn tidied(uri: &Uri) -> Option<Uri> {
    let segments: Vec<&str> = uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
    let path = segments.join("/");
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("/{}{query}", path.strip_suffix(".json").unwrap_or(&path)).parse().ok()
}
