//! L7 policies and their rules.

use serde::{Deserialize, Serialize};

use super::{Common, Id, Key, Kind, Lifecycle, ListenerId, PoolId, Record, Token, accessors};

pub type PolicyId = Id<Policy>;
pub type RuleId = Id<Rule>;

/// The first policy of a listener whose rules all match decides. One with no rule never matches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub id: PolicyId,
    pub common: Common,
    pub life: Lifecycle,
    pub listener: ListenerId,
    /// From 1, with no gaps.
    pub position: usize,
    pub verdict: PolicyTarget,
}

bounded!(Position(u32): 1..=2_147_483_647);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum PolicyTarget {
    Reject,
    Pool(PoolId),
    Url(RedirectUrl, RedirectCode),
    Prefix(RedirectUrl, RedirectCode),
}

choice!(PolicyAction { Reject = "REJECT", Pool = "REDIRECT_TO_POOL", Url = "REDIRECT_TO_URL", Prefix = "REDIRECT_PREFIX" });

text!(RedirectUrl, at most 2048, "must be an http or https URL of visible ASCII characters", |text| {
    let rest = text.strip_prefix("http://").or_else(|| text.strip_prefix("https://"));
    rest.is_some_and(|rest| rest.starts_with(|c| !"/?#".contains(c))) && text.chars().all(|c| c.is_ascii_graphic())
});
bounded!(RedirectCode(u16): 301..=308, default 302);

impl PolicyTarget {
    pub fn action(&self) -> PolicyAction {
        match self {
            Self::Reject => PolicyAction::Reject,
            Self::Pool(_) => PolicyAction::Pool,
            Self::Url(..) => PolicyAction::Url,
            Self::Prefix(..) => PolicyAction::Prefix,
        }
    }

    pub fn pool(&self) -> Option<PoolId> {
        if let Self::Pool(pool) = self { Some(*pool) } else { None }
    }

    pub fn redirect(&self) -> Option<(&RedirectUrl, RedirectCode)> {
        if let Self::Url(url, code) | Self::Prefix(url, code) = self { Some((url, *code)) } else { None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    pub id: RuleId,
    pub common: Common,
    pub life: Lifecycle,
    pub listener: ListenerId,
    pub policy: PolicyId,
    pub condition: Condition,
}

/// The settings that go to the host as they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    pub subject: Subject,
    pub comparison: Comparison,
    pub key: Option<Token>,
    pub value: RuleValue,
    pub invert: bool,
}

choice!(Subject {
    HostName = "HOST_NAME", Path = "PATH", FileType = "FILE_TYPE", Header = "HEADER", Cookie = "COOKIE",
    HasCertificate = "SSL_CONN_HAS_CERT", VerifyResult = "SSL_VERIFY_RESULT", DistinguishedName = "SSL_DN_FIELD",
});
choice!(Comparison { EqualTo = "EQUAL_TO", StartsWith = "STARTS_WITH", EndsWith = "ENDS_WITH", Contains = "CONTAINS", Regex = "REGEX" });
text!(RuleValue, at most 255, "must not be empty", |text| !text.is_empty());

impl Subject {
    pub fn needs_key(self) -> bool {
        matches!(self, Self::Header | Self::Cookie | Self::DistinguishedName)
    }

    pub fn allows(self, comparison: Comparison) -> bool {
        match self {
            Self::FileType => matches!(comparison, Comparison::EqualTo | Comparison::Regex),
            Self::HasCertificate | Self::VerifyResult => comparison == Comparison::EqualTo,
            _ => true,
        }
    }
}

impl Condition {
    /// What is compared. Octavia's double quotes round a value with spaces are not part of it.
    pub fn pattern(&self) -> &str {
        let inner = self.value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        inner.filter(|inner| inner.contains(' ')).unwrap_or(&self.value)
    }

    /// The error is the rule that the value breaks.
    pub fn check_value(&self) -> Result<(), String> {
        match (self.subject, self.comparison) {
            (Subject::HasCertificate, _) if !self.value.eq_ignore_ascii_case("true") => {
                Err("must be True: use 'invert' for the opposite".into())
            }
            (Subject::VerifyResult, _) if self.value.len() > 9 || !self.value.chars().all(|c| c.is_ascii_digit()) => {
                Err("must be the number of an OpenSSL verification result".into())
            }
            // The library that haproxy uses, and as there, plain brackets capture nothing.
            (_, Comparison::Regex) => pcre2::bytes::Regex::new(&format!("(?n){}", self.pattern()))
                .map(drop)
                .map_err(|error| format!("is not a regular expression: {error}")),
            (Subject::DistinguishedName, _) => Ok(()),
            _ if self.value.contains(' ') && self.pattern() == &*self.value => {
                Err("may hold spaces only inside double quotes".into())
            }
            _ => Ok(()),
        }
    }
}

impl Record for Policy {
    const KIND: Kind = Kind("l7_policy");

    fn id(&self) -> PolicyId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let mut keys =
            self.life.keys(self.verdict.pool().map(Key::under).into_iter().chain([self.common.project_key()]));
        keys.push(Key::under(self.listener));
        keys
    }
}

impl Record for Rule {
    const KIND: Kind = Kind("l7_rule");

    fn id(&self) -> RuleId {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        let mut keys = self.life.keys([self.common.project_key()]);
        keys.push(Key::under(self.policy));
        keys
    }
}

accessors!(Policy: common, life in Listener(listener));
accessors!(Rule: common, life in Listener(listener));
