//! The file of `lbaasd apply` and `lbaasd export`, and the one request that makes a load balancer match it.

mod checks;
mod document;
mod files;
mod names;
mod plan;
mod read;
mod reference;
mod routes;
mod settings;
mod site;
#[cfg(test)]
mod tests;
mod values;
mod views;
mod write;

use std::collections::BTreeMap;

use lbaasd_core::model::PemText;
pub use plan::Plan;
pub use read::read;
pub use reference::reference;
use serde_json::Value;
pub use settings::Catalog;
use settings::{Kind, Setting};
pub use views::with_names;

/// A whole file. A list that it leaves out is not an empty one: `--prune` leaves that kind alone.
#[derive(Debug, Default, serde::Serialize)]
pub struct Manifest {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub networks: Option<Vec<Part>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub projects: Option<Vec<Part>>,
    pub load_balancers: Option<Vec<Part>>,
}

/// A network, a project, a load balancer or a part of one, from a file or from the API. Two that mean the same have equal settings.
#[derive(Clone, Debug)]
pub struct Part {
    kind: Kind,
    /// Only those that differ from their defaults.
    values: BTreeMap<&'static str, Value>,
    children: Vec<Part>,
    /// Empty in a file.
    id: String,
    line: u64,
    /// Where the file gives each setting.
    lines: BTreeMap<&'static str, u64>,
    /// Those that a listener has from files, each with its line. `values` has their references.
    certificates: Vec<(PemText, u64)>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {words}")]
pub struct FileError {
    pub line: u64,
    pub words: String,
}

impl Part {
    fn new(kind: Kind, line: u64) -> Self {
        let (values, children, id, lines, certificates) = Default::default();
        Self { kind, values, children, id, line, lines, certificates }
    }

    pub fn name(&self) -> &str {
        self.text("name")
    }

    fn set(&mut self, setting: &Setting, value: Value) {
        let is_empty = value == "" || value == Value::Array(Vec::new()) || value == Value::Object(Default::default());
        if !(is_empty || value.is_null() || value == setting.default) {
            self.values.insert(setting.name, value);
        }
    }

    /// The setting's value, or else its default.
    fn get(&self, name: &str) -> &Value {
        self.values.get(name).or_else(|| self.kind.setting(name).map(|it| &it.default)).unwrap_or(&Value::Null)
    }

    fn text(&self, name: &str) -> &str {
        self.get(name).as_str().unwrap_or_default()
    }

    fn all(&self, kind: Kind) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(move |child| child.kind == kind)
    }

    /// At the setting's line, if the file gives it.
    pub fn mistake(&self, setting: &str, words: impl Into<String>) -> FileError {
        FileError { line: self.lines.get(setting).copied().unwrap_or(self.line), words: words.into() }
    }

    /// A member's address and port.
    fn socket(&self) -> String {
        let address = self.text("address");
        let port = self.get("port");
        if address.contains(':') { format!("[{address}]:{port}") } else { format!("{address}:{port}") }
    }

    pub fn label(&self) -> String {
        let detail = match self.kind {
            Kind::Listener => format!("{}:{}", self.text("protocol"), self.get("port")),
            Kind::Member => self.socket(),
            Kind::Monitor => self.text("type").into(),
            Kind::Policy if self.name().is_empty() => self.text("action").into(),
            Kind::Rule => [self.text("type"), self.text("compare_type"), self.text("value")].join(" "),
            _ => self.name().into(),
        };
        format!("{} {detail}", self.kind.noun())
    }
}

/// The end of a complaint about a word that is none of these.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known = Vec::from_iter(known);
    let likeness = |other: &str| strsim::jaro_winkler(&word.to_lowercase(), &other.to_lowercase());
    match known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean '{nearest}'?"),
        Some(_) if known.len() > 30 => format!("choose from {}, ...", known[..30].join(", ")),
        Some(_) => format!("choose from {}", known.join(", ")),
        None => "there are none".into(),
    }
}
