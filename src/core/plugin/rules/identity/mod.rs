//! Standalone identity: the part of Keystone that load-balancer clients need.

mod credentials;
#[cfg(test)]
mod tests;

use crate::api::{NewProject, NewRole, NewUser, ProjectChanges, UserChanges};
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::{Records, Stored};
use crate::time::Timestamp;

/// For each user, of sign-ins that have not expired. One more ends all of theirs.
const MOST_REVOKED: usize = 1_000;

impl Records {
    pub fn roles_in(&self, user: Id<User>, project: Id<Project>) -> impl Iterator<Item = &Role> {
        self.by_key::<Assignment>(Key::pair(user, project)).filter_map(|assignment| self.get(assignment.role))
    }

    /// Inside OpenStack, only Keystone knows.
    pub fn project_name(&self, project: &ProjectId) -> Option<&Name> {
        self.get::<Project>(Id::parse(project)?).map(|project| &project.name)
    }

    /// What a user may do in a project right now. With no role there, they are nobody.
    pub fn caller(&self, user: Id<User>, project: Id<Project>) -> Option<Caller> {
        self.get(user).filter(|user| user.enabled)?;
        let access = self.roles_in(user, project).map(|role| Access::of_role(&role.name)).max()?;
        Some(Caller::new(self.get(project).filter(|project| project.enabled)?.project_id(), access))
    }
}

impl Transaction<'_> {
    pub fn create_project(&mut self, request: &NewProject) -> Result<Id<Project>, Refusal> {
        let id = self.new_administered_id(&request.id)?;
        let project = Project { id, name: Name::default(), description: Description::default(), enabled: true };
        self.edit_project(project, &request.changes)
    }

    pub fn update_project(&mut self, id: Id<Project>, changes: &ProjectChanges) -> Result<Id<Project>, Refusal> {
        self.edit_project(self.administered(id)?, changes)
    }

    fn edit_project(&mut self, mut project: Project, changes: &ProjectChanges) -> Result<Id<Project>, Refusal> {
        self.apply_unique_name(project.id, &changes.name, &mut project.name)?;
        changes.apply_to(&mut project)?;
        self.save_identity(project)
    }

    /// The password arrives hashed, since hashing is too slow for a step.
    pub fn create_user(&mut self, request: &NewUser, password: Option<PasswordHash>) -> Result<Id<User>, Refusal> {
        let user = User { password, ..User::new(self.new_administered_id(&request.id)?) };
        self.edit_user(user, &request.changes, None)
    }

    pub fn update_user(
        &mut self,
        id: Id<User>,
        changes: &UserChanges,
        password: Option<PasswordHash>,
    ) -> Result<Id<User>, Refusal> {
        self.edit_user(self.administered(id)?, changes, password)
    }

    fn edit_user(
        &mut self,
        mut user: User,
        changes: &UserChanges,
        new_password: Option<PasswordHash>,
    ) -> Result<Id<User>, Refusal> {
        self.apply_unique_name(user.id, &changes.name, &mut user.name)?;
        changes.apply_to(&mut user)?;
        // A disabled user's tokens would otherwise work again once the user is enabled.
        if new_password.is_some() || !user.enabled {
            user.end_all_tokens(self.now);
        }
        user.password = new_password.or(user.password);
        self.save_identity(user)
    }

    /// Ends the token of one sign-in, and all that were made from it. The API has seen that the caller holds one.
    pub fn revoke_sign_in(&mut self, id: Id<User>, expires_at: Timestamp) -> Result<Id<User>, Refusal> {
        let mut user = self.records.require(id)?.clone();
        if user.revoked.len() >= MOST_REVOKED {
            user.prune_revoked(self.now);
        }
        if user.revoked.len() >= MOST_REVOKED {
            user.end_all_tokens(self.now);
            user.revoked.clear();
        }
        user.revoked.insert(expires_at);
        Ok(self.records.insert(user))
    }

    pub fn create_role(&mut self, request: &NewRole) -> Result<Id<Role>, Refusal> {
        let mut role = Role { id: self.new_administered_id(&request.id)?, name: Name::default() };
        self.apply_unique_name(role.id, &request.name, &mut role.name)?;
        request.keystone.check()?;
        self.save_identity(role)
    }

    /// As in Keystone, what a deleted project owned stays, for an administrator to see to.
    pub fn delete_identity<R: Stored>(&mut self, id: Id<R>) -> Result<Id<R>, Refusal> {
        self.caller.needs(Access::Administer)?;
        self.records.require(id)?;
        self.records.remove_all::<Assignment>(Key::under(id));
        self.records.remove_all::<ApplicationCredential>(Key::under(id));
        self.records.remove_all::<Receipt>(Key::Project(id.uuid().into()));
        self.records.remove(id);
        self.check_an_administrator_remains().map(|()| id)
    }

    pub fn set_role(
        &mut self,
        user: Id<User>,
        project: Id<Project>,
        role: Id<Role>,
        granted: bool,
    ) -> Result<Id<Role>, Refusal> {
        self.caller.needs(Access::Administer)?;
        self.records.require(user).and(self.records.require(project)).and(self.records.require(role))?;
        let existing =
            self.records.by_key::<Assignment>(Key::pair(user, project)).find(|assignment| assignment.role == role);
        match (existing.map(|assignment| assignment.id), granted) {
            (None, true) => self.records.put(Assignment { id: self.rng.id(), user, project, role }),
            (Some(id), false) => self.records.remove(id),
            (None, false) => return Err(Refusal::not_found::<Assignment>(role)),
            (Some(_), true) => {}
        }
        self.check_an_administrator_remains().map(|()| role)
    }

    fn save_identity<R: Stored>(&mut self, record: R) -> Result<Id<R>, Refusal> {
        let id = self.records.insert(record);
        self.check_an_administrator_remains()?;
        Ok(id)
    }

    /// Nobody could undo the loss of the last one.
    fn check_an_administrator_remains(&self) -> Result<(), Refusal> {
        let role = self.records.find::<Role>(Key::Name(Access::ROLES[0].0.into()));
        let mut assignments = role.into_iter().flat_map(|role| self.records.under::<Assignment, _>(role.id));
        let remains = assignments.any(|assignment| self.records.caller(assignment.user, assignment.project).is_some());
        if remains { Ok(()) } else { Err(Refusal::LastAdministrator) }
    }
}
