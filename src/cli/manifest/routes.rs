//! `routes`, the short way to write L7 policies. A route is a policy whose rules are given by `match`, and whose action
//! follows from its other settings.

use lbaasd_core::model::{Comparison, Condition, FromField, HostName, ListenerProtocol, PolicyAction, Subject};
use serde_json::{Map, Value, json};

use super::document::Node;
use super::files::Files;
use super::read::spelling;
use super::settings::Kind;
use super::values::{as_text, listed};
use super::{FileError, Part, suggest};

/// What `match` takes, for the reference and for messages.
pub const MATCHES: [(&str, &str); 8] = [
    (
        "host",
        "A name, `*.` and a domain for every name below that, or a list of these. Each of a list is a route of its own.",
    ),
    ("path", "The whole path"),
    ("path_prefix", "Whole segments at the start of the path"),
    ("path_regex", "A regular expression that is found anywhere in the path"),
    ("method", "A method, or a list of them"),
    ("headers", "Names, each with the value that the header must have"),
    ("query", "Names, each with the value that the parameter must have once it is decoded"),
    ("source", "The client's address or a range that holds it, or a list of these"),
];

/// The settings that imply an action.
const TARGETS: [(&str, PolicyAction); 6] = [
    ("pool", PolicyAction::Pool),
    ("pools", PolicyAction::Pools),
    ("redirect", PolicyAction::Redirect),
    ("respond", PolicyAction::Respond),
    ("redirect_url", PolicyAction::Url),
    ("redirect_prefix", PolicyAction::Prefix),
];

/// One policy for each host of each route. The listener has all its other settings by now.
pub fn read(listener: &Part, node: &Node, line: u64, files: Files) -> Result<Vec<Part>, FileError> {
    let items = match node {
        Node::Scalar(Value::Null) => &[][..],
        Node::List(items) => items,
        _ => return Err(FileError { line, words: "'routes' must be a list: begin each route with '- '".into() }),
    };
    let unfit = listener.protocol().filter(|it| !it.reads_http() && !it.passes_tls_through());
    if let Some(protocol) = unfit.filter(|_| !items.is_empty()) {
        let words =
            format!("a {protocol} listener cannot have 'routes': use 'protocol: http', or 'https' to route by SNI");
        return Err(FileError { line, words });
    }
    let mut policies = Vec::new();
    for item in items {
        policies.extend(route(listener, &item.value, item.referenced.line(), files)?);
    }
    Ok(policies)
}

fn route(listener: &Part, node: &Node, line: u64, files: Files) -> Result<Vec<Part>, FileError> {
    let mut policy = Part::new(Kind::Policy, line);
    let Node::Map(entries) = node else {
        return Err(policy.mistake("", "a route is made of settings, such as 'match: ...' and 'pool: ...'"));
    };
    let mut hosts = Vec::new();
    for (key, node) in entries {
        let line = key.referenced.line();
        match spelling(&key.value).as_str() {
            "match" => {
                let rules = rules_of(node, line, listener)?;
                let (of_hosts, others): (Vec<_>, _) = rules.into_iter().partition(|it| it.text("type") == "HOST_NAME");
                hosts.extend(of_hosts);
                policy.children.extend(others);
            }
            name if MATCHES.iter().any(|(known, _)| *known == name) => {
                return Err(FileError { line, words: format!("'{name}' belongs under the route's 'match'") });
            }
            name if strsim::jaro_winkler(name, "match") > 0.8 => {
                return Err(FileError { line, words: format!("a route has no '{name:.64}': did you mean 'match'?") });
            }
            _ => policy.take(&key.value, node, line, files)?,
        }
    }
    imply_action(&mut policy, listener)?;
    policy.check()?;
    check_prefix_is_matched(&policy)?;
    if hosts.is_empty() && policy.children.is_empty() {
        policy.children.push(any_source(line));
    }
    if hosts.is_empty() {
        return Ok(vec![policy]);
    }
    let with_host = |host| Part { children: [vec![host], policy.children.clone()].concat(), ..policy.clone() };
    Ok(hosts.into_iter().map(with_host).collect())
}

fn imply_action(policy: &mut Part, listener: &Part) -> Result<(), FileError> {
    if policy.values.contains_key("action") {
        return Ok(());
    }
    let given = Vec::from_iter(TARGETS.into_iter().filter(|(name, _)| policy.values.contains_key(name)));
    let action = match (&given[..], listener.values.get("pool")) {
        ([(_, action)], _) => *action,
        ([], Some(pool)) => {
            policy.values.insert("pool", pool.clone());
            PolicyAction::Pool
        }
        ([], None) => return Err(policy.mistake("", "this route needs 'pool', 'pools', 'redirect' or 'respond'")),
        ([(one, _), (other, _), ..], _) => {
            return Err(policy.mistake(other, format!("a route cannot have both '{one}' and '{other}': remove one")));
        }
    };
    policy.values.insert("action", action.as_str().into());
    Ok(())
}

