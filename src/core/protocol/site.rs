//! What the L2 agent sets up in the namespace at a port's far end. It is the same on every switch.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Filter, PortSpec, Route};
use crate::model::*;

/// Whose namespace it is. It displays as the namespace's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    LoadBalancer(LoadBalancerId),
    /// A user's own, which `lbaasd port attach` has given a second name.
    Guest(PortId),
    Router(RouterId),
}

impl From<LoadBalancerId> for Owner {
    fn from(id: LoadBalancerId) -> Self {
        Self::LoadBalancer(id)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LoadBalancer(id) => write!(f, "qlbaas-{id}"),
            Self::Guest(id) => write!(f, "qport-{id}"),
            Self::Router(id) => write!(f, "qrouter-{id}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Site {
    pub owner: Owner,
    /// A load balancer's own agent configures its link.
    pub port: Option<PortSpec>,
    pub routes: BTreeSet<Route>,
    pub rules: Option<PortRules>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum PortRules {
    Filter(Filter),
    /// Every host's router has the same address, so each tells only its own host's ports about it.
    Leg {
        /// Filled in by the L2 agent.
        answers: BTreeSet<Mac>,
        /// Machines on a physical network have no port, and may use any host.
        answers_strangers: bool,
    },
    Gateway {
        snat: bool,
        /// The floating IPs that this host answers for, each with its target.
        floating: BTreeMap<IpAddr, IpAddr>,
    },
}
