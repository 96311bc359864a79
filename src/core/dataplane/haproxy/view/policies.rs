//! L7 policies as ACLs and actions.

use serde::Serialize;

use super::{argument, literal_format, words};
use crate::model::*;
use crate::protocol::PolicySpec;

#[derive(Debug, PartialEq, Serialize)]
pub struct PolicyLines {
    number: usize,
    /// Lines with one name are alternatives.
    acls: Vec<Vec<String>>,
    conditions: Vec<String>,
    /// What follows `http-request`, unless the policy leads to a backend.
    action: Vec<String>,
    backend: Option<String>,
}

impl PolicyLines {
    pub fn new(number: usize, policy: &PolicySpec, backend: Option<String>) -> Self {
        let name = |index: usize| format!("policy{number}_rule{}", index + 1);
        let rules = || policy.conditions.iter().enumerate();
        let redirect = |how, url: &RedirectUrl, code: &RedirectCode| {
            words(["redirect", "code", &code.to_string(), how, &literal_format(url)])
        };
        Self {
            number,
            acls: rules()
                .flat_map(|(index, rule)| tests(rule).into_iter().map(move |test| [vec![name(index)], test].concat()))
                .collect(),
            conditions: rules()
                .map(|(index, rule)| format!("{}{}", if rule.invert { "!" } else { "" }, name(index)))
                .collect(),
            action: match &policy.verdict {
                PolicyTarget::Reject => words(["deny"]),
                PolicyTarget::Url(url, code) => redirect("location", url, code),
                PolicyTarget::Prefix(url, code) => redirect("prefix", url, code),
                // Its pool is disabled. The default pool was not meant to see these requests.
                PolicyTarget::Pool(_) if backend.is_none() => words(["deny", "deny_status", "503"]),
                PolicyTarget::Pool(_) => Vec::new(),
            },
            backend,
        }
    }
}

/// The ways in which a rule can match.
fn tests(rule: &Condition) -> Vec<Vec<String>> {
    let pattern = rule.pattern();
    let key = rule.key.as_ref().map(argument).unwrap_or_default();
    let method = match rule.comparison {
        Comparison::EqualTo => "str",
        Comparison::StartsWith => "beg",
        Comparison::EndsWith => "end",
        Comparison::Contains => "sub",
        Comparison::Regex => "reg",
    };
    let compare = |fetch: &str| words([fetch, "-m", method, "--", pattern]);
    let host = |fetch: &str| words([fetch, "-i", "-m", method, "--", pattern]);
    match (rule.subject, rule.comparison) {
        // A rule may be written with the port that clients add, or without.
        (Subject::HostName, _) => {
            let with_port = pattern.contains(':').then(|| host("req.fhdr(host)"));
            [host(r#"req.fhdr(host),regsub(":[0-9]*$","")"#)].into_iter().chain(with_port).collect()
        }
        (Subject::Path, _) => vec![compare("path")],
        // An expression may be written with the extension's dot, or without.
        (Subject::FileType, Comparison::Regex) => {
            vec![
                compare(r#"path,regsub("^.*[.](?=[^./]*$)|^.*$","")"#),
                compare(r#"path,regsub("^.*(?=[.][^./]*$)|^.*$","")"#),
            ]
        }
        (Subject::FileType, _) => {
            vec![words(["path", "-m", "end", "--", &format!(".{}", pattern.trim_start_matches('.'))])]
        }
        (Subject::Header, _) => vec![compare(&format!("req.fhdr({key})"))],
        (Subject::Cookie, _) => vec![compare(&format!("req.cook({key})"))],
        (Subject::HasCertificate, _) => vec![words(["ssl_c_used"])],
        (Subject::VerifyResult, _) => vec![words(["ssl_c_verify", "eq", pattern])],
        (Subject::DistinguishedName, _) => vec![compare(&format!("ssl_c_s_dn({key})"))],
    }
}
