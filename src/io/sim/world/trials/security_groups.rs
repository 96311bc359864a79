//! A load balancer is put into a security group. That takes four calls, which few scenarios make by chance.

use std::time::Duration;

use lbaasd_core::model::Id;
use lbaasd_core::protocol::LinkName;

use crate::io::sim::model::Kind;
use crate::io::sim::rules::Checked;
use crate::io::sim::workload::Workload;
use crate::io::sim::world::World;

/// Long enough for the rest of the change to be applied.
const FILTER_DELAY: Duration = Duration::from_secs(1);

impl World<'_> {
    /// Needs a settled cluster, and leaves one.
    pub fn check_security_groups(&mut self, knob: usize) -> Checked<()> {
        let Some((_, listener)) = self.audit.of_kind(Kind::Listener).next() else { return Ok(()) };
        let name = listener.root.clone();
        let link = Id::parse(self.audit.shown[&name].text("vip_port_id")).map(LinkName::of_port);
        tracing::info!("{name} is put into a security group, and its filter is slow to load");
        for node in &self.hosts {
            node.host.lock().stuck_link.clone_from(&link);
        }
        for step in 0..4 {
            self.call(true, |workload| Workload { knob: knob + step, ..workload }.step_towards_a_filter(&name))?;
            self.run_until(|world| world.clients.is_idle())?;
        }
        self.run_for(FILTER_DELAY)?;
        for node in &self.hosts {
            node.host.lock().stuck_link = None;
        }
        self.check_requests()?;
        self.converge()
    }
}
