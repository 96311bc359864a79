//! From a file's text to what it describes, or to its first mistake.

use std::net::SocketAddr;

use serde_json::Value;
use serde_saphyr::Spanned;

use super::checks::check_distinct;
use super::document::{Node, parse};
use super::files::{Files, with_body, with_error_pages};
use super::settings::Kind;
use super::{FileError, Manifest, Part, names, routes, suggest};

/// A listener's keys that only a file has. They are read after its others, on which they depend.
const SHORTHANDS: [&str; 2] = ["certificates", "routes"];

pub fn read(text: &str, files: Files) -> Result<Manifest, FileError> {
    const TOP: [Kind; 3] = [Kind::LoadBalancer, Kind::Network, Kind::Project];
    let mut entries = match parse(text)? {
        Node::Map(entries) if !entries.is_empty() => entries,
        _ => {
            return Err(FileError {
                line: 1,
                words: "the file must begin with 'load_balancers:', 'networks:' or 'projects:'".into(),
            });
        }
    };
    // These hold anchors, as in other tools' files.
    entries.retain(|(key, _)| !key.value.starts_with("x-"));
    let mut manifest = Manifest::default();
    for (key, node) in entries {
        let line = key.referenced.line();
        let Some(kind) = TOP.into_iter().find(|kind| [kind.key(), kind.field()].contains(&&*spelling(&key.value)))
        else {
            let lists = "the file has lists under 'load_balancers:', 'networks:' and 'projects:'";
            return Err(FileError { line, words: format!("'{:.64}' has no meaning here: {lists}", key.value) });
        };
        let list = match kind {
            Kind::Network => &mut manifest.networks,
            Kind::Project => &mut manifest.projects,
            _ => &mut manifest.load_balancers,
        };
        let list = list.get_or_insert_default();
        list.extend(parts(kind, &node, line, files)?);
        check_distinct(list.iter())?;
    }
    Ok(manifest)
}

pub fn spelling(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}

fn parts(kind: Kind, node: &Node, line: u64, files: Files) -> Result<Vec<Part>, FileError> {
    match node {
        Node::Scalar(Value::Null) => Ok(Vec::new()),
        _ if kind == Kind::Monitor => Ok(vec![part(kind, node, line, files)?]),
        Node::List(items) => items.iter().map(|item| part(kind, &item.value, item.referenced.line(), files)).collect(),
        _ => Err(FileError {
            line,
            words: format!("'{}' must be a list: begin each {} with '- '", kind.key(), kind.noun()),
        }),
    }
}

fn part(kind: Kind, node: &Node, line: u64, files: Files) -> Result<Part, FileError> {
    let mut part = Part::new(kind, line);
    match (node, kind) {
        (Node::Map(entries), Kind::Listener) => part.take_listener(entries, files)?,
        (Node::Map(entries), _) => {
            entries.iter().try_for_each(|(key, node)| part.take(&key.value, node, key.referenced.line(), files))?
        }
        (Node::Scalar(_), Kind::Monitor) => part.take("type", node, line, files)?,
        (Node::Scalar(_), Kind::User) => part.take("name", node, line, files)?,
        (_, Kind::Member) => {
            let socket = Value::from(node).as_str().and_then(|text| text.trim().parse::<SocketAddr>().ok());
            let shape =
                "write a member as an address and a port, such as 192.0.2.7:80, app.example:80 or \"[2001:db8::7]:80\"";
            let socket = socket.ok_or_else(|| part.mistake("", shape))?;
            part.take("address", &Node::Scalar(socket.ip().to_string().into()), line, files)?;
            part.take("port", &Node::Scalar(socket.port().into()), line, files)?;
        }
        _ => {
            let example = kind.settings().iter().find(|it| it.is_required).map_or("name", |it| it.name);
            return Err(part.mistake("", format!("a {} is made of settings, such as '{example}: ...'", kind.noun())));
        }
    }
    if kind == Kind::LoadBalancer {
        part.imply_pool_protocols();
    }
    part.check().map(|()| part)
}

