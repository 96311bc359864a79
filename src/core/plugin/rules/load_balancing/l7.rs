use super::load_balancers::{NamedPools, referenced_pool};
use crate::api::{CreatePolicy, NewPolicy, NewRule, PolicyChanges, PoolReference, RuleChanges};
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
        if !parent.protocol.reads_http() {
            return Err(Refusal::Unsupported {
                field: "listener_id".into(),
                reason: "L7 policies need an HTTP or TERMINATED_HTTPS listener",
            });
        }
        self.check_child_limit::<Policy, _>(listener, limits::POLICIES_ON_A_LISTENER)?;
        self.check_child_limit::<Policy, _>(life.load_balancer, limits::POLICIES)?;
        let pool = referenced_pool(&request.changes.redirect_pool_id, &request.redirect_pool, named)?;
        let verdict = request.changes.verdict(None, pool)?;
        let rules = request.rules.items()?;
        self.check_quota::<Policy>(Limited::L7Policy, &common)?;
        let policy = Policy { id: self.new_id(&request.id)?, common, life, listener, position: usize::MAX, verdict };
        let id = self.edit_policy(policy, &request.changes)?;
        for rule in rules {
            self.create_rule(id, rule)?;
        }
        Ok(id)
    }

    pub fn update_policy(&mut self, id: PolicyId, changes: &PolicyChanges) -> Result<PolicyId, Refusal> {
        let mut policy = self.writable_child(id)?;
        policy.common.updated_at = Some(self.now);
        policy.verdict = changes.verdict(Some(&policy.verdict), changes.redirect_pool_id.get()?)?;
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
        changes.unknown.refuse()?;
        if let Some(pool) = policy.verdict.pool() {
            let listener = self.records.require(policy.listener)?;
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
        let parent = self.writable_child(policy)?;
        let (common, life) = self.new_child(parent.life.load_balancer, &request.ownership)?;
        let condition = request.condition()?;
        self.check_child_limit::<Rule, _>(policy, limits::RULES_IN_A_POLICY)?;
        self.check_child_limit::<Rule, _>(life.load_balancer, limits::RULES)?;
        self.check_quota::<Rule>(Limited::L7Rule, &common)?;
        let id = self.new_id(&request.id)?;
        let mut rule = Rule { id, common, life, listener: parent.listener, policy, condition };
        request.changes.apply_to(&mut rule)?;
        Ok(self.save(rule))
    }

    pub fn update_rule(&mut self, id: RuleId, changes: &RuleChanges) -> Result<RuleId, Refusal> {
        let mut rule = self.writable_child(id)?;
        rule.common.updated_at = Some(self.now);
        changes.apply_to(&mut rule)?;
        Ok(self.save(rule))
    }

    pub fn delete_rule(&mut self, id: RuleId) -> Result<RuleId, Refusal> {
        let rule = self.deletable(id)?;
        Ok(self.mark_deleted(rule))
    }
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
