//! The workload and the model, for a service that runs outside the simulation. `scripts/chaos` drives one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use serde_json::Value;

pub use super::api::{Fixtures, ReadApi};
use super::audit::Audit;
use super::cluster::clients::{Answer, Clients};
use super::model::{Kind, Model};
pub use super::request::{CLIENTS, KEY, Outcome, Request};
use super::rules::{Checked, Rule};
pub use super::site::ZONES;
pub use super::site::{FAR_RANGE, SECOND_VIP_RANGE, VIP_RANGE};
use super::workload::{Call, Intent, Workload};
pub use super::workload::{MEMBER_PORTS, member_addresses};
pub use lbaasd_core::secrets::sample::certificate_with_key;

/// Reads that are not made at one moment can meet a deletion that ends between two of them.
const AUDIT_ATTEMPTS: usize = 5;
/// For the change that ends a drain to be applied.
const END_OF_A_DRAIN: Duration = Duration::from_secs(2);

pub trait RemoteApi: ReadApi {
    /// The status and the body of the answer, if one came.
    fn write(&self, by_tenant: bool, method: &str, path: &str, body: &Value) -> Option<(u16, Value)>;
}

/// Makes one call at a time, and knows from the answers alone what the service should hold.
pub struct Caller<A> {
    pub api: A,
    fixtures: Fixtures,
    hosts: usize,
    clients: Clients,
    audit: Audit,
    last_name: u32,
    /// Until when a session may still lead to each member of a load balancer. That outlasts a member that drains.
    sticky: BTreeMap<(String, SocketAddr), Instant>,
}

/// A load balancer as the API last showed it, and what the model expects of it.
#[derive(Debug)]
pub struct Subject {
    pub name: String,
    pub provisioning_status: String,
    pub serving_status: String,
    pub status_reason: String,
    /// An enabled policy on an open listener leads to a pool, or redirects.
    pub has_serving_policy: bool,
    /// Empty for one that is being deleted.
    pub expectations: Vec<Expectation>,
}

#[derive(Debug)]
pub struct Expectation {
    pub request: Request,
    pub needs_tls: bool,
    /// While every member passes its checks.
    pub outcome: Outcome,
    /// These may answer too: backups while checks fail, and members to which a session sticks.
    pub other_members: BTreeSet<SocketAddr>,
    /// A pool of its load balancer keeps sessions.
    pub is_sticky: bool,
}

impl<A: RemoteApi> Caller<A> {
    pub fn new(api: A, fixtures: Fixtures, hosts: usize) -> Self {
        Self {
            api,
            fixtures,
            hosts,
            clients: Clients::new(),
            audit: Audit::default(),
            last_name: 0,
            sticky: BTreeMap::new(),
        }
    }

    /// `note` is told of the call and its answer.
    pub fn call(&mut self, intent: Intent, pick: u8, knob: u16, note: impl Fn(String)) -> Checked<()> {
        self.read()?;
        let call = self.workload(pick, knob).call(intent);
        self.send(&call, note)
    }

    pub fn delete_load_balancers(&mut self, note: impl Fn(String)) -> Checked<()> {
        self.read()?;
        let workload = self.workload(0, 0);
        let present = workload.audit.of_kind(Kind::LoadBalancer);
        let calls: Vec<Call> = present.map(|target| workload.delete(target, true)).collect();
        calls.iter().try_for_each(|call| self.send(call, &note))
    }

