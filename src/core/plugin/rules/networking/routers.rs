//! Routers, with their interfaces and external gateways.

use crate::api::{FixedIpFields, GatewayFields, NewRouter, RouterChanges, RouterInterface};
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

impl Transaction<'_> {
    pub fn create_router(&mut self, request: &NewRouter) -> Result<RouterId, Refusal> {
        let common = self.new_common(&request.ownership)?;
        let router = Router { id: self.rng.id(), common, external_network: None, snat: true };
        self.edit_router(router, &request.changes)
    }

    pub fn update_router(&mut self, id: RouterId, changes: &RouterChanges) -> Result<RouterId, Refusal> {
        let mut router = self.own(id)?;
        router.common.updated_at = Some(self.now);
        self.edit_router(router, changes)
    }

    pub fn delete_router(&mut self, id: RouterId) -> Result<RouterId, Refusal> {
        self.own(id)?;
        if let Some(interface) = self.records.interfaces_of(id).next() {
            return Err(Refusal::in_use(id, interface.id));
        }
        self.records.remove_all::<Port>(Key::under(id));
        self.records.remove(id);
        Ok(id)
    }

    /// Takes a subnet's gateway address, or a port that the caller has made.
    pub fn add_router_interface(&mut self, id: RouterId, request: &RouterInterface) -> Result<PortId, Refusal> {
        let router = self.own(id)?;
        let port = match request.port_and_subnet()? {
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
        Ok(self.records.insert(serving(port, RouterRole::Interface(id))))
    }

    pub fn remove_router_interface(&mut self, id: RouterId, request: &RouterInterface) -> Result<PortId, Refusal> {
        self.own(id)?;
        let (port, subnet) = request.port_and_subnet()?;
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
        addresses: Option<&Vec<FixedIpFields>>,
    ) -> Result<Port, Refusal> {
        let mut port = self.new_port(Common::new(router.common.project_id.clone(), self.now), network);
        self.add_wished_addresses(&mut port, addresses)?;
        Ok(serving(port, RouterRole::Gateway { router: router.id, host: None }))
    }

    pub(super) fn external_network(&self, id: NetworkId) -> Result<&Network, Refusal> {
        let network = self.records.visible_network(self.caller, id).ok_or_else(|| Refusal::not_found::<Network>(id))?;
        if network.external { Ok(network) } else { Err(bad_request(format!("The network {id} is not external."))) }
    }

    fn edit_router(&mut self, mut router: Router, changes: &RouterChanges) -> Result<RouterId, Refusal> {
        let RouterChanges { common, distributed, ha, routes, external_gateway_info, unknown } = changes;
        common.apply_to(&mut router.common)?;
        if distributed.get()? == Some(false) {
            return Err(Refusal::Unsupported { field: "distributed".into(), reason: "every router is distributed" });
        }
        ha.refuse("a router runs on every host that uses it")?;
        routes.refuse("use a subnet's 'host_routes'")?;
        if external_gateway_info.is_present() {
            let no_gateway = crate::api::parse(&Fields::default());
            self.set_gateway(&mut router, external_gateway_info.get_ref()?.unwrap_or(&no_gateway))?;
        }
        unknown.refuse()?;
        Ok(self.records.insert(router))
    }

    fn set_gateway(&mut self, router: &mut Router, gateway: &GatewayFields) -> Result<(), Refusal> {
        let GatewayFields { network_id, enable_snat, external_fixed_ips, unknown } = gateway;
        let network = network_id.get()?;
        let snat = enable_snat.get()?.unwrap_or(true);
        if external_fixed_ips.is_set() || !snat && router.snat {
            self.caller.needs(Access::Administer)?;
        }
        let is_new = network != router.external_network || external_fixed_ips.is_set();
        if is_new {
            self.remove_gateways(router.id, network)?;
        }
        match network {
            Some(network) if is_new => {
                self.external_network(network)?;
                let port = self.new_gateway(router, network, external_fixed_ips.get_ref()?)?;
                self.check_no_overlap(router.id, &port)?;
                self.records.put(port);
            }
            _ => external_fixed_ips.refuse_as_unknown()?,
        }
        router.external_network = network;
        router.snat = snat;
        unknown.refuse()
    }

    /// The floating IPs that stay must be on `next_network`.
    fn remove_gateways(&mut self, router: RouterId, next_network: Option<NetworkId>) -> Result<(), Refusal> {
        if let Some(floating) = self.records.under::<FloatingIp, _>(router).find(|it| Some(it.network) != next_network)
        {
            let message = format!("The floating IP {} needs the present gateway.", floating.id);
            return Err(Class::Conflict.named("RouterExternalGatewayInUseByFloatingIp", message));
        }
        for port in Vec::from_iter(self.records.gateways_of(router).map(Port::id)) {
            self.records.remove(port);
        }
        Ok(())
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
        self.under::<Port, _>(router).filter(|port| matches!(port.service, Some(RouterRole::Interface(_))))
    }

    pub fn gateways_of(&self, router: RouterId) -> impl Iterator<Item = &Port> {
        self.under::<Port, _>(router).filter(|port| matches!(port.service, Some(RouterRole::Gateway { .. })))
    }

    pub fn routers_on(&self, network: NetworkId) -> impl Iterator<Item = &Router> {
        self.by_key::<Port>(Key::Routed(network)).filter_map(|port| self.get(port.service.as_ref()?.router()?))
    }
}

pub(super) fn serving(port: Port, service: RouterRole) -> Port {
    let (owner, device) = match &service {
        RouterRole::Interface(router) | RouterRole::Leg { router, .. } => {
            ("router_interface_distributed", router.uuid())
        }
        RouterRole::Gateway { router, .. } => ("router_gateway", router.uuid()),
        RouterRole::Floating(floating) => ("floatingip", floating.uuid()),
    };
    let device_owner = Name::builtin(format!("network:{owner}"));
    let device_id = Name::builtin(device.to_string());
    Port { device_owner, device_id, service: Some(service), security: None, ..port }
}

pub(super) fn bad_request(message: impl Into<String>) -> Refusal {
    Class::Invalid.named("BadRequest", message)
}
