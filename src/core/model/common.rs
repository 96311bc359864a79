//! The parts that resources have in common.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Description, Key, LoadBalancerId, Name, ProjectId, Tags};
use crate::time::Timestamp;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Common {
    pub project_id: ProjectId,
    pub name: Name,
    pub description: Description,
    pub tags: Tags,
    pub admin_state_up: bool,
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
}

impl Common {
    pub fn new(project_id: ProjectId, now: Timestamp) -> Self {
        Self {
            project_id,
            name: Name::default(),
            description: Description::default(),
            tags: Tags::default(),
            admin_state_up: true,
            created_at: now,
            updated_at: None,
        }
    }

    pub fn project_key(&self) -> Key {
        Key::Project(self.project_id.clone())
    }
}

/// Counts the changes to one load balancer's tree. Zero comes before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub u64);

impl Generation {
    pub const NONE: Self = Self(0);

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// When things happened to a child. Its provisioning status follows from this and from the
/// generation that the host has applied, so no status is ever stored.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lifecycle {
    pub load_balancer: LoadBalancerId,
    pub created: Generation,
    /// The last change, which is the deletion when `deleted` is set.
    pub changed: Generation,
    pub deleted: bool,
}

impl Lifecycle {
    pub fn new(load_balancer: LoadBalancerId, generation: Generation) -> Self {
        Self { load_balancer, created: generation, changed: generation, deleted: false }
    }

    /// A deleted child gives up the keys that hold its port, its address and its quota.
    pub fn keys(&self, while_alive: impl IntoIterator<Item = Key>) -> Vec<Key> {
        let mut keys = vec![Key::under(self.load_balancer)];
        if self.deleted {
            keys.push(Key::Deleted(self.load_balancer));
        } else {
            keys.extend(while_alive);
        }
        keys
    }
}

choice!(ProvisioningStatus {
    Active = "ACTIVE",
    PendingUpdate = "PENDING_UPDATE",
    PendingCreate = "PENDING_CREATE",
    PendingDelete = "PENDING_DELETE",
    Error = "ERROR",
});

choice!(OperatingStatus {
    Online = "ONLINE",
    Draining = "DRAINING",
    NoMonitor = "NO_MONITOR",
    Offline = "OFFLINE",
    Degraded = "DEGRADED",
    Error = "ERROR",
});
