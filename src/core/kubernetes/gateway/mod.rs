//! The Gateway API: the load balancer that each Gateway and its routes ask for, and what their statuses should say.

mod attachment;
mod backends;
mod filters;
mod grants;
mod hostnames;
mod infrastructure;
mod listeners;
mod matches;
mod objects;
mod policies;
mod routes;
mod status;
mod usage;

use std::collections::{BTreeMap, BTreeSet};

use self::attachment::Attachments;
use self::infrastructure::{address_request, annotations_of};
use self::listeners::CheckedListener;
pub use self::objects::{Gateway, GatewayClass, ReferenceGrant, Route};
use self::objects::{ListenerStatus, ParentStatus};
pub use self::status::{clearing_patch, status_patch};
use super::Settings;
use super::addresses::Subnet;
use super::annotations::Annotations;
use super::cluster::{Cluster, Kind, Object, Reference};
use super::conditions::{Condition, Problem, Status};
use super::members::MemberRules;
use super::objects::Key;
use super::owner::{Request, has_finalizer, load_balancer_of};
use super::patches::Patch;
use crate::time::Timestamp;

const CONTROLLER: &str = "lbaasd.io/gateway";

// Two types of condition, and two reasons, that the API has for several kinds.
const ACCEPTED: &str = "Accepted";
const RESOLVED_REFS: &str = "ResolvedRefs";
const UNSUPPORTED_VALUE: &str = "UnsupportedValue";
const INVALID_PARAMETERS: &str = "InvalidParameters";

/// Of all Gateways at once, since one route may have several.
#[derive(Default)]
pub struct Evaluation {
    /// Those that are to have a load balancer of lbaasd's.
    pub gateways: BTreeMap<Key, EvaluatedGateway>,
    /// What each route's status says of those Gateways.
    parents: BTreeMap<Reference, Vec<ParentStatus>>,
    /// The evaluation changes with these Services and their endpoints, and with no others.
    pub backends: BTreeSet<Key>,
}

pub struct EvaluatedGateway {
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

impl Evaluation {
    pub fn new(cluster: &Cluster, settings: &Settings, member_subnets: &[Subnet]) -> Self {
        let mut routes = Vec::from_iter(
            Kind::ROUTES.into_iter().flat_map(|kind| cluster.routes(kind).values().map(move |it| (kind, it))),
        );
        routes.retain(|(_, route)| !route.metadata.is_deleted());
        routes.sort_by_cached_key(|(_, route)| (&route.metadata.creation_timestamp, route.metadata.key().to_string()));
        let mut evaluation = Self::default();
        for gateway in cluster.gateways.values().filter(|it| is_ours(it, cluster) && !it.metadata.is_deleted()) {
            let rules = MemberRules {
                cluster,
                source: settings.members,
                skips_checks: false,
                is_direct: false,
                subnets: member_subnets,
            };
            evaluation.add(gateway, &routes, settings, rules);
        }
        evaluation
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
        let rules = match &annotations {
            Ok(it) => {
                MemberRules { source: it.members.unwrap_or(usual.source), skips_checks: it.skips_checks, ..usual }
            }
            Err(_) => usual,
        };
        let mut attachments = Attachments::new(gateway, rules);
        for &(kind, route) in routes {
            for parent in attachments.attach(kind, route) {
                self.parents.entry(Reference::new(kind, &route.metadata)).or_default().push(parent);
            }
        }
        self.backends.append(&mut attachments.pools.services);

        let listeners =
            Vec::from_iter(attachments.listeners.iter().map(|it| (it.status(), it.why_not_served().cloned())));
        let by_listeners = accepted_by_listeners(&attachments.listeners);
        let request = annotations.and_then(|annotations| request(gateway, annotations, attachments, settings));
        let accepted =
            request.as_ref().map_or_else(|problem| Condition::unless(ACCEPTED, Some(problem)), |_| by_listeners);
        self.gateways.insert(gateway.metadata.key(), EvaluatedGateway { request, accepted, listeners });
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

fn request(
    gateway: &Object<Gateway>,
    annotations: Annotations,
    attachments: Attachments,
    settings: &Settings,
) -> Result<Request, Problem> {
    let mut wanted =
        load_balancer_of(&settings.cluster, &Reference::new(Kind::Gateway, &gateway.metadata), &annotations);
    let addresses = address_request(gateway, annotations)?;
    let has_routes = attachments.listeners.iter().any(|it| it.attached_routes > 0);
    let idle = (!has_routes).then(|| Problem::new("NoRoutes", "No route is attached to the Gateway."));
    (wanted.listeners, wanted.pools) = attachments.into_parts();
    for pool in &mut wanted.pools {
        // lbaasd refuses a VIP as a member, and anybody who has a route could write an EndpointSlice with one.
        pool.members
            .retain(|it| !addresses.published.contains(&it.address) && !addresses.addresses.contains(&it.address));
    }
    Ok(Request { wanted: wanted.into(), addresses, idle, awaits_endpoints: false })
}

fn accepted_by_listeners(listeners: &[CheckedListener]) -> Condition {
    let refused =
        Vec::from_iter(listeners.iter().filter(|it| it.why_not_accepted().is_some()).map(|it| it.spec.name.as_str()));
    if refused.is_empty() {
        return Condition::unless(ACCEPTED, None);
    }
    let status = if refused.len() < listeners.len() { Status::True } else { Status::False };
    let message = format!("These listeners are not accepted, and their conditions say why: {}.", refused.join(", "));
    Condition::new(ACCEPTED, status, "ListenersNotValid", &message)
}
