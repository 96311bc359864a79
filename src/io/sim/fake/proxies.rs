//! haproxy's processes and files: what each would serve, and what it has counted.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;

use super::kernel::Namespace;
use crate::core::agent::{Failure, Loaded, Proxy};
use crate::core::model::*;
use crate::core::protocol::{Health, Measurement, PoolSpec, ProxySpec};
use crate::core::render::{CONFIG_FILE, MemberChange, Rendered, Tune};
use crate::io::sim::situations::{Situation, reach, reach_if};

#[derive(Default)]
pub struct Proxies {
    pub running: BTreeMap<LoadBalancerId, Process>,
    folders: BTreeMap<LoadBalancerId, Folder>,
    /// What only the running agent knows: whom it watches, and replaced processes' last counts.
    watched: BTreeSet<LoadBalancerId>,
    retired: BTreeMap<LoadBalancerId, Readings>,
    /// Members at these addresses fail their checks.
    pub sick_members: BTreeSet<IpAddr>,
    /// This haproxy refuses least-connections pools, and a connection limit of 1001.
    pub fussy: bool,
    /// Keeps process keys apart from those of other hosts.
    pub last_key: u64,
}

#[derive(Default)]
struct Folder {
    changing: bool,
    loaded: Option<Arc<Loaded>>,
}

pub struct Process {
    key: ProcessKey,
    pub namespace: u64,
    pub spec: ProxySpec,
    counters: BTreeMap<ListenerId, Counters>,
}

impl Proxies {
    pub fn owners(&self) -> impl Iterator<Item = LoadBalancerId> {
        self.running.keys().chain(self.folders.keys()).copied()
    }

    pub fn forget_agent(&mut self) {
        (self.watched, self.retired) = Default::default();
    }

    pub fn reboot(&mut self, files_survive: bool) {
        self.running.clear();
        if !files_survive {
            self.folders.values_mut().for_each(|folder| *folder = Folder::default());
        }
    }

    /// Returns whether the agent gets to hear of it.
    pub fn kill(&mut self, id: LoadBalancerId) -> bool {
        self.running.remove(&id).is_some() & self.watched.remove(&id)
    }

    pub fn inspect(&mut self, id: LoadBalancerId) -> Proxy {
        let (running, folder) = (self.running.contains_key(&id), self.folders.get(&id));
        let interrupted = folder.is_some_and(|folder| folder.changing);
        reach_if(running && self.watched.insert(id) && !interrupted, Situation::AdoptionAfterRestart);
        Proxy { running, interrupted, last_good: folder.and_then(|folder| folder.loaded.clone()) }
    }

    /// Returns whether an earlier change was left unfinished.
    pub fn begin_change(&mut self, id: LoadBalancerId) -> bool {
        std::mem::replace(&mut self.folders.entry(id).or_default().changing, true)
    }

    pub fn end_change(&mut self, id: LoadBalancerId, config: &Rendered) {
        self.folders.insert(id, Folder { changing: false, loaded: Some(Arc::new(config.loaded.clone())) });
        self.watched.insert(id);
    }

    pub fn launch(&mut self, id: LoadBalancerId, namespace: &Namespace, config: &Rendered) -> Result<(), Failure> {
        let (interrupted, spec) = (self.begin_change(id), &config.loaded.spec);
        if let Some(complaint) = self.complaint(namespace, config) {
            let folder = self.folders.entry(id).or_default();
            folder.changing = interrupted || folder.loaded.is_none();
            return Err(Failure::Rejected(format!("[ALERT]    (1) : {complaint}")));
        }
        reach_if(interrupted, Situation::InterruptedChangeRedone);
        self.last_key += 1;
        let counters = spec.listeners.keys().map(|listener| (*listener, Counters::default())).collect();
        let new = Process { key: ProcessKey(self.last_key), namespace: namespace.serial, spec: spec.clone(), counters };
        self.watched.remove(&id);
        if let Some(old) = self.running.insert(id, new) {
            reach(Situation::Reloaded);
            self.retired.entry(id).or_default().insert(old.key, old.counters);
        }
        Ok(())
    }

