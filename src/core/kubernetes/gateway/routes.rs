//! What a route's rules do, whichever listeners take the route.

use std::collections::BTreeMap;

use super::backends::Pools;
use super::matches::CheckedMatch;
use super::objects::{Match, Route, Rule};
use super::{ACCEPTED, RESOLVED_REFS, UNSUPPORTED_VALUE, filters};
use crate::kubernetes::cluster::{Kind, Object};
use crate::kubernetes::conditions::{Condition, Problem, Status};
use crate::kubernetes::wanted::WantedAction;
use crate::model::{FixedResponse, HttpStatus, PolicyOptions, PoolWeight};

pub struct CheckedRoute {
    pub rules: Vec<CheckedRule>,
    /// The first backend that cannot be used.
    unresolved: Option<Problem>,
    /// Why each rule that cannot be followed is so.
    invalid_rules: Vec<String>,
    /// Sentences about what is left undone although the route is served.
    pub notes: Vec<String>,
}

pub struct CheckedRule {
    pub matches: Vec<CheckedMatch>,
    pub action: WantedAction,
    pub options: PolicyOptions,
}

impl CheckedRoute {
    pub fn new(kind: Kind, route: &Object<Route>, pools: &mut Pools) -> Self {
        let mut checked = Self { rules: Vec::new(), unresolved: None, invalid_rules: Vec::new(), notes: Vec::new() };
        for (number, rule) in (1..).zip(&route.spec.rules) {
            let everything = [Match::default()];
            let matches = Vec::from_iter(
                if rule.matches.is_empty() { &everything[..] } else { &rule.matches }.iter().map(CheckedMatch::new),
            );
            let forwarding = checked.forwarding(rule, kind, &route.metadata.namespace, pools);
            let outcome = match matches.iter().find_map(|it| it.as_ref().err()) {
                Some(why) => Err(why.clone()),
                None => with_filters(rule, forwarding),
            };
            // What its usable matches take must not fall to a later rule, which lacks the filter that guards it.
            let (action, options) = outcome.unwrap_or_else(|why| {
                checked.invalid_rules.push(format!("{number}: {why}"));
                (failure(kind), PolicyOptions::default())
            });
            checked.rules.push(CheckedRule { matches: matches.into_iter().flatten().collect(), action, options });
            let ignored =
                [("timeouts", rule.timeouts), ("retry", rule.retry), ("sessionPersistence", rule.session_persistence)];
            let ignored = ignored.into_iter().filter(|(_, given)| given.is_some());
            checked.notes.extend(
                ignored.map(|(name, _)| format!("The '{name}' of rule {number} is not offered, and has no effect.")),
            );
        }
        checked
    }

    fn forwarding(&mut self, rule: &Rule, kind: Kind, namespace: &str, pools: &mut Pools) -> WantedAction {
        let mut weights = BTreeMap::<String, u32>::new();
        let mut invalid_weight = 0u32;
        for backend in &rule.backend_refs {
            let sum = match pools.resolve(backend, kind, namespace) {
                Ok(pool) => weights.entry(pool).or_default(),
                Err(problem) => {
                    self.unresolved.get_or_insert(problem);
                    &mut invalid_weight
                }
            };
            *sum = sum.saturating_add(backend.weight.unwrap_or(1)).min(PoolWeight::MOST);
        }
        if weights.values().all(|weight| *weight == 0) {
            return failure(kind);
        }
        weights.extend((invalid_weight > 0).then(|| (pools.for_invalid_backends(kind), invalid_weight)));
        match weights.first_key_value() {
            Some((pool, _)) if weights.len() == 1 => WantedAction::RedirectToPool { pool: pool.clone() },
            _ => WantedAction::RedirectToPools { pools: weights },
        }
    }

    /// It has rules, and none can be followed.
    pub fn why_not_accepted(&self) -> Option<Problem> {
        let is_invalid = !self.rules.is_empty() && self.invalid_rules.len() == self.rules.len();
        is_invalid.then(|| Problem::new(UNSUPPORTED_VALUE, format!("Rule {}", self.invalid_rules.join(" Rule "))))
    }

    /// For one parent, which has taken the route unless there is a `refusal`.
    pub fn conditions(&self, refusal: Option<Problem>) -> Vec<Condition> {
        let resolved = Condition::unless(RESOLVED_REFS, self.unresolved.as_ref());
        if let Some(problem) = refusal.or_else(|| self.why_not_accepted()) {
            return vec![Condition::unless(ACCEPTED, Some(&problem)), resolved];
        }
        let mut conditions = vec![Condition::new(ACCEPTED, Status::True, ACCEPTED, &self.notes.join(" ")), resolved];
        if !self.invalid_rules.is_empty() {
            // The API prescribes how this begins.
            let message = format!("Dropped Rule {}", self.invalid_rules.join(" Rule "));
            conditions.push(Condition::new("PartiallyInvalid", Status::True, UNSUPPORTED_VALUE, &message));
        }
        conditions
    }
}

fn with_filters(rule: &Rule, forwarding: WantedAction) -> Result<(WantedAction, PolicyOptions), String> {
    if rule.backend_refs.iter().any(|backend| !backend.filters.is_empty()) {
        return Err("Filters on a backend are not offered: put them on the rule.".into());
    }
    let (options, redirect) = filters::read(&rule.filters)?;
    Ok(match redirect.map_or(forwarding, |redirect| WantedAction::Redirect { redirect }) {
        action if action.pools().next().is_some() => (action, options),
        // No request goes on, so none can be changed.
        action => (action, PolicyOptions { rewrite: None, request_headers: None, ..options }),
    })
}

/// For the requests of a rule that leads nowhere.
fn failure(kind: Kind) -> WantedAction {
    match kind {
        Kind::TlsRoute => WantedAction::Reject,
        // gRPC's clients take it for UNAVAILABLE.
        Kind::GrpcRoute => respond(HttpStatus::UNAVAILABLE),
        _ => respond(HttpStatus::INTERNAL_ERROR),
    }
}

pub fn respond(status: HttpStatus) -> WantedAction {
    WantedAction::Respond { respond: FixedResponse { status, body: Default::default(), content_type: None } }
}
