//! The device driver and the switch over a fake host, with a fault point round every effect.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use lbaasd_core::agent::{Device, Event, Probe, ProbeResults, Step, TIME_TO_CONVERGE};
use lbaasd_core::l2::{HostLinks, SwitchEvent, SwitchTask};
use lbaasd_core::model::LoadBalancerId;
use lbaasd_core::protocol::{BgpSessions, LinkName, Measurement, Order, Peerings, PortSpec, Wiring};
use tokio::sync::mpsc;

use super::process::Process;
use super::{Fabric, FakeHost};
use crate::io::host::{DeviceDriver, Switch};
use crate::io::real::host::links::ARRIVAL_PAUSES;
use crate::io::sim::Shared;
use crate::io::sim::situations::{Situation, reach, reach_if};

#[derive(Clone)]
pub struct FakeDriver {
    fabric: Fabric,
    index: usize,
    host: Shared<FakeHost>,
    process: Process,
}

impl FakeDriver {
    /// A new one stands for a newly started agent, which knows nothing of the last one's.
    pub(in crate::io) fn new(
        fabric: Fabric,
        index: usize,
        process: Process,
        events: mpsc::Sender<Event>,
        switch_events: mpsc::Sender<SwitchEvent>,
    ) -> Self {
        let host = fabric.0[index].clone();
        host.lock().listeners = Some((events, switch_events));
        host.lock().proxies.forget_agent();
        Self { fabric, index, host, process }
    }

    /// Runs an effect unless a fault gets there first. `effect` is told whether to finish.
    async fn attempt<T>(&self, effect: impl FnOnce(&mut FakeHost, bool) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let process = &self.process;
        process.take_time().await;
        if process.strikes(|rates| rates.step_fails) {
            reach(Situation::StepFailed);
            bail!("simulated failure");
        }
        if process.strikes(|rates| rates.step_hangs) {
            reach(Situation::StepHung);
            return std::future::pending().await;
        }
        let crashes = process.strikes(|rates| rates.agent_crashes);
        let half_done = process.strikes(|rates| rates.step_half_done) || crashes && process.toss();
        let result = effect(&mut self.host.lock(), !half_done);
        reach_if(half_done, Situation::StepHalfDone);
        if crashes {
            reach(Situation::CrashBetweenSteps);
            return process.die().await;
        }
        ensure!(!half_done, "simulated failure half way");
        result
    }

    async fn await_carrier(&self, id: LoadBalancerId, name: &LinkName) -> anyhow::Result<()> {
        for _ in 0..100 {
            self.host.lock().kernel.link(id, name)?;
            if self.host.lock().kernel.inspect(id).links.get(name).is_some_and(|link| link.carrier) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        bail!("the L2 agent did not bring it up")
    }
}

impl DeviceDriver for FakeDriver {
    async fn saved_orders(&self) -> anyhow::Result<Vec<(LoadBalancerId, Option<Order>)>> {
        let host = self.host.lock();
        reach_if(host.orders.keys().any(|id| host.unreadable.contains(id)), Situation::OrderUnreadable);
        Ok(host
            .orders
            .iter()
            .map(|(id, order)| (*id, (!host.unreadable.contains(id)).then(|| order.clone())))
            .collect())
    }

    async fn inspect(&self, id: LoadBalancerId) -> anyhow::Result<Device> {
        self.attempt(|host, _| {
            Ok(Device {
                proxy: host.proxies.inspect(id),
                keepalived: host.inspect_keepalived(id),
                bgp_routes: host.bird.routes.get(&id).cloned(),
                ..host.kernel.inspect(id)
            })
        })
        .await
        .inspect(|_| self.host.lock().bird.note_inspection(id))
    }

    async fn measure(&self, id: LoadBalancerId) -> anyhow::Result<Measurement> {
        self.attempt(|host, _| {
            let mut measurement = host.proxies.measure(id)?;
            let Ok(namespace) = host.kernel.named(id) else {
                ensure!(measurement.listeners.readings.is_empty(), "the namespace has lost its name");
                return Ok(measurement);
            };
            measurement.holds_vips = !namespace.shared_vips.is_empty() && host.keepaliveds.contains_key(&id);
            let table = namespace.table.as_ref();
            measurement.listeners.readings.extend(table.map(|table| (table.key, table.counters.clone())));
            Ok(measurement)
        })
        .await
    }

    fn start_progress(&self, id: LoadBalancerId) -> Option<u64> {
        let host = self.host.lock();
        host.proxies.slow_to_start.contains(&id).then_some(host.proxies.start_progress)
    }

    async fn probe(&self, id: LoadBalancerId, probe: &Probe) -> anyhow::Result<ProbeResults> {
        self.attempt(|host, _| {
            host.kernel.named(id)?;
            Ok(probe.targets.iter().map(|(member, target)| (*member, host.proxies.check(target.ip()))).collect())
        })
        .await
    }

