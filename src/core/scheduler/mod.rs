//! Which agent hosts a load balancer, and why the others cannot.

use std::fmt;

use super::model::{Agent, AgentId, Driver, HostName, Name};

/// What a load balancer asks of its host.
pub struct Needs {
    pub driver: Driver,
    pub zone: Option<Name>,
}

pub struct Candidate<'a> {
    pub agent: &'a Agent,
    /// It is alive, and has said what it holds.
    pub ready: bool,
    pub load: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error("is not answering")]
    Silent,
    #[error("is disabled")]
    Disabled,
    #[error("lacks the {0} driver")]
    LacksDriver(Driver),
    #[error("is in another availability zone")]
    OtherZone,
    #[error("is full")]
    Full,
}

#[derive(Debug, PartialEq, Eq)]
pub struct NoAgent(Vec<(HostName, Objection)>);

/// The least loaded agent that fits. Host names break ties.
pub fn schedule<'a>(needs: &Needs, candidates: impl Iterator<Item = Candidate<'a>>) -> Result<AgentId, NoAgent> {
    let mut objections = Vec::new();
    let fitting = candidates.filter(|candidate| match objection(needs, candidate) {
        Some(objection) => {
            objections.push((candidate.agent.profile.host.clone(), objection));
            false
        }
        None => true,
    });
    let best = fitting.min_by_key(|candidate| (candidate.load, &candidate.agent.profile.host));
    best.map(|candidate| candidate.agent.id).ok_or(NoAgent(objections))
}

fn objection(needs: &Needs, candidate: &Candidate) -> Option<Objection> {
    let profile = &candidate.agent.profile;
    let checks = [
        (!candidate.ready, Objection::Silent),
        (!candidate.agent.admin_state_up, Objection::Disabled),
        (!profile.drivers.contains(&needs.driver), Objection::LacksDriver(needs.driver)),
        (needs.zone.is_some() && needs.zone != profile.availability_zone, Objection::OtherZone),
        (profile.capacity.is_some_and(|capacity| candidate.load >= capacity), Objection::Full),
    ];
    checks.into_iter().find(|(applies, _)| *applies).map(|(_, objection)| objection)
}

impl fmt::Display for NoAgent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_NAMED: usize = 10;
        if self.0.is_empty() {
            return f.write_str("No agent has registered.");
        }
        let named: Vec<_> =
            self.0.iter().take(MOST_NAMED).map(|(host, objection)| format!("{host} {objection}")).collect();
        write!(f, "No agent can host it: {}", named.join("; "))?;
        match self.0.len() - named.len() {
            0 => f.write_str("."),
            more => write!(f, "; and {more} more."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::model::{AgentKind, AgentProfile, Chance};

    const NEEDS: Needs = Needs { driver: Driver::Haproxy, zone: None };

    fn agents<const N: usize>(hosts: [&str; N]) -> [Agent; N] {
        let mut chance = Chance::new([0; 32]);
        hosts.map(|host| Agent {
            id: chance.id(),
            profile: AgentProfile::new(AgentKind::LoadBalancer, host.parse().unwrap()),
            description: Default::default(),
            admin_state_up: true,
            created_at: Default::default(),
            heartbeat_at: Default::default(),
        })
    }

    #[test]
    fn the_least_loaded_agent_wins_and_names_break_ties() {
        let agents = agents(["c", "b", "a"]);
        let candidates = agents.iter().zip([1, 1, 2]).map(|(agent, load)| Candidate { agent, ready: true, load });
        assert_eq!(schedule(&NEEDS, candidates), Ok(agents[1].id));
    }

    #[test]
    fn each_agent_that_does_not_fit_is_named_with_its_reason() {
        let mut agents = agents(["a", "b", "c", "d"]);
        agents[1].admin_state_up = false;
        agents[2].profile.drivers.clear();
        agents[3].profile.capacity = Some(1);
        let candidates = agents.iter().map(|agent| Candidate { agent, ready: agent.id != agents[0].id, load: 1 });
        assert_eq!(
            schedule(&NEEDS, candidates).unwrap_err().to_string(),
            "No agent can host it: a is not answering; b is disabled; c lacks the haproxy driver; d is full."
        );
    }
}
