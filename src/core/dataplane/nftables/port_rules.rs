//! The nftables rules at a port's far end: a security filter, or a router's part.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::balancing::Family;
use crate::dataplane::{RenderError, template};
use crate::model::{Direction, Ethertype};
use crate::protocol::{AddressSet, DirectListener, Filter, LinkName, Permit, PortRules, Site};

/// A script that replaces a link's tables. With no site, it removes them.
pub fn port_rules(link: &LinkName, site: Option<&Site>) -> Result<String, RenderError> {
    let addresses = site.and_then(|site| site.port.as_ref()).into_iter().flat_map(|port| &port.addresses);
    let ipv4: Vec<IpAddr> = addresses.map(|(_, address)| address.addr()).filter(IpAddr::is_ipv4).collect();
    let mut view = json!({ "link": link, "filter": null, "leg": null, "gateway": null });
    match site.and_then(|site| site.rules.as_ref()) {
        None => {}
        Some(PortRules::Filter(filter)) => view["filter"] = filter_view(filter),
        Some(PortRules::Leg { answers, answers_strangers }) => {
            let answers: Vec<String> = answers.iter().map(ToString::to_string).collect();
            view["leg"] = json!({ "answers": answers, "strangers": answers_strangers, "addresses": ipv4 });
        }
        Some(PortRules::Gateway { snat, floating }) => {
            view["gateway"] = json!({ "snat": ipv4.first().filter(|_| *snat), "floating": Vec::from_iter(floating) });
        }
    }
    template::render(template::PORT_RULES, &view)
}

fn filter_view(filter: &Filter) -> Value {
    // A set that is written into a rule is loaded again for each such rule, so those of several ranges get names.
    let named = filter.sets().into_keys().filter(|set| set.ranges().len() > 1);
    let numbers: BTreeMap<&AddressSet, usize> = named.zip(0..).collect();
    let side = |direction: Direction, hook: &str, link: &str, remote: &str| {
        let permits = filter
            .permits
            .iter()
            .filter(|it| it.direction == direction && it.remotes.as_ref().is_none_or(|set| !set.ranges().is_empty()));
        let permits: Vec<Value> = permits.map(|permit| permit_view(permit, &numbers)).collect();
        json!({ "name": direction, "hook": hook, "link": link, "remote": remote, "permits": permits })
    };
    let source = |(mac, range): &(crate::model::Mac, IpNet)| {
        // nftables 1.0.6 has no name for an advertisement's target, so it is matched as bits.
        let target = match range {
            IpNet::V6(range) => Some(format!(
                "{:#x}",
                range.network().to_bits().checked_shr(128 - u32::from(range.prefix_len())).unwrap_or(0)
            )),
            IpNet::V4(_) => None,
        };
        json!({ "mac": mac.to_string(), "range": range, "bits": range.prefix_len(), "target": target })
    };
    let direct = |DirectListener { mac, vip, transport, ports }: &DirectListener| {
        let header = Family::of(*vip).header;
        json!({ "mac": mac.to_string(), "header": header, "vip": vip, "transport": transport, "ports": ports.to_string() })
    };
    json!({
        "direct_listeners": filter.direct_listeners.iter().map(direct).collect::<Vec<_>>(),
        "sets": numbers.iter().map(|(set, number)| set_view(set, *number)).collect::<Vec<_>>(),
        "sides": [side(Direction::Ingress, "prerouting", "iifname", "saddr"), side(Direction::Egress, "postrouting", "oifname", "daddr")],
        "sources": filter.sources.iter().map(source).collect::<Vec<_>>(),
    })
}

fn set_view(set: &AddressSet, number: usize) -> Value {
    let kind = if matches!(set.ranges().first(), Some(IpNet::V6(_))) { "ipv6_addr" } else { "ipv4_addr" };
    // A set must not have ranges that overlap.
    json!({ "number": number, "kind": kind, "ranges": IpNet::aggregate(&set.ranges().iter().copied().collect()) })
}

fn permit_view(Permit { packets, remotes, .. }: &Permit, numbers: &BTreeMap<&AddressSet, usize>) -> Value {
    let (nfproto, header, icmp) =
        if packets.ethertype == Ethertype::V4 { ("ipv4", "ip", "icmp") } else { ("ipv6", "ip6", "icmpv6") };
    json!({
        "nfproto": nfproto,
        "header": header,
        "icmp": packets.is_icmp().then_some(icmp),
        "protocol": packets.protocol_number().filter(|number| *number != 0),
        "min": packets.min,
        "max": packets.max,
        "set": remotes.as_ref().and_then(|set| numbers.get(set)),
        "range": remotes.as_ref().and_then(|set| set.ranges().first()).map(IpNet::trunc),
    })
}