    fn has_peers(&self) -> bool {
        !self.host.lock().bird.peerings.is_empty()
    }

    async fn peer(&self, peerings: Option<Peerings>) -> BgpSessions {
        self.process.take_time().await;
        self.host.lock().peer(peerings)
    }

    async fn apply(&self, id: LoadBalancerId, step: &Step) -> anyhow::Result<()> {
        if let Step::AwaitSiblings(_) = step {
            return Ok(());
        }
        if let Step::AwaitRouters | Step::AwaitStickTables = step {
            tokio::time::sleep(TIME_TO_CONVERGE).await;
            return Ok(());
        }
        if let Step::AwaitCarrier(port) = step {
            return self.await_carrier(id, &port.link()).await;
        }
        if matches!(step, Step::StartOrReloadProxy(..)) && self.host.lock().proxies.slow_to_start.contains(&id) {
            for _ in 0..SLOW_START.as_secs() {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.host.lock().proxies.start_progress += 1;
            }
        }
        if let Step::AnnounceArrival(port) = step
            && self.host.lock().lan_port.is_some()
        {
            tokio::spawn(announce_arrival(self.host.clone(), port.clone()));
        }
        if let Step::AwaitElection(vip) = step {
            while !self.fabric.view().is_elected((self.index, id), *vip) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            return Ok(());
        }
        self.attempt(|host, whole| {
            let result = host.step(id, step, whole);
            host.bird.note_step(id, step);
            host.settle(match step {
                Step::CreateLink(name) | Step::DeleteLink(name) => Some(name.clone()),
                _ => None,
            });
            result
        })
        .await
    }
}

/// With the real driver's pauses.
async fn announce_arrival(host: Shared<FakeHost>, port: PortSpec) {
    for pause in ARRIVAL_PAUSES {
        tokio::time::sleep(pause).await;
        host.lock().announce(&port);
    }
}

impl Switch for FakeDriver {
    fn remembered(&self) -> Option<Wiring> {
        let host = self.host.lock();
        host.wiring.clone().filter(|_| !host.wiring_is_outdated)
    }

