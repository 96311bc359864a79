//! Every host restarts with a reason not to take a new load balancer, which must then wait and say why.

use std::time::Duration;

use crate::io::sim::cluster::nodes::AgentNode;
use crate::io::sim::fakes::Shortage;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::situations::{Situation, reach};
use crate::io::sim::world::{Node, TICK, World};

/// For every agent to have called again.
const RESTART_TIME: Duration = Duration::from_secs(3);
const PLACING_TIME: Duration = Duration::from_secs(3);

impl World<'_> {
    /// Needs a settled cluster, and leaves one.
    pub fn check_objections(&mut self, pick: u64) -> Checked<()> {
        let is_on_lan = self.is_on_lan;
        self.restart_agents(|host, load| {
            Some(match pick % 6 {
                0 => Shortage::NoDriver,
                1 => Shortage::NoNftables,
                2 => Shortage::NoRoomOnBridges,
                3 => Shortage::OtherSwitch,
                _ if is_on_lan => Shortage::NoBridgeMapping,
                // The gateway's host needs no tunnel to itself.
                5 if host > 0 => [Shortage::NoTunnel, Shortage::NarrowTunnel][host % 2],
                _ => Shortage::Capacity(load),
            })
        })?;
        let objection = |node: &AgentNode| Some(format!("{} {}", node.name, node.host.lock().shortage?.objection()));
        let objections: Vec<String> = self.hosts.iter().filter_map(objection).collect();
        let mut name = String::new();
        self.call(true, |workload| {
            let call = workload.create_udp_load_balancer();
            name = call.body["loadbalancer"]["name"].as_str()?.into();
            Some(call)
        })?;
        self.run_for(PLACING_TIME)?;
        self.expect_within(TICK, Rule::HostsTakeWhatFits, |world| {
            let Some(shown) = world.audit.shown.get(&name) else { return Ok(Some(format!("{name} was refused"))) };
            let hosts = shown.balancer().map(|(id, _)| world.hosts_of(id));
            let reason = shown.text("status_reason");
            let is_explained = objections.iter().all(|objection| reason.contains(objection));
            let waits = hosts.as_ref().is_some_and(|hosts| hosts.is_empty()) && is_explained;
            Ok((!waits).then(|| format!("{objections:?}, and {name} is on {hosts:?}: '{reason}'")))
        })?;
        reach(Situation::EveryHostObjected);

        // Room for one more is enough.
        self.restart_agents(|_, load| Some(Shortage::Capacity(load + 1)))?;
        self.converge()?;
        self.restart_agents(|_, _| None)?;
        self.converge()
    }

    /// `shortage` is given each host's index, and the number of load balancers that it has.
    fn restart_agents(&mut self, shortage: impl Fn(usize, usize) -> Option<Shortage>) -> Checked<()> {
        for index in 0..self.hosts.len() {
            let load = self.hosts[index].host.lock().orders.len();
            self.hosts[index].host.lock().shortage = shortage(index, load);
            self.crash(Node::Host(index), TICK)?;
        }
        self.run_for(RESTART_TIME)
    }
}
