//! Reading what `nft` and `conntrack` list.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde_json::Value;

use super::direct::OPEN_PREFIX;
use super::forwarding::{ObjectKind, Objects, TABLE};
use crate::model::{Counters, FromField, Id, Listener, Member, ProcessKey, Record, Transport};
use crate::protocol::Measurement;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub transport: Transport,
    /// Where the client sends.
    pub to: SocketAddr,
    /// Where that arrives.
    pub reaches: SocketAddr,
    mark: u32,
}

/// The flows in the output of `conntrack -L`, without TCP connections that are not open.
pub fn read_flows(listing: &str) -> impl Iterator<Item = Flow> {
    let is_open = |line: &&str| !line.starts_with("tcp") || line.contains(" ESTABLISHED ");
    listing.lines().filter(is_open).filter_map(|line| {
        // Each key comes twice: for the client's direction, and then for the reply's.
        let value = |key: &str, index| line.split(' ').filter_map(|word| word.strip_prefix(key)).nth(index);
        let socket = |address, port, index| {
            Some(SocketAddr::new(value(address, index)?.parse().ok()?, value(port, index)?.parse().ok()?))
        };
        Some(Flow {
            transport: Transport::from_field(line.split(' ').next()?.into()).ok()?,
            to: socket("dst=", "dport=", 0)?,
            reaches: socket("src=", "sport=", 1)?,
            mark: value("mark=", 0).and_then(|mark| mark.parse().ok()).unwrap_or_default(),
        })
    })
}

/// Each thing of our tables in the output of `nft --json list`, with its kind.
fn items(listing: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let items = listing["nftables"].as_array().into_iter().flatten().filter_map(Value::as_object).flatten();
    items.filter(|(kind, item)| item[if *kind == "table" { "name" } else { "table" }] == TABLE)
}

pub fn read_objects(listing: &Value) -> Objects {
    let object = |(kind, item): (&String, &Value)| {
        let family = ObjectKind::FAMILIES.into_iter().find(|family| item["family"] == *family)?;
        let kind = ObjectKind::KINDS.into_iter().find(|known| known == kind)?;
        Some((ObjectKind { family, kind }, item["name"].as_str()?.into()))
    };
    items(listing).filter_map(object).collect()
}

/// How many flows are open, to each port and to each member's mark.
#[derive(Default)]
pub struct OpenFlows {
    to_ports: BTreeMap<(Transport, u16), u64>,
    to_marks: BTreeMap<u64, u64>,
}

impl OpenFlows {
    /// Those of `nat`, from `conntrack -L`. haproxy's own connections have no mark.
    pub fn add_tracked(&mut self, listing: &str) {
        for flow in read_flows(listing).filter(|flow| flow.mark != 0) {
            self.add(flow.transport, flow.to.port(), flow.mark.into());
        }
    }

    /// The names of the maps that have those of `direct`.
    pub fn maps(objects: &Objects) -> impl Iterator<Item = &String> {
        objects.iter().map(|(_, name)| name).filter(|name| name.starts_with(OPEN_PREFIX))
    }

    /// From `nft --json list map`, for one of those.
    pub fn add_map(&mut self, listing: &Value) {
        for (_, map) in items(listing) {
            let key = map["name"].as_str().and_then(|name| name.split('_').nth(1));
            let Some((transport, first, _)) = key.and_then(ports_of) else { continue };
            for mark in map["elem"].as_array().into_iter().flatten().filter_map(|element| element[1].as_u64()) {
                self.add(transport, first, mark);
            }
        }
    }

    fn add(&mut self, transport: Transport, port: u16, mark: u64) {
        *self.to_ports.entry((transport, port)).or_default() += 1;
        *self.to_marks.entry(mark).or_default() += 1;
    }

    fn count(&self, flow_key: &str) -> u64 {
        if let Some((transport, first, last)) = ports_of(flow_key) {
            return self.to_ports.range((transport, first)..=(transport, last.max(first))).map(|(_, open)| open).sum();
        }
        let mark = flow_key.strip_prefix("mark").and_then(|mark| mark.parse().ok());
        mark.and_then(|mark| self.to_marks.get(&mark)).copied().unwrap_or_default()
    }
}

/// The transport, and the first and the last port, of a listener's flow key.
fn ports_of(flow_key: &str) -> Option<(Transport, u16, u16)> {
    let (transport, ports) = flow_key.split_at(flow_key.find(|c: char| c.is_ascii_digit())?);
    let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
    Some((Transport::from_field(transport.into()).ok()?, first.parse().ok()?, last.parse().ok()?))
}

/// Adds the counters in `nft --json list ruleset`, and the flows that are open, to a measurement.
pub fn read_forwarding(listing: &Value, open: &OpenFlows, namespace: u32, into: &mut Measurement) {
    for (_, table) in items(listing).filter(|(kind, _)| *kind == "table") {
        // The counters last as long as their table does. No real process has a key this high.
        let process = ProcessKey(1 << 63 | u64::from(namespace) << 32 | table["handle"].as_u64().unwrap_or_default());
        for (_, counter) in items(listing).filter(|(kind, it)| *kind == "counter" && it["family"] == table["family"]) {
            read_counter(counter, open, process, into);
        }
    }
}

fn read_counter(counter: &Value, open: &OpenFlows, process: ProcessKey, into: &mut Measurement) {
    let name: Vec<&str> = counter["name"].as_str().unwrap_or_default().split('_').collect();
    let [kind, id, flow_key, what] = name[..] else { return };
    let [packets, bytes] = ["packets", "bytes"].map(|field| counter[field].as_u64().unwrap_or_default());
    let mut counters = Counters::default();
    match what {
        "flows" => counters.total_connections = packets,
        "in" => counters.bytes_in = bytes,
        "out" => counters.bytes_out = bytes,
        "errors" if kind == Listener::KIND.0 => counters.outcomes.dropped = packets,
        "errors" => counters.outcomes.unreachable = packets,
        // Unlike haproxy, the kernel tries no other member.
        "refused" => (counters.outcomes.connect_failures, counters.outcomes.retries_exhausted) = (packets, packets),
        _ => return,
    }
    let active = if what == "flows" { open.count(flow_key) } else { 0 };
    match id.parse() {
        Ok(id) if kind == Listener::KIND.0 => into.listeners.add(process, Id::new(id), counters, active),
        Ok(id) if kind == Member::KIND.0 => into.members.add(process, Id::new(id), counters, active),
        _ => {}
    }
}
