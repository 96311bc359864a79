//! Making new ports for those that a load balancer has lost in a cloud's Neutron.

use crate::model::*;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    pub fn replace_lost_ports(&mut self, id: LoadBalancerId) -> Result<LoadBalancerId, Refusal> {
        let lost = self.records.get(Claim::id_for(id)).into_iter().flat_map(Claim::ports_to_replace);
        let mut lost = Vec::from_iter(lost.filter_map(|port| self.records.get(port)).cloned());
        // The VIPs' port is made first, so that Neutron cannot give their addresses to one of the others.
        lost.sort_by_key(|port| !self.records.get(id).is_some_and(|it| it.is_vip_port(port.id)));
        for old in lost {
            self.touch(id);
            let mut load_balancer = self.records.require(id)?.clone();
            let new = self.port_like(&old, &load_balancer)?;
            let attached = load_balancer.placements.iter_mut().flat_map(|copy| &mut copy.ports).map(|it| &mut it.port);
            for port in attached.chain(load_balancer.vips.iter_mut().map(|vip| &mut vip.port)) {
                if *port == old.id {
                    *port = new.id;
                }
            }
            self.records.remove(old.id);
            self.records.put(new);
            self.records.put(load_balancer);
        }
        Ok(id)
    }

    /// Only VIPs have to keep their addresses. A port that was given to another device still has the old ones.
    fn port_like(&mut self, old: &Port, load_balancer: &LoadBalancer) -> Result<Port, Refusal> {
        let new = self.new_held_port(load_balancer.id, &old.common, old.network, old.common.name.to_string());
        let supply = self.supply.as_mut().ok_or(Refusal::Forbidden)?;
        let mut fixed_ips = Vec::new();
        for ip in &old.fixed_ips {
            let wanted = load_balancer.is_vip_port(old.id).then_some(ip.ip_address);
            fixed_ips.push(supply.address_for(&new, ip.subnet_id, wanted)?.unwrap_or(*ip));
        }
        Ok(Port { id: new.id, mac: new.mac, fixed_ips, ..old.clone() })
    }
}
