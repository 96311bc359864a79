//! The load balancer that a Service asks for, and what its status says of it.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::json;

use super::addresses::{AddressRequest, Subnet};
use super::annotations::{Annotations, INVALID, SOURCE_RANGES, list};
use super::cluster::{Cluster, Kind, Object, Reference};
use super::conditions::{Problem, Stamp, merged};
use super::members::MemberRules;
use super::objects::{Ingress, Service, ServicePort};
use super::owner::{Event, READY, Request, has_finalizer, load_balancer_of};
use super::patches::Patch;
use super::readiness::Readiness;
use super::wanted::{Affinity, IDLE_CONNECTION_MILLISECONDS, WantedListener, WantedPool};
use super::{MemberSource, Settings};
use crate::model::{Engine, Forwarding, ListenerProtocol, PersistenceKind, PoolProtocol, Transport};
use crate::time::Timestamp;

const CLASS: &str = "lbaasd";

pub fn wants_a_load_balancer(service: &Object<Service>, settings: &Settings) -> bool {
    let has_our_class = match &service.spec.load_balancer_class {
        Some(class) => class == CLASS,
        // A flag that is left out by mistake must not delete anything.
        None => settings.serves_without_class || has_finalizer(&service.metadata),
    };
    service.spec.kind == "LoadBalancer" && has_our_class && !service.metadata.is_deleted()
}

pub fn request(
    service: &Object<Service>,
    cluster: &Cluster,
    settings: &Settings,
    member_subnets: &[Subnet],
) -> Result<Request, Problem> {
    let annotations = Annotations::read(&service.metadata.annotations)?;
    let rules = MemberRules {
        cluster,
        source: annotations.members.unwrap_or(settings.members),
        skips_checks: annotations.skips_checks,
        is_direct: annotations.forwarding == Some(Forwarding::Direct),
        subnets: member_subnets,
    };
    if rules.is_direct && rules.source == MemberSource::Pods {
        return Err(invalid("Pods do not hold the VIP, so forwarding by direct needs lbaasd.io/members to be nodes."));
    }
    if annotations.proxy_protocol.is_some() && annotations.forwarding.is_some_and(|it| it != Forwarding::Proxy) {
        return Err(invalid("The annotation lbaasd.io/proxy-protocol needs lbaasd.io/forwarding to be proxy."));
    }
    let allowed_cidrs = source_ranges(service)?;
    let mut wanted =
        load_balancer_of(&settings.cluster, &Reference::new(Kind::Service, &service.metadata), &annotations);
    for port in &service.spec.ports {
        let (listener, pool) = listener_and_pool(service, port, &annotations, rules);
        wanted.listeners.push(WantedListener { allowed_cidrs: allowed_cidrs.clone(), ..listener });
        wanted.pools.push(pool);
    }
    let mut endpoints = cluster.slices_of(&service.metadata.key()).flat_map(|slice| &slice.endpoints);
    let has_endpoints = endpoints.any(|endpoint| endpoint.is_serving());
    let idle = (!has_endpoints).then(|| Problem::new("NoEndpoints", "The Service has no ready endpoints."));
    let awaits_endpoints =
        !service.spec.selector.is_empty() && cluster.slices_of(&service.metadata.key()).next().is_none();
    Ok(Request { wanted: wanted.into(), addresses: address_request(service, annotations)?, idle, awaits_endpoints })
}

fn listener_and_pool(
    service: &Object<Service>,
    port: &ServicePort,
    annotations: &Annotations,
    rules: MemberRules,
) -> (WantedListener, WantedPool) {
    let transport = port.transport();
    let (front, back) = match transport {
        Transport::Tcp => (ListenerProtocol::Tcp, annotations.proxy_protocol.unwrap_or(PoolProtocol::Tcp)),
        Transport::Udp => (ListenerProtocol::Udp, PoolProtocol::Udp),
        Transport::Sctp => (ListenerProtocol::Sctp, PoolProtocol::Sctp),
    };
    // haproxy carries only TCP, so a Service's other ports go by `nat` even if it asks for `proxy`.
    let forwarding =
        annotations.forwarding.filter(|it| *it != Forwarding::Proxy).unwrap_or(transport.usual_forwarding());
    let engine = forwarding.engine();
    let name = format!("{transport}-{}", port.port);
    let listener = WantedListener {
        pool: Some(name.clone()),
        forwarding: Some(forwarding).filter(|_| engine == Engine::Kernel),
        timeout_tunnel: (engine == Engine::Haproxy).then_some(IDLE_CONNECTION_MILLISECONDS),
        ..WantedListener::new(front, port.port)
    };
    let session_persistence = (service.spec.session_affinity == "ClientIP").then(|| Affinity {
        kind: PersistenceKind::SourceIp,
        persistence_timeout: service
            .spec
            .session_affinity_config
            .client_ip
            .timeout_seconds
            .filter(|_| transport != Transport::Tcp),
    });
    (listener, WantedPool { engine, session_persistence, ..rules.pool(name, back, service, port) })
}

