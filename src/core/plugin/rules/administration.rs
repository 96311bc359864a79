//! Quotas and orphans, which are for administrators.

use crate::api::QuotaChanges;
use crate::model::*;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    pub fn update_quota(&mut self, project_id: ProjectId, changes: &QuotaChanges) -> Result<Id<Quota>, Refusal> {
        let mut quota = self.take_quota(project_id)?;
        changes.apply_to(&mut quota.limits)?;
        Ok(self.records.insert(quota))
    }

    pub fn reset_quota(&mut self, project_id: ProjectId) -> Result<Id<Quota>, Refusal> {
        Ok(self.take_quota(project_id)?.id)
    }

    fn take_quota(&mut self, project_id: ProjectId) -> Result<Quota, Refusal> {
        self.caller.needs(if self.caller.is_quota_admin { Access::Nothing } else { Access::Administer })?;
        let stored = self.records.find::<Quota>(Key::Project(project_id.clone())).cloned();
        let quota = stored.unwrap_or_else(|| Quota { id: self.rng.id(), project_id, limits: Quotas::new() });
        self.records.remove(quota.id);
        Ok(quota)
    }

    pub fn purge_orphan(&mut self, id: Id<Leftover>) -> Result<Id<Leftover>, Refusal> {
        self.caller.needs(Access::Administer)?;
        if !self.records.require(id)?.is_orphan() {
            return Err(Refusal::not_found::<Leftover>(id));
        }
        self.records.update(id, Leftover::make_tombstone);
        Ok(id)
    }
}
