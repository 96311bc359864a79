//! What is remembered of a load balancer for as long as it exists, and when it is read again.

use std::sync::Arc;
use std::time::Duration;

use super::addresses::Vip;
use super::calls::LoadBalancerView;
use super::conditions::Problem;
use super::readiness::{IN_ERROR, PENDING};
use super::wanted::Wanted;
use crate::model::ProvisioningStatus;
use crate::plugin::ServingStatus;
use crate::time::Uptime;

/// A pending load balancer is read again after as long as it has taken so far, within these bounds.
const SHORTEST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_secs(1);
/// Its owner is told of a change that is pending for longer.
const PATIENCE: Duration = Duration::from_secs(10);
/// How soon after its load balancer a Service is expected to have its first EndpointSlice.
const ENDPOINTS_TIME: Duration = Duration::from_secs(2);
/// A reason whose words alone have changed is read again after this.
const REASON_LIFE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Existing {
    pub view: LoadBalancerView,
    /// What it was last made to be, unless its generation has changed since.
    pub applied: Option<Arc<Wanted>>,
    /// The VIPs of a replacement that has passed a dry run.
    pub replaceable_by: Option<Vec<Vip>>,
    pub read_again_at: Option<Uptime>,
    first_read_at: Uptime,
    read_at: Uptime,
    written_at: Uptime,
    pending_since: Option<Uptime>,
}

impl Existing {
    pub fn new(view: LoadBalancerView, now: Uptime) -> Self {
        let mut existing = Self {
            view: view.clone(),
            applied: None,
            replaceable_by: None,
            read_again_at: None,
            first_read_at: now,
            read_at: now,
            written_at: now,
            pending_since: None,
        };
        existing.was_read(view, now);
        existing
    }

    pub fn was_read(&mut self, view: LoadBalancerView, now: Uptime) {
        if view.generation.zip(self.view.generation).is_some_and(|(new, old)| new != old) {
            self.applied = None;
        }
        self.pending_since = view.is_pending().then(|| self.pending_since.unwrap_or(now));
        self.read_again_at = self.pending_since.map(|since| now + now.since(since).clamp(SHORTEST_POLL, LONGEST_POLL));
        self.replaceable_by = None;
        self.read_at = now;
        self.view = view;
    }

    pub fn was_written(&mut self, wanted: Arc<Wanted>, now: Uptime) {
        self.applied = Some(wanted);
        self.written_at = now;
    }

    /// Whether a listing shows it as it was last read.
    pub fn agrees_with(&self, listed: &LoadBalancerView, now: Uptime) -> bool {
        match now.since(self.read_at) < REASON_LIFE {
            true => listed.id == self.view.id && !listed.differs_from(&self.view),
            false => *listed == self.view,
        }
    }

    /// Until then, that it does not serve may only be for want of endpoints that are on their way.
    pub fn waits_for_endpoints_until(&self) -> Option<Uptime> {
        (self.view.serving_status == ServingStatus::NotServing).then(|| self.first_read_at + ENDPOINTS_TIME)
    }

    /// It is in ERROR, or has been pending for long.
    pub fn problem(&self, now: Uptime) -> Option<Problem> {
        let status = self.view.provisioning_status;
        let reason = match status {
            ProvisioningStatus::Error => IN_ERROR,
            ProvisioningStatus::Active => return None,
            _ if self.is_slow(now) => PENDING,
            _ => return None,
        };
        let why = self.view.status_reason.as_deref().unwrap_or_default();
        Some(Problem::new(reason, format!("The load balancer is {status}. {why}").trim_end()))
    }

    /// It is ACTIVE, and its first checks are in or overdue.
    pub fn is_settled(&self, now: Uptime) -> bool {
        self.view.provisioning_status == ProvisioningStatus::Active && (!self.view.is_pending() || self.is_slow(now))
    }

    /// One that takes change after change is always pending, but has no reason for it.
    fn is_slow(&self, now: Uptime) -> bool {
        self.pending_since.is_some_and(|since| now.since(since) >= PATIENCE)
            && (self.view.status_reason.is_some() || now.since(self.written_at) >= PATIENCE)
    }
}
