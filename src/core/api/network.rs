//! Requests that create and change networks, subnets and ports.

use std::net::IpAddr;

use ipnet::IpNet;

use super::*;
use crate::model::*;

request! {
    pub struct NewNetwork {
        ownership: Ownership,
        id: NewId<Network>,
        network_type("provider:network_type"): Optional<NetworkType>,
        physical_network("provider:physical_network"): Blankable<PhysicalName>,
        segmentation_id("provider:segmentation_id"): Blankable<VlanId>,
        changes: NetworkChanges,
    }

    pub struct NetworkChanges {
        common: CommonFields,
        shared: Optional<bool>,
        mtu: Optional<Mtu>,
        external("router:external"): Optional<bool>,
        port_security_enabled: Optional<bool>,
        bgp: Optional<Bgp>,
        is_default: Unsupported,
        unknown: Unknown,
    }

    pub struct NewSubnet {
        ownership: Ownership,
        id: NewId<Subnet>,
        network_id: Required<NetworkId>,
        subnetpool_id: Unsupported,
        cidr: Required<IpNet>,
        ip_version: Optional<IpVersion>,
        ipv6_address_mode: Optional<Ipv6Mode>,
        ipv6_ra_mode: Optional<Ipv6Mode>,
        changes: SubnetChanges,
    }

    pub struct SubnetChanges {
        labels: Labels,
        gateway_ip: Optional<IpAddr>,
        enable_dhcp: Optional<bool>,
        dns_nameservers: Optional<Vec<IpAddr>>,
        host_routes: Optional<Vec<HostRoute>>,
        allocation_pools: Optional<Vec<AddressRange>>,
        service_types: Unsupported,
        unknown: Unknown,
    }

    pub struct NewPort {
        ownership: Ownership,
        network_id: Required<NetworkId>,
        mac_address: Optional<Mac>,
        fixed_ips: List<FixedIpFields>,
        changes: PortChanges,
    }

    /// Either field implies the other.
    pub struct FixedIpFields {
        subnet_id: Optional<SubnetId>,
        ip_address: Optional<IpAddr>,
        unknown: Unknown,
    }

    pub struct PortChanges {
        common: CommonFields,
        device_id: Optional<Name>,
        device_owner: Optional<Name>,
        host("binding:host_id"): Blankable<HostName>,
        vnic_type("binding:vnic_type"): Optional<String>,
        port_security_enabled: Optional<bool>,
        security_groups: Optional<Vec<SecurityGroupId>>,
        allowed_address_pairs: List<AddressPair>,
        unknown: Unknown,
    }

    pub struct AddressPair {
        mac_address: Optional<Mac>,
        ip_address: Required<Prefix>,
        unknown: Unknown,
    }
}
