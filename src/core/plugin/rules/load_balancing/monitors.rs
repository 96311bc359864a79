use crate::api::{CreateMonitor, MonitorChanges, NewMonitor};
use crate::model::*;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    pub fn create_monitor(&mut self, request: &CreateMonitor) -> Result<MonitorId, Refusal> {
        self.add_monitor(request.pool_id.required()?, &request.monitor)
    }

    pub(super) fn add_monitor(&mut self, pool: PoolId, request: &NewMonitor) -> Result<MonitorId, Refusal> {
        let Pool { life: Lifecycle { load_balancer: parent, .. }, protocol, .. } = self.writable_child(pool)?;
        let (common, life) = self.new_child(parent, &request.ownership)?;
        let id = self.new_id(&request.id)?;
        let mut monitor = Monitor { id, common, family: ApiFamily::V2, check: request.check()? };
        request.changes.apply_to(&mut monitor)?;
        if !monitor.check.kind.fits(protocol) {
            return Err(request.kind.invalid(format!("cannot be {} on a {protocol} pool", monitor.check.kind)));
        }
        if self.records.alive_under::<PoolMonitor, _>(pool).next().is_some() {
            return Err(Refusal::DuplicateMonitor(pool));
        }
        self.check_quota::<Monitor>(Limited::Monitor, &monitor.common)?;
        self.records.put(monitor);
        self.records.put(PoolMonitor { id: self.rng.id(), life, monitor: id, pool });
        Ok(id)
    }

    pub fn update_monitor(&mut self, id: MonitorId, changes: &MonitorChanges) -> Result<MonitorId, Refusal> {
        let mut monitor = self.writable(id)?;
        self.check_family(id, monitor.family)?;
        for association in self.associations_of(id) {
            match self.check_alive(id, &association.life) {
                Ok(()) => _ = self.save(association),
                // A v1 monitor outlives its pools.
                Err(_) if monitor.family == ApiFamily::V1 => {}
                Err(refusal) => return Err(refusal),
            }
        }
        monitor.common.updated_at = Some(self.now);
        changes.apply_to(&mut monitor)?;
        self.records.put(monitor);
        Ok(id)
    }

    /// The monitor itself goes with its last association.
    pub fn delete_monitor(&mut self, id: MonitorId) -> Result<MonitorId, Refusal> {
        self.check_family(id, self.writable(id)?.family)?;
        for association in self.associations_of(id) {
            self.check_deletable(id, &association.life)?;
            self.mark_deleted(association);
        }
        Ok(id)
    }

    fn associations_of(&self, id: MonitorId) -> Vec<PoolMonitor> {
        self.records.under(id).cloned().collect()
    }
}
