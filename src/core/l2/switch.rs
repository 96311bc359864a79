//! The words in which the L2 agent and a switch talk.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::FarEnd;
use crate::dataplane::{Exit, MacFilter, Tunnel};
use crate::drift::Drift;
use crate::model::Mac;
use crate::protocol::{Digest, LinkName, Owner, Site, Wiring};

/// A link on the host, as the switch sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostLink {
    pub up: bool,
    /// Of a port: the bridge that it is plugged into.
    pub bridge: Option<LinkName>,
    /// Of a bridge: the host's own addresses on it.
    pub addresses: BTreeSet<IpNet>,
    pub exit: Option<Exit>,
    pub fitted: Option<AppliedSite>,
    /// Of a port.
    pub mtu: Option<u32>,
    /// What is wrong with the link itself, whatever the wiring.
    pub drift: BTreeSet<Drift>,
    /// Of a port that is fitted.
    pub far_end: Option<FarEnd>,
}

impl HostLink {
    pub fn tunnel(&self) -> Option<&Tunnel> {
        self.exit.as_ref()?.tunnel()
    }
}

/// What was last set up at a port's far end. It is noted on the link, and so goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedSite(pub Owner, pub Digest);

impl AppliedSite {
    /// Most load balancers' ports need nothing.
    pub fn of(site: &Site) -> Option<Self> {
        (site.port.is_some() || site.rules.is_some()).then(|| Self(site.owner, Digest::of(site)))
    }
}

/// A port's link, and where it belongs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plug {
    pub link: LinkName,
    pub bridge: LinkName,
    pub mac: Mac,
    pub owner: Option<Owner>,
}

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
        plug: Plug,
        up: bool,
    },
    /// Wires a link and raises it, unless something on the network answers for one of these addresses.
    WireIfUnclaimed {
        plug: Plug,
        addresses: Vec<IpAddr>,
    },
    /// Sets up a port's far end. For a router it first makes the namespace and the link.
    Fit(LinkName, Box<Site>),
    /// Deletes a router's or a guest's link, and the namespace's name with the last one.
    Unfit(LinkName, Owner),
    /// Makes the exit and its bridge if they are missing, and joins them.
    SetExit {
        link: LinkName,
        bridge: LinkName,
        exit: Exit,
    },
    DeleteExit(LinkName),
    /// Puts a link's own settings and routes back, and leaves it plugged in. It carries what was found, and a port's MTU.
    Mend {
        link: LinkName,
        drift: BTreeSet<Drift>,
        mtu: Option<u32>,
    },
    SetFence(MacFilter),
    /// Keeps the wiring on the disk, for a start without a controller.
    Remember(Wiring),
    /// Sets or clears the mark that keeps the next agent from following that file. It needs no room on the disk.
    MarkOutdated(bool),
}

impl SwitchTask {
    /// The link whose state the task returns. A survey returns them all, and the rest none.
    pub fn subject(&self) -> Option<&LinkName> {
        match self {
            Self::Survey | Self::SetFence(_) | Self::Remember(_) | Self::MarkOutdated(_) => None,
            Self::Look(link)
            | Self::SetBridge(link, _)
            | Self::DeleteBridgeIfEmpty(link)
            | Self::Wire { plug: Plug { link, .. }, .. }
            | Self::WireIfUnclaimed { plug: Plug { link, .. }, .. }
            | Self::Fit(link, _)
            | Self::Unfit(link, _)
            | Self::SetExit { link, .. }
            | Self::Mend { link, .. }
            | Self::DeleteExit(link) => Some(link),
        }
    }
}

pub type HostLinks = BTreeMap<LinkName, HostLink>;

#[derive(Debug)]
pub enum SwitchEvent {
    Finished(super::Target, Result<HostLinks, String>),
    /// Only a hint. What is true comes from tasks, of which a link has one at a time, so they cannot cross.
    LinkChanged(LinkName),
    /// Hints were lost, or the switch has forgotten its settings.
    Overrun,
}
