//! Members that are given by a name. A file has them among its `members`, and the API in a pool's `member_names`.

use std::net::IpAddr;

use lbaasd_core::model::{FromField, MemberName};
use serde_json::{Value, json};

use super::document::Node;
use super::read::spelling;
use super::values::{flag, listed, sorted};
use super::{FileError, Part};

/// The API's form of a member, if it is one with a name in place of an address.
pub fn by_name(node: &Node) -> Option<Value> {
    // What ends in a digit, or has a colon, was meant as an address.
    let is_a_name = |text: &str| {
        text.parse::<IpAddr>().is_err()
            && !text.contains([':', '/', '['])
            && text.trim_end_matches('.').rsplit('.').next().is_some_and(|last| last.starts_with(char::is_alphabetic))
    };
    match Value::from(node) {
        Value::String(text) => {
            let (name, port) = text.trim().rsplit_once(':').filter(|(name, _)| is_a_name(name))?;
            Some(json!({ "address": name, "port": port }))
        }
        Value::Object(settings) => {
            let read = |(key, value): (String, Value)| match spelling(&key).as_str() {
                "backup" => ("backup".into(), flag(value.clone()).unwrap_or(value)),
                "protocol_port" => ("port".into(), value),
                key => (key.to_owned(), value),
            };
            let settings: Value = settings.into_iter().map(read).collect();
            (!settings["srv"].is_null() || settings["address"].as_str().is_some_and(is_a_name)).then_some(settings)
        }
        _ => None,
    }
}

impl Part {
    pub(super) fn add_member_name(&mut self, settings: Value, line: u64) -> Result<(), FileError> {
        let takes = "It takes 'address', 'port', 'weight' and 'backup', or only 'srv'";
        let name = MemberName::from_field(settings);
        let name = name.map_err(|rule| FileError { line, words: format!("this member by name {rule}. {takes}") })?;
        let mut names = self.values.remove("member_names").map(listed).unwrap_or_default();
        names.push(json!(name));
        self.values.insert("member_names", sorted(names.into()));
        self.lines.entry("member_names").or_insert(line);
        Ok(())
    }

    /// As items of `members`.
    pub(super) fn member_names(&self) -> impl Iterator<Item = Value> {
        self.get("member_names").as_array().into_iter().flatten().map(|name| match name["address"].as_str() {
            Some(address) if name.as_object().is_some_and(|it| it.len() == 2) => {
                format!("{address}:{}", name["port"]).into()
            }
            _ => name.clone(),
        })
    }
}
