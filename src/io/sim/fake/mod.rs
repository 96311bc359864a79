//! A fake Linux host with a fake haproxy. The contract suite holds it to the real ones.

mod driver;
mod kernel;
mod proxies;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

pub use driver::FakeDriver;
use tokio::sync::mpsc;

use self::kernel::Kernel;
use self::proxies::Proxies;
use crate::core::agent::Event;
use crate::core::l2::SwitchEvent;
use crate::core::model::LoadBalancerId;
use crate::core::protocol::{LinkName, Order, ProxySpec};

#[derive(Default)]
pub struct FakeHost {
    pub orders: BTreeMap<LoadBalancerId, Order>,
    pub kernel: Kernel,
    pub proxies: Proxies,
    /// Goes up with everything that is done to the host, so that checks know when to look.
    pub activity: u64,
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

    /// What a load balancer serves on an address: `None` when it cannot be reached there.
    pub fn service(&self, id: LoadBalancerId, vip: IpAddr) -> Option<Option<&ProxySpec>> {
        let namespace = self.kernel.reachable_namespaces(vip).find(|namespace| namespace.owner == id)?;
        let process = self.proxies.running.get(&id).filter(|process| process.namespace == namespace.serial);
        Some(process.map(|process| &process.spec).filter(|spec| spec.vips.contains(&vip)))
    }

    /// Where does a request to this address go? The listener that takes it counts it.
    pub fn request(&mut self, to: SocketAddr) -> Answer {
        let Some(id) = self.holders(to.ip()).next() else { return Answer::Unreachable };
        match self.service(id, to.ip()).flatten() {
            Some(_) => self.proxies.take_request(id, to.port()).map_or(Answer::Refused, Answer::Members),
            None => Answer::Refused,
        }
    }

    /// Every load balancer that has anything at all on this host.
    pub fn traces(&self) -> BTreeSet<LoadBalancerId> {
        self.orders.keys().copied().chain(self.kernel.owners()).chain(self.proxies.owners()).collect()
    }

    pub fn kill_proxy(&mut self, id: LoadBalancerId) {
        if self.proxies.kill(id)
            && let Some((events, _)) = &self.listeners
        {
            drop(events.try_send(Event::ProxyExited(id)));
        }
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

    /// Only orders are synced to the disk, so the other files may or may not come back.
    pub fn reboot(&mut self, files_survive: bool) {
        self.kernel = Kernel::default();
        self.proxies.reboot(files_survive);
        self.activity += 1;
    }

    /// Frees the namespaces that nothing holds any more, and tells the L2 agent what changed.
    fn settle(&mut self, changed: impl IntoIterator<Item = LinkName>) {
        self.activity += 1;
        let in_use: BTreeSet<u64> = self.proxies.running.values().map(|process| process.namespace).collect();
        for name in changed.into_iter().chain(self.kernel.free_unused(&in_use)) {
            self.listeners.iter().for_each(|(_, events)| drop(events.try_send(SwitchEvent::LinkChanged(name.clone()))));
        }
    }
}
