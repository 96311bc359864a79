//! Standalone networking: the part of Neutron that load balancers need.

mod addresses;
mod announced;
mod direct_members;
mod floating_ips;
mod networks;
mod ports;
mod router_ports;
mod routers;
mod security;
mod sites;
mod subnets;
#[cfg(test)]
mod tests;
mod vip_security;

pub use ports::AddressRequest;
pub use sites::RemoteGroups;

use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::{Records, Stored};

/// Whether a project, or an administrator, may see a network and put ports on it.
fn may_use(caller: &Caller, network: &Network) -> bool {
    network.shared || caller.needs_in(&network.common.project_id, Access::Read).is_ok()
}

impl Records {
    pub fn usable_network(&self, caller: &Caller, id: NetworkId) -> Option<&Network> {
        self.get(id).filter(|network| may_use(caller, network))
    }

    /// Everybody sees an external network, but only through routers and floating IPs do they use it.
    pub fn visible_network(&self, caller: &Caller, id: NetworkId) -> Option<&Network> {
        self.get(id).filter(|network| network.external || may_use(caller, network))
    }

    pub fn usable_subnet(&self, caller: &Caller, id: SubnetId) -> Option<&Subnet> {
        self.get(id).filter(|subnet| self.usable_network(caller, subnet.network).is_some())
    }

    /// A network's subnets: IPv4 first, then oldest first.
    pub fn subnets_of(&self, network: NetworkId) -> Vec<&Subnet> {
        let mut subnets: Vec<&Subnet> = self.under(network).collect();
        subnets.sort_by_key(|subnet| (subnet.cidr.addr().is_ipv6(), subnet.common.created_at));
        subnets
    }
}

impl Transaction<'_> {
    /// Like [`Self::writable`], but as in Neutron another project's resources seem not to exist.
    fn own<R: Stored + Owned>(&self, id: Id<R>) -> Result<R, Refusal> {
        let project = &self.records.require(id)?.common().project_id;
        self.caller.needs_in(project, Access::Read).map_err(|_| Refusal::not_found::<R>(id))?;
        self.writable(id)
    }

    /// For what would let one user of a shared network pass for another.
    fn needs_owner_of(&self, id: NetworkId) -> Result<(), Refusal> {
        self.caller.needs_in(&self.records.require(id)?.common.project_id, Access::Write)
    }

    /// Makes the load balancers that have a port on a network or subnet follow a change to it.
    pub fn touch_users_of<R>(&mut self, id: Id<R>) {
        let holders: Vec<Holder> = self.records.under::<Port, _>(id).filter_map(|port| port.held_by).collect();
        for holder in holders {
            self.touch(holder.load_balancer);
        }
    }
}
