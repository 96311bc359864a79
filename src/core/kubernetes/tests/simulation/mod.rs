//! The controller under seeded faults: takeovers, watches that lag or list anew, requests that fail before or after
//! their effect or arrive after their sender has gone, a spent quota, and changes by hand.

mod fakes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::RngExt;
use serde_json::{Value, json};

use self::fakes::{ApiServer, Lbaasd};
use crate::kubernetes::owner::{FINALIZER, owner_in};
use crate::kubernetes::sample::*;
use crate::kubernetes::{Answer, Call, Controller, Effect, Input, Kind, Listing, Patched, Reference, Uid};
use crate::machine::Machine;
use crate::model::LoadBalancerId;
use crate::time::{Now, Timestamp, Uptime};

/// On its way to or from the controller of one term.
enum Message {
    Request(Effect),
    Reply(Input),
}

struct World {
    dice: Dice,
    now: Uptime,
    has_faults: bool,
    server: ApiServer,
    lbaasd: Lbaasd,
    controller: Controller,
    term: u32,
    /// The next change that the watch of Services delivers, once it has listed them.
    watched: Option<usize>,
    messages: Vec<(u32, Message)>,
    /// The owners whose users have asked for something that deletes a load balancer.
    may_lose: BTreeSet<Uid>,
    /// The first that each owner has shown.
    addresses: BTreeMap<Uid, Value>,
    /// The load balancers that a listing has shown.
    listed: BTreeSet<LoadBalancerId>,
    writes: usize,
}

