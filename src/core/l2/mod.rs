//! The L2 agent's machine: a bridge for each network, and each port's link plugged into it.
//!
//! It never talks to the load-balancer agent. That one makes a veth and waits for its carrier,
//! and this one notices the link and wires it.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::machine::Machine;
use super::model::{AgentProfile, Epoch, PortId};
use super::protocol::*;
use super::time::{Backoff, Now, Timers, Uptime};

/// A link on the host, as the switch sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostLink {
    pub up: bool,
    /// Of a port: the bridge that it is plugged into.
    pub bridge: Option<LinkName>,
    /// Of a bridge: the host's own addresses on it.
    pub addresses: BTreeSet<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SwitchTask {
    /// Looks at every link of ours.
    Survey,
    Look(LinkName),
    /// Makes the bridge if it is missing, brings it up and gives it exactly these addresses.
    SetBridge(LinkName, BTreeSet<IpNet>),
    /// Leaves a bridge that anything at all is still plugged into.
    DeleteBridgeIfEmpty(LinkName),
    /// Makes the bridge too, if it is missing.
    Wire {
        link: LinkName,
        bridge: LinkName,
        up: bool,
    },
}

impl SwitchTask {
    /// The link whose state the task returns. A survey returns them all.
    pub fn subject(&self) -> Option<&LinkName> {
        match self {
            Self::Survey => None,
            Self::Look(link) | Self::SetBridge(link, _) | Self::DeleteBridgeIfEmpty(link) | Self::Wire { link, .. } => {
                Some(link)
            }
        }
    }
}

pub type HostLinks = BTreeMap<LinkName, HostLink>;

#[derive(Debug)]
pub enum SwitchEvent {
    Done(Result<HostLinks, String>),
    /// Only a hint. What is true comes from tasks, which run one at a time and so cannot cross.
    LinkChanged(LinkName),
    /// Hints were lost.
    Overrun,
}

#[derive(Debug)]
pub struct L2Agent {
    uplink: Uplink,
    /// Until the controller has spoken, nothing is removed.
    informed: bool,
    gateways: BTreeMap<LinkName, BTreeSet<IpNet>>,
    ports: BTreeMap<LinkName, (PortId, PortWiring)>,
    links: HostLinks,
    ports_up: BTreeSet<PortId>,
    survey_due: bool,
    /// Links to look at, and links to compare with what is wanted. Bridges sort first.
    stale: BTreeSet<LinkName>,
    unchecked: BTreeSet<LinkName>,
    running: Option<SwitchTask>,
    /// Links whose last task failed, or `None` for a survey.
    retries: Timers<Option<LinkName>>,
    backoff: Backoff,
    effects: Vec<AgentEffect<SwitchTask>>,
}

impl L2Agent {
    pub fn start(profile: AgentProfile, timing: AgentTiming) -> Self {
        Self {
            uplink: Uplink::new(profile, timing, Epoch::default()),
            informed: false,
            gateways: BTreeMap::new(),
            ports: BTreeMap::new(),
            links: HostLinks::new(),
            ports_up: BTreeSet::new(),
            survey_due: false,
            stale: BTreeSet::new(),
            unchecked: BTreeSet::new(),
            running: None,
            retries: Timers::default(),
            backoff: Backoff::default(),
            effects: Vec::new(),
        }
    }

    fn on_message(&mut self, message: ToAgent) {
        match message {
            ToAgent::Wiring(Wiring { gateways, ports }) => {
                self.informed = true;
                let left: Vec<PortId> = self.ports_up.iter().copied().filter(|id| !ports.contains_key(id)).collect();
                self.gateways = gateways
                    .into_iter()
                    .map(|(network, addresses)| (LinkName::of_network(network), addresses))
                    .collect();
                self.ports = ports.into_iter().map(|(id, wiring)| (LinkName::of_port(id), (id, wiring))).collect();
                left.into_iter().for_each(|id| self.report(id, false));
                self.survey_due = true;
            }
            ToAgent::Port(id, Some(wiring)) => {
                self.ports.insert(LinkName::of_port(id), (id, wiring));
                self.unchecked.insert(LinkName::of_port(id));
            }
            // Its link stays as it is: the agent that made it removes it.
            ToAgent::Port(id, None) => {
                self.report(id, false);
                let removed = self.ports.remove(&LinkName::of_port(id));
                self.unchecked.extend(removed.map(|(_, wiring)| LinkName::of_network(wiring.network)));
            }
            _ => {}
        }
    }

