//! The sysctls that lbaasd sets, and reading and writing them in the calling thread's network namespace.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use crate::io::real::state_dir::found;

/// For every link that a namespace will get.
const OF_NAMESPACES: [(&str, &str); 7] = [
    // Two ports on one network each answer only for their own address.
    ("ipv4/conf/all/arp_ignore", "1"),
    ("ipv4/conf/all/arp_announce", "2"),
    // Setting a link's MAC then sends a gratuitous ARP and a neighbour advertisement.
    ("ipv4/conf/all/arp_notify", "1"),
    ("ipv6/conf/default/ndisc_notify", "1"),
    // Addresses come from the controller alone, and are usable at once.
    ("ipv6/conf/default/accept_ra", "0"),
    ("ipv6/conf/default/accept_dad", "0"),
    ("ipv6/conf/all/accept_dad", "0"),
];

const OF_ROUTERS: [(&str, &str); 3] = [
    // A client and a floating IP's target may be on one link.
    ("ipv4/conf/all/send_redirects", "0"),
    ("ipv4/conf/default/send_redirects", "0"),
    ("ipv4/conf/default/promote_secondaries", "1"),
];

/// Folders of `/proc/sys/net` that are kept open, for use in the namespace in which they were opened.
/// Opening one searches the entries of all newer namespaces, which is slow on a full host.
#[derive(Default)]
pub struct SysctlFolders(BTreeMap<&'static str, File>);

impl SysctlFolders {
    /// One that cannot be opened now is tried again at each use.
    pub fn open(families: &[&'static str]) -> Self {
        Self(families.iter().filter_map(|family| Some((*family, open_folder(family).ok()?))).collect())
    }
}

fn open_folder(family: &str) -> io::Result<File> {
    File::open(Path::new("/proc/sys/net").join(family))
}

/// Values by their paths under `/proc/sys/net`. One that the kernel lacks, as it may without IPv6, is skipped.
#[derive(Clone, Debug, Default)]
pub struct Sysctls(BTreeMap<String, String>);

impl Sysctls {
    /// A namespace that inherited the host's forwarding would route between its subnets.
    pub fn of_namespace(forwards: bool) -> Self {
        // Lets the agent ping members.
        let pingers = format!("{0} {0}", nix::unistd::getegid());
        let all = Self::forwarding(forwards).with("ipv4/ping_group_range", &pingers);
        OF_NAMESPACES.into_iter().fold(all, |all, (name, value)| all.with(name, value))
    }

    pub fn of_router() -> Self {
        OF_ROUTERS.into_iter().fold(Self::of_namespace(true), |all, (name, value)| all.with(name, value))
    }

    pub fn forwarding(on: bool) -> Self {
        Self::default().with("ipv4/ip_forward", flag(on)).with("ipv6/conf/all/forwarding", flag(on))
    }

    /// IPv4 asks the link that a packet came in on, whatever `ip_forward` says.
    pub fn forwarding_on(self, link: &str) -> Self {
        self.with(&format!("ipv4/conf/{link}/forwarding"), "1")
    }

    /// Keeps what arrives on a link of the host out of the host's own network stack.
    pub fn for_tenant_link(link: &str) -> Self {
        Self::default()
            .ipv6_on(link, false)
            .with(&format!("ipv4/conf/{link}/arp_ignore"), "1")
            // On a link without an address, no sender passes this check.
            .with(&format!("ipv4/conf/{link}/rp_filter"), "1")
    }

    /// The host is not on a tenant's network, unless it is given an address there.
    pub fn of_bridge(link: &str, has_ipv6: bool) -> Self {
        Self::for_tenant_link(link).ipv6_on(link, has_ipv6).with(&format!("ipv6/conf/{link}/accept_ra"), "0")
    }

    pub fn ipv6_on(self, link: &str, on: bool) -> Self {
        self.with(&format!("ipv6/conf/{link}/disable_ipv6"), flag(!on))
    }

    pub fn without_ipv6(mut self) -> Self {
        self.0.retain(|name, _| !name.starts_with("ipv6/"));
        self
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.0.insert(name.into(), value.into());
        self
    }

    pub fn write(&self) -> io::Result<()> {
        self.write_in(&SysctlFolders::default())
    }

    pub fn write_in(&self, kept: &SysctlFolders) -> io::Result<()> {
        self.for_each_file(kept, OFlag::O_WRONLY, |_, value, mut file| file.write_all(value.as_bytes()))
    }

    /// Writes only those that differ, since writing some resets others.
    pub fn restore(&self) -> io::Result<()> {
        self.changed(&SysctlFolders::default())?.write()
    }

    pub fn have_drifted(&self) -> io::Result<bool> {
        self.have_drifted_in(&SysctlFolders::default())
    }

    pub fn have_drifted_in(&self, kept: &SysctlFolders) -> io::Result<bool> {
        Ok(!self.changed(kept)?.0.is_empty())
    }

    fn changed(&self, kept: &SysctlFolders) -> io::Result<Self> {
        let mut changed = Self::default();
        self.for_each_file(kept, OFlag::O_RDONLY, |name, value, mut file| {
            let mut buffer = [0; 64];
            let length = file.read(&mut buffer)?;
            if !String::from_utf8_lossy(&buffer[..length]).split_whitespace().eq(value.split_whitespace()) {
                changed.0.insert(name.into(), value.into());
            }
            Ok(())
        })?;
        Ok(changed)
    }

    fn for_each_file(
        &self,
        kept: &SysctlFolders,
        mode: OFlag,
        mut act: impl FnMut(&str, &str, File) -> io::Result<()>,
    ) -> io::Result<()> {
        // Those that are not kept are opened once.
        let mut folders = BTreeMap::new();
        for (name, value) in &self.0 {
            let Some((family, rest)) = name.split_once('/') else { continue };
            if !kept.0.contains_key(family) && !folders.contains_key(family) {
                folders.insert(family, found(open_folder(family))?);
            }
            let Some(folder) = kept.0.get(family).or_else(|| folders[family].as_ref()) else { continue };
            let opened = openat(folder, rest, mode | OFlag::O_CLOEXEC, Mode::empty()).map_err(io::Error::from);
            // A link's files go with the link, at any moment.
            found(opened.and_then(|file| act(name, value, file.into())))?;
        }
        Ok(())
    }
}

fn flag(on: bool) -> &'static str {
    if on { "1" } else { "0" }
}

/// Must come before a link of the host that carries a tenant's frames is raised.
pub fn harden_link(link: &str) -> io::Result<()> {
    Sysctls::for_tenant_link(link).write()
}
