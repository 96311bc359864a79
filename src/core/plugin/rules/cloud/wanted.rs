//! What Neutron should hold for a load balancer. It follows from the records, so no rule has to remember Neutron.

use crate::model::*;
use crate::state::Records;

impl Records {
    pub fn wanted_in_cloud(&self, id: LoadBalancerId) -> NeutronState {
        let left = self
            .under::<Leftover, _>(id)
            .flat_map(|leftover| &leftover.ports)
            .filter(|port| !port.fixed_ips.is_empty());
        let mut wanted = NeutronState { ports: left.map(|port| (port.id, None)).collect(), ..NeutronState::default() };
        let Some(load_balancer) = self.get(id).filter(|it| !it.deleted || it.agents().next().is_some()) else {
            // The copies of a pair also use the address of the VIP's own port.
            let claim = self.get(Claim::id_for(id)).filter(|_| !wanted.ports.is_empty());
            wanted.ports.extend(claim.into_iter().flat_map(|claim| claim.wanted.ports.keys()).map(|id| (*id, None)));
            return wanted;
        };
        let firsts: Vec<PortId> =
            load_balancer.placements.iter().filter_map(|copy| Some(copy.ports.first()?.port)).collect();
        for port in load_balancer.ports().filter_map(|port| self.get(port)) {
            let is_copys = load_balancer.is_pair() && firsts.contains(&port.id);
            let has_vips = is_copys || load_balancer.vips.iter().any(|vip| vip.port == port.id);
            let settings = PortSettings {
                host: port.host.clone(),
                groups: load_balancer.security_groups.iter().copied().filter(|_| has_vips).collect(),
                address_pairs: load_balancer.vips.iter().map(|vip| vip.address).filter(|_| is_copys).collect(),
            };
            wanted.ports.insert(port.id, Some(settings));
            // For VRRP, and the sessions that the copies share.
            let own = port.fixed_ips.iter().map(|ip| ip.ip_address).filter(|_| is_copys);
            wanted.admits.extend(
                own.map(|address| NeutronRule::new(PacketMatch::all(Ethertype::of(address)), Some(address.into()))),
            );
        }
        let group = self.find::<SecurityGroup>(Key::under(id)).filter(|_| load_balancer.security_groups.is_empty());
        let rules = group
            .into_iter()
            .flat_map(|group| self.under::<SecurityRule, _>(group.id))
            .filter(|rule| rule.listener.is_some());
        wanted
            .admits
            .extend(rules.map(|rule| NeutronRule::new(rule.allows.packets.clone(), rule.allows.remote_prefix)));
        wanted
    }

    /// Whether a host may act on the records: Neutron has bound and opened the ports as they say.
    pub fn is_ready_in_cloud(&self, id: LoadBalancerId) -> bool {
        self.get(Claim::id_for(id))
            .filter(|_| !planted!(OrderBeforeNeutron))
            .is_none_or(|claim| claim.is_confirmed() && claim.wanted == self.wanted_in_cloud(id))
    }
}
