//! The part of the agent that keeps the host's BIRD running, and tells the controller of its sessions.

use std::time::Duration;

use super::Task;
use crate::model::ProtocolVersion;
use crate::protocol::{AgentEffect, BgpSessions, Peerings, ToController, Uplink};
use crate::time::Uptime;

const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct Speaker {
    /// Empty until a controller has sent them. BIRD then keeps those that it has.
    peerings: Option<Peerings>,
    /// As they were last read.
    sessions: Option<BgpSessions>,
    /// Empty on a host without peers.
    due: Option<Uptime>,
    is_busy: bool,
}

impl Speaker {
    pub fn look_now(&mut self, now: Uptime) {
        self.due = Some(now);
    }

    pub fn on_peerings(&mut self, now: Uptime, peerings: Peerings) {
        self.peerings = Some(peerings);
        self.look_now(now);
    }

    /// Returns whether the controller has to hear of them.
    pub fn on_sessions(&mut self, now: Uptime, sessions: Option<BgpSessions>) -> bool {
        self.is_busy = false;
        let has_ended = sessions.as_ref().is_some_and(BgpSessions::is_empty)
            && self.peerings.as_ref().is_none_or(Peerings::is_empty);
        self.due = self.due.or((!has_ended).then_some(now + LOOK_EVERY));
        // A BIRD that does not answer may have no session either.
        let sessions = Some(sessions.unwrap_or_default());
        std::mem::replace(&mut self.sessions, sessions) != self.sessions
    }

    pub fn report(&self, uplink: &Uplink, effects: &mut Vec<AgentEffect<Task>>) {
        if let Some(sessions) = self.sessions.clone().filter(|_| uplink.protocol() >= ProtocolVersion::V5) {
            uplink.send(ToController::BgpSessions(sessions), effects);
        }
    }

    pub fn poll(&mut self, now: Uptime, effects: &mut Vec<AgentEffect<Task>>) {
        if self.deadline().is_some_and(|due| due <= now) {
            (self.due, self.is_busy) = (None, true);
            effects.push(AgentEffect::Run(Task::Peer(self.peerings.clone())));
        }
    }

    pub fn deadline(&self) -> Option<Uptime> {
        self.due.filter(|_| !self.is_busy)
    }
}
