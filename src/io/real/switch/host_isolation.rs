//! Keeping what tenants send out of the host's own network stack.
//!
//! Linux takes a packet for any of its addresses on any link: one that is sent to a bridge's MAC,
//! to everybody, or to a MAC that bridges do not forward. Open vSwitch in userspace leaves it all that a port sends.

use std::sync::Once;

use lbaasd_core::dataplane;

use super::Host;
use crate::io::real::host::programs::{locate, nft};

impl Host {
    /// Loads the rules for what [`harden_link`] lets through, unless they are intact. A host without nftables still serves.
    pub(super) async fn raise_shield(&self) {
        static COMPLAINT: Once = Once::new();
        let table = self.shield_table();
        let load =
            async { self.shield.set(table.clone(), dataplane::nftables::shield(&table, Some(self.group))?).await };
        if let Err(error) = load.await {
            COMPLAINT.call_once(|| tracing::warn!("tenants' broadcasts can reach this host's UDP ports: {error:#}"));
        }
    }

    pub(super) async fn remove_shield(&self) -> anyhow::Result<()> {
        match locate("nft") {
            Some(_) => nft(None, &dataplane::nftables::shield(&self.shield_table(), None)?).await,
            None => Ok(()),
        }
    }

    fn shield_table(&self) -> String {
        format!("lbaasd_shield_{}", self.group)
    }
}
