//! What v1's pools and VIPs must come to once the faults stop.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lbaasd_core::protocol::Owner;
use serde_json::Value;

use crate::io::sim::api::ReadApi;
use crate::io::sim::cluster::api_client::ApiClient;
use crate::io::sim::cluster::nodes::AgentNode;
use crate::io::sim::site::vip_bridge;
use crate::io::sim::situations::{Situation, reach};

/// The first thing that is not as the API says.
pub fn unsettled_v1(client: &ApiClient, hosts: &[AgentNode]) -> Option<String> {
    let [pools, vips, members] = ["pools", "vips", "members"].map(|name| client.network_list(&format!("lb/{name}")));
    if let Some(busy) =
        pools.iter().chain(&vips).chain(&members).find(|it| it["status"] != "ACTIVE" && it["status"] != "INACTIVE")
    {
        return Some(format!("{busy} is not ACTIVE"));
    }
    let own = client.v1_load_balancers();
    let mut deployed = 0;
    for node in hosts {
        let kernel = &node.host.lock().kernel;
        for id in kernel.owners().filter(|id| own.contains(id)) {
            if !kernel.inspect(id).namespace {
                return Some(format!("the namespace of {id} has no name"));
            }
            deployed += 1;
        }
    }
    if deployed != vips.len() {
        return Some(format!("{} v1 VIPs have {deployed} namespaces", vips.len()));
    }
    vips.iter().find_map(|vip| {
        let pool = pools.iter().find(|pool| pool["id"] == vip["pool_id"])?;
        let listed = members.iter().filter(|member| member["pool_id"] == pool["id"]);
        let wanted = (listed.filter_map(address).collect(), pool["health_monitors"].as_array()?.len());
        let served = served(address(vip)?, hosts);
        reach(Situation::V1VipServed);
        (served.as_ref() != Some(&wanted))
            .then(|| format!("{vip} should have the members and monitors {wanted:?}, and has {served:?}"))
    })
}

fn address(view: &Value) -> Option<IpAddr> {
    view["address"].as_str()?.parse().ok()
}

/// The members, and how many checks, behind the one holder that the gateway reaches.
fn served(vip: IpAddr, hosts: &[AgentNode]) -> Option<(BTreeSet<IpAddr>, usize)> {
    let view = hosts[0].fabric.view();
    let [(host, Owner::LoadBalancer(id))] = Vec::from_iter(view.holders(view.router(&vip_bridge()), vip))[..] else {
        return None;
    };
    let (listener, spec) = view.0[host].service(id, vip)?.pop()?;
    let pool = spec.pools.get(&spec.listeners[&listener].default_pool?)?;
    Some((pool.members.values().map(|server| server.address.ip()).collect(), pool.checks.len()))
}
