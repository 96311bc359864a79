//! The machine of one replica, for as long as it leads. It starts with nothing, and acts only on what it has listed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use super::addresses::{Subnet, find_subnet};
use super::annotations::INVALID;
use super::calls::{Answer, Call, Found, Listing};
use super::cluster::{Cluster, Kind, Reference, key_of};
use super::conditions::Problem;
use super::objects::{IpFamily, Key};
use super::owner::{Patch, Request, cluster_tag, has_finalizer, owner_in};
use super::progress::{Context, Goal, Progress, TOLERATED_OUTAGE, unreachable};
use super::queue::Queue;
use super::report::Report;
use super::{Settings, gateway, service};
use crate::machine::Machine;
use crate::time::{Backoff, Now, Uptime};

/// Finds changes of health, changes by hand, and load balancers whose owners have gone.
const LIST_EVERY: Duration = Duration::from_secs(5);

const FOR_SERVICES: [Kind; 3] = [Kind::Service, Kind::EndpointSlice, Kind::Node];
const TO_FIND_GATEWAYS: [Kind; 2] = [Kind::GatewayClass, Kind::Gateway];
/// These are watched only once a GatewayClass or a Gateway is lbaasd's, so that no Secret is read without need.
const FOR_GATEWAYS: [Kind; 6] =
    [Kind::Namespace, Kind::Secret, Kind::ReferenceGrant, Kind::HttpRoute, Kind::GrpcRoute, Kind::TlsRoute];
/// Older releases of the Gateway API lack these.
const OPTIONAL: [Kind; 2] = [Kind::GrpcRoute, Kind::TlsRoute];

#[derive(Debug)]
pub enum Input {
    /// All objects of a kind. It comes again whenever a watch has missed something.
    Listed(Kind, Vec<Value>),
    /// The API server has no such kind.
    NotInstalled(Kind),
    Changed(Kind, Value),
    Deleted(Kind, Value),
    Listing(Result<Listing, String>),
    Answered(Reference, Answer),
    Patched(Reference, Patched),
    /// Only this has effects, so that many changes which come together are worked on once.
    Tick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patched {
    Done,
    /// Somebody else changed the object first. As after a success, the watch will bring the newer version.
    Outdated,
    /// It has failed, or changed nothing.
    Unchanged,
}

#[derive(Debug)]
pub enum Effect {
    Watch(Kind),
    /// Lists lbaasd's subnets, and its load balancers with this tag.
    List(String),
    Call(Reference, Call),
    Patch(Patch),
    Warn(String),
}

/// The last patch of an object. None follows for that version, unless it has failed.
struct LastPatch {
    resource_version: String,
    backoff: Backoff,
    retry_at: Option<Uptime>,
}

/// The last listing of lbaasd, and the next.
#[derive(Default)]
struct Listings {
    /// `None` until the first.
    subnets: Option<Vec<Subnet>>,
    /// `None` while one is under way.
    next_at: Option<Uptime>,
    failing_since: Option<Uptime>,
    backoff: Backoff,
    outage: Option<Problem>,
}

pub struct Controller {
    settings: Settings,
    cluster: Cluster,
    watched: BTreeSet<Kind>,
    listed: BTreeSet<Kind>,
    listings: Listings,
    /// `None` while it is to be worked out again.
    gateways: Option<gateway::Plan>,
    /// The objects whose goal or status may have to change.
    changed: BTreeSet<Reference>,
    /// Why owners cannot be followed.
    invalid: BTreeMap<Reference, Problem>,
    progress: BTreeMap<Reference, Progress>,
    calls: Queue,
    patches: Queue,
    last_patches: BTreeMap<Reference, LastPatch>,
    warnings: Vec<String>,
    needs_tick: bool,
}

impl Machine for Controller {
    type Input = Input;
    type Effect = Effect;

    fn handle(&mut self, now: Now, input: Input) -> Vec<Effect> {
        self.needs_tick = !matches!(input, Input::Tick);
        match input {
            Input::Tick => return self.tick(now),
            Input::Listed(kind, objects) => self.take_list(kind, objects),
            Input::NotInstalled(kind) if OPTIONAL.contains(&kind) && !self.listed.contains(&kind) => {
                self.take_list(kind, Vec::new());
            }
            Input::NotInstalled(_) => {}
            Input::Changed(kind, json) => self.change(kind, &key_of(&json), Some(json)),
            Input::Deleted(kind, json) => self.change(kind, &key_of(&json), None),
            Input::Listing(Ok(listing)) => self.take_listing(listing, now.uptime),
            Input::Listing(Err(words)) => self.listing_failed(&words, now.uptime),
            Input::Answered(owner, answer) => {
                self.progress.entry(owner.clone()).or_default().answered(answer, now.uptime);
                self.calls.finish(owner, now.uptime);
            }
            Input::Patched(object, outcome) => {
                if let Some(last) = self.last_patches.get_mut(&object) {
                    last.retry_at = (outcome == Patched::Unchanged).then(|| now.uptime + last.backoff.next_pause());
                }
                self.patches.finish(object, now.uptime);
            }
        }
        Vec::new()
    }

