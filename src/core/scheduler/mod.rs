//! Which agent hosts a load balancer, and why the others cannot.

#[cfg(test)]
mod tests;

use std::fmt;

use super::model::*;
use crate::time::Uptime;

/// What a load balancer asks of its host.
pub struct Needs<'a> {
    pub driver: Driver,
    pub protocol: ProtocolVersion,
    pub capabilities: Vec<Capability>,
    pub zone: Option<Name>,
    /// The hosts of its other copies.
    pub twins: Vec<&'a AgentProfile>,
    /// The hosts of its other copies, and of its networks' gateways and machines, each with the MTU that it needs to them.
    pub neighbours: Vec<(&'a AgentProfile, Mtu)>,
    pub physical: Vec<&'a Physical>,
    pub in_cloud: bool,
}

pub struct Candidate<'a> {
    pub agent: &'a Agent,
    /// It is alive, and has said what it holds.
    pub ready: bool,
    /// Why its host cannot be reached on a network that the load balancer needs.
    pub cut_off: Option<String>,
    /// Why its host cannot announce the VIPs, if they have to be.
    pub without_route: Option<String>,
    /// It has a copy of this load balancer, or has yet to let go of one.
    pub has_copy: bool,
    /// When a move there came to nothing. Such hosts are the last resort, and are tried in turn.
    pub failed_at: Option<Uptime>,
    pub load: usize,
    /// The most ports that its host would then have on any one network.
    pub ports: usize,
}

choice!(
    /// How to choose among the agents that fit.
    #[derive(Default)]
    Strategy { #[default] LeastLoaded = "least_loaded", Random = "random" }
);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error("is not answering")]
    Silent,
    #[error("is disabled")]
    Disabled,
    #[error("has a copy of it")]
    HasCopy,
    #[error("{0}")]
    CutOff(String),
    #[error("has an agent that is too old for what it uses")]
    TooOld,
    #[error("lacks the {0} driver")]
    LacksDriver(Driver),
    #[error("lacks {0}")]
    Lacks(Capability),
    #[error("has no bridge mapping for the physical network {0}")]
    Unmapped(PhysicalName),
    #[error("is in another availability zone")]
    OtherZone,
    #[error("has a 'switch' setting that does not fit the controller's 'openstack' section")]
    OtherSwitch,
    #[error("is full")]
    Full,
    #[error("has no room for another port of the network")]
    BridgeFull,
    #[error("has no tunnel to {0}, which is on the same network")]
    NoTunnel(HostName),
    #[error("has a tunnel to {to} that carries {carries} bytes, and the network's MTU is {needed}")]
    NarrowTunnel { to: HostName, carries: u32, needed: Mtu },
}

#[derive(Debug, PartialEq, Eq)]
pub struct NoAgent(Vec<(HostName, Objection)>);

/// The best agent that fits: in a zone that has the fewest other copies, and then by the strategy. Host
/// names break ties, and `draw` is the random number that the strategy may use.
pub fn schedule<'a>(
    needs: &Needs,
    candidates: impl Iterator<Item = Candidate<'a>>,
    (strategy, draw): (Strategy, u64),
) -> Result<AgentId, NoAgent> {
    let mut objections = Vec::new();
    let mut fitting = Vec::new();
    for candidate in candidates {
        match objection(needs, &candidate) {
            Some(objection) => objections.push((candidate.agent.profile.host.clone(), objection)),
            None => fitting.push(candidate),
        }
    }
    objections.sort_by(|a, b| a.0.cmp(&b.0));
    let drawback = |candidate: &Candidate| {
        let zone = &candidate.agent.profile.availability_zone;
        (candidate.failed_at, needs.twins.iter().filter(|twin| twin.availability_zone == *zone).count())
    };
    let least = fitting.iter().map(drawback).min().ok_or(NoAgent(objections))?;
    fitting.retain(|candidate| drawback(candidate) == least);
    let index = if strategy == Strategy::Random { draw as usize % fitting.len() } else { 0 };
    Ok(fitting
        .select_nth_unstable_by_key(index, |candidate| (candidate.load, &candidate.agent.profile.host))
        .1
        .agent
        .id)
}

fn objection(needs: &Needs, candidate: &Candidate) -> Option<Objection> {
    let profile = &candidate.agent.profile;
    let lacking = needs.capabilities.iter().find(|capability| !profile.has(**capability));
    let objections = [
        (!candidate.ready).then_some(Objection::Silent),
        (!candidate.agent.admin_state_up).then_some(Objection::Disabled),
        (candidate.has_copy && (!planted!(PairOnOneHost) || needs.twins.is_empty())).then_some(Objection::HasCopy),
        candidate.cut_off.clone().map(Objection::CutOff),
        (profile.protocol < needs.protocol).then_some(Objection::TooOld),
        (!profile.drivers.contains(&needs.driver)).then_some(Objection::LacksDriver(needs.driver)),
        (needs.in_cloud != (profile.switch == SwitchKind::OpenStack)).then_some(Objection::OtherSwitch),
        lacking.copied().map(Objection::Lacks),
        needs.physical.iter().find(|physical| !profile.reaches(physical) && !planted!(UnmappedHostFits)).map(
            |physical| {
                let is_mapped = profile.bridge_mappings.contains_key(&physical.name);
                if is_mapped { Objection::Lacks(Capability::Vlan) } else { Objection::Unmapped(physical.name.clone()) }
            },
        ),
        candidate.without_route.clone().map(Objection::CutOff),
        (needs.zone.is_some() && needs.zone != profile.availability_zone).then_some(Objection::OtherZone),
        profile
            .capacity
            .is_some_and(|most| candidate.load >= most && !planted!(CapacityIsIgnored))
            .then_some(Objection::Full),
        profile.ports_per_network.is_some_and(|most| candidate.ports > most).then_some(Objection::BridgeFull),
    ];
    let mut neighbours = needs.neighbours.iter().filter(|(other, _)| other.host != profile.host);
    objections
        .into_iter()
        .flatten()
        .next()
        .or_else(|| neighbours.find_map(|(other, mtu)| out_of_reach(profile, other, *mtu)))
}

fn out_of_reach(own: &AgentProfile, other: &AgentProfile, needed: Mtu) -> Option<Objection> {
    let ends = own
        .tunnel
        .zip(other.tunnel)
        .filter(|(a, b)| a.address.is_ipv4() == b.address.is_ipv4() && a.address != b.address);
    match ends.map(|(a, b)| a.mtu.min(b.mtu)) {
        None => Some(Objection::NoTunnel(other.host.clone())),
        Some(carries) if carries < u16::from(needed).into() && !planted!(NarrowTunnelFits) => {
            Some(Objection::NarrowTunnel { to: other.host.clone(), carries, needed })
        }
        Some(_) => None,
    }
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
