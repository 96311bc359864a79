//! A listener's access log: a ring in haproxy's memory, of which the agent keeps the latest lines.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use crate::model::{Id, ListenerId};
use crate::protocol::AccessLine;
use crate::time::Timestamp;

const KEPT: usize = 200;
/// For all the logs of a load balancer, which are sent with each observation of it.
const MOST_BYTES: usize = 2 << 20;

pub fn access_ring(listener: ListenerId) -> String {
    format!("log{}", listener.uuid().simple())
}

/// The latest of `earlier`, which replaced processes logged, and of what a ring holds now.
pub fn read_access_log(ring: &str, earlier: Option<&VecDeque<AccessLine>>) -> VecDeque<AccessLine> {
    let mut lines: VecDeque<AccessLine> = ring.lines().rev().filter_map(read_line).take(KEPT).collect();
    lines.extend(earlier.into_iter().flatten().rev().take(KEPT - lines.len()).cloned());
    lines.into_iter().rev().collect()
}

/// The latest of the lines that are `known`, followed by those of `reported` that are new. An agent
/// reports all that it has, which is less than before once it or haproxy has restarted.
pub fn merge_access_logs(known: &VecDeque<AccessLine>, reported: VecDeque<AccessLine>) -> VecDeque<AccessLine> {
    if reported.len() >= KEPT {
        return reported;
    }
    // Two requests can leave equal lines, so each known line stands for one reported line at the most.
    let mut unmatched = known.iter();
    let new = reported.into_iter().skip_while(|line| unmatched.any(|known| known == line));
    let mut lines: VecDeque<AccessLine> = known.iter().cloned().chain(new).collect();
    lines.drain(..lines.len().saturating_sub(KEPT));
    lines
}

/// Drops the oldest lines of the logs that take more than their share.
pub fn trim_access_logs(logs: &mut BTreeMap<ListenerId, VecDeque<AccessLine>>) {
    // As JSON, in which a letter of a request takes two bytes at the most.
    let size = |line: &AccessLine| 300 + 2 * line.request.len();
    let log_size = |log: &VecDeque<AccessLine>| log.iter().map(size).sum::<usize>();
    let mut logs: Vec<_> = logs.values_mut().collect();
    // Smallest first, so that what those leave unused goes to the others.
    logs.sort_by_cached_key(|log| log_size(log));
    let mut room = MOST_BYTES;
    let count = logs.len();
    for (index, log) in logs.into_iter().enumerate() {
        let mut bytes = log_size(log);
        while bytes > room / (count - index)
            && let Some(oldest) = log.pop_front()
        {
            bytes -= size(&oldest);
        }
        room -= bytes;
    }
}

pub(super) fn read_line(line: &str) -> Option<AccessLine> {
    let mut words = line.splitn(9, ' ');
    let [at, address, port, member, bytes, time, ending] = std::array::from_fn(|_| words.next().unwrap_or_default());
    Some(AccessLine {
        at: Timestamp(at.parse::<i64>().ok()?.checked_mul(1_000)?),
        client: SocketAddr::new(address.parse().ok()?, port.parse().ok()?),
        member: Id::parse(member),
        bytes_out: bytes.parse().ok()?,
        milliseconds: time.parse().unwrap_or_default(),
        ending: ending.chars().filter(char::is_ascii_graphic).take(2).collect(),
        status: words.next().and_then(|status| status.parse().ok()),
        // Anybody on the network can send this, and it ends up on terminals.
        request: words
            .next()
            .unwrap_or_default()
            .chars()
            .map(|c| if c == ' ' || c.is_ascii_graphic() { c } else { '?' })
            .collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_logs_of_many_listeners_are_bounded_together_and_keep_their_latest_lines() {
        let address = "ffff:".repeat(7) + "ffff";
        let member = uuid::Uuid::max();
        let most = u64::MAX;
        let path = "\"".repeat(900);
        let ring: String =
            (0..200).map(|at| format!("{at} {address} 65535 {member} {most} {most} SC 503 GET /{path}\n")).collect();
        let log = read_access_log(&ring, None);
        let mut logs = (0..100).map(|it| (Id::new(uuid::Uuid::from_u128(it)), log.clone())).collect();
        trim_access_logs(&mut logs);
        assert!(crate::to_json(&logs).len() <= MOST_BYTES);
        assert!(logs.values().all(|kept| kept.len() > 1 && kept.back() == log.back()));
    }

    #[test]
    fn only_the_latest_lines_are_kept_and_a_clients_text_is_made_harmless() {
        let ring = |numbers: std::ops::Range<u32>| {
            numbers.map(|at| format!("{at} ::1 5 <NOSRV> 9 1 SC 503 GET /\x1b[2J\nnoise\n")).collect::<String>()
        };
        let log = read_access_log(&ring(150..300), Some(&read_access_log(&ring(0..150), None)));
        assert_eq!((log.len(), log[0].at, log[199].at), (200, Timestamp(100_000), Timestamp(299_000)));
        assert_eq!((log[0].status, log[0].member, log[0].request.as_str()), (Some(503), None, "GET /?[2J"));
    }

    #[test]
    fn a_report_adds_its_new_lines_and_takes_none_away() {
        let log = |times: &str| {
            read_access_log(&times.chars().map(|at| format!("{at} ::1 5 - 9 1 -- 200\n")).collect::<String>(), None)
        };
        for (known, reported, merged) in
            [("12", "", "12"), ("12", "123", "123"), ("123", "34", "1234"), ("123", "14", "1234"), ("1", "11", "11")]
        {
            assert_eq!(merge_access_logs(&log(known), log(reported)), log(merged), "{known} and {reported}");
        }
    }
}
