//! A request, taken apart once for every handler.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, RawPathParams, Request};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use lbaasd_core::api;
use lbaasd_core::model::{
    ApplicationCredential, Caller, Dialect, Fields, FromField, Generation, Id, IdempotencyKey, JsonSize, Name, Refusal,
    User,
};
use lbaasd_core::plugin::{Action, Command, DryRun, Snapshot};
use lbaasd_core::secrets::Vault;
use lbaasd_core::state::{Records, Stored};
use lbaasd_core::time::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::Api;
use super::budget::{LARGEST_BODY, RequestBudget, SMALL_BODY};
use super::error::ApiError;
use super::execution::Finished;
use super::peer::Peer;
use crate::io::openstack::UserToken;
use crate::io::shares::Share;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-openstack-request-id");
/// A name of 253 characters, with a port.
const LONGEST_HOST: usize = 260;
const LONGEST_TOKEN: usize = 4 << 10;

type BoxedReply<'a> = Box<dyn FnOnce(&Call, Uuid) -> Result<Response, ApiError> + Send + 'a>;

/// The tidied path and query, before routers cut their prefixes off.
#[derive(Clone)]
pub struct FullUri(pub Uri);

/// What every request has, whether or not it has a token.
pub struct RequestContext {
    pub api: Api,
    pub headers: HeaderMap,
    pub uri: Uri,
    pub bytes: Bytes,
    pub peer: Peer,
    pub budget: RequestBudget,
    _shares: Vec<Share>,
    parsed_share: OnceLock<Option<Share>>,
}

/// A request with a valid token.
pub struct Call {
    pub request: RequestContext,
    /// `None` inside OpenStack, where users are Keystone's records and not ours.
    pub user: Option<Id<User>>,
    user_name: Option<Name>,
    /// The one that the token was issued for.
    pub credential: Option<Id<ApplicationCredential>>,
    idempotency_key: Option<IdempotencyKey>,
    /// A router that is not Octavia's says so in the request's extensions.
    pub dialect: Dialect,
    pub caller: Caller,
    /// As the request found it, and after [`Call::execute`] as it left it.
    pub snapshot: Arc<Snapshot>,
    pub query: Vec<(String, String)>,
    /// Those that a view is to show, if the query names any.
    pub fields: Option<BTreeSet<String>>,
    path_values: Vec<(String, String)>,
}

impl FromRequest<Api> for RequestContext {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Api) -> Result<Self, ApiError> {
        Self::read(request, api, SMALL_BODY).await
    }
}

impl FromRequest<Api> for Call {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Api) -> Result<Self, ApiError> {
        let (mut parts, body) = request.into_parts();
        let on_arrival = api.snapshot()?;
        let token = token_in(&parts.headers)?;
        let (claims, in_cloud) = match &api.cloud {
            Some(cloud) => (None, Some(cloud.caller(token, parts.extensions.get().copied().map(Peer::client)).await?)),
            None => (Some(api.check_token(token.0, &on_arrival.records).ok_or_else(ApiError::unauthorized)?), None),
        };
        let full_path = parts.extensions.get::<FullUri>().map_or(parts.uri.path(), |uri| uri.0.path());
        if in_cloud.as_ref().is_some_and(|owner| !owner.rules.allow(parts.method.as_str(), full_path)) {
            let message = "No access rule of the application credential allows this request.";
            return Err(ApiError::new(StatusCode::UNAUTHORIZED, message));
        }
        let in_cloud = in_cloud.map(|owner| (owner.caller, owner.user_name));
        let project = in_cloud.as_ref().map(|(caller, _)| caller.project.clone());
        let project = project.or_else(|| Some(claims?.project?.uuid().into())).ok_or_else(ApiError::unauthorized)?;
        if let Some(budget) = parts.extensions.get::<RequestBudget>() {
            budget.charge_to(&project);
        }
        let path = RawPathParams::from_request_parts(&mut parts, api)
            .await
            .map_err(|error| ApiError::bad_request(error.body_text()))?;
        let dialect = parts.extensions.get().copied().unwrap_or_default();
        let request = RequestContext::read(Request::from_parts(parts, body), api, LARGEST_BODY).await?;
        let snapshot = api.snapshot()?;
        let own = |claims: super::tokens::Claims| {
            Some((claims.caller(&snapshot.records)?, Some(snapshot.records.get(claims.user)?.name.clone())))
        };
        let (caller, user_name) = in_cloud.or_else(|| own(claims?)).ok_or_else(ApiError::unauthorized)?;
        let query: Vec<(String, String)> =
            form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let fields = query.iter().filter(|(name, _)| name == "fields").flat_map(|(_, list)| list.split(','));
        let fields = Some(BTreeSet::from_iter(fields.map(String::from))).filter(|fields| !fields.is_empty());
        let path_values = path.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Self {
            request,
            user: claims.map(|claims| claims.user),
            user_name,
            credential: claims.and_then(|claims| claims.credential),
            idempotency_key: None,
            dialect,
            caller,
            snapshot,
            query,
            fields,
            path_values,
        })
    }
}

