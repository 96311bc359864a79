//! The fake switch: what each task does to a host's links, and who is then on which bridge.

use std::net::IpAddr;

use anyhow::Context;
use lbaasd_core::dataplane::{Link, Tunnel};
use lbaasd_core::l2::{AppliedSite, FarEnd, HostLink, Plug, SwitchTask};
use lbaasd_core::model::Mac;
use lbaasd_core::protocol::{Digest, LinkName, Owner, PortRules, Site};

use super::kernel::Kernel;

/// The far end of a link that carries a bridge's traffic.
pub struct Endpoint<'a> {
    pub owner: Owner,
    pub mac: Mac,
    pub addresses: Vec<IpAddr>,
    pub rules: Option<&'a PortRules>,
}

impl Kernel {
    /// A task that is not `whole` stops where the real one could.
    pub fn switch(&mut self, task: &SwitchTask, whole: bool) -> anyhow::Result<()> {
        match task {
            SwitchTask::Survey | SwitchTask::Look(_) | SwitchTask::Remember(_) | SwitchTask::MarkOutdated(_) => {}
            SwitchTask::SetFence(fence) => self.fence.clone_from(fence),
            SwitchTask::SetBridge(name, addresses) => self.bridge(name).addresses.clone_from(addresses),
            SwitchTask::DeleteBridgeIfEmpty(name) => {
                if self.host_links.values().all(|link| link.bridge.as_ref() != Some(name)) {
                    self.host_links.remove(name);
                }
            }
            SwitchTask::SetExit { link, bridge, exit } => {
                self.bridge(bridge);
                let bridge = Some(bridge.clone());
                let exit = Some(exit.clone());
                self.host_links.insert(link.clone(), HostLink { up: true, bridge, exit, ..HostLink::default() });
            }
            SwitchTask::DeleteExit(name) | SwitchTask::Unfit(name, _) => self.delete_link(name),
            SwitchTask::Mend { link, mtu, .. } => {
                if let Some(link) = self.host_links.get_mut(link) {
                    link.drift.clear();
                    link.mtu = mtu.or(link.mtu);
                }
            }
            SwitchTask::Wire { plug, up } => self.wire(plug, *up),
            SwitchTask::WireIfUnclaimed { plug, .. } => self.wire(plug, true),
            SwitchTask::Fit(name, site) => {
                match site.owner {
                    Owner::LoadBalancer(id) => _ = self.named(id)?,
                    Owner::Router(_) => _ = self.host_links.entry(name.clone()).or_default(),
                    Owner::Guest(_) => {}
                }
                let link = self.host_links.get_mut(name).context("No such device")?;
                link.fitted =
                    if whole { AppliedSite::of(site) } else { Some(AppliedSite(site.owner, Digest::default())) };
                link.far_end = link.fitted.map(|_| FarEnd { has_rules: site.rules.is_some(), ..FarEnd::default() });
                self.sites.extend(whole.then(|| (name.clone(), Site::clone(site))));
            }
        }
        Ok(())
    }

    fn wire(&mut self, plug: &Plug, up: bool) {
        if let Some(link) = self.host_links.get_mut(&plug.link) {
            (link.bridge, link.up) = (Some(plug.bridge.clone()), up);
            self.bridge(&plug.bridge);
        }
    }

    fn bridge(&mut self, name: &LinkName) -> &mut HostLink {
        self.host_links.entry(name.clone()).or_insert_with(|| HostLink { up: true, ..HostLink::default() })
    }

    pub fn is_gateway(&self, bridge: &LinkName) -> bool {
        self.host_links.get(bridge).is_some_and(|bridge| !bridge.addresses.is_empty())
    }

    pub fn tunnel_on(&self, bridge: &LinkName) -> Option<&Tunnel> {
        self.host_links
            .values()
            .find_map(|link| link.tunnel().filter(|_| link.up && link.bridge.as_ref() == Some(bridge)))
    }

    pub fn wired_to<'a>(&'a self, bridge: &'a LinkName) -> impl Iterator<Item = Endpoint<'a>> {
        let wired = self.host_links.iter().filter(move |(_, outer)| outer.up && outer.bridge.as_ref() == Some(bridge));
        wired.filter_map(|(name, _)| self.endpoint(name, self.site(name)))
    }

    fn endpoint<'a>(&self, name: &LinkName, site: Option<&'a Site>) -> Option<Endpoint<'a>> {
        let rules = site.and_then(|site| site.rules.as_ref());
        if let Some((site, port)) = site.and_then(|site| Some((site, site.port.as_ref()?))) {
            let mut addresses: Vec<IpAddr> = port.addresses.iter().map(|(_, address)| address.addr()).collect();
            if let Some(PortRules::Gateway { floating, .. }) = rules {
                addresses.extend(floating.keys());
            }
            return Some(Endpoint { owner: site.owner, mac: port.mac, addresses, rules });
        }
        let (namespace, link) =
            self.namespaces.iter().find_map(|it| Some((it, it.links.get(name).filter(|link| link.up)?)))?;
        let shared =
            namespace.shared_vips.iter().copied().filter(|vip| link.addresses.iter().any(|own| own.contains(vip)));
        let addresses = link.addresses.iter().map(|own| own.addr()).chain(shared).collect();
        Some(Endpoint { owner: namespace.owner.into(), mac: link.mac, addresses, rules })
    }

    /// The bridge and the MAC of a link that has a carrier.
    pub fn plug_of(&self, serial: u64, name: &LinkName) -> Option<(&LinkName, Mac)> {
        let Link { up, mac, .. } =
            self.namespaces.iter().find(|namespace| namespace.serial == serial)?.links.get(name)?;
        Some((self.host_links.get(name).filter(|outer| outer.up && *up)?.bridge.as_ref()?, *mac))
    }

    pub fn site(&self, name: &LinkName) -> Option<&Site> {
        self.sites.get(name).filter(|_| self.host_links.get(name).is_some_and(|link| link.fitted.is_some()))
    }
}
