//! From a file's text to its load balancers, or to its first mistake.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use lbaasd_core::model::{FromField, ListenerProtocol, PoolProtocol};
use serde_json::Value;

use super::document::{Node, parse};
use super::settings::{Kind, Setting};
use super::{FileError, Part, suggest};

pub fn read(text: &str) -> Result<Vec<Part>, FileError> {
    const TOP: Kind = Kind::LoadBalancer;
    let mut entries = match parse(text)? {
        Node::Map(entries) if !entries.is_empty() => entries,
        _ => return Err(FileError { line: 1, words: "the file must begin with 'load_balancers:'".into() }),
    };
    // These hold anchors, as in other tools' files.
    entries.retain(|(key, _)| !key.value.starts_with("x-"));
    let mut all = Vec::new();
    for (key, node) in entries {
        let line = key.referenced.line();
        if ![TOP.key(), TOP.field()].contains(&&*spelling(&key.value)) {
            let words =
                format!("'{:.64}' has no meaning here: the file is one list, under 'load_balancers:'", key.value);
            return Err(FileError { line, words });
        }
        all.extend(parts(TOP, &node, line)?);
    }
    check_distinct(all.iter()).map(|()| all)
}

fn spelling(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}

fn parts(kind: Kind, node: &Node, line: u64) -> Result<Vec<Part>, FileError> {
    match node {
        Node::Scalar(Value::Null) => Ok(Vec::new()),
        _ if kind == Kind::Monitor => Ok(vec![part(kind, node, line)?]),
        Node::List(items) => items.iter().map(|item| part(kind, &item.value, item.referenced.line())).collect(),
        _ => Err(FileError {
            line,
            words: format!("'{}' must be a list: begin each {} with '- '", kind.key(), kind.noun()),
        }),
    }
}

fn part(kind: Kind, node: &Node, line: u64) -> Result<Part, FileError> {
    let mut part = Part::new(kind, line);
    match (node, kind) {
        (Node::Map(entries), _) => {
            entries.iter().try_for_each(|(key, node)| part.take(&key.value, node, key.referenced.line()))?
        }
        (Node::Scalar(_), Kind::Monitor) => part.take("type", node, line)?,
        (_, Kind::Member) => {
            let socket = Value::from(node).as_str().and_then(|text| text.trim().parse::<SocketAddr>().ok());
            let shape = "write a member as an IP address and a port, such as 192.0.2.7:80 or \"[2001:db8::7]:80\"";
            let socket = socket.ok_or_else(|| part.mistake("", shape))?;
            part.take("address", &Node::Scalar(socket.ip().to_string().into()), line)?;
            part.take("port", &Node::Scalar(socket.port().into()), line)?;
        }
        _ => {
            let example = kind.settings().iter().find(|it| it.is_required).map_or("name", |it| it.name);
            return Err(part.mistake("", format!("a {} is made of settings, such as '{example}: ...'", kind.noun())));
        }
    }
    part.check().map(|()| part)
}

/// Among siblings of one kind.
fn check_distinct<'a>(parts: impl Iterator<Item = &'a Part>) -> Result<(), FileError> {
    let mut seen = BTreeMap::new();
    for part in parts.filter(|part| !matches!(part.kind, Kind::Policy | Kind::Rule)) {
        let label = match ListenerProtocol::from_field(part.get("protocol").clone()) {
            Ok(protocol) if part.kind == Kind::Listener => {
                format!("listener on {} port {}", protocol.transport(), part.get("port"))
            }
            _ => part.label(),
        };
        if let Some(first) = seen.insert(label.clone(), part.line) {
            return Err(part.mistake("", format!("the {label} is already on line {first}: change or remove one")));
        }
    }
    Ok(())
}

