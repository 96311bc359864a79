//! Networks, subnets and ports, as Neutron has them.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::*;

pub type NetworkId = Id<Network>;
pub type SubnetId = Id<Subnet>;
pub type PortId = Id<Port>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    pub id: NetworkId,
    pub common: Common,
    pub shared: bool,
    pub mtu: Mtu,
    /// The host that holds the gateway address of each subnet, and so is on the network itself.
    pub gateway_host: Option<HostName>,
    /// Routers may have their gateways on it.
    pub external: bool,
    /// Without it, the network is carried between hosts by VXLAN.
    pub physical: Option<Physical>,
    /// Whether new ports are filtered.
    pub port_security: bool,
    /// With it, the network carries no frames. It only gives out VIPs, which are announced as host routes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bgp: Option<Bgp>,
}

impl Network {
    pub fn new(id: NetworkId, common: Common) -> Self {
        Self {
            id,
            common,
            shared: false,
            mtu: Mtu::default(),
            gateway_host: None,
            external: false,
            physical: None,
            port_security: true,
            bgp: None,
        }
    }
}

/// A part of the operator's own network.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Physical {
    pub name: PhysicalName,
    /// Without it, the network is flat.
    pub vlan: Option<VlanId>,
}

impl Physical {
    pub fn key(&self) -> Key {
        Key::Name(format!("{} {}", self.name, self.vlan.map_or(0, u16::from)))
    }
}

text!(
    PhysicalName, at most 64, "must be made of letters, digits, '.', '-' and '_'",
    |text| text.parse::<HostName>().is_ok()
);
bounded!(VlanId(u16): 1..=4094);
choice!(NetworkType { Vxlan = "vxlan", Flat = "flat", Vlan = "vlan" });

/// A network's VXLAN id. It follows from the network's id, so a lost store does not change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment(pub u32);

impl Segment {
    pub fn of(network: NetworkId) -> Self {
        Self(network.uuid().as_fields().0 >> 8)
    }

    pub fn key(self) -> Key {
        Key::Number(uuid::Uuid::nil(), self.0)
    }
}

bounded!(
    /// The default leaves room for a VXLAN header on a 1500-byte link. IPv6 needs 1280.
    Mtu(u16): 1280..=9216, default 1450
);

