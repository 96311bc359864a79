//! Keeping what tenants send out of the host's own network stack.
//!
//! Linux takes a packet for any of its addresses on any link: one that is sent to a bridge's MAC,
//! to everybody, or to a MAC that bridges do not forward. Open vSwitch in userspace leaves it all that a port sends.

use std::io;
use std::sync::Once;

use super::Host;
use crate::core::render;
use crate::io::real::namespace::set_sysctls;
use crate::io::real::programs::{locate, nft, run};

/// Must come before a link of the host that carries a tenant's frames is raised.
pub fn seal(link: &str) -> io::Result<()> {
    let settings = [
        (format!("ipv6/conf/{link}/disable_ipv6"), "1"),
        (format!("ipv4/conf/{link}/arp_ignore"), "1"),
        // On a link without an address, no sender passes this check.
        (format!("ipv4/conf/{link}/rp_filter"), "1"),
    ];
    set_sysctls(&settings.each_ref().map(|(name, value)| (name.as_str(), *value)))
}

impl Host {
    /// Loads the rules for what [`seal`] lets through, unless they are there. A host without nftables still serves.
    pub(super) async fn raise_shield(&self) {
        static COMPLAINT: Once = Once::new();
        let table = self.shield_table();
        let load = async {
            if !run(None, "nft", &format!("list chain inet {table} shield"), "").await?.status.success() {
                nft(None, &render::shield(&table, Some(self.group))?).await?;
            }
            anyhow::Ok(())
        };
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
