//! The members of the pool for one port of a Service, and their check.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::MemberSource;
use super::addresses::Subnet;
use super::cluster::{Cluster, Object};
use super::conditions::Status;
use super::objects::{Endpoint, IpFamily, Node, Service, ServicePort};
use super::wanted::{WantedMember, WantedMonitor, WantedPool};
use crate::model::*;

const EXCLUDED_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The cluster autoscaler's and Karpenter's, for a node that they are about to remove.
const LEAVING_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];

/// How the pools of one load balancer get their members.
#[derive(Clone, Copy)]
pub struct MemberRules<'a> {
    pub cluster: &'a Cluster,
    pub source: MemberSource,
    pub skips_checks: bool,
    /// Nodes get the clients' own packets, which are for the Service's port.
    pub is_direct: bool,
    /// The subnets through which members are reached, one for each family at most.
    pub subnets: &'a [Subnet],
}

/// A node or a pod that could be a member. Only the best that there are get new clients.
struct Candidate<'a> {
    name: &'a str,
    address: IpAddr,
    port: PortNumber,
    rank: Rank,
    weight: Weight,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Ready,
    /// It keeps the clients that it has.
    Leaving,
    /// The control plane does not hear from it. If that goes for all nodes, the fault is likelier the control plane's.
    Unheard,
}

impl MemberRules<'_> {
    /// A port with no node port can only be reached at its pods.
    pub fn pool(
        &self,
        name: String,
        protocol: PoolProtocol,
        service: &Object<Service>,
        port: &ServicePort,
    ) -> WantedPool {
        let node_port = if self.is_direct { Some(port.port) } else { port.node_port };
        let node_port = node_port.filter(|_| self.source == MemberSource::Nodes);
        let health_port = service.spec.health_check_node_port.filter(|_| node_port.is_some());
        let monitor_port = health_port.or(port.node_port.filter(|_| self.is_direct));
        let candidates = match node_port {
            Some(node_port) => self.nodes(service, node_port),
            None => self.pods(service, port),
        };
        let has_check = !self.skips_checks && (!self.is_direct || monitor_port.is_some());
        WantedPool {
            monitor: has_check.then(|| monitor(port.transport(), health_port.is_some())),
            members: self.members(candidates, monitor_port),
            ..WantedPool::empty(name, protocol)
        }
    }

    fn members(&self, mut candidates: Vec<Candidate>, monitor_port: Option<PortNumber>) -> Vec<WantedMember> {
        candidates.retain(|it| MemberAddress::new(it.address, Dialect::Octavia).is_ok());
        // An endpoint is in two slices while it moves between them.
        candidates.sort_by_key(|it| (it.address, it.port, it.rank, it.name));
        candidates.dedup_by_key(|it| (it.address, it.port));
        let best = candidates.iter().map(|it| it.rank).min();
        candidates.retain(|it| Some(it.rank) == best || it.rank == Rank::Leaving);
        let member = |it: Candidate| WantedMember {
            name: it.name.parse().map_or_else(|_| String::new(), |name: Name| name.to_string()),
            address: it.address,
            port: it.port,
            weight: if Some(it.rank) == best { it.weight } else { Weight::ZERO },
            monitor_port,
            subnet: self.subnets.iter().find(|subnet| subnet.family() == IpFamily::of(it.address)).map(|it| it.id),
        };
        candidates.into_iter().map(member).collect()
    }

    fn pods(&self, service: &Object<Service>, port: &ServicePort) -> Vec<Candidate<'_>> {
        let mut candidates = Vec::new();
        for slice in self.cluster.slices_of(&service.metadata.key()) {
            let number = slice.ports.iter().find(|it| it.name == port.name).and_then(|it| it.port);
            let Ok(port) = PortNumber::from_field(number.into()) else { continue };
            for endpoint in slice.endpoints.iter().filter(|it| it.is_serving()) {
                let Some(address) = address_of(endpoint) else { continue };
                let rank = if endpoint.is_ready() { Rank::Ready } else { Rank::Leaving };
                let name = &endpoint.target_ref.name;
                candidates.push(Candidate { name, address, port, rank, weight: Weight::default() });
            }
        }
        candidates
    }

    fn nodes(&self, service: &Object<Service>, port: PortNumber) -> Vec<Candidate<'_>> {
        let local_pods = self.local_pods(service);
        let most_pods = local_pods.values().copied().max().unwrap_or_default();
        let mut candidates = Vec::new();
        for node in self.cluster.nodes.values() {
            let name = node.metadata.name.as_str();
            let Some(rank) = rank_of(node, !local_pods.is_empty()) else { continue };
            for family in IpFamily::ALL.into_iter().filter(|it| service.spec.ip_families.contains(it)) {
                let weight = match local_pods.get(&(name, family)) {
                    Some(pods) => Weight::scaled(*pods, most_pods),
                    None if local_pods.is_empty() => Weight::default(),
                    None => continue,
                };
                candidates.extend(node_address(node, family).map(|address| Candidate {
                    name,
                    address,
                    port,
                    rank,
                    weight,
                }));
            }
        }
        candidates
    }

    /// With `externalTrafficPolicy: Local`, each node that has a serving pod, with the number of its ready ones.
    ///
    /// A node whose last pod is terminating stays until its check fails. By then the next pod's node has passed its own.
    fn local_pods(&self, service: &Object<Service>) -> BTreeMap<(&str, IpFamily), u16> {
        let mut counts = BTreeMap::<_, u16>::new();
        if service.spec.external_traffic_policy == "Local" {
            let endpoints = self.cluster.slices_of(&service.metadata.key()).flat_map(|slice| &slice.endpoints);
            for endpoint in endpoints.filter(|it| it.is_serving()) {
                let Some((node, address)) = endpoint.node_name.as_deref().zip(address_of(endpoint)) else { continue };
                let count = counts.entry((node, IpFamily::of(address))).or_default();
                *count = count.saturating_add(endpoint.is_ready().into());
            }
        }
        counts
    }
}

