//! Which agents exist, which are alive, and which link speaks for each.

use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};

use super::{Effect, LinkId, Plugin, Timer};
use crate::model::*;
use crate::protocol::{Digest, Hello, Peerings, Stamp, Testimony, ToAgent, ToController, Watch};
use crate::state::Edit;

const SAVE_HEARTBEATS_AFTER: Duration = Duration::from_secs(30);

/// What is known of an agent for as long as one link lasts.
#[derive(Clone, Debug)]
pub(super) struct AgentSession {
    pub link: LinkId,
    pub kind: AgentKind,
    pub protocol: ProtocolVersion,
    /// It has said what it holds. Nothing is sent or placed before that.
    pub synced: bool,
    /// Load balancers whose newest order has not been sent.
    pub queue: OrdSet<LoadBalancerId>,
    /// The one order, for each load balancer, on which reports count.
    pub expected: OrdMap<LoadBalancerId, Stamp>,
    /// Orders that have had no answer yet.
    pub in_flight: OrdSet<LoadBalancerId>,
    /// Those that an L2 agent has been told the ports of.
    pub networks: OrdSet<NetworkId>,
    /// The ports at which an L2 agent has loaded a load balancer's filter, each with the digest of its site.
    pub filters: OrdMap<PortId, Digest>,
    /// What it was last asked to probe, and what it has found.
    pub watch: Option<Arc<Watch>>,
    pub testimony: Arc<Testimony>,
    /// The last that it was sent.
    pub peerings: Option<Arc<Peerings>>,
    /// The observations that it has sent since it was last given credit.
    pub credit_used: u32,
}

impl Plugin {
    pub(super) fn on_message(&mut self, link: LinkId, message: ToController) {
        let session = self.links.get(&link).and_then(|agent| Some((*agent, self.sessions.get(agent)?.kind)));
        let Some((agent, kind)) = session else { return self.effects.push(Effect::Close(link)) };
        self.hear(agent);
        self.timers.set_at_latest(Timer::SaveHeartbeats, self.now.uptime + SAVE_HEARTBEATS_AFTER);
        match (kind, message) {
            (_, ToController::Heartbeat) => self.effects.push(Effect::Send(link, ToAgent::Heartbeat)),
            (_, ToController::Witnessed(testimony)) => self.on_testimony(agent, testimony),
            (AgentKind::LoadBalancer, ToController::Inventory(inventory)) => self.on_inventory(agent, inventory),
            (AgentKind::LoadBalancer, ToController::InventoryDigest(digest)) => self.on_inventory_digest(agent, digest),
            (AgentKind::LoadBalancer, ToController::Report(report)) => self.on_report(agent, report),
            (AgentKind::LoadBalancer, ToController::Observed(id, seen)) => {
                self.on_observation(agent, id, seen);
                self.charge_for_observation(agent);
            }
            (AgentKind::LoadBalancer, ToController::BgpSessions(sessions)) => self.on_bgp_sessions(agent, sessions),
            (AgentKind::L2, ToController::PortsUp(ports)) => self.on_ports_up(agent, ports),
            (AgentKind::L2, ToController::PortStatus { port, up }) => self.on_port_status(agent, port, up),
            (AgentKind::L2, ToController::PortFilters(filters)) => {
                for (port, digest) in filters {
                    self.on_port_filter(agent, port, digest);
                }
            }
            _ => self.close(link),
        }
    }

    pub(super) fn on_hello(&mut self, link: LinkId, key: Option<PublicKey>, hello: Hello) {
        let host = hello.profile.host.clone();
        if self.state.records.find::<HostKey>(Key::Host(host.clone())).map(|known| &known.key) != key.as_ref() {
            self.effects.push(Effect::Send(link, ToAgent::Refused(Refusal::HostNameTaken(host.clone()).to_string())));
            return self.close(link);
        }
        // The store is older than what the agent has obeyed: it was restored, or made anew.
        let is_behind = hello.seen > self.epoch && !planted!(KeepTheEpochAfterARestore);
        if is_behind && !planted!(AcceptAnOlderOrder) {
            self.take_epoch_above(hello.seen);
        }
        let kind = hello.profile.kind;
        let protocol = hello.profile.protocol;
        let agent = self.register(hello.profile, key.is_none());
        self.forget_link(link);
        if let Some(older) = self.sessions.get(&agent) {
            self.close(older.link);
        }
        let session = AgentSession {
            link,
            kind,
            protocol,
            synced: false,
            queue: OrdSet::new(),
            expected: OrdMap::new(),
            in_flight: OrdSet::new(),
            networks: OrdSet::new(),
            filters: OrdMap::new(),
            watch: None,
            testimony: Arc::default(),
            peerings: None,
            credit_used: 0,
        };
        self.sessions.insert(agent, session);
        self.links.insert(link, agent);
        self.hear(agent);
        let left = self.state.records.by_key::<Leftover>(Key::Host(host)).map(|leftover| leftover.load_balancer);
        for id in Vec::from_iter(left) {
            self.recheck_stale_copies(id);
        }
        self.effects.push(Effect::Send(link, ToAgent::Welcome(self.epoch, self.state.settings.heartbeat)));
        if kind == AgentKind::LoadBalancer && protocol >= ProtocolVersion::V6 {
            self.effects.push(Effect::Send(link, ToAgent::Credit(self.state.settings.traffic_pace.credit)));
        }
    }

