//! Tokens are signed, not stored: signing in commits nothing, and any holder of the key can check
//! one. Roles are looked up on each request, so taking one away works at once.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use lbaasd_core::model::{Id, Project, TokenStamp, User};
use lbaasd_core::time::Timestamp;
use lbaasd_core::to_json;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

/// With its space, it is no body of a token.
const METRICS: &str = "for metrics";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub user: Id<User>,
    pub project: Option<Id<Project>>,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    /// The first release issued tokens without one.
    #[serde(default)]
    pub stamp: Option<TokenStamp>,
}

#[derive(Clone)]
pub struct Tokens {
    signer: Hmac<Sha256>,
    pub lifetime: Duration,
}

impl Tokens {
    pub fn new(key: &[u8], lifetime: Duration) -> anyhow::Result<Self> {
        anyhow::ensure!(key.len() >= 32, "the key file is damaged: restore it from a backup");
        // The label keeps these signatures apart from any other use of the key.
        Ok(Self { signer: Hmac::new_from_slice(key)?.chain_update("token "), lifetime })
    }

    pub fn issue(&self, claims: &Claims) -> String {
        let body = BASE64.encode(to_json(claims));
        let signature = self.signer.clone().chain_update(&body).finalize().into_bytes();
        format!("{body}.{}", BASE64.encode(signature))
    }

    /// The one that never expires, and only opens `/metrics`. A user's has a dot, and this has none.
    pub fn for_metrics(&self) -> String {
        BASE64.encode(self.signer.clone().chain_update(METRICS).finalize().into_bytes())
    }

    pub fn is_for_metrics(&self, token: &str) -> bool {
        BASE64.decode(token).is_ok_and(|bytes| self.signer.clone().chain_update(METRICS).verify_slice(&bytes).is_ok())
    }

    pub fn check(&self, token: &str, now: Timestamp) -> Option<Claims> {
        let (body, signature) = token.split_once('.')?;
        self.signer.clone().chain_update(body).verify_slice(&BASE64.decode(signature).ok()?).ok()?;
        serde_json::from_slice(&BASE64.decode(body).ok()?).ok().filter(|claims: &Claims| now < claims.expires_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_with_its_key_its_claims_and_its_time() {
        let tokens = |key: u8| Tokens::new(&[key; 32], Duration::ZERO).unwrap();
        let claims = Claims {
            user: Id::new(uuid::Uuid::max()),
            project: None,
            issued_at: Timestamp(1),
            expires_at: Timestamp(9),
            stamp: None,
        };
        let token = tokens(1).issue(&claims);
        assert_eq!(tokens(1).check(&token, Timestamp(8)), Some(claims));
        assert_eq!(tokens(1).check(&token, Timestamp(9)), None);
        assert_eq!(tokens(2).check(&token, Timestamp(8)), None);
        let longer = BASE64.encode(to_json(&Claims { expires_at: Timestamp(99), ..claims }));
        assert_eq!(tokens(1).check(&format!("{longer}.{}", token.split_once('.').unwrap().1), Timestamp(8)), None);
    }
}
