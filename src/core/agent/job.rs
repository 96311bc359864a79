//! One job of a load balancer on this host, and what it does about parts that haproxy refuses.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::{HaproxyState, Work};
use crate::model::Part;
use crate::protocol::{Grown, Order, Secrets, Spec};

/// What a load balancer is due for. Each job is a series of [`Work`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Converge,
    Measure,
    /// Tells the network where its ports are.
    Announce,
}

/// One job from start to end. An order that arrives meanwhile waits for the next.
#[derive(Debug)]
pub struct RunningJob {
    pub job: Job,
    pub order: Arc<Order>,
    /// The front is under way.
    pub work: VecDeque<Work>,
    /// The order's spec, with each part that haproxy refused put back to its last good version.
    pub spec: Option<Spec>,
    pub secrets: Secrets,
    /// Why the order could not be saved. The spec is then that of the last one that was.
    pub unsaved: Option<String>,
    pub rejected: BTreeMap<Part, String>,
    pub proxy: HaproxyState,
    pub changed_host: bool,
}

impl RunningJob {
    pub fn new(job: Job, order: Arc<Order>, work: VecDeque<Work>) -> Self {
        Self {
            job,
            spec: order.spec.as_ref().filter(|_| job == Job::Converge).cloned(),
            secrets: order.secrets.clone(),
            order,
            work,
            unsaved: None,
            rejected: BTreeMap::new(),
            proxy: HaproxyState::default(),
            changed_host: false,
        }
    }

    pub fn grown(&self) -> Grown {
        self.spec.as_ref().map(|spec| spec.proxy.grown).unwrap_or_default()
    }

    pub fn left_out(&self) -> BTreeSet<Part> {
        let is_loaded = |part: &Part| self.spec.iter().flat_map(|spec| spec.proxy.parts()).any(|it| it == *part);
        self.rejected.keys().copied().filter(|part| !is_loaded(part)).collect()
    }

    /// Puts a part back to its last good version, and plans again. If haproxy refuses that too, a
    /// running proxy is left as it is, and a new one starts without the part. So this ends.
    pub fn set_aside(&mut self, part: Part, reason: String) -> Result<(), String> {
        let Some(Spec { proxy, bgp_routes, .. }) = &mut self.spec else { return Err(reason) };
        let refused_before = self.rejected.contains_key(&part);
        if refused_before && self.proxy.running {
            return Err(reason);
        }
        let good = self.proxy.last_good.as_ref().map(|loaded| &loaded.spec).filter(|_| !refused_before);
        match part {
            Part::Listener(id) => restore(&mut proxy.listeners, id, good.map(|good| &good.listeners)),
            Part::Pool(id) => restore(&mut proxy.pools, id, good.map(|good| &good.pools)),
        }
        // A copy with no listener must not draw clients away from the others.
        if proxy.listeners.is_empty() && !planted!(RefusedCopyIsAnnounced) {
            *bgp_routes = None;
        }
        self.rejected.entry(part).or_insert(reason);
        self.work = [Work::Inspect].into();
        Ok(())
    }
}

fn restore<K: Ord, V: Clone>(parts: &mut BTreeMap<K, V>, id: K, good: Option<&BTreeMap<K, V>>) {
    match good.and_then(|good| good.get(&id)) {
        Some(part) => parts.insert(id, part.clone()),
        None => parts.remove(&id),
    };
}
