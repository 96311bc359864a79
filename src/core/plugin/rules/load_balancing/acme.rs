//! A listener's `acme`, and what becomes of its orders.

use std::collections::BTreeSet;

use crate::acme::{self, AccountKey, OrderEvent};
use crate::api::Optional;
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::secrets::{Leaf, PemSource, Purpose, self_signed};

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
                Acme { hosts, thumbprint, issued: old.and_then(|acme| acme.issued), attempts: Attempts::default() }
            }
        });
        Ok(())
    }

    /// The certificate that serves a listener's `acme` hosts, if it has any. `outgoing` is a given one that it is losing.
    pub(super) fn acme_certificate(
        &self,
        listener: &mut Listener,
        old: Option<&ListenerTls>,
        outgoing: Option<&SecretRef>,
    ) -> Result<Option<SecretRef>, String> {
        let Some(acme) = &listener.acme else { return Ok(None) };
        let present = old.into_iter().flat_map(ListenerTls::certificates).find(|it| it.url == Acme::reference());
        if present.is_some() && acme.issued.is_some() {
            return Ok(present.cloned());
        }
        match outgoing.and_then(|outgoing| self.keep_until_issued(listener, outgoing)).or(present.cloned()) {
            Some(certificate) => Ok(Some(certificate)),
            None => self.stand_in(listener).map(Some),
        }
    }

    /// So that a site which changes to ACME stays up if its first order fails.
    fn keep_until_issued(&self, listener: &mut Listener, outgoing: &SecretRef) -> Option<SecretRef> {
        let leaf = self.leaf_in(listener.keyring.get(&outgoing.digest)?)?;
        let acme = listener.acme.as_mut()?;
        let hosts = acme.hosts.iter().filter(|host| leaf.is_for(host.as_str())).cloned().collect();
        acme.issued = Some(IssuedCertificate { hosts, renew_at: None });
        Some(SecretRef { url: Acme::reference(), digest: outgoing.digest.clone() })
    }

    fn leaf_in(&self, pem: &Encrypted) -> Option<Leaf> {
        Leaf::of(&self.settings.vault.decrypt(pem).ok()?)
    }

    fn check_hosts(&self, hosts: &BTreeSet<DomainName>) -> Result<(), String> {
        if !self.settings.has_acme {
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
        let is_due = acme::is_due(&self.records, &listener, self.now);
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
                    let attempts = Attempts { count: 0, failure: None, ..acme.attempts };
                    return Ok(
                        self.save(Listener { acme: Some(Acme { issued: Some(issued), attempts, ..acme }), ..listener })
                    );
                }
                Err(rule) => {
                    let detail = format!("what the authority has sent {rule}");
                    acme.attempts.failure = Some(AcmeFailure::new(AcmeCause::UnusableCertificate, detail));
                }
            },
        }
        Ok(self.records.insert(Listener { acme: Some(acme), ..listener }))
    }

    /// Changes nothing if the certificate would serve clients worse than the old one.
    fn install(
        &self,
        listener: &mut Listener,
        hosts: &BTreeSet<DomainName>,
        pem: &SecretBytes,
    ) -> Result<IssuedCertificate, String> {
        let (reference, encrypted) = self.read_own_pem(pem)?;
        let leaf = self.leaf_in(&encrypted).ok_or("cannot be read")?;
        if let Some(host) = hosts.iter().find(|host| !leaf.is_for(host.as_str())) {
            return Err(format!("is not for {host}"));
        }
        if leaf.not_after <= self.now {
            return Err("has expired".into());
        }
        let tls = listener.options.tls.as_mut().ok_or("is for a listener without TLS")?;
        listener.keyring.insert(reference.digest.clone(), encrypted);
        let places = [&mut tls.certificate].into_iter().chain(&mut tls.sni_certificates);
        for place in places.filter(|place| place.url == reference.url) {
            *place = reference.clone();
        }
        listener.drop_unused_keys();
        Ok(IssuedCertificate { hosts: hosts.clone(), renew_at: Some(acme::renewal_time(self.now, leaf.not_after)) })
    }
}
