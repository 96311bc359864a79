//! What the data plane's counters say of a member or a listener, in words.

use super::Snapshot;
use super::labels::Labelled;
use crate::model::*;
use crate::protocol::{ERROR_WINDOW, Observation, ReachedLimit};

/// Fewer errors than one in this many are only counted.
const NOTABLE_ONE_IN: u64 = 20;

/// A member's errors within the window.
pub(super) struct MemberErrors {
    /// Nothing that was sent to it succeeded.
    pub is_total: bool,
    /// Otherwise haproxy has hidden them, by trying again.
    pub reach_clients: bool,
    pub text: String,
}

impl Snapshot {
    /// `None` unless they are a notable share.
    pub(super) fn member_errors(&self, member: &Member) -> Option<MemberErrors> {
        let counted = self.observation_of(member)?.recent_errors.members.get(&member.id)?;
        let outcomes = counted.outcomes;
        let start = format!("In the last {} s, the {}", ERROR_WINDOW.as_secs(), self.member_label(member));
        if outcomes.unreachable > 0 {
            // A host sends about one ICMP error a second, so their share says little of one that never replies.
            let is_total = counted.bytes_out == 0;
            let text = format!(
                "{start} could not be reached: its flows got {} ICMP error(s){}.",
                outcomes.unreachable,
                if is_total { " and no reply" } else { "" }
            );
            let is_notable = is_total || is_notable(outcomes.unreachable, counted.total_connections);
            return is_notable.then_some(MemberErrors { is_total, reach_clients: true, text });
        }

        let requests = outcomes.all_responses().saturating_add(outcomes.response_errors);
        // haproxy counts each attempt as a connection. Where it reads HTTP, only an answer shows that one went well.
        let reads_http = || self.records.listeners_of(member.pool).iter().all(|it| it.protocol.reads_http());
        let attempts = match requests {
            0 if !reads_http() => counted.total_connections.max(outcomes.connect_failures),
            _ => requests.saturating_add(outcomes.connect_failures),
        };
        if !is_notable(outcomes.errors(), attempts) {
            return None;
        }
        let mut phrases = Vec::new();
        if outcomes.server_errors() > 0 {
            phrases.push(format!("answered {} with 5xx", share(outcomes.server_errors(), requests, "requests")));
        }
        if outcomes.response_errors > 0 {
            let share = share(outcomes.response_errors, requests, "requests");
            phrases.push(format!("gave no valid answer in time to {share}"));
        }
        if outcomes.connect_failures > 0 {
            let share = share(outcomes.connect_failures, attempts, "connection attempts");
            phrases.push(format!("refused or did not take {share}"));
        }
        let reach_clients = outcomes.errors() > outcomes.connect_failures || outcomes.retries_exhausted > 0;
        let end = if reach_clients { "" } else { " haproxy tried again for each." };
        let text = format!("{start} {}.{end}", phrases.join(", and "));
        Some(MemberErrors { is_total: outcomes.errors() >= attempts, reach_clients, text })
    }

    /// The members of a pool that are in rotation and have notable errors. No other member is looked at.
    pub(super) fn members_with_errors<'a>(
        &'a self,
        pool: &'a Pool,
    ) -> impl Iterator<Item = (&'a Member, MemberErrors)> {
        let ids =
            self.observation_of(pool).into_iter().flat_map(|observation| observation.recent_errors.members.keys());
        ids.filter_map(|id| self.records.get(*id))
            .filter(|member| member.pool == pool.id && self.out_of_rotation(member).is_none())
            .filter_map(|member| Some((member, self.member_errors(member)?)))
    }

    /// A listener's share of 5xx, if it is notable, whether members or haproxy made them.
    pub(super) fn listener_errors(&self, listener: &Listener) -> Option<String> {
        let outcomes = self.observation_of(listener)?.recent_errors.listeners.get(&listener.id)?.outcomes;
        is_notable(outcomes.server_errors(), outcomes.all_responses()).then(|| {
            let share = share(outcomes.server_errors(), outcomes.all_responses(), "requests");
            format!("In the last {} s, the {} answered {share} with 5xx.", ERROR_WINDOW.as_secs(), listener.label())
        })
    }

    /// The limit at which a listener's clients are queued or dropped.
    pub(super) fn reached_limit(&self, listener: &Listener) -> Option<String> {
        let observation = self.observation_of(listener)?;
        match observation.measurement.full_listeners.get(&listener.id) {
            Some(ReachedLimit::Listener(limit)) => Some(format!(
                "The {} is at its connection_limit of {limit}, so new connections are queued.",
                listener.label()
            )),
            Some(ReachedLimit::Process(limit)) => Some(format!(
                "The {} queues new connections, since the load balancer is at its limit of {limit} for all listeners.",
                listener.label()
            )),
            None => {
                let dropped = observation.recent_errors.listeners.get(&listener.id)?.outcomes.dropped;
                (dropped > 0).then(|| {
                    format!(
                        "In the last {} s, the {} dropped {dropped} packet(s) of new flows at its connection_limit.",
                        ERROR_WINDOW.as_secs(),
                        listener.label()
                    )
                })
            }
        }
    }

    /// Whether the agent that serves a load balancer counts responses, errors and limits.
    pub fn counts_outcomes(&self, load_balancer: &LoadBalancer) -> bool {
        let agent = self.active_agent(load_balancer).and_then(|agent| self.records.get(agent));
        agent.is_some_and(|agent| agent.profile.protocol >= ProtocolVersion::V2)
    }

    /// One address can be a member of several pools.
    pub(super) fn member_label(&self, member: &Member) -> String {
        let name = match &member.common.name {
            name if name.is_empty() => String::new(),
            name => format!(" ('{name}')"),
        };
        let pool = self.records.get(member.pool).map(|pool| format!(" of the {}", pool.label())).unwrap_or_default();
        format!("{}{name}{pool}", member.label())
    }

    fn observation_of(&self, child: &impl Child) -> Option<&Observation> {
        self.observation(self.records.get(child.life().load_balancer)?)
    }
}

fn is_notable(errors: u64, all: u64) -> bool {
    errors > 0 && errors.saturating_mul(NOTABLE_ONE_IN) >= all
}

/// Such as "5 of 20 requests (25%)".
fn share(part: u64, all: u64, what: &str) -> String {
    format!("{part} of {all} {what} ({}%)", part.saturating_mul(100) / all.max(1))
}
