//! The real device driver: haproxy in a network namespace.

mod forwarding;
mod links;
mod orders;
mod probes;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::ensure;
use tokio::sync::{OwnedMutexGuard, mpsc};

use self::forwarding::Forwarding;
use self::links::Links;
use self::orders::Orders;
use super::haproxy::{Haproxy, Proxy};
use super::namespace::Namespace;
use super::state_dir::StateDir;
use crate::core::agent::{Device, Event, Probe, ProbeResults, Step};
use crate::core::model::LoadBalancerId;
use crate::core::protocol::{Measurement, Order};
use crate::io::host::DeviceDriver;

pub struct NamespaceDriver {
    orders: Orders,
    links: Links,
    haproxy: Arc<Haproxy>,
    proxies: Mutex<BTreeMap<LoadBalancerId, Arc<tokio::sync::Mutex<Proxy>>>>,
}

impl NamespaceDriver {
    pub fn new(state: &StateDir, program: std::path::PathBuf, events: mpsc::Sender<Event>) -> anyhow::Result<Self> {
        Ok(Self {
            orders: Orders::new(state.join("orders"))?,
            links: Links::new(state.link_group())?,
            haproxy: Arc::new(Haproxy::new(program, state.join("proxies"), events)),
            proxies: Mutex::default(),
        })
    }

    /// Removes every load balancer made from this state folder, also those that only their
    /// processes still tell of. Their links are the switch's to purge. Returns how many there were.
    pub async fn purge(&self) -> anyhow::Result<usize> {
        let mut ids = self.haproxy.running_load_balancers()?;
        ids.extend(self.orders.list()?.into_iter().map(|(id, _)| id));
        for id in &ids {
            for step in [Step::StopProxy, Step::DeleteNamespace, Step::Forget] {
                self.apply(*id, &step).await?;
            }
        }
        Ok(ids.len())
    }

    /// Also keeps a write that outlived its dropped call from landing after a later one.
    async fn lock(&self, id: LoadBalancerId) -> OwnedMutexGuard<Proxy> {
        let new = || Arc::new(tokio::sync::Mutex::new(Proxy::new(self.haproxy.clone(), id)));
        let proxy = self.proxies.lock().unwrap_or_else(PoisonError::into_inner).entry(id).or_insert_with(new).clone();
        proxy.lock_owned().await
    }
}

impl DeviceDriver for NamespaceDriver {
    async fn saved_orders(&self) -> anyhow::Result<Vec<(LoadBalancerId, Option<Order>)>> {
        let (orders, mut running) = (self.orders.list()?, self.haproxy.running_load_balancers()?);
        running.retain(|id| orders.iter().all(|(known, _)| known != id));
        // Their addresses are known to nobody, and would be given out again.
        ensure!(
            running.is_empty(),
            "{} load balancer(s) still run from a state folder that was lost: restore it, or run `lbaasd purge`",
            running.len()
        );
        Ok(orders)
    }

    async fn inspect(&self, id: LoadBalancerId) -> anyhow::Result<Device> {
        let mut device = match Namespace::open(id)? {
            Some(namespace) => {
                Device { rules: Forwarding(&namespace).inspect().await?, ..Links::inspect(&namespace).await? }
            }
            None => Device::default(),
        };
        device.proxy = self.lock(id).await.inspect()?;
        Ok(device)
    }

    async fn measure(&self, id: LoadBalancerId) -> anyhow::Result<Measurement> {
        let mut measurement = self.lock(id).await.measure().await?;
        Forwarding(&Namespace::require(id)?).measure(&mut measurement).await?;
        Ok(measurement)
    }

    async fn probe(&self, id: LoadBalancerId, probe: &Probe) -> anyhow::Result<ProbeResults> {
        probes::run(&Namespace::require(id)?, probe).await
    }

    async fn apply(&self, id: LoadBalancerId, step: &Step) -> anyhow::Result<()> {
        let mut proxy = self.lock(id).await;
        match step {
            Step::Save(order) => self.orders.save(order.clone(), proxy).await,
            Step::CreateNamespace => Namespace::create(id).await,
            Step::CreateLink(name) => self.links.create(&Namespace::require(id)?, name).await,
            Step::ConfigureLink(port) => self.links.configure(&Namespace::require(id)?, port).await,
            Step::SetRoutes(routes) => Links::set_routes(&Namespace::require(id)?, routes).await,
            Step::AwaitCarrier(name) => self.links.await_carrier(&Namespace::require(id)?, name).await,
            Step::Announce(port) => Links::announce(&Namespace::require(id)?, port).await,
            Step::RenameNamespace => Namespace::name_that_of(id, proxy.pid()?),
            Step::RunProxy(config, secrets) => proxy.run(&Namespace::require(id)?, config, secrets).await,
            Step::KillProxy => proxy.kill().await,
            Step::LoadRules(rules) => Forwarding(&Namespace::require(id)?).load(rules).await,
            Step::DropRules => Forwarding(&Namespace::require(id)?).drop_rules().await,
            Step::TuneProxy(config, tunes) => proxy.tune(config, tunes).await,
            Step::StopProxy => proxy.stop().await,
            Step::DeleteLink(name) => Links::delete(&Namespace::require(id)?, name).await,
            Step::DeleteNamespace => Namespace::delete(id),
            Step::Forget => {
                self.orders.forget(id, proxy).await?;
                self.proxies.lock().unwrap_or_else(PoisonError::into_inner).remove(&id);
                Ok(())
            }
        }
    }
}
