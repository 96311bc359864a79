//! The ports that a load balancer holds: one for its VIPs, one for each copy of a pair, and one for
//! each other member subnet.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::api::{FieldPath, VipFields};
use crate::model::*;
use crate::plugin::rules::limits;
use crate::plugin::rules::networking::AddressRequest;
use crate::plugin::transaction::Transaction;

impl Transaction<'_> {
    /// Makes the VIP's port, or takes the one that the caller brought.
    pub(super) fn take_vip_port(
        &mut self,
        id: LoadBalancerId,
        common: &Common,
        request: &VipFields,
    ) -> Result<(PortId, Vec<Vip>), Refusal> {
        let brought = request.vip_port_id.get()?.map(|port| self.brought_port(port, request)).transpose()?;
        let network = self.vip_network(brought.as_ref(), request)?;
        let (mut port, main) = match brought {
            Some(port) => {
                let main = main_address_of(&port, request)?;
                (Port { held_by: Some(Holder { load_balancer: id, brought: true }), ..port }, main)
            }
            None => {
                let wish = self.wish(network, &request.vip_subnet_id, &request.vip_address)?;
                let mut port = self.new_held_port(id, common, network, format!("octavia-lb-{id}"));
                let main = self.add_address(&mut port, &wish)?;
                (port, main)
            }
        };
        let mut addresses = vec![main];
        let additional = request.additional_vips.items()?;
        limits::check("A load balancer", additional.len(), limits::ADDITIONAL_VIPS, "additional VIPs")?;
        for entry in additional {
            entry.subnet_id.required()?;
            let wish = self.read_wish(network, &entry.address)?;
            if addresses.iter().any(|ip| ip.subnet_id == wish.subnet.id) {
                return Err(entry.subnet_id.invalid("already has a VIP of this load balancer"));
            }
            let present = port.fixed_ips.iter().copied().find(|ip| fits(*ip, Some(wish.subnet.id), wish.address));
            addresses.push(present.map_or_else(|| self.add_address(&mut port, &wish), Ok)?);
        }
        let vip = |ip: FixedIp| Vip { address: ip.ip_address, subnet: ip.subnet_id, network, port: port.id };
        let result = (port.id, addresses.into_iter().map(vip).collect());
        self.records.put(port);
        Ok(result)
    }

    /// Gives a single that is on the VIPs' port one of its own.
    pub(super) fn give_own_port(&mut self, id: LoadBalancerId) -> Result<(), Refusal> {
        let generation = self.touch(id);
        let mut load_balancer = self.records.require(id)?.clone();
        if load_balancer.has_own_ports() {
            return Ok(());
        }
        let copy = &mut load_balancer.placements[0];
        let Some(old) = copy.ports.first_mut() else { return Ok(()) };
        // It stays wired until the host has the new one, so the copy serves on if its agent is late.
        old.released = Some(generation);
        let own = self.new_own_port(id, &load_balancer.common, old.port)?;
        copy.ports.insert(0, Attachment::first(own));
        self.records.bind_ports(copy);
        self.records.put(load_balancer);
        self.share_vip_security(id);
        Ok(())
    }

    /// A port for one copy, with an address in each subnet that the VIP's port has one in.
    pub(super) fn new_own_port(
        &mut self,
        id: LoadBalancerId,
        common: &Common,
        vip_port: PortId,
    ) -> Result<PortId, Refusal> {
        let vip_port = self.records.require(vip_port)?.clone();
        let mut port = self.new_held_port(id, common, vip_port.network, format!("octavia-lb-vrrp-{id}"));
        for subnet in vip_port.fixed_ips.iter().map(|ip| ip.subnet_id).collect::<BTreeSet<_>>() {
            self.add_address(&mut port, &AddressRequest::any_in(self.records.require(subnet)?.clone()))?;
        }
        Ok(self.records.insert(port))
    }

    /// Makes sure that each copy of the load balancer has an address in a member's subnet.
    pub(super) fn plug_member_subnet(
        &mut self,
        id: LoadBalancerId,
        subnet: Subnet,
        field: &FieldPath,
    ) -> Result<(), Refusal> {
        let mut load_balancer = self.writable_load_balancer(id)?;
        if self.records.bgp_of(subnet.network).is_some() {
            return Err(field.invalid("is announced by BGP, so it has only VIPs"));
        }
        if load_balancer.vips.iter().any(|vip| vip.subnet == subnet.id) {
            return Ok(());
        }
        if load_balancer.announced {
            self.check_announced_member_subnet(&load_balancer, &subnet, field)?;
        }
        // Two routes to one range would send the replies to some clients out of the wrong port.
        let attached = load_balancer
            .placements
            .iter()
            .flat_map(|placement| &placement.ports)
            .filter(|port| port.released.is_none());
        let attached =
            attached.filter_map(|attachment| self.records.get(attachment.port)).flat_map(|port| &port.fixed_ips);
        let mut others = attached.filter_map(|ip| self.records.get(ip.subnet_id)).filter(|other| other.id != subnet.id);
        if let Some(other) = others.find(|other| overlap(other.cidr, subnet.cidr)) {
            return Err(
                field.invalid(format!("overlaps {}, where the load balancer already has an address", other.cidr))
            );
        }
        let member_subnet = Some(subnet.id);
        let announced = load_balancer.announced;
        // A host may have unplugged a port that an earlier command released. A cloud would then wire it anew,
        // and what Neutron says of it meanwhile could be about either time.
        let (in_cloud, this_change) =
            (self.settings.in_cloud, self.touched.contains(&id).then_some(load_balancer.generation));
        let is_usable = |port: &Attachment| !in_cloud || port.released.is_none() || port.released == this_change;
        for placement in &mut load_balancer.placements {
            if announced && self.records.needs_no_port_in(placement, subnet.id) {
                continue;
            }
            if let Some(attachment) =
                placement.ports.iter_mut().find(|port| port.member_subnet == member_subnet && is_usable(port))
            {
                attachment.released = None;
                continue;
            }
            let plugged = placement.ports.iter().filter(|port| port.member_subnet.is_some() && port.released.is_none());
            limits::check("A load balancer", plugged.count() + 1, limits::MEMBER_SUBNETS, "member subnets")?;
            placement.ports.push(self.new_member_port(id, &load_balancer.common, &subnet)?);
            self.records.bind_ports(placement);
        }
        self.records.put(load_balancer);
        Ok(())
    }

    pub(super) fn new_member_port(
        &mut self,
        id: LoadBalancerId,
        common: &Common,
        subnet: &Subnet,
    ) -> Result<Attachment, Refusal> {
        let mut port = self.new_held_port(id, common, subnet.network, format!("octavia-lb-member-{id}"));
        self.add_address(&mut port, &AddressRequest::any_in(subnet.clone()))?;
        Ok(Attachment { port: self.records.insert(port), member_subnet: Some(subnet.id), released: None })
    }

    /// Gives a member subnet's ports back once no member needs them.
    pub(super) fn unplug_member_subnet(&mut self, id: LoadBalancerId, subnet: SubnetId) {
        if self.records.find::<Member>(Key::pair(id, subnet)).is_some()
            || self.records.find::<Drain>(Key::pair(id, subnet)).is_some()
        {
            return;
        }
        let generation = self.touch(id);
        self.records.update(id, |load_balancer| {
            let attachments = load_balancer.placements.iter_mut().flat_map(|placement| &mut placement.ports);
            for attachment in attachments.filter(|attachment| attachment.member_subnet == Some(subnet)) {
                attachment.released.get_or_insert(generation);
            }
        });
    }

    pub(super) fn new_held_port(
        &mut self,
        id: LoadBalancerId,
        owner: &Common,
        network: NetworkId,
        name: String,
    ) -> Port {
        let common = Common { name: Name::builtin(name), ..Common::new(owner.project_id.clone(), self.now) };
        let mut port = Port {
            device_id: Name::builtin(format!("lb-{id}")),
            device_owner: Name::builtin("Octavia"),
            held_by: Some(Holder { load_balancer: id, brought: false }),
            ..self.new_port(common, network)
        };
        if let Some(supply) = &mut self.supply {
            supply.provide(id, &mut port);
        }
        port
    }

    fn brought_port(&self, id: PortId, request: &VipFields) -> Result<Port, Refusal> {
        let port = self.writable(id).map_err(|_| request.vip_port_id.invalid("must be a port of your project"))?;
        port.check_is_free()?;
        if self.settings.in_cloud && self.records.usable_network(self.caller, port.network).is_none() {
            return Err(request.vip_port_id.invalid("must be on a network that you can use"));
        }
        if port.host.is_some() { Err(request.vip_port_id.invalid("must not be bound to a host")) } else { Ok(port) }
    }

    /// The one network that the VIP's port, subnet and network all imply.
    fn vip_network(&self, brought: Option<&Port>, request: &VipFields) -> Result<NetworkId, Refusal> {
        let mut networks: Vec<NetworkId> = brought.iter().map(|port| port.network).collect();
        if let Some(id) = request.vip_subnet_id.get()? {
            let subnet = self.records.usable_subnet(self.caller, id);
            networks.push(
                subnet.ok_or_else(|| request.vip_subnet_id.invalid("must be a subnet that you can use"))?.network,
            );
        }
        if let Some(id) = request.vip_network_id.get()? {
            let network = self.records.usable_network(self.caller, id);
            networks
                .push(network.ok_or_else(|| request.vip_network_id.invalid("must be a network that you can use"))?.id);
        }
        networks.dedup();
        match networks[..] {
            [network] => Ok(network),
            [] => Err(request.vip_subnet_id.invalid("is required, unless 'vip_network_id' or 'vip_port_id' is given")),
            _ => {
                Err(request.vip_subnet_id.invalid("must be on the same network as 'vip_network_id' and 'vip_port_id'"))
            }
        }
    }
}

fn fits(ip: FixedIp, subnet: Option<SubnetId>, address: Option<IpAddr>) -> bool {
    subnet.is_none_or(|subnet| subnet == ip.subnet_id) && address.is_none_or(|address| address == ip.ip_address)
}

fn main_address_of(port: &Port, request: &VipFields) -> Result<FixedIp, Refusal> {
    let subnet = request.vip_subnet_id.get()?;
    let address = request.vip_address.get()?;
    let fitting: Vec<FixedIp> = port.fixed_ips.iter().copied().filter(|ip| fits(*ip, subnet, address)).collect();
    match fitting[..] {
        [ip] => Ok(ip),
        [] => Err(request.vip_port_id.invalid("has no address that fits this request")),
        _ => {
            Err(request.vip_port_id.invalid("has several addresses: choose one with 'vip_subnet_id' or 'vip_address'"))
        }
    }
}
