//! Keeping what tenants send out of the host's own network stack.
//!
//! Linux takes a packet for any of its addresses on any link: one that is sent to a bridge's MAC,
//! to everybody, or to a MAC that bridges do not forward. Open vSwitch in userspace leaves it all that a port sends.

use std::io;
use std::sync::Once;

use super::Host;
use crate::io::real::programs::{locate, nft};
use crate::io::real::sysctls::Sysctls;
use lbaasd_core::render;

/// Must come before a link of the host that carries a tenant's frames is raised.
pub fn seal(link: &str) -> io::Result<()> {
    Sysctls::sealing(link).write()
}

impl Host {
    /// Loads the rules for what [`seal`] lets through, unless they are intact. A host without nftables still serves.
    pub(super) async fn raise_shield(&self) {
        static COMPLAINT: Once = Once::new();
        let table = self.shield_table();
        let load = async { self.shield.set(table.clone(), render::shield(&table, Some(self.group))?).await };
        if let Err(error) = load.await {
            COMPLAINT.call_once(|| tracing::warn!("tenants' broadcasts can reach this host's UDP ports: {error:#}"));
        }
    }

    pub(super) async fn remove_shield(&self) -> anyhow::Result<()> {
        match locate("nft") {
            Some(_) => nft(None, &render::shield(&self.shield_table(), None)?).await,
            None => Ok(()),
        }
    }

    fn shield_table(&self) -> String {
        format!("lbaasd_shield_{}", self.group)
    }
}
