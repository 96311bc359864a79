//! Encoding and decoding JSON.

use serde::Serialize;
use serde::de::{DeserializeOwned, Error};

/// Encodes one of our own types.
#[expect(clippy::expect_used, reason = "JSON only refuses map keys that are not text, and we have none")]
pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our types encode as JSON")
}

/// It goes by way of text, so that a type has one compiled decoder, and not another for bytes.
pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    serde_json::from_str(str::from_utf8(bytes).map_err(Error::custom)?)
}

/// A message, or a large type that `src/io` saves. With [`to_json`] and [`from_json`], that crate would compile the encoders
/// and decoders of all its parts a second time.
pub trait Json: Sized {
    fn to_json(&self) -> String;
    fn from_json(bytes: &[u8]) -> serde_json::Result<Self>;
}

macro_rules! impl_json {
    ($($type:ty),+) => {$(
        impl $crate::Json for $type {
            fn to_json(&self) -> String {
                $crate::to_json(self)
            }

            fn from_json(bytes: &[u8]) -> serde_json::Result<Self> {
                $crate::from_json(bytes)
            }
        }
    )+};
}
