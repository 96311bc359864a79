//! Taking Octavia's place in a cloud: asking its Keystone, Neutron and Barbican.

mod identity;
mod inquiry;
mod inspection;
mod ports;
mod reconciler;

use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
pub use reconciler::keep_claims;
use serde_json::Value;
use tokio::time::timeout;

use self::identity::TokenCache;
use super::clock::Clock;
use super::controller::{CommandError, Controller};
use super::openstack::{CloudSession, Reply, Service, ServiceError, UserToken};
use lbaasd_core::cloud::{CloudContext, CloudEvent, CloudReferences, MadePort, PortRequest};
use lbaasd_core::model::{Fields, FromField, Refusal};
use lbaasd_core::plugin::{Action, Command, CommandOutcome, Need, Provided};

/// For one answer of a service.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// For all that one request has to ask, and again for all the ports that it needs.
const STAGE_LIMIT: Duration = Duration::from_secs(20);

pub struct Cloud {
    session: CloudSession,
    tokens: TokenCache,
    clock: Clock,
}

#[derive(Debug, thiserror::Error)]
pub enum CloudError {
    #[error("The token is not valid.")]
    Unauthorized,
    #[error("{0} Nothing was changed. Try again.")]
    ServiceError(#[from] ServiceError),
    #[error(transparent)]
    Command(#[from] CommandError),
}

impl From<Refusal> for CloudError {
    fn from(refusal: Refusal) -> Self {
        Self::Command(refusal.into())
    }
}

impl Cloud {
    pub fn new(session: CloudSession, clock: Clock) -> Arc<Self> {
        Arc::new(Self { session, tokens: TokenCache::default(), clock })
    }

    /// What the cloud shows a caller of the things that their request names.
    pub async fn context(&self, named: CloudReferences, user: UserToken<'_>) -> Result<CloudContext, CloudError> {
        let facts = in_time(self.inquire(named, user)).await?;
        Ok(CloudContext { facts, made: Vec::new() })
    }

    /// Gives a command to the controller, and again with the ports that it asks for.
    pub async fn run_with_ports(
        &self,
        controller: &Controller,
        mut command: Command,
    ) -> Result<CommandOutcome, CloudError> {
        loop {
            match controller.execute(command.clone()).await {
                Ok(CommandOutcome::Needs(Need::Ports(requests))) => {
                    command.provide(Provided::Ports(self.make_ports(controller, requests).await?));
                }
                Ok(committed @ CommandOutcome::Committed(_)) => return Ok(committed),
                other => {
                    abandon(controller, command.provided_ports(), false).await;
                    return Ok(other?);
                }
            }
        }
    }

    async fn make_ports(
        &self,
        controller: &Controller,
        port_requests: Vec<PortRequest>,
    ) -> Result<Vec<(PortRequest, MadePort)>, CloudError> {
        let make_all = async {
            let mut made = Vec::new();
            for port_request in &port_requests {
                made.push((port_request.clone(), self.make_port(port_request).await?));
            }
            Ok(made)
        };
        let result = in_time(make_all).await;
        if let Err(error) = &result {
            abandon(controller, port_requests, matches!(error, CloudError::ServiceError(_))).await;
        }
        result
    }

    async fn neutron(&self, method: Method, path: &str, body: Value) -> Result<Reply, ServiceError> {
        self.session.call(Service::Network, method, path, &body).await
    }
}

/// Has the ports of a failed request deleted. With `in_doubt`, Neutron may yet make one of them.
async fn abandon(controller: &Controller, port_requests: Vec<PortRequest>, in_doubt: bool) {
    if !port_requests.is_empty() {
        // If this is lost too, the intent runs out.
        drop(tell(controller, CloudEvent::Abandoned { port_requests, in_doubt }).await);
    }
}

async fn tell(controller: &Controller, event: CloudEvent) -> Result<(), CommandError> {
    controller.commit(Command::internal(Action::Cloud(event))).await.map(drop)
}

async fn in_time<T>(stage: impl Future<Output = Result<T, CloudError>>) -> Result<T, CloudError> {
    let late =
        |_| network_trouble(format!("or the key manager took over {} s for this request", STAGE_LIMIT.as_secs()));
    timeout(STAGE_LIMIT, stage).await.map_err(late)?
}

fn network_trouble(problem: impl Into<String>) -> ServiceError {
    ServiceError { service: Service::Network, problem: problem.into() }
}

/// Reads one of Neutron's views. A refusal is then not the caller's fault.
fn read<T>(view: Value, read: impl FnOnce(Fields) -> Result<T, Refusal>) -> Result<T, ServiceError> {
    let result = Fields::from_field(view).and_then(|fields| read(fields).map_err(|refusal| refusal.to_string()));
    result.map_err(|why| network_trouble(format!("sent what lbaasd cannot use ({})", why.trim_end_matches('.'))))
}
