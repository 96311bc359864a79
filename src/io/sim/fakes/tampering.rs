//! Changes that somebody makes by hand to what lbaasd made, and finding those that are left.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use lbaasd_core::drift::Drift;
use lbaasd_core::enum_with_all;
use lbaasd_core::l2::HostLink;
use lbaasd_core::model::LoadBalancerId;

use super::FakeHost;
use super::kernel::Kernel;

/// No simulated network uses it.
pub const FOREIGN_RANGE: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15));
const WRONG_MTU: u32 = 1300;

enum_with_all! {
    /// Each is done to one load balancer's namespace, or to its first port.
    Tampering {
        FlushRoutes,
        AddRoute,
        AddAddress,
        LowerLoopback,
        ChangeSysctl,
        /// Those for UDP listeners.
        FlushRules,
        FlushFilter,
        DisableRpFilter,
        ChangeHostMtu,
        FlushBridgeRoutes,
    }
}

impl FakeHost {
    /// The kernel tells no agent of it.
    pub fn tamper(&mut self, id: LoadBalancerId, tampering: Tampering) {
        self.kernel.tamper(id, tampering);
        self.settle([]);
    }

    /// The first thing that is not as lbaasd made it, in words.
    pub fn drift(&self) -> Option<String> {
        for namespace in &self.kernel.namespaces {
            let mut addresses = namespace.links.values().flat_map(|link| &link.addresses);
            if let Some(address) = addresses.find(|address| FOREIGN_RANGE.contains(*address)) {
                return Some(format!("{} has {address}", namespace.owner));
            }
            if let Some(drift) = namespace.drift.first() {
                return Some(format!("{} has {drift}", namespace.owner));
            }
            if namespace.table.as_ref().is_some_and(|table| !table.is_loaded()) {
                return Some(format!("{} has {}", namespace.owner, Drift::Nftables));
            }
        }
        self.kernel.host_links.iter().filter(|(_, link)| link.up).find_map(|(name, link)| {
            let at_far_end = link.far_end.iter().flat_map(|far_end| &far_end.drift);
            let mtu = (link.mtu == Some(WRONG_MTU)).then_some(&Drift::Mtu);
            link.drift.iter().chain(at_far_end).chain(mtu).next().map(|drift| format!("{name} has {drift}"))
        })
    }
}

impl Kernel {
    /// Gives `None` when there was nothing to change.
    fn tamper(&mut self, id: LoadBalancerId, tampering: Tampering) -> Option<()> {
        let namespace = self.named(id).ok()?;
        match tampering {
            Tampering::FlushRoutes => {
                namespace.routes.clear();
                namespace.drift.insert(Drift::MissingRoutes);
            }
            Tampering::AddRoute => {
                namespace.drift.insert(Drift::ForeignRoutes);
            }
            Tampering::AddAddress => {
                let [.., high, low] = *id.uuid().as_bytes();
                let address = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, high, low), 16);
                namespace.links.values_mut().next()?.addresses.insert(address.into());
            }
            Tampering::LowerLoopback => {
                namespace.drift.insert(Drift::Loopback);
            }
            Tampering::ChangeSysctl => {
                namespace.drift.insert(Drift::Sysctls);
            }
            Tampering::FlushRules => namespace.table.as_mut()?.lose_marker(),
            Tampering::FlushFilter => {
                self.first_port(id)?.far_end.as_mut()?.drift.insert(Drift::Nftables);
            }
            Tampering::DisableRpFilter => {
                self.first_port(id)?.drift.insert(Drift::Sysctls);
            }
            Tampering::ChangeHostMtu => self.first_port(id)?.mtu = Some(WRONG_MTU),
            Tampering::FlushBridgeRoutes => {
                let name = self.first_port(id)?.bridge.clone()?;
                let bridge = self.host_links.get_mut(&name).filter(|bridge| !bridge.addresses.is_empty())?;
                bridge.drift.insert(Drift::MissingRoutes);
            }
        }
        Some(())
    }

    fn first_port(&mut self, id: LoadBalancerId) -> Option<&mut HostLink> {
        let name = self.named(id).ok()?.links.keys().next()?.clone();
        self.host_links.get_mut(&name)
    }
}