    fn register(&mut self, profile: AgentProfile, local: bool) -> AgentId {
        let records = &mut self.state.records;
        let now = self.now.wall;
        let known = records.find::<Agent>(Agent::key(profile.kind, &profile.host)).cloned();
        let restarted = known.as_ref().is_some_and(|known| known.profile.run != profile.run);
        let event = match &known {
            None => Some("has registered"),
            Some(_) if restarted => Some("has restarted"),
            Some(known) => (!self.state.alive.contains(&known.id)).then_some("is back"),
        };
        self.effects.extend(event.map(|event| note(&profile, event)));
        match known {
            Some(known) if (&known.profile, known.local) == (&profile, local) && !known.down => known.id,
            Some(known) => records.insert(Agent {
                profile,
                local,
                started_at: if restarted { now } else { known.started_at },
                heartbeat_at: now,
                down: false,
                ..known
            }),
            None => {
                let id = self.rng.id();
                // What a deleted agent of this host held is the new one's to drop.
                for leftover in records
                    .ids::<Leftover>(Key::Host(profile.host.clone()))
                    .into_iter()
                    .filter(|_| profile.kind == AgentKind::LoadBalancer)
                {
                    records.update(leftover, |leftover| leftover.agent = id);
                }
                let description = Description::default();
                records.insert(Agent {
                    id,
                    profile,
                    description,
                    admin_state_up: true,
                    local,
                    created_at: now,
                    started_at: now,
                    heartbeat_at: now,
                    down: false,
                })
            }
        }
    }

    pub(super) fn on_agent_edited(&mut self, edit: Edit<Agent>) {
        match (edit.before, edit.after) {
            (Some(before), Some(after)) if before.admin_state_up != after.admin_state_up => {
                self.timers.set(Timer::Pulse, self.now.uptime)
            }
            (Some(deleted), None) => {
                // The host's identity went with it, so its other agent has to show the token again too.
                let others = self.state.records.ids::<Agent>(Key::Host(deleted.profile.host.clone()));
                let links = others.iter().chain([&edit.id]).filter_map(|agent| Some(self.sessions.get(agent)?.link));
                for link in links.collect::<Vec<_>>() {
                    self.close(link);
                }
                self.state.forget(edit.id);
                self.moves.heard.remove(&edit.id);
                self.moves.reconnected.remove(&deleted.profile.host);
                let answered = std::mem::take(&mut self.moves.ever_answered).into_iter();
                self.moves.ever_answered = answered.filter(|(host, _)| *host != deleted.profile.host).collect();
                self.timers.cancel(&Timer::Silence(edit.id));
            }
            _ => {}
        }
    }

    fn hear(&mut self, agent: AgentId) {
        self.state.heard_at.insert(agent, self.now.wall);
        self.mark_alive(agent);
    }

    pub(super) fn mark_alive(&mut self, agent: AgentId) {
        if !self.state.alive.contains(&agent) {
            self.state.alive.insert(agent);
        }
        self.moves.heard.insert(agent, self.now.uptime);
        self.timers.set(Timer::Silence(agent), self.now.uptime + self.state.settings.agent_down_after);
    }

    pub(super) fn on_silence(&mut self, agent: AgentId) {
        self.state.alive.remove(&agent);
        self.effects.extend(self.state.records.get(agent).map(|agent| note(&agent.profile, "is down")));
        self.timers.set(Timer::SaveHeartbeats, self.now.uptime);
        self.timers.set(Timer::Pulse, self.now.uptime);
        if let Some(session) = self.sessions.get(&agent) {
            self.close(session.link);
        }
    }

    pub(super) fn save_heartbeats(&mut self) {
        for agent in self.state.records.clone().all::<Agent>() {
            let heartbeat_at = self.state.heard_at(agent);
            let down = !self.state.is_alive(agent.id);
            if (agent.heartbeat_at, agent.down) != (heartbeat_at, down) {
                self.state.records.put(Agent { heartbeat_at, down, ..agent.clone() });
            }
        }
    }

    pub(super) fn forget_link(&mut self, link: LinkId) {
        if let Some(agent) = self.links.remove(&link) {
            self.sessions.remove(&agent);
        }
    }

    fn close(&mut self, link: LinkId) {
        self.forget_link(link);
        self.effects.push(Effect::Close(link));
    }
}

fn note(profile: &AgentProfile, event: &str) -> Effect {
    let kind = if profile.kind == AgentKind::L2 { "L2" } else { "load-balancer" };
    Effect::Note(format!("the {kind} agent on {} {event}", profile.host))
}
