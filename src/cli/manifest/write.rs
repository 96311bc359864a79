//! Parts as a file has them, with the settings in a readable order and the defaults left out.

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use super::Part;
use super::settings::Kind;
use crate::io::escape::steers_terminal;

#[derive(serde::Serialize)]
pub struct Manifest {
    pub load_balancers: Vec<Part>,
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.kind == Kind::Member && self.values.keys().eq(&["address", "port"]) {
            return serializer.serialize_str(&self.socket());
        }
        let mut map = serializer.serialize_map(None)?;
        for name in self.kind.settings().iter().map(|setting| setting.name) {
            // A reader wants to see the protocol, even the usual one.
            if name == "protocol" || self.values.contains_key(name) {
                map.serialize_entry(name, &Quoted(self.get(name)))?;
            }
        }
        for kind in self.kind.children() {
            match &Vec::from_iter(self.all(*kind))[..] {
                [] => {}
                [monitor] if *kind == Kind::Monitor => map.serialize_entry(kind.key(), monitor)?,
                all => map.serialize_entry(kind.key(), all)?,
            }
        }
        map.end()
    }
}

impl Manifest {
    pub fn yaml(&self) -> Result<String, impl std::error::Error + Send + Sync + 'static> {
        serde_saphyr::to_string(self)
    }
}

/// YAML reads an escape only between double quotes.
struct Quoted<'a>(&'a Value);

impl Serialize for Quoted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if text.contains(steers_terminal) => DoubleQuoted(text).serialize(serializer),
            Value::Array(items) => serializer.collect_seq(items.iter().map(Quoted)),
            other => other.serialize(serializer),
        }
    }
}
