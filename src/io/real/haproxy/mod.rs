//! Running haproxy: one daemon for each load balancer, in a folder of its own. It is nobody's
//! child, so it outlives lbaasd, and a new lbaasd finds it through that folder.

mod admin;
mod cgroup_paths;
mod cgroups;
mod files;
mod full_logs;
mod handover;
mod old_workers;
mod program;
mod readings;
mod session;
mod siblings;
mod starts;

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;

use super::host::users::Users;
pub use cgroups::Cgroups;
pub use program::{OLDEST_HAPROXY, banner, find_program, haproxy_version};
pub use siblings::await_siblings;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::admin::Admin;
use self::full_logs::{Followers, FullLogs};
use self::handover::ListeningSockets;
use self::old_workers::{Inherited, RunningOldWorkers};
use self::program::Launch;
use self::readings::Readings;
use self::session::AdminSession;
use self::starts::Starts;
use super::access_log::LogReceiver;
use super::host::namespace::Namespace;
use super::host::process::{Process, Watch};
use super::host::scheduling::set_time_slice;
use super::state_dir::{create_private_dir, found, read_json, write_if_changed};
use crate::io::clock::Clock;
use lbaasd_core::Json;
use lbaasd_core::agent::{Event, Failure, HaproxyOnHost, HaproxyState, Replaces};
use lbaasd_core::dataplane;
use lbaasd_core::dataplane::haproxy::Loaded;
use lbaasd_core::dataplane::haproxy::confinement::Confinement;
use lbaasd_core::dataplane::haproxy::{
    ADMIN_SOCKET, CONFIG_FILE, HEALTH_FILE, Rendered, RuntimeChanges, ServerCommand, TimeSlicing,
};
use lbaasd_core::model::{ListenerId, LoadBalancerId, ProcessKey, ProjectId};
use lbaasd_core::protocol::{AccessLine, Measurement, Order, ProxyUsage, Secrets};

const PID_FILE: &str = "haproxy.pid";
/// The last configuration that haproxy took.
const LOADED_FILE: &str = "loaded.json";
/// Exists while the process, the configuration and the file above may disagree.
const CHANGING_FILE: &str = "changing";

/// Comes between the prefix and a project's id, in the name of that project's cgroup.
const OF_A_PROJECT: &str = "project-";

/// Each is read with every reading, and sent to the controller.
const MOST_LOGS: usize = 16;

type AccessLogs = BTreeMap<ListenerId, VecDeque<AccessLine>>;

/// What all the proxies of a host share.
pub struct Haproxy {
    program: PathBuf,
    folder: PathBuf,
    users: Users,
    /// With a load balancer's id, the name of its cgroup.
    cgroup_prefix: String,
    inherited: Inherited,
    clock: Clock,
    events: mpsc::Sender<Event>,
    starts: Starts,
    log_receiver: Option<LogReceiver>,
}

impl Haproxy {
    /// `group` tells this state folder's cgroups from another's.
    pub fn new(
        program: PathBuf,
        folder: PathBuf,
        group: u32,
        events: mpsc::Sender<Event>,
        log_receiver: Option<LogReceiver>,
    ) -> Self {
        Self {
            program,
            folder,
            users: Users::available(),
            cgroup_prefix: format!("lbaasd-{group}-"),
            inherited: Inherited::default(),
            clock: Clock::system(),
            events,
            starts: Starts::default(),
            log_receiver,
        }
    }

    pub fn start_progress(&self, id: LoadBalancerId) -> Option<u64> {
        self.starts.progress(id)
    }

    /// No proxy may be running.
    pub fn purge_cgroups(&self) -> anyhow::Result<()> {
        Cgroups::purge(&self.cgroup_prefix)
    }
}

