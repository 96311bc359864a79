use std::net::SocketAddr;

use serde::Serialize;

use super::backend::Variants;
use super::policies::Policies;
use super::{Files, Mode, StickTable, headers, tls, words};
use crate::dataplane::haproxy::access_ring;
use crate::model::*;
use crate::protocol::{AcmeChallenges, ListenerSpec, ProxySpec};

/// For how long a listener that passes TLS through waits for a handshake's host name, unless it has a timeout for that.
const HANDSHAKE_MILLISECONDS: u32 = 5_000;

#[derive(Debug, PartialEq, Serialize)]
pub struct Frontend {
    name: ListenerId,
    mode: Mode,
    addresses: Vec<SocketAddr>,
    tls: Vec<String>,
    pub max_connections: Option<u32>,
    options: ListenerOptions,
    counts_requests: bool,
    rate_table: String,
    policy_rate_table: String,
    inspect_milliseconds: u32,
    /// By `insert_headers`.
    forwards_for: bool,
    forwarded_for: Option<ForwardedFor>,
    header_rules: Vec<Vec<String>>,
    error_pages: Vec<Vec<String>>,
    compresses: bool,
    headers: Vec<(InsertedHeader, &'static str)>,
    hsts: Option<String>,
    serves_metrics: bool,
    challenges: Option<AcmeChallenges>,
    access_ring: Option<String>,
    policies: Option<Policies>,
    default_backend: Option<String>,
}

impl Frontend {
    pub(super) fn new(
        spec: &ProxySpec,
        name: ListenerId,
        listener: &ListenerSpec,
        variants: &mut Variants,
        files: &mut Files,
    ) -> Self {
        let options = &listener.options;
        let serves_metrics = listener.protocol == ListenerProtocol::Prometheus;
        let default_backend = listener.default_pool.and_then(|pool| variants.backend(spec, listener, pool));
        let policies = Policies::new(name, listener, |pool| variants.backend(spec, listener, pool), files);
        let waits_for_a_host_name =
            listener.protocol.passes_tls_through() && policies.as_ref().is_some_and(|it| it.matching.reads_host);
        let error_page = |(status, page): (&ErrorStatus, &ErrorPage)| {
            [words(["status", status.as_str()]), files.body_words(&page.body, &page.content_type)].concat()
        };
        let error_pages = options.http.error_pages.iter().flatten().map(error_page).collect();
        // haproxy would switch to HTTP for such a pool anyway, but without HTTP's gentle reload.
        let has_http_pool = listener
            .default_pool
            .and_then(|pool| spec.pools.get(&pool))
            .is_some_and(|pool| pool.protocol == PoolProtocol::Http);
        let header = |header| Some((header, header_format(header, options.tls.is_some())?));
        Self {
            name,
            mode: if listener.protocol.reads_http() || has_http_pool || serves_metrics {
                Mode::Http
            } else {
                Mode::Tcp
            },
            addresses: spec.vips.iter().map(|vip| SocketAddr::new(*vip, listener.port.into())).collect(),
            tls: options.tls.as_ref().map(|settings| tls::bind_words(name, settings, files)).unwrap_or_default(),
            max_connections: options.connection_limit.ceiling(),
            options: plain_options(options),
            counts_requests: listener.protocol.reads_http(),
            rate_table: format!("{name}:rates"),
            policy_rate_table: format!("{name}:policy_rates"),
            inspect_milliseconds: match options.timeout_tcp_inspect.into() {
                0 if waits_for_a_host_name => HANDSHAKE_MILLISECONDS,
                own => own,
            },
            forwards_for: options.insert_headers.enabled().any(|header| header == InsertedHeader::For),
            forwarded_for: options.http.forwarded_for,
            header_rules: headers::listener_rules(&options.http),
            error_pages,
            compresses: options.http.compression,
            headers: options.insert_headers.enabled().filter_map(header).collect(),
            hsts: options.tls.as_ref().and_then(|tls| hsts(&tls.hsts)),
            serves_metrics,
            challenges: listener.challenges.clone(),
            access_ring: options.access_log.then(|| access_ring(name)),
            default_backend,
            policies,
        }
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = StickTable> {
        let layout: &[&str] = match self.counts_requests {
            true => &["ipv6", "expire", "10s", "store", "http_req_rate(1s)"],
            false => &["ipv6", "expire", "10s", "store", "conn_rate(1s)"],
        };
        let own = self.options.rate_limit.map(|_| StickTable { name: self.rate_table.clone(), layout });
        // The key is a client's address and a policy's number.
        let layout = &["string", "len", "56", "expire", "10s", "store", "http_req_rate(1s)"];
        let is_limited = self.policies.as_ref().is_some_and(|policies| policies.actions.rate_limit.is_some());
        own.into_iter().chain(is_limited.then(|| StickTable { name: self.policy_rate_table.clone(), layout }))
    }
}

/// The options that the template reads as they are. haproxy is reloaded when two views differ, so an option that
/// reaches the template in another form is reset here: a renewed certificate, for example, needs no reload.
fn plain_options(options: &ListenerOptions) -> ListenerOptions {
    let default = ListenerOptions::default();
    ListenerOptions {
        tls: default.tls,
        connection_limit: default.connection_limit,
        insert_headers: default.insert_headers,
        timeout_member_connect: default.timeout_member_connect,
        timeout_member_data: default.timeout_member_data,
        timeout_tunnel: default.timeout_tunnel,
        http: default.http,
        ..options.clone()
    }
}

fn header_format(header: InsertedHeader, is_tls: bool) -> Option<&'static str> {
    Some(match header {
        // It is added to, not replaced, which an option of its own does.
        InsertedHeader::For => return None,
        InsertedHeader::Port => "%[dst_port]",
        InsertedHeader::Proto if is_tls => "https",
        InsertedHeader::Proto => "http",
        InsertedHeader::ClientVerify => "%[ssl_c_verify]",
        InsertedHeader::ClientHasCertificate => "%[ssl_c_used]",
        InsertedHeader::ClientName => "%[ssl_c_s_dn]",
        InsertedHeader::ClientCommonName => "%[ssl_c_s_dn(cn)]",
        InsertedHeader::Issuer => "%[ssl_c_i_dn]",
        InsertedHeader::ClientFingerprint => "%[ssl_c_sha1,hex]",
        InsertedHeader::ClientNotBefore => "%[ssl_c_notbefore]",
        InsertedHeader::ClientNotAfter => "%[ssl_c_notafter]",
    })
}

fn hsts(hsts: &Hsts) -> Option<String> {
    let flags = [(hsts.include_subdomains, "; includeSubDomains"), (hsts.preload, "; preload")];
    let flags: String = flags.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag).collect();
    Some(format!("max-age={}{flags}", hsts.max_age?))
}
