//! Reading what `nft` and `conntrack` list.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde_json::Value;

use super::forwarding::{Objects, TABLE};
use crate::model::{Counters, FromField, Id, Listener, Member, Outcomes, ProcessKey, Record, Transport};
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

/// The UDP and SCTP flows in the output of `conntrack -L`.
pub fn read_flows(listing: &str) -> impl Iterator<Item = Flow> {
    listing.lines().filter_map(|line| {
        // Each key comes twice: for the client's direction, and then for the reply's.
        let value = |key: &str, index| line.split(' ').filter_map(|word| word.strip_prefix(key)).nth(index);
        let socket = |address, port, index| {
            Some(SocketAddr::new(value(address, index)?.parse().ok()?, value(port, index)?.parse().ok()?))
        };
        Some(Flow {
            transport: Transport::from_field(line.split(' ').next()?.into())
                .ok()
                .filter(|transport| *transport != Transport::Tcp)?,
            to: socket("dst=", "dport=", 0)?,
            reaches: socket("src=", "sport=", 1)?,
            mark: value("mark=", 0).and_then(|mark| mark.parse().ok()).unwrap_or_default(),
        })
    })
}

/// Each thing of our table in the output of `nft --json list ruleset`, with its kind.
fn items(listing: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let items = listing["nftables"].as_array().into_iter().flatten().filter_map(Value::as_object).flatten();
    items.filter(|(kind, item)| item[if *kind == "table" { "name" } else { "table" }] == TABLE)
}

pub fn read_objects(listing: &Value) -> Objects {
    let objects = items(listing).filter(|(kind, _)| ["chain", "set", "counter"].contains(&kind.as_str()));
    objects.filter_map(|(kind, item)| Some((kind.clone(), item["name"].as_str()?.into()))).collect()
}

/// Adds the table's counters, and the flows that are open, to a measurement.
pub fn read_forwarding(listing: &Value, flows: &str, namespace: u32, into: &mut Measurement) {
    // The counters last as long as the table does. No real process has a key this high.
    let handle = items(listing).find(|(kind, _)| *kind == "table").and_then(|(_, table)| table["handle"].as_u64());
    let process = ProcessKey(1 << 63 | u64::from(namespace) << 32 | handle.unwrap_or_default());
    let mut open: BTreeMap<String, u64> = BTreeMap::new();
    for flow in read_flows(flows).filter(|flow| flow.mark != 0) {
        for key in [format!("{}{}", flow.transport, flow.to.port()), format!("mark{}", flow.mark)] {
            *open.entry(key).or_default() += 1;
        }
    }
    for (_, counter) in items(listing).filter(|(kind, _)| *kind == "counter") {
        let name: Vec<&str> = counter["name"].as_str().unwrap_or_default().split('_').collect();
        let [kind, id, flow_key, what] = name[..] else { continue };
        let number = |field: &str| counter[field].as_u64().unwrap_or_default();
        let zero = Counters::default();
        let (counters, active) = match what {
            "flows" => (
                Counters { total_connections: number("packets"), ..zero },
                open.get(flow_key).copied().unwrap_or_default(),
            ),
            "in" => (Counters { bytes_in: number("bytes"), ..zero }, 0),
            "out" => (Counters { bytes_out: number("bytes"), ..zero }, 0),
            "errors" if kind == Listener::KIND.0 => {
                (Counters { outcomes: Outcomes { dropped: number("packets"), ..zero.outcomes }, ..zero }, 0)
            }
            "errors" => {
                (Counters { outcomes: Outcomes { unreachable: number("packets"), ..zero.outcomes }, ..zero }, 0)
            }
            _ => continue,
        };
        match id.parse() {
            Ok(id) if kind == Listener::KIND.0 => into.listeners.add(process, Id::new(id), counters, active),
            Ok(id) if kind == Member::KIND.0 => into.members.add(process, Id::new(id), counters, active),
            _ => {}
        }
    }
}
