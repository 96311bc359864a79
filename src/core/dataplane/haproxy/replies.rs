//! Reading what haproxy says: its statistics, its servers' state and its complaints.

use std::collections::BTreeMap;

use super::confinement::connection_limit;
use super::view::{COOKIES_TABLE, Config, SOURCES_TABLE};
use crate::model::{Counters, Id, Latencies, ListenerId, Outcomes, ProcessKey};
use crate::protocol::{CheckResult, Health, Measurement, ProxySpec, ReachedLimit};

/// The named cells of each row of `show stat`. One that is missing is empty.
fn rows<'a, const N: usize>(csv: &'a str, names: [&str; N]) -> impl Iterator<Item = [&'a str; N]> + use<'a, N> {
    let mut lines = csv.lines();
    // For each column, its place among the names. There are some 200, so those after the last name are never split.
    let mut places = Vec::with_capacity(64);
    let mut missing = names.map(Some);
    for column in cells(lines.next().unwrap_or_default().trim_start_matches("# ")) {
        let place = missing.iter().position(|name| *name == Some(column));
        places.push(place);
        if let Some(place) = place {
            missing[place] = None;
            if missing == [None; N] {
                break;
            }
        }
    }
    lines.map(move |line| {
        let mut row = [""; N];
        for (place, cell) in places.iter().zip(cells(line)) {
            if let Some(place) = place {
                row[*place] = cell;
            }
        }
        row
    })
}

fn cells(line: &str) -> impl Iterator<Item = &str> {
    // A plain `','` is searched for in a way that only pays over long distances.
    line.split([','])
}

fn number(cell: &str) -> u64 {
    cell.parse().unwrap_or_default()
}

#[rustfmt::skip]
const STATISTICS_COLUMNS: [&str; 20] = [
    "pxname", "svname", "scur", "stot", "bin", "bout", "ereq", "status", "check_status", "check_code", "rtime",
    // The outcomes.
    "hrsp_1xx", "hrsp_2xx", "hrsp_3xx", "hrsp_4xx", "hrsp_5xx", "eresp", "econ", "wretr", "wredis",
];

fn read_outcomes(cells: [&str; 9]) -> Outcomes {
    let reads_http = !cells[0].is_empty();
    let [responses @ .., response_errors, exhausted, retried, redispatched] = cells.map(number);
    Outcomes {
        responses,
        // Over plain TCP this counts every reset, with which many servers end a good connection.
        response_errors: if reads_http { response_errors } else { 0 },
        connect_failures: exhausted.saturating_add(retried).saturating_add(redispatched),
        retries_exhausted: exhausted,
        ..Outcomes::default()
    }
}

/// Adds one process's `show stat` to a measurement. Only the process that is `current` knows the
/// members' health: an old one has stopped checking.
pub fn read_statistics(csv: &str, process: ProcessKey, current: bool, into: &mut Measurement) {
    // A process that has counted nothing is there all the same.
    into.listeners.readings.entry(process).or_default();
    into.members.readings.entry(process).or_default();
    for row in rows(csv, STATISTICS_COLUMNS) {
        let [proxy, server, active, total, bytes_in, bytes_out, errors, rest @ ..] = row;
        let [status, check, code, response_time, outcomes @ ..] = rest;
        let [active, total_connections, bytes_in, bytes_out, request_errors] =
            [active, total, bytes_in, bytes_out, errors].map(number);
        let outcomes = read_outcomes(outcomes);
        let latencies = Latencies::default();
        let counters = Counters { bytes_in, bytes_out, total_connections, request_errors, outcomes, latencies };
        if let Some(listener) = Id::parse(proxy).filter(|_| server == "FRONTEND") {
            into.listeners.add(process, listener, counters, active);
        } else if let Some(member) = Id::parse(server) {
            into.members.add(process, member, counters, active);
            if current && outcomes.all_responses() > 0 {
                let slowest = into.member_milliseconds.entry(member).or_default();
                *slowest = number(response_time).max(*slowest);
            }
            // A member that is in several backends is down when any of them says so.
            let result = check_result(status, check, code).filter(|_| current);
            into.checks.extend(
                result
                    .filter(|result| into.checks.get(&member).is_none_or(|known| result < known))
                    .map(|result| (member, result)),
            );
        }
    }
}

/// What a process's listeners have been asked, by its `show stat`. It tells when the table of latencies is worth reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrontendActivity {
    requests: u64,
    /// haproxy writes `scur` before `req_tot`, so it can count a new request with no open connection. Its response then
    /// shows only here.
    bytes_out: u64,
    has_clients: bool,
}

