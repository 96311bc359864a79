//! `serving_status`: whether clients are served, which `operating_status` cannot always say.
//!
//! An explanation takes its problems from the same functions, so the two agree.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::labels::Labelled;
use super::reachability::CopyState;
use super::{Snapshot, Tracked};
use crate::model::*;
use crate::protocol::{Health, HostNetwork};
use crate::time::Timestamp;

choice!(ServingStatus {
    Serving = "SERVING",
    /// It is not deployed yet, or no first check, lookup or certificate is in.
    Pending = "PENDING",
    /// Nothing is known to be wrong, but its agent is not heard or does not count errors, or its gateway is silent.
    Unknown = "UNKNOWN",
    /// Some clients are not served.
    Partial = "PARTIAL",
    NotServing = "NOT_SERVING",
});

impl ServingStatus {
    pub fn is_problem(self) -> bool {
        self >= Self::Partial
    }
}

#[derive(Clone, Debug)]
pub struct Serving {
    pub status: ServingStatus,
    /// From the effect down to its cause, each with the id of the resource that it is about.
    pub(super) sentences: Vec<(Uuid, String)>,
}

impl Serving {
    const WELL: Self = Self { status: ServingStatus::Serving, sentences: Vec::new() };

    fn new(status: ServingStatus, subject: &impl Record, text: impl Into<String>) -> Self {
        Self { status, sentences: vec![(subject.id().uuid(), text.into())] }
    }

    /// The sentence starts with the subject's label.
    fn of<R: Record + Labelled>(status: ServingStatus, subject: &R, rest: &str) -> Self {
        Self::new(status, subject, format!("The {} {rest}", subject.label()))
    }

    fn because(mut self, cause: Self) -> Self {
        self.sentences.extend(cause.sentences);
        self
    }

    /// That of a whole whose clients are spread over these parts. The worst part gives the reason.
    fn combined(parts: Vec<Self>) -> Self {
        let serves_some = parts.iter().any(|part| part.status != ServingStatus::NotServing);
        let worst = parts.into_iter().rev().max_by_key(|part| part.status).unwrap_or(Self::WELL);
        let status = if serves_some { worst.status.min(ServingStatus::Partial) } else { worst.status };
        Self { status, ..worst }
    }

    /// `None` while it serves.
    pub fn reason(&self) -> Option<String> {
        let sentences: Vec<&str> = self.sentences.iter().map(|(_, text)| text.as_str()).collect();
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }
}

/// A resource that has a `serving_status`. Certificates are judged as of `now`.
pub trait Serves {
    fn serving(&self, snapshot: &Snapshot, now: Timestamp) -> Serving;
}

impl Serves for LoadBalancer {
    fn serving(&self, snapshot: &Snapshot, now: Timestamp) -> Serving {
        snapshot.within(self.id, || {
            if let Some(closed) = snapshot.without_listeners(self) {
                return closed;
            }
            let listeners: Vec<&Listener> = snapshot.records.alive_under(self.id).collect();
            // To serve its own metrics, or to send clients on to another of its listeners, is not to serve them.
            let is_accessory = |listener: &Listener| {
                listener.protocol == ListenerProtocol::Prometheus || snapshot.records.only_redirects_within(listener)
            };
            let has_others = !listeners.iter().copied().all(is_accessory);
            let mut pools = BTreeMap::new();
            let mut parts = Vec::new();
            for listener in listeners {
                let serving = snapshot.listener_serving(listener, now, &mut pools);
                if !(has_others && is_accessory(listener) && !serving.status.is_problem()) {
                    parts.push(serving);
                }
            }
            Serving::combined(parts)
        })
    }
}

impl Serves for Listener {
    fn serving(&self, snapshot: &Snapshot, now: Timestamp) -> Serving {
        snapshot.within(self.life.load_balancer, || snapshot.listener_serving(self, now, &mut BTreeMap::new()))
    }
}

impl Serves for Pool {
    fn serving(&self, snapshot: &Snapshot, _: Timestamp) -> Serving {
        snapshot
            .within(self.life.load_balancer, || snapshot.unused(self).unwrap_or_else(|| snapshot.pool_serving(self)))
    }
}

