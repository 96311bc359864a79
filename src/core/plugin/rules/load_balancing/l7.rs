use super::load_balancers::NamedPools;
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

impl Transaction<'_> {
    pub fn create_policy(&mut self, mut fields: Fields) -> Result<PolicyId, Refusal> {
        let listener = fields.required("listener_id")?;
        self.add_policy(listener, fields, &NamedPools::new())
    }

    pub(super) fn add_policy(
        &mut self,
        listener: ListenerId,
        mut fields: Fields,
        named: &NamedPools,
    ) -> Result<PolicyId, Refusal> {
        let parent = self.open_child(listener)?;
        let (common, life) = self.new_child(parent.life.load_balancer, &mut fields)?;
        if !parent.protocol.reads_http() {
            return Err(Refusal::Unsupported {
                field: "listener_id".into(),
                reason: "L7 policies need an HTTP or TERMINATED_HTTPS listener",
            });
        }
        self.make_room::<Policy, _>(listener, limits::POLICIES_ON_A_LISTENER)?;
        self.make_room::<Policy, _>(life.load_balancer, limits::POLICIES)?;
        let verdict = Verdict::edited(None, self.referenced_pool(&mut fields, "redirect_pool", named)?, &mut fields)?;
        let rules = fields.nested_list("rules")?;
        self.check_quota::<Policy>(Limited::L7Policy, &common)?;
        let policy = Policy { id: self.new_id(&mut fields)?, common, life, listener, position: usize::MAX, verdict };
        let id = self.edit_policy(policy, fields)?;
        rules.into_iter().try_for_each(|rule| self.create_rule(id, rule).map(drop))?;
        Ok(id)
    }

    pub fn update_policy(&mut self, id: PolicyId, mut fields: Fields) -> Result<PolicyId, Refusal> {
        let mut policy = self.open_child(id)?;
        policy.common.updated_at = Some(self.now);
        policy.verdict = Verdict::edited(Some(&policy.verdict), fields.optional("redirect_pool_id")?, &mut fields)?;
        self.edit_policy(policy, fields)
    }

    pub fn delete_policy(&mut self, id: PolicyId) -> Result<PolicyId, Refusal> {
        let policy = self.deletable(id)?;
        let listener = policy.listener;
        self.drop_policy(policy);
        self.renumber(self.records.policies_of(listener).iter().map(|policy| policy.id).collect());
        Ok(id)
    }

    pub(super) fn drop_policy(&mut self, policy: Policy) {
        for rule in self.alive_copies::<Rule, _>(policy.id) {
            self.mark_deleted(rule);
        }
        self.mark_deleted(policy);
    }

    fn edit_policy(&mut self, mut policy: Policy, mut fields: Fields) -> Result<PolicyId, Refusal> {
        policy.common.edit(&mut fields)?;
        let wanted =
            fields.optional::<Position>("position")?.map_or(policy.position, |position| u32::from(position) as usize);
        fields.finish()?;
        if let Some(pool) = policy.verdict.pool() {
            self.records
                .require(policy.listener)?
                .protocol
                .check_pool(self.sibling_pool(&policy.life, pool)?.protocol)?;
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

    pub fn create_rule(&mut self, policy: PolicyId, mut fields: Fields) -> Result<RuleId, Refusal> {
        let parent = self.open_child(policy)?;
        let (common, life) = self.new_child(parent.life.load_balancer, &mut fields)?;
        let condition = Condition::read(&mut fields)?;
        self.make_room::<Rule, _>(policy, limits::RULES_IN_A_POLICY)?;
        self.make_room::<Rule, _>(life.load_balancer, limits::RULES)?;
        self.check_quota::<Rule>(Limited::L7Rule, &common)?;
        let rule = Rule { id: self.new_id(&mut fields)?, common, life, listener: parent.listener, policy, condition };
        self.edit_rule(rule, fields)
    }

    pub fn update_rule(&mut self, id: RuleId, fields: Fields) -> Result<RuleId, Refusal> {
        let mut rule = self.open_child(id)?;
        rule.common.updated_at = Some(self.now);
        self.edit_rule(rule, fields)
    }

    pub fn delete_rule(&mut self, id: RuleId) -> Result<RuleId, Refusal> {
        let rule = self.deletable(id)?;
        Ok(self.mark_deleted(rule))
    }

    fn edit_rule(&mut self, mut rule: Rule, mut fields: Fields) -> Result<RuleId, Refusal> {
        fields.edit("tags", &mut rule.common.tags)?;
        fields.edit_or("admin_state_up", &mut rule.common.admin_state_up, true)?;
        rule.condition.edit(&mut fields)?;
        fields.finish()?;
        Ok(self.save(rule))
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
