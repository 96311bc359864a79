//! Many changes to one load balancer in one command, each by its usual rule.
//!
//! A list that a request gives is the whole list: an entry with an `id` is changed, one without is made, and a
//! child with no entry is deleted. A list that it leaves out stays as it is.

use std::collections::BTreeSet;

use super::load_balancers::NamedPools;
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Stored;

/// A list of a request, beside the children that are there.
struct Listed<R> {
    entries: Vec<(Option<Id<R>>, Fields)>,
    unlisted: Vec<Id<R>>,
}

impl<R> Listed<R> {
    fn new(entries: Vec<Fields>, mut present: BTreeSet<Id<R>>) -> Result<Self, Refusal>
    where
        R: Record,
    {
        let identify = |mut entry: Fields| match entry.optional::<Id<R>>("id")? {
            Some(id) if !present.remove(&id) => {
                Err(entry.invalid("id", "must be of a part that is here, and listed once"))
            }
            id => Ok((id, entry)),
        };
        let entries = entries.into_iter().map(identify).collect::<Result<_, _>>()?;
        Ok(Self { entries, unlisted: present.into_iter().collect() })
    }
}

/// A rule that is given one record's id, and makes or changes an `R`.
type Edit<T, Given, R> = fn(&mut T, Id<Given>, Fields) -> Result<Id<R>, Refusal>;

impl Transaction<'_> {
    pub fn update_tree(&mut self, id: LoadBalancerId, mut fields: Fields) -> Result<LoadBalancerId, Refusal> {
        self.open(id)?;
        let (pools, listeners) = (self.listed(id, &mut fields, "pools")?, self.listed(id, &mut fields, "listeners")?);
        self.update_if_asked(id, fields, Self::update_load_balancer)?;
        if !planted!(TreeKeepsUnlistedListeners) {
            listeners.unlisted.into_iter().try_for_each(|listener| self.delete_listener(listener).map(drop))?;
        }
        let mut named = NamedPools::new();
        for (pool, entry) in pools.entries {
            match (pool, entry.peek::<Name>("name")?) {
                (Some(pool), _) => self.update_pool_tree(pool, entry)?,
                (None, Some(name)) if named.contains_key(&name) => {
                    return Err(entry.invalid("name", "must be unique in this request"));
                }
                (None, name) => {
                    let pool = self.add_pool(id, entry)?;
                    named.extend(name.map(|name| (name, pool)));
                }
            }
        }
        for (listener, entry) in listeners.entries {
            match listener {
                Some(listener) => self.update_listener_tree(listener, entry, &named)?,
                None => _ = self.add_listener(id, entry, &named)?,
            }
        }
        // Only now do no policies lead to them.
        pools.unlisted.into_iter().try_for_each(|pool| self.delete_pool(pool).map(drop))?;
        Ok(id)
    }

    fn update_pool_tree(&mut self, id: PoolId, mut fields: Fields) -> Result<(), Refusal> {
        let members = self.listed(id, &mut fields, "members")?;
        let present = self.records.alive_under::<Association, _>(id).map(|association| association.monitor);
        let present = present.filter(|_| fields.mentions("healthmonitor")).collect();
        let monitors = Listed::new(Vec::from_iter(fields.nested("healthmonitor")?), present)?;
        self.update_if_asked(id, fields, Self::update_pool)?;
        self.settle_list(id, members, Self::create_member, Self::update_member, Self::delete_member)?;
        self.settle_list(id, monitors, Self::add_monitor, Self::update_monitor, Self::delete_monitor)
    }

    fn update_listener_tree(&mut self, id: ListenerId, mut fields: Fields, named: &NamedPools) -> Result<(), Refusal> {
        let policies = self.listed(id, &mut fields, "l7policies")?;
        self.pool_to_id(&mut fields, "default_pool", named)?;
        self.update_if_asked(id, fields, Self::update_listener)?;
        policies.unlisted.into_iter().try_for_each(|policy| self.delete_policy(policy).map(drop))?;
        for (policy, mut entry) in policies.entries {
            let Some(policy) = policy else {
                self.add_policy(id, entry, named)?;
                continue;
            };
            let rules = self.listed(policy, &mut entry, "rules")?;
            self.pool_to_id(&mut entry, "redirect_pool", named)?;
            self.update_if_asked(policy, entry, Self::update_policy)?;
            self.settle_list(policy, rules, Self::create_rule, Self::update_rule, Self::delete_rule)?;
        }
        Ok(())
    }

    fn listed<R: Stored + Child, P>(
        &self,
        parent: Id<P>,
        fields: &mut Fields,
        name: &str,
    ) -> Result<Listed<R>, Refusal> {
        let present = self.records.alive_under::<R, P>(parent).map(R::id);
        let present = present.filter(|_| fields.has(name)).collect();
        Listed::new(fields.nested_list(name)?, present)
    }

    /// Removals come first, so that a swap fits in a full quota.
    fn settle_list<R, P>(
        &mut self,
        parent: Id<P>,
        list: Listed<R>,
        create: Edit<Self, P, R>,
        update: Edit<Self, R, R>,
        delete: fn(&mut Self, Id<R>) -> Result<Id<R>, Refusal>,
    ) -> Result<(), Refusal> {
        list.unlisted.into_iter().try_for_each(|id| delete(self, id).map(drop))?;
        list.entries.into_iter().try_for_each(|(id, entry)| match id {
            Some(id) => self.update_if_asked(id, entry, update),
            None => create(self, parent, entry).map(drop),
        })
    }

    /// A part that is only listed keeps its status and its time of change.
    fn update_if_asked<R>(&mut self, id: Id<R>, fields: Fields, update: Edit<Self, R, R>) -> Result<(), Refusal> {
        if fields.is_empty() { Ok(()) } else { update(self, id, fields).map(drop) }
    }

    /// An update takes a pool only by id, which a new one did not have when the request was written.
    fn pool_to_id(&self, fields: &mut Fields, name: &str, named: &NamedPools) -> Result<(), Refusal> {
        if fields.has(name) {
            let pool = self.referenced_pool(fields, name, named)?;
            fields.insert(&format!("{name}_id"), pool.map(|pool| pool.to_string()));
        }
        Ok(())
    }
}
