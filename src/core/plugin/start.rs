//! What a controller checks when it begins to lead, before it answers clients.

use super::Snapshot;
use crate::model::{Claim, Listener, Pool, Secret};
use crate::secrets::Vault;
use crate::state::Records;

/// The settings and the store do not belong together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartError {
    /// Under another key, every load balancer that terminates TLS would fail at its next change.
    WrongKey,
    StoreIsStandalone,
    StoreIsFromOpenStack,
}

impl Snapshot {
    pub fn check_start(&self) -> Result<(), StartError> {
        if self.records.secrets_open_with(&self.settings.vault) == Some(false) {
            return Err(StartError::WrongKey);
        }
        if self.settings.in_cloud && self.records.is_bootstrapped() {
            return Err(StartError::StoreIsStandalone);
        }
        if !self.settings.in_cloud && self.records.count_all::<Claim>() > 0 {
            return Err(StartError::StoreIsFromOpenStack);
        }
        Ok(())
    }

    /// Whether it is a new standalone store, which has no administrator and no network yet.
    pub fn needs_bootstrap(&self) -> bool {
        !self.settings.in_cloud && !self.records.is_bootstrapped()
    }
}

impl Records {
    /// `None` if there are no secrets.
    pub fn secrets_open_with(&self, vault: &Vault) -> Option<bool> {
        let payloads = self.all::<Secret>().flat_map(|secret| &secret.payload).map(|payload| &payload.encrypted);
        let of_listeners = self.all::<Listener>().flat_map(|listener| listener.keyring.values());
        let of_pools = self.all::<Pool>().flat_map(|pool| pool.keyring.values());
        let any = payloads.chain(of_listeners).chain(of_pools).next()?;
        Some(vault.decrypt(any).is_ok())
    }
}
