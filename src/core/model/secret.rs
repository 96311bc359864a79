//! Secrets and containers as Barbican has them, and the forms that secret bytes take.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Common, FromField, Id, Key, Kind, Name, Record, accessors};
use crate::hash::sha256;
use crate::model::CertificateInfo;

/// Bytes that cannot be printed. They are encoded only for an agent, and for its owner-only files.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretBytes(Arc<[u8]>);

impl SecretBytes {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into().into())
    }

    pub fn reveal(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for SecretBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretBytes(..)")
    }
}

impl Serialize for SecretBytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for SecretBytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64
            .decode(String::deserialize(deserializer)?)
            .map(Self::new)
            .map_err(|_| serde::de::Error::custom("a secret is not base64"))
    }
}

/// Secret bytes under the vault's key: the only form in which a record holds them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Encrypted(pub SecretBytes, #[serde(skip)] std::sync::OnceLock<Option<Box<CertificateInfo>>>);

impl Eq for Encrypted {}

impl PartialEq for Encrypted {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Encrypted {
    pub fn new(bytes: SecretBytes) -> Self {
        Self(bytes, Default::default())
    }

    /// Every status asks, and parsing is slow, so `read` runs only once.
    pub fn certificate(&self, read: impl FnOnce() -> Option<CertificateInfo>) -> Option<&CertificateInfo> {
        self.1.get_or_init(|| read().map(Box::new)).as_deref()
    }

    pub fn size(&self) -> usize {
        self.0.reveal().len()
    }
}

/// The digest of a PEM file, which is also its name on a host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SecretDigest(pub String);

text!(
    /// A reference to a secret or a container. Only the id at its end is used.
    SecretUrl, at most 255
);

impl SecretUrl {
    /// For a certificate that is not in any secret.
    pub fn builtin(text: impl Into<Arc<str>>) -> Self {
        Self(text.into())
    }
}

/// A certificate with its key and its chain, which a request brings in place of a reference to a secret.
#[derive(Clone, Debug)]
pub struct PemText(pub SecretBytes);

impl PemText {
    const MOST_BYTES: usize = 1 << 20;

    /// What the API shows in its place. A client can work it out, and so tell whether its file has changed.
    pub fn reference(&self) -> SecretUrl {
        SecretUrl::builtin(format!("sha256:{}", hex::encode(sha256(self.0.reveal()))))
    }
}

impl FromField for PemText {
    fn from_field(value: serde_json::Value) -> Result<Self, String> {
        match String::from_field(value)? {
            text if text.len() > Self::MOST_BYTES => Err(format!("must be at most {} bytes long", Self::MOST_BYTES)),
            text => Ok(Self(SecretBytes::new(text))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    /// As the client gave it.
    pub url: SecretUrl,
    pub digest: SecretDigest,
}

/// A listener's or pool's own copies of what it refers to, so that it needs no secret again.
pub type Keyring = BTreeMap<SecretDigest, Encrypted>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Secret {
    pub id: Id<Secret>,
    pub common: Common,
    pub secret_type: SecretType,
    /// These three only describe it.
    pub algorithm: Option<Name>,
    pub bit_length: Option<BitLength>,
    pub mode: Option<Name>,
    /// It may be added once, later.
    pub payload: Option<Payload>,
}

choice!(
    #[derive(Default)]
    SecretType {
        #[default] Opaque = "opaque", Symmetric = "symmetric", Public = "public", Private = "private",
        Passphrase = "passphrase", Certificate = "certificate",
    }
);
bounded!(BitLength(u32): 1..=65_535);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payload {
    pub is_text: bool,
    #[serde(rename = "sealed")]
    pub encrypted: Encrypted,
}

impl Payload {
    pub fn content_type(&self) -> &'static str {
        if self.is_text { "text/plain" } else { "application/octet-stream" }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Container {
    pub id: Id<Container>,
    pub common: Common,
    pub kind: ContainerKind,
    pub entries: Vec<(Name, Id<Secret>)>,
}

choice!(ContainerKind { Generic = "generic", Rsa = "rsa", Certificate = "certificate" });

impl Container {
    pub fn entry(&self, name: &str) -> Option<Id<Secret>> {
        self.entries.iter().find(|(own, _)| &**own == name).map(|(_, secret)| *secret)
    }
}

impl Record for Secret {
    const KIND: Kind = Kind("secret");

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        vec![self.common.project_key()]
    }
}

impl Record for Container {
    const KIND: Kind = Kind("container");

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        vec![self.common.project_key()]
    }
}

accessors!(Secret: common);
accessors!(Container: common);
