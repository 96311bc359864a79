//! What belongs in the namespace at the far end of a port: its filter, or a router's part.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::model::*;
use crate::protocol::*;
use crate::state::Records;

/// The addresses of the groups that rules admit. Each is gathered once, however many rules and ports name it.
#[derive(Default)]
pub struct RemoteGroups(BTreeMap<(SecurityGroupId, Ethertype), AddressSet>);

impl RemoteGroups {
    fn addresses(&mut self, records: &Records, group: SecurityGroupId, ethertype: Ethertype) -> AddressSet {
        let gather = || {
            let ranges = records.under::<Port, _>(group).flat_map(sources).map(|(_, range)| range);
            ranges.filter(|range| Ethertype::of(range.addr()) == ethertype).collect()
        };
        self.0.entry((group, ethertype)).or_insert_with(gather).clone()
    }
}

impl Records {
    pub fn site_of(&self, port: &Port, groups: &mut RemoteGroups) -> Option<Site> {
        let (owner, addressed, rules) = match (&port.service, port.held_by) {
            (None, Some(Holder { load_balancer, .. })) => {
                let rules = self.load_balancer_filter(self.get(load_balancer)?, port, groups).map(PortRules::Filter);
                return Some(Site {
                    owner: Owner::LoadBalancer(load_balancer),
                    port: None,
                    routes: BTreeSet::new(),
                    rules,
                });
            }
            (None, None) => {
                let filter = self.filter(port, groups);
                let filter = filter.map(|filter| Filter { direct_listeners: self.direct_listeners_of(port), ..filter });
                (Owner::Guest(port.id), port, filter.map(PortRules::Filter))
            }
            (Some(RouterRole::Leg { router, interface }), _) => {
                let answers_strangers = self.get(port.network)?.physical.is_some();
                (
                    Owner::Router(*router),
                    self.get(*interface)?,
                    Some(PortRules::Leg { answers: BTreeSet::new(), answers_strangers }),
                )
            }
            (Some(RouterRole::Gateway { router, .. }), _) => {
                let here = self.under::<FloatingIp, _>(*router).filter(|floating| floating.host == port.host);
                let floating: BTreeMap<_, _> =
                    here.filter_map(|it| Some((it.address.ip_address, it.target?.address))).collect();
                (Owner::Router(*router), port, Some(PortRules::Gateway { snat: self.get(*router)?.snat, floating }))
            }
            _ => return None,
        };
        let spec = PortSpec { addresses: self.port_spec(addressed)?.addresses, ..self.port_spec(port)? };
        let ways_out = port.fixed_ips.iter().map(|ip| ip.subnet_id);
        Some(Site { owner, routes: self.routes(std::slice::from_ref(&spec), ways_out), port: Some(spec), rules })
    }

    /// The ports whose sites depend on something else that changed since the last commit.
    pub fn sites_concerned(&self) -> BTreeSet<PortId> {
        let is_news = |before: Option<&Port>, after: Option<&Port>| {
            before.map(|it| (&it.security, &it.fixed_ips)) != after.map(|it| (&it.security, &it.fixed_ips))
        };
        let ports = || self.edits::<Port>().filter(|edit| is_news(edit.before, edit.after));
        let holders = ports().filter_map(|edit| self.get(edit.after?.held_by?.load_balancer));
        let groups: BTreeSet<_> = ports().flat_map(|edit| edit.versions()).flat_map(Port::groups).collect();
        let admitting = groups.into_iter().flat_map(|group| self.by_key::<SecurityRule>(Key::Remote(group)));
        let rules = self.edits::<SecurityRule>().filter_map(|edit| edit.after.or(edit.before)).chain(admitting);
        let floating = self.edits::<FloatingIp>().flat_map(|edit| edit.versions());
        let routers =
            floating.filter_map(|it| Some(it.target?.router)).chain(self.edits::<Router>().map(|edit| edit.id));
        let keys: BTreeSet<Key> = rules.map(|rule| Key::under(rule.group)).chain(routers.map(Key::under)).collect();
        let under_keys = keys.into_iter().flat_map(|key| self.ids::<Port>(key));
        under_keys.chain(holders.flat_map(LoadBalancer::ports)).chain(self.direct_members_concerned()).collect()
    }

    pub fn port_spec(&self, port: &Port) -> Option<PortSpec> {
        let address = |ip: &FixedIp| {
            Some((ip.subnet_id, IpNet::new(ip.ip_address, self.get(ip.subnet_id)?.cidr.prefix_len()).ok()?))
        };
        Some(PortSpec {
            id: port.id,
            network: port.network,
            mac: port.mac,
            mtu: self.get(port.network)?.mtu,
            addresses: port.fixed_ips.iter().filter_map(address).collect(),
            enabled: self.is_enabled(port),
        })
    }

