//! Putting into words who changed what, and what became of it. No rule has to remember to.

use serde_json::{Value, json};

use super::labels::Labelled;
use super::{Plugin, Snapshot};
use crate::model::*;
use crate::protocol::{Grown, Health, Observation};
use crate::state::{Records, Stored};

/// More than this many of a kind are only counted.
const MOST_NAMED: usize = 3;
const MOST_DESCRIBED: usize = 16;
/// These change with every write, or are not a tenant's to set.
const UNSPOKEN: [&str; 14] = [
    "life",
    "updated_at",
    "keyring",
    "generation",
    "overdue",
    "placements",
    "digest",
    "monitor_address_text",
    "deleted",
    "attempts",
    "thumbprint",
    "lookup",
    "resume_weight",
    "next_topology",
];

impl Plugin {
    /// For a command whose records are about to be kept.
    pub(super) fn note_change(
        &self,
        records: &mut Records,
        touched: &[LoadBalancerId],
        caller: &Caller,
        author: Option<&Name>,
    ) {
        for id in touched {
            // Describing each would look through all the edits, for each.
            let words = if touched.len() > MOST_DESCRIBED {
                "Changed something that it shares with others.".into()
            } else {
                describe(records, *id)
            };
            // The owner of a shared network is nobody to those who use it.
            let is_own =
                records.get(*id).is_some_and(|it| caller.needs_in(&it.common.project_id, Access::Read).is_ok());
            records.note(self.history_entry(*id, HistoryKind::Change, words, author.filter(|_| is_own).cloned()));
        }
    }

    pub(super) fn note_outcome(&mut self, id: LoadBalancerId, words: String) {
        self.state.records.note(self.history_entry(id, HistoryKind::Outcome, words, None));
    }

    /// It is saved with the counters, so that showing a member's health never waits for the store.
    pub(super) fn note_health(&mut self, id: LoadBalancerId, before: &Observation, after: &Observation) {
        let mut phrases =
            Vec::from_iter((after.proxy_down && !before.proxy_down).then(|| "its proxy stopped".to_owned()));
        for (health, verb) in [(Health::Down, "went down"), (Health::Up, "came back")] {
            let was = |member| before.measurement.checks.get(member).map_or(Health::Up, |check| check.health);
            let changed = after
                .measurement
                .checks
                .iter()
                .filter(|(member, check)| check.health == health && was(member) != health);
            let phrase = |(member, check): (&MemberId, &crate::protocol::CheckResult)| {
                Some(format!(
                    "the {} {verb} ({})",
                    self.state.records.get(*member)?.label(),
                    check.words.trim_end_matches('.')
                ))
            };
            phrases.extend(few(changed.filter_map(phrase).collect(), |count| format!("{count} members {verb}")));
        }
        if let Some((before, after)) = before.grown.zip(after.grown) {
            phrases.extend(resizing(before, after));
        }
        if !phrases.is_empty() {
            self.unsaved.history.push_back(self.history_entry(id, HistoryKind::Health, sentence(&phrases), None));
            // They pile up while the store is down.
            self.unsaved.history = self.unsaved.history.skip(self.unsaved.history.len().saturating_sub(10_000));
            self.save_soon();
        }
    }

    fn history_entry(
        &self,
        load_balancer: LoadBalancerId,
        kind: HistoryKind,
        words: String,
        author: Option<Name>,
    ) -> HistoryEntry {
        HistoryEntry { load_balancer, kind, number: 0, at: self.now.wall, author, generation: Generation::NONE, words }
    }
}

impl Records {
    pub(super) fn note(&mut self, history_entry: HistoryEntry) {
        let Some(generation) = self.get(history_entry.load_balancer).map(|it| it.generation) else { return };
        let earlier = self
            .under::<HistoryEntry, _>(history_entry.load_balancer)
            .filter(|earlier| earlier.kind == history_entry.kind);
        self.put(HistoryEntry {
            number: earlier.map(|earlier| earlier.number + 1).max().unwrap_or_default(),
            generation,
            ..history_entry
        });
    }
}

impl Snapshot {
    /// Newest first.
    pub fn history(&self, id: LoadBalancerId) -> Vec<&HistoryEntry> {
        let mut all: Vec<&HistoryEntry> = self.records.under(id).collect();
        all.sort_by_key(|history_entry| {
            std::cmp::Reverse((history_entry.at, history_entry.kind, history_entry.number))
        });
        all
    }
}

