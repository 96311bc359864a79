//! Changes to the cluster's objects, and when each may be sent.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::cluster::{Kind, Reference};
use super::objects::Metadata;
use super::owner::{Event, FINALIZER};
use super::queue::Queue;
use crate::time::{Backoff, Uptime};

/// A JSON merge patch. It holds the version that it was made for, so it fails if the object has changed since.
#[derive(Clone, Debug)]
pub struct Patch {
    pub object: Reference,
    pub resource_version: String,
    pub is_of_status: bool,
    pub body: Value,
    /// To be recorded once the patch has succeeded.
    pub event: Option<Event>,
}

impl Patch {
    pub(super) fn status(kind: Kind, metadata: &Metadata, status: Value) -> Self {
        let resource_version = metadata.resource_version.clone();
        let body = json!({ "metadata": { "resourceVersion": resource_version }, "status": status });
        Self { object: Reference::new(kind, metadata), resource_version, is_of_status: true, body, event: None }
    }

    /// Adds the finalizer or removes it.
    pub(super) fn finalizer(kind: Kind, metadata: &Metadata, is_held: bool) -> Self {
        let others = metadata.finalizers.iter().map(String::as_str).filter(|it| *it != FINALIZER);
        let finalizers = Vec::from_iter(others.chain(is_held.then_some(FINALIZER)));
        let resource_version = metadata.resource_version.clone();
        let body = json!({ "metadata": { "resourceVersion": resource_version, "finalizers": finalizers } });
        Self { object: Reference::new(kind, metadata), resource_version, is_of_status: false, body, event: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patched {
    Done,
    /// Somebody else changed the object first. As after a success, the watch will bring the newer version.
    Outdated,
    /// Also if the API server has dropped all that it would change.
    Failed,
}

/// One version of an object gets one patch, unless that fails.
#[derive(Default)]
pub struct Patches {
    pub queue: Queue,
    last: BTreeMap<Reference, LastPatch>,
}

#[derive(Default)]
struct LastPatch {
    resource_version: String,
    backoff: Backoff,
    retry_at: Option<Uptime>,
}

impl Patches {
    /// `metadata` is that of the object as it is known now. If a retry has to wait, the object is queued for it.
    pub fn may_send(&mut self, object: &Reference, metadata: Option<&Metadata>, now: Uptime) -> bool {
        let Some(last) = self.last.get(object) else { return true };
        if metadata.is_none_or(|it| it.resource_version != last.resource_version) {
            self.last.remove(object);
            return true;
        }
        match last.retry_at {
            Some(at) if at <= now => return true,
            Some(at) => self.queue.add(object.clone(), at),
            None => {}
        }
        false
    }

    pub fn start(&mut self, patch: &Patch) {
        self.last.entry(patch.object.clone()).or_default().resource_version.clone_from(&patch.resource_version);
        self.queue.start(patch.object.clone());
    }

    pub fn finish(&mut self, object: Reference, outcome: Patched, now: Uptime) {
        if let Some(last) = self.last.get_mut(&object) {
            last.retry_at = (outcome == Patched::Failed).then(|| now + last.backoff.next_pause());
        }
        self.queue.finish(object, now);
    }
}
