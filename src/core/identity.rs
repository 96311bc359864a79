//! Standalone identity: the part of Keystone that load-balancer clients need.

use super::model::*;
use super::state::Records;

impl Records {
    pub fn roles_in(&self, user: Id<User>, project: Id<Project>) -> impl Iterator<Item = &Role> {
        self.by_key::<Assignment>(Key::pair(user, project)).filter_map(|assignment| self.get(assignment.role))
    }

    /// What a user may do in a project right now. With no role there, they are nobody.
    pub fn caller(&self, user: Id<User>, project: Id<Project>) -> Option<Caller> {
        self.get(user).filter(|user| user.enabled)?;
        let access = self.roles_in(user, project).map(|role| Access::of_role(&role.name)).max()?;
        Some(Caller { project: self.get(project).filter(|project| project.enabled)?.project_id(), access })
    }
}
