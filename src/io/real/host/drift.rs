//! Finding and mending drift in a namespace that is wholly lbaasd's: a load balancer's or a router's.

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use lbaasd_core::drift::Drift;
use rtnetlink::LinkUnspec;

use super::namespace::Namespace;
use super::netlink::Netlink;
use super::routing::{Routing, rule_corrections};
use super::sysctls::Sysctls;

const LOOPBACK: u32 = 1;
const LOCALHOST: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::LOCALHOST, 8));

/// Leaves out sysctls, since the kernel sends no notice when most of them change.
pub async fn find(inside: &Netlink, routing: &Routing) -> io::Result<BTreeSet<Drift>> {
    let mut drift = BTreeSet::new();
    if !is_loopback_intact(routing) {
        drift.insert(Drift::Loopback);
    }
    drift.extend(routing.links.iter().filter_map(|link| routing.kernel_route_drift(link)));
    if routing.has_foreign_routes() {
        drift.insert(Drift::ForeignRoutes);
    }
    if !rule_corrections(inside).await?.is_empty() {
        drift.insert(Drift::RoutingRules);
    }
    Ok(drift)
}

/// Changes only what differs.
pub async fn mend(namespace: &Namespace, sysctls: Sysctls) -> io::Result<()> {
    namespace.enter(move || sysctls.restore()).await?;
    let inside = namespace.netlink()?;
    let mut routing = Routing::read(&inside).await?;
    if !is_loopback_intact(&routing) {
        inside.set(LinkUnspec::new_with_index(LOOPBACK).up()).await?;
        inside.set_addresses(LOOPBACK, &[LOCALHOST].into()).await?;
        routing = Routing::read(&inside).await?;
    }
    routing.delete_foreign_routes(&inside).await?;
    for link in &routing.links {
        routing.restore_kernel_routes(&inside, link).await?;
    }
    for (request, flags) in rule_corrections(&inside).await? {
        inside.change(request, flags).await?;
    }
    Ok(())
}

fn is_loopback_intact(routing: &Routing) -> bool {
    routing.links.iter().any(|link| link.index == LOOPBACK && link.up)
        && routing.has_address(LOOPBACK, LOCALHOST)
        && routing.addresses_on(LOOPBACK).is_empty()
}
