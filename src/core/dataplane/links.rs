//! The kinds of link that the agents make.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::model::{Mac, Physical, Segment};
use crate::protocol::PortSpec;

/// A link inside a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub mac: Mac,
    pub mtu: u32,
    pub up: bool,
    pub carrier: bool,
    /// Without those that keepalived adds.
    pub addresses: BTreeSet<IpNet>,
}

impl Link {
    /// Whether it has all that the port needs. It may have more addresses.
    pub fn carries(&self, port: &PortSpec) -> bool {
        self.up
            && self.mac == port.mac
            && self.mtu == u32::from(u16::from(port.mtu))
            && self.addresses.is_superset(&port.address_set())
    }
}

/// How a network leaves the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Tunnel(Tunnel),
    Physical(Physical),
}

impl Exit {
    pub fn tunnel(&self) -> Option<&Tunnel> {
        if let Self::Tunnel(tunnel) = self { Some(tunnel) } else { None }
    }
}

/// One network's way to the other hosts. It learns nothing by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tunnel {
    pub segment: Segment,
    pub local: IpAddr,
    pub mtu: u32,
    /// These get broadcasts, and frames for a MAC that has no entry.
    pub peers: BTreeSet<IpAddr>,
    #[serde(with = "as_pairs")]
    pub entries: BTreeMap<Mac, IpAddr>,
}

/// Frames from this MAC are dropped when they come from this tunnel end.
pub type MacFilter = BTreeSet<(IpAddr, Mac)>;

/// JSON's keys are text, which a MAC is not.
mod as_pairs {
    use super::*;

    pub fn serialize<S: serde::Serializer>(map: &BTreeMap<Mac, IpAddr>, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(map)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<BTreeMap<Mac, IpAddr>, D::Error> {
        Vec::<(Mac, IpAddr)>::deserialize(from).map(BTreeMap::from_iter)
    }
}
