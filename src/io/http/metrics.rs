//! `/metrics`, in Prometheus's format. All but the [meters](crate::io::meters) is read from the snapshot.

use prometheus::core::Collector;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::convert::Infallible;

use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lbaasd_core::model::*;
use lbaasd_core::plugin::{Serves, Snapshot, Statistics, Tracked};
use lbaasd_core::state::Records;
use lbaasd_core::time::Timestamp;
use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};

use super::call::Call;
use super::{Api, ApiError};

/// A request whose token has not been checked yet.
pub struct Scrape {
    api: Api,
    request: Request,
}

impl FromRequest<Api> for Scrape {
    type Rejection = Infallible;

    async fn from_request(request: Request, api: &Api) -> Result<Self, Infallible> {
        Ok(Self { api: api.clone(), request })
    }
}

/// A scraper's own token shows everything, also on a controller that does not lead. A user's shows what they may read.
pub async fn scrape(Scrape { api, request }: Scrape) -> Result<Response, ApiError> {
    let bearer =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let budget = request.extensions().get().cloned().unwrap_or_else(|| api.budget.for_a_request());
    let caller = match bearer {
        Some(token) if api.tokens.is_for_metrics(token.trim()) => Caller::internal(),
        _ => Call::from_request(request, &api).await?.caller,
    };
    budget.charge_to(&caller.project);
    caller.needs(Access::Read)?;
    let snapshot = api.controller.snapshot();
    // A listener may have certificates to read.
    let size =
        |it: &Records| it.count_all::<Member>() + it.count_all::<LoadBalancer>() + it.count_all::<Listener>() * 100;
    let size = snapshot.as_ref().map_or(0, |it| size(&it.records));
    let text = budget.scan(size, move || {
        render(&api, snapshot.as_deref(), &caller)
            .map_err(|error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))
    });
    Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], text.await?).into_response())
}

fn render(api: &Api, snapshot: Option<&Snapshot>, caller: &Caller) -> prometheus::Result<String> {
    let mut collectors = Collectors::default();
    collectors.put("leader", "Whether this controller leads", &[], snapshot.is_some())?;
    if let Some(snapshot) = snapshot {
        collectors.fill(snapshot, caller, api.clock.now().wall)?;
    }
    let mut families = if caller.is_admin() { api.controller.meters.registry.gather() } else { Vec::new() };
    families.extend(collectors.gather()?);
    TextEncoder.encode_to_string(&families)
}

/// The metrics of one scrape, by name. They are made anew each time, so a deleted resource leaves no series.
#[derive(Default)]
struct Collectors(BTreeMap<String, Metric>);

enum Metric {
    Counter(CounterVec),
    Gauge(GaugeVec),
}

