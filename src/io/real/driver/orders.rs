//! The orders on a host's disk: one file for each load balancer.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use lbaasd_core::agent::order_file::{self, Unusable};
use lbaasd_core::model::{Id, LoadBalancerId};
use lbaasd_core::protocol::Order;
use tokio::task::spawn_blocking;

use crate::io::real::state_dir::{FORMAT_VERSION, create_private_dir, draft_of, found, sync_parent, write_durably};

pub struct Orders(PathBuf);

impl Orders {
    pub fn new(folder: PathBuf) -> anyhow::Result<Self> {
        create_private_dir(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Self(folder))
    }

    pub fn list(&self) -> anyhow::Result<Vec<(LoadBalancerId, Option<Order>)>> {
        let mut orders = Vec::new();
        for entry in fs::read_dir(&self.0).with_context(|| format!("cannot list {}", self.0.display()))? {
            let path = entry?.path();
            let Some(id) = path.file_prefix().and_then(|name| Id::parse(name.to_str()?)) else { continue };
            if path == self.path(id) {
                orders.push((id, read(&path)?.filter(|order| order.id == id)));
            } else if path == draft_of(&self.path(id)) {
                fs::remove_file(path)?;
            }
        }
        Ok(orders)
    }

    /// `guard` is held until the write has ended, even if the caller has stopped waiting.
    pub async fn save(&self, order: Arc<Order>, guard: impl Send + 'static) -> anyhow::Result<()> {
        let path = self.path(order.id);
        spawn_blocking(move || {
            let _guard = guard;
            write_durably(&path, &order_file::encode(&order, FORMAT_VERSION))
        })
        .await?
    }

    pub async fn forget(&self, id: LoadBalancerId, guard: impl Send + 'static) -> anyhow::Result<()> {
        let path = self.path(id);
        spawn_blocking(move || {
            let _guard = guard;
            found(fs::remove_file(&path))?;
            Ok(sync_parent(&path)?)
        })
        .await?
    }

    fn path(&self, id: LoadBalancerId) -> PathBuf {
        self.0.join(format!("{id}.json"))
    }
}

/// A damaged one is sent again. A newer one is an error, as that would write over it.
fn read(path: &Path) -> anyhow::Result<Option<Order>> {
    let reason = match fs::read(path).map(|bytes| order_file::decode(&bytes, FORMAT_VERSION)) {
        Ok(Ok(order)) => return Ok(Some(order)),
        Ok(Err(Unusable::Newer(newer))) => bail!("cannot read {}: {newer}", path.display()),
        Ok(Err(damaged)) => damaged.to_string(),
        Err(error) => error.to_string(),
    };
    tracing::error!("cannot read {}: {reason}; what runs is left until the controller sends another", path.display());
    Ok(None)
}
