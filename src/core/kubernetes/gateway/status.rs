//! The statuses of GatewayClasses, Gateways and routes.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::objects::{Address, Gateway, GatewayClass, GatewayStatus, ListenerStatus, ParentStatus, Route};
use super::{ACCEPTED, CONTROLLER, EvaluatedGateway, why_class_is_invalid};
use crate::kubernetes::cluster::{Kind, Object};
use crate::kubernetes::conditions::{Condition, Problem, Stamp, Status, merged, stamped};
use crate::kubernetes::owner::{Event, READY};
use crate::kubernetes::patches::Patch;
use crate::kubernetes::readiness::{ADDRESS_NOT_USABLE, PENDING, REFUSED, Readiness, UNREACHABLE, status_for};
use crate::time::Timestamp;

const PROGRAMMED: &str = "Programmed";
pub const IP_ADDRESS: &str = "IPAddress";

/// The Gateway API's suite runs the tests of these, and `scripts/gateway-conformance` fails unless all pass.
const FEATURES: [&str; 26] = [
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayHTTPListenerIsolation",
    "GatewayPort8080",
    "GatewayStaticAddresses",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteDestinationPortMatching",
    "HTTPRouteHostRewrite",
    "HTTPRouteMethodMatching",
    "HTTPRouteNamedRouteRule",
    "HTTPRouteParentRefPort",
    "HTTPRoutePathRedirect",
    "HTTPRoutePathRewrite",
    "HTTPRoutePortRedirect",
    "HTTPRouteQueryParamMatching",
    "HTTPRouteResponseHeaderModification",
    "HTTPRouteSchemeRedirect",
    "ReferenceGrant",
    "TLSRoute",
];

/// Like the others here, `None` if the status says so already.
pub fn class_patch(class: &Object<GatewayClass>, now: Timestamp) -> Option<Patch> {
    let accepted = Condition::unless(ACCEPTED, why_class_is_invalid(class).as_ref());
    let conditions =
        merged(vec![accepted], &class.status.conditions, Stamp { generation: class.metadata.generation, now });
    let features = Value::from_iter(FEATURES.map(|name| json!({ "name": name })));
    // An older Gateway API drops the features.
    let is_current =
        conditions == class.status.conditions && [&features, &Value::Null].contains(&&class.status.supported_features);
    let status = json!({ "conditions": conditions, "supportedFeatures": features });
    (!is_current).then(|| Patch::status(Kind::GatewayClass, &class.metadata, status))
}

/// Other controllers' entries stay.
pub fn route_patch(kind: Kind, route: &Object<Route>, evaluated: &[ParentStatus], now: Timestamp) -> Option<Patch> {
    let (old, others): (Vec<_>, Vec<_>) =
        route.status.parents.iter().cloned().partition(|it| it.controller_name == CONTROLLER);
    let mut new = evaluated.to_vec();
    for parent in &mut new {
        let before = old.iter().find(|it| it.parent_ref == parent.parent_ref).map_or(&[][..], |it| &it.conditions);
        parent.conditions = stamped(
            std::mem::take(&mut parent.conditions),
            before,
            Stamp { generation: route.metadata.generation, now },
        );
    }
    (new != old).then(|| Patch::status(kind, &route.metadata, json!({ "parents": ([others, new].concat()) })))
}

