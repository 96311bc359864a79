//! Turns what tenants store into the PEM files that haproxy reads. OpenSSL parses everything and
//! writes it anew, so what haproxy would refuse is refused here, and nothing else gets through.

use openssl::asn1::Asn1Time;
use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslContext, SslMethod};
use openssl::x509::{X509, X509Crl};

use crate::model::SecretBytes;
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
    let certificates: Vec<X509> = parts().flat_map(certificates_in).collect();
    let blocks = match purpose {
        Purpose::Identity => match parts().find_map(|bytes| Pkcs12::from_der(bytes).ok()) {
            Some(bundle) => {
                let unreadable =
                    |error| format!("holds PKCS#12 that needs a password or a retired cipher ({})", reason(&error));
                let bundle = bundle.parse2("").map_err(unreadable)?;
                identity(bundle.pkey, bundle.cert.into_iter().chain(bundle.ca.into_iter().flatten()).collect())?
            }
            None => identity(parts().find_map(|bytes| key_in(bytes, passphrase)), certificates)?,
        },
        Purpose::Authority => certificates.iter().map(|certificate| certificate.to_pem()).collect(),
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

/// When the first of the certificates in a PEM file expires.
pub fn expiry(pem: &SecretBytes) -> Option<Timestamp> {
    let epoch = Asn1Time::from_unix(0).ok()?;
    let ends = X509::stack_from_pem(pem.reveal()).ok()?.into_iter().filter_map(|it| epoch.diff(it.not_after()).ok());
    ends.map(|since| Timestamp((i64::from(since.days) * 86_400 + i64::from(since.secs)) * 1_000_000)).min()
}

type Block = Result<Vec<u8>, ErrorStack>;

/// The key's own certificate first, wherever it was; then the chain, and the key.
fn identity(key: Option<PKey<Private>>, mut chain: Vec<X509>) -> Result<Vec<Block>, String> {
    if chain.is_empty() {
        return Err("holds no certificate: it must be PKCS#12, or PEM with the certificate and its key".into());
    }
    let key = key.ok_or("holds no private key, or one whose passphrase is missing or wrong")?;
    let own = chain.iter().position(|certificate| certificate.public_key().is_ok_and(|public| public.public_eq(&key)));
    let own = chain.remove(own.ok_or("holds a private key that does not match its certificate")?);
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

fn certificates_in(bytes: &[u8]) -> Vec<X509> {
    let from_pem = pem_blocks(bytes)
        .filter(|block| is_plain(block, "CERTIFICATE"))
        .filter_map(|block| X509::from_pem(block.as_bytes()).ok());
    from_pem.chain(X509::from_der(bytes)).collect()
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