    fn deadline(&self) -> Option<Uptime> {
        let now = self.needs_tick.then(Uptime::default);
        [now, self.listings.next_at, self.calls.deadline(), self.patches.deadline()].into_iter().flatten().min()
    }
}

impl Controller {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            cluster: Cluster::default(),
            watched: BTreeSet::new(),
            listed: BTreeSet::new(),
            listings: Listings { next_at: Some(Uptime::default()), ..Listings::default() },
            gateways: None,
            changed: BTreeSet::new(),
            invalid: BTreeMap::new(),
            progress: BTreeMap::new(),
            calls: Queue::default(),
            patches: Queue::default(),
            last_patches: BTreeMap::new(),
            warnings: Vec::new(),
            needs_tick: false,
        }
    }

    fn take_list(&mut self, kind: Kind, objects: Vec<Value>) {
        let keys = BTreeSet::from_iter(objects.iter().map(key_of));
        for gone in self.cluster.references(kind).into_iter().filter(|it| !keys.contains(&it.key)) {
            self.change(kind, &gone.key, None);
        }
        for json in objects {
            self.change(kind, &key_of(&json), Some(json));
        }
        if self.listed.insert(kind) {
            self.reconsider_all();
        }
    }

    /// With no `json`, the object has gone.
    fn change(&mut self, kind: Kind, key: &Key, json: Option<Value>) {
        let old = (self.cluster.reference(kind, key), self.cluster.service_of_slice(kind, key));
        let is_changed = match json.map(|json| self.cluster.put(kind, json)) {
            Some(Ok(is_changed)) => is_changed,
            Some(Err(error)) => return self.warnings.push(format!("the {kind} {key} cannot be read: {error}")),
            None => {
                self.cluster.delete(kind, key);
                true
            }
        };
        // A patch may be waiting for this version, even if nothing else is new.
        self.changed.extend([old.0, self.cluster.reference(kind, key)].into_iter().flatten());
        let services = match kind {
            _ if !is_changed => return,
            Kind::Node if self.listed.contains(&kind) => return self.reconsider_all(),
            Kind::Service => vec![key.clone()],
            Kind::EndpointSlice => old.1.into_iter().chain(self.cluster.service_of_slice(kind, key)).collect(),
            _ => return self.gateways = None,
        };
        self.changed.extend(services.iter().filter_map(|key| self.cluster.reference(Kind::Service, key)));
        self.gateways.take_if(|plan| services.iter().any(|key| plan.backends.contains(key)));
    }

    fn reconsider_all(&mut self) {
        self.changed.extend(self.cluster.references(Kind::Service).into_iter().chain(self.progress.keys().cloned()));
        self.gateways = None;
    }

    fn take_listing(&mut self, Listing { subnets, load_balancers }: Listing, now: Uptime) {
        let mut by_owner = BTreeMap::<Reference, Vec<Found>>::new();
        for found in load_balancers {
            if let Some(owner) = owner_in(&found.tags) {
                by_owner.entry(owner).or_default().push(found);
            }
        }
        for (owner, progress) in &mut self.progress {
            if progress.compare_with_listing(&by_owner.remove(owner).unwrap_or_default(), now) {
                self.calls.add(owner.clone(), now);
            }
        }
        for (owner, found) in by_owner {
            self.progress.extend(found.into_iter().next().map(|oldest| (owner.clone(), Progress::of(oldest, now))));
            self.changed.insert(owner);
        }
        if self.listings.subnets.as_ref() != Some(&subnets) || self.listings.outage.is_some() {
            self.reconsider_all();
        }
        self.listings = Listings { subnets: Some(subnets), next_at: Some(now + LIST_EVERY), ..Listings::default() };
    }

    fn listing_failed(&mut self, words: &str, now: Uptime) {
        let listings = &mut self.listings;
        listings.next_at = Some(now + listings.backoff.next_pause());
        let lasted = now.since(*listings.failing_since.get_or_insert(now));
        if lasted >= TOLERATED_OUTAGE && listings.outage.is_none() {
            listings.outage = Some(unreachable(words));
            self.warnings.push(format!("waiting for lbaasd: {words}"));
            self.reconsider_all();
        }
    }

    fn tick(&mut self, now: Now) -> Vec<Effect> {
        let mut effects = Vec::from_iter(self.warnings.drain(..).map(Effect::Warn));
        let has_gateways = gateway::any_is_ours(&self.cluster);
        let kinds =
            FOR_SERVICES.into_iter().chain(TO_FIND_GATEWAYS).chain(FOR_GATEWAYS.into_iter().filter(|_| has_gateways));
        effects.extend(kinds.filter(|kind| self.watched.insert(*kind)).map(Effect::Watch));
        if self.listings.next_at.take_if(|at| *at <= now.uptime).is_some() {
            effects.push(Effect::List(cluster_tag(&self.settings.cluster)));
        }
        self.set_goals(now.uptime);
        while let Some(owner) = self.calls.pop_due(now.uptime) {
            effects.extend(self.next_call(owner, now.uptime));
        }
        while let Some(object) = self.patches.pop_due(now.uptime) {
            effects.extend(self.next_patch(object, now).map(Effect::Patch));
        }
        effects
    }

    /// Whether all has been listed that an object of this kind depends on.
    fn knows_enough_for(&self, kind: Kind) -> bool {
        let has = |kinds: &[Kind]| kinds.iter().all(|kind| self.listed.contains(kind));
        match kind {
            Kind::Service => has(&FOR_SERVICES),
            // The last Gateway may have gone with its class, and have left its load balancer behind.
            _ => {
                has(&FOR_SERVICES)
                    && has(&TO_FIND_GATEWAYS)
                    && (has(&FOR_GATEWAYS) || !self.watched.contains(&Kind::Secret))
            }
        }
    }

    fn set_goals(&mut self, now: Uptime) {
        let member_subnets = self.member_subnets();
        if self.gateways.is_none() && self.knows_enough_for(Kind::Gateway) {
            self.gateways =
                Some(gateway::Plan::new(&self.cluster, &self.settings, member_subnets.as_deref().unwrap_or_default()));
            let kinds = TO_FIND_GATEWAYS.into_iter().chain(Kind::ROUTES);
            self.changed.extend(kinds.flat_map(|kind| self.cluster.references(kind)));
        }
        for object in std::mem::take(&mut self.changed) {
            if !self.knows_enough_for(object.kind) {
                continue;
            }
            if matches!(object.kind, Kind::Service | Kind::Gateway) {
                self.set_goal(&object, &member_subnets, now);
            }
            self.patches.add(object, now);
        }
    }

    fn set_goal(&mut self, owner: &Reference, member_subnets: &Result<Vec<Subnet>, Problem>, now: Uptime) {
        self.invalid.remove(owner);
        let goal = match self.cluster.metadata(owner) {
            None => Goal::RemoveIfOwnerIsGone,
            Some(_) if !self.wants_a_load_balancer(owner) => Goal::Remove,
            Some(metadata) if !has_finalizer(metadata) => Goal::Leave,
            Some(_) => match member_subnets.as_ref().map_err(Clone::clone).and_then(|it| self.request(owner, it)) {
                Ok(request) => Goal::Serve(request),
                Err(problem) => {
                    self.invalid.insert(owner.clone(), problem);
                    Goal::Leave
                }
            },
        };
        // Until the first listing, it is not known which owners have a load balancer.
        if self.listings.subnets.is_some() && (matches!(goal, Goal::Serve(_)) || self.progress.contains_key(owner)) {
            self.progress.entry(owner.clone()).or_default().goal = goal;
            self.calls.add(owner.clone(), now);
        }
    }

    fn wants_a_load_balancer(&self, owner: &Reference) -> bool {
        match owner.kind {
            Kind::Service => self
                .cluster
                .services
                .get(&owner.key)
                .is_some_and(|it| service::wants_a_load_balancer(it, &self.settings)),
            _ => self.gateways.as_ref().is_some_and(|plan| plan.gateways.contains_key(&owner.key)),
        }
    }

    fn request(&self, owner: &Reference, member_subnets: &[Subnet]) -> Result<Request, Problem> {
        let request = match owner.kind {
            Kind::Service => self
                .cluster
                .services
                .get(&owner.key)
                .map(|it| service::request(it, &self.cluster, &self.settings, member_subnets)),
            _ => self.gateways.as_ref().and_then(|plan| Some(plan.gateways.get(&owner.key)?.request.clone())),
        };
        request.unwrap_or_else(|| Err(Problem::new(INVALID, "")))
    }

    /// `--member-subnet`, and one of the other family on its network.
    fn member_subnets(&self) -> Result<Vec<Subnet>, Problem> {
        let Some((name, all)) = self.settings.member_subnet.as_ref().zip(self.listings.subnets.as_ref()) else {
            return Ok(Vec::new());
        };
        let named =
            find_subnet(all, name).map_err(|words| Problem::new(INVALID, format!("--member-subnet: {words}")))?;
        Ok(IpFamily::ALL.into_iter().filter_map(|family| named.siblings(all, family).next().cloned()).collect())
    }

    fn next_call(&mut self, owner: Reference, now: Uptime) -> Option<Effect> {
        let context = Context { settings: &self.settings, subnets: self.listings.subnets.as_deref()?, now };
        let progress = self.progress.get_mut(&owner)?;
        self.patches.add(owner.clone(), now);
        match progress.next_call(&owner, context) {
            Ok(call) => {
                self.calls.start(owner.clone());
                return Some(Effect::Call(owner, call));
            }
            Err(Some(at)) => self.calls.add(owner, at),
            Err(None) if progress.is_absent() && !matches!(progress.goal, Goal::Serve(_)) => {
                _ = self.progress.remove(&owner)
            }
            Err(None) => {}
        }
        None
    }

    fn next_patch(&mut self, object: Reference, now: Now) -> Option<Patch> {
        let version = self.cluster.metadata(&object).map(|metadata| &metadata.resource_version);
        let last = self.last_patches.remove(&object).filter(|last| Some(&last.resource_version) == version);
        if last.as_ref().is_some_and(|last| last.retry_at.is_none_or(|at| now.uptime < at)) {
            last.iter().flat_map(|last| last.retry_at).for_each(|at| self.patches.add(object.clone(), at));
            self.last_patches.extend(last.map(|last| (object, last)));
            return None;
        }
        let patch = self.needed_patch(&object, now)?;
        let backoff = last.map(|last| last.backoff).unwrap_or_default();
        self.last_patches.insert(
            object.clone(),
            LastPatch { resource_version: patch.resource_version.clone(), backoff, retry_at: None },
        );
        self.patches.start(object);
        Some(patch)
    }

    fn needed_patch(&self, object: &Reference, now: Now) -> Option<Patch> {
        let metadata = self.cluster.metadata(object).filter(|_| self.knows_enough_for(object.kind))?;
        if !matches!(object.kind, Kind::Service | Kind::Gateway) {
            return self.gateways.as_ref()?.patch_of_class_or_route(&self.cluster, object, now.wall);
        }
        let progress = self.progress.get(object);
        let is_wanted = self.wants_a_load_balancer(object);
        if !has_finalizer(metadata) {
            return is_wanted.then(|| Patch::finalizer(object.kind, metadata, true));
        }
        if !is_wanted && self.listings.subnets.is_some() && progress.is_none_or(Progress::is_absent) {
            let clearing = || match object.kind {
                Kind::Service => service::clearing_patch(self.cluster.services.get(&object.key)?),
                _ => gateway::clearing_patch(self.cluster.gateways.get(&object.key)?),
            };
            let clearing = (!metadata.is_deleted()).then(clearing).flatten();
            return clearing.or_else(|| Some(Patch::finalizer(object.kind, metadata, false)));
        }
        let report = self.report(object, now.uptime)?;
        let request = progress.and_then(|it| if let Goal::Serve(request) = &it.goal { Some(request) } else { None });
        match object.kind {
            Kind::Service => service::status_patch(self.cluster.services.get(&object.key)?, request, &report, now.wall),
            _ => {
                let planned = self.gateways.as_ref()?.gateways.get(&object.key);
                gateway::status_patch(self.cluster.gateways.get(&object.key)?, planned, &report, now.wall)
            }
        }
    }

    fn report(&self, owner: &Reference, now: Uptime) -> Option<Report<'_>> {
        if let Some(problem) = self.invalid.get(owner).or(self.listings.outage.as_ref()) {
            return Some(Report { applied: Err(problem.clone()), lost: Vec::new() });
        }
        let subnets = self.listings.subnets.as_deref()?;
        self.progress.get(owner)?.report(Context { settings: &self.settings, subnets, now })
    }
}