fn uid(service: &Value) -> Uid {
    Uid(service["metadata"]["uid"].as_str().unwrap().into())
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            dice: Dice::new(seed),
            now: Uptime::default(),
            has_faults: true,
            server: ApiServer::default(),
            lbaasd: Lbaasd::default(),
            controller: Controller::new(settings()),
            term: 0,
            watched: None,
            messages: Vec::new(),
            may_lose: BTreeSet::new(),
            addresses: BTreeMap::new(),
            listed: BTreeSet::new(),
            writes: 0,
        }
    }

    fn give(&mut self, input: Input) {
        if let Input::Listing(Ok(listing)) = &input {
            self.listed.extend(listing.load_balancers.iter().map(|it| it.id));
        }
        let effects = self.controller.handle(Now { uptime: self.now, wall: Timestamp(0) + self.now.0 }, input);
        self.messages.extend(effects.into_iter().map(|effect| (self.term, Message::Request(effect))));
    }

    fn fault(&mut self, chance: f64) -> bool {
        self.has_faults && self.dice.0.random_bool(chance)
    }

    fn step(&mut self) {
        self.now = self.now + Duration::from_millis(self.dice.one(&[0, 1, 20, 200]));
        match self.dice.0.random_range(0..100) {
            0..50 if !self.messages.is_empty() => self.deliver(),
            50..70 => self.watch(),
            70..75 => self.lbaasd.finish(),
            75..80 if self.has_faults => self.act_as_a_user(),
            80 if self.has_faults => self.act_as_an_operator(),
            81 if self.has_faults => {
                (self.controller, self.term, self.watched) = (Controller::new(settings()), self.term + 1, None)
            }
            _ => {}
        }
        if self.controller.deadline().is_some_and(|at| at <= self.now) && !self.fault(0.3) {
            self.give(Input::Tick);
        }
        self.check();
    }

    fn watch(&mut self) {
        let Some(version) = self.watched else { return };
        if self.fault(0.02) {
            self.list_services();
        } else if let Some(input) = self.server.event(version).filter(|_| !self.fault(0.5)) {
            self.watched = Some(version + 1);
            self.give(input);
        }
    }

    fn list_services(&mut self) {
        self.watched = Some(self.server.version());
        let mut services = Vec::from_iter(self.server.services.values().cloned());
        // As if the controller could not read it.
        services.retain(|_| !self.fault(0.1));
        self.give(Input::Listed(Kind::Service, services));
    }

    fn deliver(&mut self) {
        let place = self.dice.0.random_range(0..self.messages.len());
        // A paused replica's requests come much later.
        if self.messages[place].0 != self.term && self.fault(0.9) {
            return;
        }
        match self.messages.swap_remove(place) {
            (term, Message::Reply(_) | Message::Request(Effect::Watch(_))) if term != self.term => {}
            (_, Message::Reply(input)) => self.give(input),
            (_, Message::Request(Effect::Watch(Kind::Service))) => self.list_services(),
            (_, Message::Request(Effect::Watch(Kind::Node))) => {
                self.give(Input::Listed(Kind::Node, vec![node(1, "True", json!({})).1]))
            }
            (_, Message::Request(Effect::Watch(Kind::EndpointSlice))) => {
                self.give(Input::Listed(Kind::EndpointSlice, Vec::new()))
            }
            (_, Message::Request(Effect::Watch(kind))) => self.give(Input::NotInstalled(kind)),
            (term, Message::Request(effect)) => {
                let reply = if self.fault(0.05) { None } else { self.carry_out(&effect).filter(|_| !self.fault(0.1)) };
                self.messages.extend(reply.or_else(|| failure_of(effect)).map(|input| (term, Message::Reply(input))));
            }
        }
    }

    fn carry_out(&mut self, effect: &Effect) -> Option<Input> {
        Some(match effect {
            Effect::List(tag) => Input::Listing(Ok(Listing {
                subnets: subnets(),
                load_balancers: self.lbaasd.tagged(std::slice::from_ref(tag)),
            })),
            Effect::Call(owner, call) => Input::Answered(owner.clone(), self.call(owner, call)),
            Effect::Patch(patch) => {
                self.writes += 1;
                Input::Patched(patch.object.clone(), self.server.patch(patch))
            }
            _ => return None,
        })
    }

    fn call(&mut self, owner: &Reference, call: &Call) -> Answer {
        self.writes += usize::from(!matches!(call, Call::Show(_) | Call::Find(_)));
        match call {
            Call::Find(tags) => self.lbaasd.tagged(tags).into_iter().next().map_or(Answer::Absent, Answer::Found),
            // As from a proxy that has lost its way.
            Call::Show(_) if self.fault(0.02) => Answer::Absent,
            Call::Show(id) => self.lbaasd.show(*id),
            Call::Create { wanted, vips, key } => self.lbaasd.create(wanted, &vips[0], Some(key)),
            Call::TryCreate { wanted, vips } => self.lbaasd.create(wanted, &vips[0], None),
            Call::Update(id, wanted) if self.lbaasd.all.get(id).is_some_and(|it| it.wanted == **wanted) => {
                self.lbaasd.show(*id)
            }
            Call::Update(id, wanted) => self.lbaasd.change(*id, "PENDING_UPDATE", |it| it.clone_from(wanted)),
            Call::Delete(id) => {
                assert!(
                    self.may_lose.contains(&owner.uid),
                    "the load balancer of {owner} is deleted, though it is wanted"
                );
                self.lbaasd.change(*id, "PENDING_DELETE", |_| {});
                Answer::Done
            }
            Call::CheckOwner if self.server.services.values().any(|it| uid(it) == owner.uid) => Answer::OwnerExists,
            Call::CheckOwner => Answer::OwnerIsGone,
        }
    }

    fn act_as_a_user(&mut self) {
        let (name, number) = (self.dice.one(&["a", "b", "c"]), self.server.version());
        let Some(mut it) = self.server.services.get(name).cloned() else {
            let mut new = service(&format!("shop/{name}"), json!({}), json!({})).1;
            (new["metadata"]["uid"], new["metadata"]["finalizers"], new["status"]) =
                (number.to_string().into(), json!([]), json!({}));
            return self.server.store(new);
        };
        let choice = self.dice.0.random_range(0..24);
        match choice {
            0 => it["metadata"]["deletionTimestamp"] = "now".into(),
            1 => (it["metadata"]["deletionTimestamp"], it["metadata"]["finalizers"]) = ("now".into(), json!([])),
            2 => it["spec"]["type"] = self.dice.one(&["ClusterIP", "LoadBalancer"]).into(),
            // Each name has addresses of its own.
            3 => {
                it["spec"]["loadBalancerIP"] =
                    format!("192.168.5.{}", (name.as_bytes()[0] + 20) * 2 + self.dice.one(&[0, 1])).into()
            }
            4..8 => {
                it["metadata"]["annotations"]["lbaasd.io/forwarding"] =
                    self.dice.one(&["nat", "proxy", "mistyped"]).into()
            }
            _ => it["spec"]["ports"][0]["port"] = (number + 1).into(),
        }
        self.may_lose.extend((choice < 4).then(|| uid(&it)));
        self.server.store(it);
    }

    fn act_as_an_operator(&mut self) {
        self.lbaasd.is_over_quota = self.fault(0.3);
        if !self.is_creating() {
            self.lbaasd.receipts.clear();
        }
        let ids = Vec::from_iter(self.lbaasd.all.keys().copied());
        if !ids.is_empty() {
            let (id, status) = (self.dice.one(&ids), self.dice.one(&["PENDING_UPDATE", "PENDING_DELETE"]));
            self.lbaasd.change(id, status, |it| it.listeners.clear());
        }
    }

    /// Keys that expire just then, with a takeover too, do allow a duplicate. docs/kubernetes.md says so.
    fn is_creating(&self) -> bool {
        let is_part_of_it = |(_, message): &(u32, Message)| {
            matches!(
                message,
                Message::Request(Effect::Call(_, Call::Create { .. } | Call::Find(_)))
                    | Message::Reply(Input::Answered(_, Answer::KeyUsed | Answer::Absent))
            )
        };
        self.messages.iter().any(is_part_of_it)
            || self.controller.deadline().is_some_and(|at| at <= self.now)
            || self.lbaasd.all.keys().any(|id| !self.listed.contains(id))
    }

    fn by_owner(&self) -> BTreeMap<Uid, LoadBalancerId> {
        let mut all = BTreeMap::new();
        for (id, it) in &self.lbaasd.all {
            let owner = owner_in(&it.wanted.tags).unwrap();
            assert_eq!(all.insert(owner.uid.clone(), *id), None, "{owner} has two load balancers");
        }
        all
    }

    fn check(&mut self) {
        self.by_owner();
        for service in self.server.services.values().filter(|it| !self.may_lose.contains(&uid(it))) {
            let address = &service["status"]["loadBalancer"]["ingress"][0]["ip"];
            let first = self.addresses.entry(uid(service)).or_default();
            assert!(first.is_null() || first == address, "the address {first} has changed to {address}");
            first.clone_from(address);
        }
    }

    fn run_for(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            self.step();
        }
    }

    fn check_refusals_are_told(&self) {
        let served = self.by_owner();
        let waiting = self
            .server
            .services
            .values()
            .filter(|it| it["spec"]["type"] == "LoadBalancer" && !served.contains_key(&uid(it)));
        for service in waiting {
            let reason = &service["status"]["conditions"][0]["reason"];
            assert!(reason == "Refused" || reason == "InvalidSettings", "{service}");
        }
    }

    /// Returns how many Services are served.
    fn check_settled(&self) -> usize {
        let mut left = self.by_owner();
        let served = left.len();
        for service in self.server.services.values() {
            let (status, found) = (&service["status"], left.remove(&uid(service)).map(|id| &self.lbaasd.all[&id]));
            assert!(service["metadata"]["deletionTimestamp"].is_null(), "it is still held: {service}");
            if service["spec"]["type"] != "LoadBalancer" {
                assert!(
                    found.is_none()
                        && service["metadata"]["finalizers"][0].is_null()
                        && status["conditions"][0].is_null(),
                    "{service}"
                );
                continue;
            }
            assert_eq!(service["metadata"]["finalizers"], json!([FINALIZER]));
            let objects = [(Kind::Service, service.clone()), node(1, "True", json!({}))];
            let Some((wanted, vips)) = load_balancers(&objects, &subnets()).pop() else {
                assert_eq!(status["conditions"][0]["reason"], "InvalidSettings");
                continue;
            };
            let found = found.unwrap_or_else(|| panic!("it has no load balancer: {service}"));
            assert_eq!((&found.wanted, vips[0].address.unwrap_or(found.address)), (&wanted, found.address));
            assert_eq!(
                (&status["loadBalancer"]["ingress"][0]["ip"], &status["conditions"][0]["reason"]),
                (&json!(found.address), &json!("Serving"))
            );
        }
        assert_eq!(left, BTreeMap::new(), "these have no owner");
        served
    }
}