    async fn run(&self, task: &SwitchTask) -> anyhow::Result<HostLinks> {
        // An empty file in memory, which neither fails nor takes time.
        if let SwitchTask::MarkOutdated(is_outdated) = task {
            self.host.lock().wiring_is_outdated = *is_outdated;
            return Ok(HostLinks::new());
        }
        let changed = task.subject().filter(|_| !matches!(task, SwitchTask::Look(_)));
        while changed.is_some() && changed == self.host.lock().stuck_link.as_ref() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        if let SwitchTask::WireIfUnclaimed { plug, addresses } = task {
            let view = self.fabric.view();
            let claimed = addresses
                .iter()
                .find(|address| !view.answering(view.client(self.index, &plug.bridge), **address).is_empty());
            reach(if claimed.is_some() { Situation::ProbeKeptAPortDown } else { Situation::ProbeLetAPortUp });
            ensure!(claimed.is_none(), "{claimed:?} is in use elsewhere");
        }
        self.attempt(|host, whole| {
            if let SwitchTask::Remember(wiring) = task {
                ensure!(!host.is_full, "simulated full disk");
                host.wiring = Some(wiring.clone());
            }
            let before = host.kernel.host_links.clone();
            let fence = host.kernel.fence.clone();
            host.kernel.switch(task, whole)?;
            reach_if(matches!(task, SwitchTask::Unfit(..)), Situation::RouterLeftAHost);
            let mut links = host.kernel.host_links.clone();
            reach_if(host.kernel.fence.len() > fence.len(), Situation::StaleHostFenced);
            if links != before || host.kernel.fence != fence {
                host.settle(
                    before.keys().chain(links.keys()).filter(|name| before.get(name) != links.get(name)).cloned(),
                );
            }
            links.retain(|name, _| task.subject().is_none_or(|subject| subject == name));
            Ok(links)
        })
        .await
    }
}

impl FakeHost {
    /// A step that is not `whole` stops where the real one could. An atomic one takes effect.
    fn step(&mut self, id: LoadBalancerId, step: &Step, whole: bool) -> anyhow::Result<()> {
        match step {
            Step::Save(_) if self.is_full => {
                reach(Situation::OrderNotSaved);
                bail!("simulated full disk")
            }
            Step::StartOrReloadProxy(..) | Step::UpdateAtRuntime(..) if whole && self.proxies.interrupts_changes => {
                self.step(id, step, false)?;
                bail!("simulated failure half way")
            }
            Step::Save(order) => self.save(order),
            Step::CreateNamespace => {
                reach_if(self.proxies.owners().any(|owner| owner == id), Situation::RebuiltAfterReboot);
                self.kernel.create_namespace(id);
            }
            Step::CreateLink(name) => self.kernel.create_link(id, name)?,
            Step::ConfigureLink(port) => self.kernel.configure(id, port, whole)?,
            Step::Mend(_) => {
                reach(Situation::NamespaceMended);
                self.kernel.named(id)?.drift.clear();
            }
            Step::DeleteAddresses(addresses) => self.kernel.delete_addresses(id, addresses)?,
            Step::AddVips(link, vips) => {
                self.kernel.link(id, link)?;
                let namespace = self.kernel.named(id)?;
                namespace.shared_vips.extend(vips);
                namespace.vip_link = Some(link.clone());
            }
            Step::SetRoutes(routes) => self.kernel.set_routes(id, routes)?,
            Step::AwaitCarrier(_)
            | Step::AwaitElection(_)
            | Step::AwaitRouters
            | Step::AwaitSiblings(_)
            | Step::AwaitStickTables => {}
            Step::AnnounceRoutes(routes) => self.announce_routes(id, routes)?,
            Step::WithdrawRoutes => drop(self.bird.routes.remove(&id)),
            Step::RunKeepalived(vrrp) => self.run_keepalived(id, vrrp, whole)?,
            Step::ReloadKeepalived(vrrp) => self.reload_keepalived(id, vrrp)?,
            Step::StopKeepalived => self.stop_keepalived(id, whole),
            Step::Announce(port) => {
                self.kernel.link(id, &port.link())?;
                self.announce(port);
            }
            Step::AnnounceArrival(_) => {}
            Step::RenameNamespace => {
                reach(Situation::NamespaceRenamed);
                self.kernel.name(self.proxies.running.get(&id).context("haproxy is not running")?.namespace);
            }
            Step::KillProxy => {
                reach(Situation::HungProxyKilled);
                self.proxies.stop(id, false);
            }
            Step::LoadRules(rules) => {
                reach_if(!rules.spec.down.is_empty(), Situation::ProbedMemberLeftOut);
                self.kernel.load_rules(id, rules, self.proxies.new_key(), whole)?;
            }
            Step::DropRules => self.kernel.named(id)?.table = None,
            Step::StartOrReloadProxy(config, secrets) => {
                let before = self.proxies.inspect(id);
                self.proxies.launch(id, self.kernel.named(id)?, config, secrets)?;
                let is_resized = before.last_good.as_ref().is_some_and(|it| it.is_resized_in(&config.loaded));
                self.resizes += u64::from(is_resized && self.proxies.had_surge.contains(&id));
                let restarted = !before.running && before.last_good.is_some();
                reach_if(restarted, Situation::ProxyRestarted);
                reach_if(restarted && !self.connected, Situation::ProxyRestartedWithoutController);
                whole.then(|| self.proxies.end_change(id, config));
            }
            Step::UpdateAtRuntime(config, runtime_changes, secrets) => {
                let mut done = runtime_changes.clone();
                done.members.truncate(if whole { usize::MAX } else { runtime_changes.members.len().div_ceil(2) });
                self.proxies.update_at_runtime(id, config, &done, secrets)?;
                reach_if(whole && !runtime_changes.renewals.is_empty(), Situation::CertificateRenewed);
                reach_if(whole, Situation::UpdatedWithoutReload);
                whole.then(|| self.proxies.end_change(id, config));
            }
            Step::StopProxy => self.proxies.stop(id, whole),
            Step::DeleteLink(name) => {
                reach_if(
                    self.orders.get(&id).is_some_and(|order| order.spec.is_some()),
                    Situation::MemberPortUnplugged,
                );
                self.kernel.named(id)?;
                if self.kernel.link(id, name).is_ok() {
                    self.kernel.delete_link(name);
                }
            }
            Step::DeleteNamespace => self.kernel.unname(id),
            Step::Forget => drop(self.orders.remove(&id)),
        }
        Ok(())
    }

    fn announce(&mut self, port: &PortSpec) {
        self.broadcast_from(&LinkName::of_network(port.network), port.mac, Duration::ZERO);
    }

    fn save(&mut self, order: &Order) {
        let id = order.id;
        let new = order.stamp.version;
        self.kernel.table_of(id).into_iter().zip(&order.spec).for_each(|(table, spec)| table.relabel_if_equal(spec));
        let is_staged = |order: &Order| order.spec.as_ref().map(|spec| spec.staged);
        if self.unreadable.remove(&id) {
            self.orders.remove(&id);
        }
        let change = self.orders.get(&id).map(|old| (is_staged(old), is_staged(order)));
        reach_if(change == Some((Some(true), Some(false))), Situation::HandedOver);
        reach_if(change == Some((Some(true), None)), Situation::MoveCalledOff);
        if let Some(old) = self.orders.insert(id, order.clone()).map(|old| old.stamp.version).filter(|old| *old > new) {
            self.went_backwards = Some(format!("{id} went from version {old} to {new}"));
        }
    }
}

pub const SLOW_START: Duration = Duration::from_secs(21);
