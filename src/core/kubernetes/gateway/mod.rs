//! The Gateway API: the load balancer that each Gateway and its routes ask for, and what their statuses should say.

mod backends;
mod filters;
mod grants;
mod hostnames;
mod listeners;
mod matches;
mod objects;
mod policies;
mod routes;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use self::backends::Pools;
use self::hostnames::{Hostname, intersection};
use self::listeners::CheckedListener;
use self::objects::{GROUP, ListenerStatus, ObjectRef, ParentStatus};
pub use self::objects::{Gateway, GatewayClass, ReferenceGrant, Route};
use self::policies::Policies;
use self::routes::CheckedRoute;
pub use self::status::{clearing_patch, status_patch};
use super::Settings;
use super::addresses::{AddressRequest, Subnet};
use super::annotations::Annotations;
use super::cluster::{Cluster, Kind, Object, Reference};
use super::conditions::{Condition, Problem, Status};
use super::members::MemberRules;
use super::objects::{IpFamily, Key};
use super::owner::{Patch, Request, has_finalizer, load_balancer_of};
use crate::time::Timestamp;

const CONTROLLER: &str = "lbaasd.io/gateway";

// Two types of condition, and two reasons, that the API has for several kinds.
const ACCEPTED: &str = "Accepted";
const RESOLVED_REFS: &str = "ResolvedRefs";
const UNSUPPORTED_VALUE: &str = "UnsupportedValue";
const INVALID_PARAMETERS: &str = "InvalidParameters";

#[derive(Default)]
pub struct Plan {
    /// Those that are to have a load balancer of lbaasd's.
    pub gateways: BTreeMap<Key, PlannedGateway>,
    /// What each route's status says of those Gateways.
    parents: BTreeMap<Reference, Vec<ParentStatus>>,
    /// The plan changes with these Services and their endpoints, and with no others.
    pub backends: BTreeSet<Key>,
}

pub struct PlannedGateway {
    pub request: Result<Request, Problem>,
    accepted: Condition,
    /// Each with why it is not served, if so.
    listeners: Vec<(ListenerStatus, Option<Problem>)>,
}

pub fn any_is_ours(cluster: &Cluster) -> bool {
    cluster.classes.values().any(|class| class.spec.controller_name == CONTROLLER)
        || cluster.gateways.values().any(|gateway| has_finalizer(&gateway.metadata))
}

fn class_of<'a>(gateway: &Gateway, cluster: &'a Cluster) -> Option<&'a Object<GatewayClass>> {
    cluster.classes.get(&Key::new("", &gateway.spec.gateway_class_name))
}

/// A Gateway whose class is missing stays with the controller that it has.
fn is_ours(gateway: &Object<Gateway>, cluster: &Cluster) -> bool {
    class_of(gateway, cluster)
        .map_or(has_finalizer(&gateway.metadata), |class| class.spec.controller_name == CONTROLLER)
}

fn why_class_is_invalid(class: &GatewayClass) -> Option<Problem> {
    let message = "The GatewayClass has a 'parametersRef', but lbaasd takes its settings from a Gateway's annotations.";
    class.spec.parameters_ref.map(|_| Problem::new(INVALID_PARAMETERS, message))
}

impl Plan {
    pub fn new(cluster: &Cluster, settings: &Settings, member_subnets: &[Subnet]) -> Self {
        let mut routes = Vec::from_iter(
            Kind::ROUTES.into_iter().flat_map(|kind| cluster.routes(kind).values().map(move |it| (kind, it))),
        );
        routes.retain(|(_, route)| !route.metadata.is_deleted());
        routes.sort_by_cached_key(|(_, route)| (&route.metadata.creation_timestamp, route.metadata.key().to_string()));
        let mut plan = Self::default();
        for gateway in cluster.gateways.values().filter(|it| is_ours(it, cluster) && !it.metadata.is_deleted()) {
            let rules = MemberRules {
                cluster,
                source: settings.members,
                skips_checks: false,
                is_direct: false,
                subnets: member_subnets,
            };
            plan.add(gateway, &routes, settings, rules);
        }
        plan
    }

