use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    pub fn create_member(&mut self, pool: PoolId, mut fields: Fields) -> Result<MemberId, Refusal> {
        let parent = self.open_child(pool)?.life.load_balancer;
        let (common, life) = self.new_child(parent, &mut fields)?;
        let address_text = fields.peek("address")?.unwrap_or_default();
        let server = Server::new(MemberAddress::read(&mut fields, self.dialect)?, fields.required("protocol_port")?);
        let subnet = fields.optional("subnet_id")?;
        let mut member = Member {
            id: self.new_member_id(pool, &mut fields)?,
            common,
            life,
            pool,
            subnet,
            server,
            address_text,
            monitor_address_text: None,
        };
        member.edit(&mut fields)?;
        fields.unsupported("request_sriov", "a namespace's port is a veth")?;
        fields.finish()?;

        if self.records.require(parent)?.has_vip(server.address.ip()) {
            return Err(fields.invalid("address", "must not be a VIP of the member's own load balancer"));
        }
        if self.records.find::<Member>(Member::endpoint_key(pool, server.address, server.port)).is_some() {
            return Err(Refusal::DuplicateMember { address: server.address.ip(), port: server.port });
        }
        self.make_room::<Member, _>(pool, limits::MEMBERS_IN_A_POOL)?;
        self.make_room::<Member, _>(parent, limits::MEMBERS)?;
        self.check_quota::<Member>(Limited::Member, &member.common)?;
        // It is wanted after all.
        for drain in self.records.ids::<Drain>(Member::endpoint_key(pool, server.address, server.port)) {
            self.end_drain(drain);
        }
        if let Some(id) = subnet {
            let usable = self.records.usable_subnet(self.caller, id).cloned();
            let subnet = usable.ok_or_else(|| fields.invalid("subnet_id", "must be a subnet that you can use"))?;
            self.plug_member_subnet(parent, subnet, &fields)?;
        }
        Ok(self.save(member))
    }

    /// Two members with one number could only be told apart by a reload.
    fn new_member_id(&mut self, pool: PoolId, fields: &mut Fields) -> Result<MemberId, Refusal> {
        self.new_id_where(fields, "gives the same server number as another member of the pool", |records, id| {
            let key = || Member::number_key(pool, id);
            records.find::<Member>(key()).is_none() && records.find::<Drain>(key()).is_none()
        })
    }

    pub fn update_member(&mut self, id: MemberId, mut fields: Fields) -> Result<MemberId, Refusal> {
        let mut member = self.open_child(id)?;
        member.common.updated_at = Some(self.now);
        member.edit(&mut fields)?;
        fields.finish()?;
        Ok(self.save(member))
    }

    pub fn delete_member(&mut self, id: MemberId) -> Result<MemberId, Refusal> {
        let member = self.deletable(id)?;
        self.drop_member(member);
        Ok(id)
    }

    /// Makes the pool's members the listed ones. A member is known by its address and port.
    pub fn set_members(&mut self, pool: PoolId, mut fields: Fields, additive_only: bool) -> Result<PoolId, Refusal> {
        let parent = self.open_child(pool)?.life.load_balancer;
        self.touch(parent);
        if !fields.has("members") {
            return Err(fields.invalid("members", "must be a list"));
        }
        let entries = fields.nested_list("members")?;
        fields.finish()?;

        let (mut kept, mut new) = (BTreeSet::new(), Vec::new());
        for mut entry in entries {
            let key = entry.peek("address")?.zip(entry.peek("protocol_port")?);
            let existing =
                key.and_then(|(address, port)| self.records.find::<Member>(Member::endpoint_key(pool, address, port)));
            let Some(&Member { id, subnet, .. }) = existing else {
                new.push(entry);
                continue;
            };
            if !kept.insert(id) {
                return Err(entry.invalid("address", "is listed twice with this 'protocol_port'"));
            }
            self.new_child(parent, &mut entry)?;
            if entry.optional("subnet_id")?.is_some_and(|given| Some(given) != subnet) {
                return Err(entry.invalid("subnet_id", "cannot be changed on an existing member"));
            }
            self.update_member(id, as_replacement(entry)?)?;
        }
        // Removals come before additions, so that a swap fits in a full quota.
        if !additive_only {
            for member in self.alive_copies::<Member, _>(pool).into_iter().filter(|member| !kept.contains(&member.id)) {
                self.drop_member(member);
            }
        }
        new.into_iter().try_for_each(|entry| self.create_member(pool, entry).map(drop))?;
        Ok(pool)
    }

    pub fn end_drain(&mut self, id: Id<Drain>) {
        if let Some(Drain { member, .. }) = self.records.get(id).cloned() {
            self.records.remove(id);
            self.touch(member.life.load_balancer);
            member.subnet.into_iter().for_each(|subnet| self.unplug_member_subnet(member.life.load_balancer, subnet));
        }
    }

    pub(super) fn drop_member(&mut self, member: Member) {
        let timeout = self.records.get(member.pool).and_then(|pool| pool.options.drain_timeout);
        if let Some(timeout) = timeout.filter(|_| member.common.admin_state_up && !member.life.deleted) {
            self.records.put(Drain { member: member.clone(), ends_at: self.now + timeout.into(), timeout });
        }
        let (parent, subnet) = (member.life.load_balancer, member.subnet);
        self.mark_deleted(member);
        if let Some(subnet) = subnet {
            self.unplug_member_subnet(parent, subnet);
        }
    }
}

/// Turns a batch entry into an update. As in Octavia, settings that it leaves out are reset, while
/// the name and the tags are kept.
fn as_replacement(mut entry: Fields) -> Result<Fields, Refusal> {
    entry.required::<MemberAddress>("address")?;
    entry.required::<PortNumber>("protocol_port")?;
    entry.unsupported("request_sriov", "a namespace's port is a veth")?;
    for name in ["admin_state_up", "weight", "backup", "monitor_address", "monitor_port"] {
        if !entry.mentions(name) {
            entry.insert(name, Value::Null);
        }
    }
    Ok(entry)
}