impl Serves for Member {
    fn serving(&self, snapshot: &Snapshot, _: Timestamp) -> Serving {
        snapshot.within(self.life.load_balancer, || {
            let pool = snapshot.records.get(self.pool);
            let closed =
                pool.and_then(|pool| snapshot.unused(pool).or_else(|| snapshot.closed(pool, Part::Pool(pool.id))));
            closed.unwrap_or_else(|| snapshot.member_serving(self))
        })
    }
}

impl Snapshot {
    /// The status that `judge` gives to a load balancer or a part of it, as far as the state of the whole allows.
    fn within(&self, id: LoadBalancerId, judge: impl FnOnce() -> Serving) -> Serving {
        let Some(load_balancer) = self.records.get(id) else { return Serving::WELL };
        if let Some(down) = self.down(load_balancer) {
            return down;
        }
        let serving = judge();
        match serving.status {
            status
                if !status.is_problem()
                    && let Some(partial) = self.without_member_port(load_balancer) =>
            {
                Some(partial)
            }
            ServingStatus::Serving => self.uncertain(load_balancer),
            ServingStatus::Pending => self.unheard(load_balancer),
            _ => None,
        }
        .unwrap_or(serving)
    }

    /// Why no part of a load balancer serves.
    pub(super) fn down(&self, it: &LoadBalancer) -> Option<Serving> {
        let port = it.vips.first().and_then(|vip| self.records.get(vip.port));
        let text = if it.deleted {
            "It is being deleted."
        } else if !it.common.admin_state_up {
            "It is disabled: set 'admin_state_up'."
        } else if port.is_some_and(|port| !self.records.is_enabled(port)) {
            "Its VIP's port or network is disabled."
        } else if self.has_only_disabled_ports(it) {
            "Each copy that could serve has a disabled port or network."
        } else if it.applied() == Generation::NONE {
            "It is not deployed yet."
        } else if self.outage(it).is_some() {
            "It is down."
        } else {
            return None;
        };
        // The status's reason may be only that of a pending change.
        let reason = it.status(self).reason;
        let outage = self.outage(it).filter(|outage| reason.as_ref().is_none_or(|reason| !reason.contains(outage)));
        let sentences: Vec<String> = [Some(text.into()), outage, reason].into_iter().flatten().collect();
        Some(Serving::new(ServingStatus::NotServing, it, sentences.join(" ")))
    }

    /// Among the copies that could otherwise serve.
    fn has_only_disabled_ports(&self, it: &LoadBalancer) -> bool {
        let is_disabled = |copy: &Placement| {
            let port = copy.ports.first().and_then(|own| self.records.get(own.port));
            port.is_some_and(|port| !self.records.is_enabled(port))
        };
        let is_out = |copy: &Placement| {
            copy.retiring == Some(Retiring::Withdrawing)
                || matches!(self.copy_state(it, copy), CopyState::Unplaced | CopyState::Unreachable { .. })
        };
        it.placements.iter().any(is_disabled) && it.placements.iter().all(|copy| is_disabled(copy) || is_out(copy))
    }

    /// Why it is not known to serve, although nothing is known to be wrong with it.
    pub(super) fn uncertain(&self, it: &LoadBalancer) -> Option<Serving> {
        let not_wired_yet = || {
            let text = self.problem_of_active_copy(it, |problem| problem == PortProblem::NotWiredYet)?;
            Some(Serving::new(ServingStatus::Pending, it, text))
        };
        self.unheard(it).or_else(not_wired_yet).or_else(|| self.without_gateway(it)).or_else(|| self.uncounted(it))
    }

    /// For one that is not down, so the port for its clients works.
    pub(super) fn without_member_port(&self, it: &LoadBalancer) -> Option<Serving> {
        let cause = self.problem_of_active_copy(it, |problem| problem != PortProblem::NotWiredYet)?;
        Some(Serving::new(ServingStatus::Partial, it, format!("It cannot reach the members on one subnet. {cause}")))
    }

    pub(super) fn unheard(&self, it: &LoadBalancer) -> Option<Serving> {
        // A controller that has just started takes every agent for alive, before any has called.
        let is_heard = |agent: &AgentId| self.is_alive(*agent) && self.heard_at.contains_key(agent);
        let host = self.records.host_of(self.active_agent(it).filter(|agent| !is_heard(agent))?)?;
        let text = format!("The agent on {host} is not heard, so checks and errors are not known.");
        Some(Serving::new(ServingStatus::Unknown, it, text))
    }

