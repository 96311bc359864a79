//! Security groups: the ones that callers make, and each project's default.

use crate::api::{AddressPair, NewSecurityGroup, NewSecurityRule, PortChanges, SecurityGroupChanges};
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

impl Transaction<'_> {
    pub fn create_security_group(&mut self, request: &NewSecurityGroup) -> Result<SecurityGroupId, Refusal> {
        let common = self.new_common(&request.ownership)?;
        self.default_group(&common.project_id);
        let id = self.new_group(common, None);
        self.edit_group(self.records.require(id)?.clone(), &request.changes)
    }

    pub fn update_security_group(
        &mut self,
        id: SecurityGroupId,
        changes: &SecurityGroupChanges,
    ) -> Result<SecurityGroupId, Refusal> {
        let mut group = self.changeable_group(id)?;
        group.common.updated_at = Some(self.now);
        self.edit_group(group, changes)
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

    pub fn create_security_rule(&mut self, request: &NewSecurityRule) -> Result<Id<SecurityRule>, Refusal> {
        let group = self.changeable_group(request.security_group_id.required()?)?;
        let mut common = Common { project_id: group.common.project_id, ..self.new_common(&request.ownership)? };
        request.description.apply(&mut common.description)?;
        let allows = request.allowance()?;
        request.unknown.refuse()?;
        if let Some(remote) = allows.remote_group {
            self.own(remote)?;
        }
        if let Some(same) = self.records.under::<SecurityRule, _>(group.id).find(|rule| rule.allows == allows) {
            return Err(Class::Conflict.named("SecurityGroupRuleExists", format!("The rule {} is the same.", same.id)));
        }
        let rules = self.records.count::<SecurityRule>(&Key::under(group.id));
        limits::check("A security group", rules + 1, limits::RULES_IN_A_GROUP, "rules")?;
        Ok(self.records.insert(SecurityRule { id: self.rng.id(), common, group: group.id, allows, listener: None }))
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
        for packets in Ethertype::ALL.map(PacketMatch::all) {
            self.add_rule_to(
                id,
                TrafficRule { direction: Direction::Ingress, packets, remote_prefix: None, remote_group: Some(id) },
                None,
            );
        }
        id
    }

    pub(super) fn default_security(&mut self, project: &ProjectId) -> PortSecurity {
        PortSecurity { groups: [self.default_group(project)].into(), address_pairs: Vec::new() }
    }

    pub(super) fn edit_port_security(&mut self, port: &mut Port, changes: &PortChanges) -> Result<(), Refusal> {
        let PortChanges { port_security_enabled, security_groups, allowed_address_pairs, .. } = changes;
        let enabled = port_security_enabled.get()?.unwrap_or(port.security.is_some());
        if port.security.is_some() && !enabled || !allowed_address_pairs.items()?.is_empty() {
            self.needs_owner_of(port.network)?;
        }
        let mut security = port.security.take().unwrap_or_default();
        if security_groups.is_present() {
            let groups = security_groups.get()?.unwrap_or_default();
            for added in groups.iter().filter(|id| !security.groups.contains(id)) {
                self.changeable_group(*added)?;
            }
            security.groups = groups.into_iter().collect();
        }
        if allowed_address_pairs.is_present() {
            security.address_pairs.clear();
            for AddressPair { mac_address, ip_address, unknown } in allowed_address_pairs.items()? {
                security.address_pairs.push((mac_address.get()?.unwrap_or(port.mac), ip_address.required()?.0));
                unknown.refuse()?;
            }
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

    fn edit_group(
        &mut self,
        mut group: SecurityGroup,
        changes: &SecurityGroupChanges,
    ) -> Result<SecurityGroupId, Refusal> {
        let was_default = group.is_default();
        changes.labels.apply_to(&mut group.common)?;
        if changes.stateful.get()? == Some(false) {
            return Err(Refusal::Unsupported { field: "stateful".into(), reason: "all groups are stateful" });
        }
        changes.unknown.refuse()?;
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
        let id = self.records.insert(SecurityGroup { id: self.rng.id(), common, mirrors });
        for packets in Ethertype::ALL.map(PacketMatch::all) {
            self.add_rule_to(
                id,
                TrafficRule { direction: Direction::Egress, packets, remote_prefix: None, remote_group: None },
                None,
            );
        }
        id
    }

    pub(super) fn add_rule_to(&mut self, group: SecurityGroupId, allows: TrafficRule, listener: Option<ListenerId>) {
        if let Some(common) =
            self.records.get(group).map(|group| Common::new(group.common.project_id.clone(), self.now))
        {
            self.records.put(SecurityRule { id: self.rng.id(), common, group, allows, listener });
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
