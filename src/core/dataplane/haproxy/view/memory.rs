//! How much memory haproxy needs to hold a configuration. The figures are in KiB, measured on haproxy 2.6 and
//! rounded up.

use super::Backend;
use crate::model::{CheckKind, ClientAuthentication};
use crate::protocol::{ListenerSpec, PoolSpec, ProxySpec};

/// A frontend or a backend.
const SECTION: u64 = 32;
const SERVER: u64 = 6;
/// Of a check that is under way.
const BUFFERS_IN_A_CHECK: u64 = 2;
const SERVER_TLS: u64 = 24;
const HASHED_WEIGHT: u64 = 1;
const CERTIFICATE: u64 = 64;
/// A listener has its own copy of the names of the authorities that it trusts.
const CLIENT_AUTHORITIES: u64 = 512;
const ACCESS_LOG: u64 = 256;
const ACL: u64 = 4;
const HEADER_EDIT: u64 = 12;
/// What each thread adds to a section, a socket or a server.
const THREAD: u64 = 1;

pub fn configuration_kibibytes(spec: &ProxySpec, backends: &[Backend], buffer: u64) -> u64 {
    let per_thread = THREAD * u64::from(u8::from(spec.size.threads));
    let listeners =
        spec.proxied().map(|(_, listener)| of_listener(listener, spec.vips.len() as u64, per_thread, buffer));
    let pools = backends.iter().filter_map(|it| Some(of_backend(it, spec.pools.get(&it.pool)?, per_thread, buffer)));
    listeners.chain(pools).sum()
}

fn of_listener(listener: &ListenerSpec, vips: u64, per_thread: u64, buffer: u64) -> u64 {
    let options = &listener.options;
    let rules: usize = listener.policies.iter().map(|policy| policy.conditions.len() + 1).sum();
    let mut total = SECTION + per_thread * (1 + vips) + ACL * (rules + options.allowed_cidrs.len()) as u64;
    // An answer of the load balancer's own is a backend, and a body is kept in a buffer.
    let answers = listener.policies.iter().filter(|policy| !policy.verdict.action().leads_to_members()).count();
    let responses = listener.policies.iter().filter_map(|policy| policy.verdict.fixed_response()).count();
    let bodies = responses + options.http.error_pages.iter().flatten().count();
    total += (SECTION + per_thread) * answers as u64 + buffer * bodies as u64;
    let of_policies =
        listener.policies.iter().flat_map(|it| [&it.options.request_headers, &it.options.response_headers]);
    let edits = of_policies.chain([&options.http.request_headers, &options.http.response_headers]).flatten();
    total += edits.map(|edits| HEADER_EDIT * edits.count() as u64 + edits.added_bytes() as u64 / 512).sum::<u64>();
    if options.access_log {
        total += ACCESS_LOG;
    }
    if let Some(tls) = &options.tls {
        total += vips * CERTIFICATE * tls.secrets().count() as u64;
        if tls.client_authentication != ClientAuthentication::None {
            total += vips * CLIENT_AUTHORITIES;
        }
    }
    total
}

fn of_backend(backend: &Backend, pool: &PoolSpec, per_thread: u64, buffer: u64) -> u64 {
    let check = pool.proxy_check();
    let mut each = SERVER + per_thread;
    if check.is_some() {
        each += BUFFERS_IN_A_CHECK * buffer;
    }
    if pool.options.tls.enabled || check.is_some_and(|it| matches!(it.kind, CheckKind::Https | CheckKind::TlsHello)) {
        each += SERVER_TLS + per_thread;
    }
    let mut total = SECTION + per_thread + each * pool.members.len() as u64;
    if backend.is_hashed() {
        let weights = pool.members.values().map(|server| u64::from(u16::from(backend.weight(server))));
        total += HASHED_WEIGHT * weights.sum::<u64>();
    }
    total
}
