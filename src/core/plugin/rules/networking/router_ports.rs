//! Giving a router ports on exactly the hosts that need it.

use std::collections::BTreeSet;

use super::routers::serving;
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::protocol::Digest;
use crate::state::Records;

impl Records {
    /// The routers that the changes since the last commit may have to spread anew.
    pub fn routers_concerned(&self) -> BTreeSet<RouterId> {
        if self.edits::<Agent>().any(|edit| edit.before.map(|it| &it.profile) != edit.after.map(|it| &it.profile)) {
            return self.all().map(Router::id).collect();
        }
        let ports = self.edits::<Port>().flat_map(|edit| edit.versions());
        let of_ports = ports.flat_map(|port| {
            self.routers_on(port.network).map(Router::id).chain(port.service.as_ref().and_then(RouterRole::router))
        });
        // A gateway may be waiting for an address.
        let freed =
            self.edits::<Port>().filter(|edit| edit.after.is_none()).filter_map(|edit| Some(edit.before?.network));
        let roomier = freed.chain(self.edits::<Subnet>().filter_map(|edit| Some(edit.after?.network)));
        let waiting = roomier.flat_map(|network| self.ids(Key::under(network)));
        of_ports.chain(waiting).chain(self.edits::<Router>().map(|edit| edit.id)).collect()
    }
}

impl Transaction<'_> {
    /// Returns the hosts that get no gateway, because the external network has no address left.
    pub fn spread_router(&mut self, id: RouterId) -> Vec<HostName> {
        let records = self.records.clone();
        let Some(router) = records.get(id) else { return Vec::new() };
        let interfaces: Vec<&Port> = records.interfaces_of(id).collect();
        let is_needed = |host: &HostName| {
            interfaces
                .iter()
                .flat_map(|it| records.by_key::<Port>(Key::Bound(it.network, host.clone())))
                .any(|port| port.service.is_none())
        };
        let hosts = records
            .all::<Agent>()
            .map(|agent| &agent.profile)
            .filter(|it| it.kind == AgentKind::L2 && is_needed(&it.host));
        let hosts: Vec<&AgentProfile> = hosts.collect();
        let on = |network: NetworkId| {
            let physical = records.get(network).and_then(|network| network.physical.as_ref());
            hosts.iter().filter(move |it| physical.is_none_or(|physical| it.reaches(physical))).map(|it| &it.host)
        };

        let mut legs: BTreeSet<_> =
            interfaces.iter().flat_map(|it| on(it.network).map(|host| (it.id, it.network, host))).collect();
        let mut gateways: BTreeSet<&HostName> = router.external_network.into_iter().flat_map(on).collect();
        for port in records.under::<Port, _>(id) {
            match (&port.service, &port.host) {
                (Some(RouterRole::Leg { interface, .. }), Some(host))
                    if !legs.remove(&(*interface, port.network, host)) =>
                {
                    self.records.remove(port.id);
                }
                (Some(RouterRole::Gateway { host: Some(host), .. }), _) => {
                    let is_known = records.find::<Agent>(Key::Host(host.clone())).is_some();
                    self.assign_gateway(port, Some(host).filter(|_| is_known), gateways.remove(host));
                }
                _ => {}
            }
        }
        for (interface, network, host) in legs {
            let mut port = self.new_port(Common::new(router.common.project_id.clone(), self.now), network);
            // One that replaces another has its MAC, which the host's ports remember.
            let mac = Digest::of(&(records.get(interface).map(|it| &it.fixed_ips), host)).mac();
            port.mac = if self.records.find::<Port>(mac.key(network)).is_none() { mac } else { port.mac };
            self.records
                .put(serving(Port { host: Some(host.clone()), ..port }, RouterRole::Leg { router: id, interface }));
        }
        gateways.into_iter().filter(|host| self.add_gateway(router, host).is_none()).cloned().collect()
    }

    fn add_gateway(&mut self, router: &Router, host: &HostName) -> Option<()> {
        let spare = Some(RouterRole::Gateway { router: router.id, host: None });
        let spare = self.records.gateways_of(router.id).find(|port| port.service == spare).cloned();
        let port = spare.or_else(|| self.new_gateway(router, router.external_network?, None).ok())?;
        self.assign_gateway(&port, Some(host), true);
        Some(())
    }

    fn assign_gateway(&mut self, port: &Port, host: Option<&HostName>, in_use: bool) {
        let service = port
            .service
            .as_ref()
            .and_then(RouterRole::router)
            .map(|router| RouterRole::Gateway { router, host: host.cloned() });
        let host = host.filter(|_| in_use).cloned();
        if (&service, &host) != (&port.service, &port.host) {
            self.records.put(Port { service, host, ..port.clone() });
        }
    }
}
