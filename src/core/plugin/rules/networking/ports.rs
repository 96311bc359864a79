//! Ports: the ones that callers make, and the ones that load balancers hold.

use std::net::IpAddr;

use super::addresses::contains;
use crate::api::{FixedIpFields, NewPort, Optional, PortChanges};
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::transaction::Transaction;
use crate::state::Records;

/// An address to put on a port: this one, or any in the subnet.
#[derive(Clone, Debug)]
pub struct AddressRequest {
    pub subnet: Subnet,
    pub address: Option<IpAddr>,
    /// The field that gave the address.
    field: String,
    /// Nobody has named the subnet, so another of its IP version will do.
    is_open: bool,
}

impl AddressRequest {
    pub fn any_in(subnet: Subnet) -> Self {
        Self { subnet, address: None, field: String::new(), is_open: false }
    }
}

impl Transaction<'_> {
    pub fn create_port(&mut self, request: &NewPort) -> Result<PortId, Refusal> {
        let common = self.new_common(&request.ownership)?;
        let network: NetworkId = request.network_id.required()?;
        self.records.usable_network(self.caller, network).ok_or_else(|| Refusal::not_found::<Network>(network))?;
        let mut port = self.new_port(common, network);
        if let Some(mac) = request.mac_address.get()? {
            self.needs_owner_of(network)?;
            if self.records.find::<Port>(mac.key(network)).is_some() {
                return Err(request.mac_address.invalid("is in use on this network"));
            }
            port.mac = mac;
        }
        self.add_wished_addresses(&mut port, request.fixed_ips.get_ref()?)?;
        let by_default = self.records.require(network)?.port_security;
        let filtered = request.changes.port_security_enabled.get()?.unwrap_or(by_default);
        if by_default && !filtered {
            self.needs_owner_of(network)?;
        }
        port.security = filtered.then(|| self.default_security(&port.common.project_id));
        self.edit_port(port, &request.changes)
    }

    /// Adds the addresses that a request lists or else, as in Neutron, one of each family.
    pub(super) fn add_wished_addresses(
        &mut self,
        port: &mut Port,
        listed: Option<&Vec<FixedIpFields>>,
    ) -> Result<(), Refusal> {
        let wishes: Vec<AddressRequest> = match listed {
            Some(entries) => {
                limits::check("A port", entries.len(), limits::ADDRESSES_ON_A_PORT, "'fixed_ips'")?;
                entries.iter().map(|entry| self.read_wish(port.network, entry)).collect::<Result<_, _>>()?
            }
            None => {
                let mut subnets = self.records.subnets_of(port.network);
                subnets.dedup_by_key(|subnet| subnet.cidr.addr().is_ipv4());
                subnets
                    .into_iter()
                    .map(|subnet| AddressRequest { is_open: true, ..AddressRequest::any_in(subnet.clone()) })
                    .collect()
            }
        };
        for wish in &wishes {
            self.add_address(port, wish)?;
        }
        Ok(())
    }

    pub fn update_port(&mut self, id: PortId, changes: &PortChanges) -> Result<PortId, Refusal> {
        let mut port = self.own(id)?;
        port.common.updated_at = Some(self.now);
        let sets_device =
            changes.device_id.is_present() || changes.device_owner.is_present() || changes.host.is_present();
        let sets_admin_state = changes.common.admin_state_up.is_present();
        let could_stop_routing =
            port.service.is_some() && (sets_admin_state || changes.port_security_enabled.is_present());
        if sets_device || could_stop_routing {
            port.check_is_free()?;
        }
        let Some(Holder { load_balancer, .. }) = port.held_by else { return self.edit_port(port, changes) };
        let has_chosen_groups =
            self.records.get(load_balancer).is_some_and(|holder| !holder.security_groups.is_empty());
        if has_chosen_groups && changes.security_groups.is_present() {
            return Err(changes.security_groups.invalid("follow its load balancer's 'vip_sg_ids'"));
        }
        // A `direct` listener is checked against its VIP's filter.
        let sets_filter = changes.security_groups.is_present() || changes.port_security_enabled.is_present();
        if sets_admin_state || sets_filter && self.records.has_direct_listener(load_balancer) {
            self.touch(load_balancer);
        }
        self.edit_port(port, changes)?;
        self.share_vip_security(load_balancer);
        Ok(id)
    }

    pub fn delete_port(&mut self, id: PortId) -> Result<PortId, Refusal> {
        self.own(id)?.check_is_free()?;
        self.records.remove_port(id);
        Ok(id)
    }

    /// A port with a fresh MAC and no address. It is not stored yet.
    pub fn new_port(&mut self, common: Common, network: NetworkId) -> Port {
        let mac = self.unused_mac(network, Mac::generated);
        Port::new(self.rng.id(), common, network, mac)
    }

    pub fn unused_mac(&mut self, network: NetworkId, from_number: fn(u64) -> Mac) -> Mac {
        loop {
            let mac = from_number(self.rng.number());
            if self.records.find::<Port>(mac.key(network)).is_none() {
                return mac;
            }
        }
    }

    pub fn add_address(&mut self, port: &mut Port, wish: &AddressRequest) -> Result<FixedIp, Refusal> {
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
            self.needs_owner_of(port.network).map_err(|_| {
                let pools = wish.subnet.allocation_pools.iter().map(|pool| format!("{} to {}", pool.start, pool.end));
                Refusal::AddressOutsidePools { field: wish.field.clone(), pools: Vec::from_iter(pools).join(", ") }
            })?;
        }
        port.fixed_ips.push(ip);
        Ok(ip)
    }

    pub fn read_wish(&self, network: NetworkId, entry: &FixedIpFields) -> Result<AddressRequest, Refusal> {
        let wish = self.wish(network, &entry.subnet_id, &entry.ip_address)?;
        entry.unknown.refuse()?;
        Ok(wish)
    }

    /// Finds the subnet of a network that two fields ask for. With neither, it is the first.
    pub fn wish(
        &self,
        network: NetworkId,
        subnet_field: &Optional<SubnetId>,
        address_field: &Optional<IpAddr>,
    ) -> Result<AddressRequest, Refusal> {
        let named = subnet_field.get()?;
        let address = address_field.get()?;
        let mut subnets = self.records.subnets_of(network);
        subnets.retain(|subnet| named.is_none_or(|id| id == subnet.id));
        if subnets.is_empty() {
            return Err(subnet_field.invalid(format!("must be a subnet of the network {network}")));
        }
        let field = address_field.path().to_string();
        let is_open = named.is_none() && address.is_none();
        match subnets.into_iter().find(|subnet| address.is_none_or(|address| subnet.holds(address))) {
            Some(subnet) => Ok(AddressRequest { subnet: subnet.clone(), address, field, is_open }),
            None => Err(Refusal::AddressOutside { field, subnet_is_named: named.is_some() }),
        }
    }

    fn edit_port(&mut self, mut port: Port, changes: &PortChanges) -> Result<PortId, Refusal> {
        changes.common.apply_to(&mut port.common)?;
        changes.device_id.apply(&mut port.device_id)?;
        changes.device_owner.apply(&mut port.device_owner)?;
        let old_host = port.host.clone();
        changes.host.apply_optional(&mut port.host)?;
        if port.host != old_host {
            self.caller.needs(Access::Administer)?;
        }
        if changes.vnic_type.get()?.is_some_and(|kind| kind != "normal") {
            return Err(changes.vnic_type.invalid("must be normal"));
        }
        self.edit_port_security(&mut port, changes)?;
        changes.unknown.refuse()?;
        Ok(self.records.insert(port))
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
        let router = port.service.as_ref().and_then(RouterRole::router).and_then(|router| self.get(router));
        port.common.admin_state_up
            && router.is_none_or(|router| router.common.admin_state_up)
            && self.get(port.network).is_some_and(|network| network.common.admin_state_up)
    }
}
