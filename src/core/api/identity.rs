//! Requests that create and change projects, users and roles.

use super::*;
use crate::model::*;
use crate::time::Timestamp;

const ONE_DOMAIN: &str = "there is one domain, and projects are not nested";

request! {
    pub struct NewProject {
        id: NewId<Project>,
        changes: ProjectChanges,
    }

    pub struct ProjectChanges {
        name: NotNull<Name>,
        description: Optional<Description>,
        enabled: Optional<bool>,
        parent_id: Optional<Name>,
        is_domain: Unsupported,
        tags: Unsupported,
        keystone: KeystoneFields,
    }

    /// It has no password. The API hashes that first, which is too slow for the controller's loop.
    pub struct NewUser {
        id: NewId<User>,
        changes: UserChanges,
    }

    pub struct UserChanges {
        name: NotNull<Name>,
        description: Optional<Description>,
        email: Optional<Name>,
        enabled: Optional<bool>,
        default_project_id: Optional<Id<Project>>,
        keystone: KeystoneFields,
    }

    pub struct NewRole {
        id: NewId<Role>,
        name: NotNull<Name>,
        keystone: KeystoneFields,
    }

    /// It has no secret. The API hashes that first, as it does a password.
    pub struct NewApplicationCredential {
        name: Required<Name>,
        description: Optional<Description>,
        project_id: Optional<Id<Project>>,
        roles: List<RoleReference>,
        expires_at: Optional<Timestamp>,
        unrestricted: Optional<bool>,
        access_rules: Unsupported,
        unknown: Unknown,
    }

    pub struct RoleReference {
        id: Optional<Id<Role>>,
        name: Optional<Name>,
        unknown: Unknown,
    }

    /// Keystone's clients send these with every resource. Only their defaults are taken.
    pub struct KeystoneFields {
        domain_id: Optional<Name>,
        options: Nested<Unknown>,
        unknown: Unknown,
    }
}

impl ProjectChanges {
    /// But for the name, which must be unique in the store.
    pub fn apply_to(&self, project: &mut Project) -> Result<(), Refusal> {
        let Self { name: _, description, enabled, parent_id, is_domain, tags, keystone } = self;
        description.apply(&mut project.description)?;
        enabled.apply_or(&mut project.enabled, true)?;
        check_domain(parent_id)?;
        is_domain.refuse(ONE_DOMAIN)?;
        tags.refuse("projects have no tags")?;
        keystone.check()
    }
}

impl UserChanges {
    /// But for the name, which must be unique in the store.
    pub fn apply_to(&self, user: &mut User) -> Result<(), Refusal> {
        let Self { name: _, description, email, enabled, default_project_id, keystone } = self;
        description.apply(&mut user.description)?;
        email.apply_optional(&mut user.email)?;
        enabled.apply_or(&mut user.enabled, true)?;
        default_project_id.apply_optional(&mut user.default_project)?;
        keystone.check()
    }
}

impl KeystoneFields {
    pub fn check(&self) -> Result<(), Refusal> {
        check_domain(&self.domain_id)?;
        if let Some(options) = self.options.get_ref()? {
            options.refuse()?;
        }
        self.unknown.refuse()
    }
}

fn check_domain(field: &Optional<Name>) -> Result<(), Refusal> {
    match field.get_ref()? {
        Some(domain) if &**domain != DOMAIN_ID => Err(field.invalid(format!("must be '{DOMAIN_ID}': {ONE_DOMAIN}"))),
        _ => Ok(()),
    }
}
