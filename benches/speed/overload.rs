//! Lists of everything and a burst of large writes, at once: hosts must stay alive, and refusals be polite.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Run;
use crate::client::{connect, is_shed};
use crate::plane::{Plane, Tenant, member};
use crate::process::peak_rss;
use crate::report::memory;
use crate::support::*;

const LISTERS: usize = 4;
const BATCH: usize = 200;

/// Only what paging needs, as the whole of it would take the client gigabytes.
#[derive(Deserialize)]
struct Page {
    loadbalancers: Vec<IgnoredAny>,
    loadbalancers_links: Vec<Value>,
}

#[derive(Default)]
struct Tally {
    lists: usize,
    writes: usize,
    looks: usize,
    seen_dead: usize,
    shed: usize,
    /// How often each wrong thing happened.
    wrong: BTreeMap<String, usize>,
}

struct Storm {
    end: Instant,
    tally: Mutex<Tally>,
}

pub fn run(run: &Run, plane: &Plane) {
    let (api, before) = (plane.sign_in(), peak_rss(plane.pid()));
    let storm = Storm { end: Instant::now() + Duration::from_secs(run.size(20, 3)), tally: Mutex::default() };
    std::thread::scope(|scope| {
        let listers = [(); LISTERS].map(|()| scope.spawn(|| storm.list(&connect(&api), plane.tenants.len())));
        for tenant in &plane.tenants[..run.size(200, 20)] {
            scope.spawn(|| storm.write(&connect(&api), tenant));
        }
        // A silence at the very end takes this long to make a host look dead.
        let aftermath = storm.end + Duration::from_secs(6);
        while Instant::now() < aftermath || listers.iter().any(|lister| !lister.is_finished()) {
            storm.look(&api);
            sleep(Duration::from_millis(250));
        }
    });

    let Tally { lists, writes, looks, seen_dead, shed, wrong } = storm.tally.into_inner().unwrap();
    let logged = plane.log().matches("is down").count();
    let found = format!("in {seen_dead} of {looks} looks, {logged} logged");
    run.report.check("Overload: hosts that look dead", &found, "none", seen_dead + logged == 0 && looks > 0);
    let found = format!("{} wrong, {shed} with Retry-After", wrong.values().sum::<usize>());
    run.report.check("Overload: answers other than 2xx", &found, "none wrong", wrong.is_empty());
    wrong.iter().take(10).for_each(|(what, count)| run.report.note(&format!("{count} times: {what}")));
    let found = format!("{lists} full lists, {writes} batches");
    run.report.check("Overload: work that still got done", &found, "some of each", lists > 0 && writes > 0);
    run.report.note(&format!("peak RSS {} before, {} after", memory(before), memory(peak_rss(plane.pid()))));
}

impl Storm {
    fn count(&self, add: impl FnOnce(&mut Tally)) {
        add(&mut self.tally.lock().unwrap());
    }

    fn fault(&self, what: String) {
        self.count(|tally| *tally.wrong.entry(what).or_default() += 1);
    }

    /// The body of a success.
    fn send(&self, api: &Api, method: &str, path: &str, body: String) -> Option<String> {
        match api.exchange(method, path, &[], body) {
            Ok(answer) if answer.status().is_success() => return Some(answer.into_body()),
            Ok(answer) if is_shed(answer.status().as_u16(), answer.headers()) => self.count(|tally| tally.shed += 1),
            Ok(answer) => self.fault(format!("{method} answered {}", answer.status())),
            Err(error) => self.fault(format!("{method} failed: {error}")),
        }
        // Sooner than Retry-After asks, as in a real burst, but without taking the service's cores.
        sleep(Duration::from_millis(200));
        None
    }

    fn look(&self, api: &Api) {
        if let Some(body) = self.send(api, "GET", &format!("{AGENTS}?fields=alive"), String::new()) {
            let found: Value = serde_json::from_str(&body).unwrap();
            let any_dead = found["agents"].as_array().unwrap().iter().any(|agent| agent["alive"] != true);
            self.count(|tally| {
                (tally.looks, tally.seen_dead) = (tally.looks + 1, tally.seen_dead + usize::from(any_dead))
            });
        }
    }

    /// A list that has begun goes on past the end, unless it keeps being turned away.
    fn list(&self, api: &Api, expected: usize) {
        let (mut next, mut listed) = (None, 0);
        while next.is_some() || Instant::now() < self.end {
            let Some(body) = self.send(api, "GET", next.as_deref().unwrap_or("loadbalancers"), String::new()) else {
                next = next.filter(|_| Instant::now() < self.end + Duration::from_secs(30));
                continue;
            };
            let page: Page = serde_json::from_str(&body).unwrap();
            listed += page.loadbalancers.len();
            let link = page.loadbalancers_links.iter().find(|link| link["rel"] == "next");
            next = link.map(|link| text(&link["href"]).replacen(&api.origin, "", 1));
            if next.is_none() {
                match std::mem::take(&mut listed) {
                    listed if listed == expected => self.count(|tally| tally.lists += 1),
                    listed => self.fault(format!("a list had {listed} of {expected}")),
                }
            }
        }
    }

    /// Each batch reweights the same members, so that what is stored does not grow with the burst.
    fn write(&self, api: &Api, tenant: &Tenant) {
        let batches = [1, 2].map(|weight| {
            let members = (0..BATCH).map(|number| with(member(tenant, number), json!({ "weight": weight })));
            json!({ "members": members.collect::<Vec<_>>() }).to_string()
        });
        let mut taken = 0;
        while Instant::now() < self.end {
            taken +=
                usize::from(self.send(api, "PUT", &tenant.balancer.members(), batches[taken % 2].clone()).is_some());
        }
        self.count(|tally| tally.writes += taken);
    }
}
