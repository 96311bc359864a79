//! A Gateway's routes as L7 policies. lbaasd takes the first that matches, so they are sorted by the API's precedence.

use std::collections::BTreeMap;

use super::backends::Pools;
use super::hostnames::{Hostname, Specificity, specificity};
use super::listeners::CheckedListener;
use super::matches::{Precedence, with_host};
use super::routes::{CheckedRoute, respond};
use super::usage::Usage;
use crate::kubernetes::conditions::Problem;
use crate::kubernetes::wanted::{IDLE_CONNECTION_MILLISECONDS, WantedAction, WantedListener, WantedPolicy};
use crate::model::{
    Condition, ForwardedFor, HttpStatus, InsertedHeader, ListenerProtocol, PolicyOptions, PortNumber, Redirect, Rewrite,
};

/// For a request or a gRPC stream on which nothing is sent.
const IDLE_REQUEST_MILLISECONDS: u32 = 300_000;

struct Ranked {
    /// Its place among the Gateway's.
    listener: usize,
    host: Specificity,
    precedence: Precedence,
    policy: WantedPolicy,
}

/// Those of one Gateway. Routes are added from the oldest on, which is also how ties are broken.
#[derive(Default)]
pub struct Policies {
    ranked: Vec<Ranked>,
    usage: Usage,
}

impl Policies {
    /// `places` has the route's hostnames on each listener that takes it. It is added whole or not at all.
    pub fn add(
        &mut self,
        name: &str,
        route: &mut CheckedRoute,
        places: &BTreeMap<usize, Vec<Hostname>>,
        listeners: &[CheckedListener],
        pools: &Pools,
    ) -> Result<(), Problem> {
        let (mut new, mut usage) = (Vec::new(), self.usage.clone());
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
                    usage.add(port, &policy, pools);
                    new.push(Ranked { listener: index, host: specificity(host), precedence: it.precedence, policy });
                }
            }
        }
        usage.check()?;
        self.usage = usage;
        self.ranked.extend(new);
        Ok(())
    }

    /// lbaasd has one listener for each port, however many the Gateway has there.
    pub fn into_listeners(mut self, listeners: &[CheckedListener]) -> Vec<WantedListener> {
        self.ranked.sort_by_key(|it| (it.host, it.precedence));
        // One that lacks its certificate still keeps its hostname from the other listeners' routes.
        let mut accepted =
            Vec::from_iter(listeners.iter().enumerate().filter(|(_, it)| it.why_not_accepted().is_none()));
        accepted.sort_by_key(|(_, it)| (it.spec.port, specificity(it.hostname())));
        let mut wanted = Vec::new();
        for on_port in accepted.chunk_by(|(_, one), (_, other)| one.spec.port == other.spec.port) {
            if let Some((_, CheckedListener { spec, protocol: Ok(protocol), .. })) =
                on_port.iter().find(|(_, it)| it.why_not_served().is_none())
            {
                wanted.push(listener_for(*protocol, spec.port, on_port, &self.ranked));
            }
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
    // lbaasd would warn of those that no request can reach.
    if let Some(last) = wanted.policies.iter().position(|it| it.rules.iter().all(Condition::matches_everything)) {
        wanted.policies.truncate(last + 1);
    }
    // The first is for clients that ask for a name which no certificate has.
    for certificate in on_port.iter().rev().flat_map(|(_, listener)| listener.certificates.iter().flatten()) {
        if !wanted.certificates.contains(certificate) {
            wanted.certificates.push(certificate.clone());
        }
    }
    wanted
}
