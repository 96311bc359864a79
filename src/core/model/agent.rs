use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Description, Driver, HostName, Id, Key, Kind, Name, Record};
use crate::core::time::Timestamp;

pub type AgentId = Id<Agent>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    pub id: AgentId,
    pub profile: AgentProfile,
    pub description: Description,
    pub admin_state_up: bool,
    pub created_at: Timestamp,
    /// Saved on a timer, so it lags. Liveness is decided in memory.
    pub heartbeat_at: Timestamp,
}

choice!(AgentKind { LoadBalancer = "load_balancer", L2 = "l2" });

/// What an agent says about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentProfile {
    pub kind: AgentKind,
    pub host: HostName,
    pub availability_zone: Option<Name>,
    /// How many load balancers it takes. Empty is no limit.
    pub capacity: Option<usize>,
    pub drivers: BTreeSet<Driver>,
    pub capabilities: BTreeSet<String>,
    pub physical_networks: BTreeSet<String>,
}

impl AgentProfile {
    pub fn new(kind: AgentKind, host: HostName) -> Self {
        let drivers = (kind == AgentKind::LoadBalancer).then_some(Driver::Haproxy);
        Self {
            kind,
            host,
            availability_zone: None,
            capacity: None,
            drivers: drivers.into_iter().collect(),
            capabilities: BTreeSet::new(),
            physical_networks: BTreeSet::new(),
        }
    }
}

impl Agent {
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
        vec![Self::key(self.profile.kind, &self.profile.host)]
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
