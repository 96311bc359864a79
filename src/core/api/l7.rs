//! Requests that create and change L7 policies and their rules.

use super::*;
use crate::model::*;

request! {
    pub struct CreatePolicy {
        listener_id: Required<ListenerId>,
        policy: NewPolicy<NoPoolReference>,
    }

    /// `P` is how the request that it is in can name a pool that has no id yet.
    pub struct NewPolicy<P: PoolReference> {
        ownership: Ownership,
        id: NewId<Policy>,
        action: Required<PolicyAction>,
        redirect_pool: P,
        rules: List<NewRule>,
        changes: PolicyChanges,
    }

    pub struct PolicyChanges {
        common: CommonFields,
        action: Optional<PolicyAction>,
        position: Optional<Position>,
        redirect_pool_id: Optional<PoolId>,
        redirect_url: Optional<RedirectUrl>,
        redirect_prefix: Optional<RedirectUrl>,
        redirect_http_code: Optional<RedirectCode>,
        unknown: Unknown,
    }

    pub struct NewRule {
        ownership: Ownership,
        id: NewId<Rule>,
        subject("type"): Required<Subject>,
        compare_type: Required<Comparison>,
        value: Required<RuleValue>,
        changes: RuleChanges,
    }

    pub struct RuleChanges {
        tags: Optional<Tags>,
        admin_state_up: Optional<bool>,
        subject("type"): NotNull<Subject>,
        compare_type: NotNull<Comparison>,
        value: NotNull<RuleValue>,
        key: Blankable<Token>,
        invert: Optional<bool>,
        unknown: Unknown,
    }
}

impl PolicyChanges {
    /// The verdict after this request, which leads to `pool` if it names one. As in Octavia a target alone implies
    /// its action, and targets that the action has no use for are dropped.
    pub fn verdict(&self, old: Option<&PolicyTarget>, pool: Option<PoolId>) -> Result<PolicyTarget, Refusal> {
        let url = self.redirect_url.get()?;
        let prefix = self.redirect_prefix.get()?;
        let mut code = old.and_then(PolicyTarget::redirect).map(|(_, code)| code).unwrap_or_default();
        self.redirect_http_code.apply(&mut code)?;
        if (304..=306).contains(&u16::from(code)) {
            return Err(self.redirect_http_code.invalid("must be 301, 302, 303, 307 or 308"));
        }
        let action = match (self.action.get()?, old, (&pool, &url, &prefix)) {
            (Some(action), ..) => action,
            (None, None, _) => return Err(self.action.invalid("is required")),
            (None, Some(old), (None, None, None)) => old.action(),
            (None, _, (Some(_), None, None)) => PolicyAction::Pool,
            (None, _, (None, Some(_), None)) => PolicyAction::Url,
            (None, _, (None, None, Some(_))) => PolicyAction::Prefix,
            (None, ..) => return Err(self.action.invalid("is required when several targets are given")),
        };
        let kept = old.filter(|old| old.action() == action);
        let kept_url = kept.and_then(PolicyTarget::redirect).map(|(url, _)| url.clone());
        let missing = |field: &FieldPath| field.invalid(format!("is required with the action {action}"));
        Ok(match action {
            PolicyAction::Reject => PolicyTarget::Reject,
            PolicyAction::Pool => {
                let pool = pool.or(kept.and_then(PolicyTarget::pool));
                PolicyTarget::Pool(pool.ok_or_else(|| missing(self.redirect_pool_id.path()))?)
            }
            PolicyAction::Url => {
                PolicyTarget::Url(url.or(kept_url).ok_or_else(|| missing(self.redirect_url.path()))?, code)
            }
            PolicyAction::Prefix => {
                PolicyTarget::Prefix(prefix.or(kept_url).ok_or_else(|| missing(self.redirect_prefix.path()))?, code)
            }
        })
    }
}

impl NewRule {
    /// With the defaults for all that `changes` may set.
    pub fn condition(&self) -> Result<Condition, Refusal> {
        Ok(Condition {
            subject: self.subject.required()?,
            comparison: self.compare_type.required()?,
            key: None,
            value: self.value.required()?,
            invert: false,
        })
    }
}

impl RuleChanges {
    pub fn apply_to(&self, rule: &mut Rule) -> Result<(), Refusal> {
        let Self { tags, admin_state_up, subject, compare_type, value, key, invert, unknown } = self;
        tags.apply(&mut rule.common.tags)?;
        admin_state_up.apply_or(&mut rule.common.admin_state_up, true)?;
        let condition = &mut rule.condition;
        subject.apply_required(&mut condition.subject)?;
        compare_type.apply_required(&mut condition.comparison)?;
        value.apply_required(&mut condition.value)?;
        invert.apply(&mut condition.invert)?;

        let needs_key = condition.subject.needs_key();
        if !needs_key {
            condition.key = None;
        }
        key.apply_optional(&mut condition.key)?;
        if condition.key.is_some() != needs_key {
            let problem = if needs_key { "is required" } else { "has no meaning" };
            return Err(key.invalid(format!("{problem} with the type {}", condition.subject)));
        }
        if !condition.subject.allows(condition.comparison) {
            let Condition { subject, comparison, .. } = condition;
            return Err(compare_type.invalid(format!("cannot be {comparison} with the type {subject}")));
        }
        condition.check_value().map_err(|rule| value.invalid(rule))?;
        unknown.refuse()
    }
}
