//! What is amiss with listeners' certificates: their dates, and hosts that two of them share.

use std::collections::{BTreeMap, BTreeSet};

use super::{DryRun, Snapshot};
use crate::model::*;
use crate::secrets::Vault;
use crate::time::Timestamp;

/// One that a change would put into use, although it has expired or is not valid yet.
#[derive(Debug)]
pub struct InvalidCertificate {
    pub port: PortNumber,
    pub reference: SecretUrl,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Snapshot {
    /// For each certificate that a listener presents, once for its reference: when the first of its chain expires.
    pub fn certificate_expiries<'a>(&self, listener: &'a Listener) -> impl Iterator<Item = (&'a SecretUrl, Timestamp)> {
        let mut expiries = BTreeMap::new();
        for (url, certificate) in certificates(listener, &self.settings.vault) {
            // A container that was read twice may have changed in between.
            let first = expiries.entry(url).or_insert(certificate.not_after);
            *first = certificate.not_after.min(*first);
        }
        expiries.into_iter()
    }

    pub(super) fn not_yet_valid_certificate<'a>(
        &self,
        listener: &'a Listener,
        now: Timestamp,
    ) -> Option<&'a SecretUrl> {
        certificates(listener, &self.settings.vault).find(|(_, it)| it.is_not_yet_valid(now)).map(|(url, _)| url)
    }

    /// One that has two certificates with the same kind of key. haproxy's choice between them changes with each renewal.
    pub(super) fn host_with_two_certificates<'a>(&self, listener: &'a Listener) -> Option<&'a str> {
        let mut owners = BTreeMap::new();
        certificates(listener, &self.settings.vault).find_map(|(url, certificate)| {
            let is_rsa = certificate.key_kind == KeyKind::Rsa;
            let mut hosts = certificate.hosts.iter().map(String::as_str);
            hosts.find(|host| *owners.entry((*host, is_rsa)).or_insert(url) != url)
        })
    }
}

impl DryRun {
    /// Those that a listener did not have before.
    pub fn invalid_certificates(&self, vault: &Vault, now: Timestamp) -> Vec<InvalidCertificate> {
        let mut invalid = Vec::new();
        for listener in self.touched.iter().flat_map(|id| self.after.alive_under::<Listener, _>(*id)) {
            let old = self.before.get(listener.id).and_then(|old| old.options.tls.as_ref());
            let known = BTreeSet::from_iter(old.into_iter().flat_map(ListenerTls::certificates).map(|it| &it.url));
            for (url, certificate) in certificates(listener, vault) {
                if !known.contains(url) && !certificate.is_valid(now) {
                    let CertificateInfo { not_before, not_after, .. } = *certificate;
                    invalid.push(InvalidCertificate {
                        port: listener.port,
                        reference: url.clone(),
                        not_before,
                        not_after,
                    });
                }
            }
        }
        invalid
    }
}

fn certificates<'a>(
    listener: &'a Listener,
    vault: &Vault,
) -> impl Iterator<Item = (&'a SecretUrl, &'a CertificateInfo)> {
    let secrets = listener.options.tls.iter().flat_map(ListenerTls::certificates);
    secrets.filter_map(|secret| Some((&secret.url, vault.certificate(listener.keyring.get(&secret.digest)?)?)))
}
