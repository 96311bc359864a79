//! Which agents exist, which are alive, and which link speaks for each.

use std::time::Duration;

use imbl::{OrdMap, OrdSet};

use super::{Effect, LinkId, Plugin, Timer};
use crate::core::model::*;
use crate::core::protocol::{Hello, PROTOCOL_VERSION, Stamp, ToAgent, ToController};
use crate::core::time::Timestamp;

const SAVE_HEARTBEATS_AFTER: Duration = Duration::from_secs(30);

/// What is known of an agent for as long as one link lasts.
#[derive(Clone, Debug)]
pub(super) struct Session {
    pub link: LinkId,
    pub kind: AgentKind,
    pub heard_at: Timestamp,
    /// It has said what it holds. Nothing is sent or placed before that.
    pub synced: bool,
    /// Load balancers whose newest order has not been sent.
    pub queue: OrdSet<LoadBalancerId>,
    /// The one order, for each load balancer, on which reports count.
    pub expected: OrdMap<LoadBalancerId, Stamp>,
    /// Orders that have had no answer yet.
    pub in_flight: OrdSet<LoadBalancerId>,
}

impl Plugin {
    pub(super) fn on_message(&mut self, link: LinkId, message: ToController) {
        if let ToController::Hello(hello) = message {
            return self.on_hello(link, hello);
        }
        let session = self.links.get(&link).and_then(|agent| Some((*agent, self.sessions.get_mut(agent)?)));
        let Some((agent, session)) = session else { return self.effects.push(Effect::Close(link)) };
        session.heard_at = self.now.wall;
        let kind = session.kind;
        self.mark_alive(agent);
        self.timers.set_at_latest(Timer::SaveHeartbeats, self.now.uptime + SAVE_HEARTBEATS_AFTER);
        match (kind, message) {
            (_, ToController::Heartbeat) => self.effects.push(Effect::Send(link, ToAgent::Heartbeat)),
            (AgentKind::LoadBalancer, ToController::Inventory(holdings)) => self.on_inventory(agent, holdings),
            (AgentKind::LoadBalancer, ToController::Report(report)) => self.on_report(agent, report),
            (AgentKind::LoadBalancer, ToController::Observed(id, seen)) => self.on_observation(agent, id, seen),
            (AgentKind::L2, ToController::PortsUp(ports)) => self.on_ports_up(agent, ports),
            (AgentKind::L2, ToController::PortStatus { port, up }) => self.on_port_status(agent, port, up),
            _ => self.close(link),
        }
    }

    fn on_hello(&mut self, link: LinkId, hello: Hello) {
        if hello.protocol != PROTOCOL_VERSION {
            let reason =
                format!("the controller speaks protocol {PROTOCOL_VERSION}, and this agent {}", hello.protocol);
            self.effects.push(Effect::Send(link, ToAgent::Refused(reason)));
            return self.close(link);
        }
        // The store is older than what the agent has obeyed: it was restored, or made anew.
        if hello.seen > self.epoch {
            self.take_epoch_above(hello.seen);
        }
        let kind = hello.profile.kind;
        let agent = self.register(hello.profile);
        self.forget_link(link);
        if let Some(older) = self.sessions.get(&agent) {
            self.close(older.link);
        }
        let (queue, expected, in_flight) = Default::default();
        self.sessions
            .insert(agent, Session { link, kind, heard_at: self.now.wall, synced: false, queue, expected, in_flight });
        self.links.insert(link, agent);
        self.mark_alive(agent);
        self.effects.push(Effect::Send(link, ToAgent::Welcome(self.epoch)));
    }

    fn register(&mut self, profile: AgentProfile) -> AgentId {
        let records = &mut self.state.records;
        let agent = match records.find::<Agent>(Agent::key(profile.kind, &profile.host)) {
            Some(known) if known.profile == profile => return known.id,
            Some(known) => Agent { profile, ..known.clone() },
            None => Agent {
                id: self.chance.id(),
                profile,
                description: Description::default(),
                admin_state_up: true,
                created_at: self.now.wall,
                heartbeat_at: self.now.wall,
            },
        };
        let id = agent.id;
        records.put(agent);
        id
    }

    pub(super) fn mark_alive(&mut self, agent: AgentId) {
        if !self.state.alive.contains(&agent) {
            self.state.alive.insert(agent);
        }
        self.timers.set(Timer::Silence(agent), self.now.uptime + self.state.settings.agent_down_after);
    }

    pub(super) fn on_silence(&mut self, agent: AgentId) {
        self.state.alive.remove(&agent);
        if let Some(session) = self.sessions.get(&agent) {
            self.close(session.link);
        }
    }

    pub(super) fn save_heartbeats(&mut self) {
        for (agent, session) in &self.sessions {
            self.state.records.update(*agent, |agent| agent.heartbeat_at = session.heard_at);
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
