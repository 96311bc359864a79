//! Encrypts secrets for the store, with AES-256-GCM under the state folder's key.

use openssl::symm::{Cipher, decrypt_aead, encrypt_aead};

use crate::hash::hmac_sha256;
use crate::model::{CertificateInfo, Encrypted, Refusal, SecretBytes};

const NONCE: usize = 12;
const TAG: usize = 16;

#[derive(Clone, Debug)]
pub struct Vault(SecretBytes);

impl Vault {
    pub fn new(key: &[u8]) -> Self {
        Self(SecretBytes::new(key))
    }

    /// The nonce follows from the bytes. A drawn one could repeat after a step that was undone.
    pub fn encrypt(&self, secret: &SecretBytes) -> Result<Encrypted, Refusal> {
        let nonce = self.derive("nonce ", secret.reveal());
        let mut tag = [0; TAG];
        let encrypted =
            encrypt_aead(Cipher::aes_256_gcm(), &self.key(), Some(&nonce[..NONCE]), &[], secret.reveal(), &mut tag);
        Ok(Encrypted::new(SecretBytes::new(
            [&nonce[..NONCE], &tag, &encrypted.map_err(|_| Refusal::WrongKey)?].concat(),
        )))
    }

    pub fn certificate<'a>(&self, pem: &'a Encrypted) -> Option<&'a CertificateInfo> {
        pem.certificate(|| super::describe(&self.decrypt(pem).ok()?))
    }

    pub fn decrypt(&self, encrypted: &Encrypted) -> Result<SecretBytes, Refusal> {
        let (nonce, rest) = encrypted.0.reveal().split_at_checked(NONCE).ok_or(Refusal::WrongKey)?;
        let (tag, encrypted) = rest.split_at_checked(TAG).ok_or(Refusal::WrongKey)?;
        decrypt_aead(Cipher::aes_256_gcm(), &self.key(), Some(nonce), &[], encrypted, tag)
            .map(SecretBytes::new)
            .map_err(|_| Refusal::WrongKey)
    }

    /// A few bytes that differ for any two secrets.
    pub fn mark(encrypted: &Encrypted) -> &[u8] {
        encrypted.0.reveal().get(..NONCE + TAG).unwrap_or_default()
    }

    fn key(&self) -> [u8; 32] {
        self.derive("secrets ", &[])
    }

    /// Bytes that only a holder of the key can work out. Each use has its own `label`.
    pub fn derive(&self, label: &str, bytes: &[u8]) -> [u8; 32] {
        hmac_sha256(self.0.reveal(), &[label.as_bytes(), bytes])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_opens_an_untouched_secret() {
        let vault = Vault::new(b"one");
        let secret = SecretBytes::new("the private key");
        let encrypted = vault.encrypt(&secret).unwrap();
        assert!(!String::from_utf8_lossy(encrypted.0.reveal()).contains("private"));
        assert_eq!(vault.decrypt(&encrypted), Ok(secret));
        assert_eq!(Vault::new(b"two").decrypt(&encrypted), Err(Refusal::WrongKey));
        assert_eq!(
            vault.decrypt(&Encrypted::new(SecretBytes::new(&encrypted.0.reveal()[1..]))),
            Err(Refusal::WrongKey)
        );
    }
}