/// The API would put the new prefix before the whole path, which is not what such a route means.
fn check_prefix_is_matched(policy: &Part) -> Result<(), FileError> {
    let is_other_path = |rule: &Part| rule.text("type") == "PATH" && rule.text("compare_type") != "PATH_PREFIX";
    match ["rewrite", "redirect"].into_iter().find(|name| !policy.get(name)["path_prefix"].is_null()) {
        Some(name) if policy.children.iter().any(is_other_path) => {
            let words =
                format!("'path_prefix' in '{name}' replaces that of 'match': match by it, or give a whole 'path'");
            Err(policy.mistake(name, words))
        }
        _ => Ok(()),
    }
}

fn rules_of(node: &Node, line: u64, listener: &Part) -> Result<Vec<Part>, FileError> {
    let entries = match node {
        Node::Map(entries) => entries,
        // A route that took everything by a slip of indentation could open what it was meant to guard.
        _ => {
            return Err(FileError {
                line,
                words: "'match' needs settings under it, such as 'path_prefix: /api'".into(),
            });
        }
    };
    let mut rules = Vec::new();
    for (key, node) in entries {
        let line = key.referenced.line();
        let name = spelling(&key.value);
        if MATCHES.iter().all(|(known, _)| *known != name) {
            let fix = suggest(&name, MATCHES.map(|(known, _)| known));
            return Err(FileError { line, words: format!("'match' has no '{name:.64}': {fix}") });
        }
        let value = Value::from(node);
        let complain = |rule| FileError { line, words: format!("'{name}' is {:.80}, but {rule}", value.to_string()) };
        for condition in conditions(&name, value.clone()).map_err(complain)? {
            if listener.protocol().is_some_and(ListenerProtocol::passes_tls_through)
                && !condition.subject.is_visible_in_tls()
            {
                let fix = "match by 'host' or 'source', or give the listener 'certificates' in place of its 'protocol'";
                return Err(FileError { line, words: format!("an HTTPS listener cannot see '{name}': {fix}") });
            }
            rules.push(rule(&condition, line));
        }
    }
    Ok(rules)
}

/// The error is the rule that the value breaks.
fn conditions(name: &str, value: Value) -> Result<Vec<Condition>, String> {
    let texts = || listed(value.clone()).into_iter().map(as_text).collect::<Result<Vec<String>, _>>();
    let path = |comparison| match as_text(value.clone())? {
        path if comparison == Comparison::Regex => Condition::new(Subject::Path, comparison, None, &path),
        path if !path.starts_with('/') || path.contains('?') => {
            Err("must start with '/', and leave what follows a '?' to 'query'".into())
        }
        path if path.ends_with('*') => {
            Err("has no wildcards: use 'path_prefix' without the '*', or 'path_regex'".into())
        }
        path if !path.chars().all(|c| c.is_ascii_graphic()) => {
            Err("must be as clients send it, with spaces and other letters than ASCII written as %XX".into())
        }
        path => Condition::new(Subject::Path, comparison, None, &path),
    };
    let keyed = |subject| {
        let Value::Object(entries) = value.clone() else {
            return Err("must give names and values, as in {name: value}".into());
        };
        let read = |(name, value): (String, Value)| {
            let key = name.parse().map_err(|rule| format!("has a name that {rule}"))?;
            Condition::new(subject, Comparison::EqualTo, Some(key), &as_text(value)?)
        };
        entries.into_iter().map(read).collect()
    };
    let any_of = |subject, texts: Vec<String>| Condition::new(subject, Comparison::EqualTo, None, &texts.join(","));
    let conditions: Vec<Condition> = match name {
        "host" => texts()?.iter().map(|name| host(name)).collect::<Result<_, _>>()?,
        "path" => vec![path(Comparison::EqualTo)?],
        "path_prefix" => vec![path(Comparison::PathPrefix)?],
        "path_regex" => vec![path(Comparison::Regex)?],
        "method" => vec![any_of(Subject::Method, texts()?.iter().map(|method| method.to_uppercase()).collect())?],
        "headers" => keyed(Subject::Header)?,
        "query" => keyed(Subject::Query)?,
        _ => vec![any_of(Subject::SourceAddress, texts()?.into_iter().map(range).collect())?],
    };
    if conditions.is_empty() { Err("must not be empty".into()) } else { Ok(conditions) }
}

fn host(name: &str) -> Result<Condition, String> {
    let name = name.to_ascii_lowercase();
    let (comparison, domain) = match name.strip_prefix("*.") {
        Some(domain) => (Comparison::EndsWith, domain),
        None => (Comparison::EqualTo, name.as_str()),
    };
    if domain.parse::<HostName>().is_err() || domain.starts_with('.') {
        return Err("must be a name such as shop.example or *.shop.example, with no scheme or port".into());
    }
    Condition::new(Subject::HostName, comparison, None, name.trim_start_matches('*'))
}

