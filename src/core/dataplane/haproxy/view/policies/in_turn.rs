//! The lines that try a policy which no map can hold.
//!
//! haproxy compares each ACL's name with all those before it, which takes seconds for 10,000. So rules are written in
//! place, in braces. A line has room for only a few, so a long policy takes several steps, which `txn.step` counts.

use serde::Serialize;

use super::rules;
use crate::dataplane::haproxy::view::words;
use crate::model::*;
use crate::protocol::PolicySpec;

/// haproxy takes 64 words on a line. The rest are for the action, and for the condition that comes before the rules.
const MOST_WORDS: usize = 48;
/// More than a policy may have rules, so that no two policies' steps share a number.
const STEPS_OF_A_POLICY: usize = 1_000;

type Words = Vec<String>;

#[derive(Debug, PartialEq, Serialize)]
pub struct Test {
    /// For the few rules that cannot be written in place. Lines with one name are alternatives.
    acls: Vec<Words>,
    /// Each follows the directive.
    lines: Vec<Words>,
}

impl Test {
    pub fn new(number: usize, policy: &PolicySpec, protocol: ListenerProtocol) -> Self {
        let mut acls = Vec::new();
        // A step is passed when any of its conditions holds.
        let mut steps: Vec<Vec<Words>> = Vec::new();
        let mut step = vec![Words::new()];
        for (index, rule) in (1..).zip(&policy.conditions) {
            let conditions = conditions_of(rule, protocol, || format!("policy{number}_rule{index}"), &mut acls);
            match both(&step, &conditions) {
                Some(joined) => step = joined,
                None => steps.push(std::mem::replace(&mut step, conditions)),
            }
        }
        steps.push(step);

        let mut lines = Vec::new();
        let last = steps.len();
        let mut guard = words(["!{", "var(txn.policy)", "-m", "int", "lt", &number.to_string(), "}"]);
        for (place, step) in (1..).zip(steps) {
            let (variable, value) =
                if place == last { ("policy", number) } else { ("step", number * STEPS_OF_A_POLICY + place) };
            let action = words([&format!("set-var(txn.{variable})"), &format!("int({value})"), "if"]);
            lines.extend(step.into_iter().map(|condition| [action.clone(), guard.clone(), condition].concat()));
            guard = words(["{", "var(txn.step)", "-m", "int", &value.to_string(), "}"]);
        }
        Self { acls, lines }
    }
}

/// The rule matches when any of them holds.
fn conditions_of(
    rule: &Condition,
    protocol: ListenerProtocol,
    name: impl Fn() -> String,
    acls: &mut Vec<Words>,
) -> Vec<Words> {
    let tests = rules::tests(rule, protocol);
    let not = if rule.invert { "!" } else { "" };
    // A value that is a brace would end the test, however it is quoted.
    if tests.iter().flatten().any(|word| word == "}") {
        acls.extend(tests.into_iter().map(|test| [vec![name()], test].concat()));
        return vec![vec![format!("{not}{}", name())]];
    }
    let in_braces = tests.into_iter().map(|test| [vec![format!("{not}{{")], test, words(["}"])].concat());
    if rule.invert { vec![in_braces.flatten().collect()] } else { in_braces.collect() }
}

/// The conditions under which one of each holds. `None` if they would be too long, or multiply.
fn both(first: &[Words], second: &[Words]) -> Option<Vec<Words>> {
    let joined: Vec<Words> = first.iter().flat_map(|a| second.iter().map(|b| [&a[..], b].concat())).collect();
    (first.len().min(second.len()) == 1 && joined.iter().all(|words| words.len() <= MOST_WORDS)).then_some(joined)
}
