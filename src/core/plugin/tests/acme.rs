//! Orders for certificates, also over months with a faulty authority and a controller that crashes.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::acme::{self, OrderEvent};
use crate::model::*;
use crate::plugin::{Action, Input, Serves, ServingStatus};
use crate::secrets::self_signed;
use crate::testing::*;

const HOUR: u64 = 3_600;
const DAY: u64 = 24 * HOUR;

struct Site {
    rig: Rig,
    id: LoadBalancerId,
    listener: ListenerId,
}

impl Site {
    fn new(has_port_80: bool) -> Self {
        let mut rig = Rig::with_agent();
        let https = json!({ "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "acme": ["shop.example"] });
        let mut tree = tree(https, json!({}));
        if has_port_80 {
            let plain = json!({ "protocol": "HTTP", "protocol_port": 80, "default_pool": { "name": "pool" } });
            tree["listeners"].as_array_mut().unwrap().push(plain);
        }
        let id = rig.load_balancer(tree);
        let listener = rig.records().all::<Listener>().find(|it| it.acme.is_some()).unwrap().id;
        Self { rig, id, listener }
    }

    fn running() -> Self {
        let mut site = Self::new(true);
        site.rig.apply_all();
        site
    }

    fn is_due(&self) -> bool {
        self.is_due_at(self.rig.plugin.snapshot().settings.acme_directory.as_deref())
    }

    fn is_due_at(&self, directory: Option<&str>) -> bool {
        !acme::due_projects(self.rig.records(), directory, at(self.rig.seconds).wall).is_empty()
    }

    fn certificate_count(&self) -> usize {
        self.rig.records().get(self.listener).unwrap().options.tls.as_ref().unwrap().certificates().count()
    }

    fn note(&mut self, event: OrderEvent) -> Result<ListenerId, Refusal> {
        self.rig.run(Action::Acme(self.listener, event))
    }

    fn issued(&self, hosts: &[&str], days: u64) -> OrderEvent {
        let [from, until] = [0, days * DAY].map(|later| i64::try_from(self.rig.seconds + later).unwrap());
        OrderEvent::Issued(SecretBytes::new(self_signed(&[1; 32], "issued", hosts, from..until).unwrap()))
    }

    fn order(&mut self, outcome: OrderEvent) {
        self.note(OrderEvent::Begins).unwrap();
        self.note(outcome).unwrap();
        self.rig.apply_all();
    }

    fn change(&mut self, fields: Value) -> Result<ListenerId, Refusal> {
        self.rig.run(Action::UpdateListener(self.listener, request(fields)))
    }

    fn status(&self) -> ServingStatus {
        self.rig.records().get(self.id).unwrap().serving(self.rig.plugin.snapshot(), at(self.rig.seconds).wall).status
    }

    fn explanation(&self) -> String {
        let remarks =
            self.rig.plugin.snapshot().explain(self.rig.records().get(self.id).unwrap(), at(self.rig.seconds).wall);
        remarks.into_iter().map(|remark| remark.text + "\n").collect()
    }

    fn certificate(&self) -> CertificateInfo {
        let listener = self.rig.records().get(self.listener).unwrap();
        assert_eq!(listener.keyring.len(), 1, "a certificate that is not used was kept");
        let pem = listener.keyring.values().next().unwrap();
        self.rig.plugin.snapshot().settings.vault.certificate(pem).unwrap().clone()
    }

    /// The host stays in touch meanwhile.
    fn skip(&mut self, seconds: u64) {
        self.rig.seconds += seconds;
        self.rig.say(crate::protocol::ToController::Heartbeat);
        self.rig.step(Input::Tick);
    }

    fn crash(&mut self) {
        let (seconds, order) = (self.rig.seconds, self.rig.last_order());
        self.rig.restart_from(self.rig.commits.len());
        self.rig.seconds = seconds;
        self.rig.connect(Epoch::default(), vec![inventory_entry(&order)]);
        self.rig.apply_all();
    }
}

fn failed(cause: AcmeCause) -> OrderEvent {
    OrderEvent::Failed(AcmeFailure::new(cause, "the authority's words"))
}

#[test]
fn nothing_is_ordered_until_the_host_can_answer_the_challenges() {
    let mut site = Site::new(true);
    assert!(!site.is_due() && site.note(OrderEvent::Begins).is_err());
    site.rig.apply_all();
    assert_eq!((site.is_due(), site.status()), (true, ServingStatus::Pending));

    let mut site = Site::new(false);
    site.rig.apply_all();
    assert_eq!((site.is_due(), site.status()), (false, ServingStatus::NotServing));
    assert!(site.explanation().contains("add an HTTP listener on port 80"));
}

#[test]
fn a_failure_or_a_useless_certificate_leaves_the_old_one_and_says_why() {
    let mut site = Site::running();
    site.order(site.issued(&["shop.example"], 90));
    let first = site.certificate().not_after;
    site.skip(59 * DAY);
    assert!(!site.is_due());
    site.skip(DAY);
    for (outcome, phrase) in [
        (failed(AcmeCause::Validation), "(validation): the authority's words"),
        (site.issued(&["other.example"], 90), "is not for shop.example"),
        (site.issued(&["shop.example"], 1), "has expired"),
        (OrderEvent::Issued(SecretBytes::new(b"nonsense".to_vec())), "(unusable_certificate)"),
    ] {
        let orders = site.rig.orders.len();
        site.order(outcome);
        assert_eq!((site.certificate().not_after, site.status()), (first, ServingStatus::Serving));
        assert!(site.explanation().contains(phrase), "{}", site.explanation());
        assert_eq!(site.rig.orders.len(), orders, "a failed order is nothing for a host to apply");
        site.skip(2 * DAY);
    }
}

#[test]
fn a_new_host_is_ordered_at_once_and_an_order_for_the_old_hosts_is_dropped() {
    let mut site = Site::running();
    site.order(site.issued(&["shop.example"], 90));
    site.change(json!({ "acme": ["shop.example", "www.shop.example"] })).unwrap();
    site.rig.apply_all();
    site.order(failed(AcmeCause::Validation));
    assert_eq!(site.status(), ServingStatus::Partial);

    site.skip(60);
    site.note(OrderEvent::Begins).unwrap();
    site.change(json!({ "acme": ["new.example"] })).unwrap();
    assert_eq!(site.note(site.issued(&["shop.example", "www.shop.example"], 90)), Err(Refusal::Stale));
    for (hosts, phrase) in [(json!(["*.shop.example"]), "no wildcard"), (json!(["localhost"]), "no authority gives")] {
        assert!(site.change(json!({ "acme": hosts })).unwrap_err().to_string().contains(phrase));
    }
}

#[test]
fn a_certificate_that_lasts_a_day_is_renewed_in_time() {
    let mut site = Site::running();
    site.order(site.issued(&["shop.example"], 1));
    site.skip(16 * HOUR);
    assert!(site.is_due());
}

#[test]
fn a_given_certificate_serves_until_the_first_order_succeeds() {
    let mut site = Site::running();
    let given = self_signed(&[2; 32], "given", &["shop.example"], 0..500 * 86_400).unwrap();
    site.change(json!({ "acme": null, "certificates": [String::from_utf8(given).unwrap()] })).unwrap();
    let given = site.certificate().not_after;
    site.change(json!({ "acme": ["shop.example"], "default_tls_container_ref": null })).unwrap();
    site.rig.apply_all();
    let listener = site.rig.records().get(site.listener).unwrap();
    assert_eq!(site.rig.plugin.snapshot().acme_progress(listener), Some(Progress::Pending));
    site.order(failed(AcmeCause::Validation));
    assert_eq!((site.certificate().not_after, site.status()), (given, ServingStatus::Serving));
    site.skip(60);
    site.order(site.issued(&["shop.example"], 90));
    assert_ne!(site.certificate().not_after, given);
}

#[test]
fn a_wildcard_that_is_taken_away_before_the_first_order_serves_on() {
    let mut site = Site::running();
    let given = self_signed(&[2; 32], "given", &["*.example"], 0..500 * 86_400).unwrap();
    site.change(json!({ "certificates": [String::from_utf8(given).unwrap()] })).unwrap();
    site.change(json!({ "default_tls_container_ref": null })).unwrap();
    site.rig.apply_all();
    assert_eq!((site.certificate().hosts, site.status()), (["*.example".into()].into(), ServingStatus::Serving));
}

fn file_for(host: &str, days: std::ops::Range<i64>) -> String {
    String::from_utf8(self_signed(&[2; 32], "given", &[host], days.start * 86_400..days.end * 86_400).unwrap()).unwrap()
}

#[test]
fn each_file_that_gives_way_serves_its_host_until_an_order_covers_them_all() {
    let mut site = Site::running();
    site.order(site.issued(&["shop.example"], 90));
    let files = ["a.example", "b.example", "unused.example"].map(|host| file_for(host, 0..500));
    site.change(json!({ "certificates": files })).unwrap();
    let hosts = ["a.example", "b.example", "shop.example"];
    site.change(json!({ "acme": hosts, "default_tls_container_ref": null, "sni_container_refs": null })).unwrap();
    site.rig.apply_all();
    site.order(failed(AcmeCause::Validation));
    assert_eq!((site.certificate_count(), site.status()), (3, ServingStatus::Serving));
    site.skip(60);
    site.order(site.issued(&hosts, 90));
    assert_eq!((site.certificate_count(), site.certificate().hosts.len()), (1, 3));
}

#[test]
fn a_file_that_is_renewed_or_has_expired_is_not_kept() {
    let mut site = Site::running();
    for end in [500, 2] {
        site.change(json!({ "certificates": [file_for("shop.example", 0..end)] })).unwrap();
        assert_eq!(site.certificate_count(), 2);
    }
    site.skip(3 * DAY);
    site.change(json!({ "default_tls_container_ref": null })).unwrap();
    assert!(site.certificate().hosts.is_empty());
}

#[test]
fn a_certificate_from_another_authority_is_replaced() {
    let mut site = Site::running();
    site.order(site.issued(&["shop.example"], 90));
    site.skip(HOUR);
    assert_eq!((site.is_due(), site.is_due_at(Some("https://other.example"))), (false, true));
}

#[test]
fn a_certificate_that_is_not_valid_yet_or_shares_a_host_is_pointed_out() {
    let mut site = Site::running();
    site.order(site.issued(&["shop.example"], 90));
    site.change(json!({ "certificates": [file_for("shop.example", 30..60)] })).unwrap();
    site.rig.apply_all();
    assert_eq!(site.status(), ServingStatus::Partial);
    for phrase in ["is not valid yet", "has two certificates for shop.example"] {
        assert!(site.explanation().contains(phrase), "{}", site.explanation());
    }
}

#[test]
fn a_listener_that_only_redirects_to_a_dead_one_serves_nobody() {
    let mut site = Site::running();
    let plain = site.rig.records().all::<Listener>().find(|it| it.acme.is_none()).unwrap().id;
    let rules = json!([{ "type": "SOURCE_ADDRESS", "compare_type": "EQUAL_TO", "value": Condition::ANY_SOURCE }]);
    let policy =
        json!({ "listener_id": plain, "action": "REDIRECT", "redirect": { "scheme": "https" }, "rules": rules });
    site.rig.run::<Policy>(Action::CreatePolicy(request(policy))).unwrap();
    site.rig.apply_all();
    site.order(failed(AcmeCause::Validation));
    assert_eq!(site.status(), ServingStatus::NotServing);
}

#[test]
fn ciphers_must_fit_the_key_that_an_order_brings() {
    let only_rsa = json!({ "tls_versions": ["TLSv1.2"], "tls_ciphers": "ECDHE-RSA-AES128-GCM-SHA256" });
    let refusal = Site::running().change(only_rsa).unwrap_err().to_string();
    assert!(refusal.contains("'tls_ciphers' has no cipher"), "{refusal}");
}

/// The most of these times that any span of this length holds.
fn most_within(times: &[u64], span: u64) -> usize {
    times.iter().map(|first| times.iter().filter(|it| (*first..first + span).contains(it)).count()).max().unwrap_or(0)
}

#[test]
fn a_year_with_a_faulty_authority_keeps_its_limits_and_a_valid_certificate() {
    let mut seen = BTreeSet::new();
    for seed in 0..6 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut site = Site::running();
        let (mut attempts, mut certificates) = (Vec::new(), Vec::new());
        let (mut faulty_until, mut has_failed_since_success) = (0, false);
        while site.rig.seconds < 365 * DAY {
            let now = site.rig.seconds;
            if site.is_due() {
                site.note(OrderEvent::Begins).unwrap();
                assert!(site.note(OrderEvent::Begins).is_err(), "seed {seed}: one order began twice");
                attempts.push(now);
                // A certificate is renewed 30 days before its end, which outlasts each of these spells.
                if !has_failed_since_success && random.random_bool(0.8) {
                    faulty_until = now + random.random_range(0..20 * DAY);
                }
                has_failed_since_success = now < faulty_until;
                let fault = has_failed_since_success.then(|| random.random_range(0..16));
                seen.insert(fault.map(|fault: u8| fault.min(4)));
                let outcome = match fault {
                    None => Some(site.issued(&["shop.example"], 90)),
                    Some(0) => None,
                    Some(1) => Some(site.issued(&["other.example"], 90)),
                    Some(2) => Some(failed(AcmeCause::RateLimited)),
                    Some(3) => Some(failed(AcmeCause::Unreachable)),
                    Some(_) => Some(failed(AcmeCause::Validation)),
                };
                certificates.extend(matches!(outcome, Some(OrderEvent::Issued(_))).then_some(now));
                match outcome {
                    Some(outcome) => drop(site.note(outcome).unwrap()),
                    None => site.crash(),
                }
                site.rig.apply_all();
            }
            let acme = site.rig.records().get(site.listener).unwrap().acme.clone().unwrap();
            if acme.issued.is_some() {
                assert!(site.certificate().not_after > at(now).wall, "seed {seed}: expired on day {}", now / DAY);
            } else {
                assert_ne!(site.status(), ServingStatus::Serving, "seed {seed}");
            }
            // Finely just after an attempt, where too short a pause would show.
            let since_attempt = Duration::from_secs(now - attempts.last().unwrap());
            site.skip((since_attempt / 2).as_secs().clamp(30, DAY));
        }
        let figures = (most_within(&attempts, HOUR), most_within(&certificates, 7 * DAY), certificates.len());
        assert!(figures.0 <= 5 && figures.1 <= 5 && figures.2 >= 4, "seed {seed}: {figures:?}");
    }
    assert_eq!(seen.len(), 6, "not every fault was tried");
}
