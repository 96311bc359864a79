//! Ports for a command, which only Neutron can make.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::model::*;

#[derive(Clone, Debug)]
pub struct PortRequest {
    pub load_balancer: LoadBalancerId,
    pub intent: u64,
    pub project: ProjectId,
    pub name: Name,
    pub network: NetworkId,
    pub addresses: Vec<(SubnetId, Option<IpAddr>)>,
}

#[derive(Clone, Debug)]
pub struct MadePort {
    pub id: PortId,
    pub mac: Mac,
    pub fixed_ips: Vec<FixedIp>,
}

impl MadePort {
    pub fn read(view: &mut Fields) -> Result<Self, Refusal> {
        let read = |mut ip: Fields| {
            Ok(FixedIp { subnet_id: ip.required("subnet_id")?, ip_address: ip.required("ip_address")? })
        };
        let fixed_ips = view.nested_list("fixed_ips")?.into_iter().map(read).collect::<Result<_, _>>()?;
        Ok(Self { id: view.required("id")?, mac: view.required("mac_address")?, fixed_ips })
    }
}

/// Gives a command the ports that were made for it, and notes those that it lacks. These it goes on
/// with as a standalone one would, so that all its other checks come before anything is made.
#[derive(Debug, Default)]
pub struct PortSupply {
    made: Vec<(PortRequest, MadePort)>,
    given: BTreeMap<PortId, Vec<FixedIp>>,
    lacking: Vec<(PortId, PortRequest)>,
}

impl PortSupply {
    pub fn new(made: Vec<(PortRequest, MadePort)>) -> Self {
        Self { made, ..Self::default() }
    }

    /// The id that the first run drew for a new load balancer.
    pub fn reserved_id(&self) -> Option<LoadBalancerId> {
        self.made.first().map(|(port_request, _)| port_request.load_balancer)
    }

    pub fn provide(&mut self, load_balancer: LoadBalancerId, port: &mut Port) {
        let name = port.common.name.clone();
        let network = port.network;
        match self
            .made
            .iter()
            .position(|(port_request, _)| (&port_request.name, port_request.network) == (&name, network))
        {
            Some(index) => {
                let (_, made) = self.made.remove(index);
                (port.id, port.mac) = (made.id, made.mac);
                self.given.insert(made.id, made.fixed_ips);
            }
            None => {
                let project = port.common.project_id.clone();
                self.lacking.push((
                    port.id,
                    PortRequest { load_balancer, intent: 0, project, name, network, addresses: Vec::new() },
                ));
            }
        }
    }

    /// `None` for a port that is yet to be made.
    pub fn address_for(
        &mut self,
        port: &Port,
        subnet: SubnetId,
        address: Option<IpAddr>,
    ) -> Result<Option<FixedIp>, Refusal> {
        if let Some((_, port_request)) = self.lacking.iter_mut().find(|(id, _)| *id == port.id) {
            port_request.addresses.push((subnet, address));
            return Ok(None);
        }
        let rule = "must be addresses that the port in 'vip_port_id' has";
        let given = self
            .given
            .get(&port.id)
            .ok_or_else(|| Refusal::Invalid { field: "additional_vips".into(), rule: rule.into() })?;
        let fits = |ip: &&FixedIp| ip.subnet_id == subnet && address.is_none_or(|it| it == ip.ip_address);
        given.iter().find(fits).copied().map(Some).ok_or(Refusal::Overtaken)
    }

    pub fn take_port_requests(&mut self) -> Vec<PortRequest> {
        self.lacking.drain(..).map(|(_, port_request)| port_request).collect()
    }
}

/// The load balancers that these are for, each with the number of its intent.
pub fn intents_of<'a>(port_requests: impl Iterator<Item = &'a PortRequest>) -> BTreeSet<(LoadBalancerId, u64)> {
    port_requests.map(|port_request| (port_request.load_balancer, port_request.intent)).collect()
}
