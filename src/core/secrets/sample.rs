use super::self_signed;

/// One that revokes nothing.
pub const REVOCATION_LIST: &str = "\
-----BEGIN X509 CRL-----
MIGOMEIwBQYDK2VwMBkxFzAVBgNVBAMMDnNpdGUtMC5leGFtcGxlFw0yNjEyMjYw
OTQzMzlaGA8yMTI2MTIwMjA5NDMzOVowBQYDK2VwA0EAWrhPCxi5nCuC03uGjb+s
gTDVyRg0bwT0FJajIGsvQ3wSGkOWi3Y5EjRxsnlqHtSoqgJykvgGUdi1fbXIdWcM
BA==
-----END X509 CRL-----
";

/// As PEM. The same number always gives the same bytes.
pub fn certificate_with_key(number: u8) -> anyhow::Result<String> {
    Ok(String::from_utf8(self_signed(&[number; 32], &format!("site-{number}.example"), &[], 0..i32::MAX.into())?)?)
}
