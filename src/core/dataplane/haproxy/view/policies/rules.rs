//! An L7 rule as an ACL.

use crate::dataplane::haproxy::view::{argument, words};
use crate::model::*;

/// The ways in which a rule can match.
pub fn tests(rule: &Condition, protocol: ListenerProtocol) -> Vec<Vec<String>> {
    let pattern = rule.pattern();
    let key = rule.key.as_ref().map(argument).unwrap_or_default();
    let method = match rule.comparison {
        Comparison::EqualTo => "str",
        Comparison::StartsWith | Comparison::PathPrefix => "beg",
        Comparison::EndsWith => "end",
        Comparison::Contains => "sub",
        Comparison::Regex => "reg",
    };
    let compare = |fetch: &str| words([fetch, "-m", method, "--", pattern]);
    let host = |fetch: &str| words([fetch, "-i", "-m", method, "--", pattern]);
    let any_of = |fetch: &[&str]| fetch.iter().copied().chain(rule.alternatives()).map(String::from).collect();
    match (rule.subject, rule.comparison) {
        (Subject::HostName, _) if protocol.passes_tls_through() => vec![host("var(txn.host)")],
        // A rule may be written with the port that clients add, or without.
        (Subject::HostName, _) => {
            let with_port = pattern.contains(':').then(|| host("req.fhdr(host)"));
            [host(r#"req.fhdr(host),regsub(":[0-9]*$","")"#)].into_iter().chain(with_port).collect()
        }
        (Subject::Path, _) => match rule.path_prefix() {
            None => vec![compare("path")],
            Some("") => vec![words(["always_true"])],
            Some(prefix) => {
                vec![words(["path", "-m", "str", prefix]), words(["path", "-m", "beg", &format!("{prefix}/")])]
            }
        },
        (Subject::Method, _) => vec![any_of(&["method", "-m", "str", "--"])],
        (Subject::Query, _) => vec![compare(&format!("urlp({key}),url_dec(1)"))],
        (Subject::SourceAddress, _) => vec![any_of(&["src"])],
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
