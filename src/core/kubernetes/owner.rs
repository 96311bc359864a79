//! What Services and Gateways have in common as the owners of load balancers: tags, the finalizer and `lbaasd.io/Ready`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::addresses::AddressRequest;
use super::annotations::Annotations;
use super::cluster::{Kind, Reference};
use super::conditions::{Condition, Problem, Status, time_text};
use super::objects::{Key, Metadata, Uid};
use super::wanted::Wanted;
use crate::model::FromField;
use crate::time::Timestamp;

/// It is on an object before its load balancer is made, and until that has gone.
pub const FINALIZER: &str = "lbaasd.io/load-balancer";
/// The condition that is true while the load balancer is as its owner asks, and serves.
pub const READY: &str = "lbaasd.io/Ready";

const OBJECT_TAG: &str = "kubernetes-object=";
const UID_TAG: &str = "kubernetes-uid=";

/// What an object asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub wanted: Arc<Wanted>,
    pub addresses: AddressRequest,
    /// Why it could serve nobody even if it were well.
    pub idle: Option<Problem>,
    /// Kubernetes has yet to write its first EndpointSlice, so it may only seem idle.
    pub awaits_endpoints: bool,
}

pub fn cluster_tag(cluster: &Uid) -> String {
    format!("kubernetes-cluster={}", cluster.0)
}

pub fn tags(cluster: &Uid, owner: &Reference) -> Vec<String> {
    vec![cluster_tag(cluster), format!("{OBJECT_TAG}{}/{}", owner.kind, owner.key), format!("{UID_TAG}{}", owner.uid.0)]
}

pub fn owner_in(tags: &[String]) -> Option<Reference> {
    let tag = |prefix| tags.iter().find_map(|tag| tag.strip_prefix(prefix));
    let [kind, namespace, name] = Vec::from_iter(tag(OBJECT_TAG)?.split('/'))[..] else { return None };
    let kind = Kind::from_field(kind.into()).ok().filter(|kind| matches!(kind, Kind::Service | Kind::Gateway))?;
    Some(Reference { kind, key: Key::new(namespace, name), uid: Uid(tag(UID_TAG)?.into()) })
}

/// With no listener or pool yet.
pub fn load_balancer_of(cluster: &Uid, owner: &Reference, annotations: &Annotations) -> Wanted {
    let Reference { kind, key, .. } = owner;
    Wanted {
        // Its end tells two clusters of one project apart.
        name: format!("{}.{}.{}.{:.6}", kind.as_str().to_lowercase(), key.namespace, key.name, cluster.0),
        description: format!("Made for a {kind} by `lbaasd kubernetes`, which undoes other changes."),
        tags: tags(cluster, owner),
        topology: annotations.topology,
        copies: annotations.copies,
        listeners: Vec::new(),
        pools: Vec::new(),
    }
}

pub fn has_finalizer(metadata: &Metadata) -> bool {
    metadata.finalizers.iter().any(|it| it == FINALIZER)
}

#[derive(Clone, Debug)]
pub struct Event {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    time: Timestamp,
}

impl Event {
    /// Each change of `lbaasd.io/Ready` is an Event, and so is its first value if that is a fault. To be idle is none.
    pub(super) fn for_change(
        old: &[Condition],
        ready: &Condition,
        idle: Option<&Problem>,
        now: Timestamp,
    ) -> Option<Self> {
        let is_warning = ready.status != Status::True && idle.is_none_or(|idle| idle.reason != ready.reason);
        let old = old.iter().find(|it| it.kind == READY);
        let is_news = old.map_or(is_warning, |old| old.reason != ready.reason || old.message != ready.message);
        is_news.then(|| Self { is_warning, reason: ready.reason.clone(), message: ready.message.clone(), time: now })
    }

    /// As the API server takes it.
    pub fn to_object(&self, about: &Reference) -> Value {
        let Reference { kind, key: Key { namespace, name }, uid } = about;
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "namespace": namespace, "generateName": format!("{name}.") },
            "involvedObject": {
                "apiVersion": kind.api_version(), "kind": kind, "namespace": namespace, "name": name, "uid": uid,
            },
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message,
            "source": { "component": "lbaasd" },
            "count": 1,
            "firstTimestamp": time_text(self.time),
            "lastTimestamp": time_text(self.time),
        })
    }
}
