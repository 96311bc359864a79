use std::collections::BTreeSet;

use super::load_balancers::{NamedPools, referenced_pool};
use crate::api::{
    CreatePolicy, GivenPools, List, NewPolicy, NewRule, PolicyChanges, PoolReference, RuleChanges, WeightedPoolFields,
};
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

impl Transaction<'_> {
    pub fn create_policy(&mut self, request: &CreatePolicy) -> Result<PolicyId, Refusal> {
        self.add_policy(request.listener_id.required()?, &request.policy, &NamedPools::new())
    }

    pub(super) fn add_policy(
        &mut self,
        listener: ListenerId,
        request: &NewPolicy<impl PoolReference>,
        named: &NamedPools,
    ) -> Result<PolicyId, Refusal> {
        let parent = self.writable_child(listener)?;
        let (common, life) = self.new_child(parent.life.load_balancer, &request.ownership)?;
        if !parent.protocol.reads_http() && !parent.protocol.passes_tls_through() {
            return Err(Refusal::Unsupported {
                field: "listener_id".into(),
                reason: "L7 policies need an HTTP, HTTPS or TERMINATED_HTTPS listener",
            });
        }
        self.check_child_limit::<Policy, _>(listener, limits::POLICIES_ON_A_LISTENER)?;
        self.check_child_limit::<Policy, _>(life.load_balancer, limits::POLICIES)?;
        let single = referenced_pool(&request.changes.redirect_pool_id, &request.redirect_pool, named)?;
        let weighted = weighted_pools(&request.changes.redirect_pools, named)?;
        let verdict = request.changes.verdict(None, GivenPools { single, weighted })?;
        let rules = request.rules.items()?;
        self.check_quota::<Policy>(Limited::L7Policy, &common)?;
        let policy = Policy {
            id: self.new_id(&request.id)?,
            common,
            life,
            listener,
            position: usize::MAX,
            verdict,
            options: PolicyOptions::default(),
        };
        let id = self.edit_policy(policy, &request.changes)?;
        for rule in rules {
            self.create_rule(id, rule)?;
        }
        Ok(id)
    }

    pub fn update_policy(&mut self, id: PolicyId, changes: &PolicyChanges) -> Result<PolicyId, Refusal> {
        self.update_policy_among(id, changes, &NamedPools::new())
    }

    /// `named` has the pools that the same request has made.
    pub(super) fn update_policy_among(
        &mut self,
        id: PolicyId,
        changes: &PolicyChanges,
        named: &NamedPools,
    ) -> Result<PolicyId, Refusal> {
        let mut policy = self.writable_child(id)?;
        policy.common.updated_at = Some(self.now);
        let single = changes.redirect_pool_id.get()?;
        let weighted = weighted_pools(&changes.redirect_pools, named)?;
        policy.verdict = changes.verdict(Some(&policy.verdict), GivenPools { single, weighted })?;
        self.edit_policy(policy, changes)
    }

    pub fn delete_policy(&mut self, id: PolicyId) -> Result<PolicyId, Refusal> {
        let policy = self.deletable(id)?;
        let listener = policy.listener;
        self.drop_policy(policy);
        self.renumber(self.records.policies_of(listener).iter().map(|policy| policy.id).collect());
        Ok(id)
    }

    pub(super) fn drop_policy(&mut self, policy: Policy) {
        for rule in self.cloned_children::<Rule, _>(policy.id) {
            self.mark_deleted(rule);
        }
        self.mark_deleted(policy);
    }

    fn edit_policy(&mut self, mut policy: Policy, changes: &PolicyChanges) -> Result<PolicyId, Refusal> {
        changes.common.apply_to(&mut policy.common)?;
        let wanted = changes.position.get()?.map_or(policy.position, |position| u32::from(position) as usize);
        let listener = self.records.require(policy.listener)?;
        changes.settings.apply_to(&mut policy.options, policy.verdict.action(), listener.protocol)?;
        changes.unknown.refuse()?;
        check_target(&policy.verdict, listener, changes)?;
        for pool in policy.verdict.pools() {
            listener.protocol.check_pool(self.sibling_pool(&policy.life, pool)?.protocol)?;
        }
        let others = self.records.policies_of(policy.listener).into_iter().map(|other| other.id);
        let mut order: Vec<PolicyId> = others.filter(|other| *other != policy.id).collect();
        order.insert(wanted.saturating_sub(1).min(order.len()), policy.id);
        let id = self.save(policy);
        self.renumber(order);
        Ok(id)
    }

    fn renumber(&mut self, order: Vec<PolicyId>) {
        for (position, id) in (1..).zip(order) {
            if self.records.get(id).is_some_and(|policy| policy.position != position) {
                self.records.update(id, |policy| policy.position = position);
            }
        }
    }

    pub fn create_rule(&mut self, policy: PolicyId, request: &NewRule) -> Result<RuleId, Refusal> {
        let &Policy { listener, life: Lifecycle { load_balancer, .. }, .. } = self.writable_child_ref(policy)?;
        let (common, life) = self.new_child(load_balancer, &request.ownership)?;
        let condition = request.condition()?;
        self.check_child_limit::<Rule, _>(policy, limits::RULES_IN_A_POLICY)?;
        self.check_child_limit::<Rule, _>(life.load_balancer, limits::RULES)?;
        self.check_quota::<Rule>(Limited::L7Rule, &common)?;
        let id = self.new_id(&request.id)?;
        let rule = Rule { id, common, life, listener, policy, condition };
        self.edit_rule(rule, &request.changes)
    }

    pub fn update_rule(&mut self, id: RuleId, changes: &RuleChanges) -> Result<RuleId, Refusal> {
        let mut rule = self.writable_child(id)?;
        rule.common.updated_at = Some(self.now);
        self.edit_rule(rule, changes)
    }

    fn edit_rule(&mut self, mut rule: Rule, changes: &RuleChanges) -> Result<RuleId, Refusal> {
        changes.apply_to(&mut rule)?;
        let protocol = self.records.require(rule.listener)?.protocol;
        if protocol.passes_tls_through() && !rule.condition.subject.is_visible_in_tls() {
            let rule = "must be HOST_NAME or SOURCE_ADDRESS on an HTTPS listener, which does not decrypt requests";
            return Err(changes.subject.invalid(rule));
        }
        Ok(self.save(rule))
    }

    pub fn delete_rule(&mut self, id: RuleId) -> Result<RuleId, Refusal> {
        let rule = self.deletable(id)?;
        Ok(self.mark_deleted(rule))
    }
}

