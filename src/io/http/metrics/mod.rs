//! `/metrics`, in Prometheus's format. All but the [meters](crate::io::meters) is read from the snapshot.

mod families;
mod series;

use std::convert::Infallible;

use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lbaasd_core::model::*;
use lbaasd_core::plugin::Snapshot;
use lbaasd_core::state::Records;
use prometheus::{TEXT_FORMAT, TextEncoder};

use self::families::Families;
use super::call::Call;
use super::{Api, ApiError};

/// A request whose token has not been checked yet.
pub struct Scrape {
    api: Api,
    request: Request,
}

impl FromRequest<Api> for Scrape {
    type Rejection = Infallible;

    async fn from_request(request: Request, api: &Api) -> Result<Self, Infallible> {
        Ok(Self { api: api.clone(), request })
    }
}

/// A scraper's own token shows everything, also on a controller that does not lead. A user's shows what they may read.
pub async fn scrape(Scrape { api, request }: Scrape) -> Result<Response, ApiError> {
    let bearer =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let budget = request.extensions().get().cloned().unwrap_or_else(|| api.budget.for_a_request());
    let caller = match bearer {
        Some(token) if api.tokens.is_for_metrics(token.trim()) => Caller::internal(),
        _ => Call::from_request(request, &api).await?.caller,
    };
    budget.charge_to(&caller.project);
    caller.needs(Access::Read)?;
    let snapshot = api.controller.snapshot();
    // A listener may have certificates to read.
    let size =
        |it: &Records| it.count_all::<Member>() + it.count_all::<LoadBalancer>() + it.count_all::<Listener>() * 100;
    let size = snapshot.as_ref().map_or(0, |it| size(&it.records));
    let text = budget.scan(size, move || {
        render(&api, snapshot.as_deref(), &caller)
            .map_err(|error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))
    });
    Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], text.await?).into_response())
}

fn render(api: &Api, snapshot: Option<&Snapshot>, caller: &Caller) -> prometheus::Result<String> {
    let mut own = Families::default();
    own.put("leader", "Whether this controller leads", &[], snapshot.is_some())?;
    if let Some(snapshot) = snapshot {
        series::add_all(&mut own, snapshot, caller, api.clock.now().wall)?;
    }
    let mut families = if caller.is_admin() { api.controller.meters.registry.gather() } else { Vec::new() };
    families.extend(own.gather()?);
    TextEncoder.encode_to_string(&families)
}
