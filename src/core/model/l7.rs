//! L7 policies and their rules.

use serde::{Deserialize, Serialize};

use super::{Common, Fields, Id, Key, Kind, Lifecycle, ListenerId, PoolId, Record, Refusal, Token, accessors};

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
    pub verdict: Verdict,
}

bounded!(Position(u32): 1..=2_147_483_647);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Verdict {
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

impl Verdict {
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

    /// The verdict after a request. As in Octavia a target alone implies its action, and targets
    /// that the action has no use for are dropped.
    pub fn edited(old: Option<&Self>, pool: Option<PoolId>, fields: &mut Fields) -> Result<Self, Refusal> {
        let (url, prefix): (Option<RedirectUrl>, Option<RedirectUrl>) =
            (fields.optional("redirect_url")?, fields.optional("redirect_prefix")?);
        let mut code = old.and_then(Self::redirect).map(|(_, code)| code).unwrap_or_default();
        fields.edit("redirect_http_code", &mut code)?;
        if (304..=306).contains(&u16::from(code)) {
            return Err(fields.invalid("redirect_http_code", "must be 301, 302, 303, 307 or 308"));
        }
        let action = match (fields.optional("action")?, old, (&pool, &url, &prefix)) {
            (Some(action), ..) => action,
            (None, None, _) => return Err(fields.invalid("action", "is required")),
            (None, Some(old), (None, None, None)) => old.action(),
            (None, _, (Some(_), None, None)) => PolicyAction::Pool,
            (None, _, (None, Some(_), None)) => PolicyAction::Url,
            (None, _, (None, None, Some(_))) => PolicyAction::Prefix,
            (None, ..) => return Err(fields.invalid("action", "is required when several targets are given")),
        };
        let kept = old.filter(|old| old.action() == action);
        let kept_url = || kept.and_then(Self::redirect).map(|(url, _)| url.clone());
        let missing = |name| fields.invalid(name, format!("is required with the action {action}"));
        Ok(match action {
            PolicyAction::Reject => Self::Reject,
            PolicyAction::Pool => {
                Self::Pool(pool.or(kept.and_then(Self::pool)).ok_or_else(|| missing("redirect_pool_id"))?)
            }
            PolicyAction::Url => Self::Url(url.or_else(kept_url).ok_or_else(|| missing("redirect_url"))?, code),
            PolicyAction::Prefix => {
                Self::Prefix(prefix.or_else(kept_url).ok_or_else(|| missing("redirect_prefix"))?, code)
            }
        })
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

impl Condition {
    pub fn read(fields: &mut Fields) -> Result<Self, Refusal> {
        let (subject, comparison, value) =
            (fields.required("type")?, fields.required("compare_type")?, fields.required("value")?);
        Ok(Self { subject, comparison, key: None, value, invert: false })
    }

    pub fn edit(&mut self, fields: &mut Fields) -> Result<(), Refusal> {
        fields.edit_required("type", &mut self.subject)?;
        fields.edit_required("compare_type", &mut self.comparison)?;
        fields.edit_required("value", &mut self.value)?;
        fields.edit("invert", &mut self.invert)?;
        fields.blank_as_null("key");
        let needs_key = matches!(self.subject, Subject::Header | Subject::Cookie | Subject::DistinguishedName);
        self.key.take_if(|_| !needs_key);
        fields.edit("key", &mut self.key)?;
        if self.key.is_some() != needs_key {
            return Err(fields.invalid(
                "key",
                format!("{} with the type {}", if needs_key { "is required" } else { "has no meaning" }, self.subject),
            ));
        }
        let comparisons: &[Comparison] = match self.subject {
            Subject::FileType => &[Comparison::EqualTo, Comparison::Regex],
            Subject::HasCertificate | Subject::VerifyResult => &[Comparison::EqualTo],
            _ => &[self.comparison],
        };
        if !comparisons.contains(&self.comparison) {
            return Err(
                fields.invalid("compare_type", format!("cannot be {} with the type {}", self.comparison, self.subject))
            );
        }
        self.check_value().map_err(|rule| fields.invalid("value", rule))
    }

    /// What is compared. Octavia's double quotes round a value with spaces are not part of it.
    pub fn pattern(&self) -> &str {
        let inner = self.value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        inner.filter(|inner| inner.contains(' ')).unwrap_or(&self.value)
    }

    fn check_value(&self) -> Result<(), String> {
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