/// An address stands for the range that holds only it.
fn range(text: String) -> String {
    text.parse::<std::net::IpAddr>().map_or(text, |address| ipnet::IpNet::from(address).to_string())
}

fn rule(condition: &Condition, line: u64) -> Part {
    let mut rule = Part::new(Kind::Rule, line);
    let Condition { subject, comparison, key, value, invert: _ } = condition;
    let values = json!({ "type": subject, "compare_type": comparison, "key": key, "value": value });
    for setting in Kind::Rule.settings() {
        rule.set(setting, values[setting.name].clone());
    }
    rule
}

/// A policy with no rule matches nothing, so a route with no `match` has this one.
fn any_source(line: u64) -> Part {
    let mut rule = Part::new(Kind::Rule, line);
    rule.values.extend([("type", Subject::SourceAddress.as_str().into()), ("value", Condition::ANY_SOURCE.into())]);
    rule
}

impl Part {
    /// That of a rule.
    pub(super) fn condition(&self) -> Option<Condition> {
        Some(Condition {
            subject: Subject::from_field(self.get("type").clone()).ok()?,
            comparison: Comparison::from_field(self.get("compare_type").clone()).ok()?,
            key: self.text("key").parse().ok(),
            value: self.text("value").parse().ok()?,
            invert: *self.get("invert") == true,
        })
    }
}

/// A policy as `export` writes it under `routes`.
pub struct Route {
    pub matches: Map<String, Value>,
    /// The policy without the rules that `matches` has, and without an action that is implied.
    pub rest: Part,
}

/// `None` where the listener's policies are written as they are. That is so for all that Octavia could hold, since
/// programs have read those from `policies` since the first release.
pub fn of_listener(listener: &Part) -> Option<Vec<Route>> {
    let is_addition = |policy: &Part| {
        ["pools", "redirect", "respond", "rewrite", "request_headers", "response_headers", "rate_limit"]
            .iter()
            .any(|name| policy.values.contains_key(name))
            || policy.children.iter().filter_map(Part::condition).any(|condition| condition.is_addition())
    };
    let is_passed_through = listener.protocol().is_some_and(ListenerProtocol::passes_tls_through);
    let policies = || listener.all(Kind::Policy);
    let has_additions = policies().any(|policy| is_passed_through || is_addition(policy));
    let fits = |policy: &Part| !policy.children.is_empty() && check_prefix_is_matched(policy).is_ok();
    (has_additions && policies().all(fits)).then(|| policies().map(|it| Route::of(it, is_passed_through)).collect())
}

impl Route {
    fn of(policy: &Part, is_passed_through: bool) -> Self {
        let mut route = Self { matches: Map::new(), rest: Part { children: Vec::new(), ..policy.clone() } };
        if TARGETS.iter().any(|(_, action)| policy.text("action") == action.as_str()) {
            route.rest.values.remove("action");
        }
        if let [only] = &policy.children[..]
            && only.values == any_source(0).values
        {
            return route;
        }
        for rule in &policy.children {
            let is_visible = !is_passed_through || rule.condition().is_some_and(|it| it.subject.is_visible_in_tls());
            if !(is_visible && route.take(rule).is_some()) {
                route.rest.children.push(rule.clone());
            }
        }
        route
    }

    /// Puts the rule under `match`, if it would be read back from there just as it is.
    fn take(&mut self, part: &Part) -> Option<()> {
        let condition = part.condition()?;
        let text = condition.pattern();
        let key = condition.key.as_deref().unwrap_or_default();
        let list = || if text.contains(',') { condition.alternatives().collect() } else { Value::from(text) };
        let (name, value) = match (condition.subject, condition.comparison) {
            (Subject::HostName, Comparison::EndsWith) => ("host", format!("*{text}").into()),
            (Subject::HostName, _) => ("host", text.into()),
            (Subject::Path, Comparison::PathPrefix) => ("path_prefix", text.into()),
            (Subject::Path, Comparison::Regex) => ("path_regex", text.into()),
            (Subject::Path, _) => ("path", text.into()),
            (Subject::Method, _) => ("method", list()),
            (Subject::SourceAddress, _) => ("source", list()),
            (Subject::Header, _) => ("headers", json!({ key: text })),
            (Subject::Query, _) => ("query", json!({ key: text })),
            _ => return None,
        };
        if rule(conditions(name, value.clone()).ok()?.first()?, 0).values != part.values {
            return None;
        }
        match self.matches.get_mut(name) {
            None => _ = self.matches.insert(name.into(), value),
            Some(Value::Object(others)) if !others.contains_key(key) => _ = others.insert(key.into(), text.into()),
            Some(_) => return None,
        }
        Some(())
    }
}
