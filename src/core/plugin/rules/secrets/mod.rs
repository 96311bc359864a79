//! Standalone key management: the part of Barbican that load balancers need.

mod references;

use super::limits::{self, SECRET_BYTES};
use crate::api::{ContainerEntry, DecodedPayload, NewContainer, NewSecret, PayloadFields};
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Stored;

impl Transaction<'_> {
    pub fn create_secret(&mut self, request: &NewSecret) -> Result<Id<Secret>, Refusal> {
        let mut common = self.new_common(&request.ownership)?;
        request.name.apply(&mut common.name)?;
        request.expiration.refuse("secrets do not expire")?;
        let secret = Secret {
            id: self.new_id(&request.id)?,
            common,
            secret_type: request.secret_type.get()?.unwrap_or_default(),
            algorithm: request.algorithm.get()?,
            bit_length: request.bit_length.get()?,
            mode: request.mode.get()?,
            payload: self.encrypt_payload(&request.payload)?,
        };
        request.unknown.refuse()?;
        Ok(self.records.insert(secret))
    }

    pub fn set_payload(&mut self, id: Id<Secret>, request: &PayloadFields) -> Result<Id<Secret>, Refusal> {
        let mut secret = self.writable(id)?;
        let payload = self.encrypt_payload(request)?.ok_or_else(|| request.payload.invalid("is required"))?;
        if secret.payload.replace(payload).is_some() {
            return Err(Refusal::PayloadAlreadySet(id.uuid()));
        }
        secret.common.updated_at = Some(self.now);
        Ok(self.records.insert(secret))
    }

    pub fn create_container(&mut self, request: &NewContainer) -> Result<Id<Container>, Refusal> {
        let mut common = self.new_common(&request.ownership)?;
        request.name.apply(&mut common.name)?;
        let mut container =
            Container { id: self.new_id(&request.id)?, common, kind: request.kind.required()?, entries: Vec::new() };
        let entries = request.secret_refs.items()?;
        limits::check("A container", entries.len(), limits::SECRETS_IN_A_CONTAINER, "secrets")?;
        for ContainerEntry { name: name_field, secret_ref, unknown } in entries {
            let name = name_field.get()?.unwrap_or_default();
            let url = secret_ref.required()?;
            unknown.refuse()?;
            if !name.is_empty() && container.entry(&name).is_some() {
                return Err(name_field.invalid("is listed twice"));
            }
            let secret = Id::at_end_of(&url).ok_or_else(|| Refusal::not_found::<Secret>(&url))?;
            container.entries.push((name, self.writable::<Secret>(secret)?.id));
        }
        request.unknown.refuse()?;
        if container.kind == ContainerKind::Certificate && container.entry("certificate").is_none() {
            return Err(request.secret_refs.invalid("must have one named 'certificate'"));
        }
        Ok(self.records.insert(container))
    }

    /// Listeners and pools have their own copies, so nothing holds a secret or a container back.
    pub fn delete_owned<R: Stored + Owned>(&mut self, id: Id<R>) -> Result<Id<R>, Refusal> {
        self.writable(id)?;
        self.records.remove(id);
        Ok(id)
    }

    fn encrypt_payload(&self, request: &PayloadFields) -> Result<Option<Payload>, Refusal> {
        let Some(DecodedPayload { is_text, bytes }) = request.decode()? else { return Ok(None) };
        if !(1..=SECRET_BYTES).contains(&bytes.len()) {
            return Err(request.payload.invalid(format!("must be from 1 to {SECRET_BYTES} bytes long")));
        }
        Ok(Some(Payload { is_text, encrypted: self.settings.vault.encrypt(&SecretBytes::new(bytes))? }))
    }
}
