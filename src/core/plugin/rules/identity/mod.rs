//! Standalone identity: the part of Keystone that load-balancer clients need.

#[cfg(test)]
mod tests;

use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::{Records, Stored};
use crate::time::Timestamp;

/// For each user, of sign-ins that have not expired. One more ends all of theirs.
const MOST_REVOKED: usize = 1_000;
const ONE_DOMAIN: &str = "there is one domain, and projects are not nested";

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

impl Transaction<'_> {
    /// Creates a project, or changes the one with this id.
    pub fn save_project(&mut self, id: Option<Id<Project>>, mut fields: Fields) -> Result<Id<Project>, Refusal> {
        let new = |id| Project { id, name: Name::default(), description: Description::default(), enabled: true };
        let mut project = self.administered(id, &mut fields, new)?;
        self.edit_unique_name(project.id, &mut project.name, &mut fields)?;
        fields.edit("description", &mut project.description)?;
        fields.edit_or("enabled", &mut project.enabled, true)?;
        check_domain(&mut fields, "parent_id")?;
        fields.unsupported("is_domain", ONE_DOMAIN)?;
        fields.unsupported("tags", "projects have no tags")?;
        self.finish_identity(project, fields)
    }

    /// The password arrives hashed, since hashing is too slow for a step.
    pub fn save_user(
        &mut self,
        id: Option<Id<User>>,
        mut fields: Fields,
        password: Option<PasswordHash>,
    ) -> Result<Id<User>, Refusal> {
        let mut user = self.administered(id, &mut fields, User::new)?;
        let replaces_password = id.is_some() && password.is_some();
        if password.is_some() {
            user.password = password;
        }
        self.edit_unique_name(user.id, &mut user.name, &mut fields)?;
        fields.edit("description", &mut user.description)?;
        fields.edit("email", &mut user.email)?;
        fields.edit_or("enabled", &mut user.enabled, true)?;
        // A disabled user's tokens would otherwise work again once the user is enabled.
        if replaces_password || !user.enabled {
            user.end_all_tokens(self.now);
        }
        fields.edit("default_project_id", &mut user.default_project)?;
        self.finish_identity(user, fields)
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

    pub fn create_role(&mut self, mut fields: Fields) -> Result<Id<Role>, Refusal> {
        let mut role = self.administered(None, &mut fields, |id| Role { id, name: Name::default() })?;
        self.edit_unique_name(role.id, &mut role.name, &mut fields)?;
        self.finish_identity(role, fields)
    }

    /// As in Keystone, what a deleted project owned stays, for an administrator to see to.
    pub fn delete_identity<R: Stored>(&mut self, id: Id<R>) -> Result<Id<R>, Refusal> {
        self.caller.needs(Access::Administer)?;
        self.records.require(id)?;
        self.records.remove_all::<Assignment>(Key::under(id));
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
            (None, true) => self.records.put(Assignment { id: self.chance.id(), user, project, role }),
            (Some(id), false) => self.records.remove(id),
            (None, false) => return Err(Refusal::not_found::<Assignment>(role)),
            (Some(_), true) => {}
        }
        self.check_an_administrator_remains().map(|()| role)
    }

    fn finish_identity<R: Stored>(&mut self, record: R, mut fields: Fields) -> Result<Id<R>, Refusal> {
        check_domain(&mut fields, "domain_id")?;
        fields.nested("options")?.as_ref().map(Fields::finish).transpose()?;
        fields.finish()?;
        let id = self.records.insert(record);
        self.check_an_administrator_remains().map(|()| id)
    }

    /// Nobody could undo the loss of the last one.
    fn check_an_administrator_remains(&self) -> Result<(), Refusal> {
        let role = self.records.find::<Role>(Key::Name(Access::ROLES[0].0.into()));
        let mut assignments = role.into_iter().flat_map(|role| self.records.under::<Assignment, _>(role.id));
        let remains = assignments.any(|assignment| self.records.caller(assignment.user, assignment.project).is_some());
        if remains { Ok(()) } else { Err(Refusal::LastAdministrator) }
    }
}

fn check_domain(fields: &mut Fields, name: &str) -> Result<(), Refusal> {
    match fields.optional::<Name>(name)? {
        Some(domain) if &*domain != DOMAIN_ID => {
            Err(fields.invalid(name, format!("must be '{DOMAIN_ID}': {ONE_DOMAIN}")))
        }
        _ => Ok(()),
    }
}
