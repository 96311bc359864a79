//! What the controller and its agents say to each other.
//!
//! A link delivers in order or breaks. Messages carry state, not operations, and each new link
//! starts by comparing all of it, so nothing that was lost with an old link is needed.

mod bgp;
mod filter;
mod framing;
mod greeting;
mod observation;
mod site;
mod spec;
mod unreadable;
mod uplink;
mod wiring;
mod witness;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::hash::sha256;

pub use bgp::*;
pub use filter::*;
pub use framing::*;
pub use greeting::*;
pub use observation::*;
use serde::{Deserialize, Serialize};
pub use site::*;
pub use spec::*;
pub use unreadable::*;
pub use uplink::*;
pub use wiring::*;
pub use witness::*;

use super::model::*;
use super::to_json;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToController {
    Hello(Hello),
    Heartbeat,
    /// Everything that a load-balancer agent holds: on each new link, and at a resync unless its digest will do.
    Inventory(Vec<InventoryEntry>),
    /// At a resync, from an agent that has applied all its orders. Any other sends its inventory.
    InventoryDigest(Digest),
    Report(Report),
    Observed(LoadBalancerId, Observation),
    /// The ports that an L2 agent has up: on each new link, and on a timer. Asks for the wiring.
    PortsUp(BTreeSet<PortId>),
    PortStatus {
        port: PortId,
        up: bool,
    },
    /// For load balancers' ports, the digest of the site whose filter is loaded, or `None` once there is no filter.
    /// All are sent on each new link, and then those that change.
    PortFilters(BTreeMap<PortId, Option<Digest>>),
    Witnessed(Testimony),
    /// From a host that has peers: on each new link, and when one changes.
    BgpSessions(BgpSessions),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToAgent {
    /// With the longest that the agent may leave between heartbeats.
    Welcome(Epoch, Duration),
    Refused(String),
    Heartbeat,
    Order(Arc<Order>),
    /// Never sent: it stands in for an order that could not be read.
    #[serde(skip)]
    UnreadableOrder(UnreadableOrder),
    SendInventory,
    /// From now on, the agent may send this many observations that change no status.
    Credit(u32),
    Watch(Watch),
    Peerings(Peerings),
    /// All that a host should have wired.
    Wiring(Wiring),
    /// The ports of that which have changed or left.
    Ports(BTreeMap<PortId, Option<PortWiring>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub profile: AgentProfile,
    /// The newest controller that the agent has obeyed.
    pub seen: Epoch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub epoch: Epoch,
    pub generation: Generation,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.epoch.number, self.generation)
    }
}

/// Tells contents apart. It leaves out the epoch, so a controller's restart resends nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest([u64; 2]);

impl Digest {
    pub fn of(content: &impl Serialize) -> Self {
        Self::of_bytes(to_json(content))
    }

    pub fn of_bytes(bytes: impl AsRef<[u8]>) -> Self {
        let hash = sha256(bytes);
        let (words, _) = hash.as_chunks();
        Self([0, 1].map(|index| u64::from_le_bytes(words[index])))
    }

    /// Of the orders that a host holds, in any sequence. Their own digests are hashes already, and all differ.
    pub fn of_inventory(stamps: impl Iterator<Item = Stamp>) -> Self {
        let add = |sum: [u64; 2], stamp: Stamp| [0, 1].map(|word| sum[word].wrapping_add(stamp.digest.0[word]));
        Self(stamps.fold([0; 2], add))
    }

    /// A number from 0 to 1 that follows from it.
    pub fn fraction(self) -> f64 {
        f64::from(self.0[0] as u32) / f64::from(u32::MAX)
    }

    pub fn number(self) -> u64 {
        self.0[0]
    }

    pub fn mac(self) -> Mac {
        Mac::generated(self.number())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.0[0], self.0[1])
    }
}

/// Names one order exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub version: Version,
    pub digest: Digest,
}

/// What one load balancer should be on one host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub id: LoadBalancerId,
    pub stamp: Stamp,
    /// Empty when it should be gone.
    pub spec: Option<Spec>,
    /// The spec names these by their digests, so they are no part of its own.
    pub secrets: Secrets,
    /// It is no part of the digest either, so that the upgrade of an agent makes no load balancer pending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sharing: Option<Sharing>,
}

/// How a load balancer shares its host with the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sharing {
    /// Each project gets an equal share of the CPU time.
    pub project: ProjectId,
    /// No flavor names its threads.
    pub may_gain_threads: bool,
}

pub type Secrets = Arc<BTreeMap<SecretDigest, SecretBytes>>;

impl Order {
    pub fn new(id: LoadBalancerId, version: Version, spec: Option<Spec>) -> Self {
        let digest = Digest::of(&(version.generation, &spec));
        Self { id, stamp: Stamp { version, digest }, spec, secrets: Secrets::default(), sharing: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub id: LoadBalancerId,
    pub stamp: Stamp,
    pub outcome: Outcome,
    /// Of the parts that haproxy refused, those that do not run in an earlier version either.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub left_out: BTreeSet<Part>,
}

impl_json!(Greeting, Admission, ToAgent, ToController, Wiring);

impl Report {
    pub fn new(id: LoadBalancerId, stamp: Stamp, outcome: Outcome) -> Self {
        Self { id, stamp, outcome, left_out: BTreeSet::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Working,
    /// Applied, but for the listed parts, which haproxy refused.
    Applied(Vec<(Part, String)>),
    /// The agent goes on trying.
    Failed(String),
    Removed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InventoryEntry {
    pub report: Report,
    pub ports: Vec<HeldPort>,
    pub observation: Observation,
}
