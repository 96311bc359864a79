//! What the agent keeps open to a running haproxy, and the changes that it makes through that.

use std::path::Path;

use lbaasd_core::dataplane::haproxy::{LingeringMembers, MemberUpdate, RuntimeChanges, ServerCommand};
use lbaasd_core::model::ProcessKey;
use tokio::task::JoinSet;

use super::admin::Admin;
use super::readings::{LatencyTable, Readings};

/// It must be dropped when a call fails or is dropped, as a reply may still be on its way.
pub struct AdminSession {
    pub process: ProcessKey,
    pub admin: Admin,
    listener: JoinSet<anyhow::Result<()>>,
    lingering: LingeringMembers,
    latencies: LatencyTable,
}

impl AdminSession {
    pub async fn open(
        folder: &Path,
        process: ProcessKey,
        on_health: impl Fn() + Send + 'static,
    ) -> anyhow::Result<Self> {
        let admin = Admin::connect(folder).await?;
        let mut listener = JoinSet::new();
        listener.spawn(Admin::connect(folder).await?.follow_health(on_health));
        Ok(Self {
            process,
            admin,
            listener,
            lingering: LingeringMembers::default(),
            latencies: LatencyTable::default(),
        })
    }

    /// Also lets go of the members that have no connection left.
    pub async fn readings(&mut self) -> anyhow::Result<Readings> {
        anyhow::ensure!(self.listener.try_join_next().is_none(), "haproxy has stopped telling of health");
        let readings = Readings::ask(&mut self.admin, self.process, &self.latencies).await?;
        self.latencies = readings.latencies.clone();
        for removal in self.lingering.removals() {
            self.try_to_delete(&removal).await?;
        }
        Ok(readings)
    }

    pub async fn update_at_runtime(&mut self, folder: &Path, runtime_changes: &RuntimeChanges) -> anyhow::Result<()> {
        for (_, path) in &runtime_changes.renewals {
            let pem = std::fs::read_to_string(folder.join(path))?;
            self.admin.expect(&format!("set ssl cert {path} <<\n{}\n", pem.trim()), "Transaction created").await?;
            self.admin.expect(&format!("commit ssl cert {path}"), "Success!").await?;
        }
        for update in &runtime_changes.members {
            for command in self.lingering.commands_for(update) {
                match command {
                    ServerCommand::Delete => self.try_to_delete(update).await?,
                    _ => self.admin.expect(&update.line(command), command.success()).await?,
                }
            }
        }
        // Last, so that a pool has its new members before it gets their clients.
        for update in &runtime_changes.weights {
            self.admin.expect(&update.line(), "").await?;
        }
        Ok(())
    }

    async fn try_to_delete(&mut self, update: &MemberUpdate) -> anyhow::Result<()> {
        let reply = self.admin.ask(&update.line(ServerCommand::Delete)).await?;
        if reply.contains(ServerCommand::Delete.success()) {
            self.lingering.deleted(update);
        }
        Ok(())
    }
}
