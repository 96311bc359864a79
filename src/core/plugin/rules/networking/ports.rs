//! Ports: the ones that callers make, and the ones that load balancers hold.

use std::net::IpAddr;

use super::addresses::contains;
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

const BINDING: &str = "binding:host_id";

/// An address to put on a port: this one, or any in the subnet.
#[derive(Clone, Debug)]
pub struct Wish {
    pub subnet: Subnet,
    pub address: Option<IpAddr>,
    /// Nobody has named the subnet, so another of its IP version will do.
    pub is_open: bool,
}

impl Transaction<'_> {
    pub fn create_port(&mut self, mut fields: Fields) -> Result<PortId, Refusal> {
        let common = self.new_common(&mut fields)?;
        let network: NetworkId = fields.required("network_id")?;
        self.records.usable_network(self.caller, network).ok_or_else(|| Refusal::not_found::<Network>(network))?;
        let mut port = self.new_port(common, network);
        if let Some(mac) = fields.optional::<Mac>("mac_address")? {
            self.needs_owner_of(network)?;
            if self.records.find::<Port>(mac.key(network)).is_some() {
                return Err(fields.invalid("mac_address", "is in use on this network"));
            }
            port.mac = mac;
        }
        self.add_wished_addresses(&mut port, &mut fields, "fixed_ips")?;
        let by_default = self.records.require(network)?.port_security;
        let filtered = fields.peek("port_security_enabled")?.unwrap_or(by_default);
        if by_default && !filtered {
            self.needs_owner_of(network)?;
        }
        port.security = filtered.then(|| self.default_security(&port.common.project_id));
        self.edit_port(port, fields)
    }

    /// Adds the addresses that a field lists or else, as in Neutron, one of each family.
    pub(super) fn add_wished_addresses(
        &mut self,
        port: &mut Port,
        fields: &mut Fields,
        name: &str,
    ) -> Result<(), Refusal> {
        let wishes = if fields.has(name) {
            let entries = fields.nested_list(name)?.into_iter();
            limits::check("A port", entries.len(), limits::ADDRESSES_ON_A_PORT, "'fixed_ips'")?;
            entries.map(|mut entry| self.read_wish(port.network, &mut entry)).collect::<Result<_, _>>()?
        } else {
            fields.optional::<Fields>(name)?;
            let mut subnets = self.records.subnets_of(port.network);
            subnets.dedup_by_key(|subnet| subnet.cidr.addr().is_ipv4());
            subnets
                .into_iter()
                .map(|subnet| Wish { subnet: subnet.clone(), address: None, is_open: true })
                .collect::<Vec<_>>()
        };
        wishes.iter().try_for_each(|wish| self.add_address(port, wish).map(drop))
    }

    pub fn update_port(&mut self, id: PortId, fields: Fields) -> Result<PortId, Refusal> {
        let mut port = self.own(id)?;
        port.common.updated_at = Some(self.now);
        if ["device_id", "device_owner", BINDING].iter().any(|name| fields.mentions(name)) {
            port.check_is_free()?;
        }
        if port.service.is_some()
            && ["admin_state_up", "port_security_enabled"].iter().any(|name| fields.mentions(name))
        {
            port.check_is_free()?;
        }
        let holder = port.held_by.map(|holder| holder.load_balancer);
        let chosen_there =
            holder.and_then(|holder| self.records.get(holder)).is_some_and(|holder| !holder.security_groups.is_empty());
        if chosen_there && fields.mentions("security_groups") {
            return Err(fields.invalid("security_groups", "follow its load balancer's 'vip_sg_ids'"));
        }
        holder.filter(|_| fields.mentions("admin_state_up")).into_iter().for_each(|holder| _ = self.touch(holder));
        self.edit_port(port, fields)?;
        holder.into_iter().for_each(|holder| self.share_vip_security(holder));
        Ok(id)
    }

    pub fn delete_port(&mut self, id: PortId) -> Result<PortId, Refusal> {
        self.own(id)?.check_is_free()?;
        self.records.remove_port(id);
        Ok(id)
    }

    /// A port with a fresh MAC and no address. It is not stored yet.
    pub fn new_port(&mut self, common: Common, network: NetworkId) -> Port {
        let mut mac = Mac::generated(self.chance.number());
        while self.records.find::<Port>(mac.key(network)).is_some() {
            mac = Mac::generated(self.chance.number());
        }
        Port::new(self.chance.id(), common, network, mac)
    }

    pub fn add_address(&mut self, port: &mut Port, wish: &Wish) -> Result<FixedIp, Refusal> {
        limits::check("A port", port.fixed_ips.len() + 1, limits::ADDRESSES_ON_A_PORT, "'fixed_ips'")?;
        if let Some(ip) = self
            .supply
            .as_mut()
            .map(|supply| supply.address_for(port, wish.subnet.id, wish.address))
            .transpose()?
            .flatten()
        {
            port.fixed_ips.push(ip);
            return Ok(ip);
        }
        let is_like =
            |other: &&Subnet| wish.is_open && other.cidr.addr().is_ipv4() == wish.subnet.cidr.addr().is_ipv4();
        let others: Vec<Subnet> = self.records.subnets_of(port.network).into_iter().filter(is_like).cloned().collect();
        let ip = self.allocate(&wish.subnet, wish.address, &port.fixed_ips);
        let ip = ip.or_else(|full| {
            others.iter().find_map(|other| self.allocate(other, None, &port.fixed_ips).ok()).ok_or(full)
        })?;
        if !wish.is_open && !wish.subnet.allocation_pools.iter().any(|pool| contains(*pool, ip.ip_address)) {
            self.needs_owner_of(port.network)?;
        }
        port.fixed_ips.push(ip);
        Ok(ip)
    }

    /// Reads `{subnet_id, ip_address}`, either of which implies the other.
    pub fn read_wish(&self, network: NetworkId, fields: &mut Fields) -> Result<Wish, Refusal> {
        let wish = self.wish(network, fields, "subnet_id", "ip_address")?;
        fields.finish()?;
        Ok(wish)
    }

    /// Finds the subnet of a network that two fields ask for. With neither, it is the first.
    pub fn wish(
        &self,
        network: NetworkId,
        fields: &mut Fields,
        subnet_field: &str,
        address_field: &str,
    ) -> Result<Wish, Refusal> {
        let named: Option<SubnetId> = fields.optional(subnet_field)?;
        let address: Option<IpAddr> = fields.optional(address_field)?;
        let mut subnets = self.records.subnets_of(network);
        subnets.retain(|subnet| named.is_none_or(|id| id == subnet.id));
        if subnets.is_empty() {
            return Err(fields.invalid(subnet_field, format!("must be a subnet of the network {network}")));
        }
        match subnets.into_iter().find(|subnet| address.is_none_or(|address| subnet.holds(address))) {
            Some(subnet) => Ok(Wish { subnet: subnet.clone(), address, is_open: named.is_none() && address.is_none() }),
            None => {
                Err(Refusal::AddressOutside { field: fields.path_of(address_field), subnet_is_named: named.is_some() })
            }
        }
    }

    fn edit_port(&mut self, mut port: Port, mut fields: Fields) -> Result<PortId, Refusal> {
        let id = port.id;
        port.common.edit(&mut fields)?;
        fields.edit("device_id", &mut port.device_id)?;
        fields.edit("device_owner", &mut port.device_owner)?;
        fields.blank_as_null(BINDING);
        let host = port.host.clone();
        fields.edit(BINDING, &mut port.host)?;
        if port.host != host {
            self.caller.needs(Access::Administer)?;
        }
        if fields.optional::<String>("binding:vnic_type")?.is_some_and(|kind| kind != "normal") {
            return Err(fields.invalid("binding:vnic_type", "must be normal"));
        }
        self.edit_port_security(&mut port, &mut fields)?;
        fields.finish()?;
        self.records.put(port);
        Ok(id)
    }
}

