//! Cgroups for one isolated run, beneath those that it is in. Only version 1 gives them out without a service manager.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{CGROUPS, until};

pub const CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];

/// Dropping it removes them, with all that was made in them.
pub struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    /// Puts a command from [`super::reenter`] into new ones, if this machine has any to give.
    pub fn round(command: &mut Command) -> Option<Self> {
        let (mut made, name) = (Self(Vec::new()), format!("lbaasd-test-{:x}", getrandom::u64().unwrap()));
        for controller in CONTROLLERS {
            let folder = cgroup_of("self", controller)?.join(&name);
            fs::create_dir(&folder).ok()?;
            made.0.push(folder);
        }
        command.env(CGROUPS, Vec::from_iter(made.0.iter().map(|folder| folder.display().to_string())).join(" "));
        Some(made)
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.0.iter().for_each(|folder| remove(folder));
    }
}

fn remove(cgroup: &Path) {
    cgroups_in(cgroup).iter().for_each(|inner| remove(inner));
    until("the run's processes have left its cgroup", || fs::remove_dir(cgroup).is_ok());
}

pub fn cgroups_in(cgroup: &Path) -> Vec<PathBuf> {
    fs::read_dir(cgroup).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
}

pub fn cgroup_of(process: impl std::fmt::Display, controller: &str) -> Option<PathBuf> {
    let all = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
    let mut trees = all.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, path) = trees.find(|(controllers, _)| controllers.split(',').any(|name| name == controller))?;
    Some(format!("/sys/fs/cgroup/{controller}{path}").into())
}
