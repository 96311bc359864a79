use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::*;
use crate::time::Timestamp;

pub type LoadBalancerId = Id<LoadBalancer>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadBalancer {
    pub id: LoadBalancerId,
    pub common: Common,
    pub family: ApiFamily,
    pub provider: Provider,
    pub flavor: Option<Id<Flavor>>,
    #[serde(default)]
    pub topology: Topology,
    /// The topology that it is changing to. It is a pair throughout such a change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_topology: Option<Topology>,
    /// How many it should have, if it is active-active.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copies: Option<Copies>,
    /// Its VIPs are on a network with BGP. A copy then gets its ports with its host, and is replaced and never moved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub announced: bool,
    pub zone: Option<Id<Zone>>,
    /// The first is the main VIP, and the others are the API's `additional_vips`.
    pub vips: Vec<Vip>,
    /// With none, its VIPs have a group of its own.
    pub security_groups: Vec<SecurityGroupId>,
    pub placements: Vec<Placement>,
    pub generation: Generation,
    /// The generation of the last change that a client asked for. Moves raise the generation too.
    #[serde(default)]
    pub requested: Generation,
    pub deleted: bool,
    /// The pending change has missed its deadline.
    pub overdue: bool,
}

choice!(
    /// The APIs through which a load balancer may be written: the family that made it.
    ApiFamily { V1 = "v1", V2 = "v2" }
);

/// The API through which a command came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Octavia,
    NeutronV2,
    NeutronV1,
}

impl Dialect {
    pub fn family(self) -> ApiFamily {
        if self == Self::NeutronV1 { ApiFamily::V1 } else { ApiFamily::V2 }
    }
}

choice!(
    /// Clients name the provider that they know. It reads back as it was given.
    #[derive(Default)]
    Provider { Amphora = "amphora", Octavia = "octavia", #[default] Haproxy = "haproxy" }
);

choice!(Driver { Haproxy = "haproxy" });

impl Provider {
    pub const ALL: [Self; 3] = [Self::Amphora, Self::Octavia, Self::Haproxy];

    pub fn driver(self) -> Driver {
        Driver::Haproxy
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Vip {
    pub address: IpAddr,
    pub subnet: SubnetId,
    pub network: NetworkId,
    pub port: PortId,
}

/// One copy of a load balancer, which the API shows as an amphora.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placement {
    /// A failover gives it a new one.
    pub id: Id<Placement>,
    pub created_at: Timestamp,
    /// Empty until the scheduler finds one.
    pub agent: Option<AgentId>,
    /// The agent that is making the copy ready, to take it over.
    pub successor: Option<AgentId>,
    /// The successor already held a copy, which a restore had made the store forget.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub successor_had_orphan: bool,
    /// An administrator has asked for a failover, which has not ended yet.
    pub leaving: bool,
    /// The other copies go on without it: its host is gone and no other can take it, or the topology is changing.
    pub lost: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retiring: Option<Retiring>,
    /// The first has the VIPs, or [this copy's own addresses](LoadBalancer::has_own_ports) beside them.
    pub ports: Vec<Attachment>,
    pub applied: Generation,
    pub rejected: Vec<RejectedPart>,
}

/// How far an announced copy is on its way out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retiring {
    /// It serves until the copies that stay are ready.
    Waiting,
    /// Its routes are being withdrawn.
    Withdrawing,
}

impl Placement {
    /// One that has no host yet.
    pub fn new(id: Id<Self>, created_at: Timestamp, ports: Vec<Attachment>) -> Self {
        Self {
            id,
            created_at,
            agent: None,
            successor: None,
            successor_had_orphan: false,
            leaving: false,
            lost: false,
            retiring: None,
            ports,
            applied: Generation::NONE,
            rejected: Vec::new(),
        }
    }

    pub fn agents(&self) -> impl Iterator<Item = AgentId> {
        self.agent.into_iter().chain(self.successor)
    }

    pub fn left_out(&self) -> impl Iterator<Item = &RejectedPart> {
        self.rejected.iter().filter(|rejected| rejected.is_left_out)
    }

    pub fn lacks(&self, part: Part) -> bool {
        self.left_out().any(|rejected| rejected.part == part)
    }
}

/// A port in a placement's namespace.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub port: PortId,
    /// The subnet whose members it reaches, unless this is or was the placement's first port.
    pub member_subnet: Option<SubnetId>,
    /// When its last member left, or another port took its place. It is given up once the host has applied that.
    pub released: Option<Generation>,
}

impl Attachment {
    pub fn first(port: PortId) -> Self {
        Self { port, member_subnet: None, released: None }
    }
}

/// The unit that keeps its last good version when haproxy refuses a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Listener(ListenerId),
    Pool(PoolId),
}

