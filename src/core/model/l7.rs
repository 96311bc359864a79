//! L7 policies and their rules.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::*;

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
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: PolicyOptions,
}

bounded!(Position(u32): 1..=2_147_483_647);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum PolicyTarget {
    Reject,
    Pool(PoolId),
    Url(RedirectUrl, RedirectCode),
    Prefix(RedirectUrl, RedirectCode),
    /// Each pool once, and at least one with a weight.
    Pools(Vec<WeightedPool>),
    Redirect(Redirect),
    Respond(FixedResponse),
}

choice!(PolicyAction {
    Reject = "REJECT", Pool = "REDIRECT_TO_POOL", Url = "REDIRECT_TO_URL", Prefix = "REDIRECT_PREFIX",
    Pools = "REDIRECT_TO_POOLS", Redirect = "REDIRECT", Respond = "RESPOND",
});

impl PolicyAction {
    pub fn leads_to_members(self) -> bool {
        matches!(self, Self::Pool | Self::Pools)
    }
}

text!(RedirectUrl, at most 2048, "must be an http or https URL of visible ASCII characters", |text| {
    let rest = text.strip_prefix("http://").or_else(|| text.strip_prefix("https://"));
    rest.is_some_and(|rest| rest.starts_with(|c| !"/?#".contains(c))) && text.chars().all(|c| c.is_ascii_graphic())
});
bounded!(RedirectCode(u16): 301..=308, default 302);

impl RedirectCode {
    pub fn check(self) -> Result<(), &'static str> {
        if (304..=306).contains(&self.0) { Err("must be 301, 302, 303, 307 or 308") } else { Ok(()) }
    }
}

impl PolicyTarget {
    pub fn action(&self) -> PolicyAction {
        match self {
            Self::Reject => PolicyAction::Reject,
            Self::Pool(_) => PolicyAction::Pool,
            Self::Url(..) => PolicyAction::Url,
            Self::Prefix(..) => PolicyAction::Prefix,
            Self::Pools(_) => PolicyAction::Pools,
            Self::Redirect(_) => PolicyAction::Redirect,
            Self::Respond(_) => PolicyAction::Respond,
        }
    }

    /// That of REDIRECT_TO_POOL.
    pub fn single_pool(&self) -> Option<PoolId> {
        if let Self::Pool(pool) = self { Some(*pool) } else { None }
    }

    pub fn weighted_pools(&self) -> Option<&Vec<WeightedPool>> {
        if let Self::Pools(pools) = self { Some(pools) } else { None }
    }

    /// All that it names, whatever their weights.
    pub fn pools(&self) -> impl Iterator<Item = PoolId> {
        self.single_pool().into_iter().chain(self.weighted_pools().into_iter().flatten().map(|it| it.pool_id))
    }

    /// Those that it sends requests to.
    pub fn pools_with_weight(&self) -> impl Iterator<Item = PoolId> {
        let weighted = self.weighted_pools().into_iter().flatten().filter(|it| u32::from(it.weight) > 0);
        self.single_pool().into_iter().chain(weighted.map(|it| it.pool_id))
    }

    /// Whether the load balancer answers with an error by itself.
    pub fn refuses(&self) -> bool {
        *self == Self::Reject || self.fixed_response().is_some_and(FixedResponse::is_error)
    }

    pub fn fixed_response(&self) -> Option<&FixedResponse> {
        if let Self::Respond(response) = self { Some(response) } else { None }
    }

    /// That of REDIRECT.
    pub fn own_redirect(&self) -> Option<&Redirect> {
        if let Self::Redirect(redirect) = self { Some(redirect) } else { None }
    }

    /// That of REDIRECT_TO_URL or REDIRECT_PREFIX.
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
    Method = "METHOD", Query = "QUERY", SourceAddress = "SOURCE_ADDRESS",
});
choice!(Comparison {
    EqualTo = "EQUAL_TO", StartsWith = "STARTS_WITH", EndsWith = "ENDS_WITH", Contains = "CONTAINS", Regex = "REGEX",
    /// Whole segments: `/api` matches `/api` and `/api/users`, and not `/apis`.
    PathPrefix = "PATH_PREFIX",
});
text!(RuleValue, at most 255, "must not be empty", |text| !text.is_empty());

