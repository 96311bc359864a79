//! Ports: the ones that callers make, and the ones that load balancers hold.

use std::net::IpAddr;

use crate::core::model::*;
use crate::core::state::{Records, Transaction};

const MOST_ADDRESSES: usize = 64;
const BINDING: &str = "binding:host_id";

/// An address to put on a port: this one, or any in the subnet.
#[derive(Clone, Debug)]
pub struct Wish {
    pub subnet: Subnet,
    pub address: Option<IpAddr>,
}

impl Transaction<'_> {
    pub fn create_port(&mut self, mut fields: Fields) -> Result<PortId, Refusal> {
        let common = self.new_common(&mut fields)?;
        let network: NetworkId = fields.required("network_id")?;
        self.records.usable_network(self.caller, network).ok_or_else(|| Refusal::not_found::<Network>(network))?;
        let mut port = self.new_port(common, network);
        if let Some(mac) = fields.optional::<Mac>("mac_address")? {
            if self.records.find::<Port>(mac.key(network)).is_some() {
                return Err(fields.invalid("mac_address", "is in use on this network"));
            }
            port.mac = mac;
        }
        let wishes = if fields.has("fixed_ips") {
            let entries = fields.nested_list("fixed_ips")?.into_iter();
            entries.map(|mut entry| self.read_wish(network, &mut entry)).collect::<Result<_, _>>()?
        } else {
            // As in Neutron: one address of each family.
            fields.optional::<Fields>("fixed_ips")?;
            let mut subnets = self.records.subnets_of(network);
            subnets.dedup_by_key(|subnet| subnet.cidr.addr().is_ipv4());
            subnets.into_iter().map(|subnet| Wish { subnet: subnet.clone(), address: None }).collect::<Vec<_>>()
        };
        for wish in &wishes {
            self.add_address(&mut port, wish)?;
        }
        self.edit_port(port, fields)
    }

    pub fn update_port(&mut self, id: PortId, fields: Fields) -> Result<PortId, Refusal> {
        let mut port = self.own(id)?;
        port.common.updated_at = Some(self.now);
        if let Some(holder) = port.held_by {
            if ["device_id", "device_owner", BINDING].iter().any(|name| fields.mentions(name)) {
                return Err(Refusal::in_use(id, holder.load_balancer));
            }
            if fields.mentions("admin_state_up") {
                self.touch(holder.load_balancer);
            }
        }
        self.edit_port(port, fields)
    }

    pub fn delete_port(&mut self, id: PortId) -> Result<PortId, Refusal> {
        if let Some(holder) = self.own(id)?.held_by {
            return Err(Refusal::in_use(id, holder.load_balancer));
        }
        self.records.remove(id);
        Ok(id)
    }

    /// A port with a fresh MAC and no address. It is not stored yet.
    pub fn new_port(&mut self, common: Common, network: NetworkId) -> Port {
        let mut mac = Mac::generated(self.chance.number());
        while self.records.find::<Port>(mac.key(network)).is_some() {
            mac = Mac::generated(self.chance.number());
        }
        Port {
            id: self.chance.id(),
            common,
            network,
            mac,
            fixed_ips: Vec::new(),
            device_id: Name::default(),
            device_owner: Name::default(),
            host: None,
            next_host: None,
            held_by: None,
        }
    }

    pub fn add_address(&mut self, port: &mut Port, wish: &Wish) -> Result<FixedIp, Refusal> {
        if port.fixed_ips.len() >= MOST_ADDRESSES {
            return Err(Refusal::Invalid {
                field: "fixed_ips".into(),
                rule: format!("must be at most {MOST_ADDRESSES} for one port"),
            });
        }
        let ip = self.allocate(&wish.subnet, wish.address, &port.fixed_ips)?;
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
            Some(subnet) => Ok(Wish { subnet: subnet.clone(), address }),
            None => Err(fields.invalid(address_field, "must be a host address of its subnet")),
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
        for name in ["security_groups", "port_security_enabled", "allowed_address_pairs"] {
            fields.unsupported(name, "ports are not filtered")?;
        }
        fields.finish()?;
        self.records.put(port);
        Ok(id)
    }
}

impl Records {
    /// Ends a load balancer's hold on a port. One that the caller brought stays.
    pub fn release_port(&mut self, id: PortId) {
        if self.get(id).and_then(|port| port.held_by).is_some_and(|holder| holder.brought) {
            self.update(id, |port| (port.held_by, port.host, port.next_host) = (None, None, None));
        } else {
            self.remove(id);
        }
    }

    /// Whether the port's link should be up: both it and its network are enabled.
    pub fn is_enabled(&self, port: &Port) -> bool {
        port.common.admin_state_up && self.get(port.network).is_some_and(|network| network.common.admin_state_up)
    }
}
