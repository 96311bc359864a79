//! Where a process's cgroups are, from what `/proc` says.

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hierarchy {
    /// Version 1 has a tree for each controller.
    Memory,
    Pids,
    Cpu,
    /// Version 2
    Unified,
}

impl Hierarchy {
    pub const ALL: [Self; 4] = [Self::Memory, Self::Pids, Self::Cpu, Self::Unified];

    /// A process's cgroup, from the text of its `/proc/PID/cgroup`.
    pub fn membership(self, cgroups: &str) -> Option<&Path> {
        cgroups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == self.controller()).then_some(Path::new(path))
        })
    }

    /// The folder that stands for a cgroup, from the text of `/proc/self/mountinfo`.
    pub fn folder(self, mounts: &str, cgroup: &Path) -> Option<PathBuf> {
        mounts.lines().find_map(|line| {
            let (place, source) = line.split_once(" - ")?;
            let mut place = place.split(' ').skip(3);
            let mut source = source.split(' ');
            let root = place.next()?;
            let mounted_at = place.next()?;
            let kind = source.next()?;
            let options = source.nth(1)?;
            let is_ours = match self {
                Self::Unified => kind == "cgroup2",
                _ => kind == "cgroup" && options.split(',').any(|name| name == self.controller()),
            };
            // A container is often shown only its own part of the tree.
            is_ours.then_some(Path::new(mounted_at).join(cgroup.strip_prefix(root).ok()?))
        })
    }

    fn controller(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpu => "cpu",
            Self::Unified => "",
        }
    }
}

/// Whether a list such as `cgroup.controllers` has the two that limit a load balancer.
pub fn has_controllers(list: &str) -> bool {
    ["memory", "pids"].iter().all(|wanted| list.split_whitespace().any(|name| name == *wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_found_in_either_version_and_in_a_container() {
        let cgroups = "8:pids:/box/a\n4:cpu,memory:/elsewhere\n1:name=systemd:/\n0::/system.slice/a:b.service\n";
        let mounts = "30 25 0:27 /box /sys/fs/cgroup/pids rw shared:9 - cgroup cgroup rw,pids\n\
                      31 25 0:28 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,cpu,memory\n\
                      32 25 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate\n";
        let find = |tree: Hierarchy| tree.folder(mounts, tree.membership(cgroups).unwrap());
        assert_eq!(find(Hierarchy::Pids), Some("/sys/fs/cgroup/pids/a".into()));
        assert_eq!(find(Hierarchy::Memory), None);
        assert_eq!(find(Hierarchy::Unified), Some("/sys/fs/cgroup/unified/system.slice/a:b.service".into()));
    }
}
