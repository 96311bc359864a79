//! Isolation, which always holds, and what routers and filters must come to once the faults stop.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lbaasd_core::model::{Direction, Id};
use lbaasd_core::protocol::{LinkName, Owner, PortRules};
use serde_json::{Value, json};

use crate::io::sim::api::ReadApi;
use crate::io::sim::audit::Audit;
use crate::io::sim::cluster::api_client::ApiClient;
use crate::io::sim::cluster::nodes::AgentNode;
use crate::io::sim::fakes::{FakeHost, Station};
use crate::io::sim::model::Kind;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::site::vip_bridge;
use crate::io::sim::situations::{Situation, reach, reach_if};
use crate::io::sim::workload::parse;

/// No link is on another network's bridge, and no tunnel has another network's id.
pub fn check_isolation(host: &FakeHost, name: &str) -> Checked<()> {
    let ordered = host.orders.values().flat_map(|order| &order.spec).flat_map(|spec| &spec.ports);
    let fitted = host.kernel.host_links.keys().filter_map(|link| host.kernel.site(link)?.port.as_ref());
    for port in ordered.chain(fitted) {
        let bridge = host.kernel.host_links.get(&port.link()).and_then(|link| link.bridge.as_ref());
        let is_right = bridge.is_none_or(|bridge| *bridge == LinkName::of_network(port.network));
        Rule::NetworksAreKeptApart.holds(is_right, || format!("{name} has {} on {bridge:?}", port.link()))?;
    }
    for (bridge, tunnel) in host.kernel.host_links.values().filter_map(|link| link.bridge.as_ref().zip(link.tunnel())) {
        let is_right = bridge.as_str().starts_with(&format!("lbbr{:06x}", tunnel.segment.0));
        Rule::NetworksAreKeptApart.holds(is_right, || format!("{name} has {:?} on {bridge}", tunnel.segment))?;
    }
    Ok(())
}

/// The first thing about routers, floating IPs or filters that is not as the API says.
pub fn misrouted(client: &ApiClient, audit: &Audit, hosts: &[AgentNode]) -> Option<String> {
    let interfaces = client.network_list("ports?device_owner=network:router_interface_distributed").len();
    let routing = |node: &AgentNode| {
        let host = node.host.lock();
        let found = host
            .kernel
            .host_links
            .values()
            .filter(|link| link.fitted.is_some_and(|it| matches!(it.0, Owner::Router(_))));
        // Every load balancer is on the routed network, and each router also has a gateway.
        let found = found.count();
        let wanted = if host.kernel.owners().next().is_none() { 0 } else { interfaces * 2 };
        (found != wanted).then(|| format!("{} has {found} links for routers, not {wanted}", node.name))
    };
    let floating = client.network_list("floatingips").into_iter().filter(|floating| !floating["port_id"].is_null());
    let mut complaints =
        hosts.iter().map(routing).chain(floating.map(|floating| unreachable(&floating, client, hosts)));
    complaints.find_map(|complaint| complaint).or_else(|| wrongly_filtered(client, audit, hosts))
}

/// From every host's gateway, it must lead to the router beside the VIP's holder, and from there to the VIP.
fn unreachable(floating: &Value, client: &ApiClient, hosts: &[AgentNode]) -> Option<String> {
    let address = |field: &str| floating[field].as_str()?.parse::<IpAddr>().ok();
    let (outside, vip) = address("floating_ip_address").zip(address("fixed_ip_address"))?;
    let view = hosts[0].fabric.view();
    let far = LinkName::of_network(parse(&client.fixtures.far_network));
    let near = vip_bridge();
    let router = Owner::Router(Id::parse(floating["router_id"].as_str()?)?);
    let station = |host: usize, bridge| {
        let mac = view.0[host].kernel.wired_to(bridge).find(|end| end.owner == router)?.mac;
        Some(Station { host: Some(host), bridge, mac })
    };
    let holder = view.holders(view.router(&near), vip).pop_first()?;
    let translates = view.0[holder.0].kernel.wired_to(&far).any(
        |end| matches!(end.rules, Some(PortRules::Gateway { floating, .. }) if floating.get(&outside) == Some(&vip)),
    );
    let mut clients = (0..hosts.len()).filter_map(|host| station(host, &far));
    let is_reached = translates
        && clients.all(|client| view.holders(client, outside) == [(holder.0, router)].into())
        && station(holder.0, &near).is_some_and(|leg| view.holders(leg, vip) == [holder].into());
    reach_if(is_reached, Situation::FloatingIpServed);
    (!is_reached || floating["status"] != "ACTIVE").then(|| format!("{floating} does not lead to {holder:?}"))
}

fn wrongly_filtered(client: &ApiClient, audit: &Audit, hosts: &[AgentNode]) -> Option<String> {
    audit.of_kind(Kind::LoadBalancer).find_map(|(name, shown)| {
        let rules = |group: &str| {
            client.network_list(&format!("security-group-rules?security_group_id={group}&direction=ingress"))
        };
        let wanted: Option<BTreeSet<String>> = shown.view["vip_sg_ids"][0].as_str().map(|group| {
            let to_all = rules(group).into_iter().filter(|rule| rule["remote_ip_prefix"].is_null());
            to_all.map(|rule| rule["port_range_min"].to_string()).collect()
        });
        if wanted.is_some() {
            reach(Situation::VipFiltered);
        }
        let id = shown.balancer()?.0;
        let bridge = vip_bridge();
        let open = |rules: &PortRules| {
            let PortRules::Filter(filter) = rules else { return None };
            let to_all = filter
                .permits
                .iter()
                .filter(|permit| permit.direction == Direction::Ingress && permit.remotes.is_none());
            Some(to_all.map(|permit| json!(permit.packets.min).to_string()).collect())
        };
        let is_wrong = |node: &&AgentNode| {
            node.host
                .lock()
                .kernel
                .wired_to(&bridge)
                .any(|end| end.owner == id.into() && end.rules.and_then(open) != wanted)
        };
        hosts.iter().find(is_wrong).map(|node| format!("{} does not open just {wanted:?} for {name}", node.name))
    })
}
