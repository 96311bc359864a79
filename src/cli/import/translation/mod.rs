//! Translating what another cloud's API shows into requests for ours.

mod addresses;
mod compare;
mod prerequisites;
mod shapes;
#[cfg(test)]
mod tests;
mod tree;

pub use addresses::ReservedAddresses;
pub use compare::differences;
pub use prerequisites::Prerequisite;
use serde_json::Value;
pub use tree::{Parts, Translation};

use crate::cli::json::{items, items_mut, text};

/// Its name and id, fit for a terminal.
pub fn label(view: &Value) -> String {
    let name = text(&view["name"]);
    let id = text(&view["id"]);
    let label = if name.is_empty() || id.is_empty() { format!("{name}{id}") } else { format!("{name} ({id})") };
    label.replace(char::is_control, " ")
}

/// APIs have many ways to say that nothing is set.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.values().all(is_blank),
        _ => false,
    }
}

/// Those of the named fields that the view has. Old APIs call a project a tenant.
fn pick(view: &Value, names: &[&str]) -> Value {
    let get = |name: &str| view.get(name).or_else(|| view.get("tenant_id").filter(|_| name == "project_id"));
    Value::Object(names.iter().filter_map(|name| Some((name.to_string(), get(name)?.clone()))).collect())
}