impl Port {
    /// Refuses one that a load balancer, a router or a floating IP has.
    pub fn check_is_free(&self) -> Result<(), Refusal> {
        if self.service.is_some() {
            let message = format!("The port {} is in use as {} of {}.", self.id, self.device_owner, self.device_id);
            return Err(Class::Conflict.named("ServicePortInUse", message));
        }
        self.held_by.map_or(Ok(()), |holder| Err(Refusal::in_use(self.id, holder.load_balancer)))
    }
}

impl Records {
    /// Ends a load balancer's hold on a port. One that the caller brought stays.
    pub fn release_port(&mut self, id: PortId) {
        if self.get(id).and_then(|port| port.held_by).is_some_and(|holder| holder.brought) {
            let Some(mut port) = self.get(id).cloned() else { return };
            let default = self.find(SecurityGroup::default_key(&port.common.project_id)).map(SecurityGroup::id);
            if let Some(PortSecurity { groups, .. }) = &mut port.security {
                groups.retain(|group| self.get(*group).is_some_and(|group| group.mirrors.is_none()));
                groups.extend(default.filter(|_| groups.is_empty()));
            }
            self.put(Port { held_by: None, host: None, next_host: None, ..port });
        } else {
            self.remove_port(id);
        }
    }

    fn remove_port(&mut self, id: PortId) {
        for floating in self.ids::<FloatingIp>(Key::under(id)) {
            self.update(floating, |floating| (floating.target, floating.host) = (None, None));
        }
        self.remove(id);
    }

    /// Whether the port's link should be up: it, its network and any router that has it are enabled.
    pub fn is_enabled(&self, port: &Port) -> bool {
        let router = port.service.as_ref().and_then(Service::router).and_then(|router| self.get(router));
        port.common.admin_state_up
            && router.is_none_or(|router| router.common.admin_state_up)
            && self.get(port.network).is_some_and(|network| network.common.admin_state_up)
    }
}