impl RequestContext {
    async fn read(request: Request, api: &Api, largest: usize) -> Result<Self, ApiError> {
        let (mut parts, body) = request.into_parts();
        let budget: RequestBudget = parts.extensions.remove().unwrap_or_else(|| api.budget.for_a_request());
        let (bytes, _shares) = budget.read_body(body, largest).await?;
        let uri = parts.extensions.remove::<FullUri>().map_or(parts.uri, |uri| uri.0);
        let peer = parts.extensions.remove().unwrap_or_default();
        Ok(Self {
            api: api.clone(),
            headers: parts.headers,
            uri,
            bytes,
            peer,
            budget,
            _shares,
            parsed_share: OnceLock::new(),
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The scheme and authority by which the client reached us, also through a proxy.
    pub fn origin(&self) -> String {
        let scheme =
            if self.peer.uses_tls || self.header("x-forwarded-proto") == Some("https") { "https" } else { "http" };
        let is_host = |host: &&str| host.len() <= LONGEST_HOST && host.parse::<Authority>().is_ok();
        format!("{scheme}://{}", self.header(header::HOST.as_str()).filter(is_host).unwrap_or("localhost"))
    }

    pub fn body(&self) -> Result<Fields, ApiError> {
        let media_type = self.header(header::CONTENT_TYPE.as_str()).map(str::to_ascii_lowercase);
        if !self.bytes.is_empty() && media_type.is_some_and(|media_type| !media_type.starts_with("application/json")) {
            return Err(ApiError::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "The Content-Type must be application/json.",
            ));
        }
        let json = self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes);
        if self.parsed_share.get().is_none() {
            let bulk = JsonSize::of(json).map_err(|rule| ApiError::bad_request(format!("The body {rule}.")))?;
            drop(self.parsed_share.set(self.budget.share_to_parse(bulk, json.len())?));
        }
        let value: Value = serde_json::from_slice(json)
            .map_err(|error| ApiError::bad_request(format!("The body is not JSON: {error}.")))?;
        Fields::from_field(value).map_err(|rule| ApiError::bad_request(format!("The body {rule}.")))
    }

    /// The fields inside a body such as `{"pool": {...}}`.
    pub fn fields_under(&self, wrapper: &str) -> Result<Fields, ApiError> {
        let mut body = self.body()?;
        let fields = body.required(wrapper)?;
        body.finish()?;
        Ok(fields)
    }
}

impl Call {
    pub fn records(&self) -> &Records {
        &self.snapshot.records
    }

    pub fn path_value(&self, name: &str) -> &str {
        self.path_values.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    /// The record that a part of the path names. Clients try names there too, and expect a 404.
    pub fn named_in_path<R: Stored>(&self, name: &str) -> Result<&R, Refusal> {
        let text = self.path_value(name);
        Id::parse(text).and_then(|id| self.records().get(id)).ok_or_else(|| Refusal::not_found::<R>(text))
    }

    pub fn query_values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.query.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn query_flag(&self, name: &str) -> Result<bool, Refusal> {
        let flag = self.query_values(name).last().map(|text| bool::from_field(text.into())).transpose();
        flag.map(Option::unwrap_or_default).map_err(|rule| Refusal::Invalid { field: name.into(), rule })
    }

    pub fn parse<T: api::Request>(&self, fields: &Fields) -> Arc<T> {
        // `execute` refuses a flag that is neither true nor false.
        if self.query_flag("verbatim") == Ok(true) { api::parse_verbatim(fields) } else { api::parse(fields) }
    }

    /// The request inside a body such as `{"pool": {...}}`.
    pub fn parse_body<T: api::Request>(&self, wrapper: &str) -> Result<Arc<T>, ApiError> {
        Ok(self.parse(&self.request.fields_under(wrapper)?))
    }

    /// For a create: if the request has an `Idempotency-Key`, sending it again will make nothing more.
    pub fn take_idempotency_key(&mut self) -> Result<(), ApiError> {
        const HEADER: &str = "Idempotency-Key";
        let Some(given) = self.request.headers.get(HEADER) else { return Ok(()) };
        let key: Name =
            String::from_utf8_lossy(given.as_bytes()).parse().map_err(|rule| Refusal::invalid(HEADER, rule))?;
        if key.is_empty() {
            return Err(Refusal::invalid(HEADER, "must not be empty").into());
        }
        let request = format!("{} {}", self.request.uri.path(), Value::from(self.request.body()?));
        self.idempotency_key = Some(IdempotencyKey::new(&self.caller.project, &key, &request));
        Ok(())
    }

    /// Runs a command. Once its change is durable, `reply` is given the state after it and the id of what it made or
    /// changed. A dry run is answered with its preview instead.
    pub fn execute<'a, T: IntoResponse>(
        &'a mut self,
        action: Action,
        reply: impl FnOnce(&Self, Uuid) -> Result<T, ApiError> + Send + 'a,
    ) -> impl Future<Output = Result<Response, ApiError>> + 'a {
        // Boxed, so that the rest is not compiled again for each handler.
        self.execute_boxed(action, Box::new(|call, id| reply(call, id).map(T::into_response)))
    }