type Labels<'a> = &'a [(&'a str, String)];

impl Collectors {
    fn fill(&mut self, snapshot: &Snapshot, caller: &Caller, now: Timestamp) -> prometheus::Result<()> {
        let records = &snapshot.records;
        for agent in records.all::<Agent>().filter(|_| caller.is_admin()) {
            let labels = [("host", agent.profile.host.to_string()), ("kind", agent.profile.kind.to_string())];
            self.put("agent_up", "Whether an agent is heard", &labels, snapshot.is_alive(agent.id))?;
            self.put("agent_enabled", "Whether it takes load balancers", &labels, agent.admin_state_up)?;
            if agent.profile.kind == AgentKind::LoadBalancer {
                self.put(
                    "agent_load_balancers",
                    "How many a host has",
                    &labels,
                    records.count::<LoadBalancer>(&Key::Agent(Some(agent.id))) as f64,
                )?;
                if let Some(most) = agent.profile.capacity {
                    self.put("agent_capacity", "How many it takes", &labels, most as f64)?;
                }
            }
        }
        for it in
            records.all::<LoadBalancer>().filter(|it| caller.needs_in(&it.common.project_id, Access::Read).is_ok())
        {
            let own = [
                ("project", it.common.project_id.to_string()),
                ("load_balancer", it.id.to_string()),
                ("name", it.common.name.to_string()),
            ];

            let statuses = [
                ("provisioning_status", it.status(snapshot).provisioning.to_string()),
                ("operating_status", it.operating_status(snapshot).to_string()),
            ];
            self.put(
                "load_balancer_status",
                "Always 1: the statuses are in the labels",
                &[&own[..], &statuses].concat(),
                true,
            )?;
            self.put(
                "load_balancer_serving_status",
                "Always 1: the status is in the label",
                &[&own[..], &[("serving_status", it.serving(snapshot, now).status.to_string())]].concat(),
                true,
            )?;
            self.put("load_balancer_reloads_total", "Reloads of its haproxy", &own, snapshot.reloads(it) as f64)?;
            for listener in records.alive_under::<Listener, _>(it.id) {
                let labels = [
                    &own[..],
                    &[
                        ("listener", listener.id.to_string()),
                        ("port", format!("{}/{}", listener.port, listener.protocol)),
                    ],
                ]
                .concat();
                let statistics = snapshot.listener_statistics(listener);
                self.traffic("listener", &labels, statistics)?;
                let outcomes = statistics.counters.outcomes;
                if outcomes.all_responses() > 0 || listener.protocol.reads_http() && snapshot.counts_outcomes(it) {
                    self.responses("listener", &labels, outcomes)?;
                }
                let status = listener.operating_status(snapshot);
                self.put(
                    "listener_up",
                    "Whether it is ONLINE, or only at a connection limit",
                    &labels,
                    matches!(status, OperatingStatus::Online | OperatingStatus::Degraded),
                )?;
                if let Some(Progress::Failed(_)) = snapshot.acme_progress(listener) {
                    let failure = listener.acme.as_ref().and_then(|acme| acme.attempts.failure.as_ref());
                    let cause = failure.map_or("cannot_order", |failure| failure.cause.as_str());
                    let labels = [&labels[..], &[("cause", cause.into())]].concat();
                    self.put("listener_acme_failing", "Present while it cannot get its certificate", &labels, true)?;
                }
                for (url, expiry) in snapshot.certificate_expiries(listener) {
                    let labels = [&labels[..], &[("secret", url.to_string())]].concat();
                    self.put(
                        "certificate_expiry_timestamp_seconds",
                        "When a certificate, or one of its chain, expires",
                        &labels,
                        expiry.0 as f64 / 1e6,
                    )?;
                }
            }
            for member in records.alive_under::<Member, _>(it.id) {
                let labels =
                    [&own[..], &[("pool", member.pool.to_string()), ("member", member.server.socket().to_string())]]
                        .concat();
                let statistics = snapshot.member_statistics(member);
                self.traffic("member", &labels, statistics)?;
                self.member_outcomes(&labels, statistics.counters.outcomes)?;
                if snapshot.last_check(member).is_some() {
                    self.put(
                        "member_up",
                        "Whether it passes its check",
                        &labels,
                        member.operating_status(snapshot) != OperatingStatus::Error,
                    )?;
                }
            }
        }
        Ok(())
    }

    fn traffic(
        &mut self,
        of: &str,
        labels: Labels,
        Statistics { counters, active_connections }: Statistics,
    ) -> prometheus::Result<()> {
        let figures = [
            ("received_bytes_total", "Bytes from clients", counters.bytes_in),
            ("sent_bytes_total", "Bytes to clients", counters.bytes_out),
            ("connections_total", "Connections or flows", counters.total_connections),
            ("request_errors_total", "Requests that could not be read", counters.request_errors),
            ("open_connections", "Connections that are open now", active_connections),
        ];
        for (name, help, value) in figures {
            self.put(&format!("{of}_{name}"), help, labels, value as f64)?;
        }
        Ok(())
    }

    fn responses(&mut self, of: &str, labels: Labels, outcomes: Outcomes) -> prometheus::Result<()> {
        for (class, count) in outcomes.responses_by_class() {
            let labels = [labels, &[("code", class.into())]].concat();
            self.put(&format!("{of}_responses_total"), "HTTP responses by class", &labels, count as f64)?;
        }
        Ok(())
    }

    /// A series starts with its first count, since a pool may have thousands of members with none.
    fn member_outcomes(&mut self, labels: Labels, outcomes: Outcomes) -> prometheus::Result<()> {
        if outcomes.all_responses() > 0 {
            self.responses("member", labels, outcomes)?;
        }
        let errors = [
            ("member_response_errors_total", "Requests that got no valid response in time", outcomes.response_errors),
            (
                "member_connect_failures_total",
                "Failed attempts to connect, or ICMP errors for UDP and SCTP",
                outcomes.connect_failures.saturating_add(outcomes.unreachable),
            ),
        ];
        for (name, help, count) in errors.into_iter().filter(|(.., count)| *count > 0) {
            self.put(name, help, labels, count as f64)?;
        }
        Ok(())
    }

    /// A name that ends in `_total` is a counter's.
    fn put(&mut self, name: &str, help: &str, labels: Labels, value: impl Into<f64>) -> prometheus::Result<()> {
        let collector = match self.0.entry(name.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let options = Opts::new(name, help).namespace("lbaasd");
                let names: Vec<&str> = labels.iter().map(|(name, _)| *name).collect();
                new.insert(if name.ends_with("_total") {
                    Metric::Counter(CounterVec::new(options, &names)?)
                } else {
                    Metric::Gauge(GaugeVec::new(options, &names)?)
                })
            }
        };
        let values: Vec<&str> = labels.iter().map(|(_, value)| value.as_str()).collect();
        match collector {
            Metric::Counter(counters) => counters.get_metric_with_label_values(&values)?.inc_by(value.into()),
            Metric::Gauge(gauges) => gauges.get_metric_with_label_values(&values)?.set(value.into()),
        }
        Ok(())
    }

    /// A registry sorts the series, which the collectors keep in no order.
    fn gather(self) -> prometheus::Result<Vec<MetricFamily>> {
        let registry = Registry::new();
        let mut label_names = BTreeMap::new();
        for metric in self.0.into_values() {
            let collector: Box<dyn Collector> = match metric {
                Metric::Counter(counters) => Box::new(counters),
                Metric::Gauge(gauges) => Box::new(gauges),
            };
            label_names.extend(collector.desc().into_iter().map(|it| (it.fq_name.clone(), it.variable_labels.clone())));
            registry.register(collector)?;
        }
        let mut families = registry.gather();
        // The crate sorts labels by name. Scripts that search the text rely on the order in which we give them.
        for family in &mut families {
            let Some(names) = label_names.get(family.name()) else { continue };
            for series in family.mut_metric() {
                let mut labels = series.take_label();
                labels.sort_by_key(|label| names.iter().position(|name| name == label.name()));
                series.set_label(labels);
            }
        }
        Ok(families)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_keep_the_order_in_which_they_are_given() {
        let mut collectors = Collectors::default();
        collectors.put("requests_total", "Requests", &[("project", "p".into()), ("name", "n".into())], 2).unwrap();
        let text = TextEncoder.encode_to_string(&collectors.gather().unwrap()).unwrap();
        assert!(text.ends_with("counter\nlbaasd_requests_total{project=\"p\",name=\"n\"} 2\n"), "{text}");
    }
}
