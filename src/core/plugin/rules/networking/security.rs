//! Security groups: the ones that callers make, and each project's default.

use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

impl Transaction<'_> {
    pub fn create_security_group(&mut self, mut fields: Fields) -> Result<SecurityGroupId, Refusal> {
        let common = self.new_common(&mut fields)?;
        self.default_group(&common.project_id);
        let id = self.new_group(common, None);
        self.edit_group(self.records.require(id)?.clone(), fields)
    }

    pub fn update_security_group(&mut self, id: SecurityGroupId, fields: Fields) -> Result<SecurityGroupId, Refusal> {
        let mut group = self.changeable_group(id)?;
        group.common.updated_at = Some(self.now);
        self.edit_group(group, fields)
    }

    pub fn delete_security_group(&mut self, id: SecurityGroupId) -> Result<SecurityGroupId, Refusal> {
        let group = self.changeable_group(id)?;
        self.records.check_unused::<_, Port>(id)?;
        if group.is_default() && !self.caller.is_admin() {
            return Err(Class::Conflict
                .named("SecurityGroupCannotRemoveDefault", "Only an administrator can delete a default group."));
        }
        self.records.remove_group(id);
        Ok(id)
    }

    pub fn create_security_rule(&mut self, mut fields: Fields) -> Result<Id<SecurityRule>, Refusal> {
        let group = self.changeable_group(fields.required("security_group_id")?)?;
        let mut common = Common { project_id: group.common.project_id, ..self.new_common(&mut fields)? };
        fields.edit("description", &mut common.description)?;
        let allows = read_allowance(&mut fields)?;
        fields.finish()?;
        allows.remote_group.into_iter().try_for_each(|remote| self.own(remote).map(drop))?;
        if let Some(same) = self.records.under::<SecurityRule, _>(group.id).find(|rule| rule.allows == allows) {
            return Err(Class::Conflict.named("SecurityGroupRuleExists", format!("The rule {} is the same.", same.id)));
        }
        let rules = self.records.count::<SecurityRule>(&Key::under(group.id));
        limits::check("A security group", rules + 1, limits::RULES_IN_A_GROUP, "rules")?;
        Ok(self.records.insert(SecurityRule { id: self.chance.id(), common, group: group.id, allows, listener: None }))
    }

    pub fn delete_security_rule(&mut self, id: Id<SecurityRule>) -> Result<Id<SecurityRule>, Refusal> {
        self.changeable_group(self.own(id)?.group)?;
        self.records.remove(id);
        Ok(id)
    }

    /// Its members may send anything, and hear only each other.
    pub fn default_group(&mut self, project: &ProjectId) -> SecurityGroupId {
        if let Some(group) = self.records.find::<SecurityGroup>(SecurityGroup::default_key(project)) {
            return group.id;
        }
        let common = Common { name: Name::builtin(SecurityGroup::DEFAULT), ..Common::new(project.clone(), self.now) };
        let id = self.new_group(common, None);
        for packets in Ethertype::ALL.map(Packets::all) {
            self.add_rule_to(
                id,
                Allowance { direction: Direction::Ingress, packets, remote_prefix: None, remote_group: Some(id) },
                None,
            );
        }
        id
    }

    pub(super) fn default_security(&mut self, project: &ProjectId) -> PortSecurity {
        PortSecurity { groups: [self.default_group(project)].into(), address_pairs: Vec::new() }
    }

    pub(super) fn edit_port_security(&mut self, port: &mut Port, fields: &mut Fields) -> Result<(), Refusal> {
        let enabled = fields.optional("port_security_enabled")?.unwrap_or(port.security.is_some());
        if port.security.is_some() && !enabled
            || fields.peek::<Vec<Fields>>("allowed_address_pairs")?.is_some_and(|pairs| !pairs.is_empty())
        {
            self.needs_owner_of(port.network)?;
        }
        let mut security = port.security.take().unwrap_or_default();
        if fields.mentions("security_groups") {
            let groups: Vec<SecurityGroupId> = fields.optional("security_groups")?.unwrap_or_default();
            groups
                .iter()
                .filter(|id| !security.groups.contains(id))
                .try_for_each(|id| self.changeable_group(*id).map(drop))?;
            security.groups = groups.into_iter().collect();
        }
        if fields.mentions("allowed_address_pairs") {
            let read = |mut pair: Fields| {
                let found =
                    (pair.optional("mac_address")?.unwrap_or(port.mac), pair.required::<Prefix>("ip_address")?.0);
                pair.finish().map(|()| found)
            };
            security.address_pairs =
                fields.nested_list("allowed_address_pairs")?.into_iter().map(read).collect::<Result<_, _>>()?;
        }
        limits::check("A port", security.address_pairs.len(), limits::ADDRESSES_ON_A_PORT, "'allowed_address_pairs'")?;
        if !enabled && security != PortSecurity::default() {
            let message = "A port with security groups or address pairs needs 'port_security_enabled'.";
            return Err(Class::Conflict.named("PortSecurityPortHasSecurityGroup", message));
        }
        port.security = enabled.then_some(security);
        Ok(())
    }

    pub(super) fn changeable_group(&self, id: SecurityGroupId) -> Result<SecurityGroup, Refusal> {
        let group: SecurityGroup = self.own(id)?;
        group.mirrors.map_or(Ok(group), |load_balancer| Err(Refusal::in_use(id, load_balancer)))
    }

    fn edit_group(&mut self, mut group: SecurityGroup, mut fields: Fields) -> Result<SecurityGroupId, Refusal> {
        let was_default = group.is_default();
        group.common.edit_labels(&mut fields)?;
        if fields.optional("stateful")? == Some(false) {
            return Err(Refusal::Unsupported { field: "stateful".into(), reason: "all groups are stateful" });
        }
        fields.finish()?;
        match (was_default, group.is_default()) {
            (true, false) => {
                Err(Class::Conflict.named("SecurityGroupCannotUpdateDefault", "A default group keeps its name."))
            }
            (false, true) => {
                Err(Class::Conflict.named("SecurityGroupDefaultAlreadyExists", "The project has a default group."))
            }
            _ => Ok(self.records.insert(group)),
        }
    }

    pub(super) fn new_group(&mut self, common: Common, mirrors: Option<LoadBalancerId>) -> SecurityGroupId {
        let id = self.records.insert(SecurityGroup { id: self.chance.id(), common, mirrors });
        for packets in Ethertype::ALL.map(Packets::all) {
            self.add_rule_to(
                id,
                Allowance { direction: Direction::Egress, packets, remote_prefix: None, remote_group: None },
                None,
            );
        }
        id
    }

    pub(super) fn add_rule_to(&mut self, group: SecurityGroupId, allows: Allowance, listener: Option<ListenerId>) {
        if let Some(common) =
            self.records.get(group).map(|group| Common::new(group.common.project_id.clone(), self.now))
        {
            self.records.put(SecurityRule { id: self.chance.id(), common, group, allows, listener });
        }
    }
}

impl Records {
    /// With its rules, and the rules that admit its members.
    pub fn remove_group(&mut self, id: SecurityGroupId) {
        self.remove_all::<SecurityRule>(Key::under(id));
        self.remove_all::<SecurityRule>(Key::Remote(id));
        self.remove(id);
    }
}

fn read_allowance(fields: &mut Fields) -> Result<Allowance, Refusal> {
    ["protocol", "remote_ip_prefix", "remote_group_id"].into_iter().for_each(|name| fields.blank_as_null(name));
    fields.unsupported("remote_address_group_id", "there are no address groups")?;
    let packets = Packets {
        ethertype: fields.optional("ethertype")?.unwrap_or(Ethertype::V4),
        protocol: fields.optional("protocol")?,
        min: fields.optional("port_range_min")?,
        max: fields.optional("port_range_max")?,
    };
    let remote_prefix = fields.optional::<Prefix>("remote_ip_prefix")?.map(|prefix| prefix.0);
    let remote_group = fields.optional("remote_group_id")?;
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
        _ => invalid("SecurityGroupProtocolRequiredWithPorts", "a range of ports needs a 'protocol' that has ports"),
    }?;
    Ok(Allowance { direction: fields.required("direction")?, packets, remote_prefix, remote_group })
}
