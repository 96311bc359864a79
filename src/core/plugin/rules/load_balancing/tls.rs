//! The TLS fields of listeners and pools.

use std::collections::BTreeSet;

use crate::api::{ListenerChanges, ListenerSettings, NEEDS_TLS, Optional, PoolSettings};
use crate::model::*;
use crate::plugin::rules::limits::SNI_CERTIFICATES;
use crate::plugin::transaction::Transaction;
use crate::secrets::Purpose;

impl Transaction<'_> {
    pub(super) fn edit_listener_tls(
        &mut self,
        listener: &mut Listener,
        changes: &ListenerChanges,
    ) -> Result<(), Refusal> {
        let settings = &changes.settings;
        if listener.protocol != ListenerProtocol::TerminatedHttps {
            changes.certificates.refuse_unless_empty(NEEDS_TLS)?;
            changes.acme.refuse_unless_empty(NEEDS_TLS)?;
            return settings.refuse_tls();
        }
        let old = listener.options.tls.take();
        let (certificate, sni_certificates) = self.edit_certificates(listener, old.as_ref(), changes)?;
        let unchanged = old.clone().unwrap_or_else(|| ListenerTls::new(certificate.clone()));
        let mut tls = ListenerTls { certificate, sni_certificates, ..unchanged };

        let keyring = &mut listener.keyring;
        let authority = &settings.client_ca_tls_container_ref;
        self.edit_trust(authority, &settings.client_crl_container_ref, &mut tls.client_trust, keyring)?;
        settings.client_authentication.apply(&mut tls.client_authentication)?;
        if tls.client_authentication != ClientAuthentication::None && tls.client_trust.authority.is_none() {
            return Err(settings.client_authentication.invalid(format!("needs a '{}'", authority.path().name())));
        }
        settings.handshake().apply_to(&mut tls.handshake)?;
        settings.apply_to_hsts(&mut tls.hsts)?;
        // A listener that was stored before this rule can still be renewed, and changed in other ways.
        if old.is_none_or(|old| {
            old.handshake != tls.handshake
                || old.certificate != tls.certificate && self.check_ciphers_fit(&old, keyring).is_ok()
        }) {
            self.check_ciphers_fit(&tls, keyring).map_err(|rule| settings.tls_ciphers.invalid(rule))?;
        }
        if listener.acme.is_some() && !tls.handshake.has_a_cipher_for(KeyKind::EllipticCurve) {
            let rule = "has no cipher for the key of a certificate from ACME: add one, such as ECDHE-ECDSA-AES128-SHA";
            return Err(settings.tls_ciphers.invalid(rule));
        }
        listener.options.tls = Some(tls);
        listener.drop_unused_keys();
        Ok(())
    }

    /// Returns the default certificate and the SNI ones. That from ACME is the default if there is no other.
    fn edit_certificates(
        &mut self,
        listener: &mut Listener,
        old: Option<&ListenerTls>,
        ListenerChanges { certificates, acme, settings, .. }: &ListenerChanges,
    ) -> Result<(SecretRef, Vec<SecretRef>), Refusal> {
        let old_certificates = old.into_iter().flat_map(ListenerTls::certificates).cloned();
        let (old_from_acme, old_given): (Vec<_>, Vec<_>) = old_certificates.partition(|it| it.url == Acme::reference());
        let mut default = old.map(|tls| tls.certificate.clone()).filter(|it| old_given.contains(it));
        let mut others = old_given[usize::from(default.is_some())..].to_vec();

        let keyring = &mut listener.keyring;
        if let [first, rest @ ..] = &self.read_certificates(certificates, settings, &old_given, keyring)?[..] {
            default = Some(first.clone());
            others = rest.to_vec();
        }
        let field = &settings.default_tls_container_ref;
        let is_missing = || field.invalid("is required on a TERMINATED_HTTPS listener");
        self.edit_reference(field, Purpose::Identity, &mut default, keyring)?;
        self.edit_acme(listener, acme)?;
        if default.is_none() && listener.acme.is_none() {
            return Err(is_missing());
        }
        self.edit_sni_certificates(&settings.sni_container_refs, &mut others, &mut listener.keyring)?;

        let mut outgoing = old_given;
        let hosts_of =
            |it: &SecretRef| Some(&self.settings.vault.certificate(listener.keyring.get(&it.digest)?)?.hosts);
        // One that is only renewed is not lost. That is asked only where it matters, since there may be hundreds.
        outgoing.retain(|old| {
            listener.acme.is_some() && default.iter().chain(&others).all(|new| hosts_of(new) != hosts_of(old))
        });
        let from_acme =
            self.acme_certificates(listener, old_from_acme, &outgoing).map_err(|rule| acme.invalid(rule))?;
        let mut from_acme = from_acme.into_iter();
        let default = default.or_else(|| from_acme.next()).ok_or_else(is_missing)?;
        others.extend(from_acme);
        Ok((default, others))
    }

    /// Empty if the request brings none.
    fn read_certificates(
        &mut self,
        field: &Optional<Vec<PemText>>,
        settings: &ListenerSettings,
        known: &[SecretRef],
        keyring: &mut Keyring,
    ) -> Result<Vec<SecretRef>, Refusal> {
        let Some(texts) = field.get_ref()? else { return Ok(Vec::new()) };
        if !(1..=SNI_CERTIFICATES + 1).contains(&texts.len()) {
            return Err(field.invalid(format!("must list from 1 to {}", SNI_CERTIFICATES + 1)));
        }
        if settings.default_tls_container_ref.is_present() || settings.sni_container_refs.is_present() {
            return Err(field.invalid("cannot be given with 'default_tls_container_ref' or 'sni_container_refs'"));
        }
        let mut read = |(index, text)| {
            let reference = self.read_pem(text, known, keyring);
            reference.map_err(|rule| field.invalid(format!("has an item, at {index}, that {rule}")))
        };
        texts.iter().enumerate().map(&mut read).collect()
    }

    /// haproxy takes settings with which no handshake can succeed. The error completes "'tls_ciphers' ...".
    fn check_ciphers_fit(&self, tls: &ListenerTls, keyring: &Keyring) -> Result<(), String> {
        let handshake = &tls.handshake;
        if *handshake == Handshake::default() {
            return Ok(());
        }
        let mut served = vec![KeyKind::Rsa, KeyKind::EllipticCurve];
        served.retain(|kind| handshake.has_a_cipher_for(*kind));
        let kind_of =
            |secret: &SecretRef| Some(self.settings.vault.certificate(keyring.get(&secret.digest)?)?.key_kind);
        // A certificate that has yet to be read has no kind. The command runs again once it has.
        let fits = |secret| kind_of(secret).is_none_or(|kind| served.contains(&kind));
        if served.len() == 2 || tls.certificates().any(fits) {
            return Ok(());
        }
        let [oldest, _] = handshake.versions.range();
        let example = match kind_of(&tls.certificate) {
            Some(KeyKind::Rsa) => "ECDHE-RSA-AES128-SHA",
            _ => "ECDHE-ECDSA-AES128-SHA",
        };
        Err(format!(
            "has no cipher that works with {oldest} and the certificate's key: \
             add one, such as {example}, or take {oldest} out of 'tls_versions'"
        ))
    }

    fn edit_sni_certificates(
        &mut self,
        field: &Optional<Vec<SecretUrl>>,
        certificates: &mut Vec<SecretRef>,
        keyring: &mut Keyring,
    ) -> Result<(), Refusal> {
        if !field.is_present() {
            return Ok(());
        }
        let mut urls = field.get()?.unwrap_or_default();
        let mut seen = BTreeSet::new();
        urls.retain(|url| seen.insert(url.clone()));
        if urls.len() > SNI_CERTIFICATES {
            return Err(field.invalid(format!("must list at most {SNI_CERTIFICATES}")));
        }
        let followed = urls.into_iter().map(|url| self.follow(url, Purpose::Identity, certificates, keyring));
        *certificates =
            followed.collect::<Result<_, _>>().map_err(|rule| field.invalid(format!("has an item that {rule}")))?;
        Ok(())
    }

    pub(super) fn edit_pool_tls(&mut self, pool: &mut Pool, settings: &PoolSettings) -> Result<(), Refusal> {
        let tls = &mut pool.options.tls;
        let keyring = &mut pool.keyring;
        self.edit_reference(&settings.tls_container_ref, Purpose::Identity, &mut tls.certificate, keyring)?;
        self.edit_trust(&settings.ca_tls_container_ref, &settings.crl_container_ref, &mut tls.trust, keyring)?;
        keyring.retain(|digest, _| tls.secrets().any(|secret| secret.digest == *digest));
        Ok(())
    }
}
