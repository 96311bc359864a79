//! The configuration with which a host's one BIRD announces VIPs, and the reading of its replies.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{RenderError, template};
use crate::model::{AgentProfile, LoadBalancerId};
use crate::protocol::{BgpRoutes, BgpSession, BgpSessions, Digest, Peering, Peerings};

/// Of each session's name. The router's address follows it.
const SESSION_PREFIX: &str = "peer:";

/// All that a host's BIRD is to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announcements {
    pub peerings: Peerings,
    pub routes: BTreeMap<LoadBalancerId, BgpRoutes>,
}

/// It only has to differ from the routers' own, and need not be an address of the host.
pub fn router_id(host: &AgentProfile) -> Ipv4Addr {
    let [a, b, c, ..] = Digest::of(&host.host).number().to_le_bytes();
    match host.address() {
        Some(IpAddr::V4(own)) => own,
        _ => Ipv4Addr::new(10, a, b, c),
    }
}

pub fn render(router_id: Ipv4Addr, all: &Announcements) -> Result<String, RenderError> {
    // An orphan may have the VIP of a load balancer that the store knows. BIRD takes each route once.
    let mut routes = BTreeMap::new();
    for BgpRoutes { next_hops, failed_parts } in all.routes.values() {
        routes.extend(next_hops.iter().map(|(vip, next_hop)| (IpNet::from(*vip), (next_hop, failed_parts))));
    }
    let table = |family: &str| {
        let own = routes.iter().filter(|(vip, _)| family_of(vip.addr()) == family);
        json!({ "family": family, "routes": Value::from_iter(own.map(|(vip, rest)| json!([vip, rest.0, rest.1]))) })
    };
    let session = |Peering { asn, peer, segment, ranges }: &Peering| {
        json!({
            "name": format!("{SESSION_PREFIX}{}", peer.address),
            "family": family_of(peer.address),
            "asn": asn,
            "address": peer.address,
            "peer_asn": peer.asn,
            "bfd": peer.bfd,
            "password": peer.password,
            "segment": segment,
            "ranges": ranges,
            "host_length": segment.max_prefix_len(),
        })
    };
    let view = json!({
        "router_id": router_id,
        "bfd": all.peerings.values().any(|peering| peering.peer.bfd),
        "tables": [table("ipv4"), table("ipv6")],
        "sessions": Value::from_iter(all.peerings.values().map(session)),
    });
    template::render(template::BIRD, &view)
}

fn family_of(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ipv4" } else { "ipv6" }
}

/// Whether a line is the last of a reply. That has a code of four digits, and then a space.
pub fn ends_reply(line: &str) -> bool {
    line.split_once(' ').is_some_and(|(code, _)| code.len() == 4 && code.bytes().all(|it| it.is_ascii_digit()))
}

/// What BIRD complains of, if the last line of a reply has the code of an error.
pub fn complaint(last_line: &str) -> Option<&str> {
    last_line.get(5..).filter(|_| last_line.starts_with(['8', '9'])).map(str::trim)
}

/// From the reply to `show protocols`.
pub fn read_sessions(reply: &str) -> BgpSessions {
    let session = |line: &str| {
        let (_, rest) = line.split_once(SESSION_PREFIX)?;
        let words = Vec::from_iter(rest.split_whitespace());
        let [peer, _protocol, _table, _state, _since, info @ ..] = &words[..] else { return None };
        let state = match info {
            // BIRD gives no error for any of these.
            [] => "starting again".into(),
            ["Idle"] => "Idle: it is starting, the host has no address in that subnet, or that link is down".into(),
            ["Connect"] => "Connect: the router does not answer, or has another password".into(),
            [state, error @ ..] if !error.is_empty() => format!("{state}: {}", error.join(" ")),
            _ => info.join(" "),
        };
        Some((peer.parse().ok()?, BgpSession { is_established: info.first() == Some(&"Established"), state }))
    };
    reply.lines().filter_map(session).collect()
}

/// Each session, while BIRD cannot be started or asked.
pub fn sessions_without_bird(peerings: &Peerings, why: &str) -> BgpSessions {
    let session = BgpSession { is_established: false, state: format!("BIRD does not work: {why}") };
    peerings.keys().map(|peer| (*peer, session.clone())).collect()
}