    fn without_gateway(&self, it: &LoadBalancer) -> Option<Serving> {
        if self.evidence.without_gateway.is_empty() || planted!(SilentGatewayIsIgnored) {
            return None;
        }
        let agent = self.active_agent(it)?;
        let host = self.records.host_of(agent)?;
        let (networks, _) = self.records.networks_of(it.placement_on(agent)?);
        let mut needed = networks.into_iter().map(|network| HostNetwork::carrying(network.physical.as_ref()));
        let network =
            needed.find(|network| self.evidence.without_gateway.contains(&(host.clone(), network.clone())))?;
        let text = format!(
            "The gateway on {network} no longer answers {host}. Either that host is cut off, or the gateway is down."
        );
        Some(Serving::new(ServingStatus::Unknown, it, text))
    }

    fn uncounted(&self, it: &LoadBalancer) -> Option<Serving> {
        let host = self.records.host_of(self.active_agent(it).filter(|_| !self.counts_outcomes(it))?)?;
        let text = format!("The agent on {host} is of an older release, which does not count errors.");
        Some(Serving::new(ServingStatus::Unknown, it, text))
    }

    pub(super) fn without_listeners(&self, it: &LoadBalancer) -> Option<Serving> {
        let has_none = self.records.alive_under::<Listener, _>(it.id).next().is_none();
        has_none.then(|| Serving::new(ServingStatus::NotServing, it, "It has no listener, so no port is open."))
    }

    /// Why a listener or pool is not on its host.
    fn closed<R: Child + Owned + Labelled>(&self, it: &R, part: Part) -> Option<Serving> {
        let rest = match self.left_out(it.life(), part).filter(|left_out| left_out.is_everywhere) {
            _ if it.life().deleted => "is being deleted.".into(),
            _ if !it.common().admin_state_up => "is disabled.".into(),
            Some(left_out) => format!("is not loaded. {}", left_out.reason),
            None => return None,
        };
        Some(Serving::of(ServingStatus::NotServing, it, &rest))
    }

    fn missing_on_some_hosts<R: Child + Labelled>(&self, it: &R, part: Part) -> Option<Serving> {
        let rest = format!("is not loaded on some of its hosts. {}", self.left_out(it.life(), part)?.reason);
        Some(Serving::of(ServingStatus::Partial, it, &rest))
    }

    fn undeployed<R: Child + Labelled>(&self, it: &R) -> Option<Serving> {
        let is_new = it.life().created > self.records.get(it.life().load_balancer)?.applied();
        is_new.then(|| Serving::of(ServingStatus::Pending, it, "is not deployed yet."))
    }

    /// What is amiss with a listener itself, whatever the state of its pools.
    pub(super) fn listener_faults(&self, listener: &Listener, now: Timestamp) -> Vec<Serving> {
        if let Some(closed) = self.closed(listener, Part::Listener(listener.id)) {
            return vec![closed];
        }
        let mut faults = Vec::new();
        if listener.protocol != ListenerProtocol::Prometheus
            && self.records.targets_of(listener).iter().all(PolicyTarget::refuses)
        {
            let rest = match self.records.catch_all(listener.id) {
                Some(policy) => format!("refuses every client, by the {}.", policy.label()),
                None => "has no pool to send its clients to.".into(),
            };
            faults.push(Serving::of(ServingStatus::NotServing, listener, &rest));
        }
        faults.extend(self.closed_by_security_groups(listener));
        faults.extend(self.missing_on_some_hosts(listener, Part::Listener(listener.id)));
        if let Some(text) = self.reached_limit(listener) {
            faults.push(Serving::new(ServingStatus::Partial, listener, text));
        }
        for (url, expiry) in self.certificate_expiries(listener).filter(|(_, expiry)| *expiry <= now) {
            let rest = format!("has a certificate that expired {} day(s) ago: {url}", days(expiry.until(now)));
            faults.push(Serving::of(ServingStatus::Partial, listener, &rest));
        }
        if let Some(url) = self.not_yet_valid_certificate(listener, now) {
            let rest = format!("has a certificate that is not valid yet: {url}");
            faults.push(Serving::of(ServingStatus::Partial, listener, &rest));
        }
        faults.extend(self.without_acme_certificate(listener));
        faults.extend(self.undeployed(listener));
        faults.sort_by_key(|fault| std::cmp::Reverse(fault.status));
        faults
    }

