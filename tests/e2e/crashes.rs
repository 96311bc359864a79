//! `kill -9` at random moments, under writes and traffic. `scripts/soak` runs 200 rounds.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::SIGKILL;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::*;

/// All that one writer changes: a standing load balancer, and two that come and go.
#[derive(Clone, Debug, PartialEq)]
struct Held {
    /// A change of this reloads haproxy, and one of the members does not.
    connection_limit: Value,
    weight: Value,
    has_spare: bool,
    /// The description of each, by its name.
    others: BTreeMap<String, Value>,
}

struct Writer<'a> {
    fleet: &'a Fleet,
    kind: Kind,
    balancer: &'a Balancer,
    chance: ChaCha8Rng,
    acknowledged: usize,
    /// What the last write that was acknowledged left, and what one without an answer would have.
    possible: Vec<Held>,
}

impl Writer<'_> {
    /// What the API shows, with the paths of the members and of the other load balancers.
    fn look(&self, api: &Api) -> (Held, BTreeMap<String, String>) {
        let (mut paths, mut others, mut weight) = (BTreeMap::new(), BTreeMap::new(), Value::Null);
        let (members, own) = (self.balancer.members(), format!("loadbalancers?tags={:?}", self.kind));
        for view in api.show_all(&members) {
            paths.insert(text(&view["name"]), format!("{members}/{}", text(&view["id"])));
            if view["name"] == "" {
                weight = view["weight"].clone();
            }
        }
        for view in api.show_all(&own) {
            // It came in one request, so it is whole.
            assert_eq!(api.show_all(&Balancer::from(&view).members()).len(), 1, "{view}");
            paths.insert(text(&view["name"]), format!("{}?cascade=true", Balancer::from(&view).path()));
            others.insert(text(&view["name"]), view["description"].clone());
        }
        let connection_limit = api.show(&self.balancer.listener_path())["connection_limit"].take();
        (Held { connection_limit, weight, has_spare: paths.contains_key("spare"), others }, paths)
    }

    /// Checks that no acknowledged write is lost, and returns the paths.
    fn check(&mut self, api: &Api) -> BTreeMap<String, String> {
        let (found, paths) = self.look(api);
        assert!(self.possible.contains(&found), "found {found:#?}, and not one of {:#?}", self.possible);
        self.possible = vec![found];
        paths
    }

    /// Writes until it is stopped, or a write gets no answer.
    fn write(&mut self, api: &Api, subnet: &str, mut paths: BTreeMap<String, String>, stop: &AtomicBool) {
        for _ in (0..200).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let (mut next, number) = (self.possible[0].clone(), self.chance.random_range(2..250));
            let choice = self.chance.random_range(0..5);
            let name = if choice == 2 { "spare".into() } else { format!("other-{choice}") };
            let (method, path, body) = match (choice, paths.remove(&name)) {
                (0, _) => {
                    next.connection_limit = json!(10_000 + number);
                    let fields = json!({ "connection_limit": next.connection_limit });
                    ("PUT", self.balancer.listener_path(), json!({ "listener": fields }))
                }
                (1, _) => {
                    next.weight = json!(number);
                    ("PUT", paths[""].clone(), json!({ "member": { "weight": number } }))
                }
                (_, Some(path)) => {
                    next.has_spare &= choice != 2;
                    next.others.remove(&name);
                    ("DELETE", path, Value::Null)
                }
                (2, None) => {
                    next.has_spare = true;
                    let fields = with(self.fleet.spare(self.kind), json!({ "name": name }));
                    ("POST", self.balancer.members(), json!({ "member": fields }))
                }
                (_, None) => {
                    next.others.insert(name.clone(), json!(number.to_string()));
                    let (description, tags) = (&next.others[&name], [format!("{:?}", self.kind)]);
                    let own =
                        json!({ "name": name, "description": description, "tags": tags, "vip_subnet_id": subnet });
                    ("POST", "loadbalancers".into(), json!({ "loadbalancer": with(self.fleet.tree(self.kind), own) }))
                }
            };
            self.possible.push(next);
            let body = if body.is_null() { String::new() } else { body.to_string() };
            let Ok(reply) = api.send(method, &path, &[], body) else { return };
            assert!(reply.status < 300, "{method} {path} answered {}: {}", reply.status, reply.body);
            self.possible.remove(0);
            self.acknowledged += 1;
            if let Some(view) = reply.body.as_object().filter(|_| method == "POST").and_then(|it| it.values().next()) {
                let cascade = if choice == 2 { "" } else { "?cascade=true" };
                paths.insert(name, format!("{path}/{}{cascade}", text(&view["id"])));
            }
            sleep(Duration::from_millis(self.chance.random_range(0..120)));
        }
    }

    /// Deletes what it has made.
    fn clear(&mut self, api: &Api) {
        self.check(api).iter().filter(|(name, _)| !name.is_empty()).for_each(|(_, path)| api.delete(path));
        self.possible[0].has_spare = false;
        self.possible[0].others.clear();
    }
}