pub struct HaproxyProcess {
    host: Arc<Haproxy>,
    folder: PathBuf,
    id: LoadBalancerId,
    project: Option<ProjectId>,
    watch: Watch,
    session: Option<AdminSession>,
    old_workers: RunningOldWorkers,
    /// The loaded file, which is read once, and whether it is outdated.
    loaded: Option<(Arc<Loaded>, bool)>,
    /// What replaced processes had logged when they were replaced.
    earlier_logs: AccessLogs,
    /// Only where the host has a receiver for them.
    full_logs: Option<FullLogs>,
    followers: Option<Followers>,
    /// The last process that was sent to the cgroup, and the moves that may still be under way.
    confined: Option<ProcessKey>,
    confining: JoinSet<()>,
    time_slicing: TimeSlicing,
}

impl HaproxyProcess {
    pub fn new(host: Arc<Haproxy>, id: LoadBalancerId) -> Self {
        let watch = Watch::new("haproxy", id, host.events.clone());
        let folder = host.folder.join(id.to_string());
        Self {
            full_logs: host.log_receiver.clone().map(|receiver| FullLogs::new(receiver, &folder)),
            followers: None,
            folder,
            host,
            id,
            project: None,
            watch,
            session: None,
            old_workers: RunningOldWorkers::default(),
            loaded: None,
            earlier_logs: AccessLogs::new(),
            confined: None,
            confining: JoinSet::new(),
            time_slicing: TimeSlicing::default(),
        }
    }

    /// Takes what an order says beside its spec.
    pub fn note_order(&mut self, order: &Order) {
        self.project = order.sharing.as_ref().map(|sharing| sharing.project.clone());
        if let Some(logs) = &self.full_logs {
            logs.label_as(order);
        }
    }

    pub fn inspect(&mut self) -> anyhow::Result<HaproxyState> {
        let current = self.watch.set_to_current(&self.pid_file())?;
        let current = current.as_deref();
        if self.loaded.is_none() {
            let stored = read_json(&self.folder.join(LOADED_FILE), Loaded::from_json).map(Arc::new);
            self.loaded = stored.map(|loaded| (loaded.clone(), loaded.is_outdated()));
        }
        let state = self.look(current)?.state();
        self.session.take_if(|session| Some(session.process) != current.map(Process::key));
        if let Some(loaded) = &state.last_good {
            self.confine(current, || dataplane::haproxy::limits(&loaded.spec))?;
        }
        Ok(state)
    }