    fn without_acme_certificate(&self, listener: &Listener) -> Option<Serving> {
        let acme = listener.acme.as_ref()?;
        let hosts = Vec::from_iter(acme.uncovered_hosts().map(DomainName::as_str)).join(", ");
        if hosts.is_empty() {
            return None;
        }
        let Progress::Failed(why) = self.acme_progress(listener)? else {
            return Some(Serving::of(
                ServingStatus::Pending,
                listener,
                &format!("waits for its certificate for {hosts}."),
            ));
        };
        let has_another =
            acme.issued.is_some() || listener.options.tls.iter().flat_map(ListenerTls::certificates).count() > 1;
        let status = if has_another { ServingStatus::Partial } else { ServingStatus::NotServing };
        Some(Serving::of(status, listener, &format!("has no certificate for {hosts}. {why}")))
    }

    fn closed_by_security_groups(&self, listener: &Listener) -> Option<Serving> {
        // The rules of Neutron's groups are not known here.
        if self.settings.in_cloud && !planted!(NeutronsGroupsSeemClosed) {
            return None;
        }
        let load_balancer = self.records.get(listener.life.load_balancer)?;
        // Neutron's API can add a group to the VIP's port at any time.
        if listener.forwarding() == Forwarding::Direct && self.records.needs_filter(load_balancer) {
            let rest = "cannot forward by DIRECT while the VIP's port has security groups other than its own.";
            return Some(Serving::of(ServingStatus::NotServing, listener, rest));
        }
        let closed = self.records.closed_vips(load_balancer, listener);
        let first = closed.first().filter(|_| !planted!(ClosedPortIsServing))?;
        let status =
            if closed.len() == load_balancer.vips.len() { ServingStatus::NotServing } else { ServingStatus::Partial };
        let rest = format!(
            "cannot be reached at {first}: no rule of the VIP's security groups lets in {} {} to port {}.",
            Ethertype::of(*first),
            listener.protocol.transport(),
            listener.port
        );
        Some(Serving::of(status, listener, &rest))
    }

    /// `pools` holds those that have been judged, since many listeners may share a large one.
    fn listener_serving(&self, listener: &Listener, now: Timestamp, pools: &mut BTreeMap<PoolId, Serving>) -> Serving {
        let own = self.listener_faults(listener, now).into_iter().next().unwrap_or(Serving::WELL);
        if own.status == ServingStatus::NotServing {
            return own;
        }
        let targets = self.records.targets_of(listener);
        let ids = targets.iter().flat_map(PolicyTarget::pools_with_weight);
        let mut parts = Vec::new();
        for pool in ids.filter_map(|id| self.records.get(id)) {
            parts.push(pools.entry(pool.id).or_insert_with(|| self.pool_serving(pool)).clone());
        }
        // A redirect or a fixed response needs no member.
        if targets.iter().any(|target| !target.action().leads_to_members() && !target.refuses()) {
            parts.push(Serving::WELL);
        }
        let behind = Serving::combined(parts);
        match behind.status {
            status if status <= own.status => own,
            status @ ServingStatus::NotServing => Serving::of(status, listener, "serves no client.").because(behind),
            status @ ServingStatus::Partial => Serving::of(status, listener, "fails some clients.").because(behind),
            _ => behind,
        }
    }

    pub(super) fn unused(&self, pool: &Pool) -> Option<Serving> {
        if self.records.gets_clients(pool.id) {
            return None;
        }
        let rest = match self.records.listeners_of(pool.id).is_empty() {
            _ if self.is_in_use(pool) => "gets no clients: its weight is 0, or an earlier policy takes every request.",
            true => "is used by no listener.",
            false => "is used only by listeners or policies that are disabled.",
        };
        Some(Serving::of(ServingStatus::NotServing, pool, rest))
    }