/// It is no longer `evaluated` while its load balancer is being deleted.
pub fn status_patch(
    gateway: &Object<Gateway>,
    evaluated: Option<&EvaluatedGateway>,
    readiness: &Readiness,
    now: Timestamp,
) -> Option<Patch> {
    let old = &gateway.status;
    let stamp = Stamp { generation: gateway.metadata.generation, now };
    let idle = evaluated.and_then(|it| it.request.as_ref().ok()?.idle.as_ref());
    let unserved = evaluated.filter(|_| readiness.applied.is_ok()).and_then(first_unserved_listener);
    let ready = unserved.map_or_else(|| readiness.ready(idle), |problem| Condition::unless(READY, Some(&problem)));
    let event = Event::for_change(&old.conditions, &ready, idle, now);
    let mut conditions = vec![ready];
    let mut listeners = old.listeners.clone();
    if let Some(evaluated) = evaluated {
        let programmed = programmed(evaluated, readiness);
        listeners =
            evaluated.listeners.iter().map(|it| listener_status(it, &programmed, &old.listeners, stamp)).collect();
        conditions.splice(0..0, [evaluated.accepted.clone(), programmed]);
    }
    let addresses = match &readiness.applied {
        Ok(view) => view.addresses(),
        Err(_) => published(gateway).into_iter().filter(|address| !readiness.lost.contains(address)).collect(),
    };
    let new = GatewayStatus {
        addresses: addresses
            .iter()
            .map(|it| Address { kind: Some(IP_ADDRESS.into()), value: it.to_string() })
            .collect(),
        conditions: merged(conditions, &old.conditions, stamp),
        listeners,
    };
    (new != *old).then(|| Patch { event, ..Patch::status(Kind::Gateway, &gateway.metadata, json!(new)) })
}

fn first_unserved_listener(gateway: &EvaluatedGateway) -> Option<Problem> {
    gateway.listeners.iter().find_map(|(listener, why_not_served)| {
        let message = format!("The listener {} is not served. {}", listener.name, why_not_served.as_ref()?.message);
        Some(Problem::new("ListenersNotValid", message))
    })
}

pub fn published(gateway: &Gateway) -> Vec<IpAddr> {
    gateway.status.addresses.iter().filter_map(|it| it.value.parse().ok()).collect()
}

fn programmed(evaluated: &EvaluatedGateway, readiness: &Readiness) -> Condition {
    let problem = match &readiness.applied {
        Ok(_) if evaluated.listeners.iter().any(|(_, why_not_served)| why_not_served.is_none()) => {
            return Condition::unless(PROGRAMMED, None);
        }
        Ok(_) => return Condition::new(PROGRAMMED, Status::False, "Invalid", "None of its listeners can be served."),
        Err(problem) => problem,
    };
    let reason = match problem.reason {
        ADDRESS_NOT_USABLE => ADDRESS_NOT_USABLE,
        REFUSED => "NoResources",
        PENDING | UNREACHABLE => PENDING,
        _ => "Invalid",
    };
    Condition::new(PROGRAMMED, status_for(problem), reason, &problem.message)
}

fn listener_status(
    (evaluated, why_not_served): &(ListenerStatus, Option<Problem>),
    of_gateway: &Condition,
    old: &[ListenerStatus],
    stamp: Stamp,
) -> ListenerStatus {
    let programmed = match why_not_served {
        Some(problem) => Condition::new(PROGRAMMED, Status::False, "Invalid", &problem.message),
        None if of_gateway.status == Status::True => of_gateway.clone(),
        None => Condition { reason: PENDING.into(), ..of_gateway.clone() },
    };
    let before = old.iter().find(|it| it.name == evaluated.name).map_or(&[][..], |it| &it.conditions);
    let conditions = evaluated.conditions.iter().cloned().chain([programmed]).collect();
    ListenerStatus { conditions: stamped(conditions, before, stamp), ..evaluated.clone() }
}

/// For a Gateway that has gone to another controller. If that has written the status already, its part stays.
pub fn clearing_patch(gateway: &Object<Gateway>) -> Option<Patch> {
    let old = &gateway.status.conditions;
    let ours = old.iter().find(|it| it.kind == READY)?;
    let is_taken_over = old.iter().any(|it| it.observed_generation > ours.observed_generation);
    let status = match is_taken_over {
        true => json!({ "conditions": Vec::from_iter(old.iter().filter(|it| it.kind != READY)) }),
        false => json!({ "conditions": null, "addresses": null, "listeners": null }),
    };
    Some(Patch::status(Kind::Gateway, &gateway.metadata, status))
}
