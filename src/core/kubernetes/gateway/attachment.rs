//! Attaching routes to one Gateway's listeners.

use std::collections::{BTreeMap, BTreeSet};

use super::backends::Pools;
use super::hostnames::{Hostname, intersection};
use super::listeners::{CheckedListener, check_all};
use super::objects::{GROUP, ObjectRef, ParentStatus};
use super::policies::Policies;
use super::routes::CheckedRoute;
use super::{CONTROLLER, Gateway, Route};
use crate::kubernetes::cluster::{Cluster, Kind, Object};
use crate::kubernetes::conditions::Problem;
use crate::kubernetes::members::MemberRules;
use crate::kubernetes::wanted::{WantedListener, WantedPool};

/// A Gateway with the routes that it has taken so far.
pub struct Attachments<'a> {
    gateway: &'a Object<Gateway>,
    cluster: &'a Cluster,
    pub listeners: Vec<CheckedListener<'a>>,
    pub pools: Pools<'a>,
    policies: Policies,
}

impl<'a> Attachments<'a> {
    pub fn new(gateway: &'a Object<Gateway>, rules: MemberRules<'a>) -> Self {
        let cluster = rules.cluster;
        Self {
            gateway,
            cluster,
            listeners: check_all(gateway, cluster),
            pools: Pools::new(rules),
            policies: Policies::default(),
        }
    }

    /// Gives a route to the listeners that take it. Returns its status for each of its references to this Gateway.
    pub fn attach(&mut self, kind: Kind, route: &'a Object<Route>) -> Vec<ParentStatus> {
        let is_to_gateway = |it: &&ObjectRef| {
            it.is_to(GROUP, Kind::Gateway.as_str()) && it.key(&route.metadata.namespace) == self.gateway.metadata.key()
        };
        let references = Vec::from_iter(route.spec.parent_refs.iter().filter(is_to_gateway));
        if references.is_empty() {
            return Vec::new();
        }
        let outcomes = Vec::from_iter(
            references.iter().map(|parent| places(&self.listeners, parent, (kind, route), self.cluster)),
        );
        let places = BTreeMap::from_iter(outcomes.iter().flatten().flatten().cloned());
        let mut checked = CheckedRoute::new(kind, route, &mut self.pools);
        let name = route.metadata.key().to_string();
        let no_room = self.policies.add(&name, &mut checked, &places, &self.listeners, &self.pools).err();
        if no_room.is_none() && checked.why_not_accepted().is_none() {
            for index in places.keys() {
                self.listeners[*index].attached_routes += 1;
            }
        }
        let status = |(parent, outcome): (&ObjectRef, Result<_, Problem>)| ParentStatus {
            parent_ref: parent.clone(),
            controller_name: CONTROLLER.into(),
            conditions: checked.conditions(outcome.err().or(no_room.clone())),
        };
        references.into_iter().zip(outcomes).map(status).collect()
    }

    pub fn into_parts(self) -> (Vec<WantedListener>, Vec<WantedPool>) {
        let listeners = self.policies.into_listeners(&self.listeners);
        let used = BTreeSet::from_iter(listeners.iter().flat_map(|it| &it.policies).flat_map(|it| it.action.pools()));
        let pools = self.pools.by_name.into_values().filter(|pool| used.contains(&pool.name)).collect();
        (listeners, pools)
    }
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
