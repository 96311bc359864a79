use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU16;

use serde::Serialize;

use super::{Mode, StickTable, argument, tls, words};
use crate::model::*;
use crate::protocol::{ListenerSpec, PoolSpec, ProxySpec};

/// The ends of the names of the tables that hold sessions.
pub const SOURCES_TABLE: &str = "sources";
pub const COOKIES_TABLE: &str = "cookies";

/// haproxy has no test for whether a primary is up. But `be_conn_free` is -1 while a usable member has no `maxconn`,
/// so only backups are given one, which they never reach.
const BACKUP_CONNECTIONS: u32 = 1_000_000_000;

#[derive(Debug, PartialEq, Serialize)]
pub struct Backend {
    pub name: String,
    pub pool: PoolId,
    mode: Mode,
    algorithm: Algorithm,
    timeout_connect: Milliseconds,
    timeout_server: Milliseconds,
    timeout_tunnel: Option<Milliseconds>,
    retry: Option<Retry>,
    pub sticks_by: Option<Stickiness>,
    table: String,
    cookie: Option<String>,
    /// The numbers of the backups whose clients must be let go, in lines. A change here takes a reload.
    sticky_backups: Vec<Vec<String>>,
    pub check_timeout: Option<Seconds>,
    http_check: Option<HttpCheckLines>,
    #[serde(skip)]
    pub server_words: ServerWords<Vec<String>>,
    #[serde(skip)]
    pub(super) weight_divisor: NonZeroU16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stickiness {
    Source,
    InsertedCookie,
    ApplicationCookie,
}

impl Stickiness {
    /// An application ends its own sessions, and would lose one that was moved.
    fn leaves_backups(self) -> bool {
        self != Self::ApplicationCookie
    }
}

#[derive(Debug, PartialEq, Serialize)]
struct HttpCheckLines {
    request: Vec<String>,
    statuses: String,
    is_tls_without_a_name: bool,
}

/// What a backend's members have in common. All of it is on each line, as `add server` does not read `default-server`.
#[derive(Debug, PartialEq)]
pub struct ServerWords<T> {
    checked_in_place: T,
    checked_elsewhere: T,
    sticks_by: Option<Stickiness>,
    slow_start: Option<Seconds>,
}

impl ServerWords<Vec<String>> {
    pub fn joined<E>(&self, join: impl Fn(&[String]) -> Result<String, E>) -> Result<ServerWords<String>, E> {
        Ok(ServerWords {
            checked_in_place: join(&self.checked_in_place)?,
            checked_elsewhere: join(&self.checked_elsewhere)?,
            sticks_by: self.sticks_by,
            slow_start: self.slow_start,
        })
    }
}

impl ServerWords<String> {
    /// All but the name and the weight. What it adds to the common words is addresses and numbers.
    pub fn settings(&self, server: &Server, number: u32, is_checked: bool) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let socket = server.socket();
            let target = server.monitor_socket();
            write!(f, "{socket} id {number}")?;
            write!(f, "{}", if server.backup { " backup" } else { "" })?;
            if server.backup && self.sticks_by.is_some_and(Stickiness::leaves_backups) {
                // A slow start would scale this limit down to one connection.
                write!(f, " maxconn {BACKUP_CONNECTIONS}")?;
                if self.sticks_by == Some(Stickiness::InsertedCookie) {
                    write!(f, " cookie backup-{number}")?;
                }
            } else if let Some(seconds) = self.slow_start {
                write!(f, " slowstart {seconds}s")?;
            }
            if is_checked && target != socket {
                // Without a port after it, haproxy takes the end of an IPv6 address for one.
                return write!(f, " {} addr {target} port {}", self.checked_elsewhere, target.port());
            }
            if self.checked_in_place.is_empty() { Ok(()) } else { write!(f, " {}", self.checked_in_place) }
        })
    }
}

/// What a listener imposes on a pool. haproxy sets these on a backend, so a pool has one backend
/// for each variant that its listeners need: nearly always one.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Variant {
    mode: Mode,
    timeout_connect: Milliseconds,
    timeout_server: Milliseconds,
    timeout_tunnel: Option<Milliseconds>,
    /// The PROXY header also tells of the client's TLS.
    sends_tls_fields: bool,
}