impl Subject {
    pub fn needs_key(self) -> bool {
        matches!(self, Self::Header | Self::Cookie | Self::DistinguishedName | Self::Query)
    }

    pub fn allows(self, comparison: Comparison) -> bool {
        match self {
            Self::FileType => matches!(comparison, Comparison::EqualTo | Comparison::Regex),
            Self::HasCertificate | Self::VerifyResult | Self::Method | Self::SourceAddress => {
                comparison == Comparison::EqualTo
            }
            Self::Path => true,
            _ => comparison != Comparison::PathPrefix,
        }
    }

    /// Whether a listener that passes TLS through can see it. The host's name is then the one in the handshake.
    pub fn is_visible_in_tls(self) -> bool {
        matches!(self, Self::HostName | Self::SourceAddress)
    }
}

impl Condition {
    /// The value of a SOURCE_ADDRESS rule that every client matches.
    pub const ANY_SOURCE: &str = "0.0.0.0/0,::/0";
    /// They share one line of haproxy's.
    const MOST_ALTERNATIVES: usize = 32;

    /// A rule that compares with `text`. The error is the rule that the text breaks.
    pub fn new(subject: Subject, comparison: Comparison, key: Option<Token>, text: &str) -> Result<Self, String> {
        // As Octavia's API wants a value with spaces.
        let value = if text.contains(' ') { format!("\"{text}\"") } else { text.into() }.parse()?;
        let condition = Self { subject, comparison, key, value, invert: false };
        condition.check_value().map(|()| condition)
    }

    /// A METHOD or SOURCE_ADDRESS rule matches any one of these.
    pub fn alternatives(&self) -> impl Iterator<Item = &str> {
        self.value.split(',')
    }

    /// That of a PATH_PREFIX rule, with no `/` at its end.
    pub fn path_prefix(&self) -> Option<&str> {
        (self.comparison == Comparison::PathPrefix).then(|| self.pattern().trim_end_matches('/'))
    }

    pub fn matches_everything(&self) -> bool {
        let has = |range| self.alternatives().any(|own| own == range);
        let is_any_source = self.subject == Subject::SourceAddress && Self::ANY_SOURCE.split(',').all(has);
        !self.invert && (is_any_source || self.path_prefix() == Some(""))
    }

    /// Whether Octavia's API has no such rule.
    pub fn is_addition(&self) -> bool {
        matches!(self.subject, Subject::Method | Subject::Query | Subject::SourceAddress)
            || self.comparison == Comparison::PathPrefix
    }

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
            (Subject::Method | Subject::SourceAddress, _) if self.alternatives().count() > Self::MOST_ALTERNATIVES => {
                Err(format!("must list at most {}", Self::MOST_ALTERNATIVES))
            }
            (Subject::Method, _) if self.alternatives().any(|method| method.parse::<Token>().is_err()) => {
                Err("must be a method such as GET, or several with commas between them".into())
            }
            (Subject::SourceAddress, _) if self.alternatives().any(|range| range.parse::<IpNet>().is_err()) => {
                Err("must be a CIDR such as 192.0.2.0/24, or several with commas between them".into())
            }
            (_, Comparison::PathPrefix) => self.value.parse::<NewPath>().map(drop),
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
        let mut keys = self.life.keys(self.verdict.pools().map(Key::under).chain([self.common.project_key()]));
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
        let matches_all = self.condition.matches_everything().then_some(Key::MatchesAll(self.listener));
        let mut keys = self.life.keys(matches_all.into_iter().chain([self.common.project_key()]));
        keys.push(Key::under(self.policy));
        keys
    }
}

accessors!(Policy: common, life in Listener(listener));
accessors!(Rule: common, life in Listener(listener));
