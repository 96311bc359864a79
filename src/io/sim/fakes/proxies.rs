//! haproxy's processes and files: what each would serve, and what it has counted.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Context;
use lbaasd_core::agent::{Failure, HaproxyOnHost, HaproxyState};
use lbaasd_core::dataplane::haproxy::{
    CONFIG_FILE, LingeringMembers, Loaded, OldWorkers, Rendered, RuntimeChanges, TimeSlice, TimeSlicing, WeightsUpdate,
};
use lbaasd_core::model::*;
use lbaasd_core::protocol::{CheckResult, Health, Measurement, PoolSpec, ProxySpec, ProxyUsage, Secrets};
use lbaasd_core::time::Uptime;

use super::answers::Answers;
use super::kernel::Namespace;
use super::servers::DisabledServers;
use crate::io::sim::situations::{Situation, elapsed, reach, reach_if};

/// On each listener.
const SURGE_CLIENTS: u64 = 4_000;

#[derive(Default)]
pub struct Proxies {
    pub running: BTreeMap<LoadBalancerId, Process>,
    folders: BTreeMap<LoadBalancerId, Folder>,
    /// What only the running agent knows: whom it watches, what it has replaced, which members linger, and who is busy.
    watched: BTreeSet<LoadBalancerId>,
    old_workers: BTreeMap<LoadBalancerId, OldWorkers<Process>>,
    lingering: BTreeMap<LoadBalancerId, LingeringMembers>,
    time_slicing: BTreeMap<LoadBalancerId, TimeSlicing>,
    /// Members at these addresses fail their checks.
    pub sick_members: BTreeSet<IpAddr>,
    /// Members at these addresses fail their clients, whatever their checks say.
    pub failing_members: BTreeSet<IpAddr>,
    /// This haproxy refuses pools that are not round robin, and a connection limit of 1001.
    pub fussy: bool,
    /// Those that it refused with no good version to fall back on, since the checks last looked.
    pub refused_anew: BTreeSet<LoadBalancerId>,
    /// Each change to a proxy takes effect, and fails before it is recorded.
    pub interrupts_changes: bool,
    /// These take longer to start than a step has.
    pub slow_to_start: BTreeSet<LoadBalancerId>,
    /// Goes up while any of them is starting.
    pub start_progress: u64,
    /// These have thousands of clients, who keep all their threads busy.
    pub surges: BTreeSet<LoadBalancerId>,
    /// Those whose agent has ever read that, and which may therefore have grown.
    pub had_surge: BTreeSet<LoadBalancerId>,
    /// Keeps process keys apart from those of other hosts.
    pub last_key: u64,
}

#[derive(Default)]
struct Folder {
    changing: bool,
    loaded: Option<Arc<Loaded>>,
    secrets: BTreeSet<SecretDigest>,
}

pub struct Process {
    key: ProcessKey,
    pub namespace: u64,
    pub spec: ProxySpec,
    pub counters: BTreeMap<ListenerId, Counters>,
    pub answers: Answers,
    pub hung: bool,
    pub time_slice: TimeSlice,
    disabled: DisabledServers,
}

impl Proxies {
    pub fn owners(&self) -> impl Iterator<Item = LoadBalancerId> {
        self.running.keys().chain(self.folders.keys()).copied()
    }

    pub fn forget_agent(&mut self) {
        self.watched.clear();
        self.old_workers.clear();
        self.lingering.clear();
        self.time_slicing.clear();
    }

    pub fn reboot(&mut self, files_survive: bool) {
        self.running.clear();
        if !files_survive {
            for folder in self.folders.values_mut() {
                *folder = Folder::default();
            }
        }
    }

    /// Returns whether the agent gets to hear of it.
    pub fn kill(&mut self, id: LoadBalancerId) -> bool {
        self.running.remove(&id).is_some() & self.watched.remove(&id)
    }

    pub fn inspect(&mut self, id: LoadBalancerId) -> HaproxyState {
        let state = self.look(id).state();
        reach_if(state.running && self.watched.insert(id) && !state.interrupted, Situation::AdoptionAfterRestart);
        state
    }

    fn look(&self, id: LoadBalancerId) -> HaproxyOnHost {
        let folder = self.folders.get(&id);
        let is_running = self.running.contains_key(&id);
        HaproxyOnHost {
            has_folder: folder.is_some(),
            is_running,
            has_admin_socket: is_running,
            has_change_marker: folder.is_some_and(|folder| folder.changing),
            last_good: folder.and_then(|folder| folder.loaded.clone()),
            is_outdated: false,
        }
    }

    pub fn begin_change(&mut self, id: LoadBalancerId) {
        self.folders.entry(id).or_default().changing = true;
    }

