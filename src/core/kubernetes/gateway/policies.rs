//! A Gateway's routes as L7 policies. lbaasd takes the first that matches, so they are sorted by the API's precedence.

use std::collections::BTreeMap;

use super::hostnames::{Hostname, Specificity, specificity};
use super::listeners::CheckedListener;
use super::matches::{Precedence, with_host};
use super::routes::{CheckedRoute, respond};
use crate::kubernetes::conditions::Problem;
use crate::kubernetes::wanted::{IDLE_CONNECTION_MILLISECONDS, WantedAction, WantedListener, WantedPolicy};
use crate::model::{
    Condition, ForwardedFor, HttpStatus, InsertedHeader, ListenerProtocol, PolicyOptions, PortNumber, Redirect, Rewrite,
};
use crate::plugin::limits;

/// For a request or a gRPC stream on which nothing is sent.
const IDLE_REQUEST_MILLISECONDS: u32 = 300_000;
/// A Gateway has 64 listeners at most, and each has a policy for what no route takes.
const KEPT_FREE: usize = 64;

struct Ranked {
    /// Its place among the Gateway's.
    listener: usize,
    host: Specificity,
    precedence: Precedence,
    policy: WantedPolicy,
}

/// Those of one Gateway, by port. Routes are added from the oldest on, which is also how ties are broken.
#[derive(Default)]
pub struct Policies {
    by_port: BTreeMap<PortNumber, Vec<Ranked>>,
    rule_count: usize,
}

impl Policies {
    /// `places` has the route's hostnames on each listener that takes it. It is added whole or not at all.
    pub fn add(
        &mut self,
        name: &str,
        route: &mut CheckedRoute,
        places: &BTreeMap<usize, Vec<Hostname>>,
        listeners: &[CheckedListener],
    ) -> Result<(), Problem> {
        let mut new = BTreeMap::<PortNumber, Vec<Ranked>>::new();
        for (&index, hosts) in places {
            let listener = &listeners[index];
            let (Ok(protocol), None) = (&listener.protocol, listener.why_not_served()) else { continue };
            let port = listener.spec.port;
            for (number, rule) in (1..).zip(&route.rules) {
                let redirect = rule.action.redirect().filter(|it| it.leads_back_to(protocol.scheme(), port));
                route.notes.extend(redirect.map(|_| {
                    format!(
                        "On the listener {}, rule {number} redirects clients to the URL that they came from.",
                        listener.spec.name
                    )
                }));
                for (host, it) in hosts.iter().flat_map(|host| rule.matches.iter().map(move |it| (*host, it))) {
                    let rules =
                        with_host(host, &it.rules).map_err(|why| Problem::new(super::UNSUPPORTED_VALUE, why))?;
                    let policy = WantedPolicy {
                        name: format!("{name:.240} rule {number}"),
                        rules,
                        action: redirect
                            .map_or_else(|| rule.action.clone(), |redirect| with_own_path(redirect, &it.rules)),
                        options: rule.options.clone(),
                    };
                    new.entry(port).or_default().push(Ranked {
                        listener: index,
                        host: specificity(host),
                        precedence: it.precedence,
                        policy,
                    });
                }
            }
        }
        self.extend(new)
    }

    /// Past lbaasd's limits it would refuse the whole load balancer, and so stop every other route's changes.
    fn extend(&mut self, new: BTreeMap<PortNumber, Vec<Ranked>>) -> Result<(), Problem> {
        let rule_count = self.rule_count + new.values().flatten().map(|it| it.policy.rules.len()).sum::<usize>();
        let on_port =
            |(port, more): (&PortNumber, &Vec<Ranked>)| more.len() + self.by_port.get(port).map_or(0, Vec::len);
        let needs = [
            (
                new.iter().map(on_port).max().unwrap_or_default(),
                limits::POLICIES_ON_A_LISTENER - KEPT_FREE,
                "matches on one port",
            ),
            (self.by_port.values().chain(new.values()).map(Vec::len).sum(), limits::POLICIES - KEPT_FREE, "matches"),
            (rule_count, limits::RULES - KEPT_FREE, "comparisons in its matches"),
        ];
        if let Some((_, most, what)) = needs.into_iter().find(|(count, most, _)| count > most) {
            let message = format!(
                "The Gateway has room for {most} {what}, counted for each hostname, and older routes come first."
            );
            return Err(Problem::new("NoResources", message));
        }
        self.rule_count = rule_count;
        for (port, more) in new {
            self.by_port.entry(port).or_default().extend(more);
        }
        Ok(())
    }

    /// lbaasd has one listener for each port, however many the Gateway has there.
    pub fn into_listeners(mut self, listeners: &[CheckedListener]) -> Vec<WantedListener> {
        let mut served = Vec::from_iter(listeners.iter().enumerate().filter(|(_, it)| it.why_not_served().is_none()));
        served.sort_by_key(|(_, it)| (it.spec.port, specificity(it.hostname())));
        let mut wanted = Vec::new();
        for on_port in served.chunk_by(|(_, one), (_, other)| one.spec.port == other.spec.port) {
            let [(_, CheckedListener { spec, protocol: Ok(protocol), .. }), ..] = on_port else { continue };
            let mut ranked = self.by_port.remove(&spec.port).unwrap_or_default();
            ranked.sort_by_key(|it| (it.host, it.precedence));
            wanted.push(listener_for(*protocol, spec.port, on_port, &ranked));
        }
        wanted
    }
}

/// The Gateway API allows a redirect to the request's own URL. lbaasd takes one only if it spells the path out.
fn with_own_path(redirect: &Redirect, rules: &[Condition]) -> WantedAction {
    let path_prefix = rules.iter().find_map(Condition::path_prefix).unwrap_or("/").parse().ok();
    WantedAction::Redirect {
        redirect: Redirect { rewrite: Rewrite { path_prefix, ..Rewrite::default() }, ..redirect.clone() },
    }
}

/// `on_port` has the most specific hostname first. Only the first listener with a request's host gets the request.
fn listener_for(
    protocol: ListenerProtocol,
    port: PortNumber,
    on_port: &[(usize, &CheckedListener)],
    ranked: &[Ranked],
) -> WantedListener {
    let mut wanted =
        WantedListener { timeout_tunnel: Some(IDLE_CONNECTION_MILLISECONDS), ..WantedListener::new(protocol, port) };
    if protocol.reads_http() {
        wanted.timeout_client_data = Some(IDLE_REQUEST_MILLISECONDS);
        wanted.timeout_member_data = Some(IDLE_REQUEST_MILLISECONDS);
        wanted.forwarded_for = Some(ForwardedFor::Replace);
        wanted.insert_headers = vec![InsertedHeader::Proto];
    }
    for (place, (index, listener)) in (1..).zip(on_port) {
        wanted.policies.extend(ranked.iter().filter(|it| it.listener == *index).map(|it| it.policy.clone()));
        let rest = listener.hostname().filter(|_| place < on_port.len());
        wanted.policies.extend(with_host(rest, &[]).map(|rules| WantedPolicy {
            name: format!("no route on {:.200}", listener.spec.name),
            rules,
            action: if protocol.reads_http() { respond(HttpStatus::NOT_FOUND) } else { WantedAction::Reject },
            options: PolicyOptions::default(),
        }));
    }
    // The first is for clients that ask for a name which no certificate has.
    for certificate in on_port.iter().rev().flat_map(|(_, listener)| listener.certificates.iter().flatten()) {
        if !wanted.certificates.contains(certificate) {
            wanted.certificates.push(certificate.clone());
        }
    }
    wanted
}
