//! A rule's matches as L7 rules, and the order in which the Gateway API tries them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::hostnames::Hostname;
use super::objects::{Match, Method, ValueMatch};
use crate::model::{Comparison, Condition, Subject};

const REGEX: &str = "RegularExpression";

/// The fields are in their order of precedence, and the first sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    path: PathPrecedence,
    has_method: Reverse<bool>,
    headers: Reverse<usize>,
    query_parameters: Reverse<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum PathPrecedence {
    Exact,
    /// The API leaves its place open. After the prefixes, the usual `/` would hide it.
    Regex,
    Prefix(Reverse<usize>),
    /// A gRPC method of any service, which comes after all that name a service.
    AnyService,
    Any,
}

#[derive(Clone, Debug)]
pub struct CheckedMatch {
    pub rules: Vec<Condition>,
    pub precedence: Precedence,
}

impl CheckedMatch {
    /// The error is a sentence.
    pub fn new(given: &Match) -> Result<Self, String> {
        let (path, path_rule) = match (&given.method, &given.path) {
            (Some(Method::Grpc { kind, service, method }), _) => {
                grpc_path(kind.as_deref(), service.as_deref(), method.as_deref())?
            }
            (_, Some(path)) => http_path(path)?,
            _ => (PathPrecedence::Any, None),
        };
        let method = match &given.method {
            Some(Method::Http(method)) => Some(rule(Subject::Method, Comparison::EqualTo, None, method)?),
            _ => None,
        };
        let headers = keyed(Subject::Header, &given.headers, str::to_ascii_lowercase)?;
        let query = keyed(Subject::Query, &given.query_params, str::to_owned)?;
        let precedence = Precedence {
            path,
            has_method: Reverse(method.is_some()),
            headers: Reverse(headers.len()),
            query_parameters: Reverse(query.len()),
        };
        Ok(Self { rules: path_rule.into_iter().chain(method).chain(headers).chain(query).collect(), precedence })
    }
}

fn http_path(path: &ValueMatch) -> Result<(PathPrecedence, Option<Condition>), String> {
    let prefix = path.value.trim_end_matches('/');
    let (precedence, comparison, value) = match path.kind.as_deref() {
        Some("Exact") => (PathPrecedence::Exact, Comparison::EqualTo, path.value.clone()),
        Some(REGEX) => (PathPrecedence::Regex, Comparison::Regex, whole(&path.value)),
        Some("PathPrefix") | None if prefix.is_empty() => return Ok((PathPrecedence::Any, None)),
        Some("PathPrefix") | None => {
            (PathPrecedence::Prefix(Reverse(prefix.len())), Comparison::PathPrefix, prefix.into())
        }
        Some(other) => return Err(format!("A path cannot be matched by {other}.")),
    };
    Ok((precedence, Some(rule(Subject::Path, comparison, None, &value)?)))
}

/// A call's path is `/SERVICE/METHOD`.
fn grpc_path(
    kind: Option<&str>,
    service: Option<&str>,
    method: Option<&str>,
) -> Result<(PathPrecedence, Option<Condition>), String> {
    const ANY: &str = "[^/]+";
    let pattern = || format!("^/(?:{})/(?:{})$", service.unwrap_or(ANY), method.unwrap_or(ANY));
    let (precedence, comparison, value) = match (kind.unwrap_or("Exact"), service, method) {
        (_, None, None) => return Ok((PathPrecedence::Any, None)),
        (REGEX, ..) => (PathPrecedence::Regex, Comparison::Regex, pattern()),
        ("Exact", Some(service), Some(method)) => {
            (PathPrecedence::Exact, Comparison::EqualTo, format!("/{service}/{method}"))
        }
        ("Exact", Some(service), None) => {
            (PathPrecedence::Prefix(Reverse(service.len())), Comparison::PathPrefix, format!("/{service}"))
        }
        ("Exact", None, Some(method)) => (PathPrecedence::AnyService, Comparison::EndsWith, format!("/{method}")),
        (other, ..) => return Err(format!("A method cannot be matched by {other}.")),
    };
    Ok((precedence, Some(rule(Subject::Path, comparison, None, &value)?)))
}

/// Of those with one name, only the first counts.
fn keyed(subject: Subject, given: &[ValueMatch], spelling: fn(&str) -> String) -> Result<Vec<Condition>, String> {
    let mut seen = BTreeSet::new();
    let read = |it: &ValueMatch| match it.kind.as_deref() {
        Some("Exact") | None => rule(subject, Comparison::EqualTo, Some(&it.name), &it.value),
        Some(REGEX) => rule(subject, Comparison::Regex, Some(&it.name), &whole(&it.value)),
        Some(other) => Err(format!("{} cannot be matched by {other}.", it.name)),
    };
    given.iter().filter(|it| seen.insert(spelling(&it.name))).map(read).collect()
}

fn whole(pattern: &str) -> String {
    format!("^(?:{pattern})$")
}

fn rule(subject: Subject, comparison: Comparison, key: Option<&str>, text: &str) -> Result<Condition, String> {
    let key = key.map(|key| key.parse().map_err(|rule| format!("The name '{key:.80}' {rule}."))).transpose()?;
    Condition::new(subject, comparison, key, text).map_err(|rule| format!("The match for '{text:.80}' {rule}."))
}

/// All of a policy's rules. It has one at least, since a policy with none matches nothing.
pub fn with_host(host: Hostname, others: &[Condition]) -> Result<Vec<Condition>, String> {
    let first = match host {
        Some(name) if let Some(domain) = name.strip_prefix('*') => {
            Some(rule(Subject::HostName, Comparison::EndsWith, None, domain)?)
        }
        Some(name) => Some(rule(Subject::HostName, Comparison::EqualTo, None, name)?),
        None if others.is_empty() => {
            Some(rule(Subject::SourceAddress, Comparison::EqualTo, None, Condition::ANY_SOURCE)?)
        }
        None => None,
    };
    Ok(first.into_iter().chain(others.iter().cloned()).collect())
}
