//! A cgroup for each load balancer, beneath the one that lbaasd was started in. Only those that it
//! made are written to, and no process leaves or joins the part of the tree that it was given.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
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

    /// Blocks, as the kernel may wait for every processor before it moves a process.
    pub fn confine(&self, name: &str, process: &Process, limits: Confinement) -> anyhow::Result<()> {
        let Some(memberships) = found(fs::read_to_string(format!("/proc/{}/cgroup", process.pid())))? else {
            return Ok(());
        };
        for home in &self.0 {
            let Some(Ok(below)) = home.tree.membership(&memberships).map(|it| it.strip_prefix(&home.cgroup)) else {
                continue;
            };
            // One that an agent in another cgroup started stays where it is.
            if ["", SERVICE, name].map(Path::new).contains(&below) {
                let cgroup = home.make(name)?;
                // The kernel refuses a limit below what is in use, and then the last one holds.
                let limited = home.limit(&cgroup, limits);
                if below != name && process.is_running() {
                    admit(&cgroup, &process.pid().to_string())?;
                }
                limited?;
            }
        }
        Ok(())
    }

    /// Its processes must have ended.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.0.iter().try_for_each(|home| found(fs::remove_dir(home.folder.join(name))).map(drop))
    }

    /// Removes those whose names begin so. They may be anywhere, as `purge` is seldom run in the service's cgroup.
    pub fn purge(prefix: &str) -> anyhow::Result<()> {
        let mounts = fs::read_to_string("/proc/self/mountinfo")?;
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let top = |tree: Hierarchy| tree.membership(&own)?.ancestors().filter_map(|it| tree.folder(&mounts, it)).last();
        let mut folders =
            Vec::from_iter([Hierarchy::Memory, Hierarchy::Pids, Hierarchy::Unified].into_iter().filter_map(top));
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let path = entry.path();
                if entry.file_name().to_string_lossy().starts_with(prefix) {
                    found(fs::remove_dir(&path)).with_context(|| format!("cannot remove {}", path.display()))?;
                } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(path);
                }
            }
        }
        Ok(())
    }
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

    fn make(&self, name: &str) -> io::Result<PathBuf> {
        let cgroup = self.folder.join(name);
        match fs::create_dir(&cgroup) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Ok(cgroup),
        }
    }

    fn limit(&self, cgroup: &Path, limits: Confinement) -> anyhow::Result<()> {
        let bytes = limits.cgroup_bytes();
        let tasks = limits.cgroup_tasks();
        let settings: &[_] = match self.tree {
            Hierarchy::Memory => &[("memory.limit_in_bytes", bytes)],
            Hierarchy::Pids => &[("pids.max", tasks)],
            Hierarchy::Unified => &[("memory.max", bytes), ("pids.max", tasks)],
        };
        settings.iter().try_for_each(|(file, value)| {
            fs::write(cgroup.join(file), value.to_string()).with_context(|| format!("cannot set {file}"))
        })
    }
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
            fs::write(folder.path().join("cgroup.subtree_control"), "memory pids\n").unwrap();
            agent.join().unwrap().unwrap();
        });
        home.limit(
            &home.make("one").unwrap(),
            Confinement {
                size: Default::default(),
                connections: 4096,
                buffer_kibibytes: 16,
                configuration_kibibytes: 0,
            },
        )
        .unwrap();
        assert_eq!(["lbaasd/cgroup.procs", "one/memory.max", "one/pids.max"].map(read), ["7", "2147483648", "18"]);
    }
}
