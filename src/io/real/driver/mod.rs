//! The real device driver: haproxy in a network namespace.

mod forwarding;

mod integration;
mod namespace_cache;
mod orders;
mod probes;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, ensure};
use tokio::sync::{OwnedMutexGuard, mpsc};

use self::forwarding::Forwarding;
pub use self::integration::IntegrationBridge;
use self::namespace_cache::NamespaceCache;
use self::orders::Orders;
use super::access_log::LogReceiver;
use super::bird::{self, Bird};
use super::haproxy::{Haproxy, HaproxyProcess, await_siblings};
use super::host::drift;
use super::host::links::{ARRIVAL_PAUSES, Links, WIRING_PAUSES};
use super::host::namespace::Namespace;
use super::host::process::owners_under;
use super::keepalived::Keepalived;
use super::nftables::BridgeFilterCache;
use super::state_dir::StateDir;
use crate::io::host::DeviceDriver;
use lbaasd_core::agent::{Device, Event, Probe, ProbeResults, Step, TIME_TO_CONVERGE};
use lbaasd_core::drift::{Drift, in_words};
use lbaasd_core::model::LoadBalancerId;
use lbaasd_core::protocol::{BgpSessions, Measurement, Order, Peerings};

pub struct NamespaceDriver {
    orders: Orders,
    links: Links,
    bridge: Option<IntegrationBridge>,
    /// Only where ports are on Linux bridges.
    bridge_filter: Option<BridgeFilterCache>,
    haproxy: Arc<Haproxy>,
    bird: Bird,
    /// Those of haproxy and of keepalived.
    folders: [PathBuf; 2],
    events: mpsc::Sender<Event>,
    daemons: Mutex<BTreeMap<LoadBalancerId, Arc<tokio::sync::Mutex<Daemons>>>>,
}

struct Daemons {
    proxy: HaproxyProcess,
    keepalived: Keepalived,
    namespace_cache: Option<NamespaceCache>,
}

impl Daemons {
    async fn refresh_namespace(&mut self, id: LoadBalancerId) -> anyhow::Result<Option<(Namespace, &NamespaceCache)>> {
        let Some(namespace) = Namespace::open(id)? else {
            self.namespace_cache = None;
            return Ok(None);
        };
        let namespace_cache = NamespaceCache::refresh(&mut self.namespace_cache, &namespace).await?;
        Ok(Some((namespace, namespace_cache)))
    }

    /// The files go last, so that an agent that dies half way finds the work unfinished.
    async fn stop_keepalived(&mut self, id: LoadBalancerId) -> anyhow::Result<()> {
        self.keepalived.kill().await?;
        if let Some(namespace) = Namespace::open(id)? {
            Links::drop_shared_vips(&namespace).await?;
        }
        self.keepalived.remove_files()
    }
}

impl NamespaceDriver {
    pub fn new(
        state: &StateDir,
        program: PathBuf,
        bridge: Option<IntegrationBridge>,
        events: mpsc::Sender<Event>,
        log_receiver: Option<LogReceiver>,
    ) -> anyhow::Result<Self> {
        let folders = ["proxies", "keepalived"].map(|name| state.join(name));
        Ok(Self {
            orders: Orders::new(state.join("orders"))?,
            links: Links::new(state.link_group())?,
            haproxy: Arc::new(Haproxy::new(
                program,
                folders[0].clone(),
                state.link_group(),
                events.clone(),
                log_receiver,
            )),
            bird: Bird::new(state.join(bird::FOLDER), Ipv4Addr::LOCALHOST, events.clone()),
            bridge,
            bridge_filter: None,
            folders,
            events,
            daemons: Mutex::default(),
        })
    }

    /// Has measurements say when the host's firewall drops what its bridges forward.
    pub fn watch_bridge_filter(&mut self) {
        self.bridge_filter = Some(BridgeFilterCache::default());
    }

    pub fn set_router_id(&mut self, id: Ipv4Addr) {
        self.bird.router_id = id;
    }

    /// Removes every load balancer made from this state folder, also those that only their
    /// processes still tell of. Their links are the switch's to purge. Returns how many there were.
    pub async fn purge(&self) -> anyhow::Result<usize> {
        self.bird.stop().await?;
        let mut ids = self.running_load_balancers()?;
        ids.extend(self.orders.list()?.into_iter().map(|(id, _)| id));
        for id in &ids {
            for step in [Step::StopKeepalived, Step::StopProxy, Step::DeleteNamespace, Step::Forget] {
                self.apply(*id, &step).await?;
            }
        }
        self.haproxy.purge_cgroups()?;
        Ok(ids.len())
    }

