//! Reading values from JSON, with messages that name the field and the rule.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Map, Value};

use super::Refusal;
use crate::time::Timestamp;

/// A value that can be read from a request. The error is the rule that was broken.
pub trait FromField: Sized {
    const MOST_IN_A_LIST: usize = 1_000;

    fn from_field(value: Value) -> Result<Self, String>;
}

/// The fields of a JSON object that have not been read yet. A dialect edits a request in this form, before it is parsed.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    /// Where these fields sit in the request, such as `listeners[1].`.
    path: String,
    values: Map<String, Value>,
}

impl From<Map<String, Value>> for Fields {
    fn from(values: Map<String, Value>) -> Self {
        Self { path: String::new(), values }
    }
}

impl From<Fields> for Value {
    fn from(fields: Fields) -> Self {
        Self::Object(fields.values)
    }
}

impl Fields {
    pub fn invalid(&self, name: &str, rule: impl Into<String>) -> Refusal {
        Refusal::invalid(format!("{}{name}", self.path), rule)
    }

    pub fn values(&self) -> &Map<String, Value> {
        &self.values
    }

    /// Whether the field is present and not null.
    pub fn has(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(|value| !value.is_null())
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub fn insert(&mut self, name: &str, value: impl Into<Value>) {
        self.values.insert(name.into(), value.into());
    }

    /// Reads a field without taking it.
    pub fn peek<T: FromField>(&self, name: &str) -> Result<Option<T>, Refusal> {
        self.read(name, self.values.get(name).cloned())
    }

    pub fn optional<T: FromField>(&mut self, name: &str) -> Result<Option<T>, Refusal> {
        let value = self.values.remove(name);
        self.read(name, value)
    }

    pub fn required<T: FromField>(&mut self, name: &str) -> Result<T, Refusal> {
        self.optional(name)?.ok_or_else(|| self.invalid(name, "is required"))
    }

    pub fn nested_list(&mut self, name: &str) -> Result<Vec<Self>, Refusal> {
        let mut list: Vec<Self> = self.optional(name)?.unwrap_or_default();
        for (index, fields) in list.iter_mut().enumerate() {
            fields.path = format!("{}{name}[{index}].", self.path);
        }
        Ok(list)
    }

    /// Gives a field the name that the core knows it by.
    pub fn rename(&mut self, from: &str, to: &str) {
        if let Some(value) = self.values.remove(from) {
            self.insert(to, value);
        }
    }

    /// Takes out the named fields, and leaves the rest.
    fn split_off(&mut self, names: &[&str]) -> Self {
        Self {
            path: self.path.clone(),
            values: names.iter().filter_map(|name| self.values.remove_entry(*name)).collect(),
        }
    }

    /// Refuses any field but the named ones.
    pub fn only(mut self, names: &[&str]) -> Result<Self, Refusal> {
        let known = self.split_off(names);
        self.finish().map(|()| known)
    }

    /// For a value that asks for the default.
    pub fn null_if(&mut self, name: &str, default: Value) {
        self.values.get_mut(name).filter(|value| **value == default).map(Value::take);
    }

    /// Refuses whatever was not read.
    pub fn finish(&self) -> Result<(), Refusal> {
        match self.values.keys().next() {
            None => Ok(()),
            Some(name) => Err(Refusal::unknown_field(&format!("{}{name:.64}", self.path))),
        }
    }

    fn read<T: FromField>(&self, name: &str, value: Option<Value>) -> Result<Option<T>, Refusal> {
        let value = value.filter(|value| !value.is_null());
        value.map(T::from_field).transpose().map_err(|rule| self.invalid(name, rule))
    }
}

/// Reads an object as one value, such as a route.
pub fn object<T>(value: Value, read: impl FnOnce(&mut Fields) -> Result<T, Refusal>) -> Result<T, String> {
    let mut fields = Fields::from_field(value)?;
    let result = read(&mut fields).and_then(|value| fields.finish().map(|()| value));
    result.map_err(|refusal| match refusal {
        Refusal::Invalid { field, rule } => format!("has a '{field}' that {rule}"),
        other => other.to_string(),
    })
}

/// Clients send `"80"` and `80.0` as readily as `80`.
pub fn whole_number(value: &Value) -> Option<i64> {
    match value {
        Value::Number(number) => number.as_i64().or_else(|| number.as_f64()?.to_string().parse().ok()),
        Value::String(text) => text.trim().parse().ok(),
        _ => None,
    }
}

impl FromField for Fields {
    const MOST_IN_A_LIST: usize = 10_000;

