//! The TLS fields of listeners and pools.

use crate::model::*;
use crate::plugin::rules::limits::SNI_CERTIFICATES;
use crate::plugin::transaction::Transaction;
use crate::secrets::Purpose;

const DEFAULT: &str = "default_tls_container_ref";
const SNI: &str = "sni_container_refs";
const CLIENT_TRUST: [&str; 2] = ["client_ca_tls_container_ref", "client_crl_container_ref"];
const OTHERS: [&str; 6] =
    ["tls_ciphers", "tls_versions", "alpn_protocols", "hsts_max_age", "hsts_include_subdomains", "hsts_preload"];

impl Transaction<'_> {
    pub(super) fn edit_listener_tls(&mut self, listener: &mut Listener, fields: &mut Fields) -> Result<(), Refusal> {
        if listener.protocol != ListenerProtocol::TerminatedHttps {
            const RULE: &str = "needs a TERMINATED_HTTPS listener";
            if fields.optional::<ClientAuthentication>("client_authentication")?.unwrap_or_default()
                != ClientAuthentication::None
            {
                return Err(fields.invalid("client_authentication", RULE));
            }
            return fields.out_of_place(&[&[DEFAULT, SNI][..], &CLIENT_TRUST, &OTHERS].concat(), RULE);
        }
        let (old, keyring) = (listener.options.tls.take(), &mut listener.keyring);
        let mut certificate = old.as_ref().map(|tls| tls.certificate.clone());
        self.edit_reference((fields, DEFAULT), Purpose::Identity, &mut certificate, keyring)?;
        let certificate =
            certificate.ok_or_else(|| fields.invalid(DEFAULT, "is required on a TERMINATED_HTTPS listener"))?;
        let mut tls = match old {
            Some(old) => ListenerTls { certificate, ..old },
            None => {
                let (sni_certificates, client_authentication, client_trust, handshake, hsts) = Default::default();
                ListenerTls { certificate, sni_certificates, client_authentication, client_trust, handshake, hsts }
            }
        };
        if fields.mentions(SNI) {
            let (mut urls, mut seen): (Vec<Name>, _) =
                (fields.optional(SNI)?.unwrap_or_default(), std::collections::BTreeSet::new());
            urls.retain(|url| seen.insert(url.clone()));
            if urls.len() > SNI_CERTIFICATES {
                return Err(fields.invalid(SNI, format!("must list at most {SNI_CERTIFICATES}")));
            }
            let followed =
                urls.into_iter().map(|url| self.follow(url, Purpose::Identity, &tls.sni_certificates, keyring));
            tls.sni_certificates = followed
                .collect::<Result<_, _>>()
                .map_err(|rule| fields.invalid(SNI, format!("has an item that {rule}")))?;
        }
        self.edit_trust(fields, CLIENT_TRUST, &mut tls.client_trust, keyring)?;
        fields.edit("client_authentication", &mut tls.client_authentication)?;
        if tls.client_authentication != ClientAuthentication::None && tls.client_trust.authority.is_none() {
            return Err(fields.invalid("client_authentication", format!("needs a '{}'", CLIENT_TRUST[0])));
        }
        tls.handshake.edit(fields)?;
        tls.hsts.edit(fields)?;
        keyring.retain(|digest, _| tls.secrets().any(|secret| secret.digest == *digest));
        listener.options.tls = Some(tls);
        Ok(())
    }

    pub(super) fn edit_pool_tls(&mut self, pool: &mut Pool, fields: &mut Fields) -> Result<(), Refusal> {
        let (tls, keyring) = (&mut pool.options.tls, &mut pool.keyring);
        self.edit_reference((fields, "tls_container_ref"), Purpose::Identity, &mut tls.certificate, keyring)?;
        self.edit_trust(fields, ["ca_tls_container_ref", "crl_container_ref"], &mut tls.trust, keyring)?;
        keyring.retain(|digest, _| tls.secrets().any(|secret| secret.digest == *digest));
        Ok(())
    }
}
