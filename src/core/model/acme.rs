//! A listener's certificate from an ACME authority, and how the orders for it have gone.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{DomainName, SecretUrl};
use crate::time::Timestamp;

/// The certificate itself is among the listener's others, under [`Acme::reference`]. So are any that the listener
/// was given before, and keeps until an order succeeds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acme {
    pub hosts: BTreeSet<DomainName>,
    /// Of the key of the project's account. It is the second half of every challenge's answer.
    pub thumbprint: String,
    /// Until there is one, the listener has a certificate that no client trusts.
    pub issued: Option<IssuedCertificate>,
    pub attempts: Attempts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IssuedCertificate {
    pub hosts: BTreeSet<DomainName>,
    /// `None` while some of those hosts are served by a certificate that was given.
    pub renew_at: Option<Timestamp>,
    /// That of the authority which gave it.
    pub directory: Option<String>,
}

/// Each is stored before it begins, so that a controller which keeps crashing does not keep ordering.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempts {
    /// Since the last success.
    pub count: u32,
    pub last_at: Option<Timestamp>,
    pub failure: Option<AcmeFailure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AcmeFailure {
    pub cause: AcmeCause,
    /// Mostly the authority's own words.
    pub detail: String,
}

choice!(AcmeCause {
    Unreachable = "unreachable",
    /// The authority could not fetch a challenge's answer.
    Validation = "validation",
    RateLimited = "rate_limited",
    Refused = "refused",
    UnusableCertificate = "unusable_certificate",
});

impl AcmeFailure {
    pub fn new(cause: AcmeCause, detail: impl std::fmt::Display) -> Self {
        Self { cause, detail: format!("{:.500}", detail.to_string().replace(char::is_control, " ")) }
    }
}

impl Acme {
    /// Where the authority fetches the answers to its challenges.
    pub const CHALLENGE_PORT: u16 = 80;
    pub const MOST_HOSTS: usize = 100;

    pub fn reference() -> SecretUrl {
        SecretUrl::builtin("acme")
    }

    /// Whether the authority has given a certificate for all the hosts.
    pub fn is_issued(&self) -> bool {
        self.issued.as_ref().is_some_and(|issued| issued.renew_at.is_some()) && self.uncovered_hosts().next().is_none()
    }

    /// Those that the present certificate is not for.
    pub fn uncovered_hosts(&self) -> impl Iterator<Item = &DomainName> {
        self.hosts.iter().filter(|host| self.issued.as_ref().is_none_or(|issued| !issued.hosts.contains(host)))
    }
}
