//! SHA-256, and its HMAC.

use std::hash::{Hash, Hasher};

use ring::digest::{self, SHA256};
use ring::hmac;

pub fn sha256(bytes: impl AsRef<[u8]>) -> [u8; 32] {
    to_array(digest::digest(&SHA256, bytes.as_ref()).as_ref())
}

/// Half of a value's SHA-256, so nobody can find two values with one fingerprint. It may differ between builds, and is never stored.
pub fn fingerprint(value: &impl Hash) -> u128 {
    struct Bytes(Vec<u8>);

    impl Hasher for Bytes {
        fn write(&mut self, bytes: &[u8]) {
            self.0.extend_from_slice(bytes);
        }

        fn finish(&self) -> u64 {
            u64::from_le_bytes(sha256(&self.0).as_chunks().0[0])
        }
    }

    let mut bytes = Bytes(Vec::with_capacity(64));
    value.hash(&mut bytes);
    u128::from_le_bytes(sha256(bytes.0).as_chunks().0[0])
}

/// Of the parts, one after another.
pub fn hmac_sha256(key: &[u8], parts: &[&[u8]]) -> [u8; 32] {
    let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    for part in parts {
        context.update(part);
    }
    to_array(context.sign().as_ref())
}

fn to_array(hash: &[u8]) -> [u8; 32] {
    std::array::from_fn(|index| hash[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second case of RFC 4231.
    #[test]
    fn an_hmac_covers_all_its_parts() {
        let mac = hmac_sha256(b"Jefe", &[b"what do ya want ", b"for nothing?"]);
        assert_eq!(hex::encode(mac), "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    }
}
