//! One command's view of the records, and the checks that every command shares.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::api::{NewId, Optional, Ownership};
use crate::cloud::PortSupply;
use crate::model::*;
use crate::plugin::Settings;
use crate::secrets::PemCache;
use crate::state::{Records, Stored};
use crate::time::Timestamp;

/// Works on a copy of the records, which is thrown away when the command is refused.
pub struct Transaction<'a> {
    pub records: Records,
    pub caller: &'a Caller,
    pub dialect: Dialect,
    pub now: Timestamp,
    pub rng: &'a mut Rng,
    pub settings: &'a Settings,
    pub touched: BTreeSet<LoadBalancerId>,
    /// New records take their ids and times from the request.
    pub verbatim: bool,
    /// Addresses that are given only to those who ask for them.
    pub spared: BTreeSet<IpAddr>,
    /// Inside OpenStack, where new ports come from.
    pub supply: Option<PortSupply>,
    pub pem_cache: PemCache,
    /// An upper bound on how many children of each kind a parent has. It saves counting them for each of a batch.
    pub tallies: BTreeMap<(Kind, uuid::Uuid), usize>,
}

impl Transaction<'_> {
    /// Runs a part of a command that may fail by itself, and then leaves no change behind.
    pub fn attempt<T, E>(&mut self, part: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let before = (self.records.clone(), self.touched.clone());
        part(self).inspect_err(|_| (self.records, self.touched) = before)
    }

    /// A copy of a record that the caller may change.
    pub fn writable<R: Stored + Owned>(&self, id: Id<R>) -> Result<R, Refusal> {
        self.writable_ref(id).cloned()
    }

    /// Like [`Self::writable`] without the copy, which a batch would make for each of its thousands of parts.
    fn writable_ref<R: Stored + Owned>(&self, id: Id<R>) -> Result<&R, Refusal> {
        let record = self.records.require(id)?;
        self.caller.needs_in(&record.common().project_id, Access::Write)?;
        Ok(record)
    }

    /// A copy of a record that only administrators change.
    pub fn administered<R: Stored>(&self, id: Id<R>) -> Result<R, Refusal> {
        self.caller.needs(Access::Administer)?;
        self.records.require(id).cloned()
    }

    /// The id of a new record that only administrators make.
    pub fn new_administered_id<R>(&mut self, given: &NewId<R>) -> Result<Id<R>, Refusal> {
        self.caller.needs(Access::Administer)?;
        self.new_id(given)
    }

    pub fn apply_unique_name<R: Stored>(
        &self,
        id: Id<R>,
        field: &Optional<Name>,
        name: &mut Name,
    ) -> Result<(), Refusal> {
        field.apply_required(name)?;
        if name.is_empty() {
            return Err(field.invalid("is required"));
        }
        match self.records.find::<R>(Key::Name(name.to_string())) {
            Some(other) if other.id() != id => Err(Refusal::NameTaken { kind: R::KIND, name: name.clone() }),
            _ => Ok(()),
        }
    }

    /// A load balancer whose tree the caller may change.
    pub fn writable_load_balancer(&self, id: LoadBalancerId) -> Result<LoadBalancer, Refusal> {
        self.writable_load_balancer_ref(id).cloned()
    }

    pub fn writable_load_balancer_ref(&self, id: LoadBalancerId) -> Result<&LoadBalancer, Refusal> {
        let load_balancer = self.writable_ref(id)?;
        self.check_family(id, load_balancer.family)?;
        if load_balancer.deleted {
            return Err(Refusal::being_deleted(id));
        }
        Ok(load_balancer)
    }

    pub fn check_family<R: Record>(&self, id: Id<R>, family: ApiFamily) -> Result<(), Refusal> {
        if family == self.dialect.family() {
            Ok(())
        } else {
            Err(Refusal::OtherFamily { kind: R::KIND, id: id.uuid(), family })
        }
    }

    /// A child that the caller may change, or add to.
    pub fn writable_child<R: Stored + Owned + Child>(&self, id: Id<R>) -> Result<R, Refusal> {
        self.writable_child_ref(id).cloned()
    }

    /// Like [`Self::writable_child`] without the copy.
    pub fn writable_child_ref<R: Stored + Owned + Child>(&self, id: Id<R>) -> Result<&R, Refusal> {
        let child = self.writable_ref(id)?;
        self.check_alive(id, child.life())?;
        Ok(child)
    }

    pub fn check_alive<R: Record>(&self, id: Id<R>, life: &Lifecycle) -> Result<(), Refusal> {
        self.writable_load_balancer_ref(life.load_balancer)?;
        if life.deleted { Err(Refusal::being_deleted(id)) } else { Ok(()) }
    }

    pub fn deletable<R: Stored + Owned + Child>(&self, id: Id<R>) -> Result<R, Refusal> {
        let child = self.writable(id)?;
        self.check_deletable(id, child.life())?;
        Ok(child)
    }

    /// Like [`Self::check_alive`], but a deletion that has gone to ERROR may be asked for again.
    pub fn check_deletable<R: Record>(&self, id: Id<R>, life: &Lifecycle) -> Result<(), Refusal> {
        let parent = self.writable_load_balancer_ref(life.load_balancer)?;
        let failed = parent.overdue || life.changed <= parent.applied();
        if life.deleted && !failed { Err(Refusal::being_deleted(id)) } else { Ok(()) }
    }

    pub fn cloned_children<R: Stored + Child, P>(&self, parent: Id<P>) -> Vec<R> {
        self.records.alive_under(parent).cloned().collect()
    }

    /// Raises a load balancer's generation, once however often a command calls this.
    pub fn touch(&mut self, id: LoadBalancerId) -> Generation {
        if self.touched.insert(id) {
            self.records.update(id, LoadBalancer::begin_generation);
        }
        self.records.get(id).map(|load_balancer| load_balancer.generation).unwrap_or_default()
    }

    /// Stores a child as changed by this command.
    pub fn save<R: Stored + Child>(&mut self, mut child: R) -> Id<R> {
        child.life_mut().changed = self.touch(child.life().load_balancer);
        self.records.insert(child)
    }

    pub fn mark_deleted<R: Stored + Child>(&mut self, mut child: R) -> Id<R> {
        child.life_mut().deleted = true;
        self.save(child)
    }

    /// The common part of a new top-level resource, in the project that the request names.
    pub fn new_common(&self, ownership: &Ownership) -> Result<Common, Refusal> {
        let project = ownership.project()?.unwrap_or_else(|| self.caller.project.clone());
        self.caller.needs_in(&project, Access::Write)?;
        ownership.new_common(project, self.now)
    }

    /// The common parts of a new child, which belongs to its load balancer's project.
    pub fn new_child(&mut self, parent: LoadBalancerId, ownership: &Ownership) -> Result<(Common, Lifecycle), Refusal> {
        let project = self.writable_load_balancer_ref(parent)?.common.project_id.clone();
        // Clients fill in their own project whatever they are working on.
        if ownership.project()?.is_some_and(|named| named != project && named != self.caller.project) {
            return Err(ownership.project_id.invalid("must be the load balancer's project"));
        }
        let common = ownership.new_common(project, self.now)?;
        Ok((common, Lifecycle::new(parent, self.touch(parent))))
    }

    /// Checks that the project has room for one more record of this kind.
    pub fn check_quota<R: Stored>(&self, limited: Limited, common: &Common) -> Result<(), Refusal> {
        let limits = self.records.limits(&common.project_id, &self.settings.default_limits);
        let reserved =
            if limited == Limited::LoadBalancer { self.records.count::<Claim>(&common.project_key()) } else { 0 };
        match limits.get(&limited).and_then(|limit| limit.ceiling()) {
            Some(limit)
                if self.records.count::<R>(&common.project_key()) + reserved
                    >= limit + usize::from(planted!(QuotaAllowsOneMore)) =>
            {
                Err(Refusal::OverQuota { kind: R::KIND, limit })
            }
            _ => Ok(()),
        }
    }
}

impl Records {
    /// The store's own defaults, but for those that the settings name.
    pub fn default_limits(&self, configured: &Quotas) -> Quotas {
        let mut limits = self.get(DefaultQuotas::ID).map(|stored| stored.limits.clone()).unwrap_or_default();
        limits.extend(configured);
        limits
    }

    /// The limits in force for a project.
    pub fn limits(&self, project: &ProjectId, configured: &Quotas) -> Quotas {
        let mut limits = self.default_limits(configured);
        limits.extend(self.find::<Quota>(Key::Project(project.clone())).iter().flat_map(|quota| &quota.limits));
        limits
    }
}
