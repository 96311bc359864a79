//! YAML or JSON, with the line of each value.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Location, Spanned};

use super::FileError;

/// What an alias stands for counts each time, so a small file cannot fill the memory.
const MOST_VALUES: usize = 250_000;
const MOST_MEBIBYTES: usize = 16;
const MOST_LEVELS: usize = 32;

pub enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

pub fn parse(text: &str) -> Result<Node, FileError> {
    let budget = serde_saphyr::budget! {
        max_nodes: MOST_VALUES,
        max_total_scalar_bytes: MOST_MEBIBYTES << 20,
        max_depth: MOST_LEVELS,
        // One anchor may well serve every member.
        enforce_alias_anchor_ratio: false,
        max_aliases: MOST_VALUES,
        max_merge_keys: MOST_VALUES,
    };
    // So that `no` and `007` can be names.
    let options =
        serde_saphyr::options! { budget: budget, strict_booleans: true, leading_zero_numbers_as_strings: true };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let cause = error.without_snippet().to_string();
        let cause = cause.split(" at line ").next().unwrap_or_default();
        let words = match error.budget_breach() {
            // The scanner has a limit of its own on brackets, and may come to it first.
            breach if matches!(breach, Some(BudgetBreach::Depth { .. })) || cause.contains("recursion limit") => {
                format!("a file may nest at most {MOST_LEVELS} levels deep: check its brackets")
            }
            Some(_) => format!(
                "a file may hold at most {MOST_VALUES} values and at most {MOST_MEBIBYTES} MiB of text, \
                 with what its aliases stand for: split it"
            ),
            _ if cause.contains("duplicate") => {
                "this setting is given twice: remove one, or begin a new item with '- '".into()
            }
            _ if cause.contains("unknown anchor") => "an alias has no anchor: put a wildcard in quotes, as in \"*.shop.example\"".into(),
            _ if cause.contains("multiple") => "a second document begins: put all under one 'load_balancers'".into(),
            _ => format!("this is not YAML or JSON ({cause:.200}): check quotes and brackets, and indent with spaces, here and just above"),
        };
        let line = error.location().map_or(1, |at| at.line());
        // The parser blames a tab on the value before it.
        let tabbed = (1..).zip(text.lines()).find(|(number, text)| *number >= line && text.trim_start_matches(' ').starts_with('\t'));
        FileError { line: tabbed.filter(|_| cause.contains("a tab")).map_or(line, |(number, _)| number), words }
    })
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        fn unplaced<T>(value: T) -> Spanned<T> {
            Spanned::new(value, Location::UNKNOWN, Location::UNKNOWN)
        }
        match value {
            Value::Array(items) => Self::List(items.into_iter().map(|item| unplaced(item.into())).collect()),
            Value::Object(entries) => {
                Self::Map(entries.into_iter().map(|(key, item)| (unplaced(key), item.into())).collect())
            }
            scalar => Self::Scalar(scalar),
        }
    }
}

impl From<&Node> for Value {
    fn from(node: &Node) -> Self {
        match node {
            Node::Scalar(value) => value.clone(),
            Node::List(items) => items.iter().map(|item| Self::from(&item.value)).collect(),
            Node::Map(entries) => entries.iter().map(|(key, node)| (key.value.clone(), Self::from(node))).collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value, a list or settings")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
