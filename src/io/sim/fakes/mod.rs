//! A fake Linux host with a fake haproxy. The contract suite holds it to the real ones.

mod answers;
mod bird;
pub mod disk;
mod driver;
mod fabric;
pub mod internet;
mod keepalived;
mod kernel;
mod lan;
pub mod lease;
mod prober;
pub mod process;
mod proxies;
mod requests;
mod servers;
mod shortage;
pub mod socket;
mod switch;
mod tampering;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

pub use driver::FakeDriver;
pub use fabric::{Fabric, Station};
pub use lan::{Cable, LAN, LAN_BRIDGE, SwitchPort};
pub use prober::{FakeProber, NoProber};
pub use tampering::{FOREIGN_RANGE, Tampering};
use tokio::sync::mpsc;

pub use self::driver::SLOW_START;
use self::kernel::Kernel;
use self::proxies::Proxies;
pub use self::shortage::Shortage;
use crate::io::sim::situations::{Situation, reach_if};
use lbaasd_core::agent::Event;
use lbaasd_core::l2::{AppliedSite, HostLink, SwitchEvent};
use lbaasd_core::model::{Id, ListenerId, LoadBalancerId, Placement, PortId, PublicKey, Server, Transport, Weight};
use lbaasd_core::protocol::{Digest, LinkName, ListenerSpec, Order, Owner, PoolSpec, ProxySpec, Wiring};

#[derive(Default)]
pub struct FakeHost {
    pub orders: BTreeMap<LoadBalancerId, Order>,
    /// Orders whose files are damaged, until they are written again.
    pub unreadable: BTreeSet<LoadBalancerId>,
    pub is_full: bool,
    /// The switch's tasks that would change this link hang.
    pub stuck_link: Option<LinkName>,
    pub kernel: Kernel,
    pub proxies: Proxies,
    /// One that has stopped is `None`, until its files are removed.
    keepaliveds: BTreeMap<LoadBalancerId, Option<keepalived::Daemon>>,
    pub bird: bird::Bird,
    wiring: Option<Wiring>,
    wiring_is_outdated: bool,
    pub controller_key: Option<PublicKey>,
    /// Its tunnels carry nothing.
    isolated: bool,
    /// In a run whose VIPs are on a LAN.
    pub lan_port: Option<SwitchPort>,
    pub address: Option<IpAddr>,
    /// It has no power.
    pub is_off: bool,
    /// As a firewall may, so that it has no witness.
    pub drops_pings: bool,
    /// Its probes cannot be sent.
    pub cannot_probe: bool,
    pub shortage: Option<Shortage>,
    /// The copies that other hosts have said are replaced, while its agent listens for that.
    notices: Option<BTreeSet<Id<Placement>>>,
    /// Goes up with everything that is done to the host, so that checks know when to look.
    pub activity: u64,
    /// The part of `activity` that gave a keepalived a higher priority.
    pub raised_priorities: u64,
    /// The part of `activity` that gave a proxy another size after a surge.
    pub resizes: u64,
    /// An order that replaced a newer one on the disk.
    pub went_backwards: Option<String>,
    /// Where the running agents hear of events.
    listeners: Option<(mpsc::Sender<Event>, mpsc::Sender<SwitchEvent>)>,
    pub connected: bool,
}

/// What becomes of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Nothing on the network has the address.
    Unreachable,
    Refused,
    /// It goes to one of these. With none, it fails.
    Members(BTreeSet<SocketAddr>),
}

impl FakeHost {
    /// The load balancers that answer on an address.
    pub fn holders(&self, address: IpAddr) -> impl Iterator<Item = LoadBalancerId> {
        self.kernel.reachable_namespaces(address).map(|namespace| namespace.owner)
    }

    /// The listeners that a load balancer serves on an address, each with the spec that it came
    /// from. `None` when it cannot be reached there. A pair's standby counts, as it is ready to.
    pub fn service(&self, id: LoadBalancerId, vip: IpAddr) -> Option<Vec<(ListenerId, &ProxySpec)>> {
        let proxy = self.orders.get(&id).and_then(|order| Some(&order.spec.as_ref()?.proxy));
        let own = proxy.and_then(|it| it.pair.map(|pair| pair.own).or(it.siblings.as_ref().map(|it| it.own)));
        let namespace = self.kernel.reachable_namespaces(own.unwrap_or(vip)).find(|namespace| namespace.owner == id)?;
        let process =
            self.proxies.running.get(&id).filter(|process| process.namespace == namespace.serial && !process.hung);
        let proxied =
            process.into_iter().flat_map(|process| process.spec.proxied().map(|(id, _)| (*id, &process.spec)));
        let forwarded =
            namespace.table.iter().flat_map(|table| table.spec.forwarded().map(|(id, _)| (*id, &table.spec)));
        Some(proxied.chain(forwarded).filter(|(_, spec)| spec.vips.contains(&vip)).collect())
    }