    fn from_field(value: Value) -> Result<Self, String> {
        match value {
            Value::Object(values) => Ok(values.into()),
            _ => Err("must be an object".into()),
        }
    }
}

impl FromField for String {
    fn from_field(value: Value) -> Result<Self, String> {
        if let Value::String(text) = value { Ok(text) } else { Err("must be a string".into()) }
    }
}

impl FromField for bool {
    fn from_field(value: Value) -> Result<Self, String> {
        let text = match value {
            Value::String(text) => text.to_ascii_lowercase(),
            other => other.to_string(),
        };
        match text.as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err("must be true or false".into()),
        }
    }
}

pub const NOT_AN_ADDRESS: &str = "must be an IPv4 or IPv6 address";

impl FromField for IpAddr {
    fn from_field(value: Value) -> Result<Self, String> {
        let address = value.as_str().and_then(|text| text.parse::<Self>().ok());
        address.map(|address| address.to_canonical()).ok_or_else(|| NOT_AN_ADDRESS.into())
    }
}

impl FromField for IpNet {
    const MOST_IN_A_LIST: usize = 10_000;

    fn from_field(value: Value) -> Result<Self, String> {
        let range = value.as_str().and_then(|text| text.parse::<Self>().ok());
        range.map(|range| range.trunc()).ok_or_else(|| "must be a CIDR such as 192.0.2.0/24".into())
    }
}

impl<T: FromField> FromField for Vec<T> {
    fn from_field(value: Value) -> Result<Self, String> {
        let Value::Array(items) = value else { return Err("must be a list".into()) };
        read_list(items.into_iter(), T::MOST_IN_A_LIST, |_, item| T::from_field(item))
    }
}

impl<K: FromField + Ord, T: FromField> FromField for BTreeMap<K, T> {
    fn from_field(value: Value) -> Result<Self, String> {
        let Value::Object(entries) = value else { return Err("must be an object".into()) };
        if entries.len() > T::MOST_IN_A_LIST {
            return Err(format!("must have at most {} keys", T::MOST_IN_A_LIST));
        }
        let read = |(name, value): (String, Value)| {
            let key = K::from_field(name.as_str().into());
            let key = key.map_err(|rule| format!("has a key, '{name:.64}', that {rule}"))?;
            Ok((key, T::from_field(value).map_err(|rule| format!("has a '{name:.64}' that {rule}"))?))
        };
        entries.into_iter().map(read).collect()
    }
}

/// Reads each item, given its index. The error is the rule that the list breaks.
pub fn read_list<Item, T>(
    items: impl ExactSizeIterator<Item = Item>,
    most: usize,
    read: impl Fn(usize, Item) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    if items.len() > most {
        return Err(format!("must list at most {most}"));
    }
    let mut list = Vec::with_capacity(items.len());
    for (index, item) in items.enumerate() {
        list.push(read(index, item).map_err(|rule| format!("has an item, at {index}, that {rule}"))?);
    }
    Ok(list)
}

impl FromField for Timestamp {
    /// Octavia writes UTC with no suffix.
    fn from_field(value: Value) -> Result<Self, String> {
        let parse = |text: &str| text.parse::<jiff::Timestamp>().or_else(|_| format!("{text}Z").parse()).ok();
        let time = value.as_str().and_then(parse).ok_or("must be a time such as 2020-01-31T12:00:00")?;
        Ok(Self(time.as_microsecond()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_whole_number_may_be_text_or_have_a_point_but_no_fraction() {
        let read =
            [json!(80), json!(" 80"), json!(80.0), json!(80.5), json!(1e30), json!(true)].map(|it| whole_number(&it));
        assert_eq!(read, [Some(80), Some(80), Some(80), None, None, None]);
    }
}
