//! A witness's probes, from the host's own network namespace.

mod sockets;
mod uplinks;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use lbaasd_core::dataplane::frames::{self, Answer};
use lbaasd_core::model::{AgentProfile, BridgeMappings, Mac, VlanId};
use lbaasd_core::protocol::{LinkName, Neighbour, ProbeTarget, Reach, Round, RoundResult};

use self::sockets::{Listening, Received, Sockets};
use self::uplinks::Uplinks;
use super::host::netlink::{LinkInfo, Netlink};
use super::switch::OvsSettings;
use crate::io::host::Prober;

const GATEWAY_MAC_LASTS: Duration = Duration::from_secs(120);

pub struct NetworkProber {
    netlink: Netlink,
    mappings: BridgeMappings,
    sockets: Sockets,
    uplinks: Uplinks,
    /// The last round's targets, each with how its probe left, if it did.
    awaited: Vec<(ProbeTarget, Option<Sent>)>,
    /// Where and when each gateway last answered. Only that MAC is asked: it spares a broadcast, and a cable that
    /// has come to lead elsewhere may find another machine with the same address.
    gateways: BTreeMap<Neighbour, (Mac, Instant)>,
    /// The links that this round has looked up, if they are up.
    links: BTreeMap<String, Option<LinkInfo>>,
    last_complaint: String,
}

#[derive(Clone, Copy)]
enum Sent {
    Ping(IpAddr),
    Frame { link: u32, from: Mac },
}

impl NetworkProber {
    /// `group` is that of lbaasd's own links.
    pub fn new(profile: &AgentProfile, group: u32, ovs: OvsSettings) -> anyhow::Result<Self> {
        Ok(Self {
            netlink: Netlink::connect()?,
            mappings: profile.bridge_mappings.clone(),
            sockets: Sockets::default(),
            uplinks: Uplinks::new(profile, group, ovs)?,
            awaited: Vec::new(),
            gateways: BTreeMap::new(),
            links: BTreeMap::new(),
            last_complaint: String::new(),
        })
    }

    fn read_answers(&mut self, received: &Received) -> Vec<(ProbeTarget, Option<Reach>)> {
        let mut by_address: BTreeMap<IpAddr, Vec<(u32, Answer)>> = BTreeMap::new();
        for (link, answer) in &received.answers {
            by_address.entry(answer.address).or_default().push((*link, *answer));
        }
        self.gateways.retain(|_, (_, at)| at.elapsed() < GATEWAY_MAC_LASTS);
        let mut results = Vec::new();
        for (target, sent) in std::mem::take(&mut self.awaited) {
            let reach = match (sent, target.neighbour()) {
                (Some(Sent::Ping(address)), _) if received.echoes.contains(&address) => Some(Reach::Answered),
                (Some(Sent::Frame { link, from }), Some(port)) => {
                    let is_moved = matches!(target, ProbeTarget::Moved(_));
                    // On a physical network a tagged answer comes in on another link than the question left by.
                    let is_to_us = |(arrived_on, answer): &&(u32, Answer)| {
                        (*arrived_on == link || port.physical.is_some() && !is_moved)
                            && if is_moved { answer.is_to_everybody() } else { answer.to == from }
                            && port.mac.is_none_or(|mac| mac == answer.from)
                    };
                    let from_address = |address| by_address.get(&address).into_iter().flatten().filter(is_to_us);
                    let answers: Vec<&Answer> = from_address(port.address).map(|(_, answer)| answer).collect();
                    match (&target, &answers[..]) {
                        (_, []) => Some(Reach::Unanswered),
                        (ProbeTarget::Moved(_), [_, _, ..]) => Some(Reach::AnsweredTwice),
                        (ProbeTarget::Copy { listener: Some(syn), .. }, _)
                            if from_address(syn.to.ip()).any(|(_, answer)| answer.is_reset) =>
                        {
                            Some(Reach::Refused)
                        }
                        (ProbeTarget::Gateway(_), [answer, ..]) => {
                            self.gateways.insert(port.clone(), (answer.from, Instant::now()));
                            Some(Reach::Answered)
                        }
                        _ => Some(Reach::Answered),
                    }
                }
                (Some(_), _) => Some(Reach::Unanswered),
                (None, _) => None,
            };
            // A flood may have pushed the answer out.
            let is_flooded = received.flooded.iter().any(|kind| Listening::for_target(&target).contains(kind));
            let reach = reach.filter(|reach| *reach != Reach::Unanswered || !is_flooded);
            results.push((target, reach));
        }
        results
    }