fn source_ranges(service: &Object<Service>) -> Result<Vec<IpNet>, Problem> {
    let mut texts = Vec::from_iter(service.spec.load_balancer_source_ranges.iter().map(|text| text.trim()));
    if texts.is_empty() {
        texts.extend(service.metadata.annotations.get(SOURCE_RANGES).into_iter().flat_map(|text| list(text)));
    }
    let read = |text: &str| {
        let range = text.parse::<IpNet>().map(|range| range.trunc());
        range.map_err(|_| invalid(format!("The source range '{text:.80}' is not a CIDR such as 192.0.2.0/24.")))
    };
    let mut ranges = texts.into_iter().map(read).collect::<Result<Vec<_>, _>>()?;
    ranges.sort();
    ranges.dedup();
    Ok(ranges)
}

fn address_request(service: &Service, annotations: Annotations) -> Result<AddressRequest, Problem> {
    let Annotations { subnet, mut addresses, .. } = annotations;
    let text = service.spec.load_balancer_ip.trim();
    if !text.is_empty() {
        let address =
            text.parse().map_err(|_| invalid(format!("'loadBalancerIP' is '{text:.80}', which is no IP address.")))?;
        addresses.extend(Some(address).filter(|it| !addresses.contains(it)));
    }
    Ok(AddressRequest {
        subnet,
        families: service.spec.ip_families.clone(),
        needs_all_families: service.spec.ip_family_policy != "PreferDualStack",
        addresses,
        published: service.status.load_balancer.ingress.iter().filter_map(|it| it.ip).collect(),
    })
}

fn invalid(message: impl Into<String>) -> Problem {
    Problem::new(INVALID, message)
}

/// `None` if the status says so already.
pub fn status_patch(
    service: &Object<Service>,
    request: Option<&Request>,
    readiness: &Readiness,
    now: Timestamp,
) -> Option<Patch> {
    let old = &service.status;
    let idle = request.and_then(|request| request.idle.as_ref());
    let mut ingress = old.load_balancer.ingress.clone();
    ingress.retain(|it| it.ip.is_none_or(|ip| !readiness.lost.contains(&ip)));
    if let (Ok(view), Some(request)) = (&readiness.applied, request) {
        // Some programs start their pods only once they know the address. One that is out is never taken back for health.
        if readiness.serves() || idle.is_some() || ingress.iter().any(|it| it.ip.is_some()) {
            let entry = |ip: IpAddr| Ingress { ip: Some(ip), ip_mode: Some(ip_mode(request).into()) };
            ingress = view.addresses().into_iter().map(entry).collect();
        }
    }
    let ready = readiness.ready(idle);
    let event = Event::for_change(&old.conditions, &ready, idle, now);
    let conditions = merged(vec![ready], &old.conditions, Stamp { generation: service.metadata.generation, now });
    if ingress == old.load_balancer.ingress && conditions == old.conditions {
        return None;
    }
    let mut status = json!({ "conditions": conditions });
    if ingress != old.load_balancer.ingress {
        status["loadBalancer"] = json!({ "ingress": ingress });
    }
    Some(Patch { event, ..Patch::status(Kind::Service, &service.metadata, status) })
}

/// `VIP` tells kube-proxy that packets come to the nodes with the VIP as their destination.
fn ip_mode(request: &Request) -> &'static str {
    let is_direct = request.wanted.listeners.iter().any(|it| it.forwarding == Some(Forwarding::Direct));
    if is_direct { "VIP" } else { "Proxy" }
}

/// For a Service that lives on without its load balancer. The API server has taken the address out by itself.
pub fn clearing_patch(service: &Object<Service>) -> Option<Patch> {
    let others = Vec::from_iter(service.status.conditions.iter().filter(|it| it.kind != READY));
    let patch = || Patch::status(Kind::Service, &service.metadata, json!({ "conditions": others }));
    (others.len() < service.status.conditions.len()).then(patch)
}
