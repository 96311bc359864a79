//! Where a listener's requests can end up.

use crate::model::*;
use crate::state::Records;

impl Records {
    /// That of its default pool, and then those of its policies, but for any that no request reaches.
    pub fn targets_of(&self, listener: &Listener) -> Vec<PolicyTarget> {
        let last = self.catch_all(listener.id).map(|policy| policy.position);
        let mut policies = self.policies_of(listener.id);
        policies.retain(|policy| last.is_none_or(|last| policy.position <= last) && self.can_match(policy));
        let default = listener.default_pool.filter(|_| last.is_none()).map(PolicyTarget::Pool);
        default.into_iter().chain(policies.into_iter().map(|policy| policy.verdict.clone())).collect()
    }

    /// Whether all its clients are redirected to the host that they asked for.
    pub fn only_redirects_within(&self, listener: &Listener) -> bool {
        let keeps_host = |target: &PolicyTarget| target.own_redirect().is_some_and(|it| it.rewrite.host.is_none());
        self.catch_all(listener.id).is_some() && self.targets_of(listener).iter().all(keeps_host)
    }

    /// Whether it is among the targets of an enabled listener, with a weight. Each of a pool's members asks this.
    pub fn gets_clients(&self, pool: PoolId) -> bool {
        let is_open = |listener: &Listener| listener.common.admin_state_up;
        let leads_there = |policy: &Policy| {
            self.can_match(policy)
                && policy.verdict.pools_with_weight().any(|own| own == pool)
                && self.get(policy.listener).is_some_and(is_open)
                && self.catch_all(policy.listener).is_none_or(|last| policy.position <= last.position)
        };
        self.under::<Listener, _>(pool).any(|listener| is_open(listener) && self.catch_all(listener.id).is_none())
            || self.under::<Policy, _>(pool).any(leads_there)
    }

    /// The first policy that takes every request. Those after it get none, and neither does the default pool.
    pub fn catch_all(&self, listener: ListenerId) -> Option<&Policy> {
        let rules = self.by_key::<Rule>(Key::MatchesAll(listener)).filter(|rule| rule.common.admin_state_up);
        let takes_all = |policy: &&Policy| {
            let mut rules = self.alive_under::<Rule, _>(policy.id).filter(|rule| rule.common.admin_state_up);
            policy.common.admin_state_up && rules.all(|rule| rule.condition.matches_everything())
        };
        rules.filter_map(|rule| self.get(rule.policy)).filter(takes_all).min_by_key(|policy| policy.position)
    }

    /// Whether it is enabled, and has a rule that is.
    pub fn can_match(&self, policy: &Policy) -> bool {
        policy.common.admin_state_up && self.alive_under::<Rule, _>(policy.id).any(|rule| rule.common.admin_state_up)
    }
}