/// Waits until all that was accepted has been carried out, and each load balancer serves.
fn await_settled(api: &Api) {
    let all = eventually("all are ACTIVE", || {
        Some(api.show_all("loadbalancers")).filter(|all| all.iter().all(|it| it["provisioning_status"] == "ACTIVE"))
    });
    for kind in Kind::ALL {
        for view in all.iter().filter(|view| view["tags"][0] == format!("{kind:?}")) {
            kind.await_answer(Balancer::from(view).vip);
        }
    }
}

fn kill_in_rounds(mut site: Installation) {
    let (rounds, seed) = (number_from("LBAASD_KILL_ROUNDS", 4), number_from("LBAASD_KILL_SEED", 0));
    let (fleet, mut chance) = (Fleet::start(&site), ChaCha8Rng::seed_from_u64(seed));
    let mut writers = Vec::from_iter(fleet.each().map(|(kind, balancer)| {
        let chance = ChaCha8Rng::seed_from_u64(chance.random());
        let mut writer = Writer { fleet: &fleet, kind, balancer, chance, acknowledged: 0, possible: Vec::new() };
        writer.possible.push(writer.look(&site).0);
        writer
    }));
    let (census, load) = (site.census(), fleet.load_for(Duration::from_secs(120 + 30 * rounds)));
    let (subnet, mut kills, mut in_doubt) = (site.subnet.clone(), 0, 0);
    for round in 1..=rounds {
        // With a host of their own, the agents, the controller and both take turns.
        let (controller, agent) = if site.host.is_some() { (round % 3 != 1, round % 3 != 2) } else { (true, false) };
        let (api, stop) = (site.api.clone(), AtomicBool::new(false));
        let kill = |site: &mut Installation| {
            site.host.iter_mut().filter(|_| agent).for_each(Host::kill_agent);
            controller.then(|| site.service.stop(SIGKILL));
        };
        let paths: Vec<_> = writers.iter_mut().map(|writer| writer.check(&api)).collect();
        std::thread::scope(|scope| {
            for (writer, paths) in writers.iter_mut().zip(paths) {
                scope.spawn(|| writer.write(&api, &subnet, paths, &stop));
            }
            sleep(Duration::from_micros(chance.random_range(0..600_000)));
            kill(&mut site);
            stop.store(true, Ordering::Relaxed);
        });
        in_doubt += writers.iter().filter(|writer| writer.possible.len() > 1).count();
        // Every fourth round also cuts the recovery short.
        if round % 4 == 0 {
            let flags = site.flags();
            site.host.iter_mut().filter(|_| agent).for_each(Host::start_agent);
            controller.then(|| site.service.spawn(flags).id());
            sleep(Duration::from_micros(chance.random_range(0..300_000)));
            kill(&mut site);
            kills += 1;
        }
        site.host.iter_mut().filter(|_| agent).for_each(Host::start_agent);
        controller.then(|| site.launch());
        await_settled(&site);
        if round % 10 == 0 || round == rounds {
            writers.iter_mut().for_each(|writer| writer.clear(&site));
            await_settled(&site);
            site.await_census(&census);
        }
    }
    let acknowledged: usize = writers.iter().map(|writer| writer.acknowledged).sum();
    println!(
        "seed {seed}: {rounds} rounds, {} kills, {acknowledged} writes acknowledged and {in_doubt} unanswered, {} requests",
        rounds + kills,
        load.requests()
    );
    assert!(acknowledged > 0);
    fleet.assert_in_hand(&site);
    load.assert_none_failed();
}

#[test]
fn of_serve_lose_no_write_fail_no_request_and_leak_nothing() {
    isolated(|| kill_in_rounds(Installation::single("")));
}

#[test]
fn of_a_controller_and_its_agent_lose_no_write_fail_no_request_and_leak_nothing() {
    isolated(|| kill_in_rounds(Installation::remote("")));
}
