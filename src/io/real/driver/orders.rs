//! The orders on a host's disk: one file for each load balancer.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::core::model::{Id, LoadBalancerId};
use crate::core::protocol::Order;
use crate::core::to_json;
use crate::io::real::state_dir::{create_private_dir, draft_of, found, sync_parent, write_durably};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct OrderFile<T> {
    format: u32,
    order: T,
}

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
                let order = read(&path).inspect_err(|error| tracing::error!("cannot read {}: {error}", path.display()));
                orders.push((id, order.ok().filter(|order| order.id == id)));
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
            write_durably(&path, &to_json(&OrderFile { format: FORMAT_VERSION, order }))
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

fn read(path: &Path) -> anyhow::Result<Order> {
    let file: OrderFile<serde_json::Value> = serde_json::from_slice(&fs::read(path)?)?;
    ensure!(
        file.format <= FORMAT_VERSION,
        "it has format {}, and this lbaasd reads up to format {FORMAT_VERSION}",
        file.format
    );
    Ok(serde_json::from_value(file.order)?)
}