impl Mtu {
    pub const SMALLEST: Self = Self(1280);
    pub const ETHERNET: Self = Self(1500);
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subnet {
    pub id: SubnetId,
    pub common: Common,
    pub network: NetworkId,
    pub cidr: IpNet,
    pub gateway: Option<IpAddr>,
    /// Sorted, and never overlapping.
    pub allocation_pools: Vec<AddressRange>,
    pub host_routes: Vec<HostRoute>,
    /// These four describe the subnet to the machines on it. lbaasd runs no DHCP or DNS.
    pub enable_dhcp: bool,
    pub dns_nameservers: Vec<IpAddr>,
    pub ipv6_address_mode: Option<Ipv6Mode>,
    pub ipv6_ra_mode: Option<Ipv6Mode>,
}

choice!(Ipv6Mode { Slaac = "slaac", Stateful = "dhcpv6-stateful", Stateless = "dhcpv6-stateless" });
bounded!(IpVersion(u8): 4..=6);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AddressRange {
    pub start: IpAddr,
    pub end: IpAddr,
}

impl FromField for AddressRange {
    fn from_field(value: Value) -> Result<Self, String> {
        object(value, |fields| Ok(Self { start: fields.required("start")?, end: fields.required("end")? }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRoute {
    pub destination: IpNet,
    pub nexthop: IpAddr,
}

impl FromField for HostRoute {
    fn from_field(value: Value) -> Result<Self, String> {
        object(value, |fields| {
            Ok(Self { destination: fields.required("destination")?, nexthop: fields.required("nexthop")? })
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    pub id: PortId,
    pub common: Common,
    pub network: NetworkId,
    pub mac: Mac,
    pub fixed_ips: Vec<FixedIp>,
    pub device_id: Name,
    pub device_owner: Name,
    /// Where the port is wired.
    pub host: Option<HostName>,
    /// Where it is also wired, without getting any traffic, in readiness for a move.
    pub next_host: Option<HostName>,
    pub held_by: Option<Holder>,
    pub service: Option<RouterRole>,
    pub security: Option<PortSecurity>,
}

impl Port {
    /// With no address, and in nobody's use.
    pub fn new(id: PortId, common: Common, network: NetworkId, mac: Mac) -> Self {
        let (fixed_ips, device_id, device_owner, host, next_host, held_by, service, security) = Default::default();
        Self {
            id,
            common,
            network,
            mac,
            fixed_ips,
            device_id,
            device_owner,
            host,
            next_host,
            held_by,
            service,
            security,
        }
    }

    pub fn hosts(&self) -> impl Iterator<Item = &HostName> {
        self.host.iter().chain(&self.next_host)
    }

    pub fn groups(&self) -> impl Iterator<Item = SecurityGroupId> {
        self.security.iter().flat_map(|security| security.groups.iter().copied())
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub load_balancer: LoadBalancerId,
    /// The caller made the port, so it outlives the load balancer.
    pub brought: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FixedIp {
    pub subnet_id: SubnetId,
    pub ip_address: IpAddr,
}

impl FixedIp {
    pub fn key(self) -> Key {
        Key::Endpoint(self.subnet_id.uuid(), self.ip_address, 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// A locally administered address under OpenStack's `fa:16`, with 32 bits of `number`.
    pub fn generated(number: u64) -> Self {
        let [a, b, c, d, ..] = number.to_le_bytes();
        Self([0xfa, 0x16, a, b, c, d])
    }

    /// For the own port of a copy that is announced by BGP. Hosts drop what comes to them from this prefix.
    pub fn of_announced_copy(number: u64) -> Self {
        let [a, b, c, ..] = number.to_le_bytes();
        Self([0xfa, 0x17, 0xb6, a, b, c])
    }

    pub fn key(self, network: NetworkId) -> Key {
        Key::Mac(network, self)
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

impl FromField for Mac {
    fn from_field(value: Value) -> Result<Self, String> {
        let mut bytes = [0; 6];
        let digits = value.as_str().unwrap_or_default().replace([':', '-'], "");
        let unicast = hex::decode_to_slice(digits, &mut bytes).is_ok() && bytes[0] & 1 == 0 && bytes != [0; 6];
        if unicast { Ok(Self(bytes)) } else { Err("must be a unicast MAC address".into()) }
    }
}

impl Record for Network {
    const KIND: Kind = Kind("network");

    fn id(&self) -> NetworkId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let gateway = self.gateway_host.clone().map(Key::Host);
        let segments = self.physical.iter().map(Physical::key).chain([Segment::of(self.id).key()]);
        let announced = self.bgp.as_ref().map(|_| Key::Announced);
        segments.chain(gateway).chain(announced).chain([self.common.project_key()]).collect()
    }
}

impl Record for Subnet {
    const KIND: Kind = Kind("subnet");

    fn id(&self) -> SubnetId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        vec![Key::under(self.network), self.common.project_key()]
    }
}

impl Record for Port {
    const KIND: Kind = Kind("port");

    fn id(&self) -> PortId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let mut keys = vec![Key::under(self.network), self.mac.key(self.network), self.common.project_key()];
        keys.extend(self.fixed_ips.iter().flat_map(|ip| [ip.key(), Key::under(ip.subnet_id)]));
        keys.extend(
            self.host
                .clone()
                .filter(|_| self.held_by.is_none() && self.service.is_none())
                .into_iter()
                .flat_map(|host| [Key::Guest(self.network, host), Key::Guests(self.network)]),
        );
        keys.extend(
            self.groups().map(Key::under).chain(self.service.as_ref().and_then(RouterRole::router).map(Key::under)),
        );
        keys.extend(matches!(self.service, Some(RouterRole::Interface(_))).then_some(Key::Routed(self.network)));
        keys.extend(self.hosts().flat_map(|host| [Key::Host(host.clone()), Key::Bound(self.network, host.clone())]));
        keys
    }
}

accessors!(Network: common);
accessors!(Subnet: common);
accessors!(Port: common);

pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}
