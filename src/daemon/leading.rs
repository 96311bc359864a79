//! What a controller sees to when it begins to lead, before it answers clients.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use lbaasd_core::model::{Claim, HostName, Listener, Pool, Secret};
use lbaasd_core::plugin::{Action, Command, Founding, Snapshot};
use lbaasd_core::protocol::LinkName;
use lbaasd_core::secrets::Vault;
use lbaasd_core::state::Records;
use tokio::time::sleep;

use super::client_files::{Endpoint, admin_password, write_client_files};
use super::config::Config;
use crate::io::controller::{CommandError, Controller};
use crate::io::http::hash_password;
use crate::io::real::keys::random_seed;
use crate::io::real::state_dir::StateDir;
use crate::io::real::store::postgres::{KeyPrint, Postgres};
use crate::io::real::switch::Host;

const RETRY_AFTER: Duration = Duration::from_millis(200);

pub struct Duties {
    pub config: Config,
    pub state: Arc<StateDir>,
    pub controller: Controller,
    pub endpoint: Endpoint,
    pub host: HostName,
    pub key_file: PathBuf,
    pub shared: Option<(Postgres, KeyPrint)>,
}

impl Duties {
    /// It may be cut short, and is then run again. A [`CommandError`] that is no refusal says so; any other error ends
    /// the process.
    pub async fn upon_leading(&self) -> anyhow::Result<()> {
        let snapshot = self.controller.snapshot().ok_or(CommandError::NotStored)?;
        self.check_key(&snapshot)?;
        check_setting(&snapshot)?;
        if let Some((database, print)) = &self.shared {
            // Only now, so that a wrong key cannot shut the right one out. The lease's loop refuses any other.
            let settled = database.settle_key(Some(print.as_str())).await.context(CommandError::NotStored)?;
            settled.filter(|settled| settled == print.as_str()).ok_or(CommandError::NotStored)?;
        }
        if !snapshot.settings.in_cloud && !snapshot.records.is_founded() {
            self.found().await?;
        }
        Ok(())
    }

    /// For a controller that is one of several.
    pub async fn in_every_term(self) -> anyhow::Result<()> {
        let mut done = 0;
        loop {
            let epoch = self.controller.term_after(done).await;
            match self.upon_leading().await {
                Ok(()) => {
                    self.controller.open(epoch);
                    done = epoch;
                }
                Err(error) if matches!(error.downcast_ref(), None | Some(CommandError::Refused(_))) => {
                    return Err(error);
                }
                Err(error) => {
                    tracing::warn!("not ready to lead: {error:#}");
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    /// Under another key, every load balancer that terminates TLS would fail at its next change.
    fn check_key(&self, snapshot: &Snapshot) -> anyhow::Result<()> {
        ensure!(
            opens_secrets(&snapshot.settings.vault, &snapshot.records) != Some(false),
            "{} is not the key that the database's secrets are under: restore the right one",
            self.key_file.display()
        );
        Ok(())
    }

    /// The files come before the commit, so that no store has a password that nobody holds.
    async fn found(&self) -> anyhow::Result<()> {
        let Self { config, state, controller, endpoint, host, .. } = self;
        let cidr = config.default_subnet;
        let clash = Host::new(state)?.check_no_clash(&LinkName::of_network(Founding::network_id(cidr)), cidr).await;
        clash.map_err(|error| anyhow!("{error}: choose another with --default-subnet"))?;
        let password = admin_password(state)?;
        write_client_files(state, endpoint, &password)?;
        let founding = Founding {
            admin_password: hash_password(password, random_seed()?).await?,
            cidr,
            gateway_host: host.clone(),
        };
        controller.execute(Command::internal(Action::Found(founding))).await?;
        tracing::info!("made a new store; to sign in: . {}", state.join("openrc").display());
        Ok(())
    }
}

/// Nothing, if there are none.
pub(super) fn opens_secrets(vault: &Vault, records: &Records) -> Option<bool> {
    let keyrings = records
        .all::<Listener>()
        .map(|listener| &listener.keyring)
        .chain(records.all::<Pool>().map(|pool| &pool.keyring));
    let payloads = records.all::<Secret>().flat_map(|secret| &secret.payload).map(|payload| &payload.sealed);
    payloads.chain(keyrings.flat_map(|keyring| keyring.values())).next().map(|sealed| vault.open(sealed).is_ok())
}

fn check_setting(snapshot: &Snapshot) -> anyhow::Result<()> {
    match (snapshot.settings.in_cloud, &snapshot.records) {
        (true, records) if records.is_founded() => {
            bail!("the database is a standalone one: drop the 'openstack' section, or start a new database")
        }
        (false, records) if records.count_all::<Claim>() > 0 => {
            bail!("the database is from inside OpenStack: put the 'openstack' section back")
        }
        _ => Ok(()),
    }
}
