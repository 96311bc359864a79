//! Turns what tenants store into the PEM files that haproxy reads. OpenSSL parses everything and
//! writes it anew, so what haproxy would refuse is refused here, and nothing else gets through.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use openssl::asn1::{Asn1Time, Asn1TimeRef};
use openssl::error::ErrorStack;
use openssl::pkcs7::Pkcs7;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{self, PKey, Private};
use openssl::provider::Provider;
use openssl::ssl::{SslContext, SslMethod};
use openssl::x509::{X509, X509Crl, X509VerifyResult};

use crate::model::{CertificateInfo, KeyKind, SecretBytes};
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// A certificate with its key and its chain.
    Identity,
    Authority,
    Revocations,
}

/// `parts` is one secret, or a container's certificate, key and intermediates. An error completes
/// "'the field' ...".
pub fn to_pem(purpose: Purpose, parts: &[SecretBytes], passphrase: &[u8]) -> Result<SecretBytes, String> {
    let parts = || parts.iter().map(SecretBytes::reveal);
    let blocks = match purpose {
        Purpose::Identity => identity(parts().map(|bytes| Contents::of(bytes, passphrase)).collect::<Result<_, _>>()?)?,
        Purpose::Authority => {
            let certificates = parts().map(certificates_in).collect::<Result<Vec<_>, _>>()?;
            certificates.iter().flatten().map(|certificate| certificate.to_pem()).collect()
        }
        Purpose::Revocations => parts().flat_map(revocation_lists_in).map(|list| list.to_pem()).collect(),
    };
    if blocks.is_empty() {
        return Err(format!(
            "holds no {}",
            if purpose == Purpose::Revocations { "revocation list" } else { "certificate" }
        ));
    }
    let blocks: Result<Vec<Vec<u8>>, _> = blocks.into_iter().collect();
    Ok(SecretBytes::new(blocks.map_err(|error| reason(&error))?.concat()))
}

/// Of a PEM file that begins with the certificate, and goes on with its chain.
pub fn describe(pem: &SecretBytes) -> Option<CertificateInfo> {
    let chain = X509::stack_from_pem(pem.reveal()).ok()?;
    let first = chain.first()?;
    let names = first.subject_alt_names().into_iter().flatten();
    let is_rsa = [pkey::Id::RSA, pkey::Id::RSA_PSS].contains(&first.public_key().ok()?.id());
    Some(CertificateInfo {
        hosts: names.filter_map(|name| name.dnsname().map(str::to_ascii_lowercase)).collect(),
        key_kind: if is_rsa { KeyKind::Rsa } else { KeyKind::EllipticCurve },
        not_before: chain.iter().filter_map(|it| timestamp(it.not_before())).max()?,
        not_after: chain.iter().filter_map(|it| timestamp(it.not_after())).min()?,
    })
}

fn timestamp(time: &Asn1TimeRef) -> Option<Timestamp> {
    let since = Asn1Time::from_unix(0).ok()?.diff(time).ok()?;
    Some(Timestamp((i64::from(since.days) * 86_400 + i64::from(since.secs)) * 1_000_000))
}

type Block = Result<Vec<u8>, ErrorStack>;

/// What one secret or file adds to an identity.
struct Contents {
    certificates: Vec<X509>,
    key: Option<PKey<Private>>,
    is_blank: bool,
}

impl Contents {
    fn of(bytes: &[u8], passphrase: &[u8]) -> Result<Self, String> {
        let Ok(bundle) = Pkcs12::from_der(bytes) else {
            let is_blank = bytes.trim_ascii().is_empty();
            return Ok(Self { certificates: certificates_in(bytes)?, key: key_in(bytes, passphrase), is_blank });
        };
        /// Kubernetes' Octavia ingress controller, and OpenSSL before 3.0, encrypt with RC2.
        static LEGACY_CIPHERS: LazyLock<Option<Provider>> =
            LazyLock::new(|| Provider::try_load(None, "legacy", true).ok());
        let cause = if LEGACY_CIPHERS.is_some() { "" } else { " or OpenSSL's legacy provider" };
        // The binding panics on a NUL.
        let password = str::from_utf8(passphrase).ok().filter(|text| !text.contains('\0')).unwrap_or_default();
        let bundle = bundle.parse2(password).or_else(|_| bundle.parse2(""));
        let bundle =
            bundle.map_err(|error| format!("holds PKCS#12 that needs a password{cause} ({})", reason(&error)))?;
        let certificates = bundle.cert.into_iter().chain(bundle.ca.into_iter().flatten()).collect();
        Ok(Self { certificates, key: bundle.pkey, is_blank: false })
    }

    fn is_unreadable(&self) -> bool {
        self.certificates.is_empty() && self.key.is_none() && !self.is_blank
    }
}

