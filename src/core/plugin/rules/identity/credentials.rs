//! Application credentials. One never gives more than its user has, now.

use crate::api::{NewApplicationCredential, RoleReference};
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

impl Records {
    /// Those of its roles that its user still has.
    pub fn roles_of(&self, credential: &ApplicationCredential) -> Vec<&Role> {
        let mut roles = self.roles_to_pass_on(credential.user, credential.project);
        roles.retain(|role| credential.roles.contains(&role.id));
        roles
    }

    /// As in Keystone, `admin` implies `member`, and that implies `reader`.
    fn roles_to_pass_on(&self, user: Id<User>, project: Id<Project>) -> Vec<&Role> {
        let mut roles = Vec::from_iter(self.roles_in(user, project));
        let highest = roles.iter().map(|role| Access::of_role(&role.name)).max();
        for (name, _) in Access::ROLES.into_iter().filter(|(_, access)| Some(*access) < highest) {
            if roles.iter().all(|role| &*role.name != name) {
                roles.extend(self.find::<Role>(Key::Name(name.into())));
            }
        }
        roles
    }

    /// What a token from a credential may do right now.
    pub fn credential_caller(&self, credential: &ApplicationCredential) -> Option<Caller> {
        let user = self.caller(credential.user, credential.project)?;
        let access = self.roles_of(credential).iter().map(|role| Access::of_role(&role.name)).max()?;
        Some(if planted!(CredentialHasAllItsUsersRoles) { user } else { Caller { access, ..user } })
    }
}

impl Transaction<'_> {
    pub fn create_credential(
        &mut self,
        user: Id<User>,
        request: &NewApplicationCredential,
        secret: PasswordHash,
    ) -> Result<Id<ApplicationCredential>, Refusal> {
        let NewApplicationCredential {
            name,
            description,
            project_id,
            roles,
            expires_at,
            unrestricted,
            access_rules,
            unknown,
        } = request;
        let user_name = &self.records.require(user)?.name;
        let project = project_id.get()?.or_else(|| Id::parse(&self.caller.project));
        let project = project.and_then(|id| self.records.get(id));
        let project = project.ok_or_else(|| project_id.invalid("names nothing that exists"))?;
        self.caller.needs_in(&project.project_id(), Access::Nothing)?;
        // A token with fewer roles than its user must not make one with more.
        let mut held = self.records.roles_to_pass_on(user, project.id);
        held.retain(|role| Access::of_role(&role.name) <= self.caller.access);
        if held.is_empty() {
            return Err(project_id.invalid(format!("must be of a project in which {user_name} has a role")));
        }
        let credential = ApplicationCredential {
            id: self.rng.id(),
            name: name.required()?,
            description: description.get()?.unwrap_or_default(),
            user,
            project: project.id,
            roles: chosen_roles(roles.items()?, &held)?,
            secret,
            created_at: self.now,
            expires_at: expires_at.get()?,
            unrestricted: unrestricted.get()?.unwrap_or_default(),
        };
        access_rules.refuse("a credential is limited by its roles alone")?;
        unknown.refuse()?;
        if credential.name.trim().is_empty() {
            return Err(name.invalid("is required"));
        }
        if credential.expires_at.is_some_and(|at| at <= self.now) {
            return Err(expires_at.invalid("must be in the future"));
        }
        let others = Vec::from_iter(self.records.under::<ApplicationCredential, _>(user));
        if others.iter().any(|other| other.name == credential.name) {
            return Err(Refusal::NameTaken { kind: ApplicationCredential::KIND, name: credential.name });
        }
        limits::check("A user", others.len() + 1, limits::CREDENTIALS_OF_A_USER, "application credentials")?;
        Ok(self.records.insert(credential))
    }

    pub fn delete_credential(&mut self, id: Id<ApplicationCredential>) -> Result<Id<ApplicationCredential>, Refusal> {
        self.records.require(id)?;
        self.records.remove(id);
        Ok(id)
    }
}

/// With none named, all that are `held`.
fn chosen_roles(named: &[RoleReference], held: &[&Role]) -> Result<Vec<Id<Role>>, Refusal> {
    let mut chosen = Vec::new();
    for RoleReference { id, name, unknown } in named {
        let (given_id, given_name) = (id.get()?, name.get()?);
        unknown.refuse()?;
        let found = held.iter().find(|role| Some(role.id) == given_id || Some(&role.name) == given_name.as_ref());
        let names = Vec::from_iter(held.iter().map(|role| &*role.name)).join(", ");
        let field = if given_id.is_some() { id.path() } else { name.path() };
        chosen.push(found.ok_or_else(|| field.invalid(format!("must be of a role that the user has: {names}")))?.id);
    }
    if chosen.is_empty() {
        chosen.extend(held.iter().map(|role| role.id));
    }
    chosen.sort();
    chosen.dedup();
    Ok(chosen)
}
