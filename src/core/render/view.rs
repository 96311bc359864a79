//! A spec in haproxy's terms: what the template prints, and what runtime changes compare.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use ipnet::IpNet;
use serde::Serialize;

use crate::core::model::*;
use crate::core::protocol::{ListenerSpec, PoolSpec, ProxySpec};

/// Shared by the listeners that set no limit. Each costs memory even while unused.
const DEFAULT_CONNECTIONS: u32 = 4_096;
const MOST_CONNECTIONS: u32 = 50_000;

#[derive(Debug, PartialEq, Serialize)]
pub struct Config {
    admin_socket: &'static str,
    health_file: &'static str,
    max_connections: u32,
    frontends: Vec<Frontend>,
    tables: Vec<Table>,
    pub backends: Vec<Backend>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Frontend {
    name: ListenerId,
    mode: Mode,
    addresses: Vec<SocketAddr>,
    max_connections: Option<u32>,
    timeout_client: Milliseconds,
    inspect_delay: Milliseconds,
    allowed: Vec<IpNet>,
    forwards_for: bool,
    headers: Vec<(InsertedHeader, &'static str)>,
    default_backend: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Http,
    Tcp,
}

/// Apart from the backends, so that all of a pool's backends share it and none renames it.
#[derive(Debug, PartialEq, Serialize)]
struct Table {
    name: String,
    key: &'static [&'static str],
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Backend {
    pub name: String,
    pub pool: PoolId,
    mode: Mode,
    balance: &'static [&'static str],
    hashes: bool,
    timeout_connect: Milliseconds,
    timeout_server: Milliseconds,
    pub sticks_by: Option<Stickiness>,
    table: String,
    cookie: Option<String>,
    pub check_timeout: Option<Seconds>,
    http_check: Option<HttpCheckLines>,
    pub servers: Vec<ServerLine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stickiness {
    Source,
    InsertedCookie,
    ApplicationCookie,
}

#[derive(Debug, PartialEq, Serialize)]
struct HttpCheckLines {
    request: Vec<String>,
    statuses: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ServerLine {
    pub member: MemberId,
    /// All on the line itself, as `add server` does not read `default-server`.
    pub settings: Vec<String>,
    pub weight: Weight,
}

/// What a listener imposes on a pool. haproxy sets these on a backend, so a pool has one backend
/// for each variant that its listeners need: nearly always one.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Variant {
    mode: Mode,
    timeout_connect: Milliseconds,
    timeout_server: Milliseconds,
}

#[derive(Default)]
struct Variants(BTreeMap<PoolId, Vec<Variant>>);

impl Variants {
    /// The backend through which a listener reaches a pool.
    fn backend(&mut self, spec: &ProxySpec, listener: &ListenerSpec, id: PoolId) -> Option<String> {
        let pool = spec.pools.get(&id)?;
        let variant = Variant {
            mode: if pool.protocol == PoolProtocol::Http { Mode::Http } else { Mode::Tcp },
            timeout_connect: listener.options.timeout_member_connect,
            timeout_server: listener.options.timeout_member_data,
        };
        let variants = self.0.entry(id).or_default();
        let index = variants.iter().position(|known| *known == variant).unwrap_or_else(|| {
            variants.push(variant);
            variants.len() - 1
        });
        Some(backend_name(id, index))
    }
}

fn backend_name(pool: PoolId, index: usize) -> String {
    if index == 0 { pool.to_string() } else { format!("{pool}:{}", index + 1) }
}

impl Config {
    pub fn of(spec: &ProxySpec) -> Self {
        let mut variants = Variants::default();
        let frontends: Vec<_> =
            spec.listeners.iter().map(|(id, listener)| frontend(spec, *id, listener, &mut variants)).collect();
        let (mut backends, mut tables) = (Vec::new(), Vec::new());
        for (id, pool) in &spec.pools {
            let of_pool = variants.0.get(id).into_iter().flatten().enumerate();
            backends.extend(of_pool.map(|(index, variant)| backend(*id, pool, index, *variant)));
        }
        for backend in &backends {
            let key: &[&str] = match backend.sticks_by {
                // This type holds IPv4 addresses too.
                Some(Stickiness::Source) => &["ipv6"],
                Some(Stickiness::ApplicationCookie) => &["string", "len", "128"],
                Some(Stickiness::InsertedCookie) | None => continue,
            };
            if tables.iter().all(|table: &Table| table.name != backend.table) {
                tables.push(Table { name: backend.table.clone(), key });
            }
        }
        let shared = frontends.iter().any(|frontend| frontend.max_connections.is_none()).then_some(DEFAULT_CONNECTIONS);
        let limits = frontends.iter().filter_map(|frontend| frontend.max_connections).chain(shared);
        Self {
            admin_socket: super::ADMIN_SOCKET,
            health_file: super::HEALTH_FILE,
            max_connections: limits.fold(0, u32::saturating_add).min(MOST_CONNECTIONS),
            frontends,
            tables,
            backends,
        }
    }
}

fn frontend(spec: &ProxySpec, name: ListenerId, listener: &ListenerSpec, variants: &mut Variants) -> Frontend {
    let options = &listener.options;
    let format = |header| match header {
        InsertedHeader::For => None,
        InsertedHeader::Port => Some((header, "%[dst_port]")),
        InsertedHeader::Proto => Some((header, "http")),
    };
    // haproxy would switch to HTTP for such a pool anyway, but without HTTP's gentle reload.
    let has_http_pool = listener
        .default_pool
        .and_then(|pool| spec.pools.get(&pool))
        .is_some_and(|pool| pool.protocol == PoolProtocol::Http);
    Frontend {
        name,
        mode: if listener.protocol.reads_http() || has_http_pool { Mode::Http } else { Mode::Tcp },
        addresses: spec.vips.iter().map(|vip| SocketAddr::new(*vip, listener.port.into())).collect(),
        max_connections: u32::try_from(i32::from(options.connection_limit)).ok().filter(|limit| *limit > 0),
        timeout_client: options.timeout_client_data,
        inspect_delay: options.timeout_tcp_inspect,
        allowed: options.allowed_cidrs.clone(),
        forwards_for: options.insert_headers.enabled().any(|header| header == InsertedHeader::For),
        headers: options.insert_headers.enabled().filter_map(format).collect(),
        default_backend: listener.default_pool.and_then(|pool| variants.backend(spec, listener, pool)),
    }
}

fn backend(id: PoolId, pool: &PoolSpec, index: usize, variant: Variant) -> Backend {
    let persistence = pool.options.persistence.as_ref();
    let sticks_by = persistence.map(|persistence| match (persistence.kind, variant.mode) {
        (PersistenceKind::HttpCookie, Mode::Http) => Stickiness::InsertedCookie,
        (PersistenceKind::AppCookie, Mode::Http) => Stickiness::ApplicationCookie,
        // Octavia takes cookie persistence on pools whose cookies nobody can see. The client's
        // address is the nearest that can be done for them.
        _ => Stickiness::Source,
    });
    let table = if sticks_by == Some(Stickiness::ApplicationCookie) { "cookies" } else { "sources" };
    Backend {
        name: backend_name(id, index),
        pool: id,
        mode: variant.mode,
        balance: match pool.options.algorithm {
            Algorithm::RoundRobin => &["roundrobin"],
            Algorithm::LeastConnections => &["leastconn"],
            Algorithm::SourceIp => &["source"],
        },
        hashes: pool.options.algorithm == Algorithm::SourceIp,
        timeout_connect: variant.timeout_connect,
        timeout_server: variant.timeout_server,
        sticks_by,
        table: format!("{id}:{table}"),
        cookie: persistence.and_then(|persistence| persistence.cookie_name.as_ref()).map(argument),
        check_timeout: pool.check.as_ref().map(|check| check.timeout),
        http_check: pool.check.as_ref().and_then(|check| check.http.as_ref()).map(http_check),
        servers: servers(pool),
    }
}

/// haproxy parses the arguments of a fetch a second time. A token has no `"` to end these quotes.
fn argument(token: &Token) -> String {
    format!("\"{token}\"")
}

fn http_check(check: &HttpCheck) -> HttpCheckLines {
    let version = if check.version == Some(HttpVersion::V1_1) { "HTTP/1.1" } else { "HTTP/1.0" };
    let mut request = words(["meth", &check.method.to_string(), "uri", &check.path, "ver", version]);
    match (&check.domain_name, check.version) {
        (Some(name), _) => request.extend(words(["hdr", "Host", name])),
        // HTTP/1.1 needs the header, and most servers refuse an empty one.
        (None, Some(HttpVersion::V1_1)) => request.extend(words(["hdr", "Host", "localhost"])),
        (None, _) => {}
    }
    HttpCheckLines { request, statuses: check.expected_codes.replace(char::is_whitespace, "") }
}

fn servers(pool: &PoolSpec) -> Vec<ServerLine> {
    let mut numbers = BTreeSet::new();
    let line = |(member, server): (&MemberId, &Server)| {
        let address = SocketAddr::new(server.address.ip(), server.port.into());
        let mut settings = words([&address.to_string(), "id", &server_number(*member, &mut numbers).to_string()]);
        settings.extend(server.backup.then(|| "backup".into()));
        if let Some(check) = &pool.check {
            let (delay, rise, fall) =
                (format!("{}s", check.delay), check.max_retries.to_string(), check.max_retries_down.to_string());
            settings.extend(words(["check", "inter", &delay, "rise", &rise, "fall", &fall]));
            if server.monitor_address.is_some() || server.monitor_port.is_some() {
                // Without a port after it, haproxy takes the end of an IPv6 address for one.
                let port = server.monitor_port.unwrap_or(server.port);
                let target = SocketAddr::new(server.monitor_address.unwrap_or(server.address).ip(), port.into());
                settings.extend(words(["addr", &target.to_string(), "port", &port.to_string()]));
            }
            if check.kind == CheckKind::Https {
                settings.extend(words(["check-ssl", "verify", "none"]));
            }
        }
        ServerLine { member: *member, settings, weight: server.weight }
    };
    pool.members.iter().map(line).collect()
}

/// Consistent hashing places a server by its number, so the number follows from the member's id
/// and not from its position. haproxy multiplies it by 4,096 within 32 bits.
fn server_number(member: MemberId, taken: &mut BTreeSet<u128>) -> u128 {
    let mut number = member.uuid().as_u128() % 1_000_000 + 1;
    while !taken.insert(number) {
        number += 1;
    }
    number
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}