    pub fn end_change(&mut self, id: LoadBalancerId, config: &Rendered) {
        let loaded = Some(Arc::new(config.loaded.clone()));
        let secrets = config.secrets().cloned().collect();
        self.folders.insert(id, Folder { changing: false, loaded, secrets });
        self.watched.insert(id);
    }

    pub fn launch(
        &mut self,
        id: LoadBalancerId,
        namespace: &Namespace,
        config: &Rendered,
        secrets: &Secrets,
    ) -> Result<(), Failure> {
        self.check_answers(id)?;
        let plan = self.look(id).plan_reload();
        self.begin_change(id);
        let spec = &config.loaded.spec;
        let on_disk = &mut self.folders.entry(id).or_default().secrets;
        on_disk.extend(secrets.keys().cloned());
        let missing = config
            .secrets()
            .find(|digest| !on_disk.contains(digest))
            .map(|digest| format!("unable to load {digest:?}"));
        if let Some(complaint) = missing.or_else(|| self.complaint(namespace, config)) {
            let folder = self.folders.entry(id).or_default();
            folder.changing = plan.fallback.is_none();
            self.refused_anew.extend((self.fussy && folder.loaded.is_none()).then_some(id));
            return Err(Failure::Rejected(format!("[ALERT]    (1) : {complaint}")));
        }
        reach_if(plan.kill_unfinished_starts, Situation::InterruptedChangeRedone);
        reach_if(spec.listeners.values().any(|listener| listener.policies.len() > 1), Situation::PolicyServed);
        reach_if(u8::from(spec.size.threads) > 1 && !self.had_surge.contains(&id), Situation::FlavorServed);
        reach_if(spec.vips.len() > 1, Situation::AdditionalVipServed);
        reach_if(config.secrets().next().is_some(), Situation::SecretDelivered);
        let new = Process {
            time_slice: TimeSlice::Default,
            key: self.new_key(),
            namespace: namespace.serial,
            spec: spec.clone(),
            counters: BTreeMap::new(),
            answers: Answers::default(),
            hung: false,
            disabled: DisabledServers::default(),
        };
        self.watched.remove(&id);
        self.lingering.remove(&id);
        if let Some(old) = self.running.insert(id, new) {
            reach(Situation::Reloaded);
            drop(self.old_workers.entry(id).or_default().add(old, |_| true));
        }
        Ok(())
    }

    pub fn new_key(&mut self) -> ProcessKey {
        self.last_key += 1;
        ProcessKey(self.last_key)
    }

    fn check_answers(&self, id: LoadBalancerId) -> Result<(), Failure> {
        if self.running.get(&id).is_some_and(|process| process.hung) { Err(Failure::Unresponsive) } else { Ok(()) }
    }

    fn complaint(&self, namespace: &Namespace, config: &Rendered) -> Option<String> {
        let spec = &config.loaded.spec;
        let is_disliked =
            |line: &str| ["balance leastconn", "balance source", "maxconn 1001"].iter().any(|end| line.ends_with(end));
        let mut lines = config.text.lines().enumerate().skip_while(|(_, line)| !line.starts_with("frontend"));
        if let Some((index, _)) = lines.find(|(_, line)| self.fussy && is_disliked(line)) {
            return Some(format!("config : parsing [{CONFIG_FILE}:{}] : not today", index + 1));
        }
        let listener = spec
            .proxied()
            .map(|(id, _)| id)
            .next()
            .filter(|_| spec.pair.is_none() && !spec.vips.iter().all(|vip| namespace.has(*vip)))?;
        Some(format!("Binding for frontend {listener}: cannot bind socket (Cannot assign requested address)"))
    }

    /// Changes only what the runtime changes say, so a wrong or missing one shows in what is served.
    pub fn update_at_runtime(
        &mut self,
        id: LoadBalancerId,
        config: &Rendered,
        runtime_changes: &RuntimeChanges,
        secrets: &Secrets,
    ) -> anyhow::Result<()> {
        let mut wanted = config.loaded.spec.clone();
        self.running.get(&id).context("haproxy's admin socket is missing")?;
        self.check_answers(id)?;
        self.begin_change(id);
        let on_disk = &mut self.folders.entry(id).or_default().secrets;
        on_disk.extend(secrets.keys().filter(|_| !runtime_changes.renewals.is_empty()).cloned());
        anyhow::ensure!(config.secrets().all(|digest| on_disk.contains(digest)), "No such file or directory");
        let Process { spec, disabled, .. } = self.running.get_mut(&id).context("haproxy has gone")?;
        let lingering = self.lingering.entry(id).or_default();
        for (id, listener) in
            wanted.listeners.iter_mut().filter(|(id, _)| runtime_changes.renewals.iter().all(|(own, _)| own != *id))
        {
            let old = spec.listeners.get(id).and_then(|old| old.options.tls.as_ref());
            let stale = listener
                .options
                .tls
                .as_mut()
                .zip(old)
                .filter(|(new, old)| new.certificate.digest != old.certificate.digest);
            if let Some((new, old)) = stale {
                new.certificate = old.certificate.clone();
            }
        }
        reach_if(!runtime_changes.weights.is_empty(), Situation::WeightsChangedWithoutReload);
        keep_unsent_weights(spec, &mut wanted, runtime_changes);
        // Only which servers it has, and their weights, can differ from the text that it read.
        let mut servers = disabled.update(lingering, &runtime_changes.members, spec, &wanted)?;
        *spec = wanted;
        for (id, pool) in &mut spec.pools {
            let mut running = servers.remove(id).unwrap_or_default();
            // haproxy is not told where to check a member that it does not check.
            for (member, wanted) in pool.members.iter().filter(|_| pool.proxy_check().is_none()) {
                running.entry(*member).and_modify(|server| {
                    (server.monitor_address, server.monitor_port) = (wanted.monitor_address, wanted.monitor_port);
                });
            }
            spec.down.retain(|member| !running.contains_key(member));
            pool.members.retain(|member, _| spec.down.contains(member));
            pool.members.extend(running);
        }
        Ok(())
    }

