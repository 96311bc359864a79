//! Namespaces, veths, bridges, addresses and routes. It refuses what Linux refuses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Context, ensure};
use ipnet::IpNet;
use lbaasd_core::agent::Device;
use lbaasd_core::dataplane::nftables::{Objects, Ruleset, forwarding, is_marker};
use lbaasd_core::dataplane::{Link, MacFilter};
use lbaasd_core::drift::Drift;
use lbaasd_core::l2::{HostLink, HostLinks};
use lbaasd_core::model::{Counters, ListenerId, LoadBalancerId, Mac, ProcessKey};
use lbaasd_core::protocol::{LinkName, PortSpec, ProxySpec, Route, Site, Spec};

#[derive(Default)]
pub struct Kernel {
    /// A namespace that has lost its name lives on for as long as a process is in it.
    pub(super) namespaces: Vec<Namespace>,
    /// Bridges, tunnels, and the host's end of each veth.
    pub host_links: HostLinks,
    pub fence: MacFilter,
    /// What was last set up at the far end of each link.
    pub(super) sites: BTreeMap<LinkName, Site>,
    last_serial: u64,
}

pub struct Namespace {
    pub serial: u64,
    pub owner: LoadBalancerId,
    named: bool,
    pub(super) links: BTreeMap<LinkName, Link>,
    pub(super) routes: BTreeSet<Route>,
    pub(super) drift: BTreeSet<Drift>,
    pub table: Option<Table>,
    /// The addresses that keepalived has added.
    pub shared_vips: BTreeSet<IpAddr>,
    /// Where the agent has put them. keepalived's are on the link that has their subnet.
    pub vip_link: Option<LinkName>,
}

/// The nftables table.
pub struct Table {
    pub key: ProcessKey,
    objects: Objects,
    pub spec: ProxySpec,
    pub counters: BTreeMap<ListenerId, Counters>,
}

impl Table {
    pub(super) fn is_loaded(&self) -> bool {
        self.objects.iter().any(|(_, name)| is_marker(name))
    }

    pub(super) fn lose_marker(&mut self) {
        self.objects.retain(|(_, name)| !is_marker(name));
    }

    /// Many specs give the same rules, such as those that differ in a check. The table then serves
    /// the new one already, and the agent will rightly load nothing.
    pub fn relabel_if_equal(&mut self, Spec { proxy, ports, .. }: &Spec) {
        let spec = ProxySpec { down: self.spec.down.clone(), ..proxy.clone() };
        if forwarding(&spec, ports).is_ok_and(|rules| rules.is_some_and(|rules| rules.objects() == self.objects)) {
            self.spec = spec;
        }
    }
}

impl Namespace {
    pub fn has(&self, address: IpAddr) -> bool {
        self.addresses().any(|own| own == address)
    }

    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.links.values().flat_map(|link| &link.addresses).map(IpNet::addr).chain(self.shared_vips.iter().copied())
    }
}

impl Kernel {
    pub fn named(&mut self, id: LoadBalancerId) -> anyhow::Result<&mut Namespace> {
        self.namespaces
            .iter_mut()
            .find(|namespace| namespace.named && namespace.owner == id)
            .context("the namespace is missing")
    }

    pub fn owners(&self) -> impl Iterator<Item = LoadBalancerId> {
        self.namespaces.iter().map(|namespace| namespace.owner)
    }

    pub fn addresses(&self) -> impl Iterator<Item = (LoadBalancerId, IpAddr)> {
        self.namespaces.iter().flat_map(|namespace| namespace.addresses().map(|address| (namespace.owner, address)))
    }

    pub fn reachable_namespaces(&self, address: IpAddr) -> impl Iterator<Item = &Namespace> {
        let is_wired = |name| self.host_links.get(name).is_some_and(|outer| outer.up && outer.bridge.is_some());
        let routed = self.namespaces.iter().filter(|namespace| !namespace.drift.contains(&Drift::MissingRoutes));
        routed.filter(move |namespace| {
            namespace.links.iter().any(|(name, link)| {
                let has_it = |own: &IpNet| {
                    own.addr() == address || own.contains(&address) && namespace.shared_vips.contains(&address)
                };
                link.up && link.addresses.iter().any(has_it) && is_wired(name)
            })
        })
    }

    pub fn inspect(&self, id: LoadBalancerId) -> Device {
        let Some(namespace) = self.namespaces.iter().find(|namespace| namespace.named && namespace.owner == id) else {
            return Device::default();
        };
        let link = |(name, link): (&LinkName, &Link)| {
            let carrier = link.up && self.host_links.get(name).is_some_and(|outer| outer.up);
            (name.clone(), Link { carrier, ..link.clone() })
        };
        Device {
            namespace: true,
            links: namespace.links.iter().map(link).collect(),
            routes: namespace.routes.clone(),
            shared_vips: namespace.shared_vips.clone(),
            drift: namespace.drift.clone(),
            rules: namespace.table.as_ref().map(|table| table.objects.clone()),
            ..Device::default()
        }
    }

