//! Many changes to one load balancer in one command, each by its usual rule.

use std::collections::BTreeSet;

use super::load_balancers::{NamedPools, referenced_pool};
use crate::api::{Entry, List, ListenerTreeChanges, PolicyTreeChanges, PoolTreeChanges, Request, TreeChanges};
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Stored;

/// A list of a request, matched with the parts that are there.
struct MatchedList<'a, R, Changes, New> {
    entries: Vec<Matched<'a, R, Changes, New>>,
    /// These are to be deleted.
    unlisted: BTreeSet<Id<R>>,
}

enum Matched<'a, R, Changes, New> {
    Changed(Id<R>, &'a Changes),
    New(&'a New),
}

impl<'a, R, Changes, New> MatchedList<'a, R, Changes, New> {
    fn new(given: &'a [Entry<R, Changes, New>], present: BTreeSet<Id<R>>) -> Result<Self, Refusal> {
        let mut list = Self { entries: Vec::new(), unlisted: present };
        for entry in given {
            list.entries.push(match entry {
                Entry::New(new) => Matched::New(new),
                Entry::Changed(field, changes) => {
                    let id = field.required()?;
                    if !list.unlisted.remove(&id) {
                        return Err(field.invalid("must be of a part that is here, and listed once"));
                    }
                    Matched::Changed(id, changes)
                }
            });
        }
        Ok(list)
    }
}

/// A rule that is given one record's id and a request, and makes or changes an `R`.
type Edit<Tx, Given, Request, R> = fn(&mut Tx, Id<Given>, &Request) -> Result<Id<R>, Refusal>;

impl Transaction<'_> {
    pub fn update_tree(&mut self, id: LoadBalancerId, tree: &TreeChanges) -> Result<LoadBalancerId, Refusal> {
        self.writable_load_balancer(id)?;
        let pools = self.match_list(id, &tree.pools)?;
        let listeners = self.match_list(id, &tree.listeners)?;
        self.update_if_asked(id, &tree.changes, Self::update_load_balancer)?;
        if !planted!(TreeKeepsUnlistedListeners) {
            for listener in listeners.unlisted {
                self.delete_listener(listener)?;
            }
        }
        let mut named = NamedPools::new();
        for entry in pools.entries {
            match entry {
                Matched::Changed(pool, changes) => self.update_pool_tree(pool, changes)?,
                Matched::New(new) => {
                    let field = &new.changes.common.name;
                    let name = field.get()?;
                    if name.as_ref().is_some_and(|name| named.contains_key(name)) {
                        return Err(field.invalid("must be unique in this request"));
                    }
                    let pool = self.add_pool(id, new)?;
                    named.extend(name.map(|name| (name, pool)));
                }
            }
        }
        for entry in listeners.entries {
            match entry {
                Matched::Changed(listener, changes) => self.update_listener_tree(listener, changes, &named)?,
                Matched::New(new) => _ = self.add_listener(id, new, &named)?,
            }
        }
        // Only now do no policies lead to them.
        for pool in pools.unlisted {
            self.delete_pool(pool)?;
        }
        Ok(id)
    }

    fn update_pool_tree(&mut self, id: PoolId, tree: &PoolTreeChanges) -> Result<(), Refusal> {
        let mut members = self.match_list(id, &tree.members)?;
        members.unlisted.retain(|member| self.records.get(*member).is_none_or(|it| it.resolved_from.is_none()));
        let mut present = BTreeSet::new();
        if tree.healthmonitor.is_present() {
            present.extend(self.records.alive_under::<PoolMonitor, _>(id).map(|association| association.monitor));
        }
        let monitor = tree.healthmonitor.get_ref()?.map(std::slice::from_ref);
        let monitors = MatchedList::new(monitor.unwrap_or_default(), present)?;
        self.update_if_asked(id, &tree.changes, Self::update_pool)?;
        self.apply_list(id, members, Self::create_member, Self::update_member, Self::delete_member)?;
        self.apply_list(id, monitors, Self::add_monitor, Self::update_monitor, Self::delete_monitor)
    }

    fn update_listener_tree(
        &mut self,
        id: ListenerId,
        tree: &ListenerTreeChanges,
        named: &NamedPools,
    ) -> Result<(), Refusal> {
        let policies = self.match_list(id, &tree.l7policies)?;
        let mut changes = tree.changes.clone();
        // An update takes a pool only by id, which a new one did not have when the request was written.
        if tree.default_pool.is_set() {
            changes.default_pool_id.set(referenced_pool(&tree.changes.default_pool_id, &tree.default_pool, named)?);
        }
        self.update_if_asked(id, &changes, Self::update_listener)?;
        for policy in policies.unlisted {
            self.delete_policy(policy)?;
        }
        for entry in policies.entries {
            match entry {
                Matched::Changed(policy, changes) => self.update_policy_tree(policy, changes, named)?,
                Matched::New(new) => _ = self.add_policy(id, new, named)?,
            }
        }
        Ok(())
    }

    fn update_policy_tree(
        &mut self,
        id: PolicyId,
        tree: &PolicyTreeChanges,
        named: &NamedPools,
    ) -> Result<(), Refusal> {
        let rules = self.match_list(id, &tree.rules)?;
        let mut changes = tree.changes.clone();
        if tree.redirect_pool.is_set() {
            changes.redirect_pool_id.set(referenced_pool(&tree.changes.redirect_pool_id, &tree.redirect_pool, named)?);
        }
        if !changes.is_absent() {
            self.update_policy_among(id, &changes, named)?;
        }
        self.apply_list(id, rules, Self::create_rule, Self::update_rule, Self::delete_rule)
    }

    /// A list that the request leaves out deletes nothing.
    fn match_list<'a, R: Stored + Child, P, Changes, New>(
        &self,
        parent: Id<P>,
        list: &'a List<Entry<R, Changes, New>>,
    ) -> Result<MatchedList<'a, R, Changes, New>, Refusal> {
        let mut present = BTreeSet::new();
        if list.is_set() {
            present.extend(self.records.alive_under::<R, P>(parent).map(R::id));
        }
        MatchedList::new(list.items()?, present)
    }

    /// Removals come first, so that a swap fits in a full quota.
    fn apply_list<R, P, Changes: Request, New>(
        &mut self,
        parent: Id<P>,
        list: MatchedList<R, Changes, New>,
        create: Edit<Self, P, New, R>,
        update: Edit<Self, R, Changes, R>,
        delete: fn(&mut Self, Id<R>) -> Result<Id<R>, Refusal>,
    ) -> Result<(), Refusal> {
        for id in list.unlisted {
            delete(self, id)?;
        }
        for entry in list.entries {
            match entry {
                Matched::Changed(id, changes) => self.update_if_asked(id, changes, update)?,
                Matched::New(new) => _ = create(self, parent, new)?,
            }
        }
        Ok(())
    }

    /// A part that is only listed keeps its status and its time of change.
    fn update_if_asked<R, Changes: Request>(
        &mut self,
        id: Id<R>,
        changes: &Changes,
        update: Edit<Self, R, Changes, R>,
    ) -> Result<(), Refusal> {
        if !changes.is_absent() {
            update(self, id, changes)?;
        }
        Ok(())
    }
}