/// The key's own certificate first, wherever it was; then the chain, and the key.
fn identity(parts: Vec<Contents>) -> Result<Vec<Block>, String> {
    let mut chain: Vec<X509> = parts.iter().flat_map(|part| part.certificates.clone()).collect();
    if chain.is_empty() {
        return Err("holds no certificate: it must be PKCS#12, or PEM with the certificate and its key".into());
    }
    let key = parts.iter().find_map(|part| part.key.clone());
    let key = key.ok_or("holds no private key, or one whose passphrase is missing or wrong")?;
    if parts.iter().any(Contents::is_unreadable) {
        return Err(
            "has a part that is neither certificates nor a key: intermediates must be PEM, DER or PKCS#7".into()
        );
    }
    let own = chain.iter().position(|certificate| certificate.public_key().is_ok_and(|public| public.public_eq(&key)));
    let own = chain.remove(own.ok_or("holds a private key that does not match its certificate")?);
    let chain = in_order_of_issue(&own, chain);
    let load = || {
        let mut context = SslContext::builder(SslMethod::tls())?;
        context.set_certificate(&own)?;
        context.set_private_key(&key)?;
        chain.iter().try_for_each(|certificate| context.add_extra_chain_cert(certificate.clone()))
    };
    load().map_err(|error| format!("holds a certificate that OpenSSL will not use ({})", reason(&error)))?;
    Ok([&own]
        .into_iter()
        .chain(&chain)
        .map(|certificate| certificate.to_pem())
        .chain([key.private_key_to_pem_pkcs8()])
        .collect())
}

/// Each certificate after the one that it has issued, as strict clients need them. Any others follow, and none twice.
fn in_order_of_issue(own: &X509, mut others: Vec<X509>) -> Vec<X509> {
    /// Each takes a search of the rest.
    const LONGEST_CHAIN: usize = 16;
    let mut seen = BTreeSet::from([own.to_der().ok()]);
    others.retain(|certificate| seen.insert(certificate.to_der().ok()));
    let mut chain: Vec<X509> = Vec::new();
    while chain.len() < LONGEST_CHAIN
        && let Some(issuer) =
            others.iter().position(|it| it.issued(chain.last().unwrap_or(own)) == X509VerifyResult::OK)
    {
        chain.push(others.remove(issuer));
    }
    chain.extend(others);
    chain
}

fn certificates_in(bytes: &[u8]) -> Result<Vec<X509>, String> {
    let in_bundle = |bundle: Pkcs7| {
        let certificates = bundle.signed().and_then(|signed| signed.certificates());
        Vec::from_iter(certificates.into_iter().flatten().map(ToOwned::to_owned))
    };
    let mut certificates = Vec::from_iter(X509::from_der(bytes));
    certificates.extend(Pkcs7::from_der(bytes).into_iter().flat_map(in_bundle));
    for block in pem_blocks(bytes) {
        let damaged = |error| format!("holds a certificate that is damaged or cut short ({})", reason(&error));
        if is_plain(&block, "CERTIFICATE") {
            certificates.push(X509::from_pem(block.as_bytes()).map_err(damaged)?);
        } else if is_plain(&block, "PKCS7") {
            certificates.extend(in_bundle(Pkcs7::from_pem(block.as_bytes()).map_err(damaged)?));
        }
    }
    Ok(certificates)
}

fn revocation_lists_in(bytes: &[u8]) -> Vec<X509Crl> {
    let from_pem = pem_blocks(bytes)
        .filter(|block| is_plain(block, "X509 CRL"))
        .filter_map(|block| X509Crl::from_pem(block.as_bytes()).ok());
    from_pem.chain(X509Crl::from_der(bytes)).collect()
}

fn key_in(bytes: &[u8], passphrase: &[u8]) -> Option<PKey<Private>> {
    // With no callback, OpenSSL would ask for a passphrase on the terminal.
    let give_passphrase =
        |buffer: &mut [u8]| Ok(buffer.iter_mut().zip(passphrase).map(|(to, from)| *to = *from).count());
    let mut keys =
        pem_blocks(bytes).filter(|block| block.lines().next().is_some_and(|line| line.contains("PRIVATE KEY")));
    keys.find_map(|block| PKey::private_key_from_pem_callback(block.as_bytes(), give_passphrase).ok())
        .or_else(|| PKey::private_key_from_der(bytes).ok())
}

/// Each block by itself, without the indentation, marks and line ends that editors add.
fn pem_blocks(bytes: &[u8]) -> impl Iterator<Item = String> {
    let text = String::from_utf8_lossy(bytes).lines().map(str::trim).collect::<Vec<_>>().join("\n");
    text.split("-----BEGIN").skip(1).map(|rest| format!("-----BEGIN{rest}\n")).collect::<Vec<_>>().into_iter()
}

/// A block that calls itself encrypted would make OpenSSL ask the terminal for a passphrase.
fn is_plain(block: &str, label: &str) -> bool {
    block.starts_with(&format!("-----BEGIN {label}-----")) && !block.contains("Proc-Type:")
}

fn reason(errors: &ErrorStack) -> String {
    errors.errors().iter().find_map(|error| error.reason()).unwrap_or("no reason given").into()
}