    pub(super) fn pool_serving(&self, pool: &Pool) -> Serving {
        let part = Part::Pool(pool.id);
        let serving = self.closed(pool, part).unwrap_or_else(|| self.serving_by_members(pool));
        self.missing_on_some_hosts(pool, part)
            .filter(|_| serving.status != ServingStatus::NotServing)
            .unwrap_or(serving)
    }

    /// Clients poll this, so each search ends at the first member that is well.
    fn serving_by_members(&self, pool: &Pool) -> Serving {
        let members = || self.records.alive_under::<Member, _>(pool.id);
        let Some(first) = members().next() else {
            let lookups = || pool.names.iter().map(|name| &name.lookup);
            return match lookups().find(|lookup| **lookup == Progress::Pending).or(lookups().next()) {
                Some(Progress::Pending) => {
                    Serving::of(ServingStatus::Pending, pool, "has names that are not looked up yet.")
                }
                Some(Progress::Failed(why)) => {
                    Serving::of(ServingStatus::NotServing, pool, &format!("has no members. {why}"))
                }
                _ => Serving::of(ServingStatus::NotServing, pool, "has no members."),
            };
        };
        let in_rotation = |member: &Member| self.out_of_rotation(member).is_none();
        let uses_backups = !members().any(|member| !member.server.backup && in_rotation(member));
        let chosen = || members().filter(|member| member.server.backup == uses_backups && in_rotation(member));
        let Some(first_chosen) = chosen().next() else {
            let rest = "has no member left that is enabled, has a weight and passes its check.";
            return Serving::of(ServingStatus::NotServing, pool, rest).because(self.member_serving(first));
        };
        if chosen().all(|member| self.member_errors(member).is_some_and(|errors| errors.is_total)) {
            let effect = Serving::of(ServingStatus::NotServing, pool, "has no member that serves its clients.");
            let worst = self.members_with_errors(pool).find(|(_, errors)| errors.reach_clients);
            return effect.because(self.member_serving(worst.map_or(first_chosen, |(member, _)| member)));
        }
        if let Some((member, errors)) = self.members_with_errors(pool).find(|(_, errors)| errors.reach_clients) {
            return Serving::new(ServingStatus::Partial, member, errors.text);
        }
        if chosen().all(|member| self.is_pending(member)) {
            return self.member_serving(first_chosen);
        }
        Serving::WELL
    }

    /// Why a member gets no new clients, as the end of a sentence about it.
    pub(super) fn out_of_rotation(&self, member: &Member) -> Option<&'static str> {
        if member.life.deleted {
            Some("is being deleted.")
        } else if !member.common.admin_state_up {
            Some("is disabled.")
        } else if self.fails_its_check(member) {
            Some("fails its check.")
        } else if member.server.weight == Weight::ZERO {
            Some("is drained: its weight is 0.")
        } else if self.lacks_a_vip(member) {
            Some("gets no traffic: the kernel's path needs a VIP of the member's IP version.")
        } else {
            None
        }
    }

    pub(super) fn fails_its_check(&self, member: &Member) -> bool {
        self.health(member) == Some(Health::Down) && self.records.active_monitor(member.pool).is_some()
    }

    pub(super) fn is_pending(&self, member: &Member) -> bool {
        let awaits_check = self.health(member).is_none() && self.records.active_monitor(member.pool).is_some();
        awaits_check || self.undeployed(member).is_some()
    }

    pub(super) fn member_serving(&self, member: &Member) -> Serving {
        let about =
            |status, rest: &str| Serving::new(status, member, format!("The {} {rest}", self.member_label(member)));
        if let Some(why) = self.out_of_rotation(member) {
            let check = self.last_check(member).filter(|_| self.fails_its_check(member)).unwrap_or_default();
            return about(ServingStatus::NotServing, format!("{why} {check}").trim_end());
        }
        match self.member_errors(member) {
            Some(errors) if errors.is_total => Serving::new(ServingStatus::NotServing, member, errors.text),
            Some(errors) => Serving::new(ServingStatus::Partial, member, errors.text),
            None if self.undeployed(member).is_some() => about(ServingStatus::Pending, "is not deployed yet."),
            None if self.is_pending(member) => about(ServingStatus::Pending, "has not had its first check yet."),
            None => Serving::WELL,
        }
    }
}

pub(super) fn days(time: std::time::Duration) -> u64 {
    time.as_secs() / 86_400
}
