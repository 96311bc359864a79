//! A task in a few words, for the log. A whole one can hold a filter or all of a host's ports.

use std::fmt;

use super::SwitchTask;
use crate::dataplane::Exit;
use crate::drift::in_words;

impl fmt::Display for SwitchTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Survey => write!(f, "look at the host's links"),
            Self::Look(link) => write!(f, "look at {link}"),
            Self::SetBridge(bridge, addresses) => write!(f, "set up {bridge} with {} addresses", addresses.len()),
            Self::DeleteBridgeIfEmpty(bridge) => write!(f, "delete {bridge} if it is empty"),
            Self::Wire { plug, up: true } => write!(f, "plug {} into {}, and raise it", plug.link, plug.bridge),
            Self::Wire { plug, up: false } => write!(f, "plug {} into {}, and lower it", plug.link, plug.bridge),
            Self::WireIfUnclaimed { plug, .. } => write!(f, "raise {} if its addresses are free", plug.link),
            Self::Fit(link, site) => write!(f, "set up {link} in {}", site.owner),
            Self::Unfit(link, owner) => write!(f, "remove {link} from {owner}"),
            Self::SetExit { link, exit: Exit::Tunnel(tunnel), .. } => {
                write!(f, "set up {link} with {} peers and {} ports", tunnel.peers.len(), tunnel.entries.len())
            }
            Self::SetExit { link, exit: Exit::Physical(physical), .. } => {
                write!(f, "lead {link} to the physical network {}", physical.name)
            }
            Self::DeleteExit(link) => write!(f, "delete {link}"),
            Self::Mend { link, drift, .. } => write!(f, "mend {} on {link}", in_words(drift)),
            Self::SetFence(fence) => write!(f, "set a fence of {} entries", fence.len()),
            Self::Remember(_) => write!(f, "save the wiring"),
            Self::MarkOutdated(true) => write!(f, "mark the saved wiring as outdated"),
            Self::MarkOutdated(false) => write!(f, "mark the saved wiring as current"),
        }
    }
}
