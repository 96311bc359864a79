//! Following a listener's or pool's references to secrets. Each is read once, when it is set.

use crate::api::Optional;
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::secrets::{PemSource, Purpose};
use crate::state::Stored;

impl Transaction<'_> {
    /// Reads a field that refers to one secret. Dropping or repeating a reference reads nothing.
    pub fn edit_reference(
        &mut self,
        field: &Optional<SecretUrl>,
        purpose: Purpose,
        reference: &mut Option<SecretRef>,
        keyring: &mut Keyring,
    ) -> Result<(), Refusal> {
        if field.is_present() {
            let followed = field.get()?.map(|url| self.follow(url, purpose, reference.as_slice(), keyring));
            *reference = followed.transpose().map_err(|rule| field.invalid(rule))?;
        }
        Ok(())
    }

    pub fn edit_trust(
        &mut self,
        authority: &Optional<SecretUrl>,
        revocations: &Optional<SecretUrl>,
        trust: &mut Trust,
        keyring: &mut Keyring,
    ) -> Result<(), Refusal> {
        self.edit_reference(authority, Purpose::Authority, &mut trust.authority, keyring)?;
        self.edit_reference(revocations, Purpose::Revocations, &mut trust.revocations, keyring)?;
        if trust.revocations.is_some() && trust.authority.is_none() {
            return Err(revocations.invalid(format!("needs a '{}'", authority.path().name())));
        }
        Ok(())
    }

    /// The error completes "'the field' ...".
    pub fn follow(
        &mut self,
        url: SecretUrl,
        purpose: Purpose,
        known: &[SecretRef],
        keyring: &mut Keyring,
    ) -> Result<SecretRef, String> {
        if let Some(known) = known.iter().find(|known| known.url == url) {
            return Ok(known.clone());
        }
        let (parts, passphrase) = match self.visible::<Container>(Id::at_end_of(&url)) {
            Some(container) => {
                let parts = ["certificate", "private_key", "intermediates"]
                    .into_iter()
                    .filter_map(|name| container.entry(name));
                let passphrase =
                    container.entry("private_key_passphrase").map(|id| self.payload(Some(id))).transpose()?;
                (parts.map(|id| self.payload(Some(id))).collect::<Result<Vec<_>, _>>()?, passphrase)
            }
            None => (vec![self.payload(Id::at_end_of(&url))?], None),
        };
        self.keep(url, PemSource { purpose, parts, passphrase }, keyring)
    }

    /// Like [`Self::follow`], for a certificate that the request has brought.
    pub fn read_pem(
        &mut self,
        text: &PemText,
        known: &[SecretRef],
        keyring: &mut Keyring,
    ) -> Result<SecretRef, String> {
        let url = text.reference();
        if let Some(known) = known.iter().find(|known| known.url == url) {
            return Ok(known.clone());
        }
        let parts = vec![self.settings.vault.encrypt(&text.0).map_err(|refusal| refusal.to_string())?];
        self.keep(url, PemSource { purpose: Purpose::Identity, parts, passphrase: None }, keyring)
    }

    fn keep(&mut self, url: SecretUrl, source: PemSource, keyring: &mut Keyring) -> Result<SecretRef, String> {
        let (digest, pem) = self.pem_cache.look_up(source, &self.settings.vault)?;
        keyring.insert(digest.clone(), pem);
        Ok(SecretRef { url, digest })
    }

    fn payload(&self, id: Option<Id<Secret>>) -> Result<Encrypted, String> {
        let secret =
            self.visible(id).ok_or("must refer to a secret or container of your project, with all its parts")?;
        Ok(secret.payload.as_ref().ok_or("refers to a secret that has no payload")?.encrypted.clone())
    }

    fn visible<R: Stored + Owned>(&self, id: Option<Id<R>>) -> Option<&R> {
        self.records.get(id?).filter(|record| self.caller.needs_in(&record.common().project_id, Access::Write).is_ok())
    }
}