impl Part {
    /// A load balancer that a program has written as a file would have it.
    pub fn of_entry(entry: Value, files: Files) -> Result<Self, FileError> {
        part(Kind::LoadBalancer, &entry.into(), 0, files)
    }

    fn take_listener(&mut self, entries: &[(Spanned<String>, Node)], files: Files) -> Result<(), FileError> {
        for (key, node) in entries.iter().filter(|(key, _)| !SHORTHANDS.contains(&&*spelling(&key.value))) {
            let line = key.referenced.line();
            let value = Value::from(node);
            match value.as_str().and_then(|text| text.split_once('-')).filter(|_| spelling(&key.value) == "port") {
                Some((first, last)) => {
                    self.take("port", &Node::Scalar(first.trim().into()), line, files)?;
                    self.take("last_port", &Node::Scalar(last.trim().into()), line, files)?;
                }
                None => self.take(&key.value, node, line, files)?,
            }
        }
        let given = |name| entries.iter().filter(move |(key, _)| spelling(&key.value) == name);
        for (key, node) in given("certificates") {
            self.take_certificates(node, key.referenced.line(), files)?;
        }
        self.imply_listener_protocol()?;
        for (key, node) in given("routes") {
            let line = key.referenced.line();
            if !self.children.is_empty() {
                let words = "a listener has 'routes' or 'policies', not both: a route takes 'rules' too".into();
                return Err(FileError { line, words });
            }
            self.children = routes::read(self, node, line, files)?;
        }
        Ok(())
    }

    fn take_members(&mut self, items: &[Spanned<Node>], files: Files) -> Result<(), FileError> {
        for item in items {
            let line = item.referenced.line();
            match names::by_name(&item.value) {
                Some(settings) => self.add_member_name(settings, line)?,
                None => self.children.push(part(Kind::Member, &item.value, line, files)?),
            }
        }
        Ok(())
    }

    /// The API's names are taken too.
    pub(super) fn take(&mut self, key: &str, node: &Node, line: u64, files: Files) -> Result<(), FileError> {
        let kind = self.kind;
        let name = spelling(key);
        if let Some(child) = kind.children().iter().find(|child| [child.key(), child.field()].contains(&&*name)) {
            self.lines.entry(child.key()).or_insert(line);
            match (child, node) {
                (Kind::Member, Node::List(items)) => self.take_members(items, files)?,
                _ => self.children.extend(parts(*child, node, line, files)?),
            }
            return Ok(());
        }
        let Some(setting) = kind.settings().iter().find(|it| [it.name, it.field].contains(&&*name)) else {
            let known = kind.settings().iter().map(|it| it.name).chain(kind.children().iter().map(|it| it.key()));
            let known = known.chain(SHORTHANDS.into_iter().filter(|_| kind == Kind::Listener));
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
            let complain = |rule| {
                let example = example(setting.name).map(|it| format!(". An example: {key}: {it}")).unwrap_or_default();
                FileError { line, words: format!("'{key}' is {:.80}, but {rule}{example}", value.to_string()) }
            };
            let whole = match setting.name {
                "error_pages" => with_error_pages(value.clone(), files),
                "respond" => with_body(value.clone(), files),
                _ => Ok(value.clone()),
            };
            let whole = whole.map_err(|words| FileError { line, words })?;
            self.set(setting, (setting.read)(whole).map_err(complain)?);
        }
        Ok(())
    }
}

/// For the settings whose form is hard to guess from the rule that a value breaks.
fn example(setting: &str) -> Option<&'static str> {
    Some(match setting {
        "request_headers" | "response_headers" => "{set: {X-Env: prod}, add: {Via: lb}, remove: [X-Debug]}",
        "redirect" => "{scheme: https, host: shop.example, port: 8443, path_prefix: /new, status: 301}",
        "rewrite" => "{host: app.example, path_prefix: /}",
        "respond" => "{status: 200, body: pong}",
        "retry" => "{attempts: 2, statuses: [503]}",
        "error_pages" => "{503: sorry.html}",
        "timeout_tunnel" => "3600000, in milliseconds",
        _ => return None,
    })
}
