//! When listeners' certificates expire.

use std::collections::BTreeMap;

use super::{DryRun, Snapshot};
use crate::model::*;
use crate::secrets::{self, Vault};
use crate::time::Timestamp;

/// One that a change would put into use.
#[derive(Debug)]
pub struct ExpiredCertificate {
    pub port: PortNumber,
    pub reference: SecretUrl,
    pub expired_at: Timestamp,
}

impl Snapshot {
    /// For each certificate that a listener presents, once for its reference: when the first of its chain expires.
    pub fn certificate_expiries<'a>(&self, listener: &'a Listener) -> impl Iterator<Item = (&'a SecretUrl, Timestamp)> {
        expiries(listener, &self.settings.vault).into_iter()
    }
}

impl DryRun {
    /// Those that a listener did not have before.
    pub fn expired_certificates(&self, vault: &Vault, now: Timestamp) -> Vec<ExpiredCertificate> {
        let mut expired = Vec::new();
        for listener in self.touched.iter().flat_map(|id| self.after.alive_under::<Listener, _>(*id)) {
            let old = self.before.get(listener.id);
            if old.is_some_and(|old| old.options.tls == listener.options.tls) {
                continue;
            }
            let known = old.map(|old| expiries(old, vault)).unwrap_or_default();
            for (url, expiry) in expiries(listener, vault) {
                if expiry <= now && !known.contains_key(url) {
                    expired.push(ExpiredCertificate {
                        port: listener.port,
                        reference: url.clone(),
                        expired_at: expiry,
                    });
                }
            }
        }
        expired
    }
}

fn expiries<'a>(listener: &'a Listener, vault: &Vault) -> BTreeMap<&'a SecretUrl, Timestamp> {
    let mut expiries = BTreeMap::new();
    for secret in listener.options.tls.iter().flat_map(ListenerTls::certificates) {
        let Some(encrypted) = listener.keyring.get(&secret.digest) else { continue };
        let Some(expiry) = encrypted.expiry(|| secrets::expiry(&vault.decrypt(encrypted).ok()?)) else { continue };
        // A container that was read twice may have changed in between.
        let first = expiries.entry(&secret.url).or_insert(expiry);
        *first = expiry.min(*first);
    }
    expiries
}
