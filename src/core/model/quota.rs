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

/// The defaults that a store was made with. A store of the first release has none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DefaultQuotas {
    pub limits: Quotas,
}

impl DefaultQuotas {
    /// A store has one at the most.
    pub const ID: Id<Self> = Id::new(uuid::Uuid::nil());

    /// A host with the kernel's usual settings takes 256 load balancers. The parts are as many as one load balancer may have.
    pub fn of_a_new_store() -> Self {
        let limit = |limited| match limited {
            Limited::LoadBalancer => 100,
            Limited::Listener => 1_000,
            Limited::Pool | Limited::Monitor | Limited::L7Policy => 2_000,
            Limited::L7Rule => 10_000,
            Limited::Member => 50_000,
        };
        Self { limits: Limited::ALL.map(|limited| (limited, Limit(limit(limited)))).into() }
    }
}

impl Record for DefaultQuotas {
    const KIND: Kind = Kind("default_quotas");

    fn id(&self) -> Id<Self> {
        Self::ID
    }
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
