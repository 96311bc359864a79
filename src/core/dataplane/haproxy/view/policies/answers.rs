//! What the load balancer answers by itself. Each answer is a backend with no server, so that it is found by its name.

use std::collections::BTreeMap;

use serde::Serialize;

use super::PathReplacement;
use crate::dataplane::haproxy::view::{Files, literal_format, words};
use crate::model::*;
use crate::protocol::{ListenerSpec, PolicySpec};

type Rules = Vec<Vec<String>>;

#[derive(Debug, PartialEq, Serialize)]
pub struct Answer {
    name: String,
    rules: Rules,
}

/// Policies that answer alike share a backend.
pub struct Answers<'a> {
    id: ListenerId,
    listener: &'a ListenerSpec,
    names: BTreeMap<Rules, String>,
}

impl<'a> Answers<'a> {
    pub fn new(id: ListenerId, listener: &'a ListenerSpec) -> Self {
        Self { id, listener, names: BTreeMap::new() }
    }

    /// `None` for a policy that leads to members.
    pub fn backend_for(&mut self, policy: &PolicySpec, files: &mut Files) -> Option<String> {
        let rules = match &policy.verdict {
            PolicyTarget::Pool(_) | PolicyTarget::Pools(_) => return None,
            PolicyTarget::Reject => vec![self.refusal("403")],
            PolicyTarget::Url(url, code) => vec![redirect_rule(*code, "location", &literal_format(url))],
            PolicyTarget::Prefix(url, code) => vec![redirect_rule(*code, "prefix", &literal_format(url))],
            PolicyTarget::Redirect(redirect) => self.redirect(redirect, policy.matched_prefix()),
            PolicyTarget::Respond(response) => vec![fixed_response(response, files)],
        };
        Some(self.name_of(rules))
    }

    pub fn unavailable(&mut self) -> String {
        self.name_of(vec![self.refusal("503")])
    }

    pub fn into_backends(self) -> Vec<Answer> {
        self.names.into_iter().map(|(rules, name)| Answer { name, rules }).collect()
    }

    fn name_of(&mut self, rules: Rules) -> String {
        let next = self.names.len() + 1;
        self.names.entry(rules).or_insert_with(|| format!("{}:answer{next}", self.id)).clone()
    }

    fn refusal(&self, status: &str) -> Vec<String> {
        if self.listener.protocol.reads_http() {
            words(["http-request", "deny", "deny_status", status])
        } else {
            words(["tcp-request", "content", "reject"])
        }
    }

    fn redirect(&self, redirect: &Redirect, matched_prefix: &str) -> Rules {
        let mut rules = Vec::new();
        if let Some(PathReplacement { pattern, start }) = PathReplacement::new(&redirect.rewrite, matched_prefix) {
            rules.push(words(["http-request", "replace-path", &pattern, &format!(r"{}\1", literal_format(start))]));
        }
        if redirect.rewrite.host.is_none() {
            rules.push(words(["http-request", "set-var(txn.host)", r#"req.fhdr(host),regsub(":[0-9]*$","")"#]));
            let is_known = words(["unless", "{", "req.fhdr(host),length", "gt", "0", "}"]);
            rules.push([self.refusal("400"), is_known].concat());
        }
        let host = redirect.rewrite.host.as_deref().unwrap_or("%[var(txn.host)]");
        let (scheme, port) = redirect.destination(self.listener.protocol.scheme(), self.listener.port);
        let port = if port == scheme.usual_port() { String::new() } else { format!(":{port}") };
        rules.push(redirect_rule(redirect.status, "location", &format!("{scheme}://{host}{port}%[pathq]")));
        rules
    }
}

fn redirect_rule(code: RedirectCode, how: &str, format: &str) -> Vec<String> {
    words(["http-request", "redirect", "code", &code.to_string(), how, format])
}

fn fixed_response(FixedResponse { status, body, content_type }: &FixedResponse, files: &mut Files) -> Vec<String> {
    let mut rule = words(["http-request", "return", "status", &status.to_string()]);
    rule.extend(files.body_words(body, &content_type.clone().unwrap_or_else(ContentType::plain_text)));
    rule
}
