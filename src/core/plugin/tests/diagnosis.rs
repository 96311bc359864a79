//! What a load balancer's explanation and history say.

use serde_json::json;

use crate::model::*;
use crate::plugin::{Action, OfferAction, Severity};
use crate::secrets::sample::certificate_with_key;
use crate::testing::*;
use crate::time::Timestamp;

fn problems(rig: &Rig, id: LoadBalancerId, seconds: i64) -> String {
    let remarks = rig.plugin.snapshot().explain(rig.records().get(id).unwrap(), Timestamp(seconds * 1_000_000));
    remarks.into_iter().filter(|remark| remark.severity == Severity::Problem).map(|remark| remark.text).collect()
}

#[test]
fn it_says_that_there_is_no_host() {
    let mut rig = Rig::new();
    let id = rig.load_balancer(tree(json!({}), json!({})));
    assert_eq!(problems(&rig, id, 0), "It is not deployed yet. No agent has registered.");
}

#[test]
fn it_says_that_a_certificate_has_expired() {
    let mut rig = Rig::with_agent();
    let secret = json!({ "payload": certificate_with_key(1).unwrap(), "payload_content_type": "text/plain" });
    let secret = rig.run::<Secret>(Action::CreateSecret(request(secret))).unwrap();
    let id = rig
        .load_balancer(tree(json!({ "protocol": "TERMINATED_HTTPS", "default_tls_container_ref": secret }), json!({})));
    rig.apply_all();
    let expiry = i64::from(i32::MAX);
    assert_eq!(problems(&rig, id, expiry - 1), "");
    assert!(problems(&rig, id, expiry + 2 * 86_400).contains("has a certificate that expired 2 day(s) ago"));
}

#[test]
fn it_warns_of_a_cap_on_cpu_time_that_the_host_cannot_enforce() {
    let mut rig = Rig::with_agent();
    let profile = json!({ "name": "capped", "provider_name": "haproxy", "flavor_data": r#"{"cpu_percent": 50}"# });
    let profile: Id<Flavor> = rig.run(Action::Flavors(OfferAction::CreateProfile(request(profile)))).unwrap();
    let flavor = request(json!({ "name": "capped", "flavor_profile_id": profile }));
    let flavor: Id<Flavor> = rig.run(Action::Flavors(OfferAction::Create(flavor))).unwrap();
    let id = rig.load_balancer(tree(json!({}), json!({})));
    let is_warned = |rig: &mut Rig| {
        rig.apply_all();
        let remarks = rig.plugin.snapshot().explain(rig.records().get(id).unwrap(), Timestamp(0));
        remarks.iter().any(|it| it.severity == Severity::Warning && it.text.contains("'cpu_percent' is not enforced"))
    };
    assert!(!is_warned(&mut rig));
    rig.run::<LoadBalancer>(Action::UpdateLoadBalancer(id, request(json!({ "flavor_id": flavor })))).unwrap();
    assert!(is_warned(&mut rig));
}

#[test]
fn the_history_keeps_the_latest_changes_and_goes_with_its_load_balancer() {
    let mut rig = Rig::with_agent();
    let id = rig.load_balancer(json!({}));
    for number in 0..50 {
        rig.run::<LoadBalancer>(Action::UpdateLoadBalancer(id, request(json!({ "name": format!("n{number}") }))))
            .unwrap();
        rig.apply_all();
    }
    let history = rig.plugin.snapshot().history(id);
    let changes: Vec<_> = history.iter().filter(|it| it.kind == HistoryKind::Change).collect();
    assert_eq!((changes.len(), history.len()), (32, 64));
    assert!(changes[0].words.ends_with(r#"name from "n48" to "n49"."#), "{}", changes[0].words);
    rig.run::<LoadBalancer>(Action::DeleteLoadBalancer { id, cascade: true }).unwrap();
    rig.apply_all();
    assert_eq!(rig.records().count_all::<HistoryEntry>(), 0);
}
