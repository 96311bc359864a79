//! Requests that create and change security groups and their rules.

use super::*;
use crate::model::*;

request! {
    pub struct NewSecurityGroup {
        ownership: Ownership,
        changes: SecurityGroupChanges,
    }

    pub struct SecurityGroupChanges {
        labels: Labels,
        stateful: Optional<bool>,
        unknown: Unknown,
    }

    pub struct NewSecurityRule {
        ownership: Ownership,
        security_group_id: Required<SecurityGroupId>,
        description: Optional<Description>,
        direction: Required<Direction>,
        ethertype: Optional<Ethertype>,
        protocol: Blankable<IpProtocol>,
        port_range_min: Optional<RuleNumber>,
        port_range_max: Optional<RuleNumber>,
        remote_ip_prefix: Blankable<Prefix>,
        remote_group_id: Blankable<SecurityGroupId>,
        remote_address_group_id: Unsupported,
        unknown: Unknown,
    }
}

impl NewSecurityRule {
    pub fn allowance(&self) -> Result<TrafficRule, Refusal> {
        self.remote_address_group_id.refuse("there are no address groups")?;
        let packets = PacketMatch {
            ethertype: self.ethertype.get()?.unwrap_or(Ethertype::V4),
            protocol: self.protocol.get()?,
            min: self.port_range_min.get()?,
            max: self.port_range_max.get()?,
        };
        let remote_prefix = self.remote_ip_prefix.get()?.map(|prefix| prefix.0);
        let remote_group = self.remote_group_id.get()?;
        let invalid = |name, message: &str| Err(Class::Invalid.named(name, format!("Invalid input: {message}.")));
        match [packets.min, packets.max].map(|number| number.map(u16::from)) {
            _ if remote_prefix.is_some() && remote_group.is_some() => {
                invalid("SecurityGroupMultipleRemoteEntites", "give 'remote_ip_prefix' or 'remote_group_id', not both")
            }
            _ if remote_prefix.is_some_and(|prefix| Ethertype::of(prefix.addr()) != packets.ethertype) => {
                invalid("SecurityGroupRuleParameterConflict", "'remote_ip_prefix' must be of the rule's 'ethertype'")
            }
            _ if packets.protocol_number() == Some(58) && packets.ethertype == Ethertype::V4 => {
                invalid("SecurityGroupEthertypeConflictWithProtocol", "this 'protocol' needs the 'ethertype' IPv6")
            }
            [None, None] => Ok(()),
            [Some(..=255), None | Some(..=255)] if packets.is_icmp() => Ok(()),
            _ if packets.is_icmp() => invalid(
                "SecurityGroupInvalidIcmpValue",
                "ICMP needs a type in 'port_range_min', and both it and a code are at most 255",
            ),
            [Some(min @ 1..), Some(max)] if packets.has_ports() && min <= max => Ok(()),
            _ if packets.has_ports() => {
                invalid("SecurityGroupInvalidPortRange", "'port_range_min' must be from 1 to 'port_range_max'")
            }
            _ => {
                invalid("SecurityGroupProtocolRequiredWithPorts", "a range of ports needs a 'protocol' that has ports")
            }
        }?;
        Ok(TrafficRule { direction: self.direction.required()?, packets, remote_prefix, remote_group })
    }
}
