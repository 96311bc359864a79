//! What is remembered of a load balancer for as long as it exists, and when it is read again.

use std::time::Duration;

use super::addresses::Vip;
use super::calls::Found;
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
    pub found: Found,
    /// What it was last made to be, unless its generation has changed since.
    pub applied: Option<Wanted>,
    /// The VIPs of a replacement that has passed a dry run.
    pub replaceable_by: Option<Vec<Vip>>,
    pub read_again_at: Option<Uptime>,
    first_read_at: Uptime,
    read_at: Uptime,
    written_at: Uptime,
    pending_since: Option<Uptime>,
}

impl Existing {
    pub fn new(found: Found, now: Uptime) -> Self {
        let mut existing = Self {
            found: found.clone(),
            applied: None,
            replaceable_by: None,
            read_again_at: None,
            first_read_at: now,
            read_at: now,
            written_at: now,
            pending_since: None,
        };
        existing.was_read(found, now);
        existing
    }

    pub fn was_read(&mut self, found: Found, now: Uptime) {
        if found.generation.zip(self.found.generation).is_some_and(|(new, old)| new != old) {
            self.applied = None;
        }
        self.pending_since = found.is_pending().then(|| self.pending_since.unwrap_or(now));
        self.read_again_at = self.pending_since.map(|since| now + now.since(since).clamp(SHORTEST_POLL, LONGEST_POLL));
        self.replaceable_by = None;
        self.read_at = now;
        self.found = found;
    }

    pub fn was_written(&mut self, wanted: Wanted, now: Uptime) {
        self.applied = Some(wanted);
        self.written_at = now;
    }

    /// Whether a listing shows it as it was last read.
    pub fn agrees_with(&self, listed: &Found, now: Uptime) -> bool {
        match now.since(self.read_at) < REASON_LIFE {
            true => listed.id == self.found.id && !listed.differs_from(&self.found),
            false => *listed == self.found,
        }
    }

    /// Until then, that it does not serve may only be for want of endpoints that are on their way.
    pub fn waits_for_endpoints_until(&self) -> Option<Uptime> {
        (self.found.serving_status == ServingStatus::NotServing).then(|| self.first_read_at + ENDPOINTS_TIME)
    }

    /// It is in ERROR, or has been pending for long.
    pub fn problem(&self, now: Uptime) -> Option<Problem> {
        let status = self.found.provisioning_status;
        let reason = match status {
            ProvisioningStatus::Error => IN_ERROR,
            ProvisioningStatus::Active => return None,
            _ if self.is_slow(now) => PENDING,
            _ => return None,
        };
        let why = self.found.status_reason.as_deref().unwrap_or_default();
        Some(Problem::new(reason, format!("The load balancer is {status}. {why}").trim_end()))
    }

    /// It is ACTIVE, and its first checks are in or overdue.
    pub fn is_settled(&self, now: Uptime) -> bool {
        self.found.provisioning_status == ProvisioningStatus::Active && (!self.found.is_pending() || self.is_slow(now))
    }

    /// One that takes change after change is always pending, but has no reason for it.
    fn is_slow(&self, now: Uptime) -> bool {
        self.pending_since.is_some_and(|since| now.since(since) >= PATIENCE)
            && (self.found.status_reason.is_some() || now.since(self.written_at) >= PATIENCE)
    }
}