    pub fn create_namespace(&mut self, owner: LoadBalancerId) {
        if self.named(owner).is_err() {
            self.last_serial += 1;
            let (links, routes, shared_vips) = Default::default();
            self.namespaces.push(Namespace {
                serial: self.last_serial,
                owner,
                named: true,
                links,
                routes,
                drift: BTreeSet::new(),
                table: None,
                shared_vips,
                vip_link: None,
            });
        }
    }

    pub fn with_serial(&mut self, serial: u64) -> Option<&mut Namespace> {
        self.namespaces.iter_mut().find(|namespace| namespace.serial == serial)
    }

    pub fn name(&mut self, serial: u64) {
        if let Some(namespace) = self.with_serial(serial) {
            namespace.named = true;
        }
    }

    pub fn table_of(&mut self, id: LoadBalancerId) -> Option<&mut Table> {
        self.namespaces.iter_mut().find(|namespace| namespace.owner == id)?.table.as_mut()
    }

    /// Counters that the new rules still use are kept. Rules that are not `whole` lack their marker.
    pub fn load_rules(
        &mut self,
        id: LoadBalancerId,
        rules: &Ruleset,
        key: ProcessKey,
        whole: bool,
    ) -> anyhow::Result<()> {
        let namespace = self.named(id)?;
        let (key, mut counters) = namespace.table.take().map_or((key, BTreeMap::new()), |old| (old.key, old.counters));
        counters.retain(|listener, _| rules.spec.listeners.contains_key(listener));
        let mut objects = rules.objects();
        objects.retain(|(_, name)| whole || !name.starts_with("loaded_"));
        namespace.table = Some(Table { key, objects, spec: rules.spec.clone(), counters });
        Ok(())
    }

    pub fn unname(&mut self, id: LoadBalancerId) {
        if let Ok(namespace) = self.named(id) {
            namespace.named = false;
        }
    }

    /// Returns the links that went with them.
    pub fn free_unused(&mut self, in_use: &BTreeSet<u64>) -> Vec<LinkName> {
        let freed = self.namespaces.extract_if(.., |namespace| !namespace.named && !in_use.contains(&namespace.serial));
        let links: Vec<LinkName> = freed.flat_map(|namespace| namespace.links.into_keys()).collect();
        self.host_links.retain(|name, _| !links.contains(name));
        links
    }

    pub fn create_link(&mut self, id: LoadBalancerId, name: &LinkName) -> anyhow::Result<()> {
        ensure!(!self.named(id)?.links.contains_key(name), "File exists");
        self.delete_link(name);
        let link = Link { mac: Mac([2; 6]), mtu: 1500, up: false, carrier: false, addresses: BTreeSet::new() };
        self.named(id)?.links.insert(name.clone(), link);
        self.host_links.insert(name.clone(), HostLink::default());
        Ok(())
    }

    pub fn link(&mut self, id: LoadBalancerId, name: &LinkName) -> anyhow::Result<&mut Link> {
        self.named(id)?.links.get_mut(name).with_context(|| format!("{name} is missing"))
    }

    pub fn configure(&mut self, id: LoadBalancerId, port: &PortSpec, with_addresses: bool) -> anyhow::Result<()> {
        let link = self.link(id, &port.link())?;
        (link.mac, link.mtu, link.up) = (port.mac, u16::from(port.mtu).into(), true);
        if with_addresses {
            link.addresses = port.address_set();
        }
        if let Some(outer) = self.host_links.get_mut(&port.link()) {
            outer.mtu = Some(u16::from(port.mtu).into());
        }
        Ok(())
    }

    pub fn delete_addresses(&mut self, id: LoadBalancerId, unwanted: &BTreeSet<IpNet>) -> anyhow::Result<()> {
        let namespace = self.named(id)?;
        namespace.shared_vips.retain(|vip| !unwanted.contains(&IpNet::from(*vip)));
        for link in namespace.links.values_mut() {
            link.addresses.retain(|address| !unwanted.contains(address));
        }
        Ok(())
    }

    pub fn set_routes(&mut self, id: LoadBalancerId, routes: &BTreeSet<Route>) -> anyhow::Result<()> {
        for route in routes {
            ensure!(!self.named(id)?.drift.contains(&Drift::MissingRoutes), "Network is unreachable");
            let link = self.link(id, &route.link)?;
            ensure!(link.up && link.addresses.iter().any(|own| own.contains(&route.via)), "Network is unreachable");
        }
        self.named(id)?.routes.clone_from(routes);
        Ok(())
    }

    /// Either end of a veth takes the other with it, and its routes.
    pub fn delete_link(&mut self, name: &LinkName) {
        self.sites.remove(name);
        self.host_links.remove(name);
        for namespace in &mut self.namespaces {
            namespace.links.remove(name);
            if namespace.vip_link.take_if(|link| link == name).is_some() {
                namespace.shared_vips.clear();
            }
            let are_elsewhere = namespace.vip_link.is_some();
            let addresses = || namespace.links.values().flat_map(|link| &link.addresses);
            namespace.shared_vips.retain(|vip| are_elsewhere || addresses().any(|own| own.contains(vip)));
            namespace.routes.retain(|route| route.link != *name);
        }
    }
}
