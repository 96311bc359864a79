//! A cgroup for each project, and in it one for each load balancer, beneath the one that lbaasd was started in. Only those
//! that it made are written to, and no process leaves or joins the part of the tree that it was given.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{env, fs, io, thread};

use anyhow::{Context, ensure};
use lbaasd_core::dataplane::haproxy::confinement::Confinement;
use nix::unistd::{AccessFlags, access};

use super::cgroup_paths::{Hierarchy, has_controllers};
use crate::io::real::host::process::Process;
use crate::io::real::state_dir::found;

/// Set by a unit that has `Delegate=`, and that turns the controllers on once its own cgroup is empty.
const DELEGATED: &str = "LBAASD_CGROUP_DELEGATED";
/// In version 2, a cgroup whose children have limits may hold no process. Those of the unit go here.
const SERVICE: &str = "lbaasd";

/// lbaasd's own cgroup in one tree.
struct OwnCgroup {
    tree: Hierarchy,
    cgroup: PathBuf,
    folder: PathBuf,
}

pub struct Cgroups(Vec<OwnCgroup>);

/// A process has one place in the tree, however often it starts its agents.
static IN_USE: OnceLock<anyhow::Result<Cgroups>> = OnceLock::new();

/// Keeps a project's cgroup from being removed just before a load balancer's is made in it.
static PROJECTS: Mutex<()> = Mutex::new(());

impl Cgroups {
    /// The first call makes them ready, if it can.
    pub fn prepare() {
        let prepare = |cgroups: Self| cgroups.0.iter().try_for_each(OwnCgroup::vacate).map(|()| cgroups);
        IN_USE.get_or_init(|| Self::find().and_then(prepare));
    }

    pub fn in_use() -> Option<&'static Self> {
        IN_USE.get()?.as_ref().ok()
    }

    pub fn why_unused() -> Option<&'static anyhow::Error> {
        IN_USE.get()?.as_ref().err()
    }

    /// Changes nothing.
    pub fn find() -> anyhow::Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let mounts = fs::read_to_string("/proc/self/mountinfo")?;
        let home = |tree: Hierarchy| {
            let cgroup = tree.membership(&own)?;
            Some(OwnCgroup { tree, cgroup: cgroup.into(), folder: tree.folder(&mounts, cgroup)? })
        };
        let separate = [Hierarchy::Memory, Hierarchy::Pids].into_iter().map(home).collect::<Option<Vec<_>>>();
        let cpu = home(Hierarchy::Cpu).filter(|home| access(&home.folder, AccessFlags::W_OK).is_ok());
        let separate = separate.map(|homes| homes.into_iter().chain(cpu).collect());
        let homes = separate.or_else(|| Some(vec![home(Hierarchy::Unified)?])).context("none is mounted")?;
        for home in &homes {
            let shown = home.folder.display();
            access(&home.folder, AccessFlags::W_OK).with_context(|| format!("cannot write to {shown}"))?;
            let is_delegated = || env::var_os(DELEGATED).is_some() && home.lists("cgroup.controllers");
            ensure!(home.is_ready() || is_delegated(), "{shown} was not delegated with 'memory' and 'pids'");
        }
        Ok(Self(homes))
    }

    pub fn folders(&self) -> Vec<String> {
        self.0.iter().map(|home| home.folder.display().to_string()).collect()
    }

    /// Whether projects get equal shares of CPU time, and flavors' caps on it hold.
    pub fn can_share_cpu(&self) -> bool {
        self.0.iter().any(OwnCgroup::has_cpu)
    }

    /// Blocks, as the kernel may wait for every processor before it moves a process.
    pub fn confine(
        &self,
        project: Option<&str>,
        name: &str,
        process: &Process,
        limits: Confinement,
    ) -> anyhow::Result<()> {
        let Some(memberships) = found(fs::read_to_string(format!("/proc/{}/cgroup", process.pid())))? else {
            return Ok(());
        };
        let mut outcome = Ok(());
        for home in &self.0 {
            let Some(Ok(below)) = home.tree.membership(&memberships).map(|it| it.strip_prefix(&home.cgroup)) else {
                continue;
            };
            let is_inside = below.ends_with(name);
            // One that an agent in another cgroup started stays where it is.
            if is_inside || ["", SERVICE].map(Path::new).contains(&below) {
                // The first release's unit has no `cpu`. It could not turn a project's controllers off, or start again.
                let project = project.filter(|_| home.tree != Hierarchy::Unified || home.has_cpu());
                let wanted = project.map_or_else(|| name.into(), |project| Path::new(project).join(name));
                // Version 2 would not move its memory with it.
                let cgroup = home.make_with_parent(if is_inside { below } else { &wanted })?;
                // Version 1 refuses a limit below what is in use, and then the last one holds.
                outcome = outcome.and(home.limit(&cgroup, limits));
                if !is_inside && process.is_running() {
                    admit(&cgroup, &process.pid().to_string())?;
                }
            }
        }
        outcome
    }

    /// Its processes must have ended. A project's cgroup goes with its last load balancer.
    pub fn remove(&self, project_prefix: &str, name: &str) -> io::Result<()> {
        for home in &self.0 {
            found(fs::remove_dir(home.folder.join(name)))?;
            // An order to remove it names no project.
            for project in children(&home.folder).filter(|folder| has_prefix(folder, project_prefix)) {
                if found(fs::remove_dir(project.join(name)))?.is_some() {
                    let _projects = PROJECTS.lock();
                    // The kernel refuses while there are others.
                    drop(fs::remove_dir(project));
                }
            }
        }
        Ok(())
    }

    /// Removes those whose names begin so. They may be anywhere, as `purge` is seldom run in the service's cgroup.
    pub fn purge(prefix: &str) -> anyhow::Result<()> {
        let mounts = fs::read_to_string("/proc/self/mountinfo")?;
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let top = |tree: Hierarchy| tree.membership(&own)?.ancestors().filter_map(|it| tree.folder(&mounts, it)).last();
        Hierarchy::ALL.into_iter().filter_map(top).try_for_each(|top| purge_below(&top, prefix))
    }
}

