//! Requests that create and change routers and floating IPs.

use std::net::IpAddr;

use super::*;
use crate::model::*;

request! {
    pub struct NewRouter {
        ownership: Ownership,
        changes: RouterChanges,
    }

    pub struct RouterChanges {
        common: CommonFields,
        distributed: Optional<bool>,
        ha: Unsupported,
        routes: Unsupported,
        external_gateway_info: Nested<GatewayFields>,
        unknown: Unknown,
    }

    pub struct GatewayFields {
        network_id: Optional<NetworkId>,
        enable_snat: Optional<bool>,
        external_fixed_ips: List<FixedIpFields>,
        unknown: Unknown,
    }

    pub struct RouterInterface {
        port_id: Optional<PortId>,
        subnet_id: Optional<SubnetId>,
        unknown: Unknown,
    }

    pub struct NewFloatingIp {
        ownership: Ownership,
        floating_network_id: Required<NetworkId>,
        subnet_id: Blankable<SubnetId>,
        floating_ip_address: Blankable<IpAddr>,
        changes: FloatingIpChanges,
    }

    pub struct FloatingIpChanges {
        description: Optional<Description>,
        tags: Optional<Tags>,
        port_id: Blankable<PortId>,
        fixed_ip_address: Blankable<IpAddr>,
        unknown: Unknown,
    }
}

impl RouterInterface {
    pub fn port_and_subnet(&self) -> Result<(Option<PortId>, Option<SubnetId>), Refusal> {
        let port = self.port_id.get()?;
        let subnet = self.subnet_id.get()?;
        self.unknown.refuse()?;
        Ok((port, subnet))
    }
}
