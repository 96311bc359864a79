//! Tokens are signed, not stored: signing in commits nothing, and any holder of the key can check
//! one. Roles are looked up on each request, so taking one away works at once.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use lbaasd_core::model::{ApplicationCredential, Caller, Id, Project, TokenStamp, User};
use lbaasd_core::state::Records;
use lbaasd_core::time::Timestamp;
use lbaasd_core::to_json;
use ring::hmac;
use serde::{Deserialize, Serialize};

/// It keeps these signatures apart from any other use of the key.
const LABEL: &[u8] = b"token ";
/// With its space, it is no body of a token.
const METRICS: &str = "for metrics";
/// An earlier release would give such a token all its user's roles. It cannot read one that begins with this.
const OF_A_CREDENTIAL: &str = "~";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub user: Id<User>,
    pub project: Option<Id<Project>>,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
    /// The first release issued tokens without one.
    #[serde(default)]
    pub stamp: Option<TokenStamp>,
    /// The token holds only while this does, and has only its roles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<Id<ApplicationCredential>>,
}

impl Claims {
    /// What its bearer may do right now.
    pub fn caller(&self, records: &Records) -> Option<Caller> {
        match self.credential {
            Some(credential) => records.credential_caller(records.get(credential)?),
            None => records.caller(self.user, self.project?),
        }
    }
}

#[derive(Clone)]
pub struct Tokens {
    key: hmac::Key,
    pub lifetime: Duration,
}

impl Tokens {
    pub fn new(key: &[u8], lifetime: Duration) -> anyhow::Result<Self> {
        anyhow::ensure!(key.len() >= 32, "the key file is damaged: restore it from a backup");
        Ok(Self { key: hmac::Key::new(hmac::HMAC_SHA256, key), lifetime })
    }

    pub fn issue(&self, claims: &Claims) -> String {
        let mark = if claims.credential.is_some() { OF_A_CREDENTIAL } else { "" };
        let body = format!("{mark}{}", BASE64.encode(to_json(claims)));
        format!("{body}.{}", self.sign(&body))
    }

    /// The one that never expires, and only opens `/metrics`. A user's has a dot, and this has none.
    pub fn for_metrics(&self) -> String {
        self.sign(METRICS)
    }

    pub fn is_for_metrics(&self, token: &str) -> bool {
        self.is_signed(METRICS, token)
    }

    pub fn check(&self, token: &str, now: Timestamp) -> Option<Claims> {
        let (body, signature) = token.split_once('.')?;
        if !self.is_signed(body, signature) {
            return None;
        }
        let body = body.trim_start_matches(OF_A_CREDENTIAL);
        serde_json::from_slice(&BASE64.decode(body).ok()?).ok().filter(|claims: &Claims| now < claims.expires_at)
    }

    fn sign(&self, body: &str) -> String {
        BASE64.encode(hmac::sign(&self.key, &[LABEL, body.as_bytes()].concat()))
    }

    fn is_signed(&self, body: &str, signature: &str) -> bool {
        let Ok(signature) = BASE64.decode(signature) else { return false };
        hmac::verify(&self.key, &[LABEL, body.as_bytes()].concat(), &signature).is_ok()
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
            credential: None,
        };
        let token = tokens(1).issue(&claims);
        assert_eq!(tokens(1).check(&token, Timestamp(8)), Some(claims));
        assert_eq!(tokens(1).check(&token, Timestamp(9)), None);
        assert_eq!(tokens(2).check(&token, Timestamp(8)), None);
        let longer = BASE64.encode(to_json(&Claims { expires_at: Timestamp(99), ..claims }));
        assert_eq!(tokens(1).check(&format!("{longer}.{}", token.split_once('.').unwrap().1), Timestamp(8)), None);
    }
}