    /// Adds to the cached state what the kernel sends no notices about.
    async fn inspect_namespace(
        &self,
        namespace: &Namespace,
        namespace_cache: &NamespaceCache,
    ) -> anyhow::Result<Device> {
        let mut device = namespace_cache.device.clone();
        if namespace_cache.forwards {
            device.rules = Some(Forwarding(namespace).inspect().await?);
        }
        if namespace_cache.have_sysctls_drifted(namespace)? {
            device.drift.insert(Drift::Sysctls);
        }
        if self.bridge.is_some() {
            device.drift.extend(self.links.host_drift(&namespace_cache.device).await?);
        }
        Ok(device)
    }

    async fn mend(&self, id: LoadBalancerId, daemons: &mut Daemons) -> anyhow::Result<()> {
        let (namespace, namespace_cache) = daemons.refresh_namespace(id).await?.context("the namespace is missing")?;
        drift::mend(&namespace, namespace_cache.sysctls()).await?;
        if self.bridge.is_some() {
            self.links.mend_host_ends(&namespace_cache.device).await?;
        }
        Ok(())
    }

    fn running_load_balancers(&self) -> anyhow::Result<BTreeSet<LoadBalancerId>> {
        Ok(&owners_under(&self.folders[0])? | &owners_under(&self.folders[1])?)
    }

    /// Also keeps a write that outlived its dropped call from landing after a later one.
    async fn lock(&self, id: LoadBalancerId) -> OwnedMutexGuard<Daemons> {
        let new = || {
            let keepalived = Keepalived::new(self.folders[1].join(id.to_string()), id, self.events.clone());
            Arc::new(tokio::sync::Mutex::new(Daemons {
                proxy: HaproxyProcess::new(self.haproxy.clone(), id),
                keepalived,
                namespace_cache: None,
            }))
        };
        let daemons = self.daemons.lock().unwrap_or_else(PoisonError::into_inner).entry(id).or_insert_with(new).clone();
        daemons.lock_owned().await
    }
}

impl DeviceDriver for NamespaceDriver {
    async fn saved_orders(&self) -> anyhow::Result<Vec<(LoadBalancerId, Option<Order>)>> {
        let mut orders = self.orders.list()?;
        let mut running = self.running_load_balancers()?;
        running.retain(|id| orders.iter().all(|(known, _)| known != id));
        // One lost file is no worse than a damaged one.
        for id in running.extract_if(.., |id| self.folders.iter().any(|folder| folder.join(id.to_string()).exists())) {
            tracing::error!("orders/{id}.json is missing; what runs is left until the controller sends another");
            orders.push((id, None));
        }
        // Their addresses are known to nobody, and would be given out again.
        ensure!(
            running.is_empty(),
            "{} load balancer(s) still run from a state folder that was lost: restore it, or run `lbaasd purge`",
            running.len()
        );
        for order in orders.iter().filter_map(|(_, order)| order.as_ref()) {
            self.lock(order.id).await.proxy.note_order(order);
        }
        Ok(orders)
    }

    async fn inspect(&self, id: LoadBalancerId) -> anyhow::Result<Device> {
        let mut daemons = self.lock(id).await;
        let mut device = match daemons.refresh_namespace(id).await? {
            Some((namespace, namespace_cache)) => self.inspect_namespace(&namespace, namespace_cache).await?,
            None => Device::default(),
        };
        (device.proxy, device.keepalived) = (daemons.proxy.inspect()?, daemons.keepalived.inspect()?);
        device.bgp_routes = self.bird.routes_of(id).await;
        if let Some(bridge) = &self.bridge {
            bridge.mark_unplugged(&mut device).await;
        }
        Ok(device)
    }

    async fn measure(&self, id: LoadBalancerId) -> anyhow::Result<Measurement> {
        let mut daemons = self.lock(id).await;
        let mut measurement = daemons.proxy.measure().await?;
        if let Some(filter) = &self.bridge_filter {
            measurement.bridge_filter = filter.get().await;
        }
        let Some((namespace, namespace_cache)) = daemons.refresh_namespace(id).await? else {
            // A reading without the table would have its counters counted again later.
            ensure!(measurement.listeners.readings.is_empty(), "the namespace has lost its name");
            return Ok(measurement);
        };
        let has_shared_vips = !namespace_cache.device.shared_vips.is_empty();
        if namespace_cache.forwards {
            Forwarding(&namespace).measure(&mut measurement).await?;
        }
        measurement.holds_vips = has_shared_vips && daemons.keepalived.is_in_use();
        Ok(measurement)
    }

    fn start_progress(&self, id: LoadBalancerId) -> Option<u64> {
        self.haproxy.start_progress(id)
    }

