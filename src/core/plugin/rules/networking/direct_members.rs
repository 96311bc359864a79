//! The ports of members that answer clients directly. Their filters let them send from the VIP.

use std::collections::BTreeSet;

use crate::model::*;
use crate::protocol::DirectListener;
use crate::state::Records;

impl Records {
    pub(super) fn direct_listeners_of(&self, port: &Port) -> BTreeSet<DirectListener> {
        let mut all = BTreeSet::new();
        for listener in self.by_key::<Listener>(Key::Direct) {
            let vips = self.get(listener.life.load_balancer).into_iter().flat_map(|parent| &parent.vips);
            let mut members = listener.default_pool.into_iter().flat_map(|pool| self.members_and_drains(pool));
            let is_here = |member: &Member| {
                port.fixed_ips.iter().any(|ip| ip.ip_address == member.server.address.ip())
                    && self.port_of_member(member) == Some(port.id)
            };
            if members.any(is_here) {
                let (transport, ports) = (listener.protocol.transport(), listener.ports());
                all.extend(vips.map(|vip| DirectListener { mac: port.mac, vip: vip.address, transport, ports }));
            }
        }
        all
    }

    /// Those that may have begun or ceased to be such a member since the last commit.
    pub(super) fn direct_members_concerned(&self) -> BTreeSet<PortId> {
        let is_direct = |listener: &&Listener| listener.forwarding() == Forwarding::Direct;
        let listeners = self.edits::<Listener>().flat_map(|edit| edit.versions()).filter(is_direct);
        let pools = BTreeSet::from_iter(listeners.filter_map(|listener| listener.default_pool));
        if pools.is_empty() && self.find::<Listener>(Key::Direct).is_none() {
            return BTreeSet::new();
        }
        let drains = self.edits::<Drain>().flat_map(|edit| edit.versions()).map(|drain| &drain.member);
        let edited = self.edits::<Member>().flat_map(|edit| edit.versions()).chain(drains);
        let edited = edited.filter(|it| pools.contains(&it.pool) || self.under(it.pool).any(|it| is_direct(&it)));
        let of_pools = pools.iter().flat_map(|pool| self.members_and_drains(*pool));
        let members = edited.chain(of_pools);
        members.flat_map(|member| self.ports_at(member)).collect()
    }

    fn members_and_drains(&self, pool: PoolId) -> impl Iterator<Item = &Member> {
        self.under::<Member, _>(pool).chain(self.under::<Drain, _>(pool).map(|drain| &drain.member))
    }

    /// Two networks may use one address, so it counts only in a subnet in which the load balancer reaches it.
    fn port_of_member(&self, member: &Member) -> Option<PortId> {
        let ip_address = member.server.address.ip();
        let segments = self.get(member.life.load_balancer).map(|parent| self.segments_of(parent)).unwrap_or_default();
        let mut subnets = member.subnet.into_iter().chain(segments.iter().map(|subnet| subnet.id));
        subnets.find_map(|subnet_id| self.find(FixedIp { subnet_id, ip_address }.key())).map(Port::id)
    }

    /// The same, but also when its load balancer has just gone.
    fn ports_at(&self, member: &Member) -> Vec<PortId> {
        if self.get(member.life.load_balancer).is_some() {
            return Vec::from_iter(self.port_of_member(member));
        }
        let ip_address = member.server.address.ip();
        let subnets = self.all::<Subnet>().filter(|subnet| subnet.cidr.contains(&ip_address));
        subnets.flat_map(|subnet| self.ids(FixedIp { subnet_id: subnet.id, ip_address }.key())).collect()
    }
}
