//! Every host restarts with a reason not to take a new load balancer, which must then wait and say why.

use std::time::Duration;

use super::checks::{Checked, Rule};
use super::situations::{Situation, reach};
use super::world::{Node, TICK, World};
use lbaasd_core::model::{AgentProfile, Capability, SwitchKind};

/// For every agent to have called again.
const RESTART_TIME: Duration = Duration::from_secs(3);
const PLACING_TIME: Duration = Duration::from_secs(3);

/// What an agent says of its host when it starts.
#[derive(Clone, Copy, Debug)]
pub enum Shortage {
    Capacity(usize),
    NoDriver,
    NoNftables,
    NoRoomOnBridges,
    OtherSwitch,
}

impl Shortage {
    pub fn apply_to(self, profile: &mut AgentProfile) {
        match self {
            Self::Capacity(capacity) => profile.capacity = Some(capacity),
            Self::NoDriver => profile.drivers.clear(),
            Self::NoNftables => _ = profile.capabilities.remove(Capability::Nftables.as_str()),
            Self::NoRoomOnBridges => profile.ports_per_network = Some(0),
            Self::OtherSwitch => profile.switch = SwitchKind::OpenStack,
        }
    }
}

impl World<'_> {
    /// Needs a settled cluster, and leaves one.
    pub(super) fn check_objections(&mut self, pick: u64) -> Checked<()> {
        let (shortage, objection): (fn(usize) -> Shortage, _) = match pick % 6 {
            0 => (|_| Shortage::NoDriver, "lacks the haproxy driver"),
            1 => (|_| Shortage::NoNftables, "lacks nftables"),
            2 => (|_| Shortage::NoRoomOnBridges, "has no room"),
            3 => (|_| Shortage::OtherSwitch, "has a 'switch' setting"),
            _ => (Shortage::Capacity, "is full"),
        };
        self.restart_agents(|load| Some(shortage(load)))?;
        let mut name = String::new();
        self.call(true, |workload| {
            let call = workload.create_udp_load_balancer();
            name = call.body["loadbalancer"]["name"].as_str()?.into();
            Some(call)
        })?;
        self.run_for(PLACING_TIME)?;
        self.expect_within(TICK, Rule::HostsTakeWhatFits, |world| {
            let Some(shown) = world.audit.shown.get(&name) else { return Ok(Some(format!("{name} was refused"))) };
            let (hosts, reason) = (shown.balancer().map(|(id, _)| world.hosts_of(id)), shown.text("status_reason"));
            let is_explained = world.hosts.iter().all(|node| reason.contains(&format!("{} {objection}", node.name)));
            let waits = hosts.as_ref().is_some_and(|hosts| hosts.is_empty()) && is_explained;
            Ok((!waits).then(|| format!("every host {objection}, and {name} is on {hosts:?}: '{reason}'")))
        })?;
        reach(Situation::EveryHostObjected);

        // Room for one more is enough.
        self.restart_agents(|load| Some(Shortage::Capacity(load + 1)))?;
        self.converge()?;
        self.restart_agents(|_| None)?;
        self.converge()
    }

    /// `shortage` is given the number of load balancers that each host has.
    fn restart_agents(&mut self, shortage: impl Fn(usize) -> Option<Shortage>) -> Checked<()> {
        for index in 0..self.hosts.len() {
            let load = self.hosts[index].host.lock().orders.len();
            self.hosts[index].host.lock().shortage = shortage(load);
            self.crash(Node::Host(index), TICK)?;
        }
        self.run_for(RESTART_TIME)
    }
}
