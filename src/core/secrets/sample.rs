use openssl::asn1::Asn1Time;
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey};
use openssl::x509::{X509, X509Name};

/// One that revokes nothing.
pub const REVOCATION_LIST: &str = "\
-----BEGIN X509 CRL-----
MIGOMEIwBQYDK2VwMBkxFzAVBgNVBAMMDnNpdGUtMC5leGFtcGxlFw0yNjEyMjYw
OTQzMzlaGA8yMTI2MTIwMjA5NDMzOVowBQYDK2VwA0EAWrhPCxi5nCuC03uGjb+s
gTDVyRg0bwT0FJajIGsvQ3wSGkOWi3Y5EjRxsnlqHtSoqgJykvgGUdi1fbXIdWcM
BA==
-----END X509 CRL-----
";

/// A self-signed certificate and its key, as PEM. Ed25519 signs without chance, so the same
/// number always gives the same bytes.
pub fn certificate_with_key(number: u8) -> anyhow::Result<String> {
    let key = PKey::private_key_from_raw_bytes(&[number; 32], Id::ED25519)?;
    let mut name = X509Name::builder()?;
    name.append_entry_by_text("CN", &format!("site-{number}.example"))?;
    let name = name.build();
    let mut certificate = X509::builder()?;
    certificate.set_subject_name(&name)?;
    certificate.set_issuer_name(&name)?;
    certificate.set_pubkey(&key)?;
    certificate.set_not_before(&*Asn1Time::from_unix(0)?)?;
    certificate.set_not_after(&*Asn1Time::from_unix(i32::MAX.into())?)?;
    certificate.sign(&key, MessageDigest::null())?;
    Ok(String::from_utf8([certificate.build().to_pem()?, key.private_key_to_pem_pkcs8()?].concat())?)
}
