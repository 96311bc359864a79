//! What a controller sees to when it begins to lead, before it answers clients.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use lbaasd_core::model::HostName;
use lbaasd_core::plugin::{Action, BootstrapSettings, Command, StartError};
use lbaasd_core::protocol::LinkName;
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

pub struct LeaderDuties {
    pub config: Config,
    pub state: Arc<StateDir>,
    pub controller: Controller,
    pub endpoint: Endpoint,
    pub host: HostName,
    pub key_file: PathBuf,
    pub shared: Option<(Postgres, KeyPrint)>,
}

impl LeaderDuties {
    /// It may be cut short, and is then run again. A [`CommandError`] that is no refusal says so; any other error ends
    /// the process.
    pub async fn upon_leading(&self) -> anyhow::Result<()> {
        let snapshot = self.controller.snapshot().ok_or(CommandError::NotStored)?;
        snapshot.check_start().map_err(|error| self.explain(error))?;
        if let Some((database, print)) = &self.shared {
            // Only now, so that a wrong key cannot shut the right one out. The lease's loop refuses any other.
            let settled = database.settle_key(Some(print.as_str())).await.context(CommandError::NotStored)?;
            settled.filter(|settled| settled == print.as_str()).ok_or(CommandError::NotStored)?;
        }
        if snapshot.needs_bootstrap() {
            self.bootstrap().await?;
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

    /// With the remedy.
    fn explain(&self, error: StartError) -> anyhow::Error {
        match error {
            StartError::WrongKey => anyhow!(
                "{} is not the key that the database's secrets are under: restore the right one",
                self.key_file.display()
            ),
            StartError::StoreIsStandalone => {
                anyhow!("the database is a standalone one: drop the 'openstack' section, or start a new database")
            }
            StartError::StoreIsFromOpenStack => {
                anyhow!("the database is from inside OpenStack: put the 'openstack' section back")
            }
        }
    }

    /// The files come before the commit, so that no store has a password that nobody holds.
    async fn bootstrap(&self) -> anyhow::Result<()> {
        let Self { config, state, controller, endpoint, host, .. } = self;
        let cidr = config.default_subnet;
        let clash =
            Host::new(state)?.check_no_clash(&LinkName::of_network(BootstrapSettings::network_id(cidr)), cidr).await;
        clash.map_err(|error| anyhow!("{error}: choose another with --default-subnet"))?;
        let password = admin_password(state)?;
        write_client_files(state, endpoint, &password)?;
        let bootstrap = BootstrapSettings {
            admin_password: hash_password(password, random_seed()?).await?,
            cidr,
            gateway_host: host.clone(),
        };
        controller.commit(Command::internal(Action::Bootstrap(bootstrap))).await?;
        tracing::info!("made a new store; to sign in: . {}", state.join("openrc").display());
        Ok(())
    }
}
