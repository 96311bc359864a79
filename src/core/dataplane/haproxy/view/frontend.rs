use std::net::SocketAddr;

use serde::Serialize;

use super::backend::Variants;
use super::policies::PolicyLines;
use super::{Mode, StickTable, TlsFiles, tls};
use crate::dataplane::haproxy::access_ring;
use crate::model::*;
use crate::protocol::{ListenerSpec, ProxySpec};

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
    forwards_for: bool,
    headers: Vec<(InsertedHeader, &'static str)>,
    hsts: Option<String>,
    serves_metrics: bool,
    access_ring: Option<String>,
    policies: Vec<PolicyLines>,
    default_backend: Option<String>,
}

impl Frontend {
    pub(super) fn new(
        spec: &ProxySpec,
        name: ListenerId,
        listener: &ListenerSpec,
        variants: &mut Variants,
        files: &mut TlsFiles,
    ) -> Self {
        let options = &listener.options;
        let serves_metrics = listener.protocol == ListenerProtocol::Prometheus;
        let mut backend = |pool: Option<PoolId>| variants.backend(spec, listener, pool?);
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
            forwards_for: options.insert_headers.enabled().any(|header| header == InsertedHeader::For),
            headers: options.insert_headers.enabled().filter_map(header).collect(),
            hsts: options.tls.as_ref().and_then(|tls| hsts(&tls.hsts)),
            serves_metrics,
            access_ring: options.access_log.then(|| access_ring(name)),
            default_backend: backend(listener.default_pool),
            policies: (1..)
                .zip(&listener.policies)
                .map(|(number, policy)| PolicyLines::new(number, policy, backend(policy.verdict.pool())))
                .collect(),
        }
    }

    pub(super) fn table(&self) -> Option<StickTable> {
        let layout: &[&str] = match self.counts_requests {
            true => &["ipv6", "expire", "10s", "store", "http_req_rate(1s)"],
            false => &["ipv6", "expire", "10s", "store", "conn_rate(1s)"],
        };
        self.options.rate_limit.map(|_| StickTable { name: self.rate_table.clone(), layout })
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
