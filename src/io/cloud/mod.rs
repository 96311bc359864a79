//! Taking Octavia's place in a cloud: asking its Keystone, Neutron and Barbican.

mod identity;
mod inquiry;
mod keeper;
mod ports;

use std::sync::Arc;
use std::time::Duration;

use axum::http::Method;
pub use keeper::keep_claims;
use serde_json::Value;
use tokio::time::timeout;

use self::identity::TokenCache;
use super::clock::Clock;
use super::controller::{CommandError, Controller};
use super::openstack::{Reply, Service, Session, Trouble, UserToken};
use lbaasd_core::cloud::{Errand, Named, News};
use lbaasd_core::model::{Fields, FromField, Refusal};
use lbaasd_core::plugin::{Action, Command, Done};

/// For one answer of a service.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// For all that one request has to ask, and again for all the ports that it needs.
const STAGE_LIMIT: Duration = Duration::from_secs(20);

pub struct Cloud {
    session: Session,
    tokens: TokenCache,
    clock: Clock,
}

#[derive(Debug, thiserror::Error)]
pub enum CloudError {
    #[error("The token is not valid.")]
    Unauthorized,
    #[error("{0} Nothing was changed. Try again.")]
    Trouble(#[from] Trouble),
    #[error(transparent)]
    Command(#[from] CommandError),
}

impl From<Refusal> for CloudError {
    fn from(refusal: Refusal) -> Self {
        Self::Command(refusal.into())
    }
}

impl Cloud {
    pub fn new(session: Session, clock: Clock) -> Arc<Self> {
        Arc::new(Self { session, tokens: TokenCache::default(), clock })
    }

    /// Runs a command with what the cloud shows its caller, and has the ports made that it needs.
    pub async fn execute(
        self: &Arc<Self>,
        controller: &Controller,
        command: Command,
        named: Named,
        user: UserToken<'_>,
    ) -> Result<Done, CloudError> {
        let facts = in_time(self.inquire(named, user)).await?;
        let (cloud, controller) = (self.clone(), controller.clone());
        // A client that hangs up must not leave the intent open.
        let finish =
            tokio::spawn(async move { cloud.run(&controller, command, Errand { facts, made: Vec::new() }).await });
        finish.await.unwrap_or(Err(CommandError::Unknown.into()))
    }

    async fn run(&self, controller: &Controller, command: Command, mut errand: Errand) -> Result<Done, CloudError> {
        let run = |errand| controller.execute(Command { errand: Some(errand), ..command.clone() });
        let first = run(errand.clone()).await?;
        if first.orders.is_empty() {
            return Ok(first);
        }
        let make_all = async {
            for order in &first.orders {
                errand.made.push((order.clone(), self.make_port(order).await?));
            }
            Ok(())
        };
        let result = match in_time(make_all).await {
            Ok(()) => run(errand).await.map_err(CloudError::from),
            Err(error) => Err(error),
        };
        if let Err(error) = &result {
            // If this is lost too, the intent runs out.
            drop(
                tell(
                    controller,
                    News::Abandoned { in_doubt: matches!(error, CloudError::Trouble(_)), orders: first.orders },
                )
                .await,
            );
        }
        result
    }

    async fn neutron(&self, method: Method, path: &str, body: Value) -> Result<Reply, Trouble> {
        self.session.call(Service::Network, method, path, &body).await
    }
}

async fn tell(controller: &Controller, news: News) -> Result<Done, CommandError> {
    controller.execute(Command::internal(Action::Cloud(news))).await
}

async fn in_time<T>(stage: impl Future<Output = Result<T, CloudError>>) -> Result<T, CloudError> {
    let late =
        |_| network_trouble(format!("or the key manager took over {} s for this request", STAGE_LIMIT.as_secs()));
    timeout(STAGE_LIMIT, stage).await.map_err(late)?
}

fn network_trouble(problem: impl Into<String>) -> Trouble {
    Trouble { service: Service::Network, problem: problem.into() }
}

/// Reads one of Neutron's views. A refusal is then not the caller's fault.
fn read<T>(view: Value, read: impl FnOnce(Fields) -> Result<T, Refusal>) -> Result<T, Trouble> {
    let result = Fields::from_field(view).and_then(|fields| read(fields).map_err(|refusal| refusal.to_string()));
    result.map_err(|why| network_trouble(format!("sent what lbaasd cannot use ({})", why.trim_end_matches('.'))))
}
