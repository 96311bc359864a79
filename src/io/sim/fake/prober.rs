//! A witness's probes, answered from what the fake hosts really hold.

use std::collections::BTreeSet;

use super::fabric::{Fabric, View};
use crate::io::host::Prober;
use crate::io::sim::situations::{Situation, reach_if};
use lbaasd_core::model::{AgentKind, Transport};
use lbaasd_core::protocol::{LinkName, Neighbour, Owner, ProbeTarget, Reach, Round, RoundResult, SynProbe};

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
            let reach = view.probe(self.index, &target).filter(|_| !view.0[self.index].cannot_probe);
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
        RoundResult { answers, replaced, ..RoundResult::default() }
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
    fn probe(&self, from: usize, target: &ProbeTarget) -> Option<Reach> {
        match target {
            ProbeTarget::Host(_, address) => {
                let other = self.0.iter().find(|host| host.address == Some(*address))?;
                let answers = !(self.0[from].isolated || other.isolated || other.is_off || other.drops_pings);
                Some(if answers { Reach::Answered } else { Reach::Unanswered })
            }
            ProbeTarget::Copy { port, listener, .. } => self.ask(from, port, *listener),
            ProbeTarget::Port(_, port) | ProbeTarget::Gateway(port) | ProbeTarget::Moved(port) => {
                self.ask(from, port, None)
            }
        }
    }

    fn ask(&self, from: usize, port: &Neighbour, syn: Option<SynProbe>) -> Option<Reach> {
        let bridge = LinkName::of_network(port.network);
        self.0[from].kernel.host_links.get(&bridge)?;
        let answers = self.answering(self.client(from, &bridge), port.address);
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
