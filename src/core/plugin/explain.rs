//! Why a load balancer does not serve, or soon will not, in plain words.

use std::collections::BTreeSet;
use std::time::Duration;

use super::labels::Labelled;
use super::serving::{Serving, ServingStatus, days};
use super::{Snapshot, Tracked};
use crate::dataplane::nftables::{BRIDGE_FILTER_REMEDY, bridge_filter_effect};
use crate::model::*;
use crate::time::Timestamp;

const EXPIRY_WARNING: Duration = Duration::from_secs(14 * 86_400);
const MOST_NAMED: usize = 10;

choice!(
    /// A problem keeps some clients from being served now.
    Severity { Problem = "problem", Warning = "warning" }
);

#[derive(Debug, serde::Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    /// The id of the resource that it is about.
    pub subject: uuid::Uuid,
    pub text: String,
}

#[derive(Default)]
struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    fn say(&mut self, severity: Severity, subject: &impl Record, text: String) {
        self.0.push(Diagnostic { severity, subject: subject.id().uuid(), text });
    }

    /// The sentence starts with the subject's label.
    fn about<R: Record + Labelled>(&mut self, severity: Severity, subject: &R, rest: &str) {
        self.say(severity, subject, format!("The {} {rest}", subject.label()));
    }

    fn add(&mut self, serving: Serving) {
        self.add_as(if serving.status.is_problem() { Severity::Problem } else { Severity::Warning }, serving);
    }

    fn add_as(&mut self, severity: Severity, serving: Serving) {
        self.0.extend(serving.sentences.into_iter().map(|(subject, text)| Diagnostic { severity, subject, text }));
    }
}

impl Snapshot {
    /// Problems first. With none, all is well.
    pub fn explain(&self, load_balancer: &LoadBalancer, now: Timestamp) -> Vec<Diagnostic> {
        let mut remarks = Diagnostics::default();
        self.about_itself(load_balancer, &mut remarks);
        if let Some(text) = self.about_host_firewall(load_balancer) {
            remarks.say(Severity::Warning, load_balancer, text);
        }
        for text in self.sessions_down(load_balancer).into_iter().chain(self.about_cpu_cap(load_balancer)) {
            remarks.say(Severity::Warning, load_balancer, text);
        }
        for listener in self.records.alive_under(load_balancer.id) {
            self.about_listener(listener, now, &mut remarks);
        }
        // While it is down or unheard, that is why no check is in.
        let is_observed = self.down(load_balancer).is_none() && self.unheard(load_balancer).is_none();
        for pool in self.records.alive_under(load_balancer.id) {
            self.about_pool(pool, is_observed, &mut remarks);
        }
        let Diagnostics(mut remarks) = remarks;
        remarks.sort_by_key(|remark| remark.severity);
        // A pool's own reason names one of its members.
        let mut said = BTreeSet::new();
        remarks.retain(|remark| said.insert((remark.subject, remark.text.clone())));
        remarks
    }

    fn about_host_firewall(&self, load_balancer: &LoadBalancer) -> Option<String> {
        let chain = self.observation(load_balancer)?.measurement.bridge_filter.as_ref()?;
        let host = self.records.host_of(self.active_agent(load_balancer)?)?;
        Some(format!("On the host {host}, {}. To mend that, {BRIDGE_FILTER_REMEDY}.", bridge_filter_effect(chain)))
    }

    /// The scheduler avoids such a host, but the flavor or the host may have changed since.
    fn about_cpu_cap(&self, load_balancer: &LoadBalancer) -> Option<String> {
        self.records.terms(load_balancer.flavor).size.cpu_cap?;
        let mut agents = load_balancer.agents().filter_map(|agent| self.records.get(agent));
        let host = &agents.find(|agent| !agent.profile.has(Capability::CpuCgroups))?.profile.host;
        Some(format!(
            "Its flavor's 'cpu_percent' is not enforced, as the host {host} lacks {}. A failover moves it, if another host has them.",
            Capability::CpuCgroups
        ))
    }

    fn about_itself(&self, it: &LoadBalancer, remarks: &mut Diagnostics) {
        if let Some(down) = self.down(it) {
            remarks.add(down);
        } else {
            let status = it.status(self);
            if status.provisioning == ProvisioningStatus::Error {
                let text = "Its latest change has not been applied, so it serves as it did before.";
                let reason = status.reason.unwrap_or_default();
                remarks.say(Severity::Warning, it, format!("{text} {reason}").trim_end().into());
            } else if let Some(reason) = status.reason {
                remarks.say(Severity::Warning, it, reason);
            }
            if let Some(trouble) = self.without_member_port(it).or_else(|| self.uncertain(it)) {
                remarks.add(trouble);
            }
        }
        if let Some(closed) = self.without_listeners(it) {
            remarks.add(closed);
        }
    }

