//! Routers, with their interfaces and external gateways.

use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

const GATEWAY: &str = "external_gateway_info";

impl Transaction<'_> {
    pub fn create_router(&mut self, mut fields: Fields) -> Result<RouterId, Refusal> {
        let common = self.new_common(&mut fields)?;
        let router = Router { id: self.chance.id(), common, external_network: None, snat: true };
        self.edit_router(router, fields)
    }

    pub fn update_router(&mut self, id: RouterId, fields: Fields) -> Result<RouterId, Refusal> {
        let mut router = self.own(id)?;
        router.common.updated_at = Some(self.now);
        self.edit_router(router, fields)
    }

    pub fn delete_router(&mut self, id: RouterId) -> Result<RouterId, Refusal> {
        self.own(id)?;
        self.records.interfaces_of(id).try_for_each(|interface| Err(Refusal::in_use(id, interface.id)))?;
        self.records.remove_all::<Port>(Key::under(id));
        self.records.remove(id);
        Ok(id)
    }

    /// Takes a subnet's gateway address, or a port that the caller has made.
    pub fn add_router_interface(&mut self, id: RouterId, mut fields: Fields) -> Result<PortId, Refusal> {
        let router = self.own(id)?;
        let port = match read_interface(&mut fields)? {
            (None, Some(subnet)) => self.port_at_gateway(&router, subnet)?,
            (Some(port), None) => self.own::<Port>(port)?,
            _ => return Err(bad_request("Name either a 'subnet_id' or a 'port_id'.")),
        };
        self.needs_owner_of(port.network)?;
        port.check_is_free()?;
        if port.host.is_some() || port.fixed_ips.is_empty() {
            return Err(bad_request("The port must have an address, and must not be bound to a host."));
        }
        self.check_no_overlap(id, &port)?;
        Ok(self.records.insert(serving(port, Service::Interface(id))))
    }

    pub fn remove_router_interface(&mut self, id: RouterId, mut fields: Fields) -> Result<PortId, Refusal> {
        self.own(id)?;
        let (port, subnet) = read_interface(&mut fields)?;
        if (port, subnet) == (None, None) {
            return Err(bad_request("Name a 'subnet_id' or a 'port_id'."));
        }
        let is_meant =
            |it: &&Port| port.is_none_or(|port| port == it.id) && subnet.is_none_or(|subnet| it.is_in(subnet));
        let Some(interface) = self.records.interfaces_of(id).find(is_meant).cloned() else {
            let name = if port.is_some() { "RouterInterfaceNotFound" } else { "RouterInterfaceNotFoundForSubnet" };
            return Err(Class::NotFound.named(name, format!("The router {id} has no such interface.")));
        };
        let needs_it = |floating: &&FloatingIp| floating.target.is_some_and(|target| interface.is_in(target.subnet));
        if let Some(floating) = self.records.under(id).find(needs_it).map(FloatingIp::id) {
            return Err(Class::Conflict
                .named("RouterInterfaceInUseByFloatingIP", format!("The floating IP {floating} needs it.")));
        }
        self.records.remove(interface.id);
        Ok(interface.id)
    }

    /// A port that is not stored yet, with the addresses that `external_fixed_ips` asks for.
    pub(super) fn new_gateway(
        &mut self,
        router: &Router,
        network: NetworkId,
        fields: &mut Fields,
    ) -> Result<Port, Refusal> {
        let mut port = self.new_port(Common::new(router.common.project_id.clone(), self.now), network);
        self.add_wished_addresses(&mut port, fields, "external_fixed_ips")?;
        Ok(serving(port, Service::Gateway { router: router.id, host: None }))
    }

    pub(super) fn external_network(&self, id: NetworkId) -> Result<&Network, Refusal> {
        let network = self.records.visible_network(self.caller, id).ok_or_else(|| Refusal::not_found::<Network>(id))?;
        if network.external { Ok(network) } else { Err(bad_request(format!("The network {id} is not external."))) }
    }

    fn edit_router(&mut self, mut router: Router, mut fields: Fields) -> Result<RouterId, Refusal> {
        router.common.edit(&mut fields)?;
        if fields.optional("distributed")? == Some(false) {
            return Err(Refusal::Unsupported { field: "distributed".into(), reason: "every router is distributed" });
        }
        fields.unsupported("ha", "a router runs on every host that uses it")?;
        fields.unsupported("routes", "use a subnet's 'host_routes'")?;
        if fields.mentions(GATEWAY) {
            let gateway = fields.nested(GATEWAY)?.unwrap_or_default();
            self.set_gateway(&mut router, gateway)?;
        }
        fields.finish()?;
        Ok(self.records.insert(router))
    }

    fn set_gateway(&mut self, router: &mut Router, mut fields: Fields) -> Result<(), Refusal> {
        let (network, snat) = (fields.optional("network_id")?, fields.optional("enable_snat")?.unwrap_or(true));
        let wishes_addresses = fields.has("external_fixed_ips");
        if wishes_addresses || !snat && router.snat {
            self.caller.needs(Access::Administer)?;
        }
        if network != router.external_network || wishes_addresses {
            if let Some(floating) =
                self.records.under::<FloatingIp, _>(router.id).find(|it| Some(it.network) != network)
            {
                let message = format!("The floating IP {} needs the present gateway.", floating.id);
                return Err(Class::Conflict.named("RouterExternalGatewayInUseByFloatingIp", message));
            }
            let old: Vec<PortId> = self.records.gateways_of(router.id).map(Port::id).collect();
            old.into_iter().for_each(|port| self.records.remove(port));
            if let Some(network) = network {
                self.external_network(network)?;
                let port = self.new_gateway(router, network, &mut fields)?;
                self.check_no_overlap(router.id, &port)?;
                self.records.put(port);
            }
        }
        (router.external_network, router.snat) = (network, snat);
        fields.finish()
    }

    fn port_at_gateway(&mut self, router: &Router, id: SubnetId) -> Result<Port, Refusal> {
        let subnet = self.own(id)?;
        let address = subnet.gateway.ok_or_else(|| bad_request(format!("The subnet {id} has no gateway address.")))?;
        let ip = FixedIp { subnet_id: id, ip_address: address };
        let is_ours = self.records.interfaces_of(router.id).any(|interface| interface.is_in(id));
        if !is_ours && self.records.is_taken(ip) || self.records.require(subnet.network)?.gateway_host.is_some() {
            return Err(Refusal::AddressInUse { address, subnet: id });
        }
        let common = Common::new(router.common.project_id.clone(), self.now);
        Ok(Port { fixed_ips: vec![ip], ..self.new_port(common, subnet.network) })
    }

    fn check_no_overlap(&self, router: RouterId, new: &Port) -> Result<(), Refusal> {
        let range = |ip: &FixedIp| self.records.get(ip.subnet_id).map(|subnet| subnet.cidr);
        for present in self.records.under::<Port, _>(router).flat_map(|port| &port.fixed_ips).filter_map(range) {
            if let Some(range) = new.fixed_ips.iter().filter_map(range).find(|range| overlap(*range, present)) {
                return Err(bad_request(format!(
                    "The range {range} overlaps {present}, which the router already has."
                )));
            }
        }
        Ok(())
    }
}

