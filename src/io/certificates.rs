//! The loop that places the orders for certificates which are due, and stores how each went.

use std::collections::BTreeSet;
use std::sync::Arc;

use lbaasd_core::acme::{self, AccountKey, OrderEvent};
use lbaasd_core::model::{AcmeCause, AcmeFailure, DomainName, ListenerId, ProjectId, Refusal, SecretBytes};
use lbaasd_core::plugin::{Action, Command, Snapshot};
use lbaasd_core::time::{Backoff, Timestamp};
use tokio::time::{sleep, timeout};

use super::clock::Clock;
use super::controller::{CommandError, Controller};
use super::recurring::keep_doing;

pub trait Authority: Send + Sync + 'static {
    /// Returns the new key, the certificate and its chain.
    fn order(
        &self,
        account: &AccountKey,
        hosts: &BTreeSet<DomainName>,
    ) -> impl Future<Output = Result<SecretBytes, AcmeFailure>> + Send;
}

pub async fn keep_certificates(authority: impl Authority, controller: Controller, clock: Clock) -> anyhow::Result<()> {
    let authority = Arc::new(authority);
    let own_clock = clock.clone();
    let run = move |controller, project| {
        let authority = authority.clone();
        let clock = own_clock.clone();
        async move {
            place_next_order(&*authority, &controller, &project, &clock).await;
            acme::BETWEEN_A_PROJECTS_ORDERS
        }
    };
    keep_doing(controller, clock, acme::ORDERS_AT_ONCE, due_projects, run).await
}

fn due_projects(snapshot: &Snapshot, now: Timestamp) -> BTreeSet<ProjectId> {
    acme::due_projects(&snapshot.records, snapshot.settings.acme_directory.as_deref(), now)
}

async fn place_next_order(
    authority: &impl Authority,
    controller: &Controller,
    project: &ProjectId,
    clock: &Clock,
) -> Option<()> {
    let (listener, key) = {
        let snapshot = controller.snapshot()?;
        let listener = acme::next_order(
            &snapshot.records,
            project,
            snapshot.settings.acme_directory.as_deref(),
            clock.now().wall,
        )?;
        (listener.id, AccountKey::of(project, &snapshot.settings.vault).ok()?)
    };
    let begun = controller.commit(Command::internal(Action::Acme(listener, OrderEvent::Begins))).await.ok()?;
    let hosts = begun.snapshot.records.get(listener)?.acme.as_ref()?.hosts.clone();
    drop(begun);
    let too_slow = |_| {
        Err(AcmeFailure::new(AcmeCause::Unreachable, format!("the order took over {} s", acme::ORDER_LIMIT.as_secs())))
    };
    let event = match timeout(acme::ORDER_LIMIT, authority.order(&key, &hosts)).await.unwrap_or_else(too_slow) {
        Ok(pem) => OrderEvent::Issued(pem),
        Err(failure) => {
            tracing::warn!(%listener, "could not get a certificate: {}", failure.detail);
            OrderEvent::Failed(failure)
        }
    };
    let refusal = report(controller, listener, event).await.filter(|refusal| *refusal != Refusal::Stale)?;
    let failure = AcmeFailure::new(AcmeCause::UnusableCertificate, refusal);
    report(controller, listener, OrderEvent::Failed(failure)).await.map(drop)
}

/// A certificate that is lost counts against the authority's limits, so a store that is away is waited for.
async fn report(controller: &Controller, listener: ListenerId, event: OrderEvent) -> Option<Refusal> {
    let mut backoff = Backoff::default();
    let command = Command::internal(Action::Acme(listener, event));
    loop {
        match controller.commit(command.clone()).await {
            Ok(_) => return None,
            Err(CommandError::Refused(refusal)) => return Some(refusal),
            Err(_) => {}
        }
        sleep(backoff.next_pause()).await;
    }
}
