//! Which series each host, load balancer, listener and member has.
//!
//! Released series keep their labels, since scripts search the text. So only the later ones have every name.

use lbaasd_core::model::*;
use lbaasd_core::plugin::{Serves, Snapshot, Statistics, Tracked};
use lbaasd_core::time::Timestamp;
use prometheus::Result;

use super::families::{Families, Labels};

pub fn add_all(families: &mut Families, snapshot: &Snapshot, caller: &Caller, now: Timestamp) -> Result<()> {
    let records = &snapshot.records;
    let mut series = Series { families, snapshot };
    for agent in records.all::<Agent>().filter(|_| caller.is_admin()) {
        series.of_agent(agent)?;
    }
    for it in records.all::<LoadBalancer>().filter(|it| caller.needs_to_see(&it.common.project_id).is_ok()) {
        let labels = [
            ("project", it.common.project_id.to_string()),
            ("load_balancer", it.id.to_string()),
            ("name", it.common.name.to_string()),
        ];
        series.of_load_balancer(it, &labels, now)?;
        for listener in records.alive_under::<Listener, _>(it.id) {
            series.of_listener(it, listener, &labels)?;
        }
        for member in records.alive_under::<Member, _>(it.id) {
            series.of_member(member, &labels)?;
        }
    }
    Ok(())
}

struct Series<'a> {
    families: &'a mut Families,
    snapshot: &'a Snapshot,
}