    pub async fn start_or_reload(
        &mut self,
        namespace: &Namespace,
        config: &Rendered,
        secrets: &Secrets,
    ) -> anyhow::Result<()> {
        let mut current = self.current()?;
        let plan = self.look(current.as_ref())?.plan_reload();
        let only_resizes = plan.fallback.as_ref().is_some_and(|loaded| loaded.is_resized_in(&config.loaded));
        if plan.kill_unfinished_starts {
            handover::kill_unfinished_starts(&self.pid_file()).await?;
            current = self.current()?;
        }
        let replaced: Vec<Process> = match plan.replaces {
            Replaces::Nothing => Vec::new(),
            Replaces::Current => self.current()?.into_iter().collect(),
            Replaces::AllThatRun => Process::all(&self.pid_file()).await?,
        };
        let start = self.host.starts.begin(self.id);
        let (mut old, health) = match self.prepare_to_replace().await {
            Ok((admin, health)) => (Some(admin), health),
            // Its sockets would go on taking their share of the connections.
            Err(error) if error.is::<Failure>() => return Err(error),
            Err(_) => (None, String::new()),
        };
        let not_handed_over = match replaced.first() {
            Some(process) if old.is_none() => ListeningSockets::beside(process.pid()),
            _ => ListeningSockets::default(),
        };
        if replaced.is_empty() {
            self.old_workers = RunningOldWorkers::none();
        }
        self.begin_change()?;
        let health_file = self.folder.join(HEALTH_FILE);
        let health = dataplane::haproxy::carry_health_over(&health, &config.loaded.spec);
        // Without this file haproxy only starts by trusting its members.
        if write_if_changed(&health_file, health).is_err() {
            found(fs::remove_file(health_file))?;
        }
        files::write(&self.folder, config, secrets)?;
        write_if_changed(&self.folder.join(CONFIG_FILE), &config.text)?;

        let limits = config.limits;
        let launch = Launch {
            pid_file: self.pid_file(),
            take_sockets: old.is_some(),
            mebibytes: limits.process_mebibytes(),
            malloc_arenas: limits.malloc_arenas(),
            descriptors: limits.descriptors(&config.text),
            replaced: replaced.iter().map(Process::pid).collect(),
        };
        if let Err(complaint) = self.host.launch(namespace, &self.folder, launch, &start).await? {
            // haproxy reads all of its configuration before it touches the running process.
            if let Some(loaded) = plan.fallback {
                let previous = dataplane::haproxy::render(&loaded.spec)?;
                files::write(&self.folder, &previous, &Secrets::default())?;
                write_if_changed(&self.folder.join(CONFIG_FILE), &previous.text)?;
                fs::remove_file(self.folder.join(CHANGING_FILE))?;
            }
            return Err(Failure::Rejected(complaint).into());
        }
        let new = self.current()?.context("it stopped as soon as it had started")?;
        self.confine(Some(&new), || limits)?;
        let new_pid = new.pid();
        let new_key = new.key();
        let old_followers = self.followers.replace(Followers::new(new.key(), true));
        // If this fails, the next reading tries again.
        drop(self.follow_logs(new.key(), &logged_listeners(&config.loaded)).await);
        self.watch.set(Some(new));
        if !not_handed_over.close_in_time(new_pid).await {
            tracing::warn!(load_balancer = %self.id, "killing the replaced haproxy, which goes on listening");
            for process in Process::all(&self.pid_file()).await?.iter().filter(|process| process.pid() != new_pid) {
                process.kill().await?;
            }
        }
        self.earlier_logs = self.read_access_logs().await.unwrap_or_default();
        self.session = None;
        if let Some(admin) = &mut old {
            handover::await_stopping(admin).await;
        }
        let pid_file = self.pid_file();
        let now = self.host.clock.now().uptime;
        let last = current.as_ref().map(Process::key);
        self.old_workers.adopt(&self.host.inherited, last.unwrap_or(new_key), &pid_file, now).await?;
        if let Some(process) = current {
            self.old_workers.add(process, old, old_followers).await?;
        }
        self.old_workers.add_unknown(replaced).await?;
        match last.filter(|_| only_resizes) {
            Some(replaced) => self.old_workers.note_resize(replaced, &pid_file)?,
            None => self.old_workers.start_deadlines(&pid_file, now)?,
        }
        self.end_change(config)
    }

    pub async fn update_at_runtime(
        &mut self,
        config: &Rendered,
        runtime_changes: &RuntimeChanges,
        secrets: &Secrets,
    ) -> anyhow::Result<()> {
        let mut session = self.take_session().await?.context("haproxy is not running")?;
        self.begin_change()?;
        for update in &runtime_changes.members {
            if update.commands.contains(&ServerCommand::ShutdownSessions) {
                self.old_workers.end_sessions(update, &self.pid_file(), self.host.clock.now().uptime).await?;
            }
        }
        if !runtime_changes.renewals.is_empty() || !runtime_changes.weights.is_empty() {
            files::write(&self.folder, config, secrets)?;
        }
        session.update_at_runtime(&self.folder, runtime_changes).await?;
        self.session = Some(session);
        write_if_changed(&self.folder.join(CONFIG_FILE), &config.text)?;
        self.end_change(config)
    }

    pub async fn await_stick_tables(&self) {
        siblings::await_stick_tables(&self.folder).await
    }

    pub async fn stop(&mut self) -> anyhow::Result<()> {
        self.kill().await?;
        self.loaded = None;
        while self.confining.join_next().await.is_some() {}
        if let Some(cgroups) = Cgroups::in_use() {
            let name = self.cgroup();
            let of_projects = format!("{}{OF_A_PROJECT}", self.host.cgroup_prefix);
            let remove = move || cgroups.remove(&of_projects, &name);
            tokio::task::spawn_blocking(remove).await?.context("cannot remove its cgroup")?;
        }
        Ok(found(fs::remove_dir_all(&self.folder)).map(drop)?)
    }

