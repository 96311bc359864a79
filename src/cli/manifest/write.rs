//! Parts as a file has them, with the settings in a readable order and the defaults left out.

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use super::routes::{self, Route};
use super::settings::Kind;
use super::{Manifest, Part};
use crate::io::escape::steers_terminal;

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.kind == Kind::Member && self.values.keys().eq(&["address", "port"]) {
            return serializer.serialize_str(&self.socket());
        }
        let mut map = serializer.serialize_map(None)?;
        self.write_into(&mut map)?;
        map.end()
    }
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Member<'a> {
    Given(&'a Part),
    Named(&'a Value),
}

impl Serialize for Route {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if !self.matches.is_empty() {
            map.serialize_entry("match", &Quoted(&self.matches.clone().into()))?;
        }
        self.rest.write_into(&mut map)?;
        map.end()
    }
}

impl Part {
    fn write_into<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        for name in self.kind.settings().iter().map(|setting| setting.name) {
            // A reader wants to see the protocol, even the usual one.
            if name == "protocol" || self.values.contains_key(name) && name != "member_names" {
                map.serialize_entry(name, &Quoted(self.get(name)))?;
            }
        }
        if let Some(routes) = routes::of_listener(self) {
            return map.serialize_entry("routes", &routes);
        }
        for kind in self.kind.children() {
            match &Vec::from_iter(self.all(*kind))[..] {
                given if *kind == Kind::Member && self.values.contains_key("member_names") => {
                    let names = Vec::from_iter(self.member_names());
                    let members = given.iter().map(|member| Member::Given(member));
                    let all = Vec::from_iter(members.chain(names.iter().map(Member::Named)));
                    map.serialize_entry(kind.key(), &all)?;
                }
                [] => {}
                [monitor] if *kind == Kind::Monitor => map.serialize_entry(kind.key(), monitor)?,
                all => map.serialize_entry(kind.key(), all)?,
            }
        }
        Ok(())
    }
}

impl Manifest {
    pub fn yaml(&self) -> Result<String, impl std::error::Error + Send + Sync + 'static> {
        serde_saphyr::to_string(self)
    }
}

/// YAML reads an escape only between double quotes.
struct QuotedText<'a>(&'a str);

impl Serialize for QuotedText<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.contains(steers_terminal) {
            DoubleQuoted(self.0).serialize(serializer)
        } else {
            self.0.serialize(serializer)
        }
    }
}

struct Quoted<'a>(&'a Value);

impl Serialize for Quoted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) => QuotedText(text).serialize(serializer),
            Value::Object(entries) => {
                serializer.collect_map(entries.iter().map(|(name, value)| (QuotedText(name), Quoted(value))))
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Quoted)),
            other => other.serialize(serializer),
        }
    }
}