    fn complaint(&self, namespace: &Namespace, config: &Rendered) -> Option<String> {
        let spec = &config.loaded.spec;
        let is_disliked = |line: &str| line.ends_with("balance leastconn") || line.ends_with("maxconn 1001");
        let mut lines = config.text.lines().enumerate().skip_while(|(_, line)| !line.starts_with("frontend"));
        if let Some((index, _)) = lines.find(|(_, line)| self.fussy && is_disliked(line)) {
            return Some(format!("config : parsing [{CONFIG_FILE}:{}] : not today", index + 1));
        }
        let listener = spec.listeners.keys().next().filter(|_| !spec.vips.iter().all(|vip| namespace.has(*vip)))?;
        Some(format!("Binding for frontend {listener}: cannot bind socket (Cannot assign requested address)"))
    }

    /// Changes only what the tunes say, so a wrong or missing one shows in what is served.
    pub fn tune(&mut self, id: LoadBalancerId, wanted: &ProxySpec, tunes: &[Tune]) -> anyhow::Result<()> {
        self.running.get(&id).context("haproxy's admin socket is missing")?;
        self.begin_change(id);
        for Tune { pool, member, change, .. } in tunes {
            let members = self.running.get_mut(&id).and_then(|process| process.spec.pools.get_mut(pool));
            let members = &mut members.context("No such backend.")?.members;
            match change {
                MemberChange::Add => {
                    members.extend(wanted.pools.get(pool).and_then(|pool| pool.members.get_key_value(member)))
                }
                MemberChange::Reweight(weight) => members.get_mut(member).context("No such server.")?.weight = *weight,
                MemberChange::Remove => members.retain(|other, _| other != member),
            }
        }
        // A check's timing is written on each server's line, so a pool without one shows none.
        for (pool, running) in self.running.get_mut(&id).into_iter().flat_map(|process| &mut process.spec.pools) {
            running.check = wanted.pools.get(pool).and_then(|pool| pool.check.clone());
        }
        Ok(())
    }

    pub fn stop(&mut self, id: LoadBalancerId, with_files: bool) {
        self.kill(id);
        self.retired.remove(&id);
        self.folders.retain(|other, _| *other != id || !with_files);
    }

    pub fn measure(&mut self, id: LoadBalancerId) -> Measurement {
        let mut measurement =
            Measurement { readings: self.retired.remove(&id).unwrap_or_default(), ..Measurement::default() };
        if let Some(process) = self.running.get(&id) {
            measurement.readings.insert(process.key, process.counters.clone());
            for pool in process.spec.pools.values().filter(|pool| pool.check.is_some()) {
                let health = |server| if self.is_down(pool, server) { Health::Down } else { Health::Up };
                measurement.health.extend(pool.members.iter().map(|(member, server)| (*member, health(server))));
            }
        }
        measurement
    }

    pub fn take_request(&mut self, id: LoadBalancerId, port: u16) -> Option<BTreeSet<SocketAddr>> {
        let process = self.running.get_mut(&id)?;
        let (listener, _) = process.spec.listeners.iter().find(|(_, listener)| u16::from(listener.port) == port)?;
        let listener = *listener;
        process.counters.entry(listener).or_default().total_connections += 1;

        let spec = &self.running.get(&id)?.spec;
        let Some(pool) = spec.listeners.get(&listener)?.default_pool.and_then(|pool| spec.pools.get(&pool)) else {
            return Some(BTreeSet::new());
        };
        let usable = pool.members.values().filter(|server| u16::from(server.weight) > 0 && !self.is_down(pool, server));
        let use_backups = usable.clone().all(|server| server.backup);
        let chosen = usable.filter(|server| server.backup == use_backups);
        Some(chosen.map(|server| SocketAddr::new(server.address.ip(), server.port.into())).collect())
    }

    fn is_down(&self, pool: &PoolSpec, server: &Server) -> bool {
        pool.check.is_some() && self.sick_members.contains(&server.address.ip())
    }
}
