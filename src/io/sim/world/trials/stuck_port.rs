//! A switch task that hangs for one load balancer's port, beside another port that needs the L2 agent too.

use std::time::Duration;

use lbaasd_core::model::LoadBalancerId;
use lbaasd_core::protocol::LinkName;

use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::situations::{Situation, elapsed, reach};
use crate::io::sim::world::{TICK, World};

/// Far less than the time after which the task that hangs is given up.
const REWIRE_LIMIT: Duration = Duration::from_secs(3);

impl World<'_> {
    /// Needs a settled cluster, and leaves one.
    pub fn check_stuck_port(&mut self) -> Checked<()> {
        let pair = (0..self.hosts.len()).find_map(|index| Some((index, self.two_ports_on(index)?)));
        let Some((index, [stuck, other])) = pair else { return Ok(()) };
        let host = self.hosts[index].host.clone();
        tracing::info!("tasks for {} hang, and {} is lowered too", stuck.1, other.1);
        host.lock().stuck_link = Some(stuck.1.clone());
        for (id, link) in [&stuck, &other] {
            self.watch.host_was_damaged(*id);
            host.lock().lower_link_by_hand(link);
            self.run_for(Duration::from_millis(300))?;
        }
        let started = elapsed();
        while !host.lock().kernel.host_links.get(&other.1).is_some_and(|link| link.up) {
            Rule::OneTenantDelaysNoOther
                .holds(elapsed() - started < REWIRE_LIMIT, || format!("{} waits for {}", other.1, stuck.1))?;
            self.run_for(TICK)?;
        }
        reach(Situation::PortOvertookAStuckOne);
        host.lock().stuck_link = None;
        self.run_until(|_| host.lock().kernel.host_links.get(&stuck.1).is_none_or(|link| link.up))?;
        self.converge()
    }

    /// Ports that are up, of two load balancers that are no pairs.
    fn two_ports_on(&self, index: usize) -> Option<[(LoadBalancerId, LinkName); 2]> {
        let host = self.hosts[index].host.lock();
        let mut ports = host.orders.values().filter_map(|order| {
            let link = order.spec.as_ref().filter(|spec| spec.proxy.pair.is_none())?.ports.first()?.link();
            host.kernel.host_links.get(&link)?.up.then_some((order.id, link))
        });
        Some([ports.next()?, ports.next()?])
    }
}