#[derive(Default)]
pub(super) struct Variants(BTreeMap<PoolId, Vec<Variant>>);

impl Variants {
    /// The backend through which a listener reaches a pool.
    pub fn backend(&mut self, spec: &ProxySpec, listener: &ListenerSpec, id: PoolId) -> Option<String> {
        let protocol = spec.pools.get(&id)?.protocol;
        let reads_http = protocol == PoolProtocol::Http || listener.protocol.reads_http();
        let variant = Variant {
            mode: if reads_http { Mode::Http } else { Mode::Tcp },
            timeout_connect: listener.options.timeout_member_connect,
            timeout_server: listener.options.timeout_member_data,
            timeout_tunnel: listener.options.timeout_tunnel,
            sends_tls_fields: protocol == PoolProtocol::ProxyV2 && listener.options.tls.is_some(),
        };
        let variants = self.0.entry(id).or_default();
        let index = variants.iter().position(|known| *known == variant).unwrap_or_else(|| {
            variants.push(variant);
            variants.len() - 1
        });
        Some(backend_name(id, index))
    }

    pub fn backends(&self, spec: &ProxySpec) -> Vec<Backend> {
        let pools = spec.pools.iter().filter_map(|(id, pool)| Some((*id, pool, self.0.get(id)?)));
        pools
            .flat_map(|(id, pool, variants)| {
                (0..).zip(variants).map(move |(index, variant)| Backend::new(spec, id, pool, index, *variant))
            })
            .collect()
    }
}

fn backend_name(pool: PoolId, index: usize) -> String {
    if index == 0 { pool.to_string() } else { format!("{pool}:{}", index + 1) }
}

impl Backend {
    fn new(spec: &ProxySpec, id: PoolId, pool: &PoolSpec, index: usize, variant: Variant) -> Self {
        let persistence = pool.options.persistence.as_ref();
        let sticks_by = persistence.map(|persistence| match (persistence.kind, variant.mode) {
            (PersistenceKind::HttpCookie, Mode::Http) => Stickiness::InsertedCookie,
            (PersistenceKind::AppCookie, Mode::Http) => Stickiness::ApplicationCookie,
            // Octavia takes cookie persistence on pools whose cookies nobody can see. The client's
            // address is the nearest that can be done for them.
            _ => Stickiness::Source,
        });
        let table = if sticks_by == Some(Stickiness::ApplicationCookie) { COOKIES_TABLE } else { SOURCES_TABLE };
        let sticky_backups = sticks_by.map(|kind| backup_numbers(spec, pool, kind)).unwrap_or_default();

        Self {
            name: backend_name(id, index),
            pool: id,
            mode: variant.mode,
            algorithm: pool.options.algorithm,
            timeout_connect: variant.timeout_connect,
            timeout_server: variant.timeout_server,
            timeout_tunnel: variant.timeout_tunnel.map(Milliseconds::or_longest),
            retry: pool.options.retry.clone(),
            sticks_by,
            table: format!("{id}:{table}"),
            cookie: persistence.and_then(|persistence| persistence.cookie_name.as_ref()).map(argument),
            sticky_backups,
            check_timeout: pool.proxy_check().map(|check| check.timeout),
            http_check: http_check(pool),
            server_words: ServerWords {
                checked_in_place: server_words(pool, variant, false),
                checked_elsewhere: server_words(pool, variant, true),
                sticks_by,
                slow_start: pool.options.slow_start,
            },
            weight_divisor: NonZeroU16::MIN,
        }
    }

    /// The weight that haproxy is given for a member.
    pub fn weight(&self, server: &Server) -> Weight {
        server.weight.divided_by(self.weight_divisor)
    }

    pub(super) fn is_hashed(&self) -> bool {
        matches!(self.algorithm, Algorithm::SourceIp | Algorithm::SourceIpPort)
    }