impl Part {
    /// The API's names are taken too.
    fn take(&mut self, key: &str, node: &Node, line: u64) -> Result<(), FileError> {
        let kind = self.kind;
        let name = spelling(key);
        if let Some(child) = kind.children().iter().find(|child| [child.key(), child.field()].contains(&&*name)) {
            self.children.extend(parts(*child, node, line)?);
            return Ok(());
        }
        let Some(setting) = kind.settings().iter().find(|it| [it.name, it.field].contains(&&*name)) else {
            let known = kind.settings().iter().map(|it| it.name).chain(kind.children().iter().map(|it| it.key()));
            let owner = [Kind::LoadBalancer, Kind::Listener, Kind::Pool, Kind::Member, Kind::Monitor]
                .into_iter()
                .find(|other| other.setting(&name).is_some() || other.children().iter().any(|it| it.key() == name));
            let fix = match (suggest(key, known), owner) {
                (fix, Some(owner)) if !fix.ends_with('?') => {
                    format!("a {} has, so check the indentation", owner.noun())
                }
                (fix, _) => fix,
            };
            return Err(FileError { line, words: format!("a {} has no '{key:.64}': {fix}", kind.noun()) });
        };
        if let Some(first) = self.lines.insert(setting.name, line) {
            return Err(FileError { line, words: format!("'{key}' is already set on line {first}: remove one") });
        }
        let value = Value::from(node);
        if !(value.is_null() || value == "") {
            let complain =
                |rule| FileError { line, words: format!("'{key}' is {:.80}, but {rule}", value.to_string()) };
            self.set(setting, (setting.read)(value.clone()).map_err(complain)?);
        }
        Ok(())
    }

    fn check(&self) -> Result<(), FileError> {
        let is_missing = |it: &&Setting| it.is_required && self.get(it.name).is_null();
        if let Some(Setting { name, .. }) = self.kind.settings().iter().find(is_missing) {
            return Err(self.mistake(name, format!("this {} lacks '{name}': add it", self.kind.noun())));
        }
        check_distinct(self.children.iter())?;
        match self.kind {
            Kind::LoadBalancer => self.all(Kind::Listener).try_for_each(|listener| self.check_pools_of(listener)),
            Kind::Policy => self.check_target(),
            _ => Ok(()),
        }
    }

    fn check_pools_of(&self, listener: &Self) -> Result<(), FileError> {
        for user in [listener].into_iter().chain(listener.all(Kind::Policy)).filter(|it| !it.text("pool").is_empty()) {
            let name = user.text("pool");
            let Some(pool) = self.all(Kind::Pool).find(|pool| pool.name() == name) else {
                let fix = suggest(name, self.all(Kind::Pool).map(Self::name));
                return Err(user.mistake("pool", format!("there is no pool '{name}' under 'pools': {fix}")));
            };
            if let Ok(front) = ListenerProtocol::from_field(listener.get("protocol").clone())
                && let Ok(back) = PoolProtocol::from_field(pool.get("protocol").clone())
                && front.check_pool(back).is_err()
            {
                let words = format!("a {back} pool cannot serve the {}: set the pool's 'protocol'", listener.label());
                return Err(pool.mistake("protocol", words));
            }
        }
        Ok(())
    }

    /// The API would drop a target that the action has no use for, and the file would then never match.
    fn check_target(&self) -> Result<(), FileError> {
        let action = self.text("action");
        let uses: [(&str, &[&str]); 4] = [
            ("pool", &["REDIRECT_TO_POOL"]),
            ("redirect_url", &["REDIRECT_TO_URL"]),
            ("redirect_prefix", &["REDIRECT_PREFIX"]),
            ("redirect_http_code", &["REDIRECT_TO_URL", "REDIRECT_PREFIX"]),
        ];
        uses.into_iter().try_for_each(|(name, actions)| match actions.contains(&action) {
            true if self.get(name).is_null() => Err(self.mistake(name, format!("{action} needs '{name}': add it"))),
            false if self.values.contains_key(name) => {
                Err(self.mistake(name, format!("'{name}' has no meaning with {action}: remove it")))
            }
            _ => Ok(()),
        })
    }
}