fn weighted_pools(field: &List<WeightedPoolFields>, named: &NamedPools) -> Result<Option<Vec<WeightedPool>>, Refusal> {
    let Some(entries) = field.get_ref()? else { return Ok(None) };
    if entries.len() > limits::POOLS_IN_A_POLICY {
        return Err(field.invalid(format!("must list at most {}", limits::POOLS_IN_A_POLICY)));
    }
    let mut pools = Vec::new();
    let mut seen = BTreeSet::new();
    for WeightedPoolFields { pool_id, pool, weight, unknown } in entries {
        let id = referenced_pool(pool_id, pool, named)?.ok_or_else(|| pool_id.invalid("is required"))?;
        unknown.refuse()?;
        if !seen.insert(id) {
            return Err(pool_id.invalid("is listed twice"));
        }
        pools.push(WeightedPool { pool_id: id, weight: weight.get()?.unwrap_or_default() });
    }
    if pools.iter().all(|pool| u32::from(pool.weight) == 0) {
        return Err(field.invalid("must have a pool whose weight is not 0"));
    }
    Ok(Some(pools))
}

fn check_target(target: &PolicyTarget, listener: &Listener, changes: &PolicyChanges) -> Result<(), Refusal> {
    let action = target.action();
    if listener.protocol.passes_tls_through() && !action.leads_to_members() && action != PolicyAction::Reject {
        let rule = format!("cannot be {action} on an HTTPS listener, which does not decrypt requests");
        return Err(changes.action.invalid(rule));
    }
    if target.own_redirect().is_some_and(|it| it.leads_back_to(listener.protocol.scheme(), listener.port)) {
        return Err(changes.redirect.invalid("would send clients back to the URL that they came from, without end"));
    }
    Ok(())
}

impl Records {
    /// In the order in which they are tried.
    pub fn policies_of(&self, listener: ListenerId) -> Vec<&Policy> {
        let mut policies: Vec<&Policy> = self.alive_under(listener).collect();
        policies.sort_by_key(|policy| policy.position);
        policies
    }

    /// The listeners that have a pool as their default, or a policy with a rule that leads to it.
    pub fn listeners_of(&self, pool: PoolId) -> Vec<&Listener> {
        let policies =
            self.under::<Policy, _>(pool).filter(|policy| self.alive_under::<Rule, _>(policy.id).next().is_some());
        let mut listeners: Vec<&Listener> =
            self.under(pool).chain(policies.filter_map(|policy| self.get(policy.listener))).collect();
        listeners.sort_by_key(|listener| (listener.common.created_at, listener.id));
        listeners.dedup_by_key(|listener| listener.id);
        listeners
    }
}
