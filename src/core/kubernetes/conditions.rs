//! Conditions, in which an object's status says how it is doing and why.

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

choice!(Status { True = "True", False = "False", Unknown = "Unknown" });

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: Status,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub message: String,
    #[serde(default, skip_serializing_if = "crate::model::is_default")]
    pub observed_generation: i64,
    #[serde(default)]
    pub last_transition_time: String,
}

impl Condition {
    /// The API server takes 32 KiB, but an Event only 1 KiB.
    const LONGEST_MESSAGE: usize = 1_000;

    /// It has no generation or time until it is [`stamped`].
    pub fn new(kind: &str, status: Status, reason: &str, message: &str) -> Self {
        Self {
            kind: kind.into(),
            status,
            reason: reason.into(),
            message: message[..message.floor_char_boundary(Self::LONGEST_MESSAGE)].into(),
            observed_generation: 0,
            last_transition_time: String::new(),
        }
    }

    /// True with the type as its reason, or false for the problem's reason.
    pub fn unless(kind: &str, problem: Option<&Problem>) -> Self {
        match problem {
            None => Self::new(kind, Status::True, kind, ""),
            Some(problem) => Self::new(kind, Status::False, problem.reason, &problem.message),
        }
    }
}

/// Why a condition does not hold: a word for programs, and sentences for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: &'static str,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// What is recorded with each condition that is written.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub generation: i64,
    pub now: Timestamp,
}

/// A condition keeps its time for as long as it keeps its status.
pub fn stamped(mut new: Vec<Condition>, old: &[Condition], stamp: Stamp) -> Vec<Condition> {
    for condition in &mut new {
        let same = old.iter().find(|it| it.kind == condition.kind && it.status == condition.status);
        condition.last_transition_time =
            same.map_or_else(|| time_text(stamp.now), |it| it.last_transition_time.clone());
        condition.observed_generation = stamp.generation;
    }
    new
}

/// Like [`stamped`], but those of other types stay, and so does the order. Other controllers may have written them.
pub fn merged(new: Vec<Condition>, old: &[Condition], stamp: Stamp) -> Vec<Condition> {
    let mut all = old.to_vec();
    for condition in stamped(new, old, stamp) {
        match all.iter_mut().find(|it| it.kind == condition.kind) {
            Some(present) => *present = condition,
            None => all.push(condition),
        }
    }
    all
}

/// As Kubernetes writes it.
pub fn time_text(time: Timestamp) -> String {
    jiff::Timestamp::from_second(time.0 / 1_000_000).unwrap_or_default().to_string()
}
