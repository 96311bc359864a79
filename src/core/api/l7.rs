//! Requests that create and change L7 policies and their rules.

use super::listener::NEEDS_HTTP;
use super::*;
use crate::model::*;

settings! {
    /// In the order in which `lbaasd export` writes them.
    pub struct PolicySettings for Policy, where options starts as PolicyOptions::default();
    rewrite: Optional<Rewrite> => options.rewrite,
    request_headers: Optional<HeaderEdits> => options.request_headers,
    response_headers: Optional<HeaderEdits> => options.response_headers,
    rate_limit: Optional<RateLimit> => options.rate_limit,
}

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
        redirect_pools: List<WeightedPoolFields>,
        redirect: Optional<Redirect>,
        respond: Optional<FixedResponse>,
        settings: PolicySettings,
        unknown: Unknown,
    }

    pub struct WeightedPoolFields {
        pool_id: Optional<PoolId>,
        /// For a pool that the same request defines.
        pool: Nested<PoolName>,
        weight: Optional<PoolWeight>,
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

/// The pools that a policy's request names, by their ids.
pub struct GivenPools {
    pub single: Option<PoolId>,
    pub weighted: Option<Vec<WeightedPool>>,
}

impl PolicyChanges {
    /// The verdict after this request. As in Octavia a target alone implies its action, and targets that the action
    /// has no use for are dropped.
    pub fn verdict(&self, old: Option<&PolicyTarget>, pools: GivenPools) -> Result<PolicyTarget, Refusal> {
        let url = self.redirect_url.get()?;
        let prefix = self.redirect_prefix.get()?;
        let mut code = old.and_then(PolicyTarget::redirect).map(|(_, code)| code).unwrap_or_default();
        self.redirect_http_code.apply(&mut code)?;
        code.check().map_err(|rule| self.redirect_http_code.invalid(rule))?;
        let given = [
            pools.single.map(PolicyTarget::Pool),
            url.map(|url| PolicyTarget::Url(url, code)),
            prefix.map(|prefix| PolicyTarget::Prefix(prefix, code)),
            pools.weighted.map(PolicyTarget::Pools),
            self.redirect.get()?.map(PolicyTarget::Redirect),
            self.respond.get()?.map(PolicyTarget::Respond),
        ];
        let given = Vec::from_iter(given.into_iter().flatten());
        let action = match (self.action.get()?, old, &given[..]) {
            (Some(action), ..) => action,
            (None, None, _) => return Err(self.action.invalid("is required")),
            (None, Some(target), []) | (None, _, [target]) => target.action(),
            (None, ..) => return Err(self.action.invalid("is required when several targets are given")),
        };
        let kept = old.map(|old| match old {
            PolicyTarget::Url(url, _) => PolicyTarget::Url(url.clone(), code),
            PolicyTarget::Prefix(prefix, _) => PolicyTarget::Prefix(prefix.clone(), code),
            other => other.clone(),
        });
        let Some(field) = self.target_field(action) else { return Ok(PolicyTarget::Reject) };
        let target = given.into_iter().chain(kept).find(|target| target.action() == action);
        target.ok_or_else(|| field.invalid(format!("is required with the action {action}")))
    }

    /// The field that says where an action leads.
    pub fn target_field(&self, action: PolicyAction) -> Option<&FieldPath> {
        Some(match action {
            PolicyAction::Reject => return None,
            PolicyAction::Pool => self.redirect_pool_id.path(),
            PolicyAction::Url => self.redirect_url.path(),
            PolicyAction::Prefix => self.redirect_prefix.path(),
            PolicyAction::Pools => self.redirect_pools.path(),
            PolicyAction::Redirect => self.redirect.path(),
            PolicyAction::Respond => self.respond.path(),
        })
    }
}

impl PolicySettings {
    /// Those that the action has no use for are dropped, as its targets are.
    pub fn apply_to(
        &self,
        options: &mut PolicyOptions,
        action: PolicyAction,
        protocol: ListenerProtocol,
    ) -> Result<(), Refusal> {
        let Self { rewrite, request_headers, response_headers, rate_limit } = self;
        if !protocol.reads_http() {
            rewrite.refuse_unless_null(NEEDS_HTTP)?;
            request_headers.refuse_unless_null(NEEDS_HTTP)?;
            response_headers.refuse_unless_null(NEEDS_HTTP)?;
            return rate_limit.refuse_unless_null(NEEDS_HTTP);
        }
        let mut old = std::mem::take(options);
        if !action.leads_to_members() {
            let rule = format!("has no meaning with the action {action}");
            // A value of the wrong type is refused for that.
            rewrite.get_ref()?;
            request_headers.get_ref()?;
            rewrite.refuse_unless_null(&rule)?;
            request_headers.refuse_unless_null(&rule)?;
            (old.rewrite, old.request_headers) = (None, None);
        }
        *options = PolicyOptions {
            rewrite: rewrite.updated_unless_empty(old.rewrite)?,
            request_headers: request_headers.updated_unless_empty(old.request_headers)?,
            response_headers: response_headers.updated_unless_empty(old.response_headers)?,
            rate_limit: rate_limit.updated_optional(old.rate_limit)?,
        };
        Ok(())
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