    /// Reads all that the API shows, and holds it to the model.
    pub fn read(&mut self) -> Checked<Vec<Subject>> {
        let take = || Audit::take(&self.api, &self.fixtures);
        let audit = (1..AUDIT_ATTEMPTS).find_map(|_| take().ok()).map_or_else(take, Ok);
        self.audit = audit.map_err(|error| Rule::AnswersMatchTheModel.broken(format!("{error:#}")))?;
        self.clients.compare(&self.audit)?;
        let model = &self.clients.possible()[0];
        let now = Instant::now();
        self.sticky.retain(|_, until| now < *until);
        for (name, _) in self.audit.of_kind(Kind::LoadBalancer) {
            for (member, drain_time) in sticky_members(model, name) {
                let until = self.sticky.entry((name.clone(), member)).or_insert(now);
                *until = (now + drain_time).max(*until);
            }
        }
        let subjects = self.audit.of_kind(Kind::LoadBalancer).map(|(name, shown)| {
            let sticky = self.sticky.keys().filter(|(root, _)| root == name);
            let sticky: Vec<SocketAddr> = sticky.map(|(_, member)| *member).collect();
            let mut policies =
                model.open_listeners(name).flat_map(|(listener, _)| model.enabled(listener, Kind::Policy));
            let vip = shown.balancer().filter(|_| model.resources.contains_key(name));
            Subject {
                name: name.clone(),
                provisioning_status: shown.status().into(),
                serving_status: shown.text("serving_status").into(),
                status_reason: shown.text("status_reason").into(),
                has_serving_policy: policies.any(|(_, policy)| policy.text("action") != "REJECT"),
                expectations: vip.map(|(_, vip)| expectations(model, name, vip, &sticky)).unwrap_or_default(),
            }
        });
        Ok(subjects.collect())
    }

    fn workload(&mut self, pick: u8, knob: u16) -> Workload<'_> {
        Workload {
            audit: &self.audit,
            api: &self.api,
            fixtures: &self.fixtures,
            hosts: self.hosts,
            last_name: &mut self.last_name,
            pick: pick.into(),
            knob: knob.into(),
            protocol: "HTTP",
            varies_settings: true,
        }
    }

    fn send(&mut self, call: &Call, note: impl Fn(String)) -> Checked<()> {
        let reply = self.api.write(call.by_tenant, call.method, &call.path, &call.body);
        let answer = reply.as_ref().map_or(Answer::Unknown, |(status, body)| Answer::of(*status, &body.to_string()));
        let why = reply.as_ref().and_then(|(_, body)| body["faultstring"].as_str()).unwrap_or_default();
        note(format!("{} {} {}: {answer:?} {why}", call.method, call.path, call.body));
        self.clients.learn(call, answer)
    }
}

/// The members of the pools that keep sessions, each with how long it would go on serving them once deleted.
fn sticky_members(model: &Model, name: &str) -> Vec<(SocketAddr, Duration)> {
    let mut members = Vec::new();
    for (pool_name, pool) in model.enabled(name, Kind::Pool) {
        if !pool.get("session_persistence").is_null() {
            let timeout = pool.get("drain_timeout").as_u64().map(Duration::from_secs);
            let drain_time = timeout.map_or(Duration::ZERO, |timeout| timeout + END_OF_A_DRAIN);
            let endpoints = model.enabled(pool_name, Kind::Member).filter_map(|(_, member)| member.endpoint());
            members.extend(endpoints.map(|endpoint| (endpoint, drain_time)));
        }
    }
    members
}

fn expectations(model: &Model, name: &str, vip: IpAddr, sticky_members: &[SocketAddr]) -> Vec<Expectation> {
    let expect = |request: Request| {
        let mut other_members = BTreeSet::new();
        if let Outcome::Members(members) = model.outcome(name, &request, None) {
            other_members.extend(members.keys().chain(sticky_members));
        }
        let needs_tls = model.children(name, Kind::Listener).any(|(_, listener)| {
            listener.get("protocol_port") == request.to.port() && listener.text("protocol") == "TERMINATED_HTTPS"
        });
        let outcome = model.outcome(name, &request, Some(&BTreeSet::new()));
        Expectation { request, needs_tls, outcome, other_members, is_sticky: !sticky_members.is_empty() }
    };
    model.requests(name, vip).into_iter().filter(|request| request.transport != "sctp").map(expect).collect()
}
