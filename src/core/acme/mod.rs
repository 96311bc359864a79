//! When a certificate is ordered. The pauses keep within Let's Encrypt's limits: five failed validations for a host in
//! an hour, and five certificates for the same hosts in a week.

mod account;

use std::collections::BTreeSet;
use std::time::Duration;

pub use self::account::AccountKey;
use crate::model::*;
use crate::state::Records;
use crate::time::Timestamp;

pub const ORDERS_AT_ONCE: usize = 4;
pub const ORDER_LIMIT: Duration = Duration::from_secs(300);
/// A project has one order under way at the most.
pub const BETWEEN_A_PROJECTS_ORDERS: Duration = Duration::from_secs(5);

/// It grows fourfold with each further attempt.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 3_600);
const AFTER_A_RATE_LIMIT: Duration = Duration::from_secs(3_600);
/// It only matters with certificates that last for minutes.
const AFTER_A_SUCCESS: Duration = Duration::from_secs(15 * 60);
const AFTER_AN_UNUSABLE_CERTIFICATE: Duration = Duration::from_secs(36 * 3_600);
/// A change to the listener takes the count back to this, whose pause is 16 minutes.
pub const ATTEMPTS_AFTER_A_CHANGE: u32 = 3;

#[derive(Clone, Debug)]
pub enum OrderEvent {
    /// It is refused unless the order is due.
    Begins,
    /// With the key, the certificate and its chain.
    Issued(SecretBytes),
    Failed(AcmeFailure),
}

/// Those with an order that is due.
pub fn due_projects(records: &Records, directory: Option<&str>, now: Timestamp) -> BTreeSet<ProjectId> {
    due_listeners(records, directory, now).map(|listener| listener.common.project_id.clone()).collect()
}

/// Of a project's due orders, the one that was tried longest ago.
pub fn next_order<'a>(
    records: &'a Records,
    project: &ProjectId,
    directory: Option<&str>,
    now: Timestamp,
) -> Option<&'a Listener> {
    let own = due_listeners(records, directory, now).filter(|listener| listener.common.project_id == *project);
    own.min_by_key(|listener| listener.acme.as_ref().and_then(|acme| acme.attempts.last_at))
}

fn due_listeners<'a>(
    records: &'a Records,
    directory: Option<&str>,
    now: Timestamp,
) -> impl Iterator<Item = &'a Listener> {
    records.by_key(Key::Maintained).filter(move |listener| is_due(records, listener, directory, now))
}

/// `directory` names the present authority. A certificate from another, such as one for trials, is replaced.
pub fn is_due(records: &Records, listener: &Listener, directory: Option<&str>, now: Timestamp) -> bool {
    let Some(acme) = &listener.acme else { return false };
    let is_needed = acme.issued.as_ref().is_none_or(|issued| {
        issued.hosts != acme.hosts
            || issued.directory.as_deref() != directory
            || issued.renew_at.is_none_or(|at| at <= now && !planted!(CertificatesAreNotRenewed))
    });
    // An attempt that is still to come was noted before the clock was set back.
    let has_paused =
        acme.attempts.last_at.is_none_or(|last| last + pause(&acme.attempts) <= now || now.until(last) > LONGEST_PAUSE);
    is_needed && (has_paused || planted!(OrdersHaveNoPause)) && can_answer_challenges(records, listener)
}

/// Each validation that fails counts against a limit, so none is asked for until the hosts have the answer.
fn can_answer_challenges(records: &Records, listener: &Listener) -> bool {
    let Some(load_balancer) = records.get(listener.life.load_balancer) else { return false };
    challenge_listener(records, listener).is_some_and(|plain| {
        let needed = plain.life.changed.max(listener.life.changed);
        load_balancer.common.admin_state_up && !load_balancer.deleted && needed <= load_balancer.applied()
    })
}

/// The one that answers the challenges for a listener's hosts.
pub fn challenge_listener<'a>(records: &'a Records, listener: &Listener) -> Option<&'a Listener> {
    records
        .alive_under(listener.life.load_balancer)
        .find(|it: &&Listener| takes_challenges(it) && it.common.admin_state_up)
}

pub fn takes_challenges(listener: &Listener) -> bool {
    listener.protocol == ListenerProtocol::Http && u16::from(listener.port) == Acme::CHALLENGE_PORT
}

/// From the last attempt to the next.
pub fn pause(attempts: &Attempts) -> Duration {
    let Some(earlier) = attempts.count.checked_sub(1) else { return AFTER_A_SUCCESS };
    let pause = FIRST_PAUSE.saturating_mul(4_u32.saturating_pow(earlier)).min(LONGEST_PAUSE);
    match attempts.failure.as_ref().map(|failure| failure.cause) {
        Some(AcmeCause::RateLimited) => pause.max(AFTER_A_RATE_LIMIT),
        Some(AcmeCause::UnusableCertificate) => AFTER_AN_UNUSABLE_CERTIFICATE,
        _ => pause,
    }
}

/// The last third of a certificate's life is for renewing it.
pub fn renewal_time(arrived: Timestamp, not_after: Timestamp) -> Timestamp {
    arrived + arrived.until(not_after) / 3 * 2
}
