//! Requests that create and change listeners.

use super::*;
use crate::model::*;

pub const NEEDS_TLS: &str = "needs a TERMINATED_HTTPS listener";
pub(super) const NEEDS_HTTP: &str = "needs a listener that reads HTTP";

settings! {
    /// In the order in which `lbaasd export` writes them.
    pub struct ListenerSettings for Listener, where options starts as ListenerOptions::default();
    last_port: Optional<PortNumber> => options.last_port,
    forwarding: Optional<Forwarding> => options.forwarding,
    access_log: Optional<bool> => options.access_log,
    connection_limit: Optional<ConnectionLimit> => options.connection_limit,
    rate_limit: Optional<RateLimit> => options.rate_limit,
    allowed_cidrs: Optional<Vec<Prefix>> => Some(&options.allowed_cidrs).filter(|ranges| !ranges.is_empty()),
    insert_headers: Optional<InsertHeaders> => options.insert_headers,
    forwarded_for: Optional<ForwardedFor> => options.http.forwarded_for,
    request_headers: Optional<HeaderEdits> => options.http.request_headers,
    response_headers: Optional<HeaderEdits> => options.http.response_headers,
    error_pages: Optional<ErrorPages> => options.http.error_pages,
    compression: Optional<bool> => options.http.compression,
    max_header_size: Optional<HeaderSize> => options.http.max_header_size,
    timeout_client_data: Optional<Milliseconds> => options.timeout_client_data,
    timeout_member_connect: Optional<Milliseconds> => options.timeout_member_connect,
    timeout_member_data: Optional<Milliseconds> => options.timeout_member_data,
    timeout_tcp_inspect: Optional<Milliseconds> => options.timeout_tcp_inspect,
    timeout_tunnel: Optional<Milliseconds> => options.timeout_tunnel,
    default_tls_container_ref: Blankable<SecretUrl> => tls(options).map(|tls| &tls.certificate.url).filter(|url| **url != Acme::reference()),
    sni_container_refs: Optional<Vec<SecretUrl>> => sni_urls(options),
    client_authentication: Optional<ClientAuthentication> => tls(options).map(|tls| tls.client_authentication).unwrap_or_default(),
    client_ca_tls_container_ref: Blankable<SecretUrl> => tls(options).and_then(|tls| url_of(&tls.client_trust.authority)),
    client_crl_container_ref: Blankable<SecretUrl> => tls(options).and_then(|tls| url_of(&tls.client_trust.revocations)),
    tls_ciphers: Optional<Ciphers> => tls(options).map(|tls| &tls.handshake.ciphers),
    tls_versions: Optional<TlsVersions> => tls(options).map(|tls| &tls.handshake.versions),
    alpn_protocols: Optional<AlpnProtocols> => tls(options).map(|tls| &tls.handshake.alpn),
    hsts_max_age: Optional<HstsSeconds> => tls(options).and_then(|tls| tls.hsts.max_age),
    hsts_include_subdomains: Optional<bool> => tls(options).is_some_and(|tls| tls.hsts.include_subdomains),
    hsts_preload: Optional<bool> => tls(options).is_some_and(|tls| tls.hsts.preload),
}

request! {
    pub struct CreateListener {
        loadbalancer_id: Required<LoadBalancerId>,
        listener: NewListener<NoPoolReference>,
    }

    /// `P` is how the request that it is in can name a pool that has no id yet.
    pub struct NewListener<P: PoolReference> {
        ownership: Ownership,
        id: NewId<Listener>,
        protocol: Required<ListenerProtocol>,
        protocol_port: Required<PortNumber>,
        default_pool: P,
        l7policies: List<NewPolicy<P>>,
        changes: ListenerChanges,
    }

    pub struct ListenerChanges {
        common: CommonFields,
        default_pool_id: Optional<PoolId>,
        /// In place of the references to the default certificate and the SNI ones. The API never shows it.
        certificates: Optional<Vec<PemText>>,
        /// The hosts for which lbaasd gets a certificate.
        acme: Optional<Vec<DomainName>>,
        settings: ListenerSettings,
        unknown: Unknown,
    }
}