    async fn probe(&self, id: LoadBalancerId, probe: &Probe) -> anyhow::Result<ProbeResults> {
        probes::run(id, &Namespace::require(id)?, probe).await
    }

    fn has_peers(&self) -> bool {
        self.bird.has_peers()
    }

    async fn peer(&self, peerings: Option<Peerings>) -> BgpSessions {
        self.bird.peer(peerings).await
    }

    async fn apply(&self, id: LoadBalancerId, step: &Step) -> anyhow::Result<()> {
        let mut daemons = self.lock(id).await;
        // The kernel may tell of a lost carrier a second late, so an order is always compared with a new look.
        daemons.namespace_cache = None;
        let proxy = &mut daemons.proxy;
        match step {
            Step::Save(order) => {
                proxy.note_order(order);
                self.orders.save(order.clone(), daemons).await
            }
            Step::AnnounceArrival(port) => {
                tokio::spawn(Links::announce_arrival(id, port.clone(), &ARRIVAL_PAUSES));
                Ok(())
            }
            Step::CreateNamespace => Namespace::create(id).await,
            Step::CreateLink(name) => self.links.create(&Namespace::require(id)?, name).await,
            Step::ConfigureLink(port) => self.links.configure(&Namespace::require(id)?, port).await,
            Step::Mend(drift) => {
                tracing::info!(load_balancer = %id, "mending {}", in_words(drift));
                self.mend(id, &mut daemons).await
            }
            Step::DeleteAddresses(addresses) => Links::delete_addresses(&Namespace::require(id)?, addresses).await,
            Step::AddVips(link, vips) => Links::add_vips(&Namespace::require(id)?, link, vips).await,
            Step::SetRoutes(routes) => Links::set_routes(&Namespace::require(id)?, routes).await,
            Step::AwaitCarrier(port) => {
                let namespace = Namespace::require(id)?;
                if let Some(bridge) = &self.bridge {
                    bridge.plug(id, &namespace, port).await?;
                    self.links.raise(&port.link()).await?;
                    tokio::spawn(Links::announce_arrival(id, port.clone(), &WIRING_PAUSES));
                }
                self.links.await_carrier(&namespace, &port.link()).await
            }
            Step::Announce(port) => Links::announce(&Namespace::require(id)?, port).await,
            Step::RenameNamespace => Namespace::name(id, &format!("/proc/{}/ns/net", proxy.pid()?)),
            Step::StartOrReloadProxy(config, secrets) => {
                proxy.start_or_reload(&Namespace::require(id)?, config, secrets).await
            }
            Step::KillProxy => proxy.kill().await,
            Step::LoadRules(rules) => Forwarding(&Namespace::require(id)?).load(rules).await,
            Step::DropRules => Forwarding(&Namespace::require(id)?).drop_rules().await,
            Step::RunKeepalived(vrrp) => {
                daemons.stop_keepalived(id).await?;
                daemons.keepalived.start(&Namespace::require(id)?, &vrrp.text).await
            }
            Step::ReloadKeepalived(vrrp) => daemons.keepalived.reload(&vrrp.text),
            Step::StopKeepalived => daemons.stop_keepalived(id).await,
            Step::AwaitElection(vip) => probes::await_answer(&Namespace::require(id)?, *vip).await,
            Step::UpdateAtRuntime(config, runtime_changes, secrets) => {
                proxy.update_at_runtime(config, runtime_changes, secrets).await
            }
            Step::StopProxy => proxy.stop().await,
            Step::AnnounceRoutes(routes) => self.bird.announce(id, routes).await,
            Step::WithdrawRoutes => self.bird.withdraw(id).await,
            Step::AwaitSiblings(siblings) => {
                await_siblings(&Namespace::require(id)?, siblings).await;
                Ok(())
            }
            Step::AwaitStickTables => {
                proxy.await_stick_tables().await;
                Ok(())
            }
            Step::AwaitRouters => {
                tokio::time::sleep(TIME_TO_CONVERGE).await;
                Ok(())
            }
            Step::DeleteLink(name) => {
                if let Some(bridge) = &self.bridge {
                    bridge.unplug(name).await?;
                }
                Links::delete(&Namespace::require(id)?, name).await
            }
            Step::DeleteNamespace => {
                if let Some(bridge) = &self.bridge {
                    bridge.unplug_all(id).await?;
                }
                Namespace::delete(id)
            }
            Step::Forget => {
                self.orders.forget(id, daemons).await?;
                self.daemons.lock().unwrap_or_else(PoisonError::into_inner).remove(&id);
                Ok(())
            }
        }
    }
}