    pub fn pid(&self) -> anyhow::Result<i32> {
        Ok(self.current()?.context("haproxy is not running")?.pid())
    }

    pub async fn kill(&mut self) -> anyhow::Result<()> {
        self.watch.set(None);
        (self.session, self.followers, self.old_workers) = Default::default();
        for process in Process::all(&self.pid_file()).await? {
            process.kill().await?;
        }
        Ok(())
    }

    pub async fn measure(&mut self) -> anyhow::Result<Measurement> {
        let was_open = self.session.is_some();
        let current = match self.read_statistics().await {
            // The session may have outlived its process, or its time.
            Err(error) if was_open && !error.is::<Failure>() => self.read_statistics().await?,
            other => other?,
        };
        let mut measurement = Measurement { access_logs: self.read_access_logs().await?, ..Measurement::default() };
        self.old_workers.measure(&mut measurement).await;
        let now = self.host.clock.now().uptime;
        self.old_workers.kill_overdue(now).await?;
        measurement.lost_log_lines = self.full_logs.as_ref().map_or(0, FullLogs::lost_lines);
        if let Some((key, readings)) = current {
            readings.add_to(&mut measurement, true);
            self.follow_logs(key, &self.logged_listeners()).await?;
            self.old_workers.adopt(&self.host.inherited, key, &self.pid_file(), now).await?;
            if let Some((loaded, _)) = &self.loaded {
                if !measurement.listeners.active.is_empty() {
                    measurement.full_listeners =
                        dataplane::haproxy::read_full_listeners(&readings.statistics, &loaded.spec);
                }
                self.old_workers.count_unasked(&loaded.spec, &mut measurement).await?;
            }
            if !measurement.listeners.active.is_empty() {
                measurement.usage = self.usage()?;
            }
            if let Some(slice) = self.time_slicing.on_reading(now, key, measurement.usage.map(|it| it.cpu_time))
                && let Some(process) = self.current()?
                && let Err(error) = set_time_slice(&process, slice)
            {
                // It serves all the same. A container may lack CAP_SYS_NICE.
                tracing::debug!(load_balancer = %self.id, "could not set its time slice: {error}");
            }
        }
        Ok(measurement)
    }

    fn usage(&self) -> std::io::Result<Option<ProxyUsage>> {
        let has_old_workers = !self.old_workers.is_empty();
        let usage = |it: Process| Some(ProxyUsage { process: it.key(), cpu_time: it.cpu_time()?, has_old_workers });
        Ok(self.current()?.and_then(usage))
    }

    async fn read_access_logs(&mut self) -> anyhow::Result<AccessLogs> {
        let (mut logs, Some(mut session)) = (AccessLogs::new(), self.session.take()) else {
            return Ok(AccessLogs::new());
        };
        for id in self.logged_listeners().into_iter().take(MOST_LOGS) {
            let ring = session.admin.ask(&format!("show events {}", dataplane::haproxy::access_ring(id))).await?;
            logs.insert(id, dataplane::haproxy::read_access_log(&ring, self.earlier_logs.get(&id)));
        }
        self.session = Some(session);
        Ok(logs)
    }

    fn logged_listeners(&self) -> Vec<ListenerId> {
        self.loaded.as_ref().map(|(loaded, _)| logged_listeners(loaded)).unwrap_or_default()
    }

    async fn follow_logs(&mut self, current: ProcessKey, listeners: &[ListenerId]) -> anyhow::Result<()> {
        let Some(logs) = &self.full_logs else { return Ok(()) };
        self.followers.take_if(|followers| followers.process != current);
        logs.follow(self.followers.get_or_insert_with(|| Followers::new(current, false)), listeners).await
    }

    async fn read_statistics(&mut self) -> anyhow::Result<Option<(ProcessKey, Readings)>> {
        let Some(mut session) = self.take_session().await? else { return Ok(None) };
        let readings = session.readings().await?;
        Ok(Some((self.session.insert(session).process, readings)))
    }

