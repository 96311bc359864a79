//! A listener's `acme`, and what becomes of its orders.

use std::collections::BTreeSet;

use crate::acme::{self, AccountKey, OrderEvent};
use crate::api::Optional;
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::secrets::{PemSource, Purpose, self_signed};

impl Transaction<'_> {
    pub(super) fn edit_acme(&self, listener: &mut Listener, field: &Optional<Vec<DomainName>>) -> Result<(), Refusal> {
        let old = listener.acme.take();
        let hosts = field.updated(old.iter().flat_map(|acme| acme.hosts.clone()).collect(), Vec::new())?;
        let hosts = BTreeSet::from_iter(hosts);
        if hosts.is_empty() {
            return Ok(());
        }
        listener.acme = Some(match old {
            // Its owner may have mended what made the orders fail.
            Some(mut acme) if acme.hosts == hosts => {
                acme.attempts.count = acme.attempts.count.min(acme::ATTEMPTS_AFTER_A_CHANGE);
                acme
            }
            old => {
                self.check_hosts(&hosts).map_err(|rule| field.invalid(rule))?;
                let key = AccountKey::of(&listener.common.project_id, &self.settings.vault);
                let thumbprint = key
                    .map_err(|error| field.invalid(format!("needs a key that OpenSSL cannot make: {error}")))?
                    .thumbprint;
                let issued = old.and_then(|acme| acme.issued);
                Box::new(Acme { hosts, thumbprint, issued, attempts: Attempts::default() })
            }
        });
        Ok(())
    }

    /// The certificates that serve a listener's `acme` hosts. `present` did so until now, and `outgoing` are given
    /// ones that it is losing. Those stay while they are needed, so that a site which changes to ACME outlasts a failed order.
    pub(super) fn acme_certificates(
        &self,
        listener: &mut Listener,
        present: Vec<SecretRef>,
        outgoing: &[SecretRef],
    ) -> Result<Vec<SecretRef>, String> {
        let Some(acme) = &mut listener.acme else { return Ok(Vec::new()) };
        let mut covered = BTreeSet::new();
        let mut needed = Vec::new();
        for SecretRef { digest, .. } in present.iter().chain(outgoing) {
            let certificate = listener.keyring.get(digest).and_then(|pem| self.settings.vault.certificate(pem));
            let Some(certificate) = certificate.filter(|it| it.is_valid(self.now)) else { continue };
            let count_before = covered.len();
            covered.extend(acme.hosts.iter().filter(|host| certificate.is_for(host.as_str())).cloned());
            if covered.len() > count_before {
                needed.push(SecretRef { url: Acme::reference(), digest: digest.clone() });
            }
        }
        if needed.is_empty() {
            return Ok(if present.is_empty() { vec![self.stand_in(listener)?] } else { present });
        }
        if needed != present {
            acme.issued = Some(IssuedCertificate { hosts: covered, renew_at: None, directory: None });
        }
        Ok(needed)
    }

    fn check_hosts(&self, hosts: &BTreeSet<DomainName>) -> Result<(), String> {
        if self.settings.acme_directory.is_none() {
            return Err("needs a certificate authority: ask an administrator to add [acme] to lbaasd's settings".into());
        }
        if hosts.len() > Acme::MOST_HOSTS {
            return Err(format!("must list at most {}", Acme::MOST_HOSTS));
        }
        match hosts.iter().find(|host| !host.as_str().contains('.') || host.as_str().contains('_')) {
            Some(host) => Err(format!("names '{host}', for which no authority gives a certificate")),
            None => Ok(()),
        }
    }

    /// haproxy opens no TLS port without a certificate. In this one's place, the first real one needs no reload.
    fn stand_in(&self, listener: &mut Listener) -> Result<SecretRef, String> {
        const YEAR_9999: i64 = 253_402_300_799;
        let key = self.settings.vault.derive("acme stand-in ", listener.id.uuid().as_bytes());
        let pem =
            self_signed(&key, "no-certificate-yet.invalid", &[], 0..YEAR_9999).map_err(|error| error.to_string())?;
        let (reference, pem) = self.read_own_pem(&SecretBytes::new(pem))?;
        listener.keyring.insert(reference.digest.clone(), pem);
        Ok(reference)
    }

    /// lbaasd has made the key itself, so reading it is quick.
    fn read_own_pem(&self, pem: &SecretBytes) -> Result<(SecretRef, Encrypted), String> {
        let vault = &self.settings.vault;
        let parts = vec![vault.encrypt(pem).map_err(|refusal| refusal.to_string())?];
        let (digest, encrypted) = PemSource { purpose: Purpose::Identity, parts, passphrase: None }.read(vault).1?;
        Ok((SecretRef { url: Acme::reference(), digest }, encrypted))
    }

    /// Only a new certificate is a change that the hosts must apply.
    pub fn note_order(&mut self, id: ListenerId, event: OrderEvent) -> Result<ListenerId, Refusal> {
        let mut listener = self.writable_child(id)?;
        let is_due = acme::is_due(&self.records, &listener, self.settings.acme_directory.as_deref(), self.now);
        let mut acme = listener.acme.take().ok_or(Refusal::Stale)?;
        match event {
            OrderEvent::Begins if !is_due => return Err(Refusal::Stale),
            OrderEvent::Begins => {
                acme.attempts.count = acme.attempts.count.saturating_add(1);
                acme.attempts.last_at = Some(self.now);
            }
            // Its hosts have changed since this order began.
            _ if acme.attempts.count == 0 => return Err(Refusal::Stale),
            OrderEvent::Failed(failure) => acme.attempts.failure = Some(failure),
            OrderEvent::Issued(pem) => match self.install(&mut listener, &acme.hosts, &pem) {
                Ok(issued) => {
                    acme.attempts = Attempts { count: 0, failure: None, ..acme.attempts };
                    acme.issued = Some(issued);
                    return Ok(self.save(Listener { acme: Some(acme), ..listener }));
                }
                Err(rule) => {
                    let detail = format!("what the authority has sent {rule}");
                    acme.attempts.failure = Some(AcmeFailure::new(AcmeCause::UnusableCertificate, detail));
                }
            },
        }
        Ok(self.records.insert(Listener { acme: Some(acme), ..listener }))
    }

    /// Changes nothing unless the certificate is valid, and for all the hosts.
    fn install(
        &self,
        listener: &mut Listener,
        hosts: &BTreeSet<DomainName>,
        pem: &SecretBytes,
    ) -> Result<IssuedCertificate, String> {
        let (reference, encrypted) = self.read_own_pem(pem)?;
        let certificate = self.settings.vault.certificate(&encrypted).ok_or("cannot be read")?.clone();
        if let Some(host) = hosts.iter().find(|host| !certificate.is_for(host.as_str())) {
            return Err(format!("is not for {host}"));
        }
        if !certificate.is_valid(self.now) {
            return Err("has expired, or is not valid yet".into());
        }
        let tls = listener.options.tls.as_mut().ok_or("is for a listener without TLS")?;
        listener.keyring.insert(reference.digest.clone(), encrypted);
        tls.sni_certificates.retain(|other| other.url != reference.url);
        if tls.certificate.url == reference.url {
            tls.certificate = reference;
        } else {
            tls.sni_certificates.push(reference);
        }
        listener.drop_unused_keys();
        Ok(IssuedCertificate {
            hosts: hosts.clone(),
            renew_at: Some(acme::renewal_time(self.now, certificate.not_after)),
            directory: self.settings.acme_directory.clone(),
        })
    }
}