fn resizing(before: Grown, after: Grown) -> impl Iterator<Item = String> {
    let threads = match after.threads {
        _ if after.threads == before.threads => None,
        Some(count) if after.threads > before.threads => {
            Some(format!("its proxy was busy, and now has {count} threads"))
        }
        Some(count) => Some(format!("its proxy is back to {count} threads")),
        None => Some("its proxy is back to one thread".into()),
    };
    let connections = match after.connections {
        _ if after.connections == before.connections => None,
        Some(limit) => Some(format!("its proxy has many clients, and now takes {limit} connections")),
        None => Some("its proxy is back to its usual limit of connections".into()),
    };
    threads.into_iter().chain(connections)
}

fn describe(records: &Records, id: LoadBalancerId) -> String {
    fn of_children<R: Stored + Child + Labelled>(records: &Records, id: LoadBalancerId) -> Vec<String> {
        edits_of::<R>(records, |child| child.life().load_balancer == id, |child| child.life().deleted)
    }
    let is_its_monitor =
        |monitor: &Monitor| records.under::<PoolMonitor, _>(monitor.id).any(|it| it.life.load_balancer == id);
    let phrases = [
        edits_of::<LoadBalancer>(records, |it| it.id == id, |it| it.deleted),
        of_children::<Listener>(records, id),
        of_children::<Pool>(records, id),
        of_children::<Member>(records, id),
        of_children::<PoolMonitor>(records, id),
        edits_of::<Monitor>(records, is_its_monitor, |_| false)
            .into_iter()
            .filter(|phrase| phrase.starts_with("changed"))
            .collect(),
        of_children::<Policy>(records, id),
        of_children::<Rule>(records, id),
    ];
    match phrases.concat() {
        phrases if !phrases.is_empty() => sentence(&phrases),
        _ if let Some(topology) = records.get(id).and_then(|it| it.next_topology) => {
            format!("Asked for the topology {topology}.")
        }
        _ if records.get(id).is_some_and(LoadBalancer::is_moving) => "Asked for a failover.".into(),
        _ => "Had it applied again, with no change to its own settings.".into(),
    }
}

fn edits_of<R: Stored + Labelled>(
    records: &Records,
    is_own: impl Fn(&R) -> bool,
    is_deleted: fn(&R) -> bool,
) -> Vec<String> {
    let mut added = Vec::new();
    let mut changed = Vec::new();
    let mut deleted = Vec::new();
    for (before, after) in
        records.edits::<R>().filter_map(|edit| Some((edit.before, edit.after.filter(|it| is_own(it))?)))
    {
        match before {
            None => added.push(format!("added the {}", after.label())),
            Some(before) if is_deleted(after) && !is_deleted(before) => {
                deleted.push(format!("deleted the {}", after.label()))
            }
            Some(before) => {
                let mut fields = Vec::new();
                differences("", &json!(before), &json!(after), &mut fields);
                changed.extend(
                    (!fields.is_empty()).then(|| format!("changed the {}: {}", after.label(), fields.join(", "))),
                );
            }
        }
    }
    let groups = [("added", added), ("changed", changed), ("deleted", deleted)];
    groups
        .into_iter()
        .flat_map(|(verb, phrases)| few(phrases, |count| format!("{verb} {count} {}", R::PLURAL)))
        .collect()
}

/// Only numbers, flags and short words are quoted.
fn differences(name: &str, before: &Value, after: &Value, into: &mut Vec<String>) {
    match (before, after) {
        _ if before == after || UNSPOKEN.contains(&name) => {}
        // A reference to a secret says nothing to people. Its field says what the secret is.
        (Value::Object(_), Value::Object(new)) if new.contains_key("url") && new.contains_key("digest") => {
            into.push(format!("a new {name}"))
        }
        (Value::Object(old), Value::Object(new)) => {
            for name in old.keys().chain(new.keys()).collect::<std::collections::BTreeSet<_>>() {
                differences(name, &before[name], &after[name], into);
            }
        }
        _ => into.push(match [before, after].map(Value::to_string) {
            [old, new] if old.len().max(new.len()) <= 40 => format!("{name} from {old} to {new}"),
            _ => name.into(),
        }),
    }
}

fn few(phrases: Vec<String>, counted: impl Fn(usize) -> String) -> Vec<String> {
    if phrases.len() > MOST_NAMED { vec![counted(phrases.len())] } else { phrases }
}

fn sentence(phrases: &[String]) -> String {
    let text = phrases.join("; ");
    let mut letters = text.chars().take(1_000);
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}