    fn add(
        &mut self,
        gateway: &Object<Gateway>,
        routes: &[(Kind, &Object<Route>)],
        settings: &Settings,
        usual: MemberRules,
    ) {
        let cluster = usual.cluster;
        let annotations = annotations_of(gateway, cluster);
        let mut pools = Pools::new(match &annotations {
            Ok(it) => {
                MemberRules { source: it.members.unwrap_or(usual.source), skips_checks: it.skips_checks, ..usual }
            }
            Err(_) => usual,
        });
        let mut listeners = listeners::check_all(gateway, cluster);
        let mut policies = Policies::default();
        for &(kind, route) in routes {
            let parents = attach(gateway, &mut listeners, (kind, route), &mut pools, &mut policies, cluster);
            if !parents.is_empty() {
                self.parents.entry(Reference::new(kind, &route.metadata)).or_default().extend(parents);
            }
        }
        self.backends.append(&mut pools.services);

        let request = annotations.and_then(|annotations| {
            let mut wanted =
                load_balancer_of(&settings.cluster, &Reference::new(Kind::Gateway, &gateway.metadata), &annotations);
            let addresses = address_request(gateway, annotations)?;
            wanted.listeners = policies.into_listeners(&listeners);
            let used = BTreeSet::from_iter(
                wanted.listeners.iter().flat_map(|it| &it.policies).flat_map(|it| it.action.pools()),
            );
            wanted.pools = pools.by_name.into_values().filter(|pool| used.contains(&pool.name)).collect();
            // lbaasd refuses such a member, and anybody who has a route could write an EndpointSlice with one.
            wanted
                .pools
                .iter_mut()
                .for_each(|pool| pool.members.retain(|it| !addresses.published.contains(&it.address)));
            let has_routes = listeners.iter().any(|it| it.attached_routes > 0);
            let idle = (!has_routes).then(|| Problem::new("NoRoutes", "No route is attached to the Gateway."));
            Ok(Request { wanted, addresses, idle, awaits_endpoints: false })
        });
        let accepted = accepted(request.as_ref().err(), &listeners);
        let listeners = listeners.iter().map(|it| (it.status(), it.why_not_served().cloned())).collect();
        self.gateways.insert(gateway.metadata.key(), PlannedGateway { request, accepted, listeners });
    }

    pub fn patch_of_class_or_route(&self, cluster: &Cluster, object: &Reference, now: Timestamp) -> Option<Patch> {
        match object.kind {
            Kind::GatewayClass => status::class_patch(
                cluster.classes.get(&object.key).filter(|it| it.spec.controller_name == CONTROLLER)?,
                now,
            ),
            kind if Kind::ROUTES.contains(&kind) => status::route_patch(
                kind,
                cluster.routes(kind).get(&object.key)?,
                self.parents.get(object).map_or(&[], Vec::as_slice),
                now,
            ),
            _ => None,
        }
    }
}

