//! Why a load balancer does not serve, or soon will not, in plain words.

use std::time::Duration;

use super::labels::Labelled;
use super::{Snapshot, Tracked};
use crate::core::model::*;
use crate::core::time::Timestamp;

const DAY: Duration = Duration::from_secs(86_400);
const EXPIRY_WARNING: Duration = Duration::from_secs(14 * 86_400);
const MOST_MEMBERS_NAMED: usize = 10;

choice!(
    /// A problem keeps some clients from being served now.
    Severity { Problem = "problem", Warning = "warning" }
);

#[derive(Debug, serde::Serialize)]
pub struct Remark {
    pub severity: Severity,
    /// The id of the resource that it is about.
    pub subject: uuid::Uuid,
    pub text: String,
}

fn remark<R: Record>(severity: Severity, subject: &R, text: String) -> Remark {
    Remark { severity, subject: subject.id().uuid(), text }
}

impl Snapshot {
    /// Problems first. With none, all is well.
    pub fn explain(&self, load_balancer: &LoadBalancer, now: Timestamp) -> Vec<Remark> {
        let (records, id) = (&self.records, load_balancer.id);
        let mut remarks = Vec::from_iter(self.about_itself(load_balancer));
        let listeners: Vec<&Listener> = records.alive_under(id).collect();
        if listeners.is_empty() {
            remarks.push(remark(Severity::Problem, load_balancer, "It has no listener, so no port is open.".into()));
        }
        listeners.iter().for_each(|listener| self.about_listener(listener, now, &mut remarks));
        records.alive_under(id).for_each(|pool| self.about_pool(pool, &mut remarks));
        remarks.sort_by_key(|remark| remark.severity);
        remarks
    }

    fn about_itself(&self, it: &LoadBalancer) -> Option<Remark> {
        let (status, is_out) = (it.status(self), self.outage(it).is_some());
        let port_is_off = || {
            it.vips
                .first()
                .and_then(|vip| self.records.get(vip.port))
                .is_some_and(|port| !self.records.is_enabled(port))
        };
        let (severity, text) = match status.provisioning {
            _ if it.deleted => (Severity::Problem, "It is being deleted."),
            _ if !it.common.admin_state_up => (Severity::Problem, "It is disabled: set 'admin_state_up'."),
            _ if port_is_off() => (Severity::Problem, "Its VIP's port or network is disabled."),
            _ if it.applied() == Generation::NONE => (Severity::Problem, "It is not deployed yet."),
            _ if is_out => (Severity::Problem, "It is down."),
            ProvisioningStatus::Error => {
                (Severity::Warning, "Its latest change has not been applied, so it serves as it did before.")
            }
            _ if status.reason.is_some() => (Severity::Warning, ""),
            _ => return None,
        };
        Some(remark(severity, it, format!("{text} {}", status.reason.unwrap_or_default()).trim().into()))
    }

    fn about_listener(&self, listener: &Listener, now: Timestamp, into: &mut Vec<Remark>) {
        let mut say =
            |severity, text: &str| into.push(remark(severity, listener, format!("The {} {text}", listener.label())));
        if !listener.common.admin_state_up {
            return say(Severity::Problem, "is disabled.");
        }
        if listener.default_pool.is_none() && listener.protocol != ListenerProtocol::Prometheus {
            match self.records.policies_of(listener.id).is_empty() {
                true => say(Severity::Problem, "has no pool to send its clients to."),
                false => say(Severity::Warning, "has no default pool, so a request that no policy matches gets 503."),
            }
        }
        for (url, expiry) in self.certificate_expiries(listener) {
            let days = |time: Duration| time.as_secs() / DAY.as_secs();
            if expiry <= now {
                say(
                    Severity::Problem,
                    &format!("has a certificate that expired {} day(s) ago: {url}", days(expiry.until(now))),
                );
            } else if now.until(expiry) < EXPIRY_WARNING {
                say(
                    Severity::Warning,
                    &format!("has a certificate that expires in {} day(s): {url}", days(now.until(expiry))),
                );
            }
        }
    }

    fn about_pool(&self, pool: &Pool, into: &mut Vec<Remark>) {
        let about = |severity, text: &str| remark(severity, pool, format!("The {} {text}", pool.label()));
        let members: Vec<&Member> = self.records.alive_under(pool.id).collect();
        let is_down = |member: &Member| {
            self.last_check(member).is_some() && self.health(member) == Some(crate::core::protocol::Health::Down)
        };
        let takes_clients =
            |member: &&Member| member.common.admin_state_up && member.server.weight != Weight::ZERO && !is_down(member);
        let has_none_left = !members.iter().any(takes_clients);
        into.extend(match () {
            () if self.records.listeners_of(pool.id).is_empty() => {
                return into.push(about(Severity::Warning, "is used by no listener."));
            }
            () if !pool.common.admin_state_up => return into.push(about(Severity::Problem, "is disabled.")),
            () if members.is_empty() => Some(about(Severity::Problem, "has no members.")),
            () if has_none_left => {
                Some(about(Severity::Problem, "has no member left that is enabled, has a weight and passes its check."))
            }
            () if self.records.active_monitor(pool.id).is_none() => {
                Some(about(Severity::Warning, "has no health monitor, so a member that fails goes unnoticed."))
            }
            () => None,
        });
        let down: Vec<&&Member> = members.iter().filter(|member| is_down(member)).collect();
        let severity = if has_none_left { Severity::Problem } else { Severity::Warning };
        for member in down.iter().take(MOST_MEMBERS_NAMED) {
            let words = self.last_check(member).unwrap_or_default();
            into.push(remark(
                severity,
                **member,
                format!("The {} of the {} fails its check. {words}", member.label(), pool.label()),
            ));
        }
        let more = down.len().saturating_sub(MOST_MEMBERS_NAMED);
        into.extend((more > 0).then(|| about(severity, &format!("has {more} more members that fail their checks."))));
    }

    /// For each certificate that a listener presents, by its reference: when the first of its chain expires.
    pub fn certificate_expiries<'a>(&'a self, listener: &'a Listener) -> impl Iterator<Item = (&'a Name, Timestamp)> {
        let presented =
            listener.options.tls.iter().flat_map(|tls| [&tls.certificate].into_iter().chain(&tls.sni_certificates));
        let expiry = |sealed| crate::core::secrets::expiry(&self.settings.vault.open(sealed).ok()?);
        let mut known = std::collections::BTreeMap::new();
        presented.filter_map(move |secret| {
            let found = known.entry(&secret.digest).or_insert_with(|| expiry(listener.keyring.get(&secret.digest)?));
            Some((&secret.url, (*found)?))
        })
    }
}
