//! What the agent keeps open to a running haproxy, and the changes that it makes through that.

use std::collections::BTreeMap;
use std::path::Path;

use lbaasd_core::dataplane::haproxy::{MemberChange, MemberUpdate, RuntimeChanges};
use lbaasd_core::model::ProcessKey;
use tokio::task::JoinSet;

use super::admin::Admin;

/// Frontends and servers.
pub const SHOW_STATISTICS: &str = "show stat -1 5 -1";
const DELETED: &str = "Server deleted.";

/// It must be dropped when a call fails or is dropped, as a reply may still be on its way.
pub struct AdminSession {
    pub process: ProcessKey,
    pub admin: Admin,
    listener: JoinSet<anyhow::Result<()>>,
    /// Removed members that haproxy would not yet let go, with their settings. They get no new clients.
    lingering: BTreeMap<String, String>,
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
        Ok(Self { process, admin, listener, lingering: BTreeMap::new() })
    }

    /// Also lets go of the members that have no connection left.
    pub async fn statistics(&mut self) -> anyhow::Result<String> {
        anyhow::ensure!(self.listener.try_join_next().is_none(), "haproxy has stopped telling of health");
        let statistics = self.admin.ask(SHOW_STATISTICS).await?;
        for server in self.lingering.keys().cloned().collect::<Vec<_>>() {
            self.delete(&server).await?;
        }
        Ok(statistics)
    }

    pub async fn update_at_runtime(&mut self, folder: &Path, runtime_changes: &RuntimeChanges) -> anyhow::Result<()> {
        for (_, path) in &runtime_changes.renewals {
            let pem = std::fs::read_to_string(folder.join(path))?;
            self.admin.expect(&format!("set ssl cert {path} <<\n{}\n", pem.trim()), "Transaction created").await?;
            self.admin.expect(&format!("commit ssl cert {path}"), "Success!").await?;
        }
        for MemberUpdate { server, settings, change, commands, .. } in &runtime_changes.members {
            if let MemberChange::Add(weight) = change {
                if self.lingering.get(server).is_some_and(|kept| kept != settings) {
                    self.delete(server).await?;
                }
                match self.lingering.remove(server).filter(|kept| kept == settings) {
                    Some(_) => self.admin.expect(&format!("set weight {server} {weight}"), "").await?,
                    None => {
                        self.admin
                            .expect(
                                &format!("add server {server} {settings} weight {weight}"),
                                "New server registered.",
                            )
                            .await?
                    }
                }
            }
            for command in commands {
                self.admin.expect(command, "").await?;
            }
            if let MemberChange::Remove { .. } = change {
                self.lingering.insert(server.clone(), settings.clone());
                self.delete(server).await?;
            }
        }
        Ok(())
    }

    async fn delete(&mut self, server: &str) -> anyhow::Result<()> {
        if self.admin.ask(&format!("del server {server}")).await?.contains(DELETED) {
            self.lingering.remove(server);
        }
        Ok(())
    }
}
