use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Description, Driver, HostName, Id, Key, Kind, Name, Physical, PhysicalName, Record};
use crate::time::Timestamp;

pub type AgentId = Id<Agent>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    pub id: AgentId,
    pub profile: AgentProfile,
    pub description: Description,
    pub admin_state_up: bool,
    /// It runs in the controller's own process.
    pub local: bool,
    pub created_at: Timestamp,
    pub started_at: Timestamp,
    /// Saved on a timer, so it lags. Liveness is decided in memory.
    pub heartbeat_at: Timestamp,
    /// It counted as down when that was saved, so the next controller does not take its silence for news.
    #[serde(default)]
    pub down: bool,
}

choice!(AgentKind { LoadBalancer = "load_balancer", L2 = "l2" });

choice!(
    /// What a host can do beyond running haproxy.
    Capability {
        Nftables = "nftables",
        Keepalived = "keepalived",
        Vlan = "vlan",
        Vxlan = "vxlan",
        Bird = "bird",
        CpuCgroups = "cpu_cgroups",
    }
);

impl Capability {
    pub const ALL: [Self; 6] =
        [Self::Nftables, Self::Keepalived, Self::Vlan, Self::Vxlan, Self::Bird, Self::CpuCgroups];
}

choice!(
    #[derive(Default)]
    SwitchKind { #[default] Bridge = "bridge", Ovs = "ovs", OpenStack = "openstack" }
);

/// The bridge or interface by which a host reaches each physical network.
pub type BridgeMappings = BTreeMap<PhysicalName, String>;

/// Where a host's VXLAN tunnels end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TunnelEnd {
    pub address: IpAddr,
    /// The largest packet that fits in the tunnel.
    pub mtu: u32,
}

impl TunnelEnd {
    pub fn over_link(address: IpAddr, link_mtu: u32) -> Self {
        Self { address, mtu: link_mtu.saturating_sub(if address.is_ipv4() { 50 } else { 70 }) }
    }
}

/// A version of the messages between controller and agent. Each has all that the ones before it have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProtocolVersion(pub u32);

impl ProtocolVersion {
    pub const V1: Self = Self(1);
    /// Adds witnesses, reports of loaded filters, and messages in parts.
    pub const V2: Self = Self(2);
    /// Adds the settings of listeners, policies and pools that go beyond Octavia's HTTP.
    pub const V3: Self = Self(3);
    /// Adds changes of topology, latencies, word of drained members, and the labels of access logs.
    pub const V4: Self = Self(4);
    /// Adds the kernel's path for TCP, direct server return, ranges of ports, and BGP.
    pub const V5: Self = Self(5);
    /// Adds digests of inventories, credit for counters, an order's project, and caps on CPU time.
    pub const V6: Self = Self(6);
    pub const NEWEST: Self = Self::V6;
}

/// An agent that names no protocol has the first.
impl Default for ProtocolVersion {
    fn default() -> Self {
        Self::V1
    }
}

/// What an agent says about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentProfile {
    pub kind: AgentKind,
    pub host: HostName,
    /// The one that its link has agreed on. Neither side sends anything newer.
    #[serde(default)]
    pub protocol: ProtocolVersion,
    pub availability_zone: Option<Name>,
    /// How many load balancers it takes. Empty is no limit.
    pub capacity: Option<usize>,
    /// How many each of the host's limits allows. The capacity is no more than the lowest.
    #[serde(default)]
    pub ceilings: BTreeMap<String, usize>,
    /// How many ports of one network its switch takes.
    #[serde(default)]
    pub ports_per_network: Option<usize>,
    pub drivers: BTreeSet<Driver>,
    /// As text, since a newer agent may have some that this controller does not know.
    pub capabilities: BTreeSet<String>,
    pub switch: SwitchKind,
    pub bridge_mappings: BridgeMappings,
    pub tunnel: Option<TunnelEnd>,
    /// Of a host without tunnels of its own, as inside OpenStack.
    #[serde(default)]
    pub address: Option<IpAddr>,
    pub versions: BTreeMap<String, String>,
    /// When its process started, by its own clock. It only serves to tell one run from the next.
    pub run: Timestamp,
}

impl AgentProfile {
    pub fn new(kind: AgentKind, host: HostName) -> Self {
        let drivers = (kind == AgentKind::LoadBalancer).then_some(Driver::Haproxy);
        Self {
            kind,
            host,
            protocol: ProtocolVersion::NEWEST,
            availability_zone: None,
            capacity: None,
            ceilings: BTreeMap::new(),
            ports_per_network: None,
            drivers: drivers.into_iter().collect(),
            capabilities: BTreeSet::new(),
            switch: SwitchKind::default(),
            bridge_mappings: BridgeMappings::new(),
            tunnel: None,
            address: None,
            versions: BTreeMap::new(),
            run: Timestamp::default(),
        }
    }

    pub fn keep_within(&mut self, ceilings: BTreeMap<String, usize>) {
        self.capacity = self.capacity.into_iter().chain(ceilings.values().copied()).min();
        self.ceilings = ceilings;
    }

    /// Where other hosts can ping it.
    pub fn address(&self) -> Option<IpAddr> {
        self.tunnel.map(|tunnel| tunnel.address).or(self.address)
    }

    pub fn reaches(&self, physical: &Physical) -> bool {
        self.bridge_mappings.contains_key(&physical.name) && (physical.vlan.is_none() || self.has(Capability::Vlan))
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(capability.as_str())
    }
}

impl Agent {
    pub fn protocol(&self) -> ProtocolVersion {
        self.profile.protocol
    }

    pub fn key(kind: AgentKind, host: &HostName) -> Key {
        Key::Name(format!("{kind} {host}"))
    }
}

impl Record for Agent {
    const KIND: Kind = Kind("agent");

    fn id(&self) -> AgentId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        vec![Self::key(self.profile.kind, &self.profile.host), Key::Host(self.profile.host.clone())]
    }
}

/// The public half of the key with which a process proves who it is, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(pub String);

/// A remote host's identity. Only the holder of this key may speak under the host's name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostKey {
    pub id: Id<HostKey>,
    pub host: HostName,
    pub key: PublicKey,
}

impl Record for HostKey {
    const KIND: Kind = Kind("host_key");

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        vec![Key::Host(self.host.clone()), Key::Name(self.key.0.clone())]
    }
}

/// Orders controllers in time, so that agents can tell a restored one from a deposed one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch {
    pub number: u64,
    /// Drawn at each start. Two starts from one backup share a number, but not this.
    pub run: u64,
}

impl Epoch {
    /// A store has one epoch.
    pub const ID: Id<Self> = Id::new(uuid::Uuid::nil());
}

impl Record for Epoch {
    const KIND: Kind = Kind("epoch");

    fn id(&self) -> Id<Self> {
        Self::ID
    }
}
