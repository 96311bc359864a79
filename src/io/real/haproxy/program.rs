//! Finding the haproxy program, and starting it with as few rights as the host allows.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use lbaasd_core::dataplane::haproxy::confinement::STACK_MEBIBYTES;
use lbaasd_core::dataplane::haproxy::{ADMIN_SOCKET, CONFIG_FILE};
use rustix::thread::CapabilitySet;
use tokio::process::Command;

use super::Haproxy;
use super::starts::Start;
use crate::io::real::host::namespace::Namespace;
use crate::io::real::host::privileges::spawn_with_only;
use crate::io::real::host::programs::{locate, version};
use crate::io::real::host::users::Users;
use crate::io::real::state_dir::{create_private_dir, write_if_changed};

/// The settings that depend on the host, and not on the load balancer.
const HOST_FILE: &str = "host.cfg";
const CHROOT: &str = "empty";
/// What haproxy needs to read its files, bind, stop the process before it and lock itself in. It loses them with its user id.
const CAPABILITIES: CapabilitySet = CapabilitySet::DAC_OVERRIDE
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SYS_RESOURCE)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID);
/// Limits the descriptors, of which haproxy lowers only its soft limit, and the stacks. The shell costs less than a `fork`
/// of lbaasd, and where it fails a lower limit holds already.
const SET_LIMITS: &str = r#"ulimit -n "$0" 2>/dev/null; ulimit -s "$1" 2>/dev/null; shift; exec "$@""#;
const CANNOT_EXECUTE: [i32; 2] = [126, 127];

/// The program that the setting names, or the distribution's.
pub fn find_program(configured: Option<&Path>) -> anyhow::Result<PathBuf> {
    const REMEDY: &str = "install it (apt-get install haproxy), or name it with --haproxy";
    let program = configured.map(PathBuf::from).or_else(|| locate("haproxy"));
    let program = std::path::absolute(program.with_context(|| format!("haproxy was not found: {REMEDY}"))?)?;
    let shown = program.display();
    let banner = match banner(&program) {
        Ok(banner) => banner,
        Err(error) => bail!("cannot run haproxy as {shown} ({error}): {REMEDY}"),
    };
    let version = haproxy_version(&banner).with_context(|| format!("{shown} is not haproxy: {REMEDY}"))?;
    let (major, minor) = OLDEST_HAPROXY;
    ensure!(version >= OLDEST_HAPROXY, "{shown} is too old: install haproxy {major}.{minor} or newer");
    Ok(program)
}

pub fn banner(program: &Path) -> std::io::Result<String> {
    let output = std::process::Command::new(std::path::absolute(program)?).arg("-v").output()?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub struct Launch {
    pub pid_file: PathBuf,
    pub take_sockets: bool,
    pub mebibytes: u64,
    pub malloc_arenas: Option<u64>,
    pub descriptors: u64,
    /// The processes that are told to finish their connections and end.
    pub replaced: Vec<i32>,
}

impl Haproxy {
    /// Returns once haproxy has bound its sockets, or with its complaint.
    pub(super) async fn launch(
        &self,
        namespace: &Namespace,
        folder: &Path,
        launch: Launch,
        start: &Start,
    ) -> anyhow::Result<Result<(), String>> {
        let user = match self.users {
            Users::Own => Some(Users::OWN.start + namespace.number()?),
            Users::Nobody => Some(Users::NOBODY),
            Users::Unchanged => None,
        };
        let user = user.map(|id| format!("    uid {id}\n    gid {id}\n")).unwrap_or_default();
        create_private_dir(&folder.join(CHROOT))?;
        write_if_changed(&folder.join(HOST_FILE), format!("global\n    chroot {CHROOT}\n{user}"))?;

        let mut command = Command::new("/bin/sh");
        command.args(["-c", SET_LIMITS, &launch.descriptors.to_string(), &(STACK_MEBIBYTES << 10).to_string()]);
        command.arg(&self.program);
        command.args(["-D", "-p"]).arg(launch.pid_file).args(["-f", HOST_FILE, "-f", CONFIG_FILE]);
        command.args(["-m", &launch.mebibytes.to_string()]);
        if launch.take_sockets {
            command.args(["-x", ADMIN_SOCKET]);
        }
        if !launch.replaced.is_empty() {
            command.arg("-sf").args(launch.replaced.iter().map(i32::to_string));
        }
        command.current_dir(folder).env_clear().process_group(0).kill_on_drop(true);
        if let Some(arenas) = launch.malloc_arenas {
            command.env("MALLOC_ARENA_MAX", arenas.to_string());
        }
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let child = spawn_with_only(CAPABILITIES, namespace, command).await?;
        if let Some(pid) = child.id() {
            start.follow(pid.cast_signed());
        }
        let output = child.wait_with_output().await?;
        match output.status.code() {
            Some(0) => Ok(Ok(())),
            Some(code) if CANNOT_EXECUTE.contains(&code) => bail!("its program cannot be run"),
            Some(_) => Ok(Err(String::from_utf8_lossy(&output.stderr).into_owned())),
            None => bail!("it ended with {}", output.status),
        }
    }
}

pub const OLDEST_HAPROXY: (u32, u32) = (2, 6);

pub fn haproxy_version(banner: &str) -> Option<(u32, u32)> {
    version(banner.split_once("Proxy version ")?.1)
}
