//! An agent's side of its link to the controller, shared by both kinds of agent.

use std::time::Duration;

use super::{Digest, Hello, Round, RoundResult, ToAgent, ToController};
use crate::model::{AgentProfile, Epoch, ProtocolVersion};
use crate::time::Uptime;

/// The least that the setting takes. A controller that asked for none would keep the agent spinning.
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub enum AgentInput<Event> {
    Tick,
    Connected(ProtocolVersion),
    Disconnected,
    Message(ToAgent),
    /// The result of a task, or something that happened on the host.
    Host(Event),
    Probed(RoundResult),
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "an effect is carried out at once, and never stored")]
pub enum AgentEffect<Task> {
    Send(ToController),
    Run(Task),
    /// One at a time, beside the tasks.
    Probe(Round),
}

#[derive(Clone, Copy, Debug)]
pub struct AgentTiming {
    pub heartbeat: Duration,
    /// How often the host is checked for drift, and compared with the controller.
    pub resync: Duration,
}

/// What is left for the agent to do once the uplink has seen an input.
pub enum UplinkEvent<Event> {
    /// Tell the controller everything.
    Sync,
    Obey(ToAgent),
    Host(Event),
    Probed(RoundResult),
}

#[derive(Debug)]
pub struct Uplink {
    profile: AgentProfile,
    timing: AgentTiming,
    seen: Epoch,
    /// Present from the controller's welcome until the link breaks.
    session: Option<ControllerSession>,
}

#[derive(Debug)]
struct ControllerSession {
    heartbeat: Duration,
    heartbeat_at: Uptime,
    resync_at: Uptime,
}

impl Uplink {
    pub fn new(profile: AgentProfile, timing: AgentTiming, seen: Epoch) -> Self {
        Self { profile, timing, seen, session: None }
    }

    pub fn handle<Event, Task>(
        &mut self,
        now: Uptime,
        input: AgentInput<Event>,
        effects: &mut Vec<AgentEffect<Task>>,
    ) -> Option<UplinkEvent<Event>> {
        match input {
            AgentInput::Connected(protocol) => {
                self.profile.protocol = protocol;
                let hello = Hello { profile: self.profile.clone(), seen: self.seen };
                effects.push(AgentEffect::Send(ToController::Hello(hello)));
                None
            }
            AgentInput::Disconnected => {
                self.session = None;
                None
            }
            // A controller with an older epoch has been deposed. Unanswered, its link times out.
            AgentInput::Message(ToAgent::Welcome(epoch, longest))
                if epoch >= self.seen || planted!(AcceptAnOlderOrder) =>
            {
                self.seen = epoch;
                let heartbeat = self.timing.heartbeat.min(longest.max(SHORTEST_HEARTBEAT));
                // Hosts that connect together, as after a controller's start, must not go on comparing together.
                let share = 0.5 + Digest::of(&(&self.profile.host, self.profile.kind)).fraction() / 2.0;
                let resync_at = now + self.timing.resync.mul_f64(share);
                self.session = Some(ControllerSession { heartbeat, heartbeat_at: now + heartbeat, resync_at });
                Some(UplinkEvent::Sync)
            }
            AgentInput::Message(message) => {
                self.session.as_ref()?;
                if let ToAgent::Order(order) = &message {
                    self.seen = self.seen.max(order.stamp.version.epoch);
                }
                Some(UplinkEvent::Obey(message))
            }
            AgentInput::Tick => {
                let session = self.session.as_mut()?;
                if session.heartbeat_at <= now {
                    session.heartbeat_at = now + session.heartbeat;
                    effects.push(AgentEffect::Send(ToController::Heartbeat));
                }
                (session.resync_at <= now).then(|| {
                    session.resync_at = now + self.timing.resync;
                    UplinkEvent::Sync
                })
            }
            AgentInput::Host(event) => Some(UplinkEvent::Host(event)),
            AgentInput::Probed(result) => Some(UplinkEvent::Probed(result)),
        }
    }

    /// Without a session the message is dropped: the next sync says it all again.
    pub fn send<Task>(&self, message: ToController, effects: &mut Vec<AgentEffect<Task>>) {
        if self.session.is_some() {
            effects.push(AgentEffect::Send(message));
        }
    }

    pub fn has_controller(&self) -> bool {
        self.session.is_some()
    }

    /// That of the present link, or else of the last one.
    pub fn protocol(&self) -> ProtocolVersion {
        self.profile.protocol
    }

    pub fn deadline(&self) -> Option<Uptime> {
        self.session.as_ref().map(|session| session.heartbeat_at.min(session.resync_at))
    }
}
