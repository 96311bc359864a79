//! What a request names in the cloud, and taking in what the cloud says of that.

use std::any::Any;
use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::Value;

use crate::model::*;
use crate::state::Records;
use crate::time::Timestamp;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct CloudReferences {
    pub networks: BTreeSet<NetworkId>,
    pub subnets: BTreeSet<SubnetId>,
    pub ports: BTreeSet<PortId>,
    pub groups: BTreeSet<SecurityGroupId>,
    /// Each is a secret or a container. Only the id is taken, so no token goes to a host that a tenant names.
    pub secrets: BTreeSet<Id<Secret>>,
}

impl CloudReferences {
    /// Notes one value of a request, if its type is that of a reference to something in the cloud.
    pub fn add(&mut self, value: &dyn Any, records: &Records) {
        self.networks.extend(value.downcast_ref::<NetworkId>());
        self.subnets.extend(value.downcast_ref::<SubnetId>());
        self.ports.extend(value.downcast_ref::<PortId>());
        if let Some(groups) = value.downcast_ref::<Vec<SecurityGroupId>>() {
            self.groups.extend(groups);
        }
        if let Some(url) = value.downcast_ref::<SecretUrl>() {
            self.secrets.extend(Id::at_end_of(url));
        }
        if let Some(urls) = value.downcast_ref::<Vec<SecretUrl>>() {
            self.secrets.extend(urls.iter().filter_map(|url| Id::at_end_of(url)));
        }
        // A v1 pool's VIP gets a port in the pool's subnet.
        if let Some(pool) = value.downcast_ref::<PoolId>().and_then(|id| records.get(*id)) {
            self.subnets.extend(pool.v1.as_ref().map(|v1| v1.subnet));
        }
    }
}

type Entries = Vec<(Name, Id<Secret>)>;

/// Only what the caller's own token was shown.
#[derive(Clone, Debug, Default)]
pub struct CloudRecords {
    pub networks: Vec<Network>,
    pub subnets: Vec<Subnet>,
    pub ports: Vec<Port>,
    pub groups: Vec<SecurityGroup>,
    pub secrets: Vec<(Id<Secret>, SecretBytes)>,
    pub containers: Vec<(Id<Container>, Entries)>,
}

/// Neutron allows a smaller MTU than a namespace with IPv6 can have.
pub fn check_network(view: &Value) -> Result<(), Refusal> {
    let mtu = Some(view["mtu"].clone()).filter(|mtu| !mtu.is_null());
    mtu.map(Mtu::from_field).transpose().map(drop).map_err(|rule| {
        let id = view["id"].as_str().unwrap_or_default();
        Class::Invalid.named("NetworkNotUsable", format!("The network {id} cannot be used: its 'mtu' {rule}."))
    })
}

/// The load balancer's own group is stateful, and Neutron gives no port both kinds. Without port security, a port has no groups.
pub fn check_group(view: &Value, networks: &[Value]) -> Result<(), Refusal> {
    if view["stateful"] == false && networks.iter().all(|network| network["port_security_enabled"] != false) {
        return Err(Refusal::invalid("vip_sg_ids", "must be stateful groups"));
    }
    Ok(())
}

/// These read Neutron's views. The error is a field that is not as its API reference has it.
impl CloudRecords {
    pub fn add_network(&mut self, mut view: Fields, subnets: Vec<Fields>) -> Result<(), Refusal> {
        let mut network = Network::new(view.required("id")?, common(&mut view)?);
        // Neutron works this out for the caller's project. A network that is only external is visible, but not usable.
        network.shared = view.optional("shared")?.unwrap_or_default();
        network.mtu = view.optional("mtu")?.unwrap_or(Mtu::ETHERNET);
        for mut view in subnets {
            let mut subnet =
                Subnet::new(view.required("id")?, common(&mut view)?, network.id, view.required::<IpNet>("cidr")?);
            let gateway = view.optional("gateway_ip")?;
            let routes = view.optional::<Vec<HostRoute>>("host_routes")?;
            let is_on_link = |hop: &std::net::IpAddr| {
                subnet.holds(*hop) || matches!(hop, std::net::IpAddr::V6(v6) if v6.is_unicast_link_local())
            };
            let routes = routes.into_iter().flatten().filter(|route| is_on_link(&route.nexthop)).collect();
            (subnet.gateway, subnet.host_routes) = (gateway.filter(is_on_link), routes);
            subnet.allocation_pools = view.optional("allocation_pools")?.unwrap_or_default();
            subnet.allocation_pools.retain(|pool| pool.start <= pool.end);
            self.subnets.push(subnet);
        }
        self.networks.push(network);
        Ok(())
    }

    /// Returns its network.
    pub fn add_port(&mut self, mut view: Fields) -> Result<NetworkId, Refusal> {
        let network = view.required("network_id")?;
        let super::MadePort { id, mac, fixed_ips } = super::MadePort::read(&mut view)?;
        let groups = view.optional::<Vec<SecurityGroupId>>("security_groups")?.into_iter().flatten().collect();
        self.ports.push(Port {
            fixed_ips,
            device_id: view.optional("device_id")?.unwrap_or_default(),
            host: view.optional::<String>("binding:host_id")?.and_then(|host| host.parse().ok()),
            security: Some(PortSecurity { groups, address_pairs: Vec::new() }),
            ..Port::new(id, common(&mut view)?, network, mac)
        });
        Ok(network)
    }

    pub fn of_networks(&self) -> Self {
        Self { networks: self.networks.clone(), subnets: self.subnets.clone(), ..Self::default() }
    }

    pub fn add_group(&mut self, mut view: Fields) -> Result<(), Refusal> {
        self.groups.push(SecurityGroup { id: view.required("id")?, common: common(&mut view)?, mirrors: None });
        Ok(())
    }
}

fn common(view: &mut Fields) -> Result<Common, Refusal> {
    let created_at = view.optional::<String>("created_at")?.and_then(|text| text.parse::<jiff::Timestamp>().ok());
    Ok(Common::new(view.required("project_id")?, Timestamp(created_at.unwrap_or_default().as_microsecond())))
}
