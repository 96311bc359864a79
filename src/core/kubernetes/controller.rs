//! The machine of one replica, for as long as it leads. It starts with nothing, and acts only on what it has listed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use super::addresses::{Subnet, find_subnet};
use super::annotations::INVALID;
use super::calls::{Answer, Call, Listing, LoadBalancerView};
use super::cluster::{Cluster, Kind, Reference, key_of};
use super::conditions::Problem;
use super::listings::Listings;
use super::objects::{IpFamily, Key};
use super::owner::{Request, cluster_tag, has_finalizer, owner_in};
use super::patches::{Patch, Patched, Patches};
use super::progress::{Context, Goal, Progress, Step};
use super::queue::Queue;
use super::readiness::Readiness;
use super::{Settings, gateway, service};
use crate::machine::Machine;
use crate::model::LoadBalancerId;
use crate::time::{Now, Uptime};

/// Only an owner that cannot be given its finalizer takes this long to ask for its address.
const LONGEST_RESERVATION: Duration = Duration::from_secs(60);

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

#[derive(Debug)]
pub enum Effect {
    Watch(Kind),
    /// Lists lbaasd's subnets, and its load balancers with this tag.
    List(String),
    Call(Reference, Call),
    Patch(Patch),
    Warn(String),
    /// Ends the term. Another replica may have a better credential, or a way to lbaasd.
    GiveWay,
}

pub struct Controller {
    settings: Settings,
    cluster: Cluster,
    watched: BTreeSet<Kind>,
    listed: BTreeSet<Kind>,
    listings: Listings,
    /// `None` while it is to be worked out again.
    gateways: Option<gateway::Evaluation>,
    /// The objects whose goal or status may have to change.
    changed: BTreeSet<Reference>,
    /// Why owners cannot be followed. One that has no load balancer yet has no `progress` either.
    invalid: BTreeMap<Reference, Problem>,
    progress: BTreeMap<Reference, Progress>,
    /// The owners that are about to ask for particular addresses, each with the time until which the others wait.
    reservations: BTreeMap<Reference, Uptime>,
    calls: Queue,
    patches: Patches,
    /// Those that have been warned of. They are deleted only once their owner has gone.
    duplicates: BTreeSet<LoadBalancerId>,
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
            Input::Listing(Err(words)) => {
                if self.listings.failed(&words, now.uptime) {
                    self.warnings.push(format!("waiting for lbaasd: {words}"));
                    self.reconsider_all();
                }
            }
            Input::Answered(owner, answer) => {
                self.progress.entry(owner.clone()).or_default().answered(answer, now.uptime);
                self.calls.finish(owner, now.uptime);
            }
            Input::Patched(object, outcome) => self.patches.finish(object, outcome, now.uptime),
        }
        Vec::new()
    }

    fn deadline(&self) -> Option<Uptime> {
        let now = self.needs_tick.then(Uptime::default);
        [now, self.listings.next_at, self.calls.deadline(), self.patches.queue.deadline()].into_iter().flatten().min()
    }
}

