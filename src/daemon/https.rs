//! TLS for the APIs. A certificate that is renewed on disk is used from the next connection on.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, anyhow, bail};
use encoding_rs::UTF_8;
use lbaasd_core::model::SecretBytes;
use lbaasd_core::secrets::{Purpose, to_pem};
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslAcceptor, SslMethod};
use openssl::x509::{X509, X509VerifyResult};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::client_files::Endpoint;
use super::config::Config;

/// Each file's inode, and the time of its last change.
type FileVersions = [Option<(u64, i64, i64)>; 2];

pub struct Https {
    /// The certificate's and the key's, which may be one.
    files: [PathBuf; 2],
    current: Mutex<(FileVersions, SslAcceptor)>,
    chain: Vec<X509>,
}

impl Https {
    pub fn open(config: &Config) -> anyhow::Result<Option<Self>> {
        let files = match (&config.tls_certificate, &config.tls_key) {
            (None, None) => return Ok(None),
            (None, Some(_)) => bail!("'tls_key' needs a 'tls_certificate'"),
            (Some(certificate), key) => [certificate.clone(), key.as_ref().unwrap_or(certificate).clone()],
        };
        let stamp = stamp(&files);
        let (acceptor, chain) = load(&files)?;
        Ok(Some(Self { files, current: Mutex::new((stamp, acceptor)), chain }))
    }

    pub async fn accept(&self, stream: TcpStream) -> anyhow::Result<SslStream<TcpStream>> {
        let mut stream = SslStream::new(Ssl::new(self.acceptor().context())?, stream)?;
        Pin::new(&mut stream).accept().await?;
        Ok(stream)
    }

    /// By a name that the certificate has.
    pub fn endpoint(&self, local: SocketAddr) -> Endpoint {
        let names = Vec::from_iter(self.chain.first().and_then(|own| own.subject_alt_names()).into_iter().flatten());
        let address = |bytes: &[u8]| {
            <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
        };
        let addresses = Vec::from_iter(names.iter().filter_map(|name| address(name.ipaddress()?)));
        let is_plain = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        let authority = match (names.iter().filter_map(|name| name.dnsname()).find(is_plain), addresses.first()) {
            _ if addresses.contains(&local.ip()) => local.to_string(),
            (Some(name), _) => format!("{name}:{}", local.port()),
            (None, address) => SocketAddr::new(*address.unwrap_or(&local.ip()), local.port()).to_string(),
        };
        let root = self.chain.iter().find(|it| it.issued(it) == X509VerifyResult::OK);
        Endpoint { url: format!("https://{authority}"), root: root.and_then(|root| root.to_pem().ok()) }
    }

    fn acceptor(&self) -> SslAcceptor {
        let now = stamp(&self.files);
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(&mut current.0, now) != now {
            match load(&self.files) {
                Ok((acceptor, _)) => current.1 = acceptor,
                // Perhaps the other file is about to be replaced too.
                Err(error) => tracing::warn!("the API keeps its last certificate: {error:#}"),
            }
        }
        current.1.clone()
    }
}

fn stamp(files: &[PathBuf; 2]) -> FileVersions {
    files.each_ref().map(|file| fs::metadata(file).ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec())))
}

fn load([certificate, key]: &[PathBuf; 2]) -> anyhow::Result<(SslAcceptor, Vec<X509>)> {
    let read = |file: &Path| {
        let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let text = UTF_8.decode(&bytes).0.replace('\r', "\n").replace("\n\n", "\n");
        anyhow::Ok(SecretBytes::new(if text.contains("-----BEGIN") { text.into_bytes() } else { bytes }))
    };
    let (parts, named) = match key == certificate {
        true => (vec![read(certificate)?], certificate.display().to_string()),
        false => (vec![read(certificate)?, read(key)?], format!("{}, with {},", certificate.display(), key.display())),
    };
    let pem = to_pem(Purpose::Identity, &parts, &[]).map_err(|rule| anyhow!("{named} {rule}"))?;
    let chain = X509::stack_from_pem(pem.reveal())?;
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls())?;
    let (own, others) = chain.split_first().context("there is no certificate")?;
    acceptor.set_certificate(own)?;
    acceptor.set_private_key(&*PKey::private_key_from_pem(pem.reveal())?)?;
    others.iter().try_for_each(|other| acceptor.add_extra_chain_cert(other.clone()))?;
    Ok((acceptor.build(), chain))
}