    /// The caller puts it back once it has had its replies.
    async fn take_session(&mut self) -> anyhow::Result<Option<AdminSession>> {
        if self.session.is_some() {
            return Ok(self.session.take());
        }
        let Some(process) = self.current()? else {
            // If only the pid file is lost, a haproxy that hangs must still be found out.
            return match Admin::connect(&self.folder).await {
                Err(error) if error.is::<Failure>() => Err(error),
                _ => Ok(None),
            };
        };
        let id = self.id;
        let events = self.host.events.clone();
        // If there is no room for the hint, the next reading tells.
        let tell = move || drop(events.try_send(Event::HealthChanged(id)));
        AdminSession::open(&self.folder, process.key(), tell).await.map(Some)
    }

    /// Returns a session with the current process, and its members' health.
    async fn prepare_to_replace(&self) -> anyhow::Result<(Admin, String)> {
        let mut admin = Admin::connect(&self.folder).await?;
        handover::await_sessions_ready(&mut admin).await?;
        let state = admin.ask("show servers state").await?;
        Ok((admin, state))
    }

    /// Moves a process that is new to this agent into the cgroup. That can take longer than all of a start, so nothing waits.
    fn confine(&mut self, process: Option<&Process>, limits: impl FnOnce() -> Confinement) -> std::io::Result<()> {
        let key = process.map(Process::key);
        let is_new = std::mem::replace(&mut self.confined, key) != key;
        let Some(cgroups) = Cgroups::in_use().filter(|_| is_new) else { return Ok(()) };
        let Some(process) = self.current()? else { return Ok(()) };
        let id = self.id;
        let name = self.cgroup();
        let of_project =
            self.project.as_ref().map(|project| format!("{}{OF_A_PROJECT}{project}", self.host.cgroup_prefix));
        let limits = limits();
        while self.confining.try_join_next().is_some() {}
        self.confining.spawn_blocking(move || {
            if let Err(error) = cgroups.confine(of_project.as_deref(), &name, &process, limits) {
                tracing::warn!(load_balancer = %id, "could not set up its cgroup: {error:#}");
            }
        });
        Ok(())
    }

    fn look(&self, current: Option<&Process>) -> std::io::Result<HaproxyOnHost> {
        let is_running = current.is_some();
        Ok(HaproxyOnHost {
            has_folder: is_running || self.folder.try_exists()?,
            is_running,
            has_admin_socket: self.folder.join(ADMIN_SOCKET).try_exists()?,
            has_change_marker: self.folder.join(CHANGING_FILE).try_exists()?,
            last_good: self.loaded.as_ref().map(|(loaded, _)| loaded.clone()),
            is_outdated: self.loaded.as_ref().is_some_and(|(_, is_outdated)| *is_outdated),
        })
    }

    fn cgroup(&self) -> String {
        format!("{}{}", self.host.cgroup_prefix, self.id)
    }

    fn begin_change(&self) -> anyhow::Result<()> {
        create_private_dir(&self.folder)?;
        write_if_changed(&self.folder.join(CHANGING_FILE), "")
    }

    fn end_change(&mut self, config: &Rendered) -> anyhow::Result<()> {
        write_if_changed(&self.folder.join(LOADED_FILE), config.loaded.to_json())?;
        self.loaded = Some((Arc::new(config.loaded.clone()), false));
        files::remove_unused(&self.folder, config)?;
        Ok(fs::remove_file(self.folder.join(CHANGING_FILE))?)
    }

    fn pid_file(&self) -> PathBuf {
        self.folder.join(PID_FILE)
    }

    fn current(&self) -> std::io::Result<Option<Process>> {
        Process::current(&self.pid_file())
    }
}

fn logged_listeners(loaded: &Loaded) -> Vec<ListenerId> {
    loaded.spec.proxied().filter(|(_, listener)| listener.options.access_log).map(|(id, _)| *id).collect()
}
