use std::net::IpAddr;

use super::routers::{bad_request, serving};
use crate::api::{FloatingIpChanges, NewFloatingIp};
use crate::model::*;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    pub fn create_floating_ip(&mut self, request: &NewFloatingIp) -> Result<Id<FloatingIp>, Refusal> {
        let common = self.new_common(&request.ownership)?;
        let network = self.external_network(request.floating_network_id.required()?)?.id;
        let wish = self.wish(network, &request.subnet_id, &request.floating_ip_address)?;
        if wish.address.is_some() {
            self.caller.needs(Access::Administer)?;
        }
        if wish.subnet.cidr.addr().is_ipv6() {
            return Err(bad_request("A floating IP needs an IPv4 subnet."));
        }
        let id = self.rng.id();
        let mut port = self.new_port(common.clone(), network);
        let address = self.add_address(&mut port, &wish)?;
        let port = self.records.insert(serving(port, RouterRole::Floating(id)));
        self.edit_floating_ip(
            FloatingIp { id, common, network, address, port, target: None, host: None },
            &request.changes,
        )
    }

    pub fn update_floating_ip(
        &mut self,
        id: Id<FloatingIp>,
        changes: &FloatingIpChanges,
    ) -> Result<Id<FloatingIp>, Refusal> {
        let mut floating = self.own(id)?;
        floating.common.updated_at = Some(self.now);
        self.edit_floating_ip(floating, changes)
    }

    pub fn delete_floating_ip(&mut self, id: Id<FloatingIp>) -> Result<Id<FloatingIp>, Refusal> {
        self.records.remove(self.own(id)?.port);
        self.records.remove(id);
        Ok(id)
    }

    fn edit_floating_ip(
        &mut self,
        mut floating: FloatingIp,
        changes: &FloatingIpChanges,
    ) -> Result<Id<FloatingIp>, Refusal> {
        let FloatingIpChanges { description, tags, port_id, fixed_ip_address, unknown } = changes;
        description.apply(&mut floating.common.description)?;
        tags.apply(&mut floating.common.tags)?;
        let address = fixed_ip_address.get()?;
        if port_id.is_present() || address.is_some() {
            floating.target = match port_id.get()? {
                Some(port) => Some(self.find_target(&floating, port, address)?),
                None if address.is_some() => return Err(bad_request("A 'fixed_ip_address' needs a 'port_id'.")),
                None => None,
            };
        }
        unknown.refuse()?;
        Ok(self.records.insert(floating))
    }

    fn find_target(&self, floating: &FloatingIp, id: PortId, address: Option<IpAddr>) -> Result<Target, Refusal> {
        let port = self.own(id)?;
        let mut fitting =
            port.fixed_ips.iter().filter(|ip| ip.ip_address.is_ipv4() && address.is_none_or(|it| it == ip.ip_address));
        let (Some(ip), None, None) = (fitting.next(), fitting.next(), &port.service) else {
            return Err(bad_request(
                "The port must be no router's, and have one IPv4 address that 'fixed_ip_address' fits.",
            ));
        };
        let leads_there = |router: &&Router| {
            router.external_network == Some(floating.network)
                && self.records.interfaces_of(router.id).any(|it| it.is_in(ip.subnet_id))
        };
        let gateway = self.records.require(ip.subnet_id)?.gateway;
        let is_gateway = |router: &&Router| {
            self.records
                .interfaces_of(router.id)
                .flat_map(|it| &it.fixed_ips)
                .any(|own| Some(own.ip_address) == gateway)
        };
        let Some(router) = self.records.routers_on(port.network).filter(leads_there).max_by_key(is_gateway) else {
            let message =
                format!("No router joins the subnet {} to the external network {}.", ip.subnet_id, floating.network);
            return Err(Class::NotFound.named("ExternalGatewayForFloatingIPNotFound", message));
        };
        let target = Target { port: id, subnet: ip.subnet_id, address: ip.ip_address, router: router.id };
        match self
            .records
            .under::<FloatingIp, _>(id)
            .find(|other| other.id != floating.id && other.target == Some(target))
        {
            Some(other) => Err(Class::Conflict
                .named("FloatingIPPortAlreadyAssociated", format!("The address has the floating IP {}.", other.id))),
            None => Ok(target),
        }
    }
}
