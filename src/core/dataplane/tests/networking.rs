//! `tests/snapshots.rs` has real nftables and Open vSwitch take each of these.

use serde_json::json;

use super::*;
use crate::dataplane::{Exit, Tunnel};
use crate::model::*;
use crate::protocol::*;
use crate::testing::tunnel_end;

#[test]
fn port_rules_match_their_snapshots() {
    let port = order_for(tree(json!({}), json!({}))).spec.clone().unwrap().ports.remove(0);
    let permit = |direction, packets, remotes: &[&str]| Permit {
        direction,
        packets: serde_json::from_value(packets).unwrap(),
        remotes: (!remotes.is_empty()).then(|| remotes.iter().map(|range| range.parse().unwrap()).collect()),
    };
    let permits = [
        permit(Direction::Egress, json!({ "ethertype": "IPv4" }), &[]),
        permit(
            Direction::Egress,
            json!({ "ethertype": "IPv6", "protocol": "udp", "min": 53, "max": 53 }),
            &["2001:db8::/32"],
        ),
        permit(
            Direction::Ingress,
            json!({ "ethertype": "IPv4", "protocol": "tcp", "min": 80, "max": 89 }),
            &["192.0.2.0/24", "192.0.2.7/32", "10.0.0.1/32"],
        ),
        permit(Direction::Ingress, json!({ "ethertype": "IPv4", "protocol": "icmp", "min": 0, "max": 0 }), &[]),
        permit(Direction::Ingress, json!({ "ethertype": "IPv6", "protocol": "icmp", "min": 128 }), &[]),
        permit(Direction::Ingress, json!({ "ethertype": "IPv4", "protocol": "112" }), &[]),
        permit(Direction::Ingress, json!({ "ethertype": "IPv6", "protocol": "tcp" }), &["fd00::1/128", "fd00::5/128"]),
        permit(Direction::Egress, json!({ "ethertype": "IPv6", "protocol": "tcp" }), &["fd00::1/128", "fd00::5/128"]),
    ];
    let sources = ["10.77.0.80/32", "fd77::80/128", "fd77:1::/64"].map(|range| (port.mac, range.parse().unwrap()));
    let floating = [("10.77.0.99".parse().unwrap(), "192.0.2.7".parse().unwrap())].into();
    for (name, rules) in [
        ("filter", PortRules::Filter(Filter::new(sources.into(), permits.into()))),
        ("router_leg", PortRules::Leg { answers: [port.mac].into(), answers_strangers: true }),
        ("router_gateway", PortRules::Gateway { snat: true, floating }),
    ] {
        let site = Site {
            owner: Owner::Guest(port.id),
            port: Some(port.clone()),
            routes: Default::default(),
            rules: Some(rules),
        };
        assert_snapshot(&format!("nftables_{name}"), &port_rules(&port.link(), Some(&site)).unwrap());
    }
}

#[test]
fn flows_match_their_snapshots() {
    let [a, b, c] = ["a", "b", "c"].map(tunnel_end);
    let mac = Mac::generated;
    let tunnel = Tunnel {
        segment: Segment(7000),
        local: a,
        mtu: 1450,
        peers: [b, c].into(),
        entries: [(mac(2), b), (mac(3), c)].into(),
    };
    let physical =
        |vlan: Option<u16>| Exit::Physical(serde_json::from_value(json!({ "name": "lan", "vlan": vlan })).unwrap());
    let exits = [Exit::Tunnel(tunnel), physical(None), physical(Some(100))];
    // The second port is being made ready for a move.
    let ports = [vec![(mac(1), 11), (mac(2), 12)], vec![(mac(4), 14)], vec![(mac(5), 15)]];
    let networks = (1..).zip(&exits).zip(ports).map(|((vlan, exit), ports)| LocalNetwork {
        vlan,
        ports: ports.into_iter().collect(),
        exit: Some(exit),
    });
    let fence = [(b, mac(3))].into();
    let mappings = [("lan".parse().unwrap(), "br-lan".into())].into();
    for (bridge, bundle) in openflow(&Layout { networks: networks.collect(), fence: &fence, mappings: &mappings }) {
        assert_snapshot(&format!("flows_{bridge}"), &bundle);
    }
}