impl Part {
    pub fn uuid(self) -> Uuid {
        match self {
            Self::Listener(id) => id.uuid(),
            Self::Pool(id) => id.uuid(),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Listener(id) => write!(f, "listener {id}"),
            Self::Pool(id) => write!(f, "pool {id}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RejectedPart {
    pub part: Part,
    pub reason: String,
    /// The generation at which the part stays.
    pub applied: Generation,
    /// This copy does not run an earlier version of it either.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_left_out: bool,
}

impl LoadBalancer {
    /// The newest generation that every copy, but for a lost one, has applied.
    pub fn applied(&self) -> Generation {
        let applied = self.placements.iter().filter(|placement| !placement.lost).map(|placement| placement.applied);
        if planted!(ActiveAfterOneCopy) { applied.max() } else { applied.min() }.unwrap_or_default()
    }

    pub fn begin_generation(&mut self) {
        self.generation = self.generation.next();
        self.overdue = false;
    }

    pub fn is_pending(&self) -> bool {
        self.applied() < self.generation
    }

    /// Whether a copy is on its way to a host, or off one.
    pub fn is_moving(&self) -> bool {
        let is_moving = |copy: &Placement| copy.leaving || copy.successor.is_some() || copy.retiring.is_some();
        self.next_topology.is_some() || self.placements.iter().any(is_moving)
    }

    /// The one that its owner has asked for.
    pub fn wanted_topology(&self) -> Topology {
        self.next_topology.unwrap_or(self.topology)
    }

    pub fn is_vip_port(&self, port: PortId) -> bool {
        self.vips.first().is_some_and(|vip| vip.port == port)
    }

    /// Whether each copy has a port of its own, on which the VIPs answer while their port is on no host.
    /// A single that was a pair keeps that port, since its connections to members come from there.
    pub fn has_own_ports(&self) -> bool {
        let first = self.placements.first().and_then(|copy| copy.ports.first());
        self.announced || self.vips.first().zip(first).is_some_and(|(vip, first)| vip.port != first.port)
    }

    pub fn has_vip(&self, address: IpAddr) -> bool {
        self.vips.iter().any(|vip| vip.address == address)
    }

    pub fn is_pair(&self) -> bool {
        self.topology == Topology::ActiveStandby
    }

    pub fn rejection(&self, part: Part) -> Option<&RejectedPart> {
        self.placements.iter().flat_map(|placement| &placement.rejected).find(|rejected| rejected.part == part)
    }

    pub fn applied_to(&self, part: Part) -> Generation {
        self.rejection(part).map_or(self.applied(), |rejected| rejected.applied)
    }

    /// All that should hold something of it.
    pub fn agents(&self) -> impl Iterator<Item = AgentId> {
        self.placements.iter().flat_map(Placement::agents)
    }

    pub fn ports(&self) -> impl Iterator<Item = PortId> {
        let attached = self.placements.iter().flat_map(|placement| &placement.ports).map(|attachment| attachment.port);
        attached.chain(self.vips.first().filter(|_| self.has_own_ports()).map(|vip| vip.port))
    }

    /// The other copy of a pair.
    pub fn twin_of(&self, placement: &Placement) -> Option<&Placement> {
        self.others(placement).next().filter(|_| self.is_pair())
    }

    /// Its copies but this one.
    pub fn others(&self, placement: &Placement) -> impl Iterator<Item = &Placement> {
        let id = placement.id;
        self.placements.iter().filter(move |other| other.id != id)
    }

    /// Those that are neither retiring nor lost.
    pub fn staying_copies(&self) -> impl DoubleEndedIterator<Item = &Placement> {
        self.placements.iter().filter(|copy| copy.retiring.is_none() && !copy.lost)
    }

    /// The copy that an agent serves, or is making ready.
    pub fn placement_on(&self, agent: AgentId) -> Option<&Placement> {
        self.placements.iter().find(|placement| placement.agents().any(|own| own == agent))
    }
}

impl Record for LoadBalancer {
    const KIND: Kind = Kind("load_balancer");

    fn id(&self) -> LoadBalancerId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let successors = self.placements.iter().filter_map(|placement| placement.successor).map(Some);
        let agents = self.placements.iter().map(|placement| placement.agent).chain(successors).map(Key::Agent);
        let placements = self.placements.iter().map(|placement| Key::under(placement.id));
        let offers = self.flavor.map(Key::under).into_iter().chain(self.zone.map(Key::under));
        agents.chain(placements).chain(offers).chain([self.common.project_key()]).collect()
    }

    /// Earlier releases stored no topology, and gave only a pair a second copy.
    fn upgrade(&mut self) {
        if self.topology == Topology::Single && self.placements.len() > 1 && !self.announced {
            self.topology = Topology::ActiveStandby;
        }
    }
}

accessors!(LoadBalancer: common);
