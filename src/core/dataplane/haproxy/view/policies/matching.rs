//! Finding the first policy that a request matches.
//!
//! A policy that looks only at the host and the path is in a map, whose keys are such as `shop.example/api/`. haproxy
//! finds the longest key that a request's host, path and a final `?` begin with. Any other policy is tried in its turn.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::in_turn::Test;
use crate::dataplane::haproxy::view::Files;
use crate::model::*;
use crate::protocol::{ListenerSpec, PolicySpec};

#[derive(Debug, PartialEq, Serialize)]
pub struct Matching {
    pub reads_host: bool,
    /// Each gives the number of a policy that matches, if it finds one. The lowest counts.
    lookups: Vec<String>,
    tried_in_turn: Vec<Test>,
}

/// The part of a request's host that a key begins with. Each takes one lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum HostPart {
    Nothing,
    Whole,
    /// With the dot before them.
    LastLabels(usize),
}

impl Matching {
    pub fn new(id: ListenerId, listener: &ListenerSpec, files: &mut Files) -> Self {
        let mut numbers = BTreeMap::new();
        let mut host_parts = BTreeSet::new();
        let mut tried_in_turn = Vec::new();
        for (number, policy) in (1..).zip(&listener.policies) {
            let Some((host_part, keys)) = keys_of(policy) else {
                tried_in_turn.push(Test::new(number, policy, listener.protocol));
                continue;
            };
            host_parts.insert(host_part);
            for key in keys {
                numbers.entry(key).or_insert(number);
            }
        }
        // An earlier policy with a shorter key matches the same requests, and wins.
        let first_match = |key: &String| (1..=key.len()).filter_map(|end| numbers.get(&key[..end])).min();
        let entries = numbers.keys().filter_map(|key| Some((key.clone(), first_match(key)?.to_string())));
        let map = files.add_map(format!("{id}-policies"), entries.collect());
        let lookup = |part: HostPart| format!("{},concat(,txn.path,?),map_beg_int({map})", part.fetch());
        let mut rules = listener.policies.iter().flat_map(|policy| &policy.conditions);
        Self {
            reads_host: rules.any(|rule| rule.subject == Subject::HostName),
            lookups: host_parts.into_iter().map(lookup).collect(),
            tried_in_turn,
        }
    }
}

impl HostPart {
    /// Without the encoding, a client could end the host with a path of its choice.
    fn fetch(self) -> String {
        match self {
            Self::Nothing => "str()".into(),
            Self::Whole => "var(txn.host),url_enc".into(),
            Self::LastLabels(count) => format!(r#"var(txn.host),regsub("^.*(?=(?:[.][^.]*){{{count}}}$)",""),url_enc"#),
        }
    }
}

/// `None` for a policy that the map cannot hold. Keys are ASCII.
fn keys_of(policy: &PolicySpec) -> Option<(HostPart, Vec<String>)> {
    let mut host = None;
    let mut paths = None;
    for rule in policy.conditions.iter().filter(|rule| !rule.matches_everything()) {
        match rule.subject {
            Subject::HostName if host.is_none() && !rule.invert => host = Some(host_key(rule)?),
            Subject::Path if paths.is_none() && !rule.invert => paths = Some(path_keys(rule)?),
            _ => return None,
        }
    }
    let (part, host) = host.unwrap_or((HostPart::Nothing, String::new()));
    let paths = paths.unwrap_or_else(|| whole_segments(""));
    Some((part, paths.iter().map(|path| format!("{host}{path}")).collect()))
}

fn host_key(rule: &Condition) -> Option<(HostPart, String)> {
    let name = rule.pattern().parse::<HostName>().ok()?.to_ascii_lowercase();
    match (rule.comparison, name.starts_with('.')) {
        (Comparison::EqualTo, false) => Some((HostPart::Whole, name)),
        (Comparison::EndsWith, true) => Some((HostPart::LastLabels(name.matches('.').count()), name)),
        _ => None,
    }
}

fn path_keys(rule: &Condition) -> Option<Vec<String>> {
    let path = rule.pattern().parse::<UrlPath>().ok().filter(|path| !path.contains('?'))?;
    match rule.comparison {
        Comparison::EqualTo => Some(vec![format!("{path}?")]),
        Comparison::StartsWith => Some(vec![path.to_string()]),
        _ => rule.path_prefix().map(whole_segments),
    }
}

fn whole_segments(prefix: &str) -> Vec<String> {
    vec![format!("{prefix}?"), format!("{prefix}/")]
}
