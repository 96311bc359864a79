//! Security groups and their rules.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::*;

pub type SecurityGroupId = Id<SecurityGroup>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecurityGroup {
    pub id: SecurityGroupId,
    pub common: Common,
    /// The load balancer whose listeners it mirrors. Nobody else changes such a group.
    pub mirrors: Option<LoadBalancerId>,
}

impl SecurityGroup {
    pub const DEFAULT: &str = "default";

    pub fn is_default(&self) -> bool {
        &*self.common.name == Self::DEFAULT
    }

    pub fn default_key(project: &ProjectId) -> Key {
        Key::Name(project.to_string())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecurityRule {
    pub id: Id<SecurityRule>,
    pub common: Common,
    pub group: SecurityGroupId,
    pub allows: TrafficRule,
    pub listener: Option<ListenerId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrafficRule {
    pub direction: Direction,
    pub packets: PacketMatch,
    pub remote_prefix: Option<IpNet>,
    pub remote_group: Option<SecurityGroupId>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PacketMatch {
    pub ethertype: Ethertype,
    pub protocol: Option<IpProtocol>,
    /// The ends of a range of ports, or ICMP's type and code.
    pub min: Option<RuleNumber>,
    pub max: Option<RuleNumber>,
}

impl PacketMatch {
    pub fn all(ethertype: Ethertype) -> Self {
        Self { ethertype, protocol: None, min: None, max: None }
    }

    pub fn to_ports(ethertype: Ethertype, transport: Transport, ports: PortRange) -> Self {
        let [min, max] = [ports.first, ports.last].map(|port| Some(RuleNumber(port.into())));
        Self { ethertype, protocol: Some(IpProtocol(transport.to_string())), min, max }
    }

    pub fn includes(&self, ethertype: Ethertype, transport: Transport, port: PortNumber) -> bool {
        let wanted = IpProtocol(transport.to_string()).number();
        let port = u16::from(port);
        self.ethertype == ethertype
            && self.protocol_number().is_none_or(|protocol| Some(protocol) == wanted)
            && self.min.is_none_or(|min| u16::from(min) <= port)
            && self.max.is_none_or(|max| port <= u16::from(max))
    }

    /// As in Neutron, `icmp` in an IPv6 rule means ICMPv6.
    pub fn protocol_number(&self) -> Option<u8> {
        let number = self.protocol.as_ref()?.number()?;
        Some(if number == 1 && self.ethertype == Ethertype::V6 { 58 } else { number })
    }

    pub fn is_icmp(&self) -> bool {
        matches!(self.protocol_number(), Some(1 | 58))
    }

    pub fn has_ports(&self) -> bool {
        matches!(self.protocol_number(), Some(6 | 17 | 33 | 132 | 136))
    }
}

choice!(Direction { Ingress = "ingress", Egress = "egress" });
choice!(Ethertype { V4 = "IPv4", V6 = "IPv6" });
bounded!(RuleNumber(u16): 0..=65535);

impl Ethertype {
    pub const ALL: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// A name or a number. It reads back as it was given.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IpProtocol(String);

impl IpProtocol {
    const NAMES: &str = "icmp:1 igmp:2 ipip:4 tcp:6 egp:8 udp:17 dccp:33 ipv6-encap:41 ipv6-route:43 ipv6-frag:44 rsvp:46 gre:47 \
        esp:50 ah:51 icmpv6:58 ipv6-icmp:58 ipv6-nonxt:59 ipv6-opts:60 ospf:89 vrrp:112 pgm:113 sctp:132 udplite:136";

    fn number(&self) -> Option<u8> {
        let named = Self::NAMES.split(' ').find_map(|entry| entry.strip_prefix(&self.0)?.strip_prefix(':'));
        named.unwrap_or(&self.0).parse().ok()
    }
}

impl FromField for IpProtocol {
    fn from_field(value: Value) -> Result<Self, String> {
        let protocol = Self(value.as_str().map_or_else(|| value.to_string(), str::to_lowercase));
        protocol
            .number()
            .filter(|_| protocol.0.len() <= 16)
            .map(|_| protocol)
            .ok_or_else(|| "must be a name such as tcp, or a number from 0 to 255".into())
    }
}

/// A port's filtering. A port without it is not filtered at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortSecurity {
    pub groups: BTreeSet<SecurityGroupId>,
    /// What it may send from, beside its own MAC and addresses.
    pub address_pairs: Vec<(Mac, IpNet)>,
}

/// A CIDR, an address with a netmask, or one address.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Prefix(pub IpNet);

impl FromField for Prefix {
    const MOST_IN_A_LIST: usize = IpNet::MOST_IN_A_LIST;

    fn from_field(value: Value) -> Result<Self, String> {
        let with_netmask = |text: &str| {
            let (address, netmask) = text.split_once('/')?;
            Some(IpNet::with_netmask(address.parse().ok()?, netmask.parse().ok()?).ok()?.trunc())
        };
        let range = IpAddr::from_field(value.clone()).ok().map(IpNet::from).or_else(|| with_netmask(value.as_str()?));
        range.map_or_else(|| IpNet::from_field(value), Ok).map(Self)
    }
}

impl Record for SecurityGroup {
    const KIND: Kind = Kind("security_group");

    fn id(&self) -> SecurityGroupId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let default = self.is_default().then(|| Self::default_key(&self.common.project_id));
        self.mirrors.map(Key::under).into_iter().chain(default).chain([self.common.project_key()]).collect()
    }
}

impl Record for SecurityRule {
    const KIND: Kind = Kind("security_group_rule");

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let remote = self.allows.remote_group.map(Key::Remote);
        [Some(Key::under(self.group)), self.listener.map(Key::under), remote].into_iter().flatten().collect()
    }
}

accessors!(SecurityGroup: common);
accessors!(SecurityRule: common);
