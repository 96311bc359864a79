//! What a type must say about itself to be stored and looked up.

use std::fmt::{self, Debug};
use std::net::IpAddr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::{
    AgentId, Common, HostName, Id, Lifecycle, ListenerId, LoadBalancerId, Mac, NetworkId, Part, ProjectId,
    SecurityGroupId,
};

pub trait Record: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {
    const KIND: Kind;

    fn id(&self) -> Id<Self>;

    /// The keys under which the record can be found, so that no step has to scan a table.
    fn keys(&self) -> Vec<Key> {
        Vec::new()
    }

    /// Called as it is loaded. It fills in what an earlier release did not store, and what has no fixed default.
    fn upgrade(&mut self) {}
}

/// A record that belongs to a project.
pub trait Owned: Record {
    fn common(&self) -> &Common;
}

/// A record that is part of one load balancer's tree.
pub trait Child: Record {
    fn life(&self) -> &Lifecycle;
    fn life_mut(&mut self) -> &mut Lifecycle;
    /// The listener or pool that it stands or falls with.
    fn part(&self) -> Part;
}

/// Implements [`Owned`] over the field `common`, and [`Child`] over `life` and the part's id.
macro_rules! accessors {
    ($record:ty: common $(, life in $part:ident($id:ident))?) => {
        impl $crate::model::Owned for $record {
            fn common(&self) -> &$crate::model::Common {
                &self.common
            }
        }
        $(accessors!($record: life in $part($id));)?
    };
    ($record:ty: life in $part:ident($id:ident)) => {
        impl $crate::model::Child for $record {
            fn life(&self) -> &$crate::model::Lifecycle {
                &self.life
            }

            fn life_mut(&mut self) -> &mut $crate::model::Lifecycle {
                &mut self.life
            }

            fn part(&self) -> $crate::model::Part {
                $crate::model::Part::$part(self.$id)
            }
        }
    };
}
pub(super) use accessors;

/// The name of a type of record. It is written to the store, so it never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind(pub &'static str);

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.replace('_', " "))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// Belongs to, or refers to, another record.
    Under(Uuid),
    /// Belongs to two records at once.
    Pair(Uuid, Uuid),
    Project(ProjectId),
    /// Has a unique name.
    Name(String),
    Host(HostName),
    /// Puts a host on a network.
    Bound(NetworkId, HostName),
    /// Does so for a machine that is not lbaasd's own.
    Guest(NetworkId, HostName),
    /// Is such a machine's port, on any host.
    Guests(NetworkId),
    /// Is a router's interface on a network.
    Routed(NetworkId),
    /// Is a listener whose members answer their clients directly.
    Direct,
    /// Is a network whose VIPs are announced by BGP.
    Announced,
    /// Admits the members of a group.
    Remote(SecurityGroupId),
    /// Is placed on this agent, or waits for one.
    Agent(Option<AgentId>),
    /// Holds an address and port within a subnet or pool.
    Endpoint(Uuid, IpAddr, u16),
    Mac(NetworkId, Mac),
    /// Has a number within a parent, such as a listener's port, or within everything.
    Number(Uuid, u32),
    /// Is deleted, and waits for its load balancer's host to drop it.
    Deleted(LoadBalancerId),
    /// Is a rule of this listener that every request matches.
    MatchesAll(ListenerId),
    /// Has a certificate or members that come from another service, and must be kept up to date.
    Maintained,
    /// Waits for Neutron to be brought into line with it.
    Due,
    /// Has a port that the cloud is expected to wire soon.
    NotWiredYet,
    /// Has a port with any other problem in the cloud.
    BrokenPort,
}

impl Key {
    pub fn under<R>(parent: Id<R>) -> Self {
        Self::Under(parent.uuid())
    }

    pub fn pair<A, B>(first: Id<A>, second: Id<B>) -> Self {
        Self::Pair(first.uuid(), second.uuid())
    }

    /// Quotas and the scheduler need these counts at once.
    pub fn is_counted(&self) -> bool {
        matches!(self, Self::Project(_) | Self::Agent(_) | Self::Bound(..))
    }
}