impl FrontendActivity {
    pub fn read(csv: &str) -> Self {
        let mut activity = Self::default();
        for [server, open, bytes_out, total] in rows(csv, ["svname", "scur", "bout", "req_tot"]) {
            if server == "FRONTEND" {
                activity.requests = activity.requests.saturating_add(number(total));
                activity.bytes_out = activity.bytes_out.saturating_add(number(bytes_out));
                activity.has_clients |= number(open) > 0;
            }
        }
        activity
    }

    /// Whether a response can have been counted since an `earlier` reading: that of a new request, or of one that was
    /// under way. The default stands for a process that has just started.
    pub fn may_have_responses_since(self, earlier: Self) -> bool {
        self.requests > 0
            && (earlier.has_clients || (self.requests, self.bytes_out) != (earlier.requests, earlier.bytes_out))
    }
}

/// Adds one process's table of latencies to a measurement. Its `show stat` tells which listener has which number.
///
/// The template makes each key of that number and a response's milliseconds, cut down to two digits or whole seconds.
pub fn read_latencies(table: &str, csv: &str, process: ProcessKey, into: &mut Measurement) {
    const KEYS_OF_A_LISTENER: u64 = 1_000_000;
    if table.is_empty() {
        return;
    }
    let listeners: BTreeMap<u64, ListenerId> = rows(csv, ["iid", "pxname", "svname"])
        .filter(|[.., server]| *server == "FRONTEND")
        .filter_map(|[own, name, _]| Some((number(own), Id::parse(name)?)))
        .collect();
    for line in table.lines() {
        let value = |name| line.split(' ').find_map(|word| word.strip_prefix(name)?.parse::<u64>().ok());
        let Some((key, responses)) = value("key=").zip(value("http_req_cnt=")) else { continue };
        let Some(listener) = listeners.get(&(key / KEYS_OF_A_LISTENER)) else { continue };
        let cut = key % KEYS_OF_A_LISTENER;
        let half_a_step = match cut {
            ..100 => 0,
            100..1_000 => 5,
            1_000..10_000 => 50,
            10_000.. => 500,
        };
        let mut counters = Counters::default();
        counters.latencies.count_in(cut + half_a_step, responses);
        into.listeners.add(process, *listener, counters, 0);
    }
}

/// The listeners that accept no connection just now, from the current process's `show stat` and the spec that it runs.
pub fn read_full_listeners(csv: &str, spec: &ProxySpec) -> BTreeMap<ListenerId, ReachedLimit> {
    let frontends: Vec<(ListenerId, u64)> = rows(csv, ["pxname", "svname", "scur"])
        .filter(|[_, server, _]| *server == "FRONTEND")
        .filter_map(|[name, _, open]| Some((Id::parse(name)?, number(open))))
        .collect();
    let all_open = frontends.iter().map(|(_, open)| *open).fold(0, u64::saturating_add);
    let process_limit = u64::from(connection_limit(spec));
    let reached = |(id, open): (ListenerId, u64)| {
        let own_limit = spec.listeners.get(&id)?.options.connection_limit.ceiling().map(u64::from);
        match own_limit {
            Some(limit) if open >= limit => Some((id, ReachedLimit::Listener(limit))),
            _ => (all_open >= process_limit).then_some((id, ReachedLimit::Process(process_limit))),
        }
    };
    frontends.into_iter().filter_map(reached).collect()
}

/// From `show peers`. A process that has not had its tables from a peer waits up to 10 s for them. Until then, it would
/// not pass on its own in a reload.
pub fn is_awaiting_peers(peers: &str) -> bool {
    const HAS_STOPPED_WAITING: u32 = 0b11;
    let flags = peers.lines().next().and_then(|line| line.split(' ').find_map(|word| word.strip_prefix("flags=0x")));
    let flags = flags.and_then(|flags| u32::from_str_radix(flags, 16).ok());
    flags.is_some_and(|flags| flags & HAS_STOPPED_WAITING != HAS_STOPPED_WAITING)
}

/// From `show table`. The counts of a rate limit are not worth waiting for.
pub fn has_sticky_sessions(tables: &str) -> bool {
    let is_of_sessions =
        |line: &&str| [SOURCES_TABLE, COOKIES_TABLE].iter().any(|name| line.contains(&format!(":{name},")));
    tables.lines().filter(is_of_sessions).any(|line| !line.ends_with("used:0"))
}

