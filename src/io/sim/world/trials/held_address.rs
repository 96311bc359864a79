//! A load balancer is deleted while its host is cut off, and a new one asks for the VIP that this host still has.

use crate::io::sim::rules::Checked;
use crate::io::sim::scenario::Fault;
use crate::io::sim::situations::elapsed;
use crate::io::sim::world::calm::PENDING_LIMIT;
use crate::io::sim::world::{STEP_LIMIT, World};

impl World<'_> {
    /// Needs a settled cluster, and leaves one.
    pub fn check_held_address(&mut self) -> Checked<()> {
        let Some(subject) = self.subjects().pop() else { return Ok(()) };
        let name = &subject.name;
        tracing::info!("{name} is deleted while its hosts are cut off, and its VIP is asked for");
        subject.hosts.iter().try_for_each(|host| self.begin_fault(Fault::Partition, *host, STEP_LIMIT))?;
        let shown = self.audit.shown[name].clone();
        self.call(true, |workload| Some(workload.delete((name, &shown), true)))?;
        let deadline = elapsed() + PENDING_LIMIT;
        self.run_until(|world| !world.audit.shown.contains_key(name) || elapsed() > deadline)?;

        self.call(true, |workload| Some(workload.create_load_balancer_at(subject.vip)))?;
        self.run_until(|world| world.clients.is_idle() && !world.audit_is_stale)?;
        self.end_faults(|_| true)?;
        self.converge()
    }
}
