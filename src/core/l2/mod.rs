//! The L2 agent's machine: a bridge for each network, each port's link plugged into it, and a
//! tunnel to the other hosts on that network.
//!
//! It never talks to the load-balancer agent. That one makes a veth and waits for its carrier,
//! and this one notices the link and wires it.

mod switch;
#[cfg(test)]
mod tests;
mod wanted;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

pub use switch::*;

use self::wanted::Wanted;
use super::machine::Machine;
use super::model::{AgentProfile, Epoch, PortId};
use super::protocol::*;
use super::time::{Backoff, Now, Timers, Uptime};

/// How long a host that has started waits for a controller, before it goes by what it remembers.
const WAIT_FOR_CONTROLLER: Duration = Duration::from_secs(30);
/// Most hosts let go of a port sooner than this, and need no fence. It is less than a stale
/// keepalived takes to claim its VIPs.
const FENCE_AFTER: Duration = Duration::from_millis(150);
const REMEMBER_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Knowledge {
    /// Nothing is changed.
    None,
    /// Ports may have moved since, so each is raised only if nobody else answers for it.
    Remembered,
    Told,
}

/// In the order in which they are done.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Chore {
    Recall,
    Survey,
    Fence,
    Look(LinkName),
    /// Compares a link with what is wanted. Bridges sort before tunnels, and those before ports.
    Check(LinkName),
    Remember,
}

#[derive(Debug)]
pub struct L2Agent {
    uplink: Uplink,
    tunnel_end: Option<IpAddr>,
    knowledge: Knowledge,
    wanted: Wanted,
    /// What the disk holds.
    remembered: Option<Wiring>,
    links: HostLinks,
    /// Whether the host is known to have no fence.
    unfenced: bool,
    /// Tunnels that could not be set. Their networks' ports wait, as a carrier promises traffic.
    broken: BTreeSet<LinkName>,
    ports_up: BTreeSet<PortId>,
    chores: BTreeSet<Chore>,
    later: Timers<Chore>,
    running: Option<(Chore, SwitchTask)>,
    backoff: Backoff,
    effects: Vec<AgentEffect<SwitchTask>>,
}

impl L2Agent {
    pub fn start(profile: AgentProfile, timing: AgentTiming, remembered: Option<Wiring>, now: Now) -> Self {
        let mut later = Timers::default();
        later.set(Chore::Recall, now.uptime + WAIT_FOR_CONTROLLER);
        Self {
            tunnel_end: profile.tunnel.map(|tunnel| tunnel.address),
            uplink: Uplink::new(profile, timing, Epoch::default()),
            knowledge: Knowledge::None,
            wanted: Wanted::default(),
            remembered,
            links: HostLinks::new(),
            unfenced: false,
            broken: BTreeSet::new(),
            ports_up: BTreeSet::new(),
            chores: BTreeSet::new(),
            later,
            running: None,
            backoff: Backoff::default(),
            effects: Vec::new(),
        }
    }

    fn on_message(&mut self, now: Uptime, message: ToAgent) {
        match message {
            ToAgent::Wiring(wiring) => self.go_by(wiring, Knowledge::Told),
            // A link that is no longer ours stays as it is: the agent that made it removes it.
            ToAgent::Port(id, port) => {
                if port.as_ref().is_none_or(|port| port.up != Some(true)) {
                    self.report(id, false);
                }
                self.chores.extend(self.wanted.set_port(id, port).into_iter().map(Chore::Check));
            }
            _ => return,
        }
        self.later.set_at_latest(Chore::Fence, now + FENCE_AFTER);
        self.later.set_at_latest(Chore::Remember, now + REMEMBER_AFTER);
    }

    fn go_by(&mut self, wiring: Wiring, knowledge: Knowledge) {
        let has_left = |id: &PortId| wiring.ports.get(id).is_none_or(|port| port.up.is_none());
        self.ports_up.clone().into_iter().filter(has_left).for_each(|id| self.report(id, false));
        (self.wanted, self.knowledge) = (Wanted::new(wiring), knowledge);
        self.chores.insert(Chore::Survey);
    }

    fn on_done(&mut self, now: Uptime, result: Result<HostLinks, String>) {
        let Some((chore, task)) = self.running.take() else { return };
        let Ok(links) = result else {
            let retry_at = now + self.backoff.next_pause();
            task.subject().into_iter().for_each(|link| self.later.set(Chore::Look(link.clone()), retry_at));
            self.later.set(chore, retry_at);
            if let SwitchTask::SetTunnel { link, .. } = task {
                self.broken.insert(link);
            }
            return;
        };
        if let Some(name) = task.subject() {
            return self.on_link(name, links);
        }
        match task {
            SwitchTask::SetFence(fence) => self.unfenced = fence.is_empty(),
            SwitchTask::Remember(wiring) => self.remembered = Some(wiring),
            _ => {
                self.backoff.reset();
                self.links = links;
                self.chores.extend(self.links.keys().cloned().chain(self.wanted.names()).map(Chore::Check));
            }
        }
    }

