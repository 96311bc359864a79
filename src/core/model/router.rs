//! Routers and floating IPs.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::*;

pub type RouterId = Id<Router>;

/// It runs on every host that has a port on one of its subnets. Its ports say where and how.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Router {
    pub id: RouterId,
    pub common: Common,
    pub external_network: Option<NetworkId>,
    pub snat: bool,
}

/// What lbaasd's own routing uses a port for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RouterRole {
    /// Keeps a router's address in a subnet, and is bound nowhere.
    Interface(RouterId),
    /// One host's link for an interface, with a MAC of its own. The API does not show it.
    Leg { router: RouterId, interface: PortId },
    /// One host's link to the external network. It stays that host's, which may still be using it.
    Gateway { router: RouterId, host: Option<HostName> },
    /// Keeps a floating IP's address, and is bound nowhere.
    Floating(Id<FloatingIp>),
}

impl RouterRole {
    pub fn router(&self) -> Option<RouterId> {
        match self {
            Self::Interface(router) | Self::Leg { router, .. } | Self::Gateway { router, .. } => Some(*router),
            Self::Floating(_) => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FloatingIp {
    pub id: Id<FloatingIp>,
    pub common: Common,
    pub network: NetworkId,
    pub address: FixedIp,
    pub port: PortId,
    pub target: Option<Target>,
    /// The host whose router answers for it.
    pub host: Option<HostName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub port: PortId,
    pub subnet: SubnetId,
    pub address: IpAddr,
    pub router: RouterId,
}

impl Record for Router {
    const KIND: Kind = Kind("router");

    fn id(&self) -> RouterId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        self.external_network.map(Key::under).into_iter().chain([self.common.project_key()]).collect()
    }
}

impl Record for FloatingIp {
    const KIND: Kind = Kind("floating_ip");

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let target =
            self.target.iter().flat_map(|it| [Key::under(it.port), Key::under(it.subnet), Key::under(it.router)]);
        target.chain([self.common.project_key()]).collect()
    }
}

accessors!(Router: common);
accessors!(FloatingIp: common);
