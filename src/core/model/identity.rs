//! Who may do what: Keystone's projects, users and roles, and Octavia's default policy.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Description, Id, Key, Kind, Name, ProjectId, Record, Refusal};
use crate::time::Timestamp;

/// Standalone identity has one domain.
pub const DOMAIN_ID: &str = "default";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Project {
    pub id: Id<Project>,
    pub name: Name,
    pub description: Description,
    pub enabled: bool,
}

impl Project {
    pub fn project_id(&self) -> ProjectId {
        self.id.uuid().into()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub id: Id<User>,
    pub name: Name,
    pub description: Description,
    pub email: Option<Name>,
    pub enabled: bool,
    pub password: Option<PasswordHash>,
    /// Rises whenever all the user's tokens are ended, also if the clock has gone back. See [`TokenStamp`].
    pub tokens_valid_from: Timestamp,
    /// Tokens without a stamp, which the first release issued, no longer hold.
    #[serde(default)]
    pub requires_stamp: bool,
    /// Sign-ins that were revoked, each known by the microsecond at which all its tokens expire.
    #[serde(default)]
    pub revoked: BTreeSet<Timestamp>,
    /// No sign-in that was dropped from `revoked` expires later than this.
    #[serde(default)]
    pub pruned_until: Timestamp,
    pub default_project: Option<Id<Project>>,
}

/// What a token copies from its user when it is issued. Whether the user has changed since is then
/// a test for equality, which no clock can get wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenStamp {
    valid_from: Timestamp,
    pruned_until: Timestamp,
}

impl User {
    pub fn new(id: Id<Self>) -> Self {
        Self {
            id,
            name: Name::default(),
            description: Description::default(),
            email: None,
            enabled: true,
            password: None,
            tokens_valid_from: Timestamp::default(),
            requires_stamp: false,
            revoked: BTreeSet::new(),
            pruned_until: Timestamp::default(),
            default_project: None,
        }
    }

    pub fn token_stamp(&self) -> TokenStamp {
        TokenStamp { valid_from: self.tokens_valid_from, pruned_until: self.pruned_until }
    }

    /// Whether a token has been neither ended nor revoked.
    pub fn accepts_token(&self, stamp: Option<TokenStamp>, issued_at: Timestamp, expires_at: Timestamp) -> bool {
        let is_current = match stamp {
            Some(stamp) => stamp.valid_from == self.tokens_valid_from,
            None => !self.requires_stamp && issued_at >= self.tokens_valid_from,
        };
        let predates_pruning = stamp.is_none_or(|stamp| stamp.pruned_until != self.pruned_until);
        let may_be_pruned = predates_pruning && expires_at <= self.pruned_until;
        is_current && !may_be_pruned && !self.revoked.contains(&expires_at)
    }

    pub fn end_all_tokens(&mut self, now: Timestamp) {
        self.tokens_valid_from = now.max(just_after(self.tokens_valid_from));
        self.requires_stamp = true;
    }

    /// Forgets the revoked sign-ins that have expired. They stay refused, should the clock prove to be fast.
    pub fn prune_revoked(&mut self, now: Timestamp) {
        if let Some(latest) = self.revoked.range(..=now).next_back() {
            self.pruned_until = just_after(self.pruned_until).max(*latest);
            self.revoked.retain(|expires_at| *expires_at > now);
        }
    }
}

fn just_after(time: Timestamp) -> Timestamp {
    Timestamp(time.0.saturating_add(1))
}

/// An argon2 hash in PHC form.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash(pub String);

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash(..)")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Role {
    pub id: Id<Role>,
    pub name: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub id: Id<Assignment>,
    pub user: Id<User>,
    pub project: Id<Project>,
    pub role: Id<Role>,
}

/// What a role grants. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Nothing,
    Read,
    Write,
    /// In every project.
    Administer,
}

impl Access {
    pub const ROLES: [(&str, Self); 3] = [("admin", Self::Administer), ("member", Self::Write), ("reader", Self::Read)];

    pub fn of_role(name: &str) -> Self {
        Self::ROLES.iter().find(|(role, _)| *role == name).map_or(Self::Nothing, |(_, access)| *access)
    }
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub project: ProjectId,
    pub access: Access,
    /// These two are for every project, and come only from a cloud's roles.
    pub is_global_observer: bool,
    pub is_quota_admin: bool,
}

impl Caller {
    pub fn new(project: ProjectId, access: Access) -> Self {
        Self { project, access, is_global_observer: false, is_quota_admin: false }
    }

    /// A cloud's Keystone may also have Octavia's older roles, and ignores case.
    pub fn with_cloud_roles<'a>(project: ProjectId, roles: impl Iterator<Item = &'a str>) -> Self {
        let mut caller = Self::new(project, Access::Nothing);
        for role in roles.map(str::to_lowercase) {
            caller.is_global_observer |= role == "load-balancer_global_observer";
            caller.is_quota_admin |= role == "load-balancer_quota_admin";
            caller.access = caller.access.max(match role.as_str() {
                "load-balancer_admin" => Access::Administer,
                "load-balancer_member" => Access::Write,
                "load-balancer_observer" | "load-balancer_global_observer" => Access::Read,
                other => Access::of_role(other),
            });
        }
        caller
    }

    /// lbaasd itself.
    pub fn internal() -> Self {
        Self::new(uuid::Uuid::nil().into(), Access::Administer)
    }

    pub fn is_admin(&self) -> bool {
        self.access == Access::Administer
    }

    pub fn needs(&self, access: Access) -> Result<(), Refusal> {
        if self.access >= access { Ok(()) } else { Err(Refusal::Forbidden) }
    }

    pub fn needs_in(&self, project: &ProjectId, access: Access) -> Result<(), Refusal> {
        self.needs(if *project == self.project { access } else { Access::Administer })
    }

    pub fn sees_every_project(&self) -> bool {
        self.is_admin() || self.is_global_observer
    }

    /// For load balancers and their parts. A global observer is not shown networks or secrets, and so cannot use them.
    pub fn needs_to_see(&self, project: &ProjectId) -> Result<(), Refusal> {
        if self.sees_every_project() { Ok(()) } else { self.needs_in(project, Access::Read) }
    }

    pub fn needs_to_see_quota(&self, project: &ProjectId) -> Result<(), Refusal> {
        if self.is_quota_admin { Ok(()) } else { self.needs_to_see(project) }
    }
}

macro_rules! named_record {
    ($($record:ty = $kind:literal),+) => {$(
        impl Record for $record {
            const KIND: Kind = Kind($kind);

            fn id(&self) -> Id<Self> {
                self.id
            }

            fn keys(&self) -> Vec<Key> {
                vec![Key::Name(self.name.to_string())]
            }
        }
    )+};
}

named_record!(Project = "project", User = "user", Role = "role");

impl Record for Assignment {
    const KIND: Kind = Kind("role_assignment");

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        vec![Key::pair(self.user, self.project), Key::under(self.user), Key::under(self.project), Key::under(self.role)]
    }
}