/// Whether a line of haproxy's log is a check's verdict. What the runtime API changes has no reason.
pub fn tells_of_health(line: &str) -> bool {
    line.contains(" is DOWN, reason: ") || line.contains(" is UP, reason: ")
}

/// haproxy calls a member UP before its first check, so that word alone says nothing.
fn check_result(status: &str, check: &str, code: &str) -> Option<CheckResult> {
    let health = match status.split(' ').next() {
        Some("DOWN") => Health::Down,
        Some("UP" | "DRAIN") => Health::Up,
        _ => return None,
    };
    // Both end up in logs and on terminals. A star, which marks a check that is under way, goes too.
    let [check, code]: [String; 2] =
        [check, code].map(|cell| cell.chars().filter(char::is_ascii_alphanumeric).take(8).collect());
    let words = match &*check {
        "" | "INI" | "UNK" => return None,
        "L4OK" => "It took the connection.",
        "L4CON" => "It refused the connection, or could not be reached.",
        "L4TOUT" => "It did not take the connection in time.",
        "L6OK" => "It completed the TLS handshake.",
        "L6RSP" => "The TLS handshake failed.",
        "L6TOUT" | "L7TOUT" => "It did not answer in time.",
        "L7RSP" => "Its answer was not HTTP.",
        // A state file does not carry the code.
        "L7OK" if code.is_empty() || code == "0" => "It answered as expected.",
        "L7STS" if code.is_empty() || code == "0" => "It answered with an unexpected status.",
        "L7OK" => &format!("It answered {code}."),
        "L7STS" => &format!("It answered {code}, which is not an expected status."),
        other => &format!("haproxy reports {other}."),
    };
    Some(CheckResult { health, words: words.into() })
}

/// The state file that keeps members' health across a reload, from the old process's
/// `show servers state`. haproxy lets that file override its configuration, so each row is cut
/// down to health, and given the new backend's name and the new weight.
pub fn carry_health_over(state: &str, spec: &ProxySpec) -> String {
    // The columns of format 1. Those from the 21st on would override TLS and check settings.
    const KEPT: usize = 20;
    const BACKEND: usize = 1;
    const SERVER: usize = 3;
    const ADMIN_STATE: usize = 6;
    const WEIGHTS: [usize; 2] = [7, 8];
    const CHECK_STATE: usize = 13;
    const CONFIGURED_AND_ENABLED: u32 = 0b110;

    // haproxy would count the columns otherwise, if one were empty or held a tab.
    let is_word = |column: &&str| !column.is_empty() && column.chars().all(|c| c.is_ascii_graphic());
    let rows = state
        .lines()
        .filter_map(|line| <[&str; KEPT]>::try_from(Vec::from_iter(line.split(' ').take(KEPT).filter(is_word))).ok());
    let is_checked = |row: &[&str; KEPT]| {
        row[ADMIN_STATE] == "0"
            && row[CHECK_STATE]
                .parse::<u32>()
                .is_ok_and(|state| state & CONFIGURED_AND_ENABLED == CONFIGURED_AND_ENABLED)
    };
    let rows: BTreeMap<_, _> = rows.filter(is_checked).filter_map(|row| Some((Id::parse(row[SERVER])?, row))).collect();
    let mut file = String::from("1\n");
    if rows.is_empty() {
        return file;
    }
    for backend in Config::of(spec).backends.iter().filter(|backend| backend.check_timeout.is_some()) {
        for (member, server) in spec.pools.get(&backend.pool).into_iter().flat_map(|pool| spec.members_up(pool)) {
            let weight = backend.weight(server).to_string();
            let Some(mut row) = rows.get(member).copied() else { continue };
            row[BACKEND] = &backend.name;
            for column in &WEIGHTS {
                row[*column] = &weight;
            }
            file.extend([&row.join(" "), "\n"]);
        }
    }
    file
}

pub(super) fn alerts(complaint: &str) -> impl Iterator<Item = &str> {
    let alerts = complaint.lines().filter(|line| line.starts_with("[ALERT]"));
    alerts.map(|line| line.split_once(" : ").map_or(line, |(_, message)| message))
}

/// The line of a complaint that says what is wrong.
pub fn gist(complaint: &str) -> &str {
    alerts(complaint).chain(complaint.lines().last()).next().unwrap_or("it gave no reason").trim()
}
