//! What the policy that has matched does. A map has that under the policy's number, as in `7:backend`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::PathReplacement;
use crate::dataplane::haproxy::view::headers::{self, HeaderEdit, Message};
use crate::dataplane::haproxy::view::{Files, words};
use crate::model::*;
use crate::protocol::PolicySpec;

const BACKEND: &str = "backend";
/// These two are for a policy with several pools. Both have a `/` between their items, and each weight includes those
/// before it. One entry holds all the weights, so that a running haproxy takes new ones in one step.
const BACKENDS: &str = "backends";
const WEIGHTS: &str = "weights";
const RATE_LIMIT: &str = "rate_limit";

pub fn is_weights_entry(key: &str) -> bool {
    key.split_once(':').is_some_and(|(number, name)| number.parse::<usize>().is_ok() && name == WEIGHTS)
}

/// The strings are lookups in the map, which find nothing for a policy that has no such entry.
#[derive(Debug, PartialEq, Serialize)]
pub struct Actions {
    pub rate_limit: Option<String>,
    edits: Vec<EditRule>,
    split: Option<Split>,
    backend: String,
}

#[derive(Debug, PartialEq, Serialize)]
struct EditRule {
    words: Vec<String>,
    lookup: String,
}

#[derive(Debug, PartialEq, Serialize)]
struct Split {
    backends: String,
    weights: String,
    /// From 1 to the most pools that a policy has.
    places: Vec<usize>,
}

/// Policies that make the same edit share one rule, each with a value of its own.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Edit {
    Host,
    Path { pattern: String },
    Header(HeaderEdit),
}

impl Actions {
    /// `backends` has, for each policy, the backend of each of its pools or of its own answer.
    pub fn new(id: ListenerId, policies: &[PolicySpec], backends: Vec<Vec<String>>, files: &mut Files) -> Self {
        let mut entries = BTreeMap::new();
        let mut edit_names = BTreeMap::new();
        for ((number, policy), backends) in (1..).zip(policies).zip(backends) {
            let mut add = |name: &str, value: String| entries.insert(format!("{number}:{name}"), value);
            if let Some(pools) = policy.verdict.weighted_pools() {
                add(BACKENDS, backends.join("/"));
                add(WEIGHTS, running_sums(pools));
            } else {
                add(BACKEND, backends.concat());
            }
            if let Some(limit) = policy.options.rate_limit {
                add(RATE_LIMIT, limit.to_string());
            }
            for (edit, value) in edits_of(policy) {
                let next = edit_names.len() + 1;
                let name: &String = edit_names.entry(edit).or_insert_with(|| format!("edit{next}"));
                add(name, value.into());
            }
        }
        let map = files.add_map(format!("{id}-actions"), entries);
        let lookup = |name: &str| format!("var(txn.policy),concat(:{name}),map_str({map})");
        let most_pools = policies.iter().filter_map(|policy| policy.verdict.weighted_pools()).map(Vec::len).max();
        Self {
            rate_limit: policies.iter().any(|policy| policy.options.rate_limit.is_some()).then(|| lookup(RATE_LIMIT)),
            edits: edit_names.iter().map(|(edit, name)| edit.rule(lookup(name))).collect(),
            split: most_pools.map(|most| Split {
                backends: lookup(BACKENDS),
                weights: lookup(WEIGHTS),
                places: (1..=most).collect(),
            }),
            backend: lookup(BACKEND),
        }
    }
}

fn running_sums(pools: &[WeightedPool]) -> String {
    let mut sum = 0;
    let sums = pools.iter().map(|pool| {
        sum += u64::from(u32::from(pool.weight));
        sum.to_string()
    });
    sums.collect::<Vec<_>>().join("/")
}

fn edits_of(policy: &PolicySpec) -> Vec<(Edit, &str)> {
    let PolicyOptions { rewrite, request_headers, response_headers, rate_limit: _ } = &policy.options;
    let mut edits = Vec::new();
    if let Some(rewrite) = rewrite {
        edits.extend(rewrite.host.as_deref().map(|host| (Edit::Host, host)));
        let path = PathReplacement::new(rewrite, policy.matched_prefix());
        edits.extend(path.map(|PathReplacement { pattern, start }| (Edit::Path { pattern }, start)));
    }
    for (message, headers) in [(Message::Request, request_headers), (Message::Response, response_headers)] {
        // An entry of a map must have a value, also where the edit takes none.
        let own = headers::edits(message, headers.as_ref());
        edits.extend(own.map(|(edit, value)| (Edit::Header(edit), value.unwrap_or("remove"))));
    }
    edits
}

impl Edit {
    fn rule(&self, lookup: String) -> EditRule {
        let value = format!("%[{lookup}]");
        let words = match self {
            Self::Host => words(["http-request", "set-header", "Host", &value]),
            Self::Path { pattern } => words(["http-request", "replace-path", pattern, &format!(r"{value}\1")]),
            Self::Header(edit) => edit.words(&value),
        };
        EditRule { words, lookup }
    }
}
