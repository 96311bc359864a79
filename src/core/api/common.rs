//! The fields that many requests share.

use super::{Optional, Verbatim};
use crate::model::*;
use crate::time::Timestamp;

/// The id of a new record, which only a verbatim request can choose.
pub type NewId<R> = Verbatim<Optional<Id<R>>>;

request! {
    /// Whose a new record is, and in a verbatim request since when.
    pub struct Ownership {
        project_id: Optional<ProjectId>,
        tenant_id: Optional<ProjectId>,
        created_at: Verbatim<Optional<Timestamp>>,
        updated_at: Verbatim<Optional<Timestamp>>,
    }

    pub struct CommonFields {
        name: Optional<Name>,
        description: Optional<Description>,
        tags: Optional<Tags>,
        admin_state_up: Optional<bool>,
    }

    /// For members and monitors.
    pub struct CommonFieldsWithoutDescription {
        name: Optional<Name>,
        tags: Optional<Tags>,
        admin_state_up: Optional<bool>,
    }

    /// For a resource that cannot be disabled.
    pub struct Labels {
        name: Optional<Name>,
        description: Optional<Description>,
        tags: Optional<Tags>,
    }
}

impl Ownership {
    /// The project that the request names, by either word for it.
    pub fn project(&self) -> Result<Option<ProjectId>, Refusal> {
        match (self.project_id.get()?, self.tenant_id.get()?) {
            (Some(project), Some(tenant)) if project != tenant => {
                Err(self.tenant_id.invalid("must equal 'project_id'"))
            }
            (project, tenant) => Ok(project.or(tenant)),
        }
    }

    pub fn new_common(&self, project: ProjectId, now: Timestamp) -> Result<Common, Refusal> {
        let created_at = self.created_at.get()?.unwrap_or(now);
        Ok(Common { updated_at: self.updated_at.get()?, ..Common::new(project, created_at) })
    }
}

impl CommonFields {
    pub fn apply_to(&self, common: &mut Common) -> Result<(), Refusal> {
        self.description.apply(&mut common.description)?;
        self.name.apply(&mut common.name)?;
        self.tags.apply(&mut common.tags)?;
        self.admin_state_up.apply_or(&mut common.admin_state_up, true)
    }
}

impl CommonFieldsWithoutDescription {
    pub fn apply_to(&self, common: &mut Common) -> Result<(), Refusal> {
        self.name.apply(&mut common.name)?;
        self.tags.apply(&mut common.tags)?;
        self.admin_state_up.apply_or(&mut common.admin_state_up, true)
    }
}

impl Labels {
    pub fn apply_to(&self, common: &mut Common) -> Result<(), Refusal> {
        self.name.apply(&mut common.name)?;
        self.description.apply(&mut common.description)?;
        self.tags.apply(&mut common.tags)
    }
}

/// The fields of a listener or a pool that set up TLS handshakes.
pub struct HandshakeFields<'a> {
    pub ciphers: &'a Optional<Ciphers>,
    pub versions: &'a Optional<TlsVersions>,
    pub alpn: &'a Optional<AlpnProtocols>,
}

impl HandshakeFields<'_> {
    pub fn apply_to(&self, handshake: &mut Handshake) -> Result<(), Refusal> {
        if let Some(ciphers) = self.ciphers.get_ref()? {
            ciphers.check_with_openssl().map_err(|rule| self.ciphers.invalid(rule))?;
        }
        self.ciphers.apply(&mut handshake.ciphers)?;
        self.versions.apply(&mut handshake.versions)?;
        self.alpn.apply(&mut handshake.alpn)
    }
}
