//! What a certificate says of itself.

use std::collections::BTreeSet;
use std::time::Duration;

use super::KeyKind;
use crate::time::Timestamp;

/// A new certificate may come from a machine whose clock is ahead.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct CertificateInfo {
    /// In lower case, and perhaps with a wildcard.
    pub hosts: BTreeSet<String>,
    pub key_kind: KeyKind,
    /// Between these two, it and all of its chain are valid.
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl CertificateInfo {
    /// A wildcard stands for one label.
    pub fn is_for(&self, host: &str) -> bool {
        let has_wildcard = |(_, domain)| self.hosts.contains(&format!("*.{domain}"));
        self.hosts.contains(host) || host.split_once('.').is_some_and(has_wildcard)
    }

    pub fn is_not_yet_valid(&self, now: Timestamp) -> bool {
        now + CLOCK_SKEW < self.not_before
    }

    pub fn is_valid(&self, now: Timestamp) -> bool {
        !self.is_not_yet_valid(now) && now < self.not_after
    }
}
