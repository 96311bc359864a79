//! The fake router: the routes that it has heard, and the rules about them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Context;
use lbaasd_core::model::{LoadBalancer, LoadBalancerId};
use serde_json::{Value, json};

use super::calls::text;
use crate::io::sim::api::ReadApi;
use crate::io::sim::audit::LBAAS;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::site::vip_bridge;
use crate::io::sim::world::World;

/// One of the router's ways to a VIP.
#[derive(Debug)]
pub struct Way {
    host: usize,
    load_balancer: LoadBalancerId,
    next_hop: IpAddr,
}

impl World<'_> {
    /// Holds after every step, whatever the faults.
    pub(in crate::io::sim::world) fn check_routes(&self) -> Checked<()> {
        for node in &self.hosts {
            let host = node.host.lock();
            for (id, routes) in host.bird.routes.iter().filter(|(id, _)| !host.bird.damaged.contains_key(id)) {
                let is_built = routes.next_hops.keys().all(|vip| host.is_built(*id, *vip));
                Rule::OnlyWhatServesIsAnnounced
                    .holds(is_built, || format!("{} announces {id}, which cannot serve there", node.name))?;
            }
        }
        Ok(())
    }

    /// From the hosts that have a session.
    pub(super) fn routes(&self) -> BTreeMap<IpAddr, Vec<Way>> {
        let mut all: BTreeMap<IpAddr, Vec<Way>> = BTreeMap::new();
        for node in &self.hosts {
            let host = node.host.lock();
            for (id, routes) in host.bird.routes.iter().filter(|_| host.has_bgp_session()) {
                for (vip, next_hop) in &routes.next_hops {
                    all.entry(*vip).or_default().push(Way {
                        host: node.index,
                        load_balancer: *id,
                        next_hop: *next_hop,
                    });
                }
            }
        }
        all
    }

    pub(super) fn a_host_that_announces(&self, id: LoadBalancerId) -> Option<usize> {
        self.routes().into_values().flatten().find(|way| way.load_balancer == id).map(|way| way.host)
    }

    /// Whether the LAN takes the router's packets to that copy, and the copy has a listener.
    pub(super) fn serves(&self, way: &Way, vip: IpAddr) -> bool {
        let (view, bridge) = (self.fabric.view(), vip_bridge());
        view.holders(view.router(&bridge), way.next_hop) == [(way.host, way.load_balancer.into())].into()
            && view.0[way.host].service(way.load_balancer, vip).is_some_and(|listeners| !listeners.is_empty())
    }

    /// The first way in which routes, hosts and the API differ, while `usable` hosts have a session.
    pub(super) fn wrong_announcement(&self, usable: usize) -> anyhow::Result<Option<String>> {
        self.client().context("no controller")?;
        let mut routes = self.routes();
        for LoadBalancer { id, vips, common, .. } in self.stored_load_balancers() {
            let vip = vips.first().context("no VIP")?.address;
            let ways = routes.remove(&vip).unwrap_or_default();
            let Some(tree) = self.tree(id) else { continue };
            let wanted = tree["copies"].as_u64().unwrap_or(1) as usize;
            let (expected_ways, health) = match wanted <= usable {
                _ if !common.admin_state_up => (0, "OFFLINE"),
                true => (wanted, "ONLINE"),
                false => (usable, "DEGRADED"),
            };
            let shown = [text(&tree["provisioning_status"]), text(&tree["operating_status"])];
            if shown != ["ACTIVE", health] || ways.len() != expected_ways {
                return Ok(Some(format!(
                    "{id} should have {wanted} copies, is {shown:?} ({}), and has {ways:?}",
                    tree["status_reason"]
                )));
            }
            if let Some(way) =
                ways.iter().find(|way| !self.serves(way, vip) || self.listener_at(way, vip) != listener_in(&tree))
            {
                return Ok(Some(format!("{way:?} does not serve as the API says, but {}", self.listener_at(way, vip))));
            }
        }
        Ok(routes.pop_first().map(|(vip, ways)| format!("{vip} is of no load balancer, and has {ways:?}")))
    }

    pub(super) fn check_that_none_is_online_without_a_route(&self) -> Checked<()> {
        let routed = BTreeSet::from_iter(self.routes().into_values().flatten().map(|way| way.load_balancer));
        let unrouted = self.stored_load_balancers().into_iter().filter(|it| !routed.contains(&it.id));
        for tree in unrouted.filter_map(|it| self.tree(it.id)) {
            for shown in [&tree, &tree["listeners"][0]] {
                let seems_to_serve = shown["operating_status"] == "ONLINE" || shown["serving_status"] == "SERVING";
                Rule::EveryVipIsAnnounced.holds(!seems_to_serve, || format!("the router has no way to {shown}"))?;
            }
        }
        Ok(())
    }

    pub(super) fn tree(&self, id: LoadBalancerId) -> Option<Value> {
        self.client()?.get(&format!("{LBAAS}/loadbalancers/{id}/tree"), "loadbalancer").ok()
    }

    fn listener_at(&self, way: &Way, vip: IpAddr) -> Value {
        let host = self.hosts[way.host].host.lock();
        let describe = |(id, spec): (_, &lbaasd_core::protocol::ProxySpec)| {
            let options = &spec.listeners[&id].options;
            let members = BTreeSet::from_iter(host.members_behind(spec, id).iter().map(|it| it.ip().to_string()));
            json!([options.forwarding, options.last_port, members])
        };
        host.service(way.load_balancer, vip).into_iter().flatten().map(describe).collect()
    }
}

fn listener_in(tree: &Value) -> Value {
    let members = tree["pools"][0]["members"].as_array().into_iter().flatten();
    let members = BTreeSet::from_iter(members.map(|member| text(&member["address"])));
    json!([[tree["listeners"][0]["forwarding"], tree["listeners"][0]["last_port"], members]])
}
