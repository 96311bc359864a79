//! Running a command inside OpenStack, with what the cloud has said of the things that it names.

mod wanted;

use crate::cloud::{CloudContext, CloudRecords, MadePort, PortRequest, PortSupply, intents_of};
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

impl Transaction<'_> {
    /// Returns the ports that `work` lacked. If there are any, the transaction is of no further use.
    pub fn run_in_cloud<T>(
        &mut self,
        cloud_context: CloudContext,
        work: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> Result<(T, Vec<PortRequest>), Refusal> {
        let is_first_run = cloud_context.made.is_empty();
        for (id, intent) in intents_of(cloud_context.made.iter().map(|(port_request, _)| port_request)) {
            self.records
                .get(Claim::id_for(id))
                .filter(|claim| claim.intents.contains(&intent))
                .ok_or(Refusal::Overtaken)?;
            self.edit_claim(id, |claim| claim.close(|open| open == intent));
        }
        self.supply = Some(PortSupply::new(cloud_context.made.clone()));
        let result = self.knowing(&cloud_context.facts, work)?;
        if cloud_context.made.iter().any(|(request, port)| self.records.has_taken_a_vip(request.load_balancer, port)) {
            return Err(Refusal::Overtaken);
        }
        let port_requests: Vec<PortRequest> = self.supply.iter_mut().flat_map(PortSupply::take_port_requests).collect();
        if is_first_run || port_requests.is_empty() { Ok((result, port_requests)) } else { Err(Refusal::Overtaken) }
    }
}

impl Transaction<'_> {
    /// Runs `work` with the facts among the records. Afterwards only the networks and ports that are in use stay.
    pub fn knowing<T>(
        &mut self,
        facts: &CloudRecords,
        work: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.learn_networks(facts);
        let ports: Vec<&Port> = facts.ports.iter().filter(|port| self.records.get(port.id).is_none()).collect();
        for port in &ports {
            if !port.device_id.is_empty() && self.caller.needs_in(&port.common.project_id, Access::Write).is_ok() {
                return Err(Refusal::Invalid {
                    field: "vip_port_id".into(),
                    rule: "must not be in use by another device".into(),
                });
            }
            self.records.put(Port { security: None, ..Port::clone(port) });
        }
        for group in &facts.groups {
            self.records.put(group.clone());
        }
        let common = Common::new(self.caller.project.clone(), self.now);
        for (id, bytes) in &facts.secrets {
            let payload = Some(Payload { is_text: false, encrypted: self.settings.vault.encrypt(bytes)? });
            let (secret_type, algorithm, bit_length, mode) = Default::default();
            self.records.put(Secret {
                id: *id,
                common: common.clone(),
                secret_type,
                algorithm,
                bit_length,
                mode,
                payload,
            });
        }
        for (id, entries) in facts.containers.iter().cloned() {
            self.records.put(Container { id, common: common.clone(), kind: ContainerKind::Certificate, entries });
        }

        let result = work(self)?;

        for (id, _) in &facts.containers {
            self.records.remove(*id);
        }
        for (id, _) in &facts.secrets {
            self.records.remove(*id);
        }
        for group in &facts.groups {
            self.records.remove(group.id);
        }
        for port in ports {
            match self.records.get(port.id).and_then(|port| port.held_by) {
                Some(holder) => self.edit_claim(holder.load_balancer, |claim| {
                    drop(claim.brought.insert(port.id, port.groups().collect()))
                }),
                None => self.records.remove(port.id),
            }
        }
        for network in &facts.networks {
            // It may not be shared with the next caller.
            self.records.update(network.id, |network| network.shared = false);
            self.records.forget_if_unused(network.id);
        }
        Ok(result)
    }

    fn learn_networks(&mut self, facts: &CloudRecords) {
        for network in &facts.networks {
            if self.records.get(network.id).is_some_and(|known| known.mtu != network.mtu) {
                self.touch_users_of(network.id);
            }
            self.records.put(network.clone());
            for gone in self.records.ids::<Subnet>(Key::under(network.id)) {
                if facts.subnets.iter().all(|subnet| subnet.id != gone) && !self.records.is_in_use(gone) {
                    self.records.remove(gone);
                }
            }
        }
        for subnet in &facts.subnets {
            let known = self.records.get(subnet.id);
            if known.is_some_and(|known| (known.gateway, &known.host_routes) != (subnet.gateway, &subnet.host_routes)) {
                self.touch_users_of(subnet.id);
            }
            self.records.put(subnet.clone());
        }
    }

    pub fn edit_claim(&mut self, id: LoadBalancerId, edit: impl FnOnce(&mut Claim)) {
        let new = || Some(Claim::new(id, self.records.get(id)?.common.project_id.clone()));
        if let Some(mut claim) = self.records.get(Claim::id_for(id)).cloned().or_else(new) {
            edit(&mut claim);
            self.records.put(claim);
        }
    }
}

impl Records {
    /// Neutron may give a new port the address of a VIP whose own port has just been deleted. If the load balancer
    /// kept such a port, it could never have that VIP again.
    fn has_taken_a_vip(&self, id: LoadBalancerId, port: &MadePort) -> bool {
        // A port that the caller brought is never made again, so its address is not kept free.
        let is_brought = |port: PortId| self.get(port).and_then(|it| it.held_by).is_some_and(|it| it.brought);
        let is_taken = |vip: &Vip| {
            port.fixed_ips.contains(&FixedIp { subnet_id: vip.subnet, ip_address: vip.address })
                && vip.port != port.id
                && !is_brought(vip.port)
        };
        self.get(id).is_some_and(|it| it.vips.iter().any(is_taken)) && !planted!(NewPortKeepsALostVip)
    }

    fn is_in_use(&self, subnet: SubnetId) -> bool {
        self.check_unused::<_, Port>(subnet).and(self.check_unused::<_, Pool>(subnet)).is_err()
    }

    pub fn forget_if_unused(&mut self, network: NetworkId) {
        if !self.under::<Subnet, _>(network).any(|subnet| self.is_in_use(subnet.id)) {
            self.remove_all::<Subnet>(Key::under(network));
            self.remove(network);
        }
    }
}
