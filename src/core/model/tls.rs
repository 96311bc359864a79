//! TLS settings of listeners and pools. OpenSSL, which haproxy uses too, judges the ciphers.

use std::collections::BTreeSet;

use openssl::ssl::{SslContext, SslMethod};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FromField, SecretRef};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListenerTls {
    pub certificate: SecretRef,
    pub sni_certificates: Vec<SecretRef>,
    pub client_authentication: ClientAuthentication,
    pub client_trust: Trust,
    pub handshake: Handshake,
    pub hsts: Hsts,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PoolTls {
    /// The rest is kept while this is off, as in Octavia.
    pub enabled: bool,
    /// What the load balancer shows to its members.
    pub certificate: Option<SecretRef>,
    pub trust: Trust,
    pub handshake: Handshake,
}

/// What the other side's certificate is checked against.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trust {
    pub authority: Option<SecretRef>,
    pub revocations: Option<SecretRef>,
}

impl ListenerTls {
    pub fn new(certificate: SecretRef) -> Self {
        Self {
            certificate,
            sni_certificates: Vec::new(),
            client_authentication: ClientAuthentication::default(),
            client_trust: Trust::default(),
            handshake: Handshake::default(),
            hsts: Hsts::default(),
        }
    }

    /// The default comes first.
    pub fn certificates(&self) -> impl Iterator<Item = &SecretRef> {
        [&self.certificate].into_iter().chain(&self.sni_certificates)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        self.certificates().chain(self.client_trust.secrets())
    }
}

impl PoolTls {
    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        self.certificate.iter().chain(self.trust.secrets())
    }
}

impl Trust {
    fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        self.authority.iter().chain(&self.revocations)
    }
}

choice!(
    #[derive(Default)]
    ClientAuthentication { #[default] None = "NONE", Optional = "OPTIONAL", Mandatory = "MANDATORY" }
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hsts {
    pub max_age: Option<HstsSeconds>,
    pub include_subdomains: bool,
    pub preload: bool,
}

bounded!(HstsSeconds(u32): 0..=2_147_483_647);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Handshake {
    pub ciphers: Ciphers,
    pub versions: TlsVersions,
    pub alpn: AlpnProtocols,
}

/// Before TLS 1.3, each cipher works with one kind of key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    Rsa,
    EllipticCurve,
}

impl Handshake {
    /// Whether a client of the oldest version finds a cipher, from a server with such a key. Newer ones then do too.
    pub fn has_a_cipher_for(&self, key: KeyKind) -> bool {
        let [oldest, _] = self.versions.range();
        let [_, listed] = self.ciphers.split();
        if oldest == TlsVersion::V1_3 || listed.is_empty() {
            return true;
        }
        let other_key = if key == KeyKind::Rsa { "aECDSA" } else { "aRSA" };
        let too_new = if oldest < TlsVersion::V1_2 { ":!TLSv1.2" } else { "" };
        let usable = format!("{listed}:!{other_key}:!aDSS:!aNULL:!PSK:!SRP{too_new}");
        SslContext::builder(SslMethod::tls()).and_then(|mut context| context.set_cipher_list(&usable)).is_ok()
    }
}

/// Each is tried on OpenSSL, within the step.
const MOST_CIPHERS: usize = 64;

/// An OpenSSL cipher list. As in Octavia, the suites of TLS 1.3 may be mixed in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ciphers(String);

impl Ciphers {
    /// This is slow, so it is left out of parsing, where a request could ask for it without limit.
    pub fn check_with_openssl(&self) -> Result<(), String> {
        let mut context = SslContext::builder(SslMethod::tls()).map_err(|error| error.to_string())?;
        // OpenSSL skips a name that it does not know for as long as one other is right.
        for name in self.0.split(':').filter(|name| !name.starts_with(['!', '-', '+', '@'])) {
            let known =
                if name.starts_with("TLS_") { context.set_ciphersuites(name) } else { context.set_cipher_list(name) };
            if known.is_err() || name.is_empty() {
                return Err(format!("names '{name}', which is no cipher that OpenSSL offers"));
            }
        }
        let [_, older] = self.split();
        if !older.is_empty() && context.set_cipher_list(&older).is_err() {
            return Err("leaves no cipher to use".into());
        }
        Ok(())
    }

    /// The suites for TLS 1.3, and the list for older versions. OpenSSL takes them apart.
    pub fn split(&self) -> [String; 2] {
        [true, false].map(|modern| {
            self.0.split(':').filter(|name| name.starts_with("TLS_") == modern).collect::<Vec<_>>().join(":")
        })
    }
}

impl Default for Ciphers {
    fn default() -> Self {
        let ciphers = [
            "TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_GCM_SHA256",
            "ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-RSA-AES256-GCM-SHA384",
            "ECDHE-ECDSA-CHACHA20-POLY1305:ECDHE-RSA-CHACHA20-POLY1305",
            "ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES128-GCM-SHA256",
        ];
        Self(ciphers.join(":"))
    }
}

impl FromField for Ciphers {
    fn from_field(value: Value) -> Result<Self, String> {
        let is_list = |text: &&str| {
            text.len() <= 2048 && text.chars().all(|c| c.is_ascii_alphanumeric() || ":_-+!@=.".contains(c))
        };
        let ciphers = Self(
            value.as_str().filter(is_list).ok_or("must be an OpenSSL cipher list, with ':' between names")?.into(),
        );
        if ciphers.0.split(':').count() > MOST_CIPHERS {
            return Err(format!("must have at most {MOST_CIPHERS} names"));
        }
        Ok(ciphers)
    }
}

choice!(TlsVersion { V1_0 = "TLSv1", V1_1 = "TLSv1.1", V1_2 = "TLSv1.2", V1_3 = "TLSv1.3" });

/// In the order given. There is no gap in them, since a handshake takes a range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsVersions(Vec<TlsVersion>);

impl TlsVersions {
    pub fn range(&self) -> [TlsVersion; 2] {
        [self.0.iter().min(), self.0.iter().max()].map(|version| version.copied().unwrap_or(TlsVersion::V1_3))
    }
}

impl Default for TlsVersions {
    fn default() -> Self {
        Self(vec![TlsVersion::V1_2, TlsVersion::V1_3])
    }
}

impl FromField for TlsVersions {
    fn from_field(value: Value) -> Result<Self, String> {
        let versions = Self(Vec::from_field(value)?);
        let [oldest, newest] = versions.range().map(|version| version as usize);
        let distinct = versions.0.iter().collect::<BTreeSet<_>>().len();
        if distinct == newest - oldest + 1 && versions.0.len() <= 4 {
            Ok(versions)
        } else {
            Err("must list one to four versions, with no gap".into())
        }
    }
}

choice!(AlpnProtocol { H2 = "h2", Http1_1 = "http/1.1", Http1_0 = "http/1.0" });

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlpnProtocols(Vec<AlpnProtocol>);

impl AlpnProtocols {
    pub fn joined(&self) -> String {
        self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }

    pub fn offers(&self, protocol: AlpnProtocol) -> bool {
        self.0.contains(&protocol)
    }
}

impl Default for AlpnProtocols {
    fn default() -> Self {
        Self(vec![AlpnProtocol::H2, AlpnProtocol::Http1_1, AlpnProtocol::Http1_0])
    }
}

impl FromField for AlpnProtocols {
    fn from_field(value: Value) -> Result<Self, String> {
        let protocols = Vec::from_field(value)?;
        if (1..=3).contains(&protocols.len()) {
            Ok(Self(protocols))
        } else {
            Err("must list one to three protocols".into())
        }
    }
}