    fn about_listener(&self, listener: &Listener, now: Timestamp, remarks: &mut Diagnostics) {
        let faults = self.listener_faults(listener, now);
        let serves_some = faults.iter().all(|fault| fault.status != ServingStatus::NotServing);
        for fault in faults {
            remarks.add(fault);
        }
        if !listener.common.admin_state_up {
            return;
        }
        let catch_all = self.records.catch_all(listener.id);
        let takes_the_rest = listener.default_pool.is_some() || catch_all.is_some();
        if serves_some && !takes_the_rest && listener.protocol != ListenerProtocol::Prometheus {
            let fate = if listener.protocol.reads_http() { "gets 503" } else { "is closed" };
            let rest = format!("has no default pool, so a request that no policy matches {fate}.");
            remarks.about(Severity::Warning, listener, &rest);
        }
        self.about_policies(listener, catch_all, remarks);
        // While a host has no certificate at all, that is among the faults.
        if listener.acme.as_ref().is_some_and(|acme| acme.uncovered_hosts().next().is_none())
            && let Some(Progress::Failed(why)) = self.acme_progress(listener)
        {
            remarks.about(Severity::Warning, listener, &format!("keeps its old certificate. {why}"));
        }
        // If their cause still holds, that is the problem.
        if let Some(text) = self.listener_errors(listener) {
            remarks.say(Severity::Warning, listener, text);
        }
        if let Some(host) = self.host_with_two_certificates(listener) {
            let rest = format!("has two certificates for {host}, and clients may get either: remove one.");
            remarks.about(Severity::Warning, listener, &rest);
        }
        if listener.protocol == ListenerProtocol::Http && u16::from(listener.port) == Scheme::Https.usual_port() {
            let rest = "speaks plain HTTP on the port of HTTPS. To end TLS there, give it a certificate.";
            remarks.about(Severity::Warning, listener, rest);
        }
        for (url, expiry) in self.certificate_expiries(listener) {
            if now < expiry && now.until(expiry) < EXPIRY_WARNING {
                let rest = format!("has a certificate that expires in {} day(s): {url}", days(now.until(expiry)));
                remarks.about(Severity::Warning, listener, &rest);
            }
        }
    }

    fn about_policies(&self, listener: &Listener, catch_all: Option<&Policy>, remarks: &mut Diagnostics) {
        let policies = self.records.policies_of(listener.id);
        let enabled = || policies.iter().copied().filter(|policy| policy.common.admin_state_up);
        for policy in enabled().filter(|policy| !self.records.can_match(policy)).take(MOST_NAMED) {
            let rest = format!("of the {} has no rule that is enabled, so it matches no request.", listener.label());
            remarks.about(Severity::Warning, policy, &rest);
        }
        if let Some(last) = catch_all.filter(|last| enabled().any(|policy| policy.position > last.position)) {
            let rest = format!("of the {} takes every request, so those after it get none.", listener.label());
            remarks.about(Severity::Warning, last, &rest);
        }
    }

    fn about_pool(&self, pool: &Pool, is_observed: bool, remarks: &mut Diagnostics) {
        if let Some(unused) = self.unused(pool) {
            return remarks.add_as(Severity::Warning, unused);
        }
        let serving = self.pool_serving(pool);
        let serves_nobody = serving.status == ServingStatus::NotServing;
        if is_observed || serving.status.is_problem() {
            remarks.add(serving);
        }
        if !pool.common.admin_state_up {
            return;
        }
        let members = || self.records.alive_under::<Member, _>(pool.id);
        for name in pool.names.iter().filter(|_| members().next().is_some()) {
            if let Progress::Failed(why) = &name.lookup {
                remarks.about(Severity::Warning, pool, &format!("may not have the right members. {why}"));
            }
        }
        let has_rotation = members().any(|member| self.out_of_rotation(member).is_none());
        if has_rotation && self.records.active_monitor(pool.id).is_none() {
            remarks.about(
                Severity::Warning,
                pool,
                "has no health monitor, so a member that fails keeps getting clients.",
            );
        }

        let disputed = members().map(|member| (member, self.hosts_that_find_it_down(member)));
        for (member, hosts) in disputed.filter(|(_, hosts)| !hosts.is_empty()).take(MOST_NAMED) {
            let hosts = Vec::from_iter(hosts.into_iter().map(HostName::to_string)).join(" and ");
            remarks.about(
                Severity::Warning,
                member,
                &format!("fails its check on {hosts}, and passes it on other hosts."),
            );
        }

        let severity = if serves_nobody { Severity::Problem } else { Severity::Warning };
        let (felt, hidden): (Vec<_>, Vec<_>) = self.members_with_errors(pool).partition(|(_, it)| it.reach_clients);
        let mut name = |severity, members: Vec<&Member>, what: &str| {
            for member in members.iter().take(MOST_NAMED) {
                remarks.add_as(severity, self.member_serving(member));
            }
            let more = members.len().saturating_sub(MOST_NAMED);
            if more > 0 {
                remarks.about(severity, pool, &format!("has {more} more members that {what}."));
            }
        };
        name(Severity::Problem, felt.into_iter().map(|(member, _)| member).collect(), "fail their clients");
        name(severity, hidden.into_iter().map(|(member, _)| member).collect(), "do not take connections");
        name(severity, members().filter(|member| self.fails_its_check(member)).collect(), "fail their checks");
        if !has_rotation {
            name(severity, members().filter(|member| !self.fails_its_check(member)).collect(), "get no clients");
        }
        if is_observed {
            let is_waiting = |member: &&Member| self.is_pending(member) && self.out_of_rotation(member).is_none();
            name(Severity::Warning, members().filter(is_waiting).collect(), "are not deployed or checked yet");
        }
    }
}
