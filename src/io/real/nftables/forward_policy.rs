//! Whether the host's own firewall drops what Linux bridges forward.
//!
//! With br_netfilter, bridged packets pass the IP `forward` hook. No rule of ours can undo another chain's drop,
//! and no bridge can opt out, so all that lbaasd can do is to say so.

use std::io;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::socket::{Get, Socket, attributes};
use super::{CHAIN_HOOK, CHAIN_NAME, CHAIN_POLICY, RULE_EXPRESSIONS, TABLE, ask};
use crate::io::real::host::programs::{run, succeeded};

const HOOK_NUMBER: u16 = 1;
const FORWARD: [u8; 4] = 2u32.to_be_bytes();
const DROP: u32 = 0;
const INET: u8 = 1;
/// A table with a rule that names our bridges is taken to let them through.
const BRIDGE_PREFIX: &str = "lbbr";
/// For each IP version: its firewall program, its nftables family by name and number, and the list of its legacy tables.
const VERSIONS: [(&str, &str, u8, &str); 2] =
    [("iptables", "ip", 2, "ip_tables_names"), ("ip6tables", "ip6", 10, "ip6_tables_names")];

/// One look serves all the load balancers that are measured within this time.
const ANSWER_LASTS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct BridgeFilterCache(Mutex<Option<(Instant, Option<String>)>>);

impl BridgeFilterCache {
    pub async fn get(&self) -> Option<String> {
        let mut kept = self.0.lock().await;
        match &*kept {
            Some((at, chain)) if at.elapsed() < ANSWER_LASTS => chain.clone(),
            _ => kept.insert((Instant::now(), bridge_filter().await)).1.clone(),
        }
    }
}

/// The chain, in words, whose policy drops bridged packets.
pub async fn bridge_filter() -> Option<String> {
    for (program, family_name, family, legacy_tables) in VERSIONS {
        if !has_line(&format!("/proc/sys/net/bridge/bridge-nf-call-{program}"), "1") {
            continue;
        }
        if let Ok(Some(chain)) = ask(None, move |socket| dropping_chain(socket, family, family_name)).await {
            return Some(chain);
        }
        // Asking about a table that is not loaded would load it.
        if has_line(&format!("/proc/thread-self/net/{legacy_tables}"), "filter") {
            let rules = run(None, &format!("{program}-legacy"), "-S", "").await.and_then(succeeded).unwrap_or_default();
            if rules.contains("-P FORWARD DROP") && !rules.contains(BRIDGE_PREFIX) {
                return Some(format!("FORWARD of {program}-legacy"));
            }
        }
    }
    None
}

fn has_line(file: &str, wanted: &str) -> bool {
    std::fs::read_to_string(file).is_ok_and(|text| text.lines().any(|line| line == wanted))
}

fn dropping_chain(socket: &Socket, family: u8, family_name: &str) -> io::Result<Option<String>> {
    for (family, family_name) in [(family, family_name), (INET, "inet")] {
        for chain in socket.get(Get::Chains, family, &[])? {
            let forwards = attributes(chain.bytes(CHAIN_HOOK)).any(|hook| hook == (HOOK_NUMBER, &FORWARD[..]));
            if !forwards || chain.number(CHAIN_POLICY) != Some(DROP) {
                continue;
            }
            let table = chain.text(TABLE);
            let names_our_bridges = socket.get(Get::Rules, family, &[table])?.iter().any(|rule| {
                rule.bytes(RULE_EXPRESSIONS).windows(BRIDGE_PREFIX.len()).any(|bytes| bytes == BRIDGE_PREFIX.as_bytes())
            });
            if !names_our_bridges {
                return Ok(Some(format!("{} of the table {family_name} {table}", chain.text(CHAIN_NAME))));
            }
        }
    }
    Ok(None)
}
