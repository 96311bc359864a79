//! The words in which the L2 agent and a switch talk.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::core::model::{Mac, Segment};
use crate::core::protocol::{LinkName, Wiring};

/// A link on the host, as the switch sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostLink {
    pub up: bool,
    /// Of a port: the bridge that it is plugged into.
    pub bridge: Option<LinkName>,
    /// Of a bridge: the host's own addresses on it.
    pub addresses: BTreeSet<IpNet>,
    pub tunnel: Option<Tunnel>,
}

/// One network's way to the other hosts. It learns nothing by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tunnel {
    pub segment: Segment,
    pub local: IpAddr,
    pub mtu: u32,
    /// These get broadcasts, and frames for a MAC that has no entry.
    pub peers: BTreeSet<IpAddr>,
    pub entries: BTreeMap<Mac, IpAddr>,
}

/// Frames from this MAC are dropped when they come from this tunnel end.
pub type Fence = BTreeSet<(IpAddr, Mac)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SwitchTask {
    /// Looks at every link of ours.
    Survey,
    Look(LinkName),
    /// Makes the bridge if it is missing, brings it up and gives it exactly these addresses.
    SetBridge(LinkName, BTreeSet<IpNet>),
    /// Leaves a bridge that anything at all is still plugged into.
    DeleteBridgeIfEmpty(LinkName),
    /// Makes the bridge too, if it is missing.
    Wire {
        link: LinkName,
        bridge: LinkName,
        up: bool,
    },
    /// Wires a link and raises it, unless something on the network answers for one of these addresses.
    WireIfUnclaimed {
        link: LinkName,
        bridge: LinkName,
        addresses: Vec<IpAddr>,
    },
    /// Makes the tunnel and its bridge if they are missing, and joins them.
    SetTunnel {
        link: LinkName,
        bridge: LinkName,
        tunnel: Tunnel,
    },
    DeleteTunnel(LinkName),
    SetFence(Fence),
    /// Keeps the wiring on the disk, for a start without a controller.
    Remember(Wiring),
}

impl SwitchTask {
    /// The link whose state the task returns. A survey returns them all, and the rest none.
    pub fn subject(&self) -> Option<&LinkName> {
        match self {
            Self::Survey | Self::SetFence(_) | Self::Remember(_) => None,
            Self::Look(link)
            | Self::SetBridge(link, _)
            | Self::DeleteBridgeIfEmpty(link)
            | Self::Wire { link, .. }
            | Self::WireIfUnclaimed { link, .. }
            | Self::SetTunnel { link, .. }
            | Self::DeleteTunnel(link) => Some(link),
        }
    }
}

pub type HostLinks = BTreeMap<LinkName, HostLink>;

#[derive(Debug)]
pub enum SwitchEvent {
    Done(Result<HostLinks, String>),
    /// Only a hint. What is true comes from tasks, which run one at a time and so cannot cross.
    LinkChanged(LinkName),
    /// Hints were lost.
    Overrun,
}
