//! How many load balancers this host's limits leave room for.

use std::collections::BTreeMap;

use lbaasd_core::agent::HostSize;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::netlink::Netlink;

/// A Linux bridge takes 1,023 ports, of which one may be its exit.
pub const PORTS_ON_A_BRIDGE: usize = 1_022;
/// The agent keeps five open for each, and a sixth for a pair.
const DESCRIPTORS_EACH: u64 = 6;
/// To the APIs, on all their ports together.
pub const MOST_CONNECTIONS: usize = 1_024;
/// Sockets of the health checks that the agent makes itself.
pub const MOST_PROBES: usize = 1_024;
/// For those, for steps under way, and for haproxies that have been replaced.
const SPARE_DESCRIPTORS: u64 = (MOST_CONNECTIONS + MOST_PROBES) as u64 + 512;
/// Both directions, for a gateway and a member. All namespaces share the kernel's one table.
const NEIGHBOURS_EACH: u64 = 4;
const NEIGHBOUR_LIMIT: &str = "net.ipv4.neigh.default.gc_thresh3";

/// The value at which a limit leaves room for so many load balancers.
pub fn enough_for(limit: &str, count: usize) -> u64 {
    let count = count as u64;
    match limit {
        "nofile" => count.saturating_mul(DESCRIPTORS_EACH).saturating_add(SPARE_DESCRIPTORS),
        NEIGHBOUR_LIMIT => count.saturating_mul(NEIGHBOURS_EACH),
        _ => count,
    }
}

/// As far as it may. Returns the new limit.
pub fn raise_descriptor_limit() -> nix::Result<u64> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).map(|()| most)
}

pub fn host_size() -> nix::Result<HostSize> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Ok(HostSize { cores, descriptors: raise_descriptor_limit()? })
}

/// By the name of the limit to raise.
pub async fn ceilings() -> anyhow::Result<BTreeMap<String, usize>> {
    let descriptors = raise_descriptor_limit()?;
    let sysctl = |name: &str| {
        std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().parse::<u64>().ok()
    };
    let neighbours = Netlink::connect()?.most_neighbours().await?;
    let ceilings = [
        ("nofile", Some(descriptors.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_EACH)),
        (NEIGHBOUR_LIMIT, neighbours.map(|most| u64::from(most) / NEIGHBOURS_EACH)),
        ("user.max_net_namespaces", sysctl("user.max_net_namespaces")),
    ];
    Ok(ceilings.into_iter().filter_map(|(name, room)| Some((name.into(), room?.try_into().ok()?))).collect())
}
