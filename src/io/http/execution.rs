//! Giving a command to the controller, and again whenever it has been provided with something that it needs.

use lbaasd_core::plugin::{Command, CommandOutcome, Committed, DryRun, Need, Provided};

use super::{Api, ApiError};
use crate::io::cloud;
use crate::io::controller::CommandError;

pub enum Finished {
    Committed(Committed),
    Previewed(DryRun),
}

impl Api {
    pub(super) async fn run_to_end(self, command: Command) -> Result<Finished, ApiError> {
        if self.cloud.is_none() {
            return self.run_and_provide(command).await;
        }
        // A client that hangs up must not leave ports in Neutron that nothing uses.
        let task = tokio::spawn(async move { self.run_and_provide(command).await });
        task.await.unwrap_or(Err(CommandError::Unknown.into()))
    }

    async fn run_and_provide(&self, mut command: Command) -> Result<Finished, ApiError> {
        loop {
            match self.controller.execute(command.clone()).await {
                Ok(CommandOutcome::Committed(committed)) => return Ok(Finished::Committed(committed)),
                Ok(CommandOutcome::Previewed(dry_run)) => return Ok(Finished::Previewed(dry_run)),
                Ok(CommandOutcome::Needs(need)) => {
                    let provided = self.provide(&command, need).await?;
                    command.provide(provided);
                }
                Err(error) => {
                    cloud::abandon(&self.controller, command.provided_ports(), false).await;
                    return Err(error.into());
                }
            }
        }
    }

    async fn provide(&self, command: &Command, need: Need) -> Result<Provided, ApiError> {
        match need {
            Need::PemFiles(sources) => {
                let vault = self.snapshot()?.settings.vault.clone();
                Ok(Provided::PemFiles(self.pem_readers.read(&command.caller.project, &vault, sources).await?))
            }
            Need::Ports(orders) => {
                let cloud = self.cloud.as_ref().ok_or(CommandError::NotStored)?;
                Ok(Provided::Ports(cloud.make_ports(&self.controller, orders).await?))
            }
        }
    }
}
