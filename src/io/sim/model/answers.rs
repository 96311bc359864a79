//! What the model says must become of a client's request.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde_json::Value;

use super::{Kind, Model, Name, Resource, target_pools, transport};
use crate::io::sim::request::{CLIENTS, NextHop, Outcome, Request};
use crate::io::sim::site::{FAR_RANGE, PORTS, VIP_RANGE};

impl Model {
    /// One to every port that the workload uses. To each listener, also one from each client for each of its rules.
    pub fn requests(&self, name: &str, vip: IpAddr) -> Vec<Request> {
        let request = |client: usize, transport, port, word: &str| {
            Request::with_word(CLIENTS[client].into(), transport, SocketAddr::new(vip, port), word)
        };
        let mut requests = Vec::new();
        for transport in ["tcp", "udp", "sctp"] {
            requests.extend(PORTS.map(|port| request(0, transport, port, "plain")));
        }
        for (name, listener) in self.children(name, Kind::Listener) {
            let port = listener.get("protocol_port").as_u64().and_then(|port| port.try_into().ok()).unwrap_or_default();
            let rules = self.children(name, Kind::Policy).flat_map(|(policy, _)| self.children(policy, Kind::Rule));
            for word in rules.map(|(name, _)| name.as_str()).chain(["plain"]) {
                requests.extend([0, 1].map(|client| request(client, transport(listener.text("protocol")), port, word)));
            }
        }
        requests
    }

    /// `sick` has the addresses that fail their checks. Amid faults that is not known, and any member with a weight
    /// may answer. A host may then also have a security group's earlier rules.
    pub fn outcome(&self, load_balancer: &str, request: &Request, sick: Option<&BTreeSet<IpAddr>>) -> Outcome {
        let takes_it = |(_, listener): &(&Name, &Resource)| {
            transport(listener.text("protocol")) == request.transport
                && listener.get("protocol_port") == request.to.port()
        };
        let Some((name, listener)) = self.open_listeners(load_balancer).find(takes_it) else { return Outcome::Refused };
        let is_admitted =
            if sick.is_some() { self.admits(load_balancer, request) } else { self.may_admit(load_balancer, request) };
        if !is_admitted {
            return Outcome::Refused;
        }
        let has_client = |range: &Value| parsed::<IpNet>(range).is_some_and(|range| range.contains(&request.client));
        if listener.get("allowed_cidrs").as_array().is_some_and(|ranges| !ranges.iter().any(has_client)) {
            return Outcome::Refused;
        }
        let matches = |(_, rule): (&Name, &Resource)| {
            let is_match = request.matches(
                rule.text("type"),
                rule.text("compare_type"),
                rule.get("key").as_str(),
                rule.text("value"),
            );
            rule.get("invert") != is_match
        };
        let mut policies = self.policies_in_force(name).into_iter();
        let Some((_, policy)) = policies.find(|(name, _)| self.enabled(name, Kind::Rule).all(matches)) else {
            return self.members_of([listener.text("default_pool_id")].into_iter(), sick);
        };
        let code = policy.get("redirect_http_code").as_u64().unwrap_or_default();
        match policy.text("action") {
            "REDIRECT_TO_POOL" | "REDIRECT_TO_POOLS" => {
                let pools = target_pools(&policy.settings).filter(|(_, weight)| *weight > 0);
                self.members_of(pools.map(|(pool, _)| pool), sick)
            }
            "REDIRECT" => Outcome::moved_to(policy.get("redirect")["host"].as_str().unwrap_or_default()),
            "RESPOND" => Outcome::Answered { status: policy.get("respond")["status"].as_u64().unwrap_or_default() },
            "REDIRECT_TO_URL" => Outcome::Redirected { code, location: policy.text("redirect_url").into() },
            "REDIRECT_PREFIX" => {
                Outcome::Redirected { code, location: [policy.text("redirect_prefix"), &request.path].concat() }
            }
            _ => Outcome::Rejected,
        }
    }