impl ListenerSettings {
    /// TLS needs secrets from the store, so the plugin's rules see to that.
    pub fn apply_to(&self, options: &mut ListenerOptions, protocol: ListenerProtocol) -> Result<(), Refusal> {
        // Both lists are complete, so that the compiler finds a field that one of the two types lacks.
        let Self {
            last_port,
            forwarding,
            access_log,
            connection_limit,
            rate_limit,
            allowed_cidrs,
            insert_headers,
            timeout_client_data,
            timeout_member_connect,
            timeout_member_data,
            timeout_tcp_inspect,
            timeout_tunnel,
            forwarded_for: _,
            request_headers: _,
            response_headers: _,
            error_pages: _,
            compression: _,
            max_header_size: _,
            default_tls_container_ref: _,
            sni_container_refs: _,
            client_authentication: _,
            client_ca_tls_container_ref: _,
            client_crl_container_ref: _,
            tls_ciphers: _,
            tls_versions: _,
            alpn_protocols: _,
            hsts_max_age: _,
            hsts_include_subdomains: _,
            hsts_preload: _,
        } = self;
        let old = options.clone();
        let default = ListenerOptions::default();
        let is_tcp = protocol.transport() == Transport::Tcp;
        let ranges = allowed_cidrs.updated(old.allowed_cidrs.into_iter().map(Prefix).collect(), Vec::new())?;
        *options = ListenerOptions {
            connection_limit: connection_limit.updated(old.connection_limit, default.connection_limit)?,
            timeout_client_data: timeout_client_data.updated(old.timeout_client_data, default.timeout_client_data)?,
            timeout_member_connect: timeout_member_connect
                .updated(old.timeout_member_connect, default.timeout_member_connect)?,
            timeout_member_data: timeout_member_data.updated(old.timeout_member_data, default.timeout_member_data)?,
            timeout_tcp_inspect: timeout_tcp_inspect.updated(old.timeout_tcp_inspect, default.timeout_tcp_inspect)?,
            allowed_cidrs: ranges.into_iter().map(|range| range.0).collect(),
            insert_headers: insert_headers
                .updated(old.insert_headers, default.insert_headers)?
                .fitting(protocol)
                .map_err(|rule| insert_headers.invalid(rule))?,
            access_log: if is_tcp {
                access_log.updated(old.access_log, default.access_log)?
            } else {
                access_log.refuse_unless_empty("is not kept for a UDP or SCTP listener")?;
                old.access_log
            },
            rate_limit: rate_limit.updated_optional(old.rate_limit)?,
            timeout_tunnel: if is_tcp {
                timeout_tunnel.updated_optional(old.timeout_tunnel)?
            } else {
                timeout_tunnel.refuse_unless_null("has no meaning on a UDP or SCTP listener")?;
                None
            },
            http: self.http_options(old.http, protocol)?,
            tls: old.tls,
            forwarding: forwarding.updated_optional(old.forwarding)?,
            last_port: last_port.updated_optional(old.last_port)?,
        };
        Ok(())
    }

    fn http_options(&self, old: HttpOptions, protocol: ListenerProtocol) -> Result<HttpOptions, Refusal> {
        let options = HttpOptions {
            request_headers: self.request_headers.updated_unless_empty(old.request_headers)?,
            response_headers: self.response_headers.updated_unless_empty(old.response_headers)?,
            forwarded_for: self.forwarded_for.updated_optional(old.forwarded_for)?,
            error_pages: self.error_pages.updated_unless_empty(old.error_pages)?,
            compression: self.compression.updated(old.compression, false)?,
            max_header_size: self.max_header_size.updated_optional(old.max_header_size)?,
        };
        if !protocol.reads_http() && !is_default(&options) {
            self.request_headers.refuse_unless_null(NEEDS_HTTP)?;
            self.response_headers.refuse_unless_null(NEEDS_HTTP)?;
            self.forwarded_for.refuse_unless_null(NEEDS_HTTP)?;
            self.error_pages.refuse_unless_null(NEEDS_HTTP)?;
            self.max_header_size.refuse_unless_null(NEEDS_HTTP)?;
            return Err(self.compression.invalid(NEEDS_HTTP));
        }
        Ok(options)
    }

    pub fn handshake(&self) -> HandshakeFields<'_> {
        HandshakeFields { ciphers: &self.tls_ciphers, versions: &self.tls_versions, alpn: &self.alpn_protocols }
    }

    pub fn apply_to_hsts(&self, hsts: &mut Hsts) -> Result<(), Refusal> {
        self.hsts_max_age.apply_optional(&mut hsts.max_age)?;
        if hsts.max_age.is_none() {
            *hsts = Hsts::default();
        }
        self.hsts_include_subdomains.apply(&mut hsts.include_subdomains)?;
        self.hsts_preload.apply(&mut hsts.preload)?;
        if hsts.max_age.is_none() && *hsts != Hsts::default() {
            return Err(self.hsts_max_age.invalid("is required with 'hsts_include_subdomains' or 'hsts_preload'"));
        }
        Ok(())
    }

    /// For a listener that does not end TLS.
    pub fn refuse_tls(&self) -> Result<(), Refusal> {
        if self.client_authentication.get()?.unwrap_or_default() != ClientAuthentication::None {
            return Err(self.client_authentication.invalid(NEEDS_TLS));
        }
        self.default_tls_container_ref.refuse_unless_empty(NEEDS_TLS)?;
        self.sni_container_refs.refuse_unless_empty(NEEDS_TLS)?;
        self.client_ca_tls_container_ref.refuse_unless_empty(NEEDS_TLS)?;
        self.client_crl_container_ref.refuse_unless_empty(NEEDS_TLS)?;
        self.tls_ciphers.refuse_unless_empty(NEEDS_TLS)?;
        self.tls_versions.refuse_unless_empty(NEEDS_TLS)?;
        self.alpn_protocols.refuse_unless_empty(NEEDS_TLS)?;
        self.hsts_max_age.refuse_unless_empty(NEEDS_TLS)?;
        self.hsts_include_subdomains.refuse_unless_empty(NEEDS_TLS)?;
        self.hsts_preload.refuse_unless_empty(NEEDS_TLS)
    }
}

fn tls(options: &ListenerOptions) -> Option<&ListenerTls> {
    options.tls.as_ref()
}

fn sni_urls(options: &ListenerOptions) -> Vec<&SecretUrl> {
    options
        .tls
        .iter()
        .flat_map(|tls| &tls.sni_certificates)
        .map(|secret| &secret.url)
        .filter(|url| **url != Acme::reference())
        .collect()
}

pub(super) fn url_of(secret: &Option<SecretRef>) -> Option<&SecretUrl> {
    secret.as_ref().map(|secret| &secret.url)
}