fn purge_below(parent: &Path, prefix: &str) -> anyhow::Result<()> {
    for cgroup in children(parent) {
        purge_below(&cgroup, prefix)?;
        if has_prefix(&cgroup, prefix) {
            found(fs::remove_dir(&cgroup)).with_context(|| format!("cannot remove {}", cgroup.display()))?;
        }
    }
    Ok(())
}

fn children(cgroup: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

fn has_prefix(cgroup: &Path, prefix: &str) -> bool {
    cgroup.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
}

impl OwnCgroup {
    fn lists(&self, file: &str) -> bool {
        fs::read_to_string(self.folder.join(file)).is_ok_and(|list| has_controllers(&list))
    }

    /// Whether a cgroup made here can have limits.
    fn is_ready(&self) -> bool {
        self.tree != Hierarchy::Unified || self.lists("cgroup.subtree_control")
    }

    /// Moves the unit's processes one level down, and waits for the unit to turn the controllers on.
    fn vacate(&self) -> anyhow::Result<()> {
        for _ in 0..100 {
            if self.is_ready() {
                return Ok(());
            }
            let service = self.make(SERVICE)?;
            fs::read_to_string(self.folder.join("cgroup.procs"))?.lines().try_for_each(|pid| admit(&service, pid))?;
            thread::sleep(Duration::from_millis(20));
        }
        anyhow::bail!("the unit did not turn on 'memory' and 'pids' in {}", self.folder.display())
    }

    /// The controllers that version 2 has turned on for its children.
    fn controllers(&self) -> Vec<String> {
        let list = fs::read_to_string(self.folder.join("cgroup.subtree_control")).unwrap_or_default();
        list.split_whitespace().map(String::from).collect()
    }

    fn has_cpu(&self) -> bool {
        self.tree == Hierarchy::Cpu || self.tree == Hierarchy::Unified && self.controllers().contains(&"cpu".into())
    }

    fn make(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let cgroup = self.folder.join(path);
        match fs::create_dir(&cgroup) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Ok(cgroup),
        }
    }

    /// The parent is a project's. All have the kernel's default weight, which makes their shares equal.
    fn make_with_parent(&self, path: &Path) -> io::Result<PathBuf> {
        let _projects = PROJECTS.lock();
        if let Some(project) = path.parent().filter(|parent| *parent != Path::new("")) {
            let project = self.make(project)?;
            // The unit turns them off each time that it stops.
            if self.tree == Hierarchy::Unified {
                let controllers: String = self.controllers().iter().map(|name| format!("+{name} ")).collect();
                fs::write(project.join("cgroup.subtree_control"), controllers)?;
            }
        }
        self.make(path)
    }

    fn limit(&self, cgroup: &Path, limits: Confinement) -> anyhow::Result<()> {
        let bytes = limits.cgroup_bytes().to_string();
        let tasks = limits.cgroup_tasks().to_string();
        // In microseconds, of the kernel's default period of 100 ms.
        let quota = limits.size.cpu_cap.map(|percent| (u32::from(u16::from(percent)) * 1_000).to_string());
        let mut settings = match self.tree {
            Hierarchy::Memory => vec![("memory.limit_in_bytes", bytes)],
            Hierarchy::Pids => vec![("pids.max", tasks)],
            Hierarchy::Cpu => vec![],
            // Version 2 would kill an old process, with its clients, to get within a lower limit.
            Hierarchy::Unified if would_squeeze(cgroup, limits.cgroup_bytes()) => {
                vec![("pids.max", tasks)]
            }
            Hierarchy::Unified => vec![("memory.max", bytes), ("pids.max", tasks)],
        };
        let (file, no_cap) = if self.tree == Hierarchy::Cpu { ("cpu.cfs_quota_us", "-1") } else { ("cpu.max", "max") };
        if self.has_cpu() && (quota.is_some() || cgroup.join(file).exists()) {
            settings.push((file, quota.unwrap_or_else(|| no_cap.into())));
        }
        settings.iter().try_for_each(|(file, value)| {
            fs::write(cgroup.join(file), value).with_context(|| format!("cannot set {file}"))
        })
    }
}