/// A cordoned node passes other nodes' clients on, but `has_own_pods` that only it can reach until they are evicted.
fn rank_of(node: &Object<Node>, has_own_pods: bool) -> Option<Rank> {
    let is_leaving = node.metadata.is_deleted()
        || node.spec.unschedulable
        || node.spec.taints.iter().any(|taint| LEAVING_TAINTS.contains(&taint.key.as_str()));
    match node.readiness() {
        _ if node.metadata.labels.get(EXCLUDED_LABEL).is_some_and(|value| value != "false") => None,
        Status::True if is_leaving && !has_own_pods => Some(Rank::Leaving),
        Status::True => Some(Rank::Ready),
        Status::Unknown => Some(Rank::Unheard),
        Status::False => None,
    }
}

fn node_address(node: &Node, family: IpFamily) -> Option<IpAddr> {
    let of_kind = |kind| node.status.addresses.iter().filter(move |it| it.kind == kind);
    let addresses = of_kind("InternalIP").chain(of_kind("ExternalIP"));
    addresses.filter_map(|it| it.address.parse().ok()).find(|address| IpFamily::of(*address) == family)
}

fn address_of(endpoint: &Endpoint) -> Option<IpAddr> {
    endpoint.addresses.first()?.parse().ok()
}

/// Kubernetes knows whether a pod is ready, but not whether the load balancer reaches it.
fn monitor(transport: Transport, asks_the_node: bool) -> WantedMonitor {
    let kind = match transport {
        Transport::Tcp => CheckKind::Tcp,
        Transport::Udp => CheckKind::UdpConnect,
        Transport::Sctp => CheckKind::Sctp,
    };
    let usual = WantedMonitor { kind, url_path: None, delay: 5, timeout: 3, max_retries: 1, max_retries_down: 2 };
    match asks_the_node {
        // The answer changes as pods come and go, and few nodes are asked.
        true => WantedMonitor { kind: CheckKind::Http, url_path: Some("/healthz"), delay: 1, timeout: 1, ..usual },
        false => usual,
    }
}