    /// Host routes of every subnet, then default routes over the first port, through the gateways of `ways_out`.
    /// The first route to a destination wins, and none replaces the route to an attached subnet.
    pub fn routes(&self, ports: &[PortSpec], ways_out: impl Iterator<Item = SubnetId>) -> BTreeSet<Route> {
        if planted!(NamespaceGetsNoRoutes) {
            return BTreeSet::new();
        }
        let attached = ports
            .iter()
            .filter(|_| !planted!(HostRoutesAreDropped))
            .flat_map(|port| port.addresses.iter().filter_map(|(subnet, _)| Some((port.id, self.get(*subnet)?))));
        let host_routes =
            attached.flat_map(|(port, subnet)| subnet.host_routes.iter().map(move |route| (port, *route)));
        let default_routes = ways_out.filter_map(|subnet| {
            let nexthop = self.get(subnet)?.gateway?;
            Some((ports.first()?.id, HostRoute { destination: IpNet::new(nexthop, 0).ok()?.trunc(), nexthop }))
        });
        let own: Vec<IpNet> = ports.iter().flat_map(PortSpec::address_set).collect();
        let mut destinations: BTreeSet<IpNet> = own.iter().map(IpNet::trunc).collect();
        host_routes
            .chain(default_routes)
            .filter(|(_, route)| {
                own.iter().all(|address| address.addr() != route.nexthop) && destinations.insert(route.destination)
            })
            .map(|(port, route)| Route {
                destination: route.destination,
                via: route.nexthop,
                link: LinkName::of_port(port),
            })
            .collect()
    }

    /// Its own group alone needs no filter: the namespace has no other socket, and the proxy keeps
    /// to `allowed_cidrs`. That spares its traffic the kernel's connection tracking.
    pub fn needs_filter(&self, load_balancer: &LoadBalancer) -> bool {
        let own = self.find(Key::under(load_balancer.id)).map(SecurityGroup::id);
        let vip_port = load_balancer.vips.first().and_then(|vip| self.get(vip.port));
        vip_port.is_some_and(|port| port.security.is_some() && (own.is_none() || !port.groups().eq(own)))
    }

    /// The VIPs on which no rule of their security groups lets any client reach a listener.
    pub fn closed_vips(&self, load_balancer: &LoadBalancer, listener: &Listener) -> Vec<IpAddr> {
        let port = load_balancer.vips.first().and_then(|vip| self.get(vip.port));
        let Some(port) = port.filter(|port| port.security.is_some()) else { return Vec::new() };
        // Its own group opens every listener.
        if port.groups().any(|group| self.get(group).is_some_and(|group| group.mirrors == Some(load_balancer.id))) {
            return Vec::new();
        }
        let is_open = |vip: &IpAddr| {
            port.groups().flat_map(|group| self.under::<SecurityRule, _>(group)).any(|rule| {
                rule.allows.direction == Direction::Ingress
                    && rule.allows.packets.includes(Ethertype::of(*vip), listener.protocol.transport(), listener.port)
            })
        };
        load_balancer.vips.iter().map(|vip| vip.address).filter(|vip| !is_open(vip)).collect()
    }

    fn load_balancer_filter(
        &self,
        load_balancer: &LoadBalancer,
        port: &Port,
        groups: &mut RemoteGroups,
    ) -> Option<Filter> {
        if !self.needs_filter(load_balancer) {
            return None;
        }
        let Some(mut filter) = self.filter(port, groups) else {
            // Otherwise the VIP could be reached through a member subnet's port.
            let permit = |ethertype| Permit {
                direction: Direction::Egress,
                packets: PacketMatch::all(ethertype),
                remotes: None,
            };
            return Some(Filter::new(sources(port).collect(), Ethertype::ALL.map(permit).into()));
        };
        if load_balancer.has_own_ports() {
            filter.sources.extend(load_balancer.vips.iter().map(|vip| (port.mac, vip.address.into())));
            let twins = load_balancer.placements.iter().filter_map(|copy| self.get(copy.ports.first()?.port));
            for address in
                twins.filter(|twin| twin.id != port.id).flat_map(|twin| &twin.fixed_ips).map(|ip| ip.ip_address)
            {
                let permit = |direction| Permit {
                    direction,
                    packets: PacketMatch::all(Ethertype::of(address)),
                    remotes: Some(AddressSet::from_iter([address.into()])),
                };
                filter.permits.extend([Direction::Ingress, Direction::Egress].map(permit));
            }
        }
        Some(filter)
    }

    fn filter(&self, port: &Port, groups: &mut RemoteGroups) -> Option<Filter> {
        port.security.as_ref()?;
        let permit = |rule: &SecurityRule| {
            let TrafficRule { direction, packets, remote_prefix, remote_group } = rule.allows.clone();
            let remotes = match remote_group {
                Some(group) => Some(groups.addresses(self, group, packets.ethertype)),
                None if planted!(RuleAdmitsAnyClient) => None,
                None => remote_prefix.map(|prefix| AddressSet::from_iter([prefix])),
            };
            Permit { direction, packets, remotes }
        };
        let permits = port.groups().flat_map(|group| self.under(group)).map(permit).collect();
        Some(Filter::new(sources(port).collect(), permits))
    }
}

fn sources(port: &Port) -> impl Iterator<Item = (Mac, IpNet)> {
    let pairs = port.security.iter().flat_map(|security| security.address_pairs.iter().copied());
    port.fixed_ips.iter().map(|ip| (port.mac, ip.ip_address.into())).chain(pairs)
}
