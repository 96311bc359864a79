use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Id, Key, Kind, ProjectId, Record};

/// The limits that differ from the defaults, for one project.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quota {
    pub id: Id<Quota>,
    pub project_id: ProjectId,
    pub limits: Quotas,
}

pub type Quotas = BTreeMap<Limited, Limit>;

choice!(Limited {
    LoadBalancer = "loadbalancer",
    Listener = "listener",
    Pool = "pool",
    Member = "member",
    Monitor = "healthmonitor",
    L7Policy = "l7policy",
    L7Rule = "l7rule",
});

impl Limited {
    pub const ALL: [Self; 7] =
        [Self::LoadBalancer, Self::Listener, Self::Pool, Self::Member, Self::Monitor, Self::L7Policy, Self::L7Rule];

    /// An older spelling that clients still send and read.
    pub fn alias(self) -> Option<&'static str> {
        match self {
            Self::LoadBalancer => Some("load_balancer"),
            Self::Monitor => Some("health_monitor"),
            _ => None,
        }
    }
}

bounded!(
    /// -1 is no limit.
    Limit(i32): -1..=2_147_483_647, default -1
);

impl Limit {
    pub fn ceiling(self) -> Option<usize> {
        usize::try_from(self.0).ok()
    }
}

impl Record for Quota {
    const KIND: Kind = Kind("quota");

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        vec![Key::Project(self.project_id.clone())]
    }
}
