//! Quotas and orphans, which are for administrators.

use crate::model::*;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    pub fn update_quota(&mut self, project_id: ProjectId, mut fields: Fields) -> Result<Id<Quota>, Refusal> {
        let mut quota = self.take_quota(project_id)?;
        for limited in Limited::ALL {
            let name = limited.to_string();
            for name in limited.alias().into_iter().chain([name.as_str()]) {
                let mut limit = quota.limits.remove(&limited);
                fields.edit(name, &mut limit)?;
                quota.limits.extend(limit.map(|limit| (limited, limit)));
            }
        }
        fields.finish()?;
        let id = quota.id;
        self.records.put(quota);
        Ok(id)
    }

    pub fn reset_quota(&mut self, project_id: ProjectId) -> Result<Id<Quota>, Refusal> {
        Ok(self.take_quota(project_id)?.id)
    }

    fn take_quota(&mut self, project_id: ProjectId) -> Result<Quota, Refusal> {
        self.caller.needs(Access::Administer)?;
        let stored = self.records.find::<Quota>(Key::Project(project_id.clone())).cloned();
        let quota = stored.unwrap_or_else(|| Quota { id: self.chance.id(), project_id, limits: Quotas::new() });
        self.records.remove(quota.id);
        Ok(quota)
    }

    pub fn purge_orphan(&mut self, id: Id<Leftover>) -> Result<Id<Leftover>, Refusal> {
        self.caller.needs(Access::Administer)?;
        if !self.records.require(id)?.is_orphan() {
            return Err(Refusal::not_found::<Leftover>(id));
        }
        self.records.update(id, Leftover::condemn);
        Ok(id)
    }
}
