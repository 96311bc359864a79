//! A machine that is attached to the VIPs' network reaches every load balancer, also after one has moved.

use std::time::Duration;

use lbaasd_core::model::{Id, PortId};
use lbaasd_core::plugin::BootstrapSettings;
use lbaasd_core::protocol::{LinkName, Owner};
use serde_json::{Value, json};

use super::DARK_LIMIT;
use crate::io::sim::api::ReadApi;
use crate::io::sim::fakes::Station;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::site::{VIP_RANGE, vip_bridge};
use crate::io::sim::situations::{Situation, elapsed, reach_if};
use crate::io::sim::workload::{Intent, networking};
use crate::io::sim::world::World;

const LIMIT: Duration = Duration::from_secs(10);
/// For as long as `lbaasd port attach` waits for that.
const SAVED_WITHIN: Duration = Duration::from_secs(5);

impl World<'_> {
    /// Needs a settled cluster, and leaves one.
    pub fn check_attached_port(&mut self, pick: usize) -> Checked<()> {
        // A link that the last trial broke may not have timed out yet.
        self.run_for(LIMIT)?;
        let host = pick % self.hosts.len();
        let network = BootstrapSettings::network_id(VIP_RANGE);
        let port = json!({ "name": "machine", "network_id": network, "binding:host_id": self.hosts[host].name });
        self.call(true, |_| Some(networking::call("POST", "ports", json!({ "port": port }))))?;
        self.run_until(|world| world.clients.is_idle())?;
        let shown = self.attached_port();
        let Some(id) = shown["id"].as_str().and_then(Id::parse) else {
            return Err(Rule::MachinesReachTheirVips.broken("the machine's port was refused"));
        };
        self.expect_within(SAVED_WITHIN, Rule::MachinesReachTheirVips, |world| {
            Ok((!world.hosts[host].host.lock().attach(id)).then(|| "its host has not saved the machine's port".into()))
        })?;
        self.expect_within(LIMIT, Rule::MachinesReachTheirVips, |world| Ok(world.unreached_from(host, id)))?;
        self.fail_over_in_sight_of(host, id)?;

        self.call(true, |_| Some(networking::call("DELETE", &format!("ports/{id}"), Value::Null)))?;
        self.expect_within(LIMIT, Rule::NothingLeaks, |world| {
            let has_link = world.hosts[host].host.lock().kernel.host_links.contains_key(&LinkName::of_port(id));
            Ok(has_link.then(|| "the link of a port that was deleted is still there".into()))
        })?;
        self.converge()
    }

    fn fail_over_in_sight_of(&mut self, host: usize, port: PortId) -> Checked<()> {
        let before = self.subjects();
        if before.is_empty() {
            return Ok(());
        }
        self.call(true, |workload| Some(workload.call(Intent::FailOver)))?;
        let end = elapsed() + LIMIT;
        while elapsed() < end {
            self.expect_within(DARK_LIMIT, Rule::MachinesReachTheirVips, |world| Ok(world.unreached_from(host, port)))?;
            self.run_for(DARK_LIMIT / 8)?;
        }
        reach_if(before.iter().any(|it| self.hosts_of(it.id) != it.hosts), Situation::MachineFollowedAMove);
        Ok(())
    }

    fn attached_port(&self) -> Value {
        self.client().and_then(|client| client.network_list("ports?name=machine").pop()).unwrap_or_default()
    }

    fn unreached_from(&self, host: usize, port: PortId) -> Option<String> {
        let shown = self.attached_port();
        if shown["status"] != "ACTIVE" {
            return Some(format!("the machine's port is {shown}"));
        }
        let subjects = self.subjects();
        let view = self.fabric.view();
        let bridge = vip_bridge();
        let Some(end) = view.0[host].kernel.wired_to(&bridge).find(|end| end.owner == Owner::Guest(port)) else {
            return Some("the machine's port is ACTIVE, and not wired".into());
        };
        let machine = Station { host: Some(host), bridge: &bridge, mac: end.mac };
        subjects.iter().find_map(|subject| {
            let reached = view.holders(machine, subject.vip);
            let is_right = reached.iter().map(|(_, owner)| *owner).eq([subject.id.into()]);
            (!is_right).then(|| format!("the machine's packets for {} go to {reached:?}", subject.name))
        })
    }
}
