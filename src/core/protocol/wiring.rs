//! All that an L2 agent needs to wire its host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Site;
use crate::model::{Mac, Mtu, NetworkId, Physical, PortId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wiring {
    /// The addresses that the host itself has on a network.
    pub gateways: BTreeMap<NetworkId, BTreeSet<IpNet>>,
    /// The ports of every network that the host is on, wherever they are.
    pub ports: BTreeMap<PortId, PortWiring>,
    /// The controller may not know every port, so what it does not mention stays.
    pub partial: bool,
}

/// One port, as one host should see it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortWiring {
    pub network: NetworkId,
    pub mtu: Mtu,
    pub mac: Mac,
    /// Whether its link on this host should be up. With no answer, a link is left as it is.
    pub up: Option<bool>,
    /// Of a port that should be up.
    pub addresses: Vec<IpAddr>,
    /// The tunnel end that gets its traffic, unless that is this host.
    pub at: Option<IpAddr>,
    /// The tunnel ends of hosts that may still have the port, and must not be heard using it.
    pub fenced: BTreeSet<IpAddr>,
    pub physical: Option<Physical>,
    /// Without it, the namespace at the port's far end is left as it is.
    pub site: Option<Box<Site>>,
}