    async fn probe(&mut self, target: &ProbeTarget) -> io::Result<Option<Sent>> {
        if let ProbeTarget::Host(_, address) = target {
            return self.sockets.ping(*address).map(|()| Some(Sent::Ping(*address)));
        }
        let Some(port) = target.neighbour() else { return Ok(None) };
        let Some((link, vlan)) = self.way_to(target, port).await? else { return Ok(None) };
        let mut questions = vec![match target {
            ProbeTarget::Moved(_) => frames::ask_everybody(link.mac, port.address),
            _ => frames::ask(link.mac, port.mac.or(self.gateways.get(port).map(|(mac, _)| *mac)), port.address),
        }];
        if let (ProbeTarget::Copy { listener: Some(syn), .. }, Some(to)) = (target, port.mac) {
            questions.extend(frames::syn(link.mac, to, *syn));
        }
        for question in questions {
            self.sockets.send(link.index, &frames::tagged(question, vlan))?;
        }
        Ok(Some(Sent::Frame { link: link.index, from: link.mac }))
    }

    /// The link by which a neighbour is asked, and the tag that the question needs there.
    async fn way_to(
        &mut self,
        target: &ProbeTarget,
        port: &Neighbour,
    ) -> io::Result<Option<(LinkInfo, Option<VlanId>)>> {
        // The operator's bridge is there also while this host has nothing on the network. Only our own reaches a local port.
        if let Some(physical) = port.physical.as_ref().filter(|_| !matches!(target, ProbeTarget::Moved(_)))
            && let Some(mapped) = self.mappings.get(&physical.name).cloned()
            && let Some(link) = self.link(&mapped).await?
        {
            return Ok(Some((link, physical.vlan)));
        }
        Ok(self.link(LinkName::of_network(port.network).as_str()).await?.map(|link| (link, None)))
    }

    async fn link(&mut self, name: &str) -> io::Result<Option<LinkInfo>> {
        if !self.links.contains_key(name) {
            let found = self.netlink.link_named(name).await?.filter(|link| link.up);
            self.links.insert(name.into(), found);
        }
        Ok(self.links.get(name).cloned().flatten())
    }

    async fn send_notices(&mut self, round: &Round) -> io::Result<()> {
        for (network, copies) in &round.replaced {
            if let Some(link) = self.link(LinkName::of_network(*network).as_str()).await? {
                for notice in frames::notices(link.mac, &Vec::from_iter(copies.iter().copied())) {
                    self.sockets.send(link.index, &notice)?;
                }
            }
        }
        Ok(())
    }

    /// The same failure would otherwise be logged five times a second.
    fn complain<T: Default>(&mut self, what: &str, result: Result<T, impl Into<anyhow::Error>>) -> T {
        result.unwrap_or_else(|error| {
            let complaint = format!("could not {what}: {:#}", error.into());
            if self.last_complaint != complaint {
                tracing::warn!("{complaint}");
                self.last_complaint = complaint;
            }
            T::default()
        })
    }
}

impl Prober for NetworkProber {
    async fn run(&mut self, round: Round) -> RoundResult {
        let received = self.sockets.receive();
        let answers = self.read_answers(&received);
        let mut wanted: BTreeSet<Listening> = round.targets.iter().flat_map(Listening::for_target).collect();
        wanted.extend(round.listens.then_some(Listening::Notices));
        let opened = self.sockets.listen_for(&wanted).map(|()| true);
        let can_hear = self.complain("listen for other hosts", opened);

        self.links.clear();
        let sent = self.send_notices(&round).await;
        self.complain("tell a host that it was replaced", sent);
        for target in round.targets {
            let sent = if can_hear { self.probe(&target).await } else { Ok(None) };
            let sent = self.complain("probe another host", sent);
            self.awaited.push((target, sent));
        }
        let uplink_faults = self.uplinks.faults(&self.netlink).await;
        let uplink_faults = self.complain("look at this host's uplinks", uplink_faults);
        RoundResult { answers, uplink_faults, replaced: received.replaced }
    }
}
