//! Standalone key management: the part of Barbican that load balancers need.

mod references;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::limits::{self, SECRET_BYTES};
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Stored;

impl Transaction<'_> {
    pub fn create_secret(&mut self, mut fields: Fields) -> Result<Id<Secret>, Refusal> {
        let mut common = self.new_common(&mut fields)?;
        fields.edit("name", &mut common.name)?;
        fields.unsupported("expiration", "secrets do not expire")?;
        let secret = Secret {
            id: self.new_id(&mut fields)?,
            common,
            secret_type: fields.optional("secret_type")?.unwrap_or_default(),
            algorithm: fields.optional("algorithm")?,
            bit_length: fields.optional("bit_length")?,
            mode: fields.optional("mode")?,
            payload: self.read_payload(&mut fields)?,
        };
        fields.finish()?;
        Ok(self.records.insert(secret))
    }

    pub fn set_payload(&mut self, id: Id<Secret>, mut fields: Fields) -> Result<Id<Secret>, Refusal> {
        let mut secret = self.writable(id)?;
        let payload = self.read_payload(&mut fields)?.ok_or_else(|| fields.invalid("payload", "is required"))?;
        if secret.payload.replace(payload).is_some() {
            return Err(Refusal::PayloadAlreadySet(id.uuid()));
        }
        secret.common.updated_at = Some(self.now);
        Ok(self.records.insert(secret))
    }

    pub fn create_container(&mut self, mut fields: Fields) -> Result<Id<Container>, Refusal> {
        let mut common = self.new_common(&mut fields)?;
        fields.edit("name", &mut common.name)?;
        let mut container =
            Container { id: self.new_id(&mut fields)?, common, kind: fields.required("type")?, entries: Vec::new() };
        let entries = fields.nested_list("secret_refs")?;
        limits::check("A container", entries.len(), limits::SECRETS_IN_A_CONTAINER, "secrets")?;
        for mut entry in entries {
            let (name, url): (Name, Name) =
                (entry.optional("name")?.unwrap_or_default(), entry.required("secret_ref")?);
            entry.finish()?;
            if !name.is_empty() && container.entry(&name).is_some() {
                return Err(entry.invalid("name", "is listed twice"));
            }
            let secret = Id::at_end_of(&url).ok_or_else(|| Refusal::not_found::<Secret>(&url))?;
            container.entries.push((name, self.writable::<Secret>(secret)?.id));
        }
        fields.finish()?;
        if container.kind == ContainerKind::Certificate && container.entry("certificate").is_none() {
            return Err(fields.invalid("secret_refs", "must have one named 'certificate'"));
        }
        Ok(self.records.insert(container))
    }

    /// Listeners and pools have their own copies, so nothing holds a secret or a container back.
    pub fn delete_owned<R: Stored + Owned>(&mut self, id: Id<R>) -> Result<Id<R>, Refusal> {
        self.writable(id)?;
        self.records.remove(id);
        Ok(id)
    }

    fn read_payload(&self, fields: &mut Fields) -> Result<Option<Payload>, Refusal> {
        let content_type: Option<Name> = fields.optional("payload_content_type")?;
        let encoding: Option<Name> = fields.optional("payload_content_encoding")?;
        let Some(text) = fields.optional::<String>("payload")? else { return Ok(None) };
        let is_text = content_type
            .ok_or_else(|| fields.invalid("payload_content_type", "is required"))?
            .starts_with("text/plain");
        let bytes = match encoding.as_deref() {
            Some("base64") => BASE64
                .decode(text.replace(char::is_whitespace, ""))
                .map_err(|_| fields.invalid("payload", "is not base64"))?,
            None if is_text => text.into_bytes(),
            _ => return Err(fields.invalid("payload_content_encoding", "must be base64, or absent for text/plain")),
        };
        if !(1..=SECRET_BYTES).contains(&bytes.len()) {
            return Err(fields.invalid("payload", format!("must be from 1 to {SECRET_BYTES} bytes long")));
        }
        Ok(Some(Payload { is_text, sealed: self.settings.vault.seal(&SecretBytes::new(bytes))? }))
    }
}
