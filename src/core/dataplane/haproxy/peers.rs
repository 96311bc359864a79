//! The haproxy processes that share a load balancer's stick tables.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::Serialize;

use crate::protocol::{Pair, ProxySpec, Siblings};

const PORT: u16 = 1025;

/// The status with which haproxy answers the hello of a peer that its configuration does not name.
pub const UNKNOWN_PEER: &str = "504";

#[derive(Debug, PartialEq, Serialize)]
pub struct Peer {
    name: String,
    pub address: SocketAddr,
}

impl Peer {
    /// This copy comes first. All copies must use the same names.
    pub(super) fn all(spec: &ProxySpec) -> Vec<Self> {
        if let Some(Siblings { own, others }) = &spec.siblings {
            return [own].into_iter().chain(others).copied().map(Self::sibling).collect();
        }
        match spec.pair {
            None => vec![Self::new("self", Ipv4Addr::LOCALHOST.into())],
            Some(Pair { own, other }) if own < other => vec![Self::new("one", own), Self::new("two", other)],
            Some(Pair { own, other }) => vec![Self::new("two", own), Self::new("one", other)],
        }
    }

    /// A copy of an announced load balancer.
    pub fn sibling(address: IpAddr) -> Self {
        Self::new(&format!("at-{}", address.to_string().replace(':', "-")), address)
    }

    fn new(name: &str, address: IpAddr) -> Self {
        Self { name: name.into(), address: SocketAddr::new(address, PORT) }
    }

    /// The first message of haproxy's peers protocol. The numbers are process ids, which it does not check.
    pub fn hello_to(&self, other: &Self) -> String {
        format!("HAProxyS 2.1\n{}\n{} 1 1\n", other.name, self.name)
    }
}