impl Controller {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            cluster: Cluster::default(),
            watched: BTreeSet::new(),
            listed: BTreeSet::new(),
            listings: Listings::starting_at(Uptime::default()),
            gateways: None,
            changed: BTreeSet::new(),
            invalid: BTreeMap::new(),
            progress: BTreeMap::new(),
            reservations: BTreeMap::new(),
            calls: Queue::default(),
            patches: Patches::default(),
            duplicates: BTreeSet::new(),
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
            Some(Err(error)) => {
                self.warnings.push(format!("the {kind} {key} cannot be read: {error}"));
                return;
            }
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
            _ => {
                self.gateways = None;
                return;
            }
        };
        self.changed.extend(services.iter().filter_map(|key| self.cluster.reference(Kind::Service, key)));
        self.gateways.take_if(|evaluation| services.iter().any(|key| evaluation.backends.contains(key)));
    }

    fn reconsider_all(&mut self) {
        self.changed.extend(self.cluster.references(Kind::Service).into_iter().chain(self.progress.keys().cloned()));
        self.gateways = None;
    }

    fn take_listing(&mut self, Listing { subnets, load_balancers }: Listing, now: Uptime) {
        let mut by_owner = BTreeMap::<Reference, Vec<LoadBalancerView>>::new();
        for view in load_balancers {
            if let Some(owner) = owner_in(&view.tags) {
                let (id, same_owner) = (view.id, by_owner.entry(owner.clone()).or_default());
                if !same_owner.is_empty() && self.duplicates.insert(id) {
                    self.warnings
                        .push(format!("the load balancer {id} has the tags of the {owner}, which has one already"));
                }
                same_owner.push(view);
            }
        }
        for (owner, progress) in &mut self.progress {
            if progress.compare_with_listing(&by_owner.remove(owner).unwrap_or_default(), now) {
                self.calls.add(owner.clone(), now);
            }
        }
        for (owner, views) in by_owner {
            self.progress.extend(views.into_iter().next().map(|oldest| (owner.clone(), Progress::of(oldest, now))));
            self.changed.insert(owner);
        }
        if self.listings.succeeded(subnets, now) {
            self.reconsider_all();
        }
    }

    fn tick(&mut self, now: Now) -> Vec<Effect> {
        let mut effects = Vec::from_iter(self.warnings.drain(..).map(Effect::Warn));
        let has_gateways = gateway::any_is_ours(&self.cluster);
        let kinds =
            FOR_SERVICES.into_iter().chain(TO_FIND_GATEWAYS).chain(FOR_GATEWAYS.into_iter().filter(|_| has_gateways));
        effects.extend(kinds.filter(|kind| self.watched.insert(*kind)).map(Effect::Watch));
        if self.listings.start_if_due(now.uptime) {
            effects.push(Effect::List(cluster_tag(&self.settings.cluster)));
        }
        effects.extend(self.listings.has_failed_for_long(now.uptime).then_some(Effect::GiveWay));
        self.set_goals(now.uptime);
        while let Some(owner) = self.calls.pop_due(now.uptime) {
            effects.extend(self.next_call(owner, now.uptime));
        }
        while let Some(object) = self.patches.queue.pop_due(now.uptime) {
            if self.patches.may_send(&object, self.cluster.metadata(&object), now.uptime)
                && let Some(patch) = self.needed_patch(&object, now)
            {
                self.patches.start(&patch);
                effects.push(Effect::Patch(patch));
            }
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
            self.gateways = Some(gateway::Evaluation::new(
                &self.cluster,
                &self.settings,
                member_subnets.as_deref().unwrap_or_default(),
            ));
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
            self.patches.queue.add(object, now);
        }
    }

    fn set_goal(&mut self, owner: &Reference, member_subnets: &Result<Vec<Subnet>, Problem>, now: Uptime) {
        self.invalid.remove(owner);
        let request = self.request(owner, member_subnets);
        if matches!(&request, Some(Ok(it)) if it.addresses.names_any())
            && !self.progress.get(owner).is_some_and(Progress::is_made_or_refused)
        {
            self.reservations.entry(owner.clone()).or_insert(now + LONGEST_RESERVATION);
        } else {
            self.reservations.remove(owner);
        }
        let goal = match (self.cluster.metadata(owner), request) {
            (None, _) => Goal::RemoveIfOwnerIsGone,
            (_, None) => Goal::Remove,
            (Some(metadata), _) if !has_finalizer(metadata) => Goal::Keep,
            (_, Some(Ok(request))) => Goal::Serve(request.into()),
            (_, Some(Err(problem))) => {
                self.invalid.insert(owner.clone(), problem);
                Goal::Keep
            }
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
            _ => self.gateways.as_ref().is_some_and(|evaluation| evaluation.gateways.contains_key(&owner.key)),
        }
    }

    /// `None` if it wants no load balancer.
    fn request(
        &self,
        owner: &Reference,
        member_subnets: &Result<Vec<Subnet>, Problem>,
    ) -> Option<Result<Request, Problem>> {
        Some(match (owner.kind, member_subnets) {
            _ if !self.wants_a_load_balancer(owner) => return None,
            (_, Err(problem)) => Err(problem.clone()),
            (Kind::Service, Ok(subnets)) => {
                service::request(self.cluster.services.get(&owner.key)?, &self.cluster, &self.settings, subnets)
            }
            _ => self.gateways.as_ref()?.gateways.get(&owner.key)?.request.clone(),
        })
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
        let has_reservations = self.reservations.values().any(|until| now < *until);
        let context = Context { settings: &self.settings, subnets: self.listings.subnets.as_deref()?, now };
        let progress = self.progress.get_mut(&owner)?;
        self.patches.queue.add(owner.clone(), now);
        let step = progress.next_step(&owner, context, has_reservations);
        if progress.is_made_or_refused() || matches!(step, Step::Rest) {
            self.reservations.remove(&owner);
        }
        match step {
            Step::Call(call) => {
                self.calls.start(owner.clone());
                return Some(Effect::Call(owner, call));
            }
            Step::WaitUntil(at) => self.calls.add(owner, at),
            Step::Rest if progress.is_absent() && progress.request().is_none() => _ = self.progress.remove(&owner),
            Step::Rest => {}
        }
        None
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
        let readiness = self.readiness(object, now.uptime)?;
        let request = progress.and_then(Progress::request);
        match object.kind {
            Kind::Service => {
                service::status_patch(self.cluster.services.get(&object.key)?, request, &readiness, now.wall)
            }
            _ => {
                let evaluated = self.gateways.as_ref()?.gateways.get(&object.key);
                gateway::status_patch(self.cluster.gateways.get(&object.key)?, evaluated, &readiness, now.wall)
            }
        }
    }

    fn readiness(&self, owner: &Reference, now: Uptime) -> Option<Readiness<'_>> {
        if let Some(problem) = self.invalid.get(owner).or(self.listings.outage.as_ref()) {
            return Some(Readiness { applied: Err(problem.clone()), lost: Vec::new() });
        }
        let subnets = self.listings.subnets.as_deref()?;
        self.progress.get(owner)?.readiness(Context { settings: &self.settings, subnets, now })
    }
}
