//! Reading a request's fields: one set of rules for every resource and dialect.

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

/// The fields of a request that have not been read yet.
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
        Refusal::Invalid { field: self.path_of(name), rule: rule.into() }
    }

    pub fn path_of(&self, name: &str) -> String {
        format!("{}{name}", self.path)
    }

    /// Whether the field is present and not null.
    pub fn has(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(|value| !value.is_null())
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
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

    /// Keeps the value when the field is absent, and resets it when the field is null.
    pub fn edit<T: FromField + Default>(&mut self, name: &str, value: &mut T) -> Result<(), Refusal> {
        self.edit_or(name, value, T::default())
    }

    pub fn edit_or<T: FromField>(&mut self, name: &str, value: &mut T, default: T) -> Result<(), Refusal> {
        if self.mentions(name) {
            *value = self.optional(name)?.unwrap_or(default);
        }
        Ok(())
    }

    /// Like [`Self::edit`], for a value that has no default.
    pub fn edit_required<T: FromField>(&mut self, name: &str, value: &mut T) -> Result<(), Refusal> {
        if self.mentions(name) {
            *value = self.required(name)?;
        }
        Ok(())
    }

    pub fn nested(&mut self, name: &str) -> Result<Option<Self>, Refusal> {
        let fields: Option<Self> = self.optional(name)?;
        Ok(fields.map(|fields| Self { path: format!("{}{name}.", self.path), ..fields }))
    }

    /// Lets `change` work on each object of a list, which stays in the request.
    pub fn each_nested(
        &mut self,
        name: &str,
        change: impl FnMut(&mut Self) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut list = self.nested_list(name)?;
        list.iter_mut().try_for_each(change)?;
        self.insert(name, list);
        Ok(())
    }

    pub fn nested_list(&mut self, name: &str) -> Result<Vec<Self>, Refusal> {
        let mut list: Vec<Self> = self.optional(name)?.unwrap_or_default();
        for (index, fields) in list.iter_mut().enumerate() {
            fields.path = format!("{}{name}[{index}].", self.path);
        }
        Ok(list)
    }

    /// Takes out a nested object that holds more than a name, and leaves its name, or else its path, in its place.
    pub fn hoist_definition(&mut self, name: &str) -> Result<Option<Self>, Refusal> {
        let Some(nested) = self.nested(name)? else { return Ok(None) };
        self.insert(
            name,
            serde_json::json!({ "name": nested.values.get("name").unwrap_or(&nested.path.as_str().into()) }),
        );
        Ok(nested.values.keys().any(|key| key != "name").then_some(nested))
    }

    /// Gives a field the name that the core knows it by.
    pub fn rename(&mut self, from: &str, to: &str) {
        self.values.remove(from).into_iter().for_each(|value| self.insert(to, value));
    }

    /// Takes out the named fields, and leaves the rest.
    pub fn split_off(&mut self, names: &[&str]) -> Self {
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

    /// Clients that have nothing to say send an empty string as readily as null.
    pub fn blank_as_null(&mut self, name: &str) {
        self.null_if(name, "".into());
    }

    /// Refuses a field that asks for something that lbaasd does not do.
    pub fn unsupported(&mut self, name: &str, reason: &'static str) -> Result<(), Refusal> {
        if self.asks_for(name) {
            Err(Refusal::Unsupported { field: format!("{}{name}", self.path), reason })
        } else {
            Ok(())
        }
    }

    /// Refuses fields that have no meaning for this resource.
    pub fn out_of_place(&mut self, names: &[&str], rule: &str) -> Result<(), Refusal> {
        names.iter().try_for_each(|name| if self.asks_for(name) { Err(self.invalid(name, rule)) } else { Ok(()) })
    }

    /// Takes a field. Clients send empty values all the time, and those ask for nothing.
    fn asks_for(&mut self, name: &str) -> bool {
        match self.values.remove(name) {
            None | Some(Value::Null | Value::Bool(false)) => false,
            Some(Value::String(text)) => !text.is_empty(),
            Some(Value::Array(items)) => !items.is_empty(),
            Some(_) => true,
        }
    }

    /// Refuses whatever was not read.
    pub fn finish(&self) -> Result<(), Refusal> {
        match self.values.keys().next() {
            None => Ok(()),
            Some(name) => {
                let name: String = name.chars().take(64).collect();
                Err(self.invalid(&name, "is unknown, or cannot be set in this request"))
            }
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

/// Clients send `"80"` as readily as `80`.
pub fn whole_number(value: &Value) -> Option<i64> {
    match value {
        Value::Number(number) => number.as_i64(),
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

impl FromField for IpAddr {
    fn from_field(value: Value) -> Result<Self, String> {
        let address = value.as_str().and_then(|text| text.parse::<Self>().ok());
        address.map(|address| address.to_canonical()).ok_or_else(|| "must be an IPv4 or IPv6 address".into())
    }
}

impl FromField for IpNet {
    const MOST_IN_A_LIST: usize = 10_000;

    fn from_field(value: Value) -> Result<Self, String> {
        let range = value.as_str().and_then(|text| text.parse::<Self>().ok());
        range.map(|range| range.trunc()).ok_or_else(|| "must be a CIDR such as 192.0.2.0/24".into())
    }
}

impl<T: FromField> FromField for Option<T> {
    fn from_field(value: Value) -> Result<Self, String> {
        T::from_field(value).map(Some)
    }
}

impl<T: FromField> FromField for Vec<T> {
    fn from_field(value: Value) -> Result<Self, String> {
        let Value::Array(items) = value else { return Err("must be a list".into()) };
        if items.len() > T::MOST_IN_A_LIST {
            return Err(format!("must list at most {}", T::MOST_IN_A_LIST));
        }
        let read = |(index, item)| T::from_field(item).map_err(|rule| format!("has an item, at {index}, that {rule}"));
        items.into_iter().enumerate().map(read).collect()
    }
}

impl FromField for Timestamp {
    /// Octavia writes UTC with no suffix.
    fn from_field(value: Value) -> Result<Self, String> {
        let parse = |text: &str| text.parse::<jiff::Timestamp>().or_else(|_| format!("{text}Z").parse()).ok();
        let time = value.as_str().and_then(parse).ok_or("must be a time such as 2020-01-31T12:00:00")?;
        Ok(Self(time.as_microsecond()))
    }
}
