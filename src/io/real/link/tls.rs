//! TLS 1.3 between hosts, with bare Ed25519 keys on both sides (RFC 7250). There is no authority,
//! name or date to check, so a wrong clock locks nobody out.

use std::io;
use std::sync::Arc;

use lbaasd_core::hash::hmac_sha256;
use lbaasd_core::model::{PublicKey, SecretBytes};
use openssl::pkey::{Id, PKey};
use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{Acceptor, AlwaysResolvesServerRawPublicKeys};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector, client, server};

use crate::io::remote::Proof;

/// The server names by which a host says which key it wants the controller to prove.
const KNOWN: &str = "controller.lbaasd";
const JOINING: &str = "join.lbaasd";

/// The protocol, by ALPN, of a link that carries an API request from one controller to another.
const PASSED_ON: &[u8] = b"lbaasd-api";

#[derive(Clone)]
pub struct KeyPair(Arc<CertifiedKey>);

impl KeyPair {
    /// The same secret always gives the same pair, and one that serves no other purpose.
    pub fn derive(secret: &[u8]) -> anyhow::Result<Self> {
        let seed = hmac_sha256(secret, &[b"lbaasd link key"]);
        let key = PKey::private_key_from_raw_bytes(&seed, Id::ED25519)?;
        let signer = ring::sign::any_eddsa_type(&key.private_key_to_pkcs8()?.into())?;
        Ok(Self(Arc::new(CertifiedKey::new(vec![key.public_key_to_der()?.into()], signer))))
    }

    pub fn public(&self) -> PublicKey {
        public(&self.0.cert)
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but the alternative is a second OpenSSL to build")]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

fn public(presented: &[CertificateDer]) -> PublicKey {
    // Only the first is proved.
    PublicKey(presented.first().map(hex::encode).unwrap_or_default())
}

pub async fn connect(stream: TcpStream, own: &KeyPair, proof: &Proof) -> io::Result<client::TlsStream<TcpStream>> {
    connect_with(stream, own, proof, Vec::new()).await
}

/// To the controller that leads, which has the same key.
pub async fn connect_for_api(stream: TcpStream, own: &KeyPair) -> io::Result<client::TlsStream<TcpStream>> {
    let stream = connect_with(stream, own, &Proof::Key(own.public()), vec![PASSED_ON.into()]).await?;
    let is_understood = stream.get_ref().1.alpn_protocol() == Some(PASSED_ON);
    if is_understood { Ok(stream) } else { Err(io::Error::other("it is too old to take requests from this one")) }
}

pub fn is_for_api(stream: &server::TlsStream<TcpStream>) -> bool {
    stream.get_ref().1.alpn_protocol() == Some(PASSED_ON)
}

async fn connect_with(
    stream: TcpStream,
    own: &KeyPair,
    proof: &Proof,
    protocols: Vec<Vec<u8>>,
) -> io::Result<client::TlsStream<TcpStream>> {
    let (name, expected, complaint) = match proof {
        Proof::Key(key) => (KNOWN, key.clone(), "the controller has another key than before"),
        Proof::JoinToken(token) => {
            let key = KeyPair::derive(token.reveal()).map_err(io::Error::other)?.public();
            (JOINING, key, "the join token is wrong: copy the file 'join-token' from the controller's state folder")
        }
    };
    let mut config = ClientConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(BareKey(Some(expected))))
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own.0.clone())));
    config.alpn_protocols = protocols;
    let connected =
        TlsConnector::from(Arc::new(config)).connect(name.try_into().map_err(io::Error::other)?, stream).await;
    connected.map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(_)) => io::Error::new(io::ErrorKind::PermissionDenied, complaint),
        Some(_) => io::Error::other(format!("it does not answer as an --agent-listen port does ({error})")),
        None => error,
    })
}

/// Returns the key that the other end has proved to hold, whoever that is.
pub async fn accept(
    stream: TcpStream,
    own: &KeyPair,
    join_token: Option<&SecretBytes>,
) -> anyhow::Result<(server::TlsStream<TcpStream>, PublicKey)> {
    let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
    let key = match join_token.filter(|_| start.client_hello().server_name() == Some(JOINING)) {
        Some(token) => KeyPair::derive(token.reveal())?,
        None => own.clone(),
    };
    let mut config = ServerConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Arc::new(BareKey(None)))
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key.0)));
    config.send_tls13_tickets = 0;
    config.alpn_protocols = vec![PASSED_ON.into()];
    let stream = start.into_stream(Arc::new(config)).await?;
    let peer = public(stream.get_ref().1.peer_certificates().unwrap_or_default());
    Ok((stream, peer))
}

/// Has the other end prove that it holds the key that it shows, which must be this one if there is one.
#[derive(Debug)]
struct BareKey(Option<PublicKey>);

impl BareKey {
    fn check(&self, shown: &CertificateDer) -> Result<(), Error> {
        let is_expected = self.0.as_ref().is_none_or(|expected| *expected == public(std::slice::from_ref(shown)));
        if is_expected { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// What rustls asks of both kinds of verifier.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOfferedOrEnabled.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = provider().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for BareKey {
    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for BareKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}
