//! `lbaasd purge`.

use anyhow::Context;
use tokio::sync::mpsc;

use super::config::Config;
use super::{check_privileges, lock_state_dir};
use crate::io::real::driver::{IntegrationBridge, NamespaceDriver};
use crate::io::real::switch::{Host, Ovs};

/// Removes from this host all that was made from a state folder, and says what that was.
pub async fn purge(config: Config) -> anyhow::Result<String> {
    check_privileges().await?;
    let state = lock_state_dir(&config)?;
    let load_balancers = NamespaceDriver::new(
        &state,
        "haproxy".into(),
        IntegrationBridge::if_used(&state, config.ovs.clone()),
        mpsc::channel(1).0,
        None,
    )?
    .purge()
    .await?;
    if Ovs::was_used(state.path()) {
        Ovs::new(&state, config.ovs, config.bridge_mappings)
            .purge()
            .await
            .context("cannot remove Open vSwitch's bridges")?;
    }
    let links = Host::new(&state)?.purge().await?;
    Ok(format!(
        "Removed {load_balancers} load balancer(s) and {links} link(s). The database stays, and `lbaasd serve` would deploy \
         what it holds again: delete the state folder to forget it."
    ))
}
