//! Giving a command to the controller, and again whenever it has been provided with something that it needs.

use std::sync::Arc;

use lbaasd_core::plugin::{Command, CommandOutcome, Committed, DryRun, Need, Provided};

use super::ApiError;
use super::call::{Call, token_in};
use crate::io::cloud::Cloud;
use crate::io::controller::CommandError;

pub enum Finished {
    Committed(Committed),
    Previewed(DryRun),
}

impl Call {
    pub(super) async fn run_to_end(&self, mut command: Command) -> Result<Finished, ApiError> {
        let api = &self.request.api;
        loop {
            let outcome = match &api.cloud {
                Some(cloud) => self.run_in_cloud(cloud, command.clone()).await?,
                None => api.controller.execute(command.clone()).await?,
            };
            match outcome {
                CommandOutcome::Committed(committed) => return Ok(Finished::Committed(committed)),
                CommandOutcome::Previewed(dry_run) => return Ok(Finished::Previewed(dry_run)),
                CommandOutcome::Needs(Need::PemFiles(sources)) => {
                    let vault = &self.snapshot.settings.vault;
                    let files = api.pem_readers.read(&self.caller.project, vault, sources).await?;
                    command.provide(Provided::PemFiles(files));
                }
                // Only a cloud has ports to give, and `run_in_cloud` has seen to those.
                CommandOutcome::Needs(Need::Ports(_)) => return Err(CommandError::NotStored.into()),
            }
        }
    }

    /// The cloud is asked anew for each run. Reading a key takes seconds, and an old answer could undo a newer one.
    async fn run_in_cloud(&self, cloud: &Arc<Cloud>, mut command: Command) -> Result<CommandOutcome, ApiError> {
        self.caller.needs(command.action.least_access())?;
        let references = command.action.cloud_references(self.records());
        command.cloud_context = Some(cloud.context(references, token_in(&self.request.headers)?).await?);
        // A task of its own, since a client that hangs up must not leave ports in Neutron that nothing uses.
        let (cloud, controller) = (cloud.clone(), self.request.api.controller.clone());
        let task = tokio::spawn(async move { cloud.run_with_ports(&controller, command).await });
        Ok(task.await.unwrap_or(Err(CommandError::Unknown.into()))?)
    }
}
