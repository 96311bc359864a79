//! Requests that create secrets and containers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::*;
use crate::model::*;

request! {
    pub struct NewSecret {
        ownership: Ownership,
        id: NewId<Secret>,
        name: Optional<Name>,
        expiration: Unsupported,
        secret_type: Optional<SecretType>,
        algorithm: Optional<Name>,
        bit_length: Optional<BitLength>,
        mode: Optional<Name>,
        payload: PayloadFields,
        unknown: Unknown,
    }

    pub struct PayloadFields {
        payload: Optional<String>,
        payload_content_type: Optional<Name>,
        payload_content_encoding: Optional<Name>,
    }

    pub struct NewContainer {
        ownership: Ownership,
        id: NewId<Container>,
        name: Optional<Name>,
        kind("type"): Required<ContainerKind>,
        secret_refs: List<ContainerEntry>,
        unknown: Unknown,
    }

    pub struct ContainerEntry {
        name: Optional<Name>,
        secret_ref: Required<Name>,
        unknown: Unknown,
    }
}

pub struct DecodedPayload {
    pub is_text: bool,
    pub bytes: Vec<u8>,
}

impl PayloadFields {
    pub fn decode(&self) -> Result<Option<DecodedPayload>, Refusal> {
        let content_type = self.payload_content_type.get()?;
        let encoding = self.payload_content_encoding.get()?;
        let Some(text) = self.payload.get()? else { return Ok(None) };
        let content_type = content_type.ok_or_else(|| self.payload_content_type.invalid("is required"))?;
        let is_text = content_type.starts_with("text/plain");
        let bytes = match encoding.as_deref() {
            Some("base64") => BASE64
                .decode(text.replace(char::is_whitespace, ""))
                .map_err(|_| self.payload.invalid("is not base64"))?,
            None if is_text => text.into_bytes(),
            _ => return Err(self.payload_content_encoding.invalid("must be base64, or absent for text/plain")),
        };
        Ok(Some(DecodedPayload { is_text, bytes }))
    }
}
