//! What a host is told of BGP, and what it says of it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::model::{Asn, BgpPeer};

/// All the sessions that a host should have, by the router's address. They do not depend on its load balancers.
pub type Peerings = BTreeMap<IpAddr, Peering>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peering {
    /// The host's own.
    pub asn: Asn,
    pub peer: BgpPeer,
    /// The router's subnet. It can use no next hop outside that.
    pub segment: IpNet,
    /// Only addresses within these are announced to it.
    pub ranges: BTreeSet<IpNet>,
}

/// The host routes of one copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BgpRoutes {
    /// Each VIP with the copy's own address, so that no packet passes the host's own stack.
    pub next_hops: BTreeMap<IpAddr, IpAddr>,
    /// Filled in by the agent: the pools whose members all fail their checks here, and the parts that are left out here.
    /// Routers prefer a copy with fewer.
    #[serde(rename = "failed_pools")]
    pub failed_parts: usize,
}

pub type BgpSessions = BTreeMap<IpAddr, BgpSession>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BgpSession {
    pub is_established: bool,
    /// In BIRD's words, with its last error.
    pub state: String,
}
