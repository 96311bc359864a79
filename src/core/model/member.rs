use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::*;
use crate::time::Timestamp;

pub type MemberId = Id<Member>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub id: MemberId,
    pub common: Common,
    pub life: Lifecycle,
    pub pool: PoolId,
    pub subnet: Option<SubnetId>,
    pub server: Server,
    /// IPv6 addresses have many spellings, and clients expect theirs back.
    pub address_text: Box<str>,
    pub monitor_address_text: Option<Box<str>>,
    /// Such a member comes and goes with the answers for that name, and cannot be changed by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved_from: Option<Box<NameQuery>>,
    /// The weight that it had before it was given 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume_weight: Option<Weight>,
}

/// A deleted member of a pool with a `drain_timeout`. It gets no new clients, and the API no
/// longer shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drain {
    pub member: Member,
    pub ends_at: Timestamp,
    /// Bounds the wait, whatever is done to the clock.
    pub timeout: Seconds,
}

impl Record for Drain {
    const KIND: Kind = Kind("drain");

    fn id(&self) -> Id<Self> {
        Id::new(self.member.id.uuid())
    }

    fn keys(&self) -> Vec<Key> {
        self.member.keys()
    }
}

/// The settings that go to the host as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    pub address: MemberAddress,
    pub port: PortNumber,
    pub weight: Weight,
    // A large pool's spec is encoded at each change, so the usual values are left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backup: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub monitor_address: Option<MemberAddress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub monitor_port: Option<PortNumber>,
}

impl Server {
    pub fn socket(&self) -> SocketAddr {
        SocketAddr::new(self.address.ip(), self.port.into())
    }

    /// Where its health is checked.
    pub fn monitor_socket(&self) -> SocketAddr {
        SocketAddr::new(
            self.monitor_address.unwrap_or(self.address).ip(),
            self.monitor_port.unwrap_or(self.port).into(),
        )
    }

    pub fn new(address: MemberAddress, port: PortNumber) -> Self {
        Self { address, port, weight: Weight::default(), backup: false, monitor_address: None, monitor_port: None }
    }
}

bounded!(
    /// Zero drains the member: it keeps its sessions and gets no new ones.
    Weight(u16): 0..=256, default 1
);

impl Weight {
    pub const ZERO: Self = Self(0);

    /// `part` as it is, or scaled down so that `largest` would fit. It is never zero.
    pub fn scaled(part: u16, largest: u16) -> Self {
        let scaled = u32::from(part) * 256 / u32::from(largest.max(256));
        Self(u16::try_from(scaled).unwrap_or(256).clamp(1, 256))
    }

    /// To the nearest whole number, but a member that gets clients goes on getting some.
    pub fn divided_by(self, divisor: std::num::NonZeroU16) -> Self {
        let divisor = divisor.get();
        Self((self.0.saturating_add(divisor / 2) / divisor).max(self.0.min(1)))
    }
}

/// An address that a load balancer may be told to connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberAddress(IpAddr);

impl MemberAddress {
    const METADATA_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

    /// The error is the rule that the address breaks.
    pub fn new(address: IpAddr, dialect: Dialect) -> Result<Self, String> {
        // neutron-lbaas took loopback addresses. They lead to the load balancer's own namespace, where nothing listens.
        let is_refused_loopback = address.is_loopback() && dialect == Dialect::Octavia;
        let is_local = match address {
            IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast(),
            IpAddr::V6(v6) => v6.is_unicast_link_local() || v6 == Self::METADATA_V6,
        };
        if is_local || is_refused_loopback || address.is_unspecified() || address.is_multicast() {
            return Err(
                "must not be a reserved address (loopback, link-local, metadata, multicast or unspecified)".into()
            );
        }
        Ok(Self(address))
    }

    pub fn ip(self) -> IpAddr {
        self.0
    }
}

impl FromField for MemberAddress {
    fn from_field(value: Value) -> Result<Self, String> {
        Self::new(IpAddr::from_field(value)?, Dialect::Octavia)
    }
}

impl Member {
    /// What a proxy knows it by. That follows from its id and not from its position, since consistent
    /// hashing places a server by it. haproxy multiplies it by 4,096 within 32 bits.
    pub fn number(id: MemberId) -> u32 {
        u32::try_from(id.uuid().as_u128() % 1_000_000).unwrap_or_default() + 1
    }

    pub fn number_key(pool: PoolId, id: MemberId) -> Key {
        Key::Number(pool.uuid(), Self::number(id))
    }

    pub fn endpoint_key(pool: PoolId, address: MemberAddress, port: PortNumber) -> Key {
        Key::Endpoint(pool.uuid(), address.ip(), port.into())
    }
}

impl Record for Member {
    const KIND: Kind = Kind("member");

    fn id(&self) -> MemberId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let endpoint = Self::endpoint_key(self.pool, self.server.address, self.server.port);
        let subnet = self.subnet.map(|subnet| Key::pair(self.life.load_balancer, subnet));
        let mut keys = self.life.keys([endpoint, self.common.project_key()].into_iter().chain(subnet));
        keys.extend([Key::under(self.pool), Self::number_key(self.pool, self.id)]);
        keys
    }
}

accessors!(Member: common, life in Pool(pool));