    fn on_done(&mut self, now: Uptime, result: Result<HostLinks, String>) {
        let Some(task) = self.running.take() else { return };
        match (task.subject(), result) {
            (subject, Err(_)) => self.retries.set(subject.cloned(), now + self.backoff.next_pause()),
            (None, Ok(links)) => {
                self.backoff.reset();
                self.links = links;
                self.unchecked.extend(self.links.keys().chain(self.gateways.keys()).chain(self.ports.keys()).cloned());
            }
            (Some(name), Ok(links)) => {
                let before = self.links.remove(name);
                self.links.extend(links);
                let after = self.links.get(name);
                if after.is_none() {
                    self.unchecked.extend(before.as_ref().and_then(|link| link.bridge.clone()));
                }
                if after != before.as_ref() {
                    self.unchecked.insert(name.clone());
                }
            }
        }
    }

    fn next_task(&mut self) -> Option<SwitchTask> {
        if std::mem::take(&mut self.survey_due) {
            self.stale.clear();
            return Some(SwitchTask::Survey);
        }
        if let Some(name) = self.stale.pop_first() {
            return Some(SwitchTask::Look(name));
        }
        while let Some(name) = self.unchecked.pop_first() {
            let task = if name.is_bridge() { self.check_bridge(name) } else { self.check_port(name) };
            if task.is_some() {
                return task;
            }
        }
        None
    }

    fn check_bridge(&self, name: LinkName) -> Option<SwitchTask> {
        let present = self.links.get(&name);
        let in_use = || self.ports.values().any(|(_, wiring)| LinkName::of_network(wiring.network) == name);
        let addresses = match self.gateways.get(&name) {
            Some(addresses) => addresses.clone(),
            None if present.is_none() || !self.informed => return None,
            None if in_use() => present.map(|bridge| bridge.addresses.clone()).unwrap_or_default(),
            None => return Some(SwitchTask::DeleteBridgeIfEmpty(name)),
        };
        present
            .is_none_or(|bridge| !bridge.up || bridge.addresses != addresses)
            .then_some(SwitchTask::SetBridge(name, addresses))
    }

    fn check_port(&mut self, name: LinkName) -> Option<SwitchTask> {
        let (id, PortWiring { network, enabled }) = *self.ports.get(&name)?;
        let bridge = LinkName::of_network(network);
        let link = self.links.get(&name).cloned();
        let wired = link.as_ref().is_some_and(|link| link.bridge.as_ref() == Some(&bridge) && link.up == enabled);
        self.report(id, wired && enabled);
        (link.is_some() && !wired).then_some(SwitchTask::Wire { link: name, bridge, up: enabled })
    }

    fn report(&mut self, port: PortId, up: bool) {
        let changed = if up { self.ports_up.insert(port) } else { self.ports_up.remove(&port) };
        if changed {
            self.uplink.send(ToController::PortStatus { port, up }, &mut self.effects);
        }
    }
}

impl Machine for L2Agent {
    type Input = AgentInput<SwitchEvent>;
    type Effect = AgentEffect<SwitchTask>;

    fn handle(&mut self, now: Now, input: Self::Input) -> Vec<Self::Effect> {
        match self.uplink.handle(now.uptime, input, &mut self.effects) {
            Some(Duty::Sync) => self.uplink.send(ToController::PortsUp(self.ports_up.clone()), &mut self.effects),
            Some(Duty::Obey(message)) => self.on_message(message),
            Some(Duty::Host(SwitchEvent::Done(result))) => self.on_done(now.uptime, result),
            Some(Duty::Host(SwitchEvent::LinkChanged(name))) => drop(self.stale.insert(name)),
            Some(Duty::Host(SwitchEvent::Overrun)) => self.survey_due = true,
            None => {}
        }
        while let Some(subject) = self.retries.pop_due(now.uptime) {
            self.survey_due |= subject.is_none();
            self.stale.extend(subject.clone());
            self.unchecked.extend(subject);
        }
        if self.running.is_none() {
            self.running = self.next_task();
            self.effects.extend(self.running.clone().map(AgentEffect::Run));
        }
        std::mem::take(&mut self.effects)
    }

    fn deadline(&self) -> Option<Uptime> {
        self.retries.next().into_iter().chain(self.uplink.deadline()).min()
    }
}
