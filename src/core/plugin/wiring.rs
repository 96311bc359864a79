//! Telling each host's L2 agent which ports to wire, and hearing which are up.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{Effect, Plugin};
use crate::core::model::*;
use crate::core::protocol::{PortWiring, ToAgent, Wiring};
use crate::core::state::Records;

impl Plugin {
    pub(super) fn on_ports_up(&mut self, agent: AgentId, ports: BTreeSet<PortId>) {
        self.state.ports_up.insert(agent, ports.into());
        if let Some((session, agent)) = self.sessions.get_mut(&agent).zip(self.state.records.get(agent)) {
            session.synced = true;
            self.effects
                .push(Effect::Send(session.link, ToAgent::Wiring(wiring(&self.state.records, &agent.profile.host))));
        }
    }

    pub(super) fn on_port_status(&mut self, agent: AgentId, port: PortId, up: bool) {
        let ports = self.state.ports_up.entry(agent).or_default();
        if up {
            ports.insert(port);
        } else {
            ports.remove(&port);
        }
    }

    /// Follows from the records that this step changed, so no rule has to remember the L2 agents.
    pub(super) fn send_wiring_changes(&mut self) {
        let records = &self.state.records;
        let resent = hosts_to_resend(records);
        let mut messages: Vec<_> = resent.iter().map(|host| (*host, ToAgent::Wiring(wiring(records, host)))).collect();
        for edit in records.edits::<Port>() {
            let hosts: BTreeSet<_> =
                edit.before.into_iter().chain(edit.after).filter_map(|port| port.host.as_ref()).collect();
            for host in hosts.difference(&resent) {
                let port = edit.after.filter(|port| port.host.as_ref() == Some(host));
                messages.push((host, ToAgent::Port(edit.id, port.map(|port| port_wiring(records, port)))));
            }
        }
        for (host, message) in messages {
            let agent = records.find::<Agent>(Agent::key(AgentKind::L2, host));
            let session = agent.and_then(|agent| self.sessions.get(&agent.id)).filter(|session| session.synced);
            self.effects.extend(session.map(|session| Effect::Send(session.link, message)));
        }
    }
}

/// The hosts whose wiring changed in more than single ports.
fn hosts_to_resend(records: &Records) -> BTreeSet<&HostName> {
    let mut hosts = BTreeSet::new();
    for edit in records.edits::<Network>() {
        hosts.extend(edit.after.or(edit.before).and_then(|network| network.gateway_host.as_ref()));
        hosts.extend(records.under::<Port, _>(edit.id).filter_map(|port| port.host.as_ref()));
    }
    for subnet in records.edits::<Subnet>().filter_map(|edit| edit.after.or(edit.before)) {
        hosts.extend(records.get(subnet.network).and_then(|network| network.gateway_host.as_ref()));
    }
    let leftovers = records.edits::<Leftover>().flat_map(|edit| edit.before.into_iter().chain(edit.after));
    hosts.extend(leftovers.filter(|leftover| leftover.is_orphan()).map(|leftover| &leftover.host));
    hosts
}

fn wiring(records: &Records, host: &HostName) -> Wiring {
    let here = || Key::Host(host.clone());
    let gateway = |subnet: &Subnet| IpNet::new(subnet.gateway?, subnet.cidr.prefix_len()).ok();
    let gateways = records
        .by_key::<Network>(here())
        .map(|network| (network.id, records.under(network.id).filter_map(gateway).collect()));
    // Orphans keep serving, also after their host restarts.
    let orphans =
        records.by_key::<Leftover>(here()).filter(|leftover| leftover.is_orphan()).flat_map(|orphan| &orphan.ports);
    let orphans = orphans.map(|port| (port.id, PortWiring { network: port.network, enabled: true }));
    let ports = records.by_key::<Port>(here()).map(|port| (port.id, port_wiring(records, port)));
    Wiring { gateways: gateways.collect(), ports: orphans.chain(ports).collect() }
}

fn port_wiring(records: &Records, port: &Port) -> PortWiring {
    PortWiring { network: port.network, enabled: records.is_enabled(port) }
}