    pub fn stop(&mut self, id: LoadBalancerId, with_files: bool) {
        self.kill(id);
        self.old_workers.remove(&id);
        self.folders.retain(|other, _| *other != id || !with_files);
    }

    pub fn measure(&mut self, id: LoadBalancerId) -> Result<Measurement, Failure> {
        self.check_answers(id)?;
        let mut measurement = Measurement::default();
        // Each has finished its connections by now.
        for old in self.old_workers.remove(&id).unwrap_or_default().iter() {
            measurement.listeners.readings.insert(old.key, old.counters.clone());
        }
        if let Some(process) = self.running.get(&id) {
            measurement.listeners.readings.insert(process.key, process.counters.clone());
            process.answers.measure(process.key, &mut measurement);
            if self.surges.contains(&id) {
                self.had_surge.insert(id);
                measurement.listeners.active.extend(process.spec.proxied().map(|(id, _)| (*id, SURGE_CLIENTS)));
                let cpu_time = elapsed() * u8::from(process.spec.size.threads).into();
                measurement.usage = Some(ProxyUsage { process: process.key, cpu_time, has_old_workers: false });
            }
            let checked =
                process.spec.pools.values().filter(|pool| pool.proxy_check().is_some()).flat_map(|pool| &pool.members);
            measurement
                .checks
                .extend(checked.map(|(member, server)| (*member, self.check(server.monitor_socket().ip()))));
        }
        if let Some(process) = self.running.get_mut(&id) {
            let cpu_time = measurement.usage.map(|usage| usage.cpu_time);
            let slice = self.time_slicing.entry(id).or_default().on_reading(Uptime(elapsed()), process.key, cpu_time);
            process.time_slice = slice.unwrap_or(process.time_slice);
        }
        Ok(measurement)
    }

    pub fn check(&self, member: IpAddr) -> CheckResult {
        CheckResult { health: if self.is_sick(member) { Health::Down } else { Health::Up }, words: String::new() }
    }

    /// The load balancers whose haproxy checks one of these addresses, and has an agent listening.
    pub fn checking(&self, addresses: &BTreeSet<IpAddr>) -> impl Iterator<Item = LoadBalancerId> {
        let checks = |pool: &PoolSpec| {
            pool.proxy_check().is_some()
                && pool.members.values().any(|server| addresses.contains(&server.monitor_socket().ip()))
        };
        let watched = self.running.iter().filter(|(id, process)| self.watched.contains(id) && !process.hung);
        watched.filter(move |(_, process)| process.spec.pools.values().map(Box::as_ref).any(checks)).map(|(id, _)| *id)
    }

    pub fn is_sick(&self, member: IpAddr) -> bool {
        self.sick_members.contains(&member)
    }
}

/// A policy's pools keep their old weights unless a change names its entry of its listener's map.
fn keep_unsent_weights(running: &ProxySpec, wanted: &mut ProxySpec, changes: &RuntimeChanges) {
    for (id, listener) in &mut wanted.listeners {
        let old_policies = running.listeners.get(id).into_iter().flat_map(|old| &old.policies);
        for ((number, policy), old) in (1..).zip(&mut listener.policies).zip(old_policies) {
            let is_its_entry =
                |it: &WeightsUpdate| it.map.contains(&id.to_string()) && it.key == format!("{number}:weights");
            if let (PolicyTarget::Pools(pools), PolicyTarget::Pools(old)) = (&mut policy.verdict, &old.verdict)
                && !changes.weights.iter().any(is_its_entry)
            {
                pools.iter_mut().zip(old).for_each(|(pool, old)| pool.weight = old.weight);
            }
        }
    }
}
