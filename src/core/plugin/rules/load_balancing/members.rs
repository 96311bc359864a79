use std::collections::BTreeSet;

use crate::api::{MemberChanges, NewId, NewMember, SetMembers};
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    pub fn create_member(&mut self, pool: PoolId, request: &NewMember) -> Result<MemberId, Refusal> {
        let parent = self.writable_child_ref(pool)?.life.load_balancer;
        let (common, life) = self.new_child(parent, &request.ownership)?;
        let address_text = request.address.required()?.text.into();
        let server = request.server(self.dialect)?;
        let subnet = request.subnet_id.get()?;
        let mut member = Member {
            id: self.new_member_id(pool, &request.id)?,
            common,
            life,
            pool,
            subnet,
            server,
            address_text,
            monitor_address_text: None,
            resolved_from: None,
            resume_weight: None,
        };
        request.changes.apply_to(&mut member)?;
        request.refuse_sriov()?;
        request.changes.unknown.refuse()?;

        if self.records.require(parent)?.has_vip(server.address.ip()) {
            return Err(request.address.invalid("must not be a VIP of the member's own load balancer"));
        }
        match self.records.find::<Member>(Member::endpoint_key(pool, server.address, server.port)).cloned() {
            Some(other) if other.resolved_from.is_some() => self.drop_member(other),
            Some(_) => return Err(Refusal::DuplicateMember { address: server.address.ip(), port: server.port }),
            None => {}
        }
        self.check_child_limit::<Member, _>(pool, limits::MEMBERS_IN_A_POOL)?;
        self.check_child_limit::<Member, _>(parent, limits::MEMBERS)?;
        self.check_quota::<Member>(Limited::Member, &member.common)?;
        // It is wanted after all.
        for drain in self.records.ids::<Drain>(Member::endpoint_key(pool, server.address, server.port)) {
            self.end_drain(drain);
        }
        if let Some(id) = subnet {
            let usable = self.records.usable_subnet(self.caller, id).cloned();
            let subnet = usable.ok_or_else(|| request.subnet_id.invalid("must be a subnet that you can use"))?;
            self.plug_member_subnet(parent, subnet, request.subnet_id.path())?;
        }
        Ok(self.save(member))
    }

    /// Two members with one number could only be told apart by a reload.
    fn new_member_id(&mut self, pool: PoolId, given: &NewId<Member>) -> Result<MemberId, Refusal> {
        self.new_id_where(given, "gives the same server number as another member of the pool", |records, id| {
            let key = || Member::number_key(pool, id);
            records.find::<Member>(key()).is_none() && records.find::<Drain>(key()).is_none()
        })
    }

    pub fn update_member(&mut self, id: MemberId, changes: &MemberChanges) -> Result<MemberId, Refusal> {
        let mut member = self.writable_child(id)?;
        check_is_given(&member)?;
        member.common.updated_at = Some(self.now);
        let full_weight = Some(member.server.weight).filter(|it| *it != Weight::ZERO).or(member.resume_weight);
        changes.apply_to(&mut member)?;
        changes.unknown.refuse()?;
        member.resume_weight = full_weight.filter(|_| member.server.weight == Weight::ZERO);
        Ok(self.save(member))
    }

    pub fn delete_member(&mut self, id: MemberId) -> Result<MemberId, Refusal> {
        let member = self.deletable(id)?;
        check_is_given(&member)?;
        let records = self.records.clone();
        let names = &records.require(member.pool)?.names;
        self.release_member(member, names);
        Ok(id)
    }

    /// Makes the pool's members the listed ones. A member is known by its address and port.
    pub fn set_members(&mut self, pool: PoolId, request: &SetMembers, additive_only: bool) -> Result<PoolId, Refusal> {
        let parent = self.writable_child(pool)?.life.load_balancer;
        self.touch(parent);
        let entries = request.members.get_ref()?.ok_or_else(|| request.members.invalid("must be a list"))?;
        request.unknown.refuse()?;

        let is_given = |member: &&Member| member.resolved_from.is_none();
        let mut kept = BTreeSet::new();
        let mut new = Vec::new();
        for entry in entries {
            let key = entry.address_and_port()?.map(|(address, port)| Member::endpoint_key(pool, address, port));
            let Some(&Member { id, subnet, .. }) = key.and_then(|key| self.records.find(key)).filter(is_given) else {
                new.push(entry);
                continue;
            };
            if !kept.insert(id) {
                return Err(entry.address.invalid("is listed twice with this 'protocol_port'"));
            }
            self.new_child(parent, &entry.ownership)?;
            if entry.subnet_id.get()?.is_some_and(|given| Some(given) != subnet) {
                return Err(entry.subnet_id.invalid("cannot be changed on an existing member"));
            }
            entry.refuse_sriov()?;
            self.update_member(id, &entry.as_replacement())?;
            entry.id.refuse_as_unknown()?;
        }
        // Removals come before additions, so that a swap fits in a full quota.
        if !additive_only {
            let records = self.records.clone();
            let names = &records.require(pool)?.names;
            for member in self
                .cloned_children::<Member, _>(pool)
                .into_iter()
                .filter(|member| is_given(&member) && !kept.contains(&member.id))
            {
                self.release_member(member, names);
            }
        }
        for entry in new {
            self.create_member(pool, entry)?;
        }
        Ok(pool)
    }

    pub fn end_drain(&mut self, id: Id<Drain>) {
        if let Some(Drain { member, .. }) = self.records.get(id).cloned() {
            self.records.remove(id);
            self.touch(member.life.load_balancer);
            if let Some(subnet) = member.subnet {
                self.unplug_member_subnet(member.life.load_balancer, subnet);
            }
        }
    }

    pub(super) fn drop_member(&mut self, member: Member) {
        let timeout = self.records.get(member.pool).and_then(|pool| pool.options.drain_timeout);
        if let Some(timeout) = timeout.filter(|_| member.common.admin_state_up && !member.life.deleted) {
            self.records.put(Drain { member: member.clone(), ends_at: self.now + timeout.into(), timeout });
        }
        let parent = member.life.load_balancer;
        let subnet = member.subnet;
        self.mark_deleted(member);
        if let Some(subnet) = subnet {
            self.unplug_member_subnet(parent, subnet);
        }
    }
}

/// The next lookup would undo a change to a member that has come from a name.
fn check_is_given(member: &Member) -> Result<(), Refusal> {
    let Some(query) = &member.resolved_from else { return Ok(()) };
    Err(Refusal::invalid(
        "id",
        format!("is that of a member which comes from {query}: change the pool's 'member_names'"),
    ))
}
