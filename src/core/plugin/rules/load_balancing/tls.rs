//! The TLS fields of listeners and pools.

use std::collections::BTreeSet;

use crate::api::{ListenerSettings, Optional, PoolSettings};
use crate::model::*;
use crate::plugin::rules::limits::SNI_CERTIFICATES;
use crate::plugin::transaction::Transaction;
use crate::secrets::Purpose;

impl Transaction<'_> {
    pub(super) fn edit_listener_tls(
        &mut self,
        listener: &mut Listener,
        settings: &ListenerSettings,
    ) -> Result<(), Refusal> {
        if listener.protocol != ListenerProtocol::TerminatedHttps {
            return settings.refuse_tls();
        }
        let old = listener.options.tls.take();
        let keyring = &mut listener.keyring;
        let field = &settings.default_tls_container_ref;
        let mut certificate = old.as_ref().map(|tls| tls.certificate.clone());
        self.edit_reference(field, Purpose::Identity, &mut certificate, keyring)?;
        let certificate = certificate.ok_or_else(|| field.invalid("is required on a TERMINATED_HTTPS listener"))?;
        let mut tls = match old {
            Some(old) => ListenerTls { certificate, ..old },
            None => ListenerTls::new(certificate),
        };
        self.edit_sni_certificates(&settings.sni_container_refs, &mut tls.sni_certificates, keyring)?;

        let authority = &settings.client_ca_tls_container_ref;
        self.edit_trust(authority, &settings.client_crl_container_ref, &mut tls.client_trust, keyring)?;
        settings.client_authentication.apply(&mut tls.client_authentication)?;
        if tls.client_authentication != ClientAuthentication::None && tls.client_trust.authority.is_none() {
            return Err(settings.client_authentication.invalid(format!("needs a '{}'", authority.path().name())));
        }
        settings.handshake().apply_to(&mut tls.handshake)?;
        settings.apply_to_hsts(&mut tls.hsts)?;
        keyring.retain(|digest, _| tls.secrets().any(|secret| secret.digest == *digest));
        listener.options.tls = Some(tls);
        Ok(())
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
