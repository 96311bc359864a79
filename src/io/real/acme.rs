//! Ordering certificates from an ACME authority, by HTTP-01. haproxy answers the challenges by itself.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum::http::Request;
use bytes::Bytes;
use futures::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, Error, HttpClient, Identifier, Key,
    NewOrder, Order, OrderStatus, RetryPolicy,
};
use lbaasd_core::acme::AccountKey;
use lbaasd_core::model::{AcmeCause, AcmeFailure, DomainName, SecretBytes};
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::stack::Stack;
use openssl::x509::X509Req;
use openssl::x509::extension::SubjectAlternativeName;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::io::certificates::Authority;
use crate::io::openstack::HttpTransport;

const REQUEST_LIMIT: Duration = Duration::from_secs(30);
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));

#[derive(Clone, Debug, Default)]
pub struct AcmeSettings {
    pub directory: Option<String>,
    /// In place of the system's authorities, for the directory's own certificate.
    pub ca_file: Option<PathBuf>,
    pub email: Option<String>,
}

pub struct AcmeClient {
    client: Http,
    directory: String,
    contact: Option<String>,
}

impl AcmeClient {
    /// `None` if the settings name none.
    pub fn open(settings: &AcmeSettings) -> anyhow::Result<Option<Self>> {
        let Some(directory) = settings.directory.clone() else { return Ok(None) };
        let mut client = reqwest::Client::builder().user_agent("lbaasd").timeout(REQUEST_LIMIT);
        if let Some(file) = &settings.ca_file {
            let pem = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            let roots = reqwest::Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
            client = client
                .tls_certs_only(roots.with_context(|| format!("{} holds no certificate in PEM", file.display()))?);
        }
        let contact = settings.email.as_ref().map(|address| format!("mailto:{address}"));
        Ok(Some(Self { client: Http(client.build()?), directory, contact }))
    }

    async fn try_order(&self, key: &AccountKey, hosts: &BTreeSet<DomainName>) -> Result<SecretBytes, Error> {
        let der = || PrivatePkcs8KeyDer::from(key.pkcs8.reveal().to_vec());
        let builder = Account::builder_with_http(Box::new(self.client.clone()));
        // For a key that it knows, the authority answers with the account that it has.
        let key = (Key::from_pkcs8_der(der())?, der().into());
        let (account, _) = builder.create_from_key(key, self.directory.clone()).await?;
        if let Some(contact) = &self.contact {
            account.update_contacts(&[contact]).await?;
        }
        let identifiers = Vec::from_iter(hosts.iter().map(|host| Identifier::Dns(host.to_string())));
        let mut order = account.new_order(&NewOrder::new(&identifiers)).await?;
        prove_control(&mut order).await?;
        let (request, key) = signing_request(hosts).map_err(|error| Error::Other(error.into()))?;
        order.finalize_csr(&request).await?;
        let chain = order.poll_certificate(&POLLING).await?;
        Ok(SecretBytes::new([key, chain.into_bytes()].concat()))
    }
}

impl Authority for AcmeClient {
    async fn order(&self, account: &AccountKey, hosts: &BTreeSet<DomainName>) -> Result<SecretBytes, AcmeFailure> {
        self.try_order(account, hosts).await.map_err(|error| failure(&error))
    }
}

async fn prove_control(order: &mut Order) -> Result<(), Error> {
    let mut authorizations = order.authorizations();
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        if authorization.status == AuthorizationStatus::Pending {
            authorization.challenge(ChallengeType::Http01).ok_or(Error::Unsupported("HTTP-01"))?.set_ready().await?;
        }
    }
    let outcome = order.poll_ready(&POLLING).await;
    if matches!(outcome, Ok(OrderStatus::Ready)) {
        return Ok(());
    }
    // The order itself seldom says which host has failed, and how.
    let mut authorizations = order.authorizations();
    while let Some(Ok(mut authorization)) = authorizations.next().await {
        if let Some(problem) = authorization.refresh().await?.challenges.iter().find_map(|it| it.error.clone()) {
            return Err(problem.into());
        }
    }
    outcome.and(Err(Error::Unsupported("this order")))
}

/// In DER, and its new key in PEM.
fn signing_request(hosts: &BTreeSet<DomainName>) -> Result<(Vec<u8>, Vec<u8>), ErrorStack> {
    let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
    let mut request = X509Req::builder()?;
    let mut names = SubjectAlternativeName::new();
    for host in hosts {
        names.dns(host.as_str());
    }
    let mut extensions = Stack::new()?;
    extensions.push(names.build(&request.x509v3_context(None))?)?;
    request.add_extensions(&extensions)?;
    request.set_pubkey(&key)?;
    request.sign(&key, MessageDigest::sha256())?;
    Ok((request.build().to_der()?, key.private_key_to_pem_pkcs8()?))
}

fn failure(error: &Error) -> AcmeFailure {
    let Error::Api(problem) = error else { return AcmeFailure::new(AcmeCause::Unreachable, error) };
    let cause = match problem.r#type.as_deref().and_then(|kind| kind.rsplit(':').next()) {
        Some("rateLimited") => AcmeCause::RateLimited,
        Some("connection" | "dns" | "incorrectResponse" | "tls" | "unauthorized") => AcmeCause::Validation,
        _ => AcmeCause::Refused,
    };
    AcmeFailure::new(cause, problem.to_string().trim_start_matches("API error: "))
}

/// The crate's own client would bring a second TLS stack for HTTP.
#[derive(Clone)]
struct Http(reqwest::Client);

impl HttpClient for Http {
    fn request(&self, request: Request<BodyWrapper<Bytes>>) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        let client = self.0.clone();
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let response = client.send(Request::from_parts(parts, body.to_bytes())).await;
            Ok(response.map_err(|error| Error::Other(error.into()))?.map(Full::new).into())
        })
    }
}
