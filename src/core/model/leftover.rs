use serde::{Deserialize, Serialize};

use super::*;
use crate::time::Timestamp;

/// A load balancer that a host holds, or may hold, without being placed there. Its addresses stay
/// reserved for as long as this record exists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leftover {
    pub id: Id<Leftover>,
    pub load_balancer: LoadBalancerId,
    pub agent: AgentId,
    pub host: HostName,
    pub ports: Vec<HeldPort>,
    pub fate: LeftoverKind,
    pub created_at: Timestamp,
    /// Of a copy that served until another took its place.
    #[serde(default)]
    pub replaced: Option<ReplacedCopy>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReplacedCopy {
    pub copy: Id<Placement>,
    pub applied: Generation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeftoverKind {
    /// The store has never heard of it, so it keeps serving until an operator decides.
    Orphan { held: Generation },
    /// It is to be removed, under this generation.
    Tombstone { removal: Generation },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldPort {
    pub id: PortId,
    pub network: NetworkId,
    pub mac: Mac,
    pub mtu: Mtu,
    pub fixed_ips: Vec<FixedIp>,
    pub enabled: bool,
    /// It was made ready for a move, and has had no traffic.
    pub staged: bool,
}

impl Leftover {
    pub fn is_orphan(&self) -> bool {
        matches!(self.fate, LeftoverKind::Orphan { .. })
    }

    /// Turns an orphan into a tombstone.
    pub fn make_tombstone(&mut self) {
        if let LeftoverKind::Orphan { held } = self.fate {
            self.fate = LeftoverKind::Tombstone { removal: held.next() };
        }
    }

    pub fn fixed_ips(&self) -> impl Iterator<Item = FixedIp> {
        self.ports.iter().flat_map(|port| port.fixed_ips.iter().copied())
    }
}

impl Record for Leftover {
    const KIND: Kind = Kind("leftover");

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let host = || self.host.clone();
        let owners = [Key::pair(self.agent, self.load_balancer), Key::under(self.load_balancer), Key::Host(host())];
        let ports = self
            .ports
            .iter()
            .flat_map(|port| [Key::under(port.id), Key::under(port.network), Key::Bound(port.network, host())]);
        let kept = self.fixed_ips().filter(|_| !planted!(FreeAnAddressEarly) || self.is_orphan());
        kept.map(FixedIp::key).chain(owners).chain(ports).collect()
    }
}
