//! What a load balancer has in an OpenStack cloud's Neutron.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::*;

/// It comes before its load balancer and outlives it, so nothing is in Neutron that no record leads to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub load_balancer: LoadBalancerId,
    pub project_id: ProjectId,
    /// Requests that are having ports made. Each port bears its request's number.
    pub intents: BTreeSet<u64>,
    pub last_intent: u64,
    /// The load balancer does not exist yet.
    pub reserves_quota: bool,
    /// The groups to give back to a port that the caller brought.
    pub brought: BTreeMap<PortId, Vec<SecurityGroupId>>,
    pub wanted: NeutronState,
    /// Goes up whenever Neutron has to be brought into line.
    pub version: u64,
    /// The version at which `wanted` last changed. Hosts wait for that one.
    pub needed: u64,
    pub confirmed: u64,
    /// A call got no answer, and may yet take effect.
    pub in_doubt: bool,
    /// The wanted ports that Neutron does not show as working.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub problems: BTreeMap<PortId, PortProblem>,
    /// Why its lost ports could not be made again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replacement_error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PortProblem {
    /// It has just been given to its host.
    NotWiredYet,
    /// It was wired, or has had its time.
    Down,
    BindingFailed,
    Deleted,
    /// Its `device_id` names another device.
    Taken,
    AddressRemoved,
}

impl PortProblem {
    /// Only a new port mends these.
    pub fn is_loss(self) -> bool {
        matches!(self, Self::Deleted | Self::Taken | Self::AddressRemoved)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NeutronState {
    /// One without settings is only kept, for a host that may still use its address.
    pub ports: BTreeMap<PortId, Option<PortSettings>>,
    /// What the load balancer's own security group lets in. It has one for as long as it has ports.
    pub admits: BTreeSet<NeutronRule>,
}

impl NeutronState {
    pub fn settings_of(&self, port: PortId) -> Option<&PortSettings> {
        self.ports.get(&port)?.as_ref()
    }

    fn host_of(&self, port: PortId) -> Option<&HostName> {
        self.settings_of(port)?.host.as_ref()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortSettings {
    pub host: Option<HostName>,
    /// Beside the load balancer's own.
    pub groups: Vec<SecurityGroupId>,
    pub address_pairs: BTreeSet<IpAddr>,
}

/// An ingress rule, under Neutron's names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NeutronRule {
    pub ethertype: Ethertype,
    pub protocol: Option<IpProtocol>,
    pub port_range_min: Option<RuleNumber>,
    pub port_range_max: Option<RuleNumber>,
    pub remote_ip_prefix: Option<ipnet::IpNet>,
}

impl NeutronRule {
    /// Neutron takes a range of all addresses for a duplicate of none.
    pub fn new(packets: PacketMatch, from: Option<ipnet::IpNet>) -> Self {
        let PacketMatch { ethertype, protocol, min, max } = packets;
        Self {
            ethertype,
            protocol,
            port_range_min: min,
            port_range_max: max,
            remote_ip_prefix: from.filter(|from| from.prefix_len() > 0),
        }
    }
}

impl Claim {
    pub fn new(load_balancer: LoadBalancerId, project_id: ProjectId) -> Self {
        let (intents, brought, wanted, problems) = Default::default();
        Self {
            load_balancer,
            project_id,
            intents,
            last_intent: 0,
            reserves_quota: false,
            brought,
            wanted,
            version: 0,
            needed: 0,
            confirmed: 0,
            in_doubt: false,
            problems,
            replacement_error: None,
        }
    }

    pub fn id_for(load_balancer: LoadBalancerId) -> Id<Self> {
        Id::new(load_balancer.uuid())
    }

    pub fn is_due(&self) -> bool {
        self.confirmed < self.version
    }

    /// Neutron has been told all that hosts wait for.
    pub fn is_confirmed(&self) -> bool {
        self.confirmed >= self.needed
    }

    pub fn awaits_wiring(&self) -> bool {
        self.problems.values().any(|problem| *problem == PortProblem::NotWiredYet)
    }

    /// A port that the caller brought is not lbaasd's to make.
    pub fn ports_to_replace(&self) -> impl Iterator<Item = PortId> {
        let lost = self.problems.iter().filter(|(port, problem)| problem.is_loss() && !self.brought.contains_key(port));
        lost.map(|(port, _)| *port)
    }

    pub fn has_ports_to_replace(&self) -> bool {
        self.ports_to_replace().next().is_some()
    }

    /// A port that gets a new host has to be wired there, whatever it was before.
    pub fn want(&mut self, wanted: NeutronState) {
        self.problems.retain(|port, problem| {
            problem.is_loss() && wanted.settings_of(*port).is_some()
                || wanted.host_of(*port).is_some_and(|host| self.wanted.host_of(*port) == Some(host))
        });
        for port in wanted.ports.keys().copied() {
            if wanted.host_of(port).is_some_and(|host| self.wanted.host_of(port) != Some(host)) {
                self.problems.entry(port).or_insert(PortProblem::NotWiredYet);
            }
        }
        if !self.has_ports_to_replace() {
            self.replacement_error = None;
        }
        self.wanted = wanted;
        self.version += 1;
        self.needed = self.version;
    }

    /// Whether a port that was made for this intent is to be deleted. One from an intent that the
    /// store has forgotten is not.
    pub fn disowns(&self, port: PortId, intent: u64) -> bool {
        let is_open = self.intents.contains(&intent) && !planted!(ForgetAnOpenIntent);
        intent <= self.last_intent && !is_open && !self.wanted.ports.contains_key(&port)
    }

    /// Ends the intents that `which` picks. Whatever was made for them, and not put to use, then goes.
    pub fn close(&mut self, which: impl Fn(u64) -> bool) {
        self.intents.retain(|intent| !which(*intent));
        self.reserves_quota &= !self.intents.is_empty();
        self.version += 1;
    }
}

impl Record for Claim {
    const KIND: Kind = Kind("claim");

    fn id(&self) -> Id<Self> {
        Self::id_for(self.load_balancer)
    }

    fn keys(&self) -> Vec<Key> {
        let quota = self.reserves_quota.then(|| Key::Project(self.project_id.clone()));
        let is_broken = self.problems.values().any(|problem| *problem != PortProblem::NotWiredYet);
        let keys = [
            quota,
            self.is_due().then_some(Key::Due),
            self.awaits_wiring().then_some(Key::NotWiredYet),
            is_broken.then_some(Key::BrokenPort),
        ];
        keys.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_disowned_only_once_its_request_has_ended() {
        let nil = uuid::Uuid::nil();
        let mut claim = Claim { last_intent: 2, intents: [2].into(), ..Claim::new(Id::new(nil), nil.into()) };
        assert_eq!([1, 2, 3].map(|intent| claim.disowns(Id::new(nil), intent)), [true, false, false]);
        claim.close(|intent| intent == 2);
        assert!(claim.disowns(Id::new(nil), 2));
    }
}
