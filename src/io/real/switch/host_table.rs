//! An nftables table on the host, which is loaded again when it no longer holds what was put in.

use tokio::sync::Mutex;

use crate::io::real::nftables::{self, Reading};

#[derive(Default)]
pub struct HostTable(Mutex<Option<DesiredRules>>);

struct DesiredRules {
    table: String,
    script: String,
    /// The table as the script left it, if that is known.
    loaded: Option<Reading>,
}

impl HostTable {
    /// `script` replaces the table or removes it. It is not run while the table is as it last left it.
    pub async fn set(&self, table: String, script: String) -> anyhow::Result<()> {
        let mut wanted = self.0.lock().await;
        let loaded = wanted.as_ref().filter(|wanted| wanted.script == script).and_then(|wanted| wanted.loaded);
        wanted.insert(DesiredRules { table, script, loaded }).apply().await
    }

    /// Does nothing before the first [`Self::set`].
    pub async fn mend(&self) -> anyhow::Result<()> {
        match &mut *self.0.lock().await {
            Some(wanted) => wanted.apply().await,
            None => Ok(()),
        }
    }
}

impl DesiredRules {
    async fn apply(&mut self) -> anyhow::Result<()> {
        if let Some(loaded) = self.loaded.take() {
            let present = nftables::read(None, &self.table, Some(loaded)).await?;
            if present.content == loaded.content {
                self.loaded = Some(present);
                return Ok(());
            }
            tracing::info!("mending changed nftables rules in the table {}", self.table);
        }
        self.loaded = nftables::load(None, &self.table, &self.script).await?;
        Ok(())
    }
}
