//! The dashboard's files. They hold no data: the page signs in and calls the APIs like any other client.

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderValue, Method, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};

/// Only our own files run, only our own APIs are called, and the browser refuses to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

struct File {
    path: &'static str,
    media_type: &'static str,
    text: &'static str,
}

macro_rules! files {
    ($($media_type:literal: $($name:literal),+;)+) => {
        [$($(File {
            path: concat!("/dashboard/", $name),
            media_type: concat!($media_type, "; charset=utf-8"),
            text: include_str!(concat!("web/", $name)),
        }),+),+]
    };
}

const PAGE: File = File { path: "/", media_type: "text/html; charset=utf-8", text: include_str!("web/index.html") };
const FILES: &[File] = &files! {
    "image/svg+xml": "logo.svg";
    "text/css":
        "styles/base.css", "styles/detail.css", "styles/forms.css", "styles/lists.css";
    "text/javascript":
        "main.js",
        "api/client.js", "api/http.js", "api/resources.js", "api/session.js",
        "changes/certificates.js", "changes/check.js", "changes/create.js", "changes/host.js",
        "changes/listener-copy.js", "changes/listener.js", "changes/load-balancer.js", "changes/member-lines.js",
        "changes/member.js", "changes/pool.js", "changes/route-match.js", "changes/route-target.js", "changes/route.js",
        "changes/token.js", "changes/tree.js",
        "forms/control.js", "forms/dialog.js", "forms/form.js", "forms/preview.js", "forms/propose.js",
        "forms/refusal.js", "forms/values.js",
        "model/health.js", "model/routes.js", "model/search.js", "model/traffic.js", "model/tree.js",
        "ui/chart.js", "ui/dom.js", "ui/format.js", "ui/location.js", "ui/poll.js", "ui/scroll.js", "ui/widgets.js",
        "views/hosts.js", "views/list.js", "views/projects.js", "views/sign-in.js", "views/tokens.js",
        "views/detail/access-log.js", "views/detail/charts.js", "views/detail/diagram.js", "views/detail/listeners.js",
        "views/detail/overview.js", "views/detail/page.js", "views/detail/pools.js", "views/detail/wires.js";
};

#[cfg(feature = "sim")]
pub fn paths() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|file| file.path)
}

/// Outside the APIs' routers, so that whatever is not for the dashboard is answered as if there were none.
pub fn in_front_of(apis: Router) -> Router {
    apis.layer(middleware::from_fn(serve))
}

async fn serve(request: Request, next: Next) -> Response {
    let is_root = request.uri().path() == PAGE.path;
    let mut response = match wanted(&request) {
        Some(file) => {
            let headers = [
                (header::CONTENT_TYPE, file.media_type),
                (header::CONTENT_SECURITY_POLICY, POLICY),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::REFERRER_POLICY, "no-referrer"),
                // After an upgrade, old modules must not meet new ones.
                (header::CACHE_CONTROL, "no-cache"),
            ];
            (headers, file.text).into_response()
        }
        None => next.run(request).await,
    };
    if is_root {
        response.headers_mut().append(header::VARY, HeaderValue::from_static("accept"));
    }
    response
}

fn wanted(request: &Request) -> Option<&'static File> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return None;
    }
    let path = request.uri().path();
    // Browsers name HTML first. Some API clients name it after JSON, and most take `*/*`.
    let accept = request.headers().get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    if path == PAGE.path && accept.is_some_and(|accept| accept.starts_with("text/html")) {
        return Some(&PAGE);
    }
    FILES.iter().find(|file| file.path == path)
}