fn with<'a>(labels: Labels<'a>, more: &[(&'a str, String)]) -> Vec<(&'a str, String)> {
    [labels, more].concat()
}

impl Series<'_> {
    fn of_agent(&mut self, agent: &Agent) -> Result<()> {
        let labels = [("host", agent.profile.host.to_string()), ("kind", agent.profile.kind.to_string())];
        self.families.put("agent_up", "Whether an agent is heard", &labels, self.snapshot.is_alive(agent.id))?;
        self.families.put("agent_enabled", "Whether it takes load balancers", &labels, agent.admin_state_up)?;
        if agent.profile.kind != AgentKind::LoadBalancer {
            return Ok(());
        }
        let load = self.snapshot.records.count::<LoadBalancer>(&Key::Agent(Some(agent.id)));
        self.families.put("agent_load_balancers", "How many a host has", &labels, load as f64)?;
        for (peer, session) in self.snapshot.bgp_sessions(agent.id).into_iter().flatten() {
            let labels = [("host", agent.profile.host.to_string()), ("peer", peer.to_string())];
            self.families.put("bgp_session_up", "Whether it is established", &labels, session.is_established)?;
        }
        if let Some(most) = agent.profile.capacity {
            self.families.put("agent_capacity", "How many it takes", &labels, most as f64)?;
        }
        Ok(())
    }

    fn of_load_balancer(&mut self, it: &LoadBalancer, labels: Labels, now: Timestamp) -> Result<()> {
        let snapshot = self.snapshot;
        let statuses = [
            ("provisioning_status", it.status(snapshot).provisioning.to_string()),
            ("operating_status", it.operating_status(snapshot).to_string()),
        ];
        let help = "Always 1: the statuses are in the labels";
        self.families.put("load_balancer_status", help, &with(labels, &statuses), true)?;
        let serving = with(labels, &[("serving_status", it.serving(snapshot, now).status.to_string())]);
        self.families.put("load_balancer_serving_status", "Always 1: the status is in the label", &serving, true)?;
        let reloads = snapshot.reloads(it) as f64;
        self.families.put("load_balancer_reloads_total", "Reloads of its haproxy", labels, reloads)?;
        if snapshot.records.alive_under::<Listener, _>(it.id).any(|listener| listener.options.access_log) {
            let help = "Lines of its access logs that did not reach the host's receiver";
            let labels = with(labels, &[self.project_name(&it.common)]);
            self.families.put(
                "load_balancer_lost_log_lines_total",
                help,
                &labels,
                snapshot.lost_log_lines(it) as f64,
            )?;
        }
        Ok(())
    }

    fn of_listener(&mut self, parent: &LoadBalancer, listener: &Listener, of_parent: Labels) -> Result<()> {
        let snapshot = self.snapshot;
        let port = format!("{}/{}", listener.port, listener.protocol);
        let labels = with(of_parent, &[("listener", listener.id.to_string()), ("port", port)]);
        let names = [self.project_name(&listener.common), ("listener_name", listener.common.name.to_string())];
        let named = with(&labels, &names);

        let statistics = snapshot.listener_statistics(listener);
        let Counters { outcomes, latencies, .. } = statistics.counters;
        self.traffic("listener", &labels, statistics)?;
        let is_counted = listener.protocol.reads_http() && snapshot.counts_outcomes(parent);
        if is_counted || outcomes.all_responses() > 0 {
            self.responses("listener", &named, outcomes)?;
        }
        if is_counted || !latencies.is_empty() {
            let help = "From a request's headers to those of its member's response";
            self.families.put_histogram("listener_request_seconds", help, &named, latencies);
        }

        let is_up = matches!(listener.operating_status(snapshot), OperatingStatus::Online | OperatingStatus::Degraded);
        self.families.put("listener_up", "Whether it is ONLINE, or only at a connection limit", &labels, is_up)?;
        if let Some(Progress::Failed(_)) = snapshot.acme_progress(listener) {
            let failure = listener.acme.as_ref().and_then(|acme| acme.attempts.failure.as_ref());
            let cause = failure.map_or("cannot_order", |failure| failure.cause.as_str());
            let help = "Present while it cannot get its certificate";
            self.families.put("listener_acme_failing", help, &with(&labels, &[("cause", cause.into())]), true)?;
        }
        for (url, expiry) in snapshot.certificate_expiries(listener) {
            let help = "When a certificate, or one of its chain, expires";
            let labels = with(&labels, &[("secret", url.to_string())]);
            self.families.put("certificate_expiry_timestamp_seconds", help, &labels, expiry.0 as f64 / 1e6)?;
        }
        Ok(())
    }

    fn of_member(&mut self, member: &Member, of_parent: Labels) -> Result<()> {
        let snapshot = self.snapshot;
        let own = [("pool", member.pool.to_string()), ("member", member.server.socket().to_string())];
        let labels = with(of_parent, &own);
        let statistics = snapshot.member_statistics(member);
        self.traffic("member", &labels, statistics)?;
        if snapshot.last_check(member).is_some() {
            let is_up = member.operating_status(snapshot) != OperatingStatus::Error;
            self.families.put("member_up", "Whether it passes its check", &labels, is_up)?;
        }

        // These start with their first count, since a pool may have thousands of members with none.
        let outcomes = statistics.counters.outcomes;
        if outcomes == Outcomes::default() {
            return Ok(());
        }
        let pool_name = snapshot.records.get(member.pool).map(|pool| pool.common.name.to_string());
        let names = [
            self.project_name(&member.common),
            ("pool_name", pool_name.unwrap_or_default()),
            ("member_name", member.common.name.to_string()),
        ];
        let named = with(&labels, &names);
        if outcomes.all_responses() > 0 {
            self.responses("member", &named, outcomes)?;
        }
        if let Some(milliseconds) = snapshot.member_milliseconds(member) {
            let help = "The mean time that its latest responses took to begin";
            self.families.put("member_response_seconds", help, &named, milliseconds as f64 / 1e3)?;
        }
        let errors = [
            ("member_response_errors_total", "Requests that got no valid response in time", outcomes.response_errors),
            (
                "member_connect_failures_total",
                "Failed attempts to connect, or ICMP errors on the kernel's path",
                outcomes.connect_failures.saturating_add(outcomes.unreachable),
            ),
        ];
        for (name, help, count) in errors.into_iter().filter(|(.., count)| *count > 0) {
            self.families.put(name, help, &named, count as f64)?;
        }
        Ok(())
    }

    fn project_name(&self, common: &Common) -> (&'static str, String) {
        let name = self.snapshot.records.project_name(&common.project_id);
        ("project_name", name.map(Name::to_string).unwrap_or_default())
    }

    fn traffic(&mut self, of: &str, labels: Labels, statistics: Statistics) -> Result<()> {
        let Statistics { counters, active_connections } = statistics;
        let figures = [
            ("received_bytes_total", "Bytes from clients", counters.bytes_in),
            ("sent_bytes_total", "Bytes to clients", counters.bytes_out),
            ("connections_total", "Connections or flows", counters.total_connections),
            ("request_errors_total", "Requests that could not be read", counters.request_errors),
            ("open_connections", "Connections that are open now", active_connections),
        ];
        for (name, help, value) in figures {
            self.families.put(&format!("{of}_{name}"), help, labels, value as f64)?;
        }
        Ok(())
    }

    fn responses(&mut self, of: &str, labels: Labels, outcomes: Outcomes) -> Result<()> {
        for (class, count) in outcomes.responses_by_class() {
            let labels = with(labels, &[("code", class.into())]);
            self.families.put(&format!("{of}_responses_total"), "HTTP responses by class", &labels, count as f64)?;
        }
        Ok(())
    }
}
