//! L7 policies and rules, field by field.

use lbaasd_core::api::PolicySettings;
use lbaasd_core::model::*;
use lbaasd_core::plugin::Action;

use super::resources::{links, parent_in_path, tracked};
use crate::io::http::collection::{Collection, Column, columns, creates, creates_under, updates};
use crate::io::http::routes::Routes;

pub fn routes() -> Routes {
    policies().routes("/l7policies").merge(rules().routes("/l7policies/{parent}/rules"))
}

pub fn policies() -> Collection<Policy> {
    fn target(policy: &Policy, action: PolicyAction) -> Option<&RedirectUrl> {
        policy.verdict.redirect().filter(|_| policy.verdict.action() == action).map(|(url, _)| url)
    }
    let mut columns = columns![call, policy: Policy {
        "description" => policy.common.description,
        "listener_id" => policy.listener,
        "position" => policy.position,
        "action" => policy.verdict.action(),
        "redirect_pool_id" => policy.verdict.single_pool(),
        "redirect_url" => target(policy, PolicyAction::Url),
        "redirect_prefix" => target(policy, PolicyAction::Prefix),
        "redirect_http_code" => policy.verdict.redirect().map(|(_, code)| code),
        "redirect_pools" => policy.verdict.weighted_pools(),
        "redirect" => policy.verdict.own_redirect(),
        "respond" => policy.verdict.fixed_response(),
        "rules" => links::<Rule, _>(call, policy.id),
    }];
    columns.extend(PolicySettings::all().into_iter().map(Column::from));
    Collection {
        create: creates(Action::CreatePolicy),
        update: updates(Action::UpdatePolicy),
        delete: Some(|_, id| Ok(Action::DeletePolicy(id))),
        ..tracked("l7policy", "l7policies", columns)
    }
}

pub fn rules() -> Collection<Rule> {
    let columns = columns![call, rule: Rule {
        "type" => rule.condition.subject,
        "compare_type" => rule.condition.comparison,
        "key" => rule.condition.key,
        "value" => rule.condition.value,
        "invert" => rule.condition.invert,
    } filters {
        "l7policy_id" => rule.policy,
        "rule_value" => rule.condition.value,
    }];
    let mut rules = Collection {
        parent: |call| Ok(Some(Key::under(parent_in_path::<Policy>(call)?))),
        create: creates_under(Action::CreateRule),
        update: updates(Action::UpdateRule),
        delete: Some(|_, id| Ok(Action::DeleteRule(id))),
        ..tracked("rule", "rules", columns)
    };
    rules.columns.retain(|column| column.name != "name");
    rules
}
