//! What the answers for members' names do to a pool.

use serde_json::{Value, json};

use crate::lookups::{self, LookupResult};
use crate::model::*;
use crate::plugin::{Action, Serves, ServingStatus};
use crate::testing::*;
use crate::time::Timestamp;

struct Site {
    rig: Rig,
    pool: PoolId,
}

impl Site {
    fn new(name: Value) -> Self {
        let mut rig = Rig::with_agent();
        let pool = json!({ "members": [], "member_names": [name] });
        rig.load_balancer(with(tree(json!({}), pool), json!({ "vip_address": "10.77.0.80" })));
        rig.apply_all();
        let pool = rig.records().all::<Pool>().next().unwrap().id;
        Self { rig, pool }
    }

    fn answer(&mut self, result: LookupResult) {
        let lookup = lookups::wanted(self.rig.records()).pop_first().unwrap();
        self.rig.run::<Pool>(Action::LookedUp(lookup.pool, lookup.query, result)).unwrap();
        self.rig.apply_all();
    }

    fn set_names(&mut self, names: Value) {
        self.rig.run::<Pool>(Action::UpdatePool(self.pool, request(json!({ "member_names": names })))).unwrap();
    }

    fn members(&self) -> Vec<String> {
        let describe = |it: &Member| {
            format!(
                "{} {}{}",
                it.server.socket(),
                json!(it.server.weight),
                if it.server.backup { " backup" } else { "" }
            )
        };
        let mut members = Vec::from_iter(self.rig.records().alive_under(self.pool).map(describe));
        members.sort();
        members
    }

    fn verdict(&self) -> (ServingStatus, String) {
        let (snapshot, it) = (self.rig.plugin.snapshot(), self.rig.records().all::<LoadBalancer>().next().unwrap());
        let remarks = snapshot.explain(it, Timestamp(0)).into_iter().map(|remark| remark.text + "\n");
        (it.serving(snapshot, Timestamp(0)).status, remarks.collect())
    }
}

fn addresses(texts: &[&str]) -> LookupResult {
    Ok(texts.iter().map(|it| Resolved { priority: 0, weight: 0, address: it.parse().unwrap(), port: 80 }).collect())
}

#[test]
fn members_follow_the_answers_and_outlast_those_that_are_useless() {
    let mut site = Site::new(json!({ "address": "App.Example.", "port": 80, "weight": 2 }));
    assert_eq!(site.verdict().0, ServingStatus::Pending);
    site.answer(Err("no answer".into()));
    assert_eq!(site.verdict().0, ServingStatus::NotServing);
    site.answer(addresses(&["192.0.2.1", "192.0.2.2", "192.0.2.1"]));
    site.answer(addresses(&["192.0.2.3", "192.0.2.2"]));
    let expected = ["192.0.2.2:80 2", "192.0.2.3:80 2"];
    assert_eq!(site.members(), expected);

    let (orders, commits) = (site.rig.orders.len(), site.rig.commits.len());
    site.answer(addresses(&["192.0.2.2", "192.0.2.3"]));
    assert_eq!(site.rig.commits.len(), commits, "the same answer was stored again");
    for (result, phrase) in [
        (Err("no answer".into()), "app.example:80 failed, and its members stay as they were: no answer."),
        (addresses(&[]), "does not exist, or has no address"),
        (addresses(&["127.0.0.1"]), "can be a member"),
        (addresses(&["::ffff:169.254.169.254"]), "can be a member"),
        (addresses(&["192.0.2.9"; 257]), "more than 256 addresses"),
    ] {
        site.answer(result);
        let (status, explanation) = site.verdict();
        assert!(explanation.contains(phrase), "{explanation}");
        assert_eq!((status, site.rig.orders.len()), (ServingStatus::Serving, orders));
        assert_eq!(site.members(), expected);
    }

    site.answer(addresses(&["127.0.0.1", "192.0.2.4"]));
    assert_eq!(site.members(), ["192.0.2.4:80 2"]);
    site.set_names(json!([]));
    assert_eq!((site.members().len(), lookups::wanted(site.rig.records()).len()), (0, 0));
}

#[test]
fn an_address_stays_a_member_for_as_long_as_anything_asks_for_it() {
    let [first, second] = ["a.example", "b.example"].map(|name| json!({ "address": name, "port": 80 }));
    let mut site = Site::new(first.clone());
    let typed = request(json!({ "address": "192.0.2.1", "protocol_port": 80, "weight": 7 }));
    let typed: MemberId = site.rig.run(Action::CreateMember(site.pool, typed)).unwrap();
    site.answer(addresses(&["192.0.2.1"]));
    assert_eq!(site.members(), ["192.0.2.1:80 7"]);
    site.rig.run::<Member>(Action::DeleteMember(typed)).unwrap();
    assert_eq!(site.members(), ["192.0.2.1:80 1"]);

    site.set_names(json!([first, second]));
    let query = lookups::wanted(site.rig.records()).pop_last().unwrap().query;
    site.rig.run::<Pool>(Action::LookedUp(site.pool, query, addresses(&["192.0.2.1", "192.0.2.2"]))).unwrap();
    site.answer(addresses(&["192.0.2.2", "192.0.2.3"]));
    assert_eq!(site.members(), ["192.0.2.1:80 1", "192.0.2.2:80 1", "192.0.2.3:80 1"]);
    site.set_names(json!([first]));
    assert_eq!(site.members(), ["192.0.2.2:80 1", "192.0.2.3:80 1"]);
}

#[test]
fn srv_records_give_ports_weights_and_backups() {
    let mut site = Site::new(json!({ "srv": "_http._tcp.app.example" }));
    let record = |priority, weight, port| Resolved { priority, weight, address: [192, 0, 2, 1].into(), port };
    site.answer(Ok(vec![record(20, 10, 83), record(10, 30, 81), record(10, 10, 82)]));
    assert_eq!(site.members(), ["192.0.2.1:81 30", "192.0.2.1:82 10", "192.0.2.1:83 10 backup"]);
}
