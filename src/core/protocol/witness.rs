//! What the controller asks an agent to probe for it, what the agent finds, and the probes themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::model::*;

/// A network that the hosts themselves are on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostNetwork {
    /// The one that has the hosts' own addresses, and carries their tunnels.
    Underlay,
    Physical(PhysicalName),
}

impl HostNetwork {
    /// The one that carries a network's frames between hosts.
    pub fn carrying(physical: Option<&Physical>) -> Self {
        physical.map_or(Self::Underlay, |physical| Self::Physical(physical.name.clone()))
    }
}

impl fmt::Display for HostNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Underlay => f.write_str("the network between the hosts"),
            Self::Physical(name) => write!(f, "the physical network {name}"),
        }
    }
}

/// All that one agent does as a witness. Each replaces the last, and holds while there is no controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    pub targets: BTreeSet<ProbeTarget>,
    /// Targets whose silence counts from the start, as their host is in doubt and has answered on that network before.
    /// Its earlier witnesses may have died with it, or the ports that they probed may have moved.
    pub answered_before: BTreeSet<ProbeTarget>,
    /// Copies that this host has taken over, and whose old hosts may not know. They are told on these networks.
    pub replaced: Replaced,
    /// Those of this host's networks that are physical.
    pub physical: BTreeMap<NetworkId, PhysicalName>,
}

pub type Replaced = BTreeMap<NetworkId, BTreeSet<Id<Placement>>>;

/// Something to probe. A kernel answers each, so it makes no difference whether lbaasd runs there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeTarget {
    /// A host's own address, by ping.
    Host(HostName, IpAddr),
    /// A port that stands for its host on a physical network, where the host may have no address.
    Port(HostName, Neighbour),
    /// The operator's router, which shows that the witness itself is on a physical network.
    Gateway(Neighbour),
    /// A copy whose agent is silent.
    Copy { id: Id<Placement>, port: Neighbour, listener: Option<SynProbe> },
    /// A port of this host that came from another. A second answer shows that the old copy still has the address.
    /// The answers are broadcast, which also tells physical switches where the port is now.
    Moved(Neighbour),
}

impl ProbeTarget {
    /// For those that tell whether hosts are connected: the network that they tell of.
    pub fn host_network(&self) -> Option<HostNetwork> {
        match self {
            Self::Host(..) => Some(HostNetwork::Underlay),
            Self::Port(_, neighbour) | Self::Gateway(neighbour) => Some(neighbour.host_network()),
            Self::Copy { .. } | Self::Moved(_) => None,
        }
    }

    /// For those that stand for a host.
    pub fn host(&self) -> Option<&HostName> {
        match self {
            Self::Host(host, _) | Self::Port(host, _) => Some(host),
            Self::Gateway(_) | Self::Copy { .. } | Self::Moved(_) => None,
        }
    }

    pub fn neighbour(&self) -> Option<&Neighbour> {
        match self {
            Self::Host(..) => None,
            Self::Port(_, port) | Self::Gateway(port) | Self::Copy { port, .. } | Self::Moved(port) => Some(port),
        }
    }
}

/// An address that is asked for by ARP or by neighbour discovery, for which the witness needs none of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Neighbour {
    pub network: NetworkId,
    pub physical: Option<Physical>,
    pub address: IpAddr,
    /// That of a gateway is not known.
    pub mac: Option<Mac>,
}

impl Neighbour {
    pub fn host_network(&self) -> HostNetwork {
        HostNetwork::carrying(self.physical.as_ref())
    }
}

/// The first packet of a connection that is never completed. A reset shows that haproxy has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SynProbe {
    pub to: SocketAddr,
    /// The subnet's own address, which no machine has.
    pub from: IpAddr,
}

/// What a witness has found. It is sent whole, whenever it changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Testimony {
    /// A target of which nothing can be said yet is left out.
    pub findings: Vec<(ProbeTarget, Reach)>,
    /// For each uplink of its own host that is out: what is wrong, such as "eth1 has no carrier".
    pub uplink_faults: Vec<(HostNetwork, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    Answered,
    Unanswered,
    /// The port answers, and its listener does not.
    Refused,
    AnsweredTwice,
}

/// One round of probes. Their answers come with the result of the next, so that nothing waits.
#[derive(Clone, Debug, Default)]
pub struct Round {
    pub targets: Vec<ProbeTarget>,
    /// The notices to send.
    pub replaced: Replaced,
    /// Whether to take in other hosts' notices.
    pub listens: bool,
}

#[derive(Clone, Debug, Default)]
pub struct RoundResult {
    /// For each target of the round before. `None` says nothing of the target: the probe could not be made.
    pub answers: Vec<(ProbeTarget, Option<Reach>)>,
    pub uplink_faults: BTreeMap<HostNetwork, String>,
    /// The copies that other hosts say they have taken over.
    pub replaced: BTreeSet<Id<Placement>>,
}

/// How well this host is connected to a network, as far as it can tell by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Connectivity {
    NoCarrier,
    /// Several others have stopped answering, and none answers.
    Isolated,
    /// The only other has stopped answering, so either of the two may be cut off.
    Unsure,
    #[default]
    Connected,
}