/// Gives a route to the listeners that take it. Returns its status for each of its references to this Gateway.
fn attach<'a>(
    gateway: &Object<Gateway>,
    listeners: &mut [CheckedListener<'a>],
    (kind, route): (Kind, &'a Object<Route>),
    pools: &mut Pools,
    policies: &mut Policies,
    cluster: &Cluster,
) -> Vec<ParentStatus> {
    let is_to_gateway = |it: &&ObjectRef| {
        it.is_to(GROUP, Kind::Gateway.as_str()) && it.key(&route.metadata.namespace) == gateway.metadata.key()
    };
    let references = Vec::from_iter(route.spec.parent_refs.iter().filter(is_to_gateway));
    if references.is_empty() {
        return Vec::new();
    }
    let outcomes = Vec::from_iter(references.iter().map(|parent| places(listeners, parent, (kind, route), cluster)));
    let places = BTreeMap::from_iter(outcomes.iter().flatten().flatten().cloned());
    let mut checked = CheckedRoute::new(kind, route, pools);
    let no_room = policies.add(&route.metadata.key().to_string(), &mut checked, &places, listeners).err();
    if no_room.is_none() && checked.why_not_accepted().is_none() {
        places.keys().for_each(|index| listeners[*index].attached_routes += 1);
    }
    let status = |(parent, outcome): (&ObjectRef, Result<_, Problem>)| ParentStatus {
        parent_ref: parent.clone(),
        controller_name: CONTROLLER.into(),
        conditions: checked.conditions(outcome.err().or(no_room.clone())),
    };
    references.into_iter().zip(outcomes).map(status).collect()
}

/// The listeners that take a route by one of its references, each with the hostnames that the route has there.
fn places<'a>(
    listeners: &[CheckedListener<'a>],
    parent: &ObjectRef,
    (kind, route): (Kind, &'a Object<Route>),
    cluster: &Cluster,
) -> Result<Vec<(usize, Vec<Hostname<'a>>)>, Problem> {
    let namespace = &route.metadata.namespace;
    let mut left = Vec::from_iter(listeners.iter().enumerate());
    left.retain(|(_, it)| {
        parent.section_name.as_ref().is_none_or(|name| *name == it.spec.name)
            && parent.port.is_none_or(|port| port == it.spec.port)
    });
    if left.is_empty() {
        return Err(Problem::new(
            "NoMatchingParent",
            "The Gateway has no listener with that 'sectionName' and 'port'.",
        ));
    }
    left.retain(|(_, it)| it.allows(kind, namespace, cluster));
    if left.is_empty() {
        let message = format!(
            "No listener takes a {kind} from the namespace {namespace}: see their 'protocol' and 'allowedRoutes'."
        );
        return Err(Problem::new("NotAllowedByListeners", message));
    }
    let places = left.into_iter().map(|(index, it)| (index, intersection(it.hostname(), &route.spec.hostnames)));
    let places = Vec::from_iter(places.filter(|(_, hosts)| !hosts.is_empty()));
    if places.is_empty() {
        return Err(Problem::new("NoMatchingListenerHostname", "No listener has any of the route's hostnames."));
    }
    Ok(places)
}

fn annotations_of(gateway: &Object<Gateway>, cluster: &Cluster) -> Result<Annotations, Problem> {
    let invalid = |message: &str| Problem::new(INVALID_PARAMETERS, message);
    if let Some(problem) = class_of(gateway, cluster).and_then(|class| why_class_is_invalid(class)) {
        return Err(problem);
    }
    if gateway.spec.infrastructure.parameters_ref.is_some() {
        return Err(invalid("The Gateway has a 'parametersRef', but lbaasd takes its settings from annotations."));
    }
    let mut all = gateway.metadata.annotations.clone();
    all.extend(gateway.spec.infrastructure.annotations.clone());
    let annotations = Annotations::read(&all).map_err(|problem| invalid(&problem.message))?;
    if annotations.forwarding.is_some() || annotations.proxy_protocol.is_some() {
        return Err(invalid(
            "The annotations lbaasd.io/forwarding and lbaasd.io/proxy-protocol are only for Services.",
        ));
    }
    Ok(annotations)
}

fn address_request(
    gateway: &Gateway,
    Annotations { subnet, mut addresses, .. }: Annotations,
) -> Result<AddressRequest, Problem> {
    for given in &gateway.spec.addresses {
        let unsupported =
            || Problem::new("UnsupportedAddress", format!("The address '{:.80}' must be an IPAddress.", given.value));
        if given.kind.as_ref().is_some_and(|kind| kind != status::IP_ADDRESS) {
            return Err(unsupported());
        }
        // With no value it asks for any.
        if !given.value.is_empty() {
            let address: IpAddr = given.value.parse().map_err(|_| unsupported())?;
            addresses.extend(Some(address).filter(|it| !addresses.contains(it)));
        }
    }
    let families =
        IpFamily::ALL.into_iter().filter(|family| addresses.iter().any(|it| IpFamily::of(*it) == *family)).collect();
    Ok(AddressRequest { subnet, families, needs_all_families: true, addresses, published: status::published(gateway) })
}

fn accepted(problem: Option<&Problem>, listeners: &[CheckedListener]) -> Condition {
    let refused =
        Vec::from_iter(listeners.iter().filter(|it| it.why_not_accepted().is_some()).map(|it| it.spec.name.as_str()));
    if problem.is_some() || refused.is_empty() {
        return Condition::unless(ACCEPTED, problem);
    }
    let status = if refused.len() < listeners.len() { Status::True } else { Status::False };
    let message = format!("These listeners are not accepted, and their conditions say why: {}.", refused.join(", "));
    Condition::new(ACCEPTED, status, "ListenersNotValid", &message)
}