    /// Like [`Self::execute`], for a reply without a body.
    pub async fn execute_with_status(&mut self, action: Action, status: StatusCode) -> Result<Response, ApiError> {
        self.execute(action, move |_, _| Ok(status)).await
    }

    async fn execute_boxed(&mut self, action: Action, reply: BoxedReply<'_>) -> Result<Response, ApiError> {
        let command = self.command(action)?;
        match self.run_to_end(command).await? {
            Finished::Committed(committed) => {
                self.snapshot = committed.snapshot.into();
                reply(self, committed.id)
            }
            Finished::Previewed(dry_run) => {
                let caller = self.caller.clone();
                let vault = self.snapshot.settings.vault.clone();
                let now = self.request.api.clock.now().wall;
                let cost = dry_run.render_cost();
                let body = self.request.budget.scan(cost, move || preview(&dry_run, &caller, &vault, now)).await?;
                Ok(body.into_response())
            }
        }
    }

    fn command(&self, action: Action) -> Result<Command, ApiError> {
        let if_match = self.request.header(header::IF_MATCH.as_str()).filter(|tag| *tag != "*");
        Ok(Command {
            pem_files: Some(Arc::default()),
            author: self.user_name.clone(),
            dialect: self.dialect,
            // A tag that we never gave out matches no generation.
            if_match: if_match.map(|tag| tag.trim_matches('"').parse().map_or(Generation::NONE, Generation)),
            idempotency_key: self.idempotency_key.clone(),
            dry_run: self.query_flag("dry_run")?,
            verbatim: self.query_flag("verbatim")?,
            ..Command::new(self.caller.clone(), action)
        })
    }
}

pub(super) fn token_in(headers: &HeaderMap) -> Result<UserToken<'_>, ApiError> {
    let token = headers.get("x-auth-token").and_then(|token| token.to_str().ok());
    token.filter(|token| (1..=LONGEST_TOKEN).contains(&token.len())).map(UserToken).ok_or_else(ApiError::unauthorized)
}

fn preview(dry_run: &DryRun, caller: &Caller, vault: &Vault, now: Timestamp) -> Result<Json<Value>, ApiError> {
    let previews = dry_run.previews(caller).map_err(|error| ApiError::bad_request(error.to_string()))?;
    let changes = previews.iter().map(
        |change| json!({ "loadbalancer_id": change.load_balancer, "reload": change.reloads, "diff": change.diff }),
    );
    let mut view = json!({ "changes": changes.collect::<Vec<_>>() });
    let invalid = dry_run.invalid_certificates(vault, now);
    if !invalid.is_empty() {
        let views = invalid.iter().map(|it| {
            let [not_before, not_after] = [it.not_before, it.not_after].map(|time| time_text(time, ""));
            json!({ "protocol_port": it.port, "ref": it.reference, "not_before": not_before, "not_after": not_after })
        });
        view["invalid_certificates"] = views.collect();
    }
    Ok(Json(json!({ "dry_run": view })))
}

/// A time as the OpenStack APIs write it. Each adds its own suffix.
pub fn time_text(time: Timestamp, suffix: &str) -> String {
    let time = jiff::Timestamp::from_microsecond(time.0).unwrap_or_default();
    format!("{}{suffix}", time.strftime("%Y-%m-%dT%H:%M:%S"))
}
