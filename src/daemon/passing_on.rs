//! A controller that stands by passes API requests on to the one that leads.
//!
//! They go to the leader's `agent_listen` port, where both ends prove the controllers' key. So the leader's API needs
//! no address or certificate that the others know, and it can believe what they say of the client.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use crate::io::controller::{CommandError, Controller};
use crate::io::http::{self, Peer};
use crate::io::leadership::Leadership;
use crate::io::real::link::tls::{self, KeyPair};
use crate::io::remote::ANSWER_LIMIT;

const ARRIVAL: HeaderName = HeaderName::from_static("x-lbaasd-arrival");
const LOOK_AT_LEASE_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ApiPort {
    All,
    /// That of `network_listen`.
    Network,
}

/// How a request came to the controller that passes it on.
#[derive(Serialize, Deserialize)]
struct Arrival {
    port: ApiPort,
    client: IpAddr,
    uses_tls: bool,
}

#[derive(Clone)]
pub struct Standby {
    pub controller: Controller,
    pub key: KeyPair,
}

impl Standby {
    pub fn in_front_of(&self, own: Router, port: ApiPort) -> Router {
        match self.controller.leadership() {
            Some(_) => own.layer(middleware::from_fn_with_state((self.clone(), port), pass_on)),
            None => own,
        }
    }

    async fn connect(&self, address: &str) -> io::Result<SendRequest<Body>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let stream = tls::connect_for_api(stream, &self.key).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

async fn pass_on(State((standby, port)): State<(Standby, ApiPort)>, mut request: Request, own: Next) -> Response {
    let leadership = standby.controller.leadership().filter(|_| !http::is_about_this_controller(request.uri()));
    let Some((leadership, Ok(address))) = leadership.map(|it| (it, it.leaders_address())) else {
        return own.run(request).await;
    };
    let connected = timeout(ANSWER_LIMIT, standby.connect(&address)).await.unwrap_or_else(|late| Err(late.into()));
    let mut leader = match connected {
        Ok(leader) => leader,
        Err(error) => {
            tracing::debug!("cannot pass a request on to {address}: {error}");
            // It has had no effect, and gets the 503 that says so.
            return own.run(request).await;
        }
    };
    let peer = request.extensions().get::<Peer>().copied().unwrap_or_default();
    let arrival = lbaasd_core::to_json(&Arrival { port, client: peer.address, uses_tls: peer.uses_tls });
    drop_hop_headers(request.headers_mut());
    request.headers_mut().extend(HeaderValue::try_from(arrival).ok().map(|value| (ARRIVAL, value)));
    let is_read = request.method().is_safe();
    let reply = tokio::select! {
        reply = leader.send_request(request) => reply.ok(),
        () = leader_is_replaced(leadership, &address) => None,
    };
    match reply {
        Some(mut reply) => {
            drop_hop_headers(reply.headers_mut());
            reply.into_response()
        }
        None if is_read => http::unavailable("The controller that leads did not answer. Try again.".into()),
        None => http::unavailable(CommandError::Unknown.to_string()),
    }
}

/// These are about one connection, and not about the request.
fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in [header::CONNECTION, header::EXPECT, header::UPGRADE, ARRIVAL] {
        headers.remove(name);
    }
}

/// One that stands still never answers, and never hangs up.
async fn leader_is_replaced(leadership: &Leadership, address: &str) {
    while leadership.leaders_address().is_ok_and(|now| now == address) {
        sleep(LOOK_AT_LEASE_EVERY).await;
    }
    // One that has released the lease in good order still sends the replies that it has.
    sleep(ANSWER_LIMIT).await;
}

/// The leader's end. Only a link on which the controllers' key was proved may reach it.
pub fn passed_on_router(all: Router, network: Router) -> Router {
    Router::new().fallback(async move |mut request: Request| {
        let arrival = request.headers().get(ARRIVAL);
        let Some(arrival) = arrival.and_then(|value| serde_json::from_slice::<Arrival>(value.as_bytes()).ok()) else {
            return http::unavailable("The request was not passed on as this controller expects.".into());
        };
        request.extensions_mut().insert(Peer { address: arrival.client, uses_tls: arrival.uses_tls });
        let router = match arrival.port {
            ApiPort::All => all,
            ApiPort::Network => network,
        };
        router.oneshot(request).await.into_response()
    })
}
