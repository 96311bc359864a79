//! A spec in haproxy's terms: what the template prints, and what runtime changes compare.

mod backend;
mod buffers;
mod files;
mod frontend;
mod hash_weights;
mod headers;
mod memory;
mod policies;
mod tls;

use std::collections::BTreeSet;

pub use backend::{Backend, COOKIES_TABLE, SOURCES_TABLE, Stickiness};
pub use files::{Files, Map};
pub use policies::is_weights_entry;
use serde::Serialize;

use self::backend::Variants;
use self::buffers::Buffers;
use self::frontend::Frontend;
use super::Peer;
use super::confinement::{Confinement, connection_limit};
use crate::model::*;
use crate::protocol::ProxySpec;

#[derive(Debug, PartialEq, Serialize)]
pub struct Config {
    admin_socket: &'static str,
    health_file: &'static str,
    health_ring: &'static str,
    latency_table: &'static str,
    placement: Id<Placement>,
    size: ProxySize,
    max_connections: u32,
    max_tls_connections: Option<u64>,
    /// A running process cannot be given more, so a change here takes a reload.
    mebibytes: u64,
    /// Empty for haproxy's default.
    buffers: Option<Buffers>,
    counts_requests: bool,
    verifies_clients: bool,
    may_use_dhe: bool,
    peers: Vec<Peer>,
    bind_options: &'static [&'static str],
    frontends: Vec<Frontend>,
    tables: BTreeSet<StickTable>,
    pub backends: Vec<Backend>,
    #[serde(skip)]
    pub files: Files,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Http,
    Tcp,
}

/// A stick table. It stands apart, so that all of a pool's backends share it and none renames it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct StickTable {
    name: String,
    layout: &'static [&'static str],
}

impl Config {
    pub fn of(spec: &ProxySpec) -> Self {
        let mut variants = Variants::default();
        let mut files = Files::default();
        let frontends: Vec<_> = spec
            .proxied()
            .map(|(id, listener)| Frontend::new(spec, *id, listener, &mut variants, &mut files))
            .collect();
        let mut backends = variants.backends(spec);
        hash_weights::divide_to_fit(spec, &mut backends);
        let tables: BTreeSet<_> =
            frontends.iter().flat_map(Frontend::tables).chain(backends.iter().filter_map(Backend::table)).collect();
        let max_connections = connection_limit(spec);
        let limits = confinement(spec, &backends, max_connections);
        let tls_settings = || spec.listeners.values().flat_map(|listener| &listener.options.tls);
        Self {
            admin_socket: super::ADMIN_SOCKET,
            health_file: super::HEALTH_FILE,
            health_ring: super::HEALTH_RING,
            latency_table: super::LATENCY_TABLE,
            placement: spec.placement,
            size: spec.size,
            buffers: Some(Buffers::of(spec)).filter(|buffers| *buffers != Buffers::HAPROXY_DEFAULT),
            counts_requests: spec.proxied().any(|(_, listener)| listener.protocol.reads_http()),
            verifies_clients: tls_settings().any(|tls| tls.client_authentication != ClientAuthentication::None),
            may_use_dhe: tls_settings().any(|tls| tls.handshake.ciphers != Ciphers::default()),
            max_connections,
            max_tls_connections: limits.tls_connections(),
            mebibytes: limits.process_mebibytes(),
            // Without a table, a copy that comes or goes is no reason to reload the others.
            peers: if tables.is_empty() { Vec::new() } else { Peer::all(spec) },
            // The standby listens on VIPs that it does not have.
            bind_options: if spec.pair.is_some() { &["transparent"] } else { &[] },
            frontends,
            tables,
            backends,
            files,
        }
    }

    pub fn limits(&self, spec: &ProxySpec) -> Confinement {
        confinement(spec, &self.backends, self.max_connections)
    }
}

fn confinement(spec: &ProxySpec, backends: &[Backend], connections: u32) -> Confinement {
    let buffer_kibibytes = Buffers::of(spec).size as u64 / 1024;
    Confinement {
        size: spec.size,
        connections,
        buffer_kibibytes,
        configuration_kibibytes: memory::configuration_kibibytes(spec, backends, buffer_kibibytes),
    }
}

/// A member's own number, or the next that is free. Numbers can meet across pools, and when v1 moves a member.
pub fn member_number(member: MemberId, taken: &mut BTreeSet<u32>) -> u32 {
    let mut number = Member::number(member);
    while !taken.insert(number) {
        number += 1;
    }
    number
}

/// haproxy parses the arguments of a fetch a second time. A token has no `"` to end these quotes.
fn argument(token: &Token) -> String {
    format!("\"{token}\"")
}

/// For the places where haproxy expands `%` even inside quotes.
fn literal_format(text: &str) -> String {
    text.replace('%', "%%")
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}
