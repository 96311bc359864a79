use lbaasd_core::testing::with;
use serde_json::{Value, json};

use super::*;

/// As an early neutron-lbaas shows it: tenants, and no list of pools.
fn old_tree(balancer: Value, member: Value) -> Result<Draft, String> {
    let mut parts = Parts::default();
    parts.extend([
        json!({ "id": "l", "default_pool_id": "p", "l7policies": [{ "id": "a" }, { "id": "b" }], "sni_container_refs": ["x"] }),
        json!({ "id": "a", "position": 9 }),
        json!({ "id": "b", "position": 4 }),
        json!({ "id": "p", "members": [{ "id": "m" }], "healthmonitor_id": "h", "session_persistence": {} }),
        with(json!({ "id": "m", "name": "one", "address": "10.1.0.9", "subnet_id": "far", "weight": 1 }), member),
        json!({ "id": "h", "type": "TCP", "url_path": "/" }),
    ]);
    let view = json!({ "id": "lb", "tenant_id": "t", "vip_subnet_id": "near", "vip_address": "10.0.0.5", "listeners": [{ "id": "l" }] });
    parts.draft(&with(view, balancer))
}

fn plain() -> Draft {
    old_tree(json!({}), json!({})).unwrap()
}

#[test]
fn an_old_tree_becomes_one_request() {
    let draft = plain();
    let pool = &draft.body["pools"][0];
    let policies = &draft.body["listeners"][0]["l7policies"];
    assert_eq!((&draft.body["project_id"], &pool["session_persistence"]), (&json!("t"), &Value::Null));
    assert_eq!(pool["healthmonitor"], json!({ "id": "h", "type": "TCP", "url_path": null }));
    assert_eq!(
        *policies,
        json!([{ "id": "b", "position": 1, "rules": [] }, { "id": "a", "position": 2, "rules": [] }])
    );
    assert_eq!(
        (Vec::from_iter(draft.subnets()), Vec::from_iter(draft.certificates())),
        (vec!["far".into(), "near".into()], vec!["x".into()])
    );
    assert!(draft.omissions.is_empty() && draft.changes.is_empty(), "{draft:?}");
}

#[test]
fn what_is_not_carried_is_named() {
    let balancer = json!({ "provider": "ovn", "vip_qos_policy_id": null, "vip_vnic_type": "normal" });
    let draft = old_tree(balancer, json!({ "vnic_type": "direct" })).unwrap();
    assert_eq!(draft.omissions, [r#"'vnic_type' = "direct" of the member one (m): lbaasd has no such setting"#]);
    assert_eq!(draft.changes, [r#"the provider "ovn" becomes haproxy"#]);
}

#[test]
fn a_tree_with_a_hole_is_not_drafted_and_a_leaving_part_is_left_out() {
    assert!(old_tree(json!({}), json!({ "id": "other" })).unwrap_err().starts_with("its member m was not listed"));
    let leaving = json!({ "provisioning_status": "PENDING_DELETE" });
    assert_eq!(old_tree(leaving.clone(), json!({})).unwrap_err(), "it is being deleted");
    assert_eq!(old_tree(json!({}), leaving).unwrap().members().count(), 0);
}

#[test]
fn members_with_one_server_number_are_told_apart() {
    let ids = [7, 8, 1_000_007].map(|number| json!({ "id": uuid::Uuid::from_u128(number) }));
    let mut parts = Parts::default();
    parts.extend(ids.iter().cloned().chain([json!({ "id": "p", "members": ids })]));
    let draft = parts.draft(&json!({ "pools": [{ "id": "p" }] })).unwrap();
    let ids: Vec<u128> = draft.members().map(|it| text(&it["id"]).parse::<uuid::Uuid>().unwrap().as_u128()).collect();
    assert_eq!((ids, draft.changes.len()), (vec![7, 8, 1_000_009], 1));
}

#[test]
fn others_addresses_are_spared_only_where_one_will_be_drawn() {
    let mut draft = plain();
    let mut spared = ReservedAddresses::default();
    draft.redirect(&[("far".into(), "new".into())].into());
    spared.add(&draft);
    assert_eq!(json!(spared.around(&draft)), json!(["10.1.0.9"]));
    assert_eq!(draft.vip_named_in("The address 10.0.0.50 is in use."), None);
    draft.give_up(draft.vip_named_in("It has 10.0.0.5.").unwrap());
    assert_eq!(json!(spared.around(&draft)), json!(["10.0.0.5", "10.1.0.9"]));
}

#[test]
fn a_difference_is_named_but_a_default_or_an_address_is_none() {
    let source = old_tree(json!({ "provider": null, "tags": ["a", "b"], "description": null }), json!({})).unwrap();
    let same = json!({ "provider": "haproxy", "tags": ["b", "a"], "description": "", "vip_address": "10.0.0.6" });
    assert_eq!(differences(&source, &old_tree(same.clone(), json!({})).unwrap()), [""; 0]);
    let heavier = old_tree(same.clone(), json!({ "weight": 0 })).unwrap();
    assert_eq!(differences(&source, &heavier), ["'weight' of one (m) is 0 here, and 1 at the source"]);
    let bare = old_tree(with(same, json!({ "listeners": [] })), json!({})).unwrap();
    assert_eq!(differences(&source, &bare), ["'listeners' lacks l", "'pools' lacks p"]);
}