    pub fn enabled<'a>(&'a self, parent: &'a str, kind: Kind) -> impl Iterator<Item = (&'a Name, &'a Resource)> {
        self.children(parent, kind).filter(|(_, child)| child.is_enabled())
    }

    pub fn open_listeners<'a>(&'a self, load_balancer: &'a str) -> impl Iterator<Item = (&'a Name, &'a Resource)> {
        let is_enabled = self.resources.get(load_balancer).is_some_and(Resource::is_enabled);
        self.enabled(load_balancer, Kind::Listener).filter(move |_| is_enabled)
    }

    /// Those that can match, in the order in which they are tried.
    pub fn policies_in_force<'a>(&'a self, listener: &'a str) -> Vec<(&'a Name, &'a Resource)> {
        let has_a_rule = |(name, _): &(&Name, &Resource)| self.enabled(name, Kind::Rule).next().is_some();
        let mut policies: Vec<_> = self.enabled(listener, Kind::Policy).filter(has_a_rule).collect();
        policies.sort_by_key(|(_, policy)| policy.get("position").as_u64());
        policies
    }

    /// The place of the first policy in force that every request matches.
    pub fn catch_all(&self, listener: &str) -> Option<usize> {
        let takes_all = |(_, rule): (&Name, &Resource)| {
            rule.text("type") == "SOURCE_ADDRESS"
                && rule.text("value").starts_with("0.0.0.0/0")
                && rule.get("invert") == false
        };
        self.policies_in_force(listener).iter().position(|(name, _)| self.enabled(name, Kind::Rule).all(takes_all))
    }

    /// Whether its policies answer every request with an error.
    pub fn refuses_every_client(&self, listener: &str) -> bool {
        let refuses =
            |(_, it): &(&Name, &Resource)| it.text("action") == "REJECT" || it.get("respond")["status"] == 503;
        self.catch_all(listener).is_some_and(|last| self.policies_in_force(listener)[..=last].iter().all(refuses))
    }

    /// Those of an enabled pool that take new clients while they are healthy.
    pub fn weighted_members<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Resource> {
        let is_enabled = self.resources.get(pool).is_some_and(Resource::is_enabled);
        let members = self.enabled(pool, Kind::Member).map(|(_, member)| member);
        members.filter(move |member| is_enabled && member.get("weight") != 0)
    }

    fn members_of<'a>(&'a self, pools: impl Iterator<Item = &'a str>, sick: Option<&BTreeSet<IpAddr>>) -> Outcome {
        let reached = |member: &Resource| member.endpoint().map(|endpoint| (endpoint, self.next_hop(endpoint.ip())));
        Outcome::Members(pools.flat_map(|pool| self.members_in_rotation(pool, sick)).filter_map(reached).collect())
    }

    fn members_in_rotation<'a>(&'a self, pool: &'a str, sick: Option<&BTreeSet<IpAddr>>) -> Vec<&'a Resource> {
        let mut members: Vec<&Resource> = self.weighted_members(pool).collect();
        if let Some(sick) = sick {
            let is_checked = self.enabled(pool, Kind::Monitor).next().is_some();
            members.retain(|member| {
                let checked_at = parsed(member.get("monitor_address")).or(parsed(member.get("address")));
                !is_checked || checked_at.is_none_or(|address| !sick.contains(&address))
            });
            if members.iter().any(|member| member.get("backup") == false) {
                members.retain(|member| member.get("backup") == false);
            }
        }
        members
    }

    /// A member with an address in the far subnet always names that subnet, so its load balancer has a port there.
    fn next_hop(&self, member: IpAddr) -> Option<NextHop> {
        if FAR_RANGE.contains(&member) {
            return Some(NextHop { destination: FAR_RANGE, via: None });
        }
        let host_route = self.host_routes.iter().find_map(|route| {
            let destination = parsed::<IpNet>(&route["destination"]).filter(|range| range.contains(&member))?;
            Some(NextHop { destination, via: parsed(&route["nexthop"]) })
        });
        host_route.or(Some(NextHop { destination: IpNet::default(), via: VIP_RANGE.hosts().next() }))
    }
}

impl Resource {
    /// A member's address and port.
    pub fn endpoint(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(parsed(self.get("address"))?, self.get("protocol_port").as_u64()?.try_into().ok()?))
    }
}

fn parsed<T: std::str::FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}
