//! After a restore, a new change gets the generation of one that the store has forgotten, and that the hosts still hold.

use serde_json::json;

use crate::io::sim::model::{Kind, Name, transport};
use crate::io::sim::rules::Checked;
use crate::io::sim::scenario::Fault;
use crate::io::sim::world::{STEP_LIMIT, TICK, World};

impl World<'_> {
    /// Needs a settled cluster, and leaves one.
    pub fn check_reused_generation(&mut self) -> Checked<()> {
        let Some(name) = self.a_proxied_listener() else { return Ok(()) };
        tracing::info!("{name} is changed, and changed differently after a restore");
        self.begin_fault(Fault::TakeBackup, 0, TICK)?;
        self.set_connection_limit(&name, 1111)?;
        self.converge()?;

        (0..self.hosts.len()).try_for_each(|index| self.begin_fault(Fault::Partition, index, STEP_LIMIT))?;
        self.begin_fault(Fault::RestoreBackup, self.backups.len() - 1, TICK)?;
        self.run_until(|world| world.client().is_some() && !world.audit_is_stale)?;
        self.set_connection_limit(&name, 2222)?;
        self.end_faults(|_| true)?;
        self.converge()
    }

    pub(super) fn a_proxied_listener(&self) -> Option<Name> {
        let proxied = self.audit.of_kind(Kind::Listener).find(|(_, it)| transport(it.text("protocol")) == "tcp");
        proxied.map(|(name, _)| name.clone())
    }

    pub(super) fn set_connection_limit(&mut self, listener: &Name, limit: u32) -> Checked<()> {
        let shown = self.audit.shown[listener].clone();
        self.call(true, |workload| Some(workload.update((listener, &shown), json!({ "connection_limit": limit }))))?;
        self.run_until(|world| world.clients.is_idle())
    }
}