impl Port {
    pub(super) fn is_in(&self, subnet: SubnetId) -> bool {
        self.fixed_ips.iter().any(|ip| ip.subnet_id == subnet)
    }
}

impl Records {
    pub fn interfaces_of(&self, router: RouterId) -> impl Iterator<Item = &Port> {
        self.under::<Port, _>(router).filter(|port| matches!(port.service, Some(Service::Interface(_))))
    }

    pub fn gateways_of(&self, router: RouterId) -> impl Iterator<Item = &Port> {
        self.under::<Port, _>(router).filter(|port| matches!(port.service, Some(Service::Gateway { .. })))
    }

    pub fn routers_on(&self, network: NetworkId) -> impl Iterator<Item = &Router> {
        self.by_key::<Port>(Key::Routed(network)).filter_map(|port| self.get(port.service.as_ref()?.router()?))
    }
}

pub(super) fn serving(port: Port, service: Service) -> Port {
    let (owner, device) = match &service {
        Service::Interface(router) | Service::Leg { router, .. } => ("router_interface_distributed", router.uuid()),
        Service::Gateway { router, .. } => ("router_gateway", router.uuid()),
        Service::Floating(floating) => ("floatingip", floating.uuid()),
    };
    let (device_owner, device_id) = (Name::builtin(format!("network:{owner}")), Name::builtin(device.to_string()));
    Port { device_owner, device_id, service: Some(service), security: None, ..port }
}

pub(super) fn bad_request(message: impl Into<String>) -> Refusal {
    Class::Invalid.named("BadRequest", message)
}

fn read_interface(fields: &mut Fields) -> Result<(Option<PortId>, Option<SubnetId>), Refusal> {
    let named = (fields.optional("port_id")?, fields.optional("subnet_id")?);
    fields.finish().map(|()| named)
}
