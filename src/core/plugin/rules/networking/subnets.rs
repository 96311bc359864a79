use std::net::IpAddr;

use ipnet::IpNet;

use super::addresses::{contains, default_pools, host_range};
use crate::api::{NewSubnet, Optional, SubnetChanges};
use crate::model::*;
use crate::plugin::transaction::Transaction;

impl Subnet {
    pub fn new(id: SubnetId, common: Common, network: NetworkId, cidr: IpNet) -> Self {
        let gateway = Some(host_range(cidr).start);
        Self {
            id,
            common,
            network,
            cidr,
            gateway,
            allocation_pools: default_pools(cidr, gateway),
            host_routes: Vec::new(),
            enable_dhcp: true,
            dns_nameservers: Vec::new(),
            ipv6_address_mode: None,
            ipv6_ra_mode: None,
        }
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        contains(host_range(self.cidr), address)
    }

    /// The rule that a range breaks, if it cannot be a subnet.
    pub fn check_cidr(cidr: IpNet) -> Result<(), &'static str> {
        const RESERVED: [&str; 8] = [
            "0.0.0.0/8",
            "127.0.0.0/8",
            "169.254.0.0/16",
            "224.0.0.0/3",
            "::/64",
            "fe80::/10",
            "ff00::/8",
            "fd00:ec2::/64",
        ];
        if cidr.prefix_len() + 2 > cidr.max_prefix_len() {
            return Err("must hold at least four addresses");
        }
        if RESERVED.iter().filter_map(|range| range.parse().ok()).any(|range| overlap(range, cidr)) {
            return Err("must not overlap a reserved range (loopback, link-local, metadata or multicast)");
        }
        Ok(())
    }

    fn check(&self, changes: &SubnetChanges) -> Result<(), Refusal> {
        let outside = format!("must stay within the host addresses of {}", self.cidr);
        let pools = &self.allocation_pools;
        if pools.iter().any(|pool| !self.holds(pool.start) || !self.holds(pool.end) || pool.start > pool.end) {
            return Err(changes.allocation_pools.invalid(outside));
        }
        if pools.array_windows().any(|[low, high]| low.end >= high.start) {
            return Err(changes.allocation_pools.invalid("must not overlap"));
        }
        if self.gateway.is_some_and(|gateway| pools.iter().any(|pool| contains(*pool, gateway))) {
            return Err(changes.gateway_ip.invalid("must not be in an allocation pool"));
        }
        let usable = |route: &HostRoute| {
            self.holds(route.nexthop) && route.destination.addr().is_ipv4() == route.nexthop.is_ipv4()
        };
        if !self.host_routes.iter().all(usable) {
            return Err(changes
                .host_routes
                .invalid(format!("need a next hop in {}, and a destination of its family", self.cidr)));
        }
        Ok(())
    }
}

impl Transaction<'_> {
    pub fn create_subnet(&mut self, request: &NewSubnet) -> Result<SubnetId, Refusal> {
        let common = self.new_common(&request.ownership)?;
        let network = self.own::<Network>(request.network_id.required()?)?.id;
        if self.records.bgp_of(network).is_some() {
            self.caller.needs(Access::Administer)?;
        }
        request.subnetpool_id.refuse("there are no subnet pools")?;
        let cidr = request.cidr.required()?;
        Subnet::check_cidr(cidr).map_err(|rule| request.cidr.invalid(rule))?;
        let version = if cidr.addr().is_ipv4() { 4 } else { 6 };
        if request.ip_version.get()?.is_some_and(|given| u8::from(given) != version) {
            return Err(request.ip_version.invalid(format!("must be {version} for {cidr}")));
        }
        if self.records.under::<Subnet, _>(network).any(|other| overlap(other.cidr, cidr)) {
            return Err(Refusal::SubnetOverlaps { cidr, network });
        }
        let mut subnet = Subnet::new(self.new_id(&request.id)?, common, network, cidr);
        subnet.ipv6_address_mode = request.ipv6_address_mode.get()?;
        subnet.ipv6_ra_mode = request.ipv6_ra_mode.get()?;
        self.edit_gateway(&mut subnet, &request.changes.gateway_ip)?;
        subnet.allocation_pools = default_pools(cidr, subnet.gateway);
        self.edit_subnet(subnet, &request.changes)
    }

    pub fn update_subnet(&mut self, id: SubnetId, changes: &SubnetChanges) -> Result<SubnetId, Refusal> {
        let mut subnet = self.own(id)?;
        subnet.common.updated_at = Some(self.now);
        if changes.gateway_ip.is_present() || changes.host_routes.is_present() {
            self.touch_users_of(id);
        }
        self.edit_gateway(&mut subnet, &changes.gateway_ip)?;
        self.edit_subnet(subnet, changes)
    }

    pub fn delete_subnet(&mut self, id: SubnetId) -> Result<SubnetId, Refusal> {
        self.own(id)?;
        self.records.check_unused::<_, Port>(id)?;
        self.records.check_unused::<_, Pool>(id)?;
        self.records.remove(id);
        Ok(id)
    }

    fn edit_gateway(&self, subnet: &mut Subnet, field: &Optional<IpAddr>) -> Result<(), Refusal> {
        let before = self.records.get(subnet.id).and_then(|stored| stored.gateway);
        field.apply_optional(&mut subnet.gateway)?;
        if subnet.gateway == before {
            return Ok(());
        }
        if let Some(port) =
            before.and_then(|ip_address| self.records.find::<Port>(FixedIp { subnet_id: subnet.id, ip_address }.key()))
        {
            return Err(Class::Conflict
                .named("GatewayIpInUse", format!("The present gateway is in use by the port {}.", port.id)));
        }
        let Some(address) = subnet.gateway else { return Ok(()) };
        if !subnet.holds(address) {
            return Err(field.invalid(format!("must be a host address of {}", subnet.cidr)));
        }
        if self.records.is_taken(FixedIp { subnet_id: subnet.id, ip_address: address }) {
            return Err(Refusal::AddressInUse { address, subnet: subnet.id });
        }
        Ok(())
    }

    fn edit_subnet(&mut self, mut subnet: Subnet, changes: &SubnetChanges) -> Result<SubnetId, Refusal> {
        changes.labels.apply_to(&mut subnet.common)?;
        changes.enable_dhcp.apply_or(&mut subnet.enable_dhcp, true)?;
        changes.dns_nameservers.apply(&mut subnet.dns_nameservers)?;
        changes.host_routes.apply(&mut subnet.host_routes)?;
        changes.allocation_pools.apply_or(&mut subnet.allocation_pools, default_pools(subnet.cidr, subnet.gateway))?;
        changes.service_types.refuse("any port may use any subnet")?;
        changes.unknown.refuse()?;
        subnet.allocation_pools.sort();
        subnet.check(changes)?;
        Ok(self.records.insert(subnet))
    }
}