/// Whether a limit of version 2 is lower than the present one, and leaves less room than is in use.
fn would_squeeze(cgroup: &Path, limit: u64) -> bool {
    let read = |file| fs::read_to_string(cgroup.join(file)).ok()?.trim().parse::<u64>().ok();
    read("memory.max").is_none_or(|present| limit < present)
        && read("memory.current").is_some_and(|used| used > limit / 2)
}

/// One that has ended meanwhile is no error.
fn admit(cgroup: &Path, pid: &str) -> anyhow::Result<()> {
    match fs::write(cgroup.join("cgroup.procs"), pid) {
        Err(error) if error.raw_os_error() == Some(nix::libc::ESRCH) => Ok(()),
        other => other.with_context(|| format!("cannot move a process into {}", cgroup.display())),
    }
}

#[cfg(test)]
mod tests {
    use lbaasd_core::model::{CpuPercent, FromField, ProxySize};

    use super::*;

    /// Plain files stand for the kernel's, and a thread for the unit's `ExecStartPost`.
    #[test]
    fn a_delegated_cgroup_is_emptied_and_only_its_children_are_written_to() {
        let folder = tempfile::tempdir().unwrap();
        let home = OwnCgroup { tree: Hierarchy::Unified, cgroup: "/unit".into(), folder: folder.path().into() };
        let read = |file: &str| fs::read_to_string(folder.path().join(file)).unwrap_or_default();
        fs::write(folder.path().join("cgroup.procs"), "7\n").unwrap();
        thread::scope(|scope| {
            let agent = scope.spawn(|| home.vacate());
            while read("lbaasd/cgroup.procs") != "7" && !agent.is_finished() {
                thread::sleep(Duration::from_millis(1));
            }
            assert_eq!(read("cgroup.subtree_control"), "");
            fs::write(folder.path().join("cgroup.subtree_control"), "cpu memory pids\n").unwrap();
            agent.join().unwrap().unwrap();
        });
        home.limit(
            &home.make_with_parent(Path::new("project/one")).unwrap(),
            Confinement {
                size: ProxySize { cpu_cap: CpuPercent::from_field(150.into()).ok(), ..ProxySize::default() },
                connections: 4096,
                buffer_kibibytes: 16,
                configuration_kibibytes: 0,
            },
        )
        .unwrap();
        assert_eq!(["lbaasd/cgroup.procs", "project/cgroup.subtree_control"].map(read), ["7", "+cpu +memory +pids "]);
        let limits = ["memory", "pids", "cpu"].map(|name| read(&format!("project/one/{name}.max")));
        assert_eq!(limits, ["2147483648", "18", "150000"]);

        let cgroup = folder.path().join("project/one");
        fs::write(cgroup.join("memory.current"), "2000000000\n").unwrap();
        assert_eq!([1 << 30, 3 << 30].map(|limit| would_squeeze(&cgroup, limit)), [true, false]);
    }
}