    /// Where does a request to this address go? The listener that takes it counts it.
    pub fn request(&mut self, transport: Transport, to: SocketAddr) -> Answer {
        let Some(id) = self.holders(to.ip()).next() else { return Answer::Unreachable };
        let takes_it = |listener: &ListenerSpec| {
            (listener.protocol.transport(), u16::from(listener.port)) == (transport, to.port())
        };
        let listeners = self.service(id, to.ip()).unwrap_or_default();
        let Some((listener, spec)) = listeners.into_iter().find(|(listener, spec)| takes_it(&spec.listeners[listener]))
        else {
            return Answer::Refused;
        };
        let members = self.members_behind(spec, listener);
        let counters = match transport {
            Transport::Tcp => self.proxies.running.get_mut(&id).map(|process| &mut process.counters),
            _ => self.kernel.table_of(id).map(|table| &mut table.counters),
        };
        if let Some(counters) = counters {
            counters.entry(listener).or_default().total_connections += 1;
        }
        if let Some(process) = self.proxies.running.get_mut(&id).filter(|_| transport == Transport::Tcp) {
            process.answer(listener, &members, &self.proxies.failing_members);
        }
        Answer::Members(members)
    }

    /// Those to which a listener would send a request that no policy matches.
    pub fn members_behind(&self, spec: &ProxySpec, listener: ListenerId) -> BTreeSet<SocketAddr> {
        let pool = spec.listeners[&listener].default_pool.and_then(|pool| spec.pools.get(&pool));
        pool.map(|pool| self.choices(spec, pool)).unwrap_or_default()
    }

    fn choices(&self, spec: &ProxySpec, pool: &PoolSpec) -> BTreeSet<SocketAddr> {
        let is_usable = |server: &&Server| {
            server.weight != Weight::ZERO
                && !(pool.proxy_check().is_some() && self.proxies.is_sick(server.monitor_socket().ip()))
        };
        let usable = spec.members_up(pool).map(|(_, server)| server).filter(is_usable);
        let use_backups = usable.clone().all(|server| server.backup);
        usable.filter(|server| server.backup == use_backups).map(Server::socket).collect()
    }

    /// Every load balancer that has anything at all on this host.
    pub fn traces(&self) -> BTreeSet<LoadBalancerId> {
        self.orders
            .keys()
            .chain(self.keepaliveds.keys())
            .chain(self.bird.routes.keys())
            .copied()
            .chain(self.kernel.owners())
            .chain(self.proxies.owners())
            .collect()
    }

    pub fn kill_proxy(&mut self, id: LoadBalancerId) {
        if self.proxies.kill(id)
            && let Some((events, _)) = &self.listeners
        {
            drop(events.try_send(Event::Stopped(id)));
        }
        self.settle([]);
    }

    /// The members at these addresses start, or stop, failing their checks.
    pub fn flip_health(&mut self, addresses: &BTreeSet<IpAddr>) {
        self.proxies.sick_members = &self.proxies.sick_members ^ addresses;
        for (id, (events, _)) in self.proxies.checking(addresses).zip(self.listeners.iter().cycle()) {
            reach_if(events.try_send(Event::HealthChanged(id)).is_ok(), Situation::HealthPushed);
        }
    }

    pub fn set_isolated(&mut self, isolated: bool) {
        self.isolated = isolated;
        self.settle([]);
    }

    pub fn hang_proxy(&mut self, id: LoadBalancerId) {
        self.proxies.running.entry(id).and_modify(|process| process.hung = true);
        self.settle([]);
    }

    pub fn delete_namespace_by_hand(&mut self, id: LoadBalancerId) {
        self.kernel.unname(id);
        self.settle([]);
    }

    pub fn delete_link_by_hand(&mut self, name: &LinkName) {
        self.kernel.delete_link(name);
        self.settle([name.clone()]);
    }

    /// As `lbaasd port attach` does. Returns `false` while the saved wiring lacks the port.
    pub fn attach(&mut self, port: PortId) -> bool {
        if !self.wiring.as_ref().is_some_and(|wiring| wiring.ports.contains_key(&port)) {
            return false;
        }
        let fitted = Some(AppliedSite(Owner::Guest(port), Digest::default()));
        self.kernel.host_links.insert(LinkName::of_port(port), HostLink { fitted, ..HostLink::default() });
        self.settle([LinkName::of_port(port)]);
        true
    }

    pub fn lower_link_by_hand(&mut self, name: &LinkName) {
        self.kernel.host_links.entry(name.clone()).and_modify(|link| link.up = false);
        self.settle([name.clone()]);
    }

    /// Only orders are synced to the disk, so the other files may or may not come back.
    pub fn reboot(&mut self, files_survive: bool) {
        self.kernel = Kernel::default();
        self.wiring_is_outdated = false;
        if let Some(port) = &mut self.lan_port {
            port.forget_macs();
        }
        self.proxies.reboot(files_survive);
        self.bird.kill();
        for daemon in self.keepaliveds.values_mut() {
            *daemon = None;
        }
        self.activity += 1;
    }

    /// Frees the namespaces that nothing holds any more, and tells the L2 agent what changed.
    fn settle(&mut self, changed: impl IntoIterator<Item = LinkName>) {
        self.activity += 1;
        let proxies = self.proxies.running.values().map(|process| process.namespace);
        let in_use: BTreeSet<u64> =
            proxies.chain(self.keepaliveds.values().flatten().map(|daemon| daemon.namespace)).collect();
        for name in changed.into_iter().chain(self.kernel.free_unused(&in_use)) {
            if let Some((_, events)) = &self.listeners {
                let _ = events.try_send(SwitchEvent::LinkChanged(name.clone()));
            }
        }
    }
}
