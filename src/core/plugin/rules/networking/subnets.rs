use std::net::IpAddr;

use ipnet::IpNet;

use super::addresses::{contains, default_pools, host_range};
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

    fn check(&self, fields: &Fields) -> Result<(), Refusal> {
        let outside = format!("must stay within the host addresses of {}", self.cidr);
        let pools = &self.allocation_pools;
        if pools.iter().any(|pool| !self.holds(pool.start) || !self.holds(pool.end) || pool.start > pool.end) {
            return Err(fields.invalid("allocation_pools", outside));
        }
        if pools.array_windows().any(|[low, high]| low.end >= high.start) {
            return Err(fields.invalid("allocation_pools", "must not overlap"));
        }
        if self.gateway.is_some_and(|gateway| pools.iter().any(|pool| contains(*pool, gateway))) {
            return Err(fields.invalid("gateway_ip", "must not be in an allocation pool"));
        }
        let usable = |route: &HostRoute| {
            self.holds(route.nexthop) && route.destination.addr().is_ipv4() == route.nexthop.is_ipv4()
        };
        if !self.host_routes.iter().all(usable) {
            return Err(fields
                .invalid("host_routes", format!("need a next hop in {}, and a destination of its family", self.cidr)));
        }
        Ok(())
    }
}

impl Transaction<'_> {
    pub fn create_subnet(&mut self, mut fields: Fields) -> Result<SubnetId, Refusal> {
        let common = self.new_common(&mut fields)?;
        let network = self.own::<Network>(fields.required("network_id")?)?.id;
        fields.unsupported("subnetpool_id", "there are no subnet pools")?;
        let cidr: IpNet = fields.required("cidr")?;
        Subnet::check_cidr(cidr).map_err(|rule| fields.invalid("cidr", rule))?;
        let version = if cidr.addr().is_ipv4() { 4 } else { 6 };
        if fields.optional::<IpVersion>("ip_version")?.is_some_and(|given| u8::from(given) != version) {
            return Err(fields.invalid("ip_version", format!("must be {version} for {cidr}")));
        }
        if self.records.under::<Subnet, _>(network).any(|other| overlap(other.cidr, cidr)) {
            return Err(Refusal::SubnetOverlaps { cidr, network });
        }
        let mut subnet = Subnet::new(self.new_id(&mut fields)?, common, network, cidr);
        subnet.ipv6_address_mode = fields.optional("ipv6_address_mode")?;
        subnet.ipv6_ra_mode = fields.optional("ipv6_ra_mode")?;
        self.edit_gateway(&mut subnet, &mut fields)?;
        subnet.allocation_pools = default_pools(cidr, subnet.gateway);
        self.edit_subnet(subnet, fields)
    }

    pub fn update_subnet(&mut self, id: SubnetId, mut fields: Fields) -> Result<SubnetId, Refusal> {
        let mut subnet = self.own(id)?;
        subnet.common.updated_at = Some(self.now);
        if fields.mentions("gateway_ip") || fields.mentions("host_routes") {
            self.touch_users_of(id);
        }
        self.edit_gateway(&mut subnet, &mut fields)?;
        self.edit_subnet(subnet, fields)
    }

    pub fn delete_subnet(&mut self, id: SubnetId) -> Result<SubnetId, Refusal> {
        self.own(id)?;
        self.records.check_unused::<_, Port>(id)?;
        self.records.check_unused::<_, Pool>(id)?;
        self.records.remove(id);
        Ok(id)
    }

    fn edit_gateway(&self, subnet: &mut Subnet, fields: &mut Fields) -> Result<(), Refusal> {
        let before = self.records.get(subnet.id).and_then(|stored| stored.gateway);
        fields.edit("gateway_ip", &mut subnet.gateway)?;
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
            return Err(fields.invalid("gateway_ip", format!("must be a host address of {}", subnet.cidr)));
        }
        if self.records.is_taken(FixedIp { subnet_id: subnet.id, ip_address: address }) {
            return Err(Refusal::AddressInUse { address, subnet: subnet.id });
        }
        Ok(())
    }

    fn edit_subnet(&mut self, mut subnet: Subnet, mut fields: Fields) -> Result<SubnetId, Refusal> {
        let id = subnet.id;
        subnet.common.edit_labels(&mut fields)?;
        fields.edit_or("enable_dhcp", &mut subnet.enable_dhcp, true)?;
        fields.edit("dns_nameservers", &mut subnet.dns_nameservers)?;
        fields.edit("host_routes", &mut subnet.host_routes)?;
        fields.edit_or("allocation_pools", &mut subnet.allocation_pools, default_pools(subnet.cidr, subnet.gateway))?;
        fields.unsupported("service_types", "any port may use any subnet")?;
        fields.finish()?;
        subnet.allocation_pools.sort();
        subnet.check(&fields)?;
        self.records.put(subnet);
        Ok(id)
    }
}
