//! Reading what haproxy says: its statistics, its servers' state and its complaints.

use std::collections::BTreeMap;

use super::view::Config;
use crate::core::model::{Counters, Id, ProcessKey};
use crate::core::protocol::{Health, Measurement, ProxySpec};

/// Adds one process's `show stat` to a measurement. Only the process that is `current` knows the
/// members' health: an old one has stopped checking.
pub fn read_statistics(csv: &str, process: ProcessKey, current: bool, into: &mut Measurement) {
    let mut lines = csv.lines();
    let header: Vec<&str> = lines.next().unwrap_or_default().trim_start_matches("# ").split(',').collect();
    let columns = ["pxname", "svname", "scur", "stot", "bin", "bout", "ereq", "status", "check_status"]
        .map(|name| header.iter().position(|column| *column == name));
    let readings = into.readings.entry(process).or_default();
    for line in lines {
        let cells: Vec<&str> = line.split(',').collect();
        let [proxy, server, active, total, bytes_in, bytes_out, errors, status, check] =
            columns.map(|column| column.and_then(|column| cells.get(column).copied()).unwrap_or_default());
        let number = |cell: &str| cell.parse::<u64>().unwrap_or_default();
        if let Some(listener) = Id::parse(proxy).filter(|_| server == "FRONTEND") {
            let (bytes_in, bytes_out) = (number(bytes_in), number(bytes_out));
            readings.insert(
                listener,
                Counters { bytes_in, bytes_out, total_connections: number(total), request_errors: number(errors) },
            );
            let count = into.active_connections.entry(listener).or_default();
            *count = count.saturating_add(number(active));
        } else if let Some((member, health)) = Id::parse(server).zip(health(status, check)).filter(|_| current) {
            // A member that is in several backends is down when any of them says so.
            into.health.entry(member).and_modify(|known| *known = health.min(*known)).or_insert(health);
        }
    }
}

fn health(status: &str, check: &str) -> Option<Health> {
    // haproxy calls a member UP before its first check. A star marks a check under way.
    let checked = !matches!(check.trim_start_matches("* "), "" | "INI" | "UNK");
    match status.split(' ').next() {
        Some("DOWN") => Some(Health::Down),
        Some("UP" | "DRAIN") if checked => Some(Health::Up),
        _ => None,
    }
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

    let rows =
        state.lines().filter_map(|line| <[&str; KEPT]>::try_from(line.split(' ').take(KEPT).collect::<Vec<_>>()).ok());
    let is_checked = |row: &[&str; KEPT]| {
        row[ADMIN_STATE] == "0"
            && row[CHECK_STATE]
                .parse::<u32>()
                .is_ok_and(|state| state & CONFIGURED_AND_ENABLED == CONFIGURED_AND_ENABLED)
    };
    let rows: BTreeMap<_, _> = rows.filter(is_checked).filter_map(|row| Some((Id::parse(row[SERVER])?, row))).collect();
    let mut file = String::from("1\n");
    for backend in Config::of(spec).backends.iter().filter(|backend| backend.check_timeout.is_some()) {
        for server in &backend.servers {
            let weight = server.weight.to_string();
            let Some(mut row) = rows.get(&server.member).copied() else { continue };
            row[BACKEND] = &backend.name;
            WEIGHTS.iter().for_each(|column| row[*column] = &weight);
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
