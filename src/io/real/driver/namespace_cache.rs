//! What a namespace held when it was last looked at, for as long as the kernel tells of no change.
//! Looking at each again and again would be most of what an idle host does.

use lbaasd_core::agent::Device;
use lbaasd_core::dataplane::nftables::TABLE;

use crate::io::real::host::links::Links;
use crate::io::real::host::namespace::Namespace;
use crate::io::real::host::netlink::Netlink;
use crate::io::real::host::notices::Notices;
use crate::io::real::host::sysctls::{SysctlFolders, Sysctls};
use crate::io::real::nftables;

pub struct NamespaceCache {
    /// While this keeps the namespace alive, no other gets its number.
    notices: Notices,
    number: u32,
    /// Only IPv4's, as each takes a descriptor.
    sysctl_folders: SysctlFolders,
    /// Its links and routes.
    pub device: Device,
    /// It had our nftables table. One without costs no process, and needs neither `nft` nor `conntrack`.
    pub forwards: bool,
}

impl NamespaceCache {
    pub async fn refresh<'a>(kept: &'a mut Option<Self>, namespace: &Namespace) -> anyhow::Result<&'a Self> {
        let number = namespace.number()?;
        if let Some(namespace_cache) =
            kept.take().filter(|namespace_cache| namespace_cache.number == number && !namespace_cache.notices.take())
        {
            return Ok(kept.insert(namespace_cache));
        }
        let (notices, inside, sysctl_folders) = namespace
            .request(|| Ok((Notices::subscribe(Notices::ALL)?, Netlink::connect()?, SysctlFolders::open(&["ipv4"]))))?;
        let device = Links::inspect(&inside).await?;
        let forwards = nftables::has_table(namespace, TABLE).await?;
        Ok(kept.insert(Self { notices, number, sysctl_folders, device, forwards }))
    }

    pub fn have_sysctls_drifted(&self, namespace: &Namespace) -> std::io::Result<bool> {
        namespace.request(|| self.sysctls_in_use().have_drifted_in(&self.sysctl_folders))
    }

    /// On a full host, opening one IP version's sysctls costs more than all the rest of an inspection.
    fn sysctls_in_use(&self) -> Sysctls {
        let mut addresses = self.device.links.values().flat_map(|link| &link.addresses);
        if addresses.any(|address| address.addr().is_ipv6()) { self.sysctls() } else { self.sysctls().without_ipv6() }
    }

    /// Forwarding is on for exactly as long as there are rules.
    pub fn sysctls(&self) -> Sysctls {
        let links = self.device.links.keys().filter(|_| self.forwards);
        links.fold(Sysctls::of_namespace(self.forwards), |all, link| all.forwarding_on(link.as_str()))
    }
}
