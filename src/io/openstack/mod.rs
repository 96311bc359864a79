//! A client for OpenStack's APIs: signing in, finding services in the catalog, and paging.

mod account;
mod session;

use std::io;

use lbaasd_core::choice;

pub use account::Account;
use axum::http::{Request, Response, StatusCode};
use bytes::Bytes;
use futures::future::BoxFuture;
use serde_json::Value;
pub use session::{CloudSession, UserToken};

/// Carries one request. It follows no redirect, since the request holds a token.
pub trait HttpTransport: Send + Sync + 'static {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, io::Result<Response<Bytes>>>;
}

choice!(
    /// By its type in the catalog.
    Service { Identity = "identity", Network = "network", KeyManager = "key-manager", LoadBalancer = "load-balancer" }
);

impl Service {
    /// What its paths begin with. A catalog's URL may or may not end in that.
    fn versions(self) -> &'static [&'static str] {
        match self {
            Self::Identity => &["/v3"],
            Self::Network => &["/v2.0"],
            Self::KeyManager => &["/v1"],
            Self::LoadBalancer => &["/v2.0", "/v2"],
        }
    }
}

/// A service was down or slow, or answered in a way that the caller cannot mend. It holds no URL or token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("The {service} service {problem}.")]
pub struct ServiceError {
    pub service: Service,
    pub problem: String,
}

/// Any answer but a server's error.
pub struct Reply {
    pub service: Service,
    pub status: StatusCode,
    pub body: Bytes,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// An error's words, in whichever service's shape they came.
    pub fn message(&self) -> String {
        let body = self.json();
        let places = ["/NeutronError/message", "/error/message", "/faultstring", "/description", "/message"];
        let message = places.iter().find_map(|place| body.pointer(place)?.as_str()).or(self.status.canonical_reason());
        message.unwrap_or_default().trim_end_matches('.').chars().filter(|c| !c.is_control()).take(500).collect()
    }

    /// The body of a success.
    pub fn accepted(&self) -> Result<Value, ServiceError> {
        if self.status.is_success() { Ok(self.json()) } else { Err(self.unexpected()) }
    }

    pub fn unexpected(&self) -> ServiceError {
        ServiceError {
            service: self.service,
            problem: format!("answered {}: {}", self.status.as_u16(), self.message()),
        }
    }
}