    pub(super) fn table(&self) -> Option<StickTable> {
        let layout: &[&str] = match self.sticks_by? {
            // This type holds IPv4 addresses too.
            Stickiness::Source => &["ipv6"],
            Stickiness::ApplicationCookie => &["string", "len", "128"],
            Stickiness::InsertedCookie => return None,
        };
        Some(StickTable { name: self.table.clone(), layout })
    }
}

fn backup_numbers(spec: &ProxySpec, pool: &PoolSpec, kind: Stickiness) -> Vec<Vec<String>> {
    /// haproxy reads at most 64 words in a line.
    const IN_A_LINE: usize = 50;
    // haproxy 2.6 cannot add a server that has a cookie, so such a backup's return takes a reload.
    let is_listed = |id: &MemberId| kind == Stickiness::Source || !spec.down.contains(id);
    let backups = pool.members.iter().filter(|(id, server)| server.backup && kind.leaves_backups() && is_listed(id));
    let numbers = Vec::from_iter(backups.map(|(id, _)| Member::number(*id).to_string()));
    numbers.chunks(IN_A_LINE).map(Vec::from).collect()
}

fn http_check(pool: &PoolSpec) -> Option<HttpCheckLines> {
    let PoolOptions { tls, h2c, .. } = &pool.options;
    let monitor = pool.proxy_check()?;
    let check = monitor.http.as_ref()?;
    let is_1_1 = check.version == Some(HttpVersion::V1_1);
    let mut request = words([
        "meth",
        &check.method.to_string(),
        "uri",
        &check.path,
        "ver",
        if is_1_1 { "HTTP/1.1" } else { "HTTP/1.0" },
    ]);
    // Both newer versions need a host, and most servers refuse an empty one.
    if is_1_1 || *h2c || tls.enabled && tls.handshake.alpn.offers(AlpnProtocol::H2) {
        request.extend(words(["hdr", "Host", check.domain_name.as_deref().unwrap_or("localhost")]));
    }
    Some(HttpCheckLines {
        request,
        statuses: check.expected_codes.replace(char::is_whitespace, ""),
        is_tls_without_a_name: (tls.enabled || monitor.kind == CheckKind::Https) && check.domain_name.is_none(),
    })
}

fn server_words(pool: &PoolSpec, variant: Variant, elsewhere: bool) -> Vec<String> {
    let tls = &pool.options.tls;
    let mut line = Vec::new();
    line.extend((pool.protocol == PoolProtocol::Proxy).then(|| "send-proxy".into()));
    if pool.protocol == PoolProtocol::ProxyV2 {
        line.push(if variant.sends_tls_fields { "send-proxy-v2-ssl-cn" } else { "send-proxy-v2" }.into());
    }
    if pool.options.h2c {
        line.extend(words(["proto", "h2"]));
    }
    if tls.enabled {
        line.extend(tls::server_words(tls, variant.mode == Mode::Http));
    }
    let Some(check) = pool.proxy_check() else { return line };
    let delay = format!("{}s", check.delay);
    let rise = check.max_retries.to_string();
    let fall = check.max_retries_down.to_string();
    line.extend(words(["check", "inter", &delay, "rise", &rise, "fall", &fall]));
    // The member's own port is checked as traffic is sent there, and any other plainly. haproxy
    // would infer that from a file, but not from `add server`.
    if pool.options.h2c && check.http.is_some() {
        line.extend(words(["check-proto", if elsewhere { "h1" } else { "h2" }]));
    }
    if matches!(check.kind, CheckKind::Https | CheckKind::TlsHello) || tls.enabled && !elsewhere {
        line.push("check-ssl".into());
        line.extend(if tls.enabled {
            words(["check-alpn", &tls.handshake.alpn.joined()])
        } else {
            words(["verify", "none"])
        });
        line.extend(check.http.iter().flat_map(|http| &http.domain_name).flat_map(|name| words(["check-sni", name])));
    }
    line.extend(
        (!elsewhere && matches!(pool.protocol, PoolProtocol::Proxy | PoolProtocol::ProxyV2))
            .then(|| "check-send-proxy".into()),
    );
    line
}