fn failure_of(effect: Effect) -> Option<Input> {
    match effect {
        Effect::List(_) => Some(Input::Listing(Err("no answer".into()))),
        Effect::Call(owner, _) => Some(Input::Answered(owner, Answer::Failed("no answer".into()))),
        Effect::Patch(patch) => Some(Input::Patched(patch.object, Patched::Failed)),
        _ => None,
    }
}

/// `KUBERNETES_SEEDS=N cargo test -p lbaasd-core no_fault_makes` runs more seeds.
#[test]
fn no_fault_makes_a_duplicate_or_loses_a_load_balancer_or_an_address() {
    let mut served = 0;
    for seed in 0..option_env!("KUBERNETES_SEEDS").map_or(150, |count| count.parse().unwrap()) {
        let run = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            world.run_for(60);
            (world.has_faults, world.lbaasd.is_over_quota) = (false, true);
            world.list_services();
            world.run_for(45);
            world.check_refusals_are_told();
            world.lbaasd.is_over_quota = false;
            world.run_for(45);
            let writes = world.writes;
            world.run_for(15);
            assert_eq!(world.writes, writes, "it does not come to rest");
            world.check_settled()
        });
        served += run.unwrap_or_else(|_| panic!("seed {seed} has failed"));
    }
    assert!(served > 150, "only {served} Services were served");
}
