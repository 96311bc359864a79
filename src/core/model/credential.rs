//! Keystone's application credentials: what a program signs in with, in place of its user's password.

use serde::{Deserialize, Serialize};

use super::*;
use crate::time::Timestamp;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplicationCredential {
    pub id: Id<Self>,
    pub name: Name,
    pub description: Description,
    pub user: Id<User>,
    pub project: Id<Project>,
    /// Each counts only while the user has it too.
    pub roles: Vec<Id<Role>>,
    pub secret: PasswordHash,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// Its tokens may create and delete application credentials.
    pub unrestricted: bool,
}

impl Record for ApplicationCredential {
    const KIND: Kind = Kind("application_credential");

    fn id(&self) -> Id<Self> {
        self.id
    }

    fn keys(&self) -> Vec<Key> {
        vec![Key::under(self.user), Key::under(self.project)]
    }
}
