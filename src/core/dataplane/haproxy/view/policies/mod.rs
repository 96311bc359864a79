//! A listener's L7 policies. haproxy first finds the number of the one that matches, and then looks up what that one
//! does. Both steps use maps, so that a request costs about the same with many policies as with one.

mod actions;
mod answers;
mod in_turn;
mod matching;
mod rules;

use serde::Serialize;

use self::actions::Actions;
pub use self::actions::is_weights_entry;
use self::answers::{Answer, Answers};
use self::matching::Matching;
use super::Files;
use crate::model::*;
use crate::protocol::ListenerSpec;

#[derive(Debug, PartialEq, Serialize)]
pub struct Policies {
    /// What begins a rule: on bytes that are passed through, haproxy has no `http-request`.
    directive: &'static [&'static str],
    pub matching: Matching,
    pub actions: Actions,
    pub answers: Vec<Answer>,
}

impl Policies {
    /// `backend_of` has none for a pool that is disabled.
    pub fn new(
        id: ListenerId,
        listener: &ListenerSpec,
        mut backend_of: impl FnMut(PoolId) -> Option<String>,
        files: &mut Files,
    ) -> Option<Self> {
        listener.policies.first()?;
        let mut answers = Answers::new(id, listener);
        let mut backends = Vec::new();
        for policy in &listener.policies {
            let mut own = Vec::new();
            for pool in policy.verdict.pools() {
                // The default pool was not meant to see the requests for a disabled one.
                own.push(backend_of(pool).unwrap_or_else(|| answers.unavailable()));
            }
            own.extend(answers.backend_for(policy, files));
            backends.push(own);
        }
        Some(Self {
            directive: if listener.protocol.reads_http() { &["http-request"] } else { &["tcp-request", "content"] },
            matching: Matching::new(id, listener, files),
            actions: Actions::new(id, &listener.policies, backends, files),
            answers: answers.into_backends(),
        })
    }
}

/// A new path as the two arguments of haproxy's `replace-path`, but for the `\1` that ends the second.
struct PathReplacement<'a> {
    /// Its group is the end of the path, which stays.
    pattern: String,
    start: &'a str,
}

impl<'a> PathReplacement<'a> {
    /// The pattern counts the segments of the `matched` prefix, so that many policies can share it.
    fn new(rewrite: &'a Rewrite, matched: &str) -> Option<Self> {
        if let Some(path) = &rewrite.path {
            return Some(Self { pattern: "^.*()".into(), start: path });
        }
        let segments = format!("^(?:/[^/]*){{{}}}", matched.matches('/').count());
        Some(match rewrite.path_prefix.as_ref()?.trim_end_matches('/') {
            "" => Self { pattern: format!("{segments}/?(.*)"), start: "/" },
            start => Self { pattern: format!("{segments}(.*)"), start },
        })
    }
}
