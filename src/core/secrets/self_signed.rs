use std::ops::Range;

use openssl::asn1::Asn1Time;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey};
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};

/// A certificate and its key, as PEM. It is `valid` between these seconds since 1970. Ed25519 signs without chance, so
/// the same arguments always give the same bytes.
pub fn self_signed(key: &[u8; 32], name: &str, hosts: &[&str], valid: Range<i64>) -> Result<Vec<u8>, ErrorStack> {
    let key = PKey::private_key_from_raw_bytes(key, Id::ED25519)?;
    let mut subject = X509Name::builder()?;
    subject.append_entry_by_text("CN", name)?;
    let subject = subject.build();
    let mut certificate = X509::builder()?;
    certificate.set_subject_name(&subject)?;
    certificate.set_issuer_name(&subject)?;
    certificate.set_pubkey(&key)?;
    certificate.set_not_before(&*Asn1Time::from_unix(valid.start)?)?;
    certificate.set_not_after(&*Asn1Time::from_unix(valid.end)?)?;
    if !hosts.is_empty() {
        let mut names = SubjectAlternativeName::new();
        for host in hosts {
            names.dns(host);
        }
        certificate.set_version(2)?;
        certificate.append_extension(names.build(&certificate.x509v3_context(None, None))?)?;
    }
    certificate.sign(&key, MessageDigest::null())?;
    Ok([certificate.build().to_pem()?, key.private_key_to_pem_pkcs8()?].concat())
}
