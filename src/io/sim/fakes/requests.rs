//! What becomes of a request that has reached a host, by what that host holds.

use std::net::IpAddr;

use lbaasd_core::model::{Condition, Direction, Ethertype, LoadBalancerId, PacketMatch, PolicyTarget};
use lbaasd_core::protocol::{AddressSet, LinkName, Permit, PortRules};
use serde_json::json;

use super::FakeHost;
use super::kernel::Kernel;
use crate::io::sim::request::{NextHop, Outcome, Request};
use crate::io::sim::site::vip_bridge;

impl FakeHost {
    pub fn outcome(&self, id: LoadBalancerId, request: &Request) -> Outcome {
        if !self.filter_admits(id, request) {
            return Outcome::Refused;
        }
        let listeners = self.service(id, request.to.ip()).unwrap_or_default();
        let mut listeners = listeners.into_iter().map(|(listener, spec)| (&spec.listeners[&listener], spec));
        let Some((listener, spec)) = listeners.find(|(listener, _)| {
            listener.protocol.transport().as_str() == request.transport && u16::from(listener.port) == request.to.port()
        }) else {
            return Outcome::Refused;
        };
        let allowed = &listener.options.allowed_cidrs;
        if !allowed.is_empty() && !allowed.iter().any(|range| range.contains(&request.client)) {
            return Outcome::Refused;
        }
        let matches = |rule: &Condition| {
            request.matches(rule.subject.as_str(), rule.comparison.as_str(), rule.key.as_deref(), rule.pattern())
                != rule.invert
        };
        let policy = listener.policies.iter().find(|policy| policy.conditions.iter().all(matches));
        let redirected = |code, location| Outcome::Redirected { code: u64::from(code), location };
        let pools = match policy.map(|policy| &policy.verdict) {
            None => Vec::from_iter(listener.default_pool),
            Some(PolicyTarget::Pool(pool)) => vec![*pool],
            Some(PolicyTarget::Pools(pools)) => {
                pools.iter().filter(|it| u32::from(it.weight) > 0).map(|it| it.pool_id).collect()
            }
            Some(PolicyTarget::Redirect(it)) => {
                return Outcome::moved_to(it.rewrite.host.as_deref().unwrap_or_default());
            }
            Some(PolicyTarget::Respond(it)) => return Outcome::Answered { status: u16::from(it.status).into() },
            Some(PolicyTarget::Reject) => return Outcome::Rejected,
            Some(PolicyTarget::Url(url, code)) => return redirected(u16::from(*code), url.to_string()),
            Some(PolicyTarget::Prefix(url, code)) => {
                return redirected(u16::from(*code), format!("{url}{}", request.path));
            }
        };
        let members = pools.iter().filter_map(|pool| spec.pools.get(pool)).flat_map(|pool| self.choices(spec, pool));
        Outcome::Members(members.map(|it| (it, self.kernel.next_hop(id, it.ip()))).collect())
    }

    fn filter_admits(&self, id: LoadBalancerId, request: &Request) -> bool {
        let admits = |permit: &Permit| {
            let PacketMatch { ethertype, protocol, min, max } = &permit.packets;
            let has_client = |set: &AddressSet| set.ranges().iter().any(|range| range.contains(&request.client));
            permit.direction == Direction::Ingress
                && *ethertype == Ethertype::of(request.client)
                && protocol.as_ref().is_none_or(|protocol| json!(protocol) == request.transport)
                && (min.map_or(0, u16::from)..=max.map_or(u16::MAX, u16::from)).contains(&request.to.port())
                && permit.remotes.as_ref().is_none_or(has_client)
        };
        let bridge = vip_bridge();
        let mut links = self.kernel.wired_to(&bridge).filter(|link| link.owner == id.into());
        links.all(|link| match link.rules {
            Some(PortRules::Filter(filter)) => filter.permits.iter().any(admits),
            _ => true,
        })
    }
}

impl Kernel {
    /// The longest match among a namespace's subnets and routes, if its link is wired.
    fn next_hop(&self, id: LoadBalancerId, to: IpAddr) -> Option<NextHop> {
        let namespace = self.namespaces.iter().find(|namespace| namespace.owner == id)?;
        let mut routes: Vec<(&LinkName, NextHop)> = Vec::new();
        for (name, link) in &namespace.links {
            routes.extend(link.addresses.iter().map(|own| (name, NextHop { destination: own.trunc(), via: None })));
        }
        for route in &namespace.routes {
            routes.push((&route.link, NextHop { destination: route.destination, via: Some(route.via) }));
        }
        routes.retain(|(_, hop)| hop.destination.contains(&to));
        let (link, hop) = routes.into_iter().max_by_key(|(_, hop)| hop.destination.prefix_len())?;
        self.plug_of(namespace.serial, link).map(|_| hop)
    }
}
