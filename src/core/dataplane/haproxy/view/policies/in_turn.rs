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
            if can_join(&step, &conditions) {
                step = join(step, &conditions);
            } else {
                steps.push(std::mem::replace(&mut step, conditions));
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
            lines.extend(
                step.into_iter().map(|condition| action.iter().chain(&guard).cloned().chain(condition).collect()),
            );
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
    let in_braces = tests.into_iter().map(|test| [format!("{not}{{")].into_iter().chain(test).chain(["}".into()]));
    if rule.invert { vec![in_braces.flatten().collect()] } else { in_braces.map(Iterator::collect).collect() }
}

/// Not if the conditions would multiply, or be too long.
fn can_join(first: &[Words], second: &[Words]) -> bool {
    let longest = |conditions: &[Words]| conditions.iter().map(Vec::len).max().unwrap_or_default();
    first.len().min(second.len()) == 1 && longest(first) + longest(second) <= MOST_WORDS
}

/// The conditions under which one of each holds.
fn join(first: Vec<Words>, second: &[Words]) -> Vec<Words> {
    let mut joined = Vec::new();
    for start in first {
        // The last of these is `start` itself, so the usual single condition is never copied.
        for (mut words, end) in std::iter::repeat_n(start, second.len()).zip(second) {
            words.extend_from_slice(end);
            joined.push(words);
        }
    }
    joined
}