    fn on_link(&mut self, name: &LinkName, found: HostLinks) {
        let before = self.links.remove(name);
        self.links.extend(found);
        let after = self.links.get(name);
        if after.is_none() {
            self.chores.extend(before.as_ref().and_then(|link| link.bridge.clone()).map(Chore::Check));
        }
        if after != before.as_ref() {
            self.chores.insert(Chore::Check(name.clone()));
        }
    }

    fn task_for(&mut self, chore: Chore) -> Option<SwitchTask> {
        match chore {
            Chore::Recall => {
                let wiring = self.remembered.clone().filter(|_| self.knowledge == Knowledge::None)?;
                self.go_by(Wiring { partial: true, ..wiring }, Knowledge::Remembered);
                self.chores.insert(Chore::Fence);
                None
            }
            Chore::Survey => {
                self.chores.retain(|chore| !matches!(chore, Chore::Look(_)));
                Some(SwitchTask::Survey)
            }
            Chore::Fence => {
                let fence = Some(self.wanted.fence()).filter(|fence| !(fence.is_empty() && self.unfenced))?;
                self.unfenced = false;
                Some(SwitchTask::SetFence(fence))
            }
            Chore::Look(name) => Some(SwitchTask::Look(name)),
            Chore::Check(_) if self.knowledge == Knowledge::None => None,
            Chore::Check(name) if name.is_bridge() => self.check_bridge(name),
            Chore::Check(name) if name.is_tunnel() => self.check_tunnel(name),
            Chore::Check(name) => self.check_port(name),
            Chore::Remember => {
                let wiring = &self.wanted.wiring;
                (self.remembered.as_ref() != Some(wiring)).then(|| SwitchTask::Remember(wiring.clone()))
            }
        }
    }

    fn check_bridge(&self, name: LinkName) -> Option<SwitchTask> {
        let present = self.links.get(&name);
        let addresses = match self.wanted.gateway(&name) {
            Some(addresses) => addresses.clone(),
            None if self.wanted.ports_on(&name).next().is_some() => present?.addresses.clone(),
            None => return present.map(|_| SwitchTask::DeleteBridgeIfEmpty(name)),
        };
        present
            .is_none_or(|bridge| !bridge.up || bridge.addresses != addresses)
            .then_some(SwitchTask::SetBridge(name, addresses))
    }

    fn check_tunnel(&mut self, name: LinkName) -> Option<SwitchTask> {
        let present = self.links.get(&name);
        let wanted = self
            .tunnel_end
            .and_then(|local| self.wanted.tunnel(&name, local, present.and_then(|link| link.tunnel.as_ref())));
        let task = match wanted {
            None => (present.is_some() && !self.wanted.wiring.partial).then(|| SwitchTask::DeleteTunnel(name.clone())),
            Some((bridge, tunnel)) => {
                let is_set = |link: &HostLink| {
                    link.up && link.bridge.as_ref() == Some(&bridge) && link.tunnel.as_ref() == Some(&tunnel)
                };
                if !present.is_some_and(is_set) {
                    return Some(SwitchTask::SetTunnel { link: name, bridge, tunnel });
                }
                None
            }
        };
        if self.broken.remove(&name) {
            self.chores.extend(self.wanted.names().map(Chore::Check));
        }
        task
    }

    fn check_port(&mut self, name: LinkName) -> Option<SwitchTask> {
        let (id, port) = self.wanted.port(&name).map(|(id, port)| (id, port.clone()))?;
        let (bridge, up) = (LinkName::of_network(port.network), port.up?);
        let wired = self.links.get(&name).map(|link| link.bridge.as_ref() == Some(&bridge) && link.up == up);
        self.report(id, wired == Some(true) && up);
        if wired? || up && self.broken.contains(&LinkName::of_tunnel(port.network)) {
            return None;
        }
        match self.knowledge {
            Knowledge::Remembered if up && self.links.contains_key(&LinkName::of_tunnel(port.network)) => {
                Some(SwitchTask::WireIfUnclaimed { link: name, bridge, addresses: port.addresses })
            }
            _ => Some(SwitchTask::Wire { link: name, bridge, up }),
        }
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
            Some(Duty::Obey(message)) => self.on_message(now.uptime, message),
            Some(Duty::Host(SwitchEvent::Done(result))) => self.on_done(now.uptime, result),
            Some(Duty::Host(SwitchEvent::LinkChanged(name))) => drop(self.chores.insert(Chore::Look(name))),
            Some(Duty::Host(SwitchEvent::Overrun)) => drop(self.chores.insert(Chore::Survey)),
            None => {}
        }
        self.chores.extend(std::iter::from_fn(|| self.later.pop_due(now.uptime)));
        while self.running.is_none()
            && let Some(chore) = self.chores.pop_first()
        {
            self.running = self.task_for(chore.clone()).map(|task| (chore, task));
            self.effects.extend(self.running.iter().map(|(_, task)| AgentEffect::Run(task.clone())));
        }
        std::mem::take(&mut self.effects)
    }

    fn deadline(&self) -> Option<Uptime> {
        self.later.next().into_iter().chain(self.uplink.deadline()).min()
    }
}
