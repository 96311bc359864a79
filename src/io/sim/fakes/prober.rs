//! A witness's probes, answered from what the fake hosts really hold.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lbaasd_core::model::{AgentKind, Transport};
use lbaasd_core::protocol::{
    HostNetwork, LinkName, Neighbour, Owner, ProbeTarget, Reach, Round, RoundResult, SynProbe,
};

use super::fabric::{Fabric, Station, View};
use super::lan::{Cable, LAN, LAN_BRIDGE, ROUTER};
use crate::io::host::Prober;
use crate::io::sim::situations::{Situation, reach_if};

pub struct FakeProber {
    fabric: Fabric,
    index: usize,
    /// A host has one mailbox, which is its load-balancer agent's.
    hears_notices: bool,
    /// As on a real network, they are decided when the probes leave, and read a round later.
    answers: Vec<(ProbeTarget, Option<Reach>)>,
}

impl FakeProber {
    pub fn new(fabric: Fabric, index: usize, kind: AgentKind) -> Self {
        fabric.0[index].lock().notices = None;
        Self { fabric, index, hears_notices: kind == AgentKind::LoadBalancer, answers: Vec::new() }
    }
}

impl Prober for FakeProber {
    async fn run(&mut self, round: Round) -> RoundResult {
        let mut view = self.fabric.view();
        let answer = |target: ProbeTarget| {
            let reach = if view.0[self.index].cannot_probe { None } else { view.probe(self.index, &target) };
            (target, reach)
        };
        let answers = std::mem::replace(&mut self.answers, round.targets.into_iter().map(answer).collect());
        for (network, copies) in &round.replaced {
            let bridge = LinkName::of_network(*network);
            for host in view.carry(view.client(self.index, &bridge), None) {
                if let Some(heard) = &mut view.0[host].notices {
                    heard.extend(copies);
                }
            }
        }
        let mut replaced = BTreeSet::new();
        if self.hears_notices {
            let host = &mut view.0[self.index];
            replaced = std::mem::replace(&mut host.notices, round.listens.then(BTreeSet::new)).unwrap_or_default();
            let mut specs = host.orders.values().flat_map(|order| &order.spec);
            reach_if(specs.any(|spec| replaced.contains(&spec.proxy.placement)), Situation::StaleCopyToldByAPeer);
        }
        let mut uplink_faults = BTreeMap::new();
        if view.0[self.index].lan_cable() == Some(Cable::Pulled)
            && let Ok(name) = LAN.parse()
        {
            uplink_faults.insert(HostNetwork::Physical(name), format!("{LAN_BRIDGE} has no carrier"));
        }
        RoundResult { answers, uplink_faults, replaced }
    }
}

/// For hosts that have no network at all.
pub struct NoProber;

impl Prober for NoProber {
    async fn run(&mut self, _: Round) -> RoundResult {
        RoundResult::default()
    }
}

impl View<'_> {
    fn probe(&mut self, from: usize, target: &ProbeTarget) -> Option<Reach> {
        match target {
            ProbeTarget::Host(_, address) => {
                let other = self.0.iter().find(|host| host.address == Some(*address))?;
                let answers = !(self.0[from].isolated || other.isolated || other.is_off || other.drops_pings);
                Some(if answers { Reach::Answered } else { Reach::Unanswered })
            }
            ProbeTarget::Copy { port, listener, .. } => self.ask(from, port, *listener),
            ProbeTarget::Port(_, port) => self.ask(from, port, None),
            ProbeTarget::Gateway(router) => {
                let answers = router.address == ROUTER && self.0[from].lan_cable() == Some(Cable::Connected);
                Some(if answers { Reach::Answered } else { Reach::Unanswered })
            }
            ProbeTarget::Moved(port) => self.ask_everybody(from, port),
        }
    }

    /// The answers are broadcast. An old copy's comes last, which leaves the switch pointing at it.
    fn ask_everybody(&mut self, from: usize, port: &Neighbour) -> Option<Reach> {
        let bridge = LinkName::of_network(port.network);
        self.0[from].kernel.host_links.get(&bridge)?;
        let answers = self.answering(self.client(from, &bridge), port.address);
        for ((host, _), mac) in &answers {
            self.0[*host].broadcast_from(&bridge, *mac, Duration::from_millis(u64::from(*host != from)));
        }
        Some(match answers.len() {
            0 => Reach::Unanswered,
            1 => Reach::Answered,
            _ => Reach::AnsweredTwice,
        })
    }

    fn ask(&self, from: usize, port: &Neighbour, syn: Option<SynProbe>) -> Option<Reach> {
        let bridge = LinkName::of_network(port.network);
        let answers = match port.physical {
            // By the operator's bridge, and to the port's MAC.
            Some(_) if self.0[from].lan_cable() != Some(Cable::Connected) => Vec::new(),
            Some(_) => self.having(Station::outside(&bridge), port.mac, port.address),
            None => {
                self.0[from].kernel.host_links.get(&bridge)?;
                self.answering(self.client(from, &bridge), port.address)
            }
        };
        let Some(((host, Owner::LoadBalancer(id)), _)) = answers.first().copied() else {
            return Some(Reach::Unanswered);
        };
        let host = &self.0[host];
        // The kernel takes connections for a proxy that hangs.
        let refuses = |syn: SynProbe| {
            let mut listeners = host.proxies.running.get(&id).into_iter().flat_map(|process| process.spec.proxied());
            let is_open =
                listeners.any(|(_, it)| (it.protocol.transport(), it.port.into()) == (Transport::Tcp, syn.to.port()));
            host.holders(syn.to.ip()).any(|holder| holder == id) && !is_open
        };
        Some(if syn.is_some_and(refuses) { Reach::Refused } else { Reach::Answered })
    }
}
